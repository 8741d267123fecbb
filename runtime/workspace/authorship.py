"""Telling one author's changes from the rest, in a workspace that several have worked in."""

from collections.abc import Sequence
from dataclasses import replace

from bandstand.runtime.api.commands.changes import ChangedFile
from bandstand.runtime.api.commands.review import FileDiff, Pick
from bandstand.runtime.api.state import Tally
from bandstand.runtime.api.updates import USER, FilesChanged
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.workspace.hunks import describe, picked_versions
from bandstand.runtime.workspace.trees import EMPTY_TREE, Trees
from bandstand.runtime.workspace.versions import with_permissions_of, without_permissions
from bandstand.runtime.workspace.workspace import Workspace


class SharedChanges:
    """The changes of one author, or with "" of everyone. Its methods block.

    A file's `then` is the file as it would be without them, so reverting keeps what others have done to other lines.
    """

    def __init__(self, workspace: Workspace, author: str) -> None:
        self._workspace, self._author = workspace, author
        self._all = list(workspace.changes.recorded)
        self._own = [change for change in self._all if author in ("", change.author)]
        self._entangled: set[str] = set()

    def tally(self) -> Tally:
        with Trees.of(self._workspace.store) as trees:
            return trees.tally(*_trees_of(trees, self._files(trees)))

    def describe(self) -> list[FileDiff]:
        """The authors are ids."""
        if not self._own:
            return []
        with Trees.of(self._workspace.store) as trees:
            return self._described(trees, self._files(trees))

    def to_revert(self, picks: Sequence[Pick]) -> list[ChangedFile]:
        with Trees.of(self._workspace.store) as trees:
            files = self._files(trees)
            described = self._described(trees, files)
            if tangled := {each.path for each in described if each.entangled}.intersection(p.path for p in picks):
                raise BandstandError(
                    f"Later work has changed the same lines of {min(tangled)}, so this part cannot be reverted alone. "
                    "Revert the later work first, or the file among everyone's changes."
                )
            reverted = []
            for path, version in picked_versions(trees, described, picks, keep=False).items():
                file = files[path]
                if version != without_permissions(file.then):
                    file = replace(file, then=with_permissions_of(file.now, version))
                reverted.append(file)
            return reverted

    def _described(self, trees: Trees, files: dict[str, ChangedFile]) -> list[FileDiff]:
        described = describe(trees, *_trees_of(trees, files))
        for path in files.keys() - {path for each in described for path in (each.path, each.old_path)}:
            version = without_permissions(files[path].now)
            described.append(FileDiff(path, path, version, version, 0, 0, [], "Only its permissions differ"))
        return [
            replace(
                each,
                authors=files[each.path].authors,
                edited_since=files[each.path].edited_since or files[each.old_path].edited_since,
                entangled=not self._entangled.isdisjoint((each.path, each.old_path)),
            )
            for each in sorted(described, key=lambda each: each.path)
        ]

    def _files(self, trees: Trees) -> dict[str, ChangedFile]:
        files = self._workspace.changes.differences(self._own)
        self._workspace.store.require({each.path: each.then for each in files})
        alone = (self._without_the_rest(trees, each) if each.edited_since else each for each in files)
        return {each.path: each for each in alone if each.then != each.now}

    def _without_the_rest(self, trees: Trees, file: ChangedFile) -> ChangedFile:
        path = file.path
        own = [change for change in self._own if path in change.files]
        if any(path in change.doubtful for change in own):
            return file
        version: str | None = without_permissions(file.now)
        for old, new in reversed(_runs(path, own)):
            if version is not None:
                version = old if version == new else trees.merge_file(version, new, old)
        if version is not None:
            return replace(file, then=with_permissions_of(file.now, version), edited_since=False)
        later = (each for each in self._all[self._all.index(own[0]) :] if path in each.files)
        if self._author and any(each.author not in (self._author, USER) for each in later):
            self._entangled.add(path)
            return replace(file, now=own[-1].files[path][1], edited_since=False)
        return file


def _runs(path: str, changes: Sequence[FilesChanged]) -> list[tuple[str, str]]:
    """A file's versions before and after each run of changes that nobody else came between."""
    runs: list[tuple[str, str]] = []
    for change in changes:
        old, new = map(without_permissions, change.files[path])
        if runs and runs[-1][1] == old:
            old = runs.pop()[0]
        runs.append((old, new))
    return runs


def _trees_of(trees: Trees, files: dict[str, ChangedFile]) -> tuple[str, str]:
    before = trees.with_versions(EMPTY_TREE, {path: each.then for path, each in files.items()})
    return before, trees.with_versions(EMPTY_TREE, {path: each.now for path, each in files.items()})
