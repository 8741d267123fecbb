"""Finding conversations. Each folder keeps a small summary, which is rebuilt when its logs have moved on."""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from bandstand.runtime.api.commands.conversations import Summary
from bandstand.runtime.api.state import Facts, is_unmerged
from bandstand.runtime.api.updates import LEAD, FactsChanged, MessageAdded, Spent
from bandstand.runtime.base import jsonl
from bandstand.runtime.base.disk import remove_tree
from bandstand.runtime.base.files import write_json
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.store.ledger import in_flight_files, read_in_flight
from bandstand.runtime.store.log import ConversationLog, parse_update

# How much of the last prompt and the last reply a summary keeps.
_PROMPT_CHARACTERS = 300
_REPLY_CHARACTERS = 600
_UNSEEN = "unseen"


def list_conversations(home: Home) -> list[Summary]:
    """Every conversation that can be read, the latest first."""
    try:
        folders = [entry.path for entry in os.scandir(home.conversations) if not entry.name.startswith(".")]
    except OSError:
        return []
    in_flight = in_flight_files(home)
    summaries = []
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
    if summary.cost is None or not estimate:
        return summary
    return replace(summary, cost=summary.cost + estimate, cost_is_estimate=True)


def mark_unseen(folder: Path, unseen: bool) -> None:
    """Note that a conversation goes on with no screen, or that a screen has shown it since."""
    with suppress(OSError):
        if unseen:
            (folder / _UNSEEN).touch(0o600)
        else:
            (folder / _UNSEEN).unlink()


def latest_unseen(home: Home) -> str | None:
    """The latest conversation that went on with no screen, and that the user has not come back to."""
    found = filter(None, (summary_of(str(path.parent)) for path in home.conversations.glob(f"*/{_UNSEEN}")))
    return max(((each.updated, each.id) for each in found), default=(0, None))[1]


def latest_in(home: Home, folder: Path) -> str | None:
    return next((each.id for each in list_conversations(home) if each.folder == str(folder)), None)


def summary_of(folder: str) -> Summary | None:
    """None for a conversation that cannot be read, or in which nothing was said."""
    summary = _saved_summary(folder)
    if not summary:
        try:
            # The sizes are taken first, so that a log which grows meanwhile makes the summary stale, and not wrong.
            sizes = _sizes(folder, {LEAD, *(path.stem for path in Path(folder).glob("*.jsonl"))})
            summary = _summarise(Path(folder))
        except (OSError, StoreError):
            return None
        with suppress(BandstandError):
            saved = {**asdict(summary), "sizes": sizes, "version": jsonl.VERSION}
            write_json(Path(folder, "summary.json"), saved, private=True)
    return summary if summary.messages else None


def _saved_summary(folder: str) -> Summary | None:
    """The saved summary, if every log still has the size that it had then.

    A new agent's log need not be looked for, because starting an agent also makes its parent's log grow.
    """
    with (
        suppress(OSError, ValueError, TypeError, KeyError, AttributeError),
        open(f"{folder}/summary.json", "rb") as file,
    ):
        saved = json.loads(file.read())
        sizes, version = saved.pop("sizes"), saved.pop("version")
        if version == jsonl.VERSION and sizes == _sizes(folder, sizes):
            return Summary(**saved)
    return None


def _sizes(folder: str, agents: Iterable[str]) -> dict[str, int]:
    return {agent: os.stat(f"{folder}/{agent}.jsonl").st_size for agent in agents}


def _summarise(folder: Path) -> Summary:
    summary = Summary(folder.name)
    for path in folder.glob("*.jsonl"):
        contents = jsonl.read(path)
        summary.id = str(contents.header.get("id", summary.id))
        summary.folder = str(contents.header.get("folder", summary.folder))
        facts = Facts()
        for record in contents.records:
            if path.stem != LEAD and record.get("type") not in (Spent.type, FactsChanged.type):
                continue
            match parse_update(record):
                case Spent(cost=cost, estimated=estimated):
                    summary.cost_is_estimate |= estimated
                    summary.cost = None if cost is None or summary.cost is None else summary.cost + cost
                case FactsChanged(facts=changes):
                    facts = facts.updated(changes)
                case MessageAdded(message=message, at=at):
                    summary.messages += 1
                    summary.updated = at
                    if message.get("source") == "user":
                        summary.last_prompt = one_line(message["content"], _PROMPT_CHARACTERS)
                    elif message["role"] == "assistant" and message["content"]:
                        summary.last_reply = message["content"][:_REPLY_CHARACTERS]
        summary.title = facts.title or summary.title
        summary.unmerged += is_unmerged(facts.copy)
        if isinstance(created := contents.header.get("created"), float):
            summary.updated = max(summary.updated, created)
    return summary


def delete_conversation(home: Home, conversation_id: str) -> None:
    log = ConversationLog(home, conversation_id, Path())
    try:
        log.lock()
        shutil.rmtree(log.folder)
        remove_tree(home.copies / log.folder.name)
    except OSError as error:
        raise StoreError(f"Cannot delete the conversation: {error.strerror}.") from error
    finally:
        log.close()
