"""What a merge would do that the user may not want, although git finds no conflict. Everything here blocks."""

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from bandstand.runtime.api.updates import USER, FilesChanged
from bandstand.runtime.features.copies.plans import Plan, listed
from bandstand.runtime.tools.seen import version_of
from bandstand.runtime.workspace.repositories import committed_contents
from bandstand.runtime.workspace.trees import Trees
from bandstand.runtime.workspace.versions import without_permissions
from bandstand.runtime.workspace.workspace import Workspace

_LFS_POINTER = b"version https://git-lfs."
# A line that is this much like one of the user's is theirs, edited. Comparing lines is slow, so only so many are.
_ALIKE = 0.75
_LINES_COMPARED = 20
_CHARACTERS_COMPARED = 200


def hazards_of(trees: Trees, plan: Plan, project: Workspace, unmergeable: Mapping[str, str]) -> list[str]:
    """Each completes "The merge …", for a merge into the project."""
    replaced = [each.path for each in plan.files if unmergeable.get(each.path) == without_permissions(each.now)]
    undone = [path for path in _undone(trees, plan, project) if path not in replaced]
    found = {
        "replaces your version of {}, which git could not combine with this one": replaced,
        "undoes your uncommitted changes to {}": undone,
        "adds conflict markers to {}": trees.with_any_markers(plan.current, plan.merged.tree, plan.renames),
    }
    return [words.format(listed(paths)) for words, paths in found.items() if paths]


def _undone(trees: Trees, plan: Plan, project: Workspace) -> list[str]:
    """The files whose uncommitted changes would go, as they do after `git stash`, `checkout` or `clean` in a copy."""
    files = {each.path: each for each in plan.files if each.path not in plan.renames.values()}
    with trees.reading() as read:

        def loses(version: str, committed: bytes | None, merged: str) -> bool:
            """Whether a version holds a change since the commit, of which the merged one keeps nothing."""
            if committed is None:
                return bool(version) and not merged
            if committed.startswith(_LFS_POINTER) or version_of(committed) in version:
                return False
            if not version:
                return version_of(committed) in merged
            return _is_undone(committed, read(version), read(merged) if merged else None)

        undone = []
        for path, committed in committed_contents(project.root, files).items():
            file = files[path]
            # A team may undo its own work, so the change must have been there before each of the agents' changes.
            versions = _back_through_the_agents(path, file.now, project.changes.recorded)
            if all(loses(version, committed, file.then) for version in versions):
                undone.append(path)
    return undone


def _back_through_the_agents(path: str, version: str, changes: Sequence[FilesChanged]) -> Iterator[str]:
    """A file's present version, and then the one before each change in the agents' latest run of them."""
    yield version
    for change in reversed(changes):
        if path in change.files:
            before, after = change.files[path]
            if after != version or change.author == USER:
                return
            yield (version := before)


def _is_undone(committed: bytes, present: bytes, merged: bytes | None) -> bool:
    """Whether nothing is left of the change from the committed content to the present one."""
    if present.splitlines() == committed.splitlines():  # Git converts the line endings of some files.
        return False
    if merged is None or merged.splitlines() == committed.splitlines():
        return True
    before, now, after = (_worded_lines(each) for each in (committed, present, merged))
    added, removed, new = now - before, before - now, after - before
    if not (added or removed) or added & new or removed - (after - now):
        return False
    others = [line[:_CHARACTERS_COMPARED] for line in new]
    compared = [line[:_CHARACTERS_COMPARED] for line in list(added)[:_LINES_COMPARED]]
    return not any(difflib.get_close_matches(line, others, 1, _ALIKE) for line in compared)


def _worded_lines(content: bytes) -> Counter[bytes]:
    """Blank lines and lone brackets are everywhere, and so are no sign of whose change has survived."""
    return Counter(line.strip() for line in content.splitlines() if line.strip(b" \t(){}[],;"))
