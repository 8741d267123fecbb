"""A file in the store for each call that is under way.

It outlives a kill, so that what the call changed can still be found. And through it, conversations that share a
workspace learn that they worked at the same time. Its lines are JSON: a header, then the state before the call, and
an overlap for each call of another conversation. Its owner locks it for as long as the call runs.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bandstand.runtime.base import jsonl
from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.workspace.checkpoints import Checkpoint


@frozen
class StateBefore:
    """What was known of the workspace as a call began."""

    # None where no command was running, and so only the named files matter.
    checkpoint: Checkpoint | None
    # Versions of single files, which count for more than the checkpoint's.
    versions: dict[str, str]
    # How many changes the conversation had recorded.
    recorded: int


class OpenCall:
    """One call that may change files. `paths` are those that it names, or None if it may change any."""

    def __init__(self, file: Path, author: str, paths: list[str] | None) -> None:
        self.file, self.author, self.paths = file, author, paths
        self._locked: int | None = None

    @classmethod
    def begin(cls, store: Path, conversation: str, author: str, paths: list[str] | None) -> "OpenCall":
        make_private_folder(store / "calls")
        call = cls(store / "calls" / f"{conversation}.{os.urandom(6).hex()}", author, paths)
        call._locked = os.open(call.file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(call._locked, fcntl.LOCK_EX)
            call._add({"version": jsonl.VERSION, "author": author, "paths": paths})
            for other in cls.all_in(store):
                with suppress(FileNotFoundError):  # It has just ended.
                    if other.conversation != conversation and other.is_running():
                        call._add({"overlap": other.paths})
                        other._add({"overlap": paths})
        except OSError:
            call.end()
            raise
        return call

    @classmethod
    def all_in(cls, store: Path) -> Iterator["OpenCall"]:
        """The calls that are running, and those that a kill has left."""
        for file in store.glob("calls/*"):
            for header in _records(file)[:1]:
                if header.get("version") == jsonl.VERSION:
                    yield cls(file, header["author"], header["paths"])

    @property
    def conversation(self) -> str:
        return self.file.name.rpartition(".")[0]

    def is_running(self) -> bool:
        with self.file.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def save_state(self, state: StateBefore) -> None:
        self._add({"before": asdict(state)})

    def saved_state(self) -> StateBefore | None:
        """None if the call never got as far as running."""
        for record in _records(self.file):
            if state := record.get("before"):
                checkpoint = Checkpoint(**state["checkpoint"]) if state["checkpoint"] else None
                return StateBefore(checkpoint, state["versions"], state["recorded"])
        return None

    def overlaps(self) -> list[list[str] | None]:
        """The `paths` of every call of another conversation that has run at the same time."""
        return [record["overlap"] for record in _records(self.file) if "overlap" in record]

    def end(self) -> None:
        with suppress(OSError):
            self.file.unlink()
        if self._locked is not None:
            os.close(self._locked)
            self._locked = None

    def _add(self, record: dict[str, Any]) -> None:
        with open(os.open(self.file, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(json.dumps(record).encode() + b"\n")


def _records(file: Path) -> list[dict[str, Any]]:
    records = []
    with suppress(OSError):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError):  # A kill can cut the last line short.
                records.append(json.loads(line))
    return records
