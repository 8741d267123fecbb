"""A merge that is wanted, and what it would do to the files."""

import stat
from collections.abc import Callable, Sequence
from dataclasses import replace

from bandstand.runtime.api.commands.changes import ChangedFile
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.text import one_line
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.workspace.trees import Merged, Trees
from bandstand.runtime.workspace.versions import with_permissions, with_permissions_of
from bandstand.runtime.workspace.workspace import Workspace


@frozen
class Request:
    """A merge that someone wants. The trees fix what is merged, whatever the copy's agent does afterwards."""

    owner: Agent
    # The owner of the copy that it goes into, or None for the project.
    into: Agent | None
    # "you", or the name of an agent.
    by: str
    base: str
    tip: str
    # The base with only the changes that are to land.
    kept: str


@frozen
class Plan:
    """What a merge would do to the files as they are now."""

    current: str
    merged: Merged
    # Each goes from `now` to `then`.
    files: list[ChangedFile]
    # For each file that it renames, the path before.
    renames: dict[str, str]

    @property
    def conflicts(self) -> bool:
        return self.merged.has_conflicts

    @property
    def paths(self) -> list[str]:
        """As a review lists them, with a renamed file once."""
        old_paths = set(self.renames.values())
        return [each.path for each in self.files if each.path not in old_paths]


def work_out(
    trees: Trees,
    workspace: Workspace,
    tree: str,
    steps: Sequence[tuple[str, str]],
    merge: Callable[[Trees, str], Merged],
) -> Plan:
    """`tree` holds the workspace's files, and `steps` the pairs of trees between which lie the changes. This blocks."""
    # An ignored or very large file is in no checkpoint, and must not be written over for that.
    on_disk = workspace.store.keep_all(path for step in steps for path in trees.tree_changes(*step))
    unlisted = on_disk.keys() - trees.versions_in(tree, on_disk).keys()
    current = trees.with_versions(tree, {path: on_disk[path] for path in unlisted if on_disk[path]})
    merged = merge(trees, current)
    changes = trees.tree_changes(current, merged.tree)
    on_disk |= workspace.store.keep_all(changes.keys() - on_disk.keys())
    files = [
        ChangedFile(path, _like(on_disk[path], old), _like(on_disk[path], new), edited_since=False, authors=[])
        for path, (old, new) in changes.items()
    ]
    may_rename = not all(each.now for each in files) and not all(each.then for each in files)
    return Plan(current, merged, files, trees.renames(current, merged.tree) if may_rename else {})


def as_private_as_in(copy: Workspace, file: ChangedFile) -> ChangedFile:
    """A new file that was made for its owner's eyes alone stays so."""
    path = copy.root / file.path
    if file.now or path.is_symlink() or not path.is_file() or (mode := path.stat().st_mode) & 0o077:
        return file
    return replace(file, then=with_permissions(file.then, stat.S_IMODE(mode)))


def _like(on_disk: str, version: str) -> str:
    """Trees hold no permissions, so a file keeps those that it has."""
    return with_permissions_of(on_disk, version) if on_disk and version else version


def copy_name(owner: Agent) -> str:
    return f"the copy of {owner.name}" if owner.parent else "this conversation's copy"


def listed(paths: Sequence[str]) -> str:
    return one_line(", ".join(paths), 300)
