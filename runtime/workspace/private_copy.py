"""The folder of one private copy: making it from a tree, reading it back as one, and removing it.

The folder holds `files/`, which is the workspace, and beside it what the copy needs: `store/`, `objects/`, `overlay/`,
`work/` and the file `ready`. Without that file the rest counts for nothing, and is made again from the stored tree.
"""

import asyncio
import glob
import json
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bandstand.runtime.api.state import LeftOut
from bandstand.runtime.base.disk import remove_tree
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import make_private_folder, read_start, write_whole
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.workspace.borrowing import (
    CACHES,
    clone_or_include,
    inherit,
    last_change_in,
    lend,
    placeholder,
    repoint,
)
from bandstand.runtime.workspace.checkpoints import Checkpoint
from bandstand.runtime.workspace.left_out import Made, outermost
from bandstand.runtime.workspace.repositories import added_by_force, give_repositories
from bandstand.runtime.workspace.sandbox import why_no_sandbox
from bandstand.runtime.workspace.trees import Trees
from bandstand.runtime.workspace.versions import folders_above
from bandstand.runtime.workspace.workspace import Workspace

READY = "ready"
_VERSION = 1
_NAMES_RECORDED = 20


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
        # The ignored things that were copied in. They are no work, even if the agent has git stop ignoring them.
        self._given: set[str] = set()
        self._builds_seen = 0.0
        # Whatever has changed on disk since this time is its agents' doing.
        self._made_at = 0.0

    def adopt(self) -> None:
        """Take up the folder that an earlier sitting left, if that is whole."""
        with suppress(OSError, ValueError, KeyError):
            state = json.loads((self.folder / READY).read_bytes())
            if state["version"] > _VERSION:
                raise StoreError("A newer Bandstand made this conversation's private copies: upgrade to open it.")
            if self.workspace.root.is_dir():
                self.workspace.boundary.borrowed.update(state["borrowed"])
                self._given, self._earlier_changes = set(state["given"]), state["earlier_changes"]
                self._made_at = state.get("made_at") or (self.folder / READY).stat().st_mtime
                # Pruning may have taken objects that the index names.
                (self.workspace.store.folder / "index").unlink(missing_ok=True)
                self.on_disk = True

    async def make(self, tree: str, *, lasting: bool, like: "PrivateCopy | None") -> None:
        """Put a tree's files on disk, with what the project lends and what has been installed in the copy `like`.

        A `lasting` copy is taken up after a restart. Any other is for a check, which must not see what will not land.
        """
        self._earlier_changes, self._builds_seen = len(self.workspace.changes.recorded), time.time()
        project = await self._project.recorder.snapshot()
        try:
            withheld = await THREADS.run(like._not_for_checks) if like and not lasting else set()
            await THREADS.run(self._make, tree, project, like, withheld)
            self._made_at = time.time()
            if lasting:
                self._mark_ready()
        except (OSError, StoreError) as error:
            await THREADS.run(remove_tree, self.folder)
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise StoreError(f"The private copy could not be made ({cause}). Nothing was changed.") from error
        self.on_disk = True

    def _make(self, tree: str, project: Checkpoint, like: "PrivateCopy | None", withheld: set[str]) -> None:
        workspace, boundary = self.workspace, self.workspace.boundary
        remove_tree(self.folder)
        make_private_folder(self.folder)
        workspace.root.mkdir()
        boundary.borrowed.clear()
        workspace.store.create()
        give_repositories(boundary, workspace.checkpointer.check_out(tree, self._project.store))
        self._given = inherit(like.workspace.store, like.workspace.boundary, boundary, withheld) if like else set()
        self._given |= (clone_or_include if why_no_sandbox() else lend)(self._project.store, boundary, project.left_out)
        if why_no_sandbox():
            repoint(boundary, self._given, [self._project.root, *([like.workspace.root] if like else [])])
        for name, permissions in project.file_permissions.items():
            path = workspace.root / name
            if path.resolve() == path and path.is_file() and not (path.stat().st_mode ^ permissions) & stat.S_IXUSR:
                path.chmod(permissions)

    def _mark_ready(self) -> None:
        state = {
            "version": _VERSION,
            "borrowed": sorted(self.workspace.boundary.borrowed),
            "given": sorted(self._given),
            "earlier_changes": self._earlier_changes,
            "made_at": self._made_at,
        }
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
        self.count_changes_from_here()

    def count_changes_from_here(self) -> None:
        """Its base has moved, so what was recorded until now says nothing of how the files differ from that."""
        self._earlier_changes = len(self.workspace.changes.recorded)
        if (self.folder / READY).exists():
            self._mark_ready()

    def has_newer_builds(self) -> bool:
        """Whether the user's build folders have changed since the last call, or since the copy was made."""
        latest = last_change_in(self._project.root, self.workspace.boundary.borrowed)
        is_newer, self._builds_seen = latest > self._builds_seen, max(latest, self._builds_seen)
        return is_newer

    def touch(self, paths: Iterable[str]) -> None:
        for path in (self.workspace.root / name for name in paths):
            if path.resolve() == path and path.is_file():
                os.utime(path)

    async def look(self, base: str, tip: str) -> tuple[str, str]:
        """Store the files as they are. Given the last known base and tip, it returns the present ones."""
        moved = await THREADS.run(self._follow_moved_files)
        checkpoint = await self.workspace.recorder.snapshot()
        store = self.workspace.store
        self._project.store.loose_bytes += store.loose_bytes
        store.loose_bytes = 0
        first_versions: dict[str, str] = {}
        for change in self.workspace.changes.recorded[self._earlier_changes :]:
            first_versions = {path: old for path, (old, _) in change.files.items()} | first_versions
        return await THREADS.run(self._completed, base, tip, checkpoint, first_versions | moved)

    def _completed(self, base: str, tip: str, now: Checkpoint, first_versions: dict[str, str]) -> tuple[str, str]:
        """Make a checkpoint into the agents' work, given the first recorded version of each file that they changed.

        It lacks large and ignored files, which may be work. And once ignore rules change, it holds some that are not.
        """
        store = self.workspace.store
        changed = store.tree_changes(base, now.tree)
        touched = {*first_versions, *store.tree_changes(base, tip)}

        def is_work(path: str) -> bool:
            if self._is_borrowed(path) or not {".git", *CACHES}.isdisjoint(path.split("/")):
                return False
            is_in_base = path in changed and changed[path][0]
            return bool(is_in_base) or path in touched or not self._was_given(path)

        versions = {path: old for path, (old, _) in changed.items() if not is_work(path)}
        seem_deleted = [path for path, (_, new) in changed.items() if not new]
        known = set(filter(is_work, {*seem_deleted, *now.left_out, *touched, *added_by_force(store.workspace)}))
        unlisted = store.keep_all(known - store.versions_in(now.tree, known).keys())
        versions |= {path: version for path, version in unlisted.items() if version}
        # A file that was there without being in the base needs its earlier self in it, or it would seem new.
        earlier = {path: old for path, old in first_versions.items() if old and is_work(path) and self._was_given(path)}
        earlier = {path: earlier[path] for path in earlier.keys() - store.versions_in(base, earlier).keys()}
        if not versions and not earlier:
            return base, now.tree
        with Trees.of(store) as trees:
            return trees.with_versions(base, earlier), trees.with_versions(now.tree, versions)

    def _was_given(self, path: str) -> bool:
        return not self._given.isdisjoint([path, *folders_above(path)])

    def _is_borrowed(self, path: str) -> bool:
        return not self.workspace.boundary.borrowed.isdisjoint([path, *folders_above(path)])

    def _follow_moved_files(self) -> dict[str, str]:
        """A borrowed file whose folder has been moved becomes a real one. Returns the versions at the old paths."""
        root, project, borrowed = self.workspace.root, self._project.root, self.workspace.boundary.borrowed
        lost = [name for name in borrowed if not os.path.lexists(root / name) and (project / name).is_file()]
        moved: dict[str, str] = {}
        for name in lost:
            for path in root.rglob(glob.escape(Path(name).name)):
                if path.resolve() == path and path.is_file() and read_start(path, 1 << 13) == placeholder(name):
                    shutil.copy2(project / name, path)
                    moved |= self._project.store.keep_all([name])
            borrowed.discard(name)
            self._given.add(name)
        if lost and (self.folder / READY).exists():
            self._mark_ready()
        return moved

    def keep_left_out(self, tip: str) -> LeftOut:
        """Find the ignored things that its agents made and `tip` lacks, and keep the files elsewhere. This blocks."""
        made, conversation = self._made(), self._project.boundary.home.conversations / self.folder.parent.name
        for name in self.workspace.store.versions_in(tip, made.files):
            del made.files[name]
        # An agent's next copy must not replace what was kept of this one.
        folder = conversation / "ignored" / f"{self.folder.name}-{int(self._made_at * 1000):x}"
        made.keep_in(folder)
        return LeftOut(
            names=sorted(made.files)[:_NAMES_RECORDED],
            files=len(made.files),
            kept_in=str(folder) if made.files else "",
            installed=sorted(made.installed)[:_NAMES_RECORDED],
        )

    def _made(self) -> Made:
        workspace = self.workspace
        made = Made(self._made_at, lambda name: self._was_given(name) or self._is_borrowed(name))
        ignored = workspace.store.names("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        for name in outermost(ignored):
            made.add(name, workspace.root / name)
        for name in workspace.boundary.borrowed:
            made.add(name, workspace.boundary.overlay / name, lent_from=self._project.root)
        return made

    def _not_for_checks(self) -> set[str]:
        """The paths of its agents' ignored files, and of the new folders that hold nothing installed beside them."""
        made = self._made()
        folders = {folder for name in made.files for folder in folders_above(name)}
        needed = {folder for name in made.installed for folder in folders_above(name)}
        return {*made.files, *(folders - needed - self._given)}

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
