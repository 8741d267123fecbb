"""Shared notes: what scripts, agents and the user leave for one another."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from bandstand.runtime.base.home import Home
from bandstand.runtime.features.notes.format import DEFAULT_COLLECTION, PAGE_NOTES, Note, checked_name, draft

if TYPE_CHECKING:
    from bandstand.runtime.features.notes.client import NotesClient
    from bandstand.runtime.features.notes.sqlite import NotesFile


def read_shared_notes(
    collection: str = DEFAULT_COLLECTION, *, tag: str | None = None, limit: int | None = None
) -> list[Note]:
    """A collection's notes, oldest first. `tag` keeps those that have it, and `limit` the newest so many."""
    return SharedNotes(Home.find()).read(collection, tag=tag, limit=limit)


def write_shared_note(
    title: str, body: str, extra_tags: Collection[str] | None = None, collection: str = DEFAULT_COLLECTION
) -> Note:
    """Store a note with the tag "shared" and any others, and return it. Raises `StoreError` if it was not stored."""
    return SharedNotes(Home.find()).write(title, body, extra_tags, collection)


def service_url() -> str:
    return os.environ.get("NOTES_DB_URL", "").strip()


def notes_file(home: Home) -> "NotesFile":
    from bandstand.runtime.features.notes.sqlite import NotesFile

    return NotesFile(home.data / "notes.sqlite3")


class SharedNotes:
    """The service that NOTES_DB_URL names, else the file in the data folder. One never stands in for the other."""

    def __init__(self, home: Home) -> None:
        self._store: NotesClient | NotesFile
        if url := service_url():
            from bandstand.runtime.features.notes import client as notes_client

            self._store = notes_client.NotesClient(url)
        else:
            self._store = notes_file(home)

    def read(
        self, collection: str, *, tag: str | None = None, limit: int | None = None, before: int | None = None
    ) -> list[Note]:
        collection = checked_name("collection", collection)
        tag = checked_name("tag", tag) if tag else None
        notes: list[Note] = []
        more = True
        while more and (limit is None or len(notes) < limit):
            wanted = PAGE_NOTES if limit is None else min(PAGE_NOTES, limit - len(notes))
            page, more = self._store.page(collection, tag, notes[-1]["id"] if notes else before, wanted)
            notes += page
        return notes[::-1]

    def write(self, title: str, body: str, tags: Collection[str] | None, collection: str) -> Note:
        return self._store.add(draft(title, body, tags, collection))

    def collections(self) -> dict[str, int]:
        """How many notes each collection holds."""
        return self._store.collections()
