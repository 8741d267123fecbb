"""Seeing and reversing what the agents changed."""

from dataclasses import field

from bandstand.runtime.api.command import Command
from bandstand.runtime.base.frozen import frozen


@frozen
class TurnInfo:
    """One of the user's turns, to which /undo can go back."""

    id: str
    text: str
    at: float
    # The files that have changed from this turn on.
    paths: list[str]


@frozen
class ChangedFile:
    """A file that differs from an earlier state."""

    path: str
    # The file as it is, and as it was, each as `mode:hash` or empty.
    now: str
    then: str
    # Someone other than the agents has changed it too, or may have.
    edited_since: bool
    # The ids of the agents that changed it, in order, with "you" for an undo. The first release did not record them.
    authors: list[str]


@frozen
class Changes:
    """Changed files, with their unified diff."""

    files: list[ChangedFile]
    diff: str
    # For an undo: git's HEAD has moved since the turn began.
    head_moved: bool = False
    # For an undo: the commands that have run in the background since then. What they changed there is not covered.
    background: list[str] = field(default_factory=list)


class ListTurns(Command[list[TurnInfo]]):
    """List the user's turns, the oldest first."""


class Diff(Command[Changes]):
    """Show all that the agents have changed in this conversation."""


class PreviewUndo(Command[Changes]):
    """Show what going back to before a turn would do to the files. The default is the latest turn."""

    turn: str = ""


class Undo(Command[None]):
    """Go back to before a turn. Every agent must be at rest."""

    turn: str = ""
    # Those of a preview that are to be restored. The default is all that nobody else has edited since.
    files: list[ChangedFile] | None = None
    conversation: bool = True


class PreviewRedo(Command[list[ChangedFile]]):
    """List the files that reversing the last undo would restore."""


class Redo(Command[None]):
    """Reverse the last undo. `files` is as for `Undo`."""

    files: list[ChangedFile] | None = None
