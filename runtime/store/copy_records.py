"""Reading which private copies a saved conversation has, without opening it."""

import json
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.api.state import CopyRecord


def copy_records(conversation: Path) -> dict[str, CopyRecord]:
    """The latest record of each agent that has a copy, by the agent's id."""
    records = {}
    for log in conversation.glob("*.jsonl"):
        for line in reversed(log.read_bytes().splitlines()):
            # Only the few lines that can be such a record are parsed, and a kill may have cut one short.
            with suppress(ValueError, KeyError, TypeError):
                if b'"next_base"' in line and (record := json.loads(line))["type"] == "facts":
                    records[log.stem] = record["facts"]["copy"]
                    break
    return records
