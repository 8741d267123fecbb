"""What the user typed: the history of sent messages, and the unsent draft of each window."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.base import jsonl
from bandstand.runtime.base.files import make_private_folder, read_json_object, write_json
from bandstand.runtime.base.home import Home, folder_key
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.exceptions import BandstandError

KEPT_MESSAGES = 2000
LONGEST_KEPT = 100_000


class DraftStore:
    """Keeps the history and the draft on disk. It ignores errors, which must never get in the way of sending."""

    def __init__(self, home: Home, folder: Path) -> None:
        self._history = home.data / "history.jsonl"
        self._folder = home.data / "drafts"
        self._key = folder_key(folder)
        # This window's file, and the descriptor whose lock keeps other windows from it.
        self._draft: Path | None = None
        self._lock: int | None = None
        self._saved = ""

    def history(self) -> list[str]:
        """The messages that were sent, oldest first and without repeats."""
        try:
            records = jsonl.read(self._history).records
        except BandstandError:
            return []
        texts = [text for record in reversed(records) if isinstance(text := record.get("text"), str)]
        return list(dict.fromkeys(texts))[:KEPT_MESSAGES][::-1]

    def remember(self, text: str) -> None:
        with suppress(OSError):
            if len(text) <= LONGEST_KEPT:
                jsonl.append(self._history, jsonl.encode({"text": text}), "history")

    def take_up_draft(self) -> str:
        """A draft that a closed window left in this folder, which now becomes this window's."""
        with suppress(BandstandError, OSError):
            if not self._draft and any(map(self._claim, sorted(self._folder.glob(f"{self._key}*.json")))):
                assert self._draft
                self._saved = str(read_json_object(self._draft).get("text", ""))
        return self._saved

    def save_draft(self, text: str) -> None:
        if text != self._saved:
            self._saved = text
            with suppress(BandstandError, OSError):
                if text.strip():
                    write_json(self._own_file(), {"version": 1, "text": redact(text)}, private=True)
                elif self._draft:
                    self._draft.unlink(missing_ok=True)

    def close(self) -> None:
        """Leave the draft for the next window."""
        if self._lock is not None:
            os.close(self._lock)
        self._lock = self._draft = None

    def _own_file(self) -> Path:
        number = 1
        while not self._draft:
            path = self._folder / (f"{self._key}-{number}.json" if number > 1 else f"{self._key}.json")
            if not path.exists():
                self._claim(path)
            number += 1
        return self._draft

    def _claim(self, path: Path) -> bool:
        """Make a file this window's, unless another window has it. The system drops the lock if the process dies."""
        make_private_folder(self._folder)
        lock = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return False
        except OSError:
            pass  # On a file system without locks, a draft that windows may share is better than none.
        self._lock, self._draft = lock, path
        return True
