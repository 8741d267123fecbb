"""Finding conversations. Each folder keeps a small summary, which is rebuilt when its logs have moved on."""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bandstand.runtime.base.files import write_json
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.store import jsonl
from bandstand.runtime.store.ledger import in_flight_files, read_in_flight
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
    # The size of each agent's log when this was made. A new agent shows in its parent's.
    sizes: dict[str, int] | None = None
    version: int = jsonl.VERSION


def list_conversations(home: Home) -> list[Summary]:
    """Every conversation that can be read, the latest first."""
    try:
        folders = [entry.path for entry in os.scandir(home.conversations) if not entry.name.startswith(".")]
    except OSError:
        return []
    in_flight, summaries = in_flight_files(home), []
    for folder in folders:
        if summary := summary_of(folder):
            path = in_flight.get(os.path.basename(folder))
            summaries.append(_with_calls_in_flight(summary, Path(folder), path) if path else summary)
    return sorted(summaries, key=lambda summary: -summary.updated)


def _with_calls_in_flight(summary: Summary, folder: Path, in_flight: Path) -> Summary:
    try:
        settled = {record.get("call") for path in folder.glob("*.jsonl") for record in jsonl.read(path).records}
    except StoreError:
        return summary
    estimate = sum(entry.spent.cost or 0.0 for entry in read_in_flight(in_flight) if entry.spent.call not in settled)
    return summary if summary.cost is None else replace(summary, cost=summary.cost + estimate)


def latest_in(home: Home, folder: Path) -> str | None:
    return next((each.id for each in list_conversations(home) if each.folder == str(folder)), None)


def summary_of(folder: str) -> Summary | None:
    try:
        with suppress(OSError, ValueError, TypeError), open(f"{folder}/summary.json", "rb") as file:
            summary = Summary(**json.loads(file.read()))
            if summary.sizes and summary.sizes == _sizes(folder, summary.sizes) and summary.version == jsonl.VERSION:
                return summary if summary.messages else None
        summary = _summarise(Path(folder))
    except (OSError, StoreError):
        return None
    with suppress(BandstandError):
        write_json(Path(folder, "summary.json"), asdict(summary), private=True)
    return summary if summary.messages else None


def _sizes(folder: str, agents: Iterable[str]) -> dict[str, int]:
    return {agent: os.stat(f"{folder}/{agent}.jsonl").st_size for agent in agents}


def _summarise(folder: Path) -> Summary:
    paths = list(folder.glob("*.jsonl"))
    summary = Summary(folder.name, sizes=_sizes(str(folder), {LEAD, *(path.stem for path in paths)}))
    for path in paths:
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
