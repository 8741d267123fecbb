"""The folder of one private copy: making it from a tree, reading it back as one, and removing it.

The folder holds `files/`, which is the workspace, and beside it what the copy needs: `store/`, `objects/`, `overlay/`,
`work/` and the file `ready`. Without that file the rest counts for nothing, and is made again from the stored tree.
"""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bandstand.runtime.base.disk import remove_tree
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import make_private_folder, write_whole
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.workspace.borrowing import CACHES, clone_or_include, lend
from bandstand.runtime.workspace.checkpoints import Checkpoint
from bandstand.runtime.workspace.repositories import give_repositories
from bandstand.runtime.workspace.sandbox import why_no_sandbox
from bandstand.runtime.workspace.trees import Trees
from bandstand.runtime.workspace.workspace import Workspace

READY = "ready"
_VERSION = 1


class PrivateCopy:
    """A workspace whose files are on disk only while they are needed. Hold `lock` to use the methods that change it."""

    def __init__(self, project: Workspace, name: str) -> None:
        self._project = project
        self.workspace = project.for_copy(name)
        self.folder = self.workspace.root.parent
        self.on_disk = False
        self.lock = asyncio.Lock()
        # How many of the workspace's recorded changes were made before the present files.
        self._earlier_changes = 0

    def adopt(self) -> None:
        """Take up the folder that an earlier sitting left, if that is whole."""
        with suppress(OSError, ValueError, KeyError):
            state = json.loads((self.folder / READY).read_bytes())
            if state["version"] > _VERSION:
                raise StoreError("A newer Bandstand made this conversation's private copies: upgrade to open it.")
            if self.workspace.root.is_dir():
                self.workspace.boundary.borrowed.update(state["borrowed"])
                # Pruning may have taken objects that the index names.
                (self.workspace.store.folder / "index").unlink(missing_ok=True)
                self.on_disk = True

    async def make(self, tree: str, *, lasting: bool) -> None:
        """Put a tree's files on disk, with what the project lends. A `lasting` copy is taken up after a restart."""
        project = await self._project.recorder.snapshot()
        try:
            await THREADS.run(self._make, tree, project)
            if lasting:
                self._mark_ready()
        except (OSError, StoreError) as error:
            await THREADS.run(remove_tree, self.folder)
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise StoreError(f"The private copy could not be made ({cause}). Nothing was changed.") from error
        self._earlier_changes = len(self.workspace.changes.recorded)
        self.on_disk = True

    def _make(self, tree: str, project: Checkpoint) -> None:
        workspace, boundary = self.workspace, self.workspace.boundary
        remove_tree(self.folder)
        make_private_folder(self.folder)
        workspace.root.mkdir()
        boundary.borrowed.clear()
        workspace.store.create()
        give_repositories(boundary, workspace.checkpointer.check_out(tree, self._project.store))
        if why_no_sandbox():
            clone_or_include(self._project.store, boundary, project.left_out)
        else:
            boundary.borrowed.update(lend(self._project.store, boundary, project.left_out))

    def _mark_ready(self) -> None:
        state = {"version": _VERSION, "borrowed": sorted(self.workspace.boundary.borrowed)}
        write_whole(self.folder / READY, json.dumps(state).encode())

    @contextmanager
    def unready(self) -> Iterator[None]:
        """If this block fails or is killed, the folder is not trusted again."""
        (self.folder / READY).unlink(missing_ok=True)
        yield
        self._mark_ready()

    async def rewrite(self, tree: str) -> None:
        """Make the files those of another tree. What git ignores stays."""
        await self.workspace.recorder.snapshot()
        await THREADS.run(self.workspace.checkpointer.check_out, tree, self._project.store)

    async def look(self, base: str, tip: str) -> tuple[str, str]:
        """Store the files as they are. Given the last known base and tip, it returns the present ones."""
        checkpoint = await self.workspace.recorder.snapshot()
        store = self.workspace.store
        self._project.store.loose_bytes += store.loose_bytes
        store.loose_bytes = 0
        first_versions: dict[str, str] = {}
        for change in self.workspace.changes.recorded[self._earlier_changes :]:
            first_versions = {path: old for path, (old, _) in change.files.items()} | first_versions
        return await THREADS.run(self._completed, base, tip, checkpoint, first_versions)

    def _completed(self, base: str, tip: str, now: Checkpoint, first_versions: dict[str, str]) -> tuple[str, str]:
        """A checkpoint lacks large and ignored files, which are work too if a file tool wrote them."""
        store = self.workspace.store
        changed = store.tree_changes(base, now.tree)
        versions = {path: old for path, (old, _) in changed.items() if self._is_no_work(path)}
        seem_deleted = [path for path, (_, new) in changed.items() if not new]
        known = {*seem_deleted, *now.left_out, *first_versions, *store.tree_changes(base, tip)}
        known = {path for path in known if not self._is_no_work(path) and ".git" not in Path(path).parts}
        unlisted = store.keep_all(known - store.versions_in(now.tree, known).keys())
        versions |= {path: version for path, version in unlisted.items() if version}
        # An ignored file that was edited needs its earlier self in the base, or it would seem new.
        edited = {path: first_versions[path] for path in unlisted if first_versions.get(path)}
        if not versions and not edited:
            return base, now.tree
        with Trees.of(store) as trees:
            new_base = trees.with_versions(base, edited | store.versions_in(base, edited))
            return new_base, trees.with_versions(now.tree, versions)

    def _is_no_work(self, path: str) -> bool:
        boundary = self.workspace.boundary
        is_borrowed = boundary.in_copy(boundary.project / path) != boundary.workspace / path
        return is_borrowed or not CACHES.isdisjoint(path.split("/"))

    async def set_aside(self) -> Path:
        """Take the files out of use at once. The caller deletes the folder that is returned, which takes longer."""
        self.on_disk = False
        (self.folder / READY).unlink(missing_ok=True)
        await self.workspace.close()
        aside = self.folder.with_name(f"{self.folder.name}.{os.urandom(4).hex()}")
        try:
            return self.folder.rename(aside)
        except OSError:  # On a full disk even a new name can be refused.
            await THREADS.run(remove_tree, self.folder)
            return aside
