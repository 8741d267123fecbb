"""What a screen is to open."""

from typing import Literal

from bandstand.runtime.api.client import Target
from bandstand.runtime.base.frozen import frozen


@frozen
class Opening:
    """A conversation, and what to do on coming to it. If it is live and detached, the screen attaches to it."""

    target: Target
    prompt: str = ""
    first_command: str = ""
    # What to do if another terminal has it.
    if_taken: Literal["refuse", "ask", "take over"] = "refuse"
    # The command that the prompt was probably a slip for. If there is one, the prompt waits in the composer.
    meant: str = ""
