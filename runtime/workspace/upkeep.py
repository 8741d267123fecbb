"""Keeping a checkpoint store small: packing what it holds, and pruning what no conversation needs."""

import asyncio
import os
import re
import subprocess
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from bandstand.runtime.api.state import is_unmerged
from bandstand.runtime.base.disk import in_use, remove_tree, size_of, unless_in_use
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.store.copy_records import copy_records
from bandstand.runtime.workspace.open_calls import OpenCall
from bandstand.runtime.workspace.versions import GitStore, VersionStore

# Packing keeps a file's versions as their differences. It is done whenever this much has been stored.
PACK_AFTER_BYTES = 30_000_000
# A store of this size is pruned as a conversation closes, at most once in this time.
PRUNE_FROM_BYTES = 100_000_000
PRUNE_EVERY_SECONDS = 7 * 24 * 3600
# Past this, the versions of the conversations that were used longest ago are dropped.
MOST_BYTES = 1_000_000_000

_PACK = ("pack-objects", "--quiet", "--threads=1", "--delta-base-offset")
_VERSION = re.compile(rb'"\d{6}:([0-9a-f]{40})')


class Upkeep:
    """Looks after the store while one conversation uses it."""

    def __init__(self, store: VersionStore, home: Home) -> None:
        self._store, self._home = store, home
        self._held: ExitStack | None = None
        self._packing: asyncio.Task[None] | None = None
        self._packer: subprocess.Popen[bytes] | None = None

    async def hold(self) -> None:
        """From now until `close`, nobody prunes the store. This waits if someone is doing so."""
        if not self._held:
            held = ExitStack()
            await THREADS.run(held.enter_context, in_use(self._store.folder))
            self._held = held

    def pack_if_due(self) -> None:
        if self._store.loose_bytes >= PACK_AFTER_BYTES and (not self._packing or self._packing.done()):
            self._store.loose_bytes = 0
            self._packer = self._store.start_git(*_PACK, str(self._store.folder / "objects/pack/pack"))
            self._packing = asyncio.create_task(THREADS.run(self._pack_loose_objects, self._packer))

    async def close(self) -> None:
        if self._packing and self._packer:
            self._packer.terminate()
            await self._packing
        if self._held:
            self._held.close()
            self._held = None
            with suppress(StoreError, OSError):  # It will be tried again, and `bandstand clean` tells of a failure.
                await THREADS.run(self._prune_if_due)

    def _pack_loose_objects(self, packer: subprocess.Popen[bytes]) -> None:
        loose = "".join(f"{path.parent.name}{path.name}\n" for path in _loose_objects(self._store.folder))
        packer.communicate(loose.encode())
        if not packer.returncode:
            with suppress(StoreError):
                self._store.git("prune-packed", "--quiet")

    def _prune_if_due(self) -> None:
        folder, marker = self._store.folder, self._store.folder / "checked"
        if not marker.exists():
            marker.touch()
        elif time.time() - marker.stat().st_mtime > PRUNE_EVERY_SECONDS:
            with unless_in_use(folder) as is_free:
                if is_free:
                    marker.touch()
                    if size_of(folder) >= PRUNE_FROM_BYTES:
                        store = GitStore(folder)
                        keep_only(store, needed_objects(store, self._home, References(self._home)))


@frozen
class Referred:
    """The hashes that one conversation refers to."""

    versions: set[str]
    # The trees of private copies. Those that hold unmerged work are kept whatever their size.
    settled_trees: set[str]
    unmerged_trees: set[str]


class References:
    """Reads what the saved conversations refer to. One is read again only if it has grown."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._read: dict[tuple[Path, int], Referred] = {}

    def by_conversation(self) -> list[Referred]:
        """The one that was used last comes first. Ask only once nobody can be using the store."""
        logs = sorted(self._home.conversations.glob("*/lead.jsonl"), key=lambda log: -log.stat().st_mtime)
        keys = [(log, sum(each.stat().st_size for each in log.parent.glob("*.jsonl"))) for log in logs]
        for log, size in keys:
            if (log, size) not in self._read:
                self._read[log, size] = self._referred_by(log)
        return [self._read[key] for key in keys]

    def _referred_by(self, log: Path) -> Referred:
        referred = Referred({digest.decode() for digest in _VERSION.findall(log.read_bytes())}, set(), set())
        for agent, record in copy_records(log.parent).items():
            trees = {record["start"], record["base"], record["tip"], record["next_base"]} - {""}
            trees.update(tree for merge in record["merges"] for tree in (merge["before"], merge["after"]))
            # After a kill, a folder may hold work that its record does not yet show.
            if is_unmerged(record) or (self._home.copies / log.parent.name / agent).exists():
                referred.unmerged_trees.update(trees)
            elif record["state"] != "unchanged":
                referred.settled_trees.update(trees)
        return referred


def needed_objects(store: GitStore, home: Home, references: References) -> dict[str, int]:
    """The objects to keep, each with its size on disk."""
    if not (store.folder / "objects").is_dir():
        return {}
    conversations = references.by_conversation()
    unmerged = _objects_of(store, {tree for each in conversations for tree in each.unmerged_trees})
    needed = store.sizes_on_disk(_needed_after_a_kill(store, home) | unmerged)
    sizes = store.sizes_on_disk({digest for each in conversations for digest in (*each.versions, *each.settled_trees)})
    for referred in conversations:
        own = {digest: sizes[digest] for digest in referred.versions if digest in sizes}
        if trees := referred.settled_trees & sizes.keys():
            own |= store.sizes_on_disk(_objects_of(store, trees))
        needed |= own
        if own and sum(needed.values()) >= MOST_BYTES:
            break
    return needed


def _objects_of(store: GitStore, trees: set[str]) -> set[str]:
    """These trees with all that is in them. Those of other projects are passed over."""
    listed = "".join(f"{tree}\n" for tree in store.sizes_on_disk(trees))
    return set(store.git("rev-list", "--objects", "--no-object-names", "--stdin", given=listed).decode().split())


def keep_only(store: GitStore, needed: Iterable[str]) -> None:
    """Replace all that the store holds with one pack of these objects. Nobody may be using the store."""
    packs, kept = store.folder / "objects" / "pack", ""
    if listed := "".join(f"{digest}\n" for digest in needed):
        kept = "pack-" + store.git(*_PACK, str(packs / "pack"), given=listed).decode().strip()
    # The index would name objects that are about to go. The next checkpoint makes a new one.
    (store.folder / "index").unlink(missing_ok=True)
    for path in [*packs.glob("*"), *store.folder.glob("objects/??/*")]:
        if path.stem != kept:
            path.unlink()
    for folder in store.folder.glob("objects/??"):
        os.rmdir(folder)
    for scratch in store.folder.glob("scratch-*"):  # Left by a kill.
        remove_tree(scratch)


def _needed_after_a_kill(store: GitStore, home: Home) -> set[str]:
    """The states before the calls that a kill has left open, for when their conversations are resumed."""
    needed: set[str] = set()
    for call in OpenCall.all_in(store.folder):
        if (home.conversations / call.conversation).is_dir() and (state := call.saved_state()):
            needed |= {version.split(":")[1] for version in state.versions.values() if version}
            if state.checkpoint:
                needed |= _objects_of(store, {state.checkpoint.tree})
    return needed


def _loose_objects(store: Path) -> Iterable[Path]:
    """Git's temporary files have other names."""
    return store.glob("objects/??/" + "[0-9a-f]" * 38)
