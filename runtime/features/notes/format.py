"""What a shared note is, and how large it may be. Both stores hold to this."""

from datetime import datetime
from typing import Any, NamedTuple

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import well_formed
from bandstand.runtime.exceptions import StoreError

DEFAULT_COLLECTION = "jazz-dev"
SHARED_TAG = "shared"
# On a note by an agent that has read content from outside.
UNTRUSTED_TAG = "untrusted"
MAX_TITLE = 500
MAX_BODY = 500_000
MAX_NAME = 200
MAX_TAGS = 50
PAGE_NOTES = 200
# A page ends with the note that takes it past this many characters.
PAGE_CHARACTERS = 2_000_000

# With the keys id, title, body, tags, collection and created.
Note = dict[str, Any]


class InvalidNoteError(StoreError):
    """A note or a query breaks the rules, so no store would take it."""


class Page(NamedTuple):
    """Notes, newest first, and whether there are older ones."""

    notes: list[Note]
    more: bool


def checked_name(what: str, value: object) -> str:
    return _checked(what, value, MAX_NAME).strip()


def draft(title: object, body: object, tags: object, collection: object) -> Note:
    """A note that is ready to store."""
    if tags is None:
        tags = []
    elif isinstance(tags, str):
        tags = [tags]
    if not isinstance(tags, list | tuple | set | frozenset) or _too_many(list(tags)):
        raise InvalidNoteError(f"A note's tags must be a list of at most {MAX_TAGS} names.")
    return {
        "title": redact(_checked("title", title, MAX_TITLE)),
        "body": redact(_checked("body", body, MAX_BODY, may_be_blank=True)),
        "tags": list(dict.fromkeys([SHARED_TAG, *(checked_name("tag", tag) for tag in tags)])),
        "collection": checked_name("collection", collection),
    }


def _too_many(tags: list[object]) -> bool:
    """Every note is given the shared tag, so that one does not count."""
    limit = MAX_TAGS + 1 if SHARED_TAG in tags else MAX_TAGS
    return len(tags) > limit


def _checked(what: str, value: object, limit: int, *, may_be_blank: bool = False) -> str:
    if not isinstance(value, str):
        raise InvalidNoteError(f"A note's {what} must be text, not {type(value).__name__}.")
    if len(value) > limit:
        raise InvalidNoteError(f"A note's {what} is over the limit of {limit:,} characters. Shorten it.")
    if not may_be_blank and not value.strip():
        raise InvalidNoteError(f"A note's {what} cannot be empty.")
    return well_formed(value)


def byline(note: Note) -> str:
    """A note's id, its time in the local zone, and its own tags."""
    try:
        when = f"{datetime.fromisoformat(note['created']).astimezone():%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError):
        when = note["created"]
    return "  ".join([str(note["id"]), when, *(tag for tag in note["tags"] if tag != SHARED_TAG)])
