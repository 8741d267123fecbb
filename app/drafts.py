"""What the user typed: the history of sent messages, and the unsent draft of each folder."""

from contextlib import suppress
from pathlib import Path

from bandstand.runtime.base import jsonl
from bandstand.runtime.base.files import read_json_object, write_json
from bandstand.runtime.base.home import Home, folder_key
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.exceptions import BandstandError

KEPT_MESSAGES = 2000
LONGEST_KEPT = 100_000


class DraftStore:
    """Keeps the history and the draft on disk. It ignores errors, which must never get in the way of sending."""

    def __init__(self, home: Home, folder: Path) -> None:
        self._history = home.data / "history.jsonl"
        self._draft = home.data / "drafts" / f"{folder_key(folder)}.json"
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

    def draft(self) -> str:
        with suppress(BandstandError):
            self._saved = str(read_json_object(self._draft).get("text", ""))
        return self._saved

    def save_draft(self, text: str) -> None:
        if text != self._saved:
            self._saved = text
            with suppress(BandstandError, OSError):
                if text.strip():
                    write_json(self._draft, {"version": 1, "text": redact(text)}, private=True)
                else:
                    self._draft.unlink(missing_ok=True)
