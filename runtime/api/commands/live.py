"""Leaving a conversation with or without its work, and finding those that are live."""

from typing import Literal

from bandstand.runtime.api.command import Command
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.exceptions import BandstandError

LiveState = Literal["working", "needs you", "paused", "idle"]


@frozen
class LiveConversation:
    """A conversation that some process has open."""

    id: str
    title: str
    folder: str
    state: LiveState
    # None if any of it has no price.
    cost: float | None
    # None if the system does not tell which process it is.
    pid: int | None
    # A screen is open on it.
    attached: bool
    in_private_copy: bool = False
    # Where its process listens; empty if it does not.
    socket: str = ""
    # Why no screen can attach to it; empty if one can.
    problem: str = ""

    def require_attachable(self) -> None:
        if self.problem:
            raise BandstandError(
                f'No screen can attach to "{self.id}". {self.problem} '
                "`bandstand stop` ends it, saved, and then it can be opened here."
            )


class ListLive(Command[list[LiveConversation]]):
    """List the live conversations of other processes."""


class AwaitCopyChoice(Command[bool]):
    """Wait until the user has chosen where this first message is to be worked on, if a private copy is on offer.

    The reply says whether to send it. It is false if the user went on to something else, or no copy could be made.
    """

    text: str


class Detach(Command[None]):
    """Leave the work to go on without a screen. With no work in hand, this is `Quit`. A `Parted` update follows."""

    # The terminal closed, so the setting `onHangup` decides what becomes of the work.
    hung_up: bool = False


class Quit(Command[None]):
    """Stop the work, save the conversation and end the runtime. It does nothing once the screen has been let go."""
