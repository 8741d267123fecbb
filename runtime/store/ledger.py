"""The spend of all conversations, a file a month. It outlives deleted conversations and counts forks once."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from bandstand.runtime.base.home import Home
from bandstand.runtime.store import jsonl
from bandstand.runtime.store.log import parse_update
from bandstand.runtime.updates import Spent


@dataclass(frozen=True)
class Entry:
    spent: Spent
    conversation: str
    agent_name: str


def record_spend(home: Home, entry: Entry) -> None:
    path = home.data / "spend" / f"{time.strftime('%Y-%m', time.gmtime(entry.spent.at))}.jsonl"
    record = {**entry.spent.to_json(), "conversation": entry.conversation, "agent_name": entry.agent_name}
    jsonl.append(path, jsonl.encode(record), "spend")


def read_spend(home: Home, since: float = 0.0) -> Iterator[Entry]:
    first_month = time.strftime("%Y-%m", time.gmtime(max(since, 0)))
    for path in sorted((home.data / "spend").glob("*.jsonl")):
        for record in jsonl.read(path).records if path.stem >= first_month else []:
            spent = parse_update(record)
            if isinstance(spent, Spent) and spent.at >= since:
                yield Entry(spent, str(record.get("conversation", "")), str(record.get("agent_name", "")))
