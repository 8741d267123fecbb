"""One conversation on disk: a folder, with a file for each agent and one writer at a time."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from bandstand.runtime.api.updates import LEAD, UPDATE_TYPES, MessageAdded, Spent, Update
from bandstand.runtime.api.wire import adapter_for
from bandstand.runtime.base import jsonl
from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.exceptions import ConversationLockedError, StoreError
from bandstand.runtime.llm.assembly import problem_with_arguments
from bandstand.runtime.llm.messages import new_id

MAX_ID_LENGTH = 1000
# Whoever lists the live conversations holds each lock for a moment, to see whether it is free.
_LOCK_SECONDS = 0.2
# No real time, cost or count of tokens reaches this.
_IMPLAUSIBLY_LARGE = 1e11


def new_conversation_id() -> str:
    return f"{time.strftime('%Y%m%d')}-{os.urandom(3).hex()}"


def folder_of(home: Home, conversation_id: str) -> Path:
    """Any string is an id. One that is not a plain name gets a hash, so `A` and `a` differ even on macOS."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,79}", conversation_id):
        return home.conversations / conversation_id
    digest = hashlib.sha256(conversation_id.encode("utf-8", "surrogatepass")).hexdigest()[:16]
    readable = re.sub("[^a-z0-9]+", "-", conversation_id.lower())[:40].strip("-")
    return home.conversations / f"{readable}+{digest}"


class ConversationLog:
    """Reads a conversation's saved updates, and appends new ones under a lock that keeps other processes out."""

    def __init__(self, home: Home, conversation_id: str, working_folder: Path) -> None:
        if not conversation_id or len(conversation_id) > MAX_ID_LENGTH:
            raise StoreError(f"A conversation id must have 1 to {MAX_ID_LENGTH} characters.")
        self.home, self.id = home, conversation_id
        self.folder = folder_of(home, conversation_id)
        self.header = {"id": conversation_id, "folder": str(working_folder), "created": time.time()}
        self.damaged = 0
        self._unsaved: dict[str, list[bytes]] = {}
        self._lock = FileLock(self.folder / "lock", timeout=_LOCK_SECONDS, mode=0o600, thread_local=False)

    @property
    def exists(self) -> bool:
        return (self.folder / f"{LEAD}.jsonl").exists()

    def lock(self) -> None:
        """Become the one writer. The system drops the lock when the process dies."""
        if self._lock.is_locked:
            return
        make_private_folder(self.folder)
        try:
            self._lock.acquire()
        except Timeout:
            raise ConversationLockedError(
                f'The conversation "{self.id}" is open in another Bandstand: close it there, or /fork it there. '
                "`bandstand attach` takes it over."
            ) from None

    def read(self) -> Iterator[Update]:
        """Every good record: the lead's, then each child's in the order of their starting."""
        for path in self._files():
            contents = jsonl.read(path)
            self.damaged += contents.damaged
            if path.stem == LEAD:
                self.header |= {key: contents.header[key] for key in ("folder", "created") if key in contents.header}
            for record in contents.records:
                update = parse_update(record)
                if update and update.saved:
                    yield update
                else:
                    self.damaged += 1

    def add(self, update: Update) -> None:
        self._unsaved.setdefault(update.agent, []).append(jsonl.encode(update.to_json()))

    def flush(self) -> None:
        """Write what was added. On an OSError it is kept for the next try."""
        for agent in list(self._unsaved):
            self.lock()
            jsonl.append(self.folder / f"{agent}.jsonl", b"".join(self._unsaved[agent]), "conversation", self.header)
            del self._unsaved[agent]

    def copy_to(self, conversation_id: str) -> None:
        """Write a complete copy under a new id. It appears whole or not at all."""
        target = folder_of(self.home, conversation_id)
        draft = target.with_name(f".{target.name}")
        try:
            shutil.copytree(self.folder, draft, ignore=shutil.ignore_patterns("lock", "summary.json", "*.jsonl"))
            header = {**self.header, "id": conversation_id, "created": time.time(), "forkedFrom": self.id}
            for path in self._files():
                lines = b"".join(map(jsonl.encode, jsonl.read(path).records))
                jsonl.append(draft / path.name, lines, "conversation", header)
            draft.rename(target)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            raise StoreError(f"Cannot copy the conversation to {short_path(target)}: {error.strerror}.") from error

    def close(self) -> None:
        if not self._lock.is_locked:
            return
        for path in self._files():
            with suppress(OSError), path.open("rb") as file:
                os.fsync(file.fileno())
        if not self.exists:
            shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.release()

    def _files(self) -> list[Path]:
        """The lead's log, then the children's by number. Sorting by length first puts 9 before 10."""
        return sorted(self.folder.glob("*.jsonl"), key=lambda path: (path.stem != LEAD, len(path.stem), path.stem))


def parse_update(record: dict[str, Any]) -> Update | None:
    kind = str(record.get("type"))
    try:
        update = adapter_for(UPDATE_TYPES[kind]).validate_python(record) if kind in UPDATE_TYPES else None
    except ValidationError:
        return None
    if isinstance(update, MessageAdded) and "id" not in update.message:
        update.message["id"] = new_id()
    return update if update and _plausible(update) else None


def _plausible(update: Update) -> bool:
    """Damage can leave valid JSON. A bad cost would switch the cap off, and a bad call fail every later request."""
    numbers = [update.at]
    if isinstance(update, Spent):
        numbers += [update.cost or 0, update.prompt_tokens, update.completion_tokens, update.cache_read_tokens]
    elif isinstance(update, MessageAdded):
        for call in update.message.get("tool_calls", []):
            named = all(word and word.isascii() for word in (call["id"], call["function"]["name"]))
            if not named or problem_with_arguments(call["function"]["arguments"]):
                return False
    return all(0 <= number < _IMPLAUSIBLY_LARGE for number in numbers)
