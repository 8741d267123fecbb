"""Shared notes in a SQLite file, which any number of processes may use at once."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.features.notes.format import PAGE_CHARACTERS, Note, Page

FORMAT_VERSION = 1
LOCK_WAIT_SECONDS = 60

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    collection TEXT NOT NULL,
    created TEXT NOT NULL,
    tags TEXT NOT NULL,
    title TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS notes_by_collection ON notes (collection, id);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_INSERT = "INSERT INTO notes (collection, created, tags, title, body) VALUES (?, ?, ?, ?, ?)"
_SELECT = """
SELECT id, title, body, tags, collection, created FROM notes
WHERE collection = :collection AND id < :before
    AND (:tag IS NULL OR EXISTS (SELECT 1 FROM json_each(notes.tags) WHERE value = :tag))
ORDER BY id DESC LIMIT :limit
"""
LARGEST_ID = 2**63 - 1


class NotesFile:
    """The store of notes on the local disk. The file is made when the first note is added."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, note: Note) -> Note:
        created = datetime.now(UTC).isoformat(timespec="milliseconds")
        values = note["collection"], created, json.dumps(note["tags"]), note["title"], note["body"]
        with self._opened() as database:
            return {"id": database.execute(_INSERT, values).lastrowid, **note, "created": created}

    def page(self, collection: str, tag: str | None, before: int | None, limit: int) -> Page:
        if not self.path.exists():
            return Page([], more=False)
        query = {"collection": collection, "tag": tag, "before": before or LARGEST_ID, "limit": limit + 1}
        notes: list[Note] = []
        size = 0
        with self._opened() as database, closing(database.execute(_SELECT, query)) as rows:
            for row in rows:
                if len(notes) == limit or size > PAGE_CHARACTERS:
                    return Page(notes, more=True)
                notes.append({**row, "tags": json.loads(row["tags"])})
                size += len(row["body"])
        return Page(notes, more=False)

    def collections(self) -> dict[str, int]:
        if not self.path.exists():
            return {}
        with self._opened() as database:
            return dict(database.execute("SELECT collection, count(*) FROM notes GROUP BY 1 ORDER BY 1").fetchall())

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """A connection for one job, so that threads and forked processes share nothing."""
        shown = short_path(self.path)
        try:
            # The file is made by SQLite alone: closing a descriptor of our own would drop other threads' locks.
            make_private_folder(self.path.parent)
            with closing(sqlite3.connect(self.path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)) as database:
                database.row_factory = sqlite3.Row
                version = database.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise StoreError(f"A newer Bandstand wrote {shown}: upgrade to use it.")
                if not version:
                    os.chmod(self.path, 0o600)
                    database.executescript(_SCHEMA)
                yield database
        except (OSError, sqlite3.OperationalError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreError(f"Cannot use the notes in {shown} ({cause}): check the disk and permissions.") from error
        except (sqlite3.Error, ValueError) as error:
            raise StoreError(f"{shown} is damaged ({error}): restore it, or move it aside to start anew.") from error
