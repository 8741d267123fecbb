"""The conversation's options and the settings, and what they put in the model's window."""

from typing import Any

from bandstand.runtime.api.command import Command
from bandstand.runtime.api.options import Options
from bandstand.runtime.api.updates import LEAD
from bandstand.runtime.base.frozen import frozen


class Choose(Command[None]):
    """Change any of `Options` but the policy, such as `model` or `max_cost`. A model applies from the next turn."""

    changes: dict[str, Any]


class GetOptions(Command[Options]):
    """Tell the options as they now stand."""


class Reload(Command[None]):
    """Take up edits to the settings, keys, agents, personas and skills."""


class SaveSettings(Command[None]):
    """Set keys of `config.json` or, with None, remove them."""

    changes: dict[str, Any]


class SaveTheme(Command[None]):
    """Keep a theme in the user's own settings, even during the tour, whose conversation has a home of its own."""

    name: str


@frozen
class ContextReport:
    """What fills an agent's window."""

    window: int | None
    # Estimated tokens, by what they are.
    parts: dict[str, int]
    # Each instruction file, role, skill and command, with its source and whatever was cut, ignored or skipped.
    files: list[tuple[str, str]]
    # The share of the window at which older turns are summarised.
    compacts_at: float

    @property
    def tokens(self) -> int:
        return sum(self.parts.values())


class ReportContext(Command[ContextReport]):
    """Tell what fills an agent's window."""

    agent: str = LEAD
