"""Finding conversations. Each folder keeps a small summary, which is rebuilt when its logs have moved on."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from bandstand.runtime.base.files import write_json
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.store import jsonl
from bandstand.runtime.store.log import ConversationLog, parse_update
from bandstand.runtime.updates import LEAD, FactsChanged, MessageAdded, Spent


@dataclass
class Summary:
    id: str
    folder: str = ""
    title: str = ""
    updated: float = 0.0
    cost: float | None = 0.0
    messages: int = 0
    last_prompt: str = ""
    last_reply: str = ""
    # The size of the lead's log when this was made.
    size: int = 0
    version: int = jsonl.VERSION


def list_conversations(home: Home) -> list[Summary]:
    """Every conversation that can be read, the latest first."""
    try:
        folders = [entry.path for entry in os.scandir(home.conversations) if not entry.name.startswith(".")]
    except OSError:
        return []
    return sorted(filter(None, map(summary_of, folders)), key=lambda summary: -summary.updated)


def latest_in(home: Home, folder: Path) -> str | None:
    return next((each.id for each in list_conversations(home) if each.folder == str(folder)), None)


def summary_of(folder: str) -> Summary | None:
    try:
        size = os.stat(f"{folder}/{LEAD}.jsonl").st_size
        with suppress(OSError, ValueError, TypeError), open(f"{folder}/summary.json", "rb") as file:
            summary = Summary(**json.loads(file.read()))
            if summary.size == size and summary.version == jsonl.VERSION:
                return summary if summary.messages else None
        summary = _summarise(Path(folder), size)
    except (OSError, StoreError):
        return None
    with suppress(BandstandError):
        write_json(Path(folder, "summary.json"), asdict(summary), private=True)
    return summary if summary.messages else None


def _summarise(folder: Path, size: int) -> Summary:
    summary = Summary(folder.name, size=size)
    for path in folder.glob("*.jsonl"):
        contents = jsonl.read(path)
        summary.id = str(contents.header.get("id", summary.id))
        summary.folder = str(contents.header.get("folder", summary.folder))
        for record in contents.records:
            if path.stem != LEAD and record.get("type") != Spent.type:
                continue
            match parse_update(record):
                case Spent(cost=cost):
                    summary.cost = None if cost is None or summary.cost is None else summary.cost + cost
                case FactsChanged(facts={"title": str(title)}):
                    summary.title = title
                case MessageAdded(message=message, at=at):
                    summary.messages += 1
                    summary.updated = at
                    if message.get("source") == "user":
                        summary.last_prompt = one_line(message["content"], 300)
                    elif message["role"] == "assistant" and message["content"]:
                        summary.last_reply = message["content"][:600]
        if isinstance(created := contents.header.get("created"), float):
            summary.updated = max(summary.updated, created)
    return summary


def delete_conversation(home: Home, conversation_id: str) -> None:
    log = ConversationLog(home, conversation_id, Path())
    try:
        log.lock()
        shutil.rmtree(log.folder)
    except OSError as error:
        raise StoreError(f"Cannot delete the conversation: {error.strerror}.") from error
    finally:
        log.close()
