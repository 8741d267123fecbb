"""Working out the records of private copies. Each function returns a new record, and saves nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from bandstand.runtime.api.state import CopyRecord, MergeRecord
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.workspace.trees import Trees
from bandstand.runtime.workspace.versions import VersionStore


def new_record(project: Path, base: str, merges: Sequence[MergeRecord]) -> CopyRecord:
    return CopyRecord(
        state="unchanged",
        project=str(project),
        start=base,
        base=base,
        tip=base,
        next_base="",
        files=0,
        added=0,
        removed=0,
        changed={},
        kinds={},
        conflicts=[],
        shelved=[],
        problem="",
        checked=None,
        merges=list(merges),
    )


def shown_trees(record: CopyRecord) -> tuple[str, str]:
    """The trees between which lie the changes that a copy stands for: those that landed, once it is merged."""
    return (record["start"], record["base"]) if record["state"] == "merged" else (record["base"], record["tip"])


def files_in(record: CopyRecord) -> str:
    """The tree of the files that its agents work on."""
    return record["next_base"] or record["tip"]


def amended(record: CopyRecord, **changes: Any) -> CopyRecord:
    return cast(CopyRecord, {**record, **changes})


async def counted(store: VersionStore, record: CopyRecord, **changes: Any) -> CopyRecord:
    """An amended record, with the counts that follow from its trees."""
    record = amended(record, **changes)

    def with_counts() -> CopyRecord:
        with Trees.of(store) as trees:
            return amended(record, **trees.tally(*shown_trees(record)))

    record = await THREADS.run(with_counts)
    is_empty = record["state"] == "review" and not (record["files"] or record["shelved"])
    return amended(record, state="unchanged") if is_empty else record


async def awaiting_review(
    store: VersionStore, record: CopyRecord, undone: Sequence[MergeRecord], *, is_in_use: bool
) -> CopyRecord:
    """The record of a copy that is brought back, once these, its latest merges, have been undone."""
    base, tip = record["start"] if undone else record["base"], record["tip"]
    # Work that was merged before the copy began afresh lies in its base, and must come out of that.
    in_base = [merge for merge in undone if merge["start"] != record["start"]]
    if record["next_base"] and is_in_use:  # Its files must stay as they are.
        base, tip, in_base = record["next_base"], record["next_base"], list(undone)

    def without_them() -> str:
        with Trees.of(store) as trees:
            result = trees.without(base, in_base)
            return in_base[0]["before"] if result.has_conflicts else result.tree

    new_base = await THREADS.run(without_them)
    return await counted(
        store,
        record,
        state="conflict" if record["state"] == "conflict" else "review",
        start=new_base if undone else record["start"],
        base=new_base,
        tip=tip,
        next_base="",
        merges=[merge for merge in record["merges"] if merge not in undone],
    )
