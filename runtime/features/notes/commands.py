"""What a front end can ask of the shared notes."""

from bandstand.runtime.api.command import Command
from bandstand.runtime.base.frozen import frozen


@frozen
class NoteInfo:
    """A note, as people read it."""

    id: int
    collection: str
    title: str
    body: str
    # Its number, time and tags, in one line.
    byline: str
    untrusted: bool


class CountNotes(Command[dict[str, int]]):
    """Count the notes of each collection. The default collection comes first, if it has any."""


class ReadNotes(Command[list[NoteInfo]]):
    """The newest notes of a collection, the oldest of them first."""

    collection: str
    limit: int


class AddNote(Command[NoteInfo]):
    """Add a note of the user's to the default collection. Its first line is its title."""

    text: str
