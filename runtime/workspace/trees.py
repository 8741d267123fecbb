"""Building, comparing and merging trees of files in a checkpoint store. Nothing here touches a workspace."""

import functools
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from bandstand.runtime.api.state import MergeRecord, Tally
from bandstand.runtime.base.decoding import is_binary
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.workspace.versions import GitStore, VersionStore, without_permissions

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
FILES_TALLIED = 20
# The first git whose `merge-tree` can merge without a checkout.
_OLDEST_GIT = (2, 38)
# The names that conflict markers give to the two sides.
_COPY, _TARGET = "your-copy", "the-project"
_OWN_MARKER = f"^(<{{7,}} {_COPY}|>{{7,}} {_TARGET})"
# Where a file and a folder, or a file and a link, want one name, git gives one of them the name of its side.
_MOVED_ASIDE = re.compile(rf"~({_COPY}|{_TARGET})(_\d+)?$")
_ANY_MARKER = re.compile(rb"(<{7,}|\|{7,}|>{7,}) ")
_DIVIDER = b"======="


@frozen
class Merged:
    """The result of a three-way merge. Where there are conflicts, the tree's files hold markers."""

    tree: str
    conflicts: list[str]
    # Git's sentence on each conflict.
    reasons: list[str]

    @property
    def has_conflicts(self) -> bool:
        return bool(self.conflicts or self.reasons)


class Trees(GitStore):
    """A store's objects with an index and branches of its own, so that any number can work at once. It blocks."""

    @classmethod
    @contextmanager
    def of(cls, store: VersionStore) -> Iterator["Trees"]:
        try:
            store.create()
            with tempfile.TemporaryDirectory(prefix="scratch-", dir=store.folder) as name:
                folder = Path(name)
                for inner in ("refs/heads", "info"):
                    (folder / inner).mkdir(parents=True)
                (folder / "objects").symlink_to(store.folder / "objects")
                (folder / "HEAD").write_text("ref: refs/heads/none\n")
                # A project's attributes may choose how a file merges, but not hide its lines from a review.
                (folder / "info/attributes").write_text("* -text -filter !diff !conflict-marker-size\n")
                yield cls(folder, store.workspace)
        except OSError as error:
            raise StoreError(f"The files could not be compared ({error.strerror}). Nothing was changed.") from error

    def with_versions(self, tree: str, versions: Mapping[str, str]) -> str:
        """The tree with these files set, or for an empty version removed."""
        if not versions:
            return tree
        entries = [
            f"{without_permissions(version).replace(':', ' ') or '0 ' + '0' * 40}\t{path}\0"
            for path, version in sorted(versions.items(), key=lambda item: bool(item[1]))
        ]
        self.git("read-tree", tree)
        self.git("update-index", "-z", "--index-info", given="".join(entries))
        return self.git("write-tree").decode().strip()

    def keep(self, content: bytes, like: str) -> str:
        """Store a file's content. The version has the mode of `like`."""
        return f"{like.partition(':')[0]}:{self.git('hash-object', '-w', '--stdin', given=content).decode().strip()}"

    def tally(self, old: str, new: str) -> Tally:
        fields = iter(self.names("diff-tree", "-r", "-z", "-M", "--raw", "--numstat", old, new))
        counts, kinds = {}, {}
        for field in fields:
            if field.startswith(":"):
                old_mode, new_mode, _, _, letter = field[1:].split()
                path = next(fields)
                if letter.startswith("R"):
                    kinds[next(fields)] = f"renamed from {path}"
                elif old_mode != new_mode:
                    kinds[path] = {"A": "new", "D": "deleted"}.get(letter, "mode changed")
                continue
            added, removed, path = field.split("\t", 2)
            if not path:  # A renamed file's two paths follow.
                _, path = next(fields), next(fields)
            counts[path] = [int(added), int(removed)] if added.isdigit() else [0, 0]
            if not added.isdigit():
                kinds.setdefault(path, "binary")
        first = dict(list(counts.items())[:FILES_TALLIED])
        return Tally(
            files=len(counts),
            added=sum(added for added, _ in counts.values()),
            removed=sum(removed for _, removed in counts.values()),
            changed=first,
            kinds={path: kind for path, kind in kinds.items() if path in first},
        )

    def merge(self, base: str, copy: str, target: str) -> Merged:
        """Git's merge of two trees that both come from `base`."""
        if base == target:
            return Merged(copy, [], [])
        commit = ("-c", "user.name=Bandstand", "-c", "user.email=", "commit-tree", "-m", "")
        parent = self.git(*commit, base).decode().strip()
        for branch, tree in ((_COPY, copy), (_TARGET, target)):
            (self.folder / "refs/heads" / branch).write_bytes(self.git(*commit, "-p", parent, tree))
        merge = ("-c", "merge.conflictStyle=zdiff3", "merge-tree", "--write-tree", "-z", "--name-only")
        if not (fields := self.names(*merge, _COPY, _TARGET, may_say_no=True)):
            raise StoreError("Git could not merge the two versions.")
        tree, *rest = fields
        paths = rest[: rest.index("")] if "" in rest else rest
        reasons = [each.strip() for each in rest[len(paths) :] if re.match(r"CONFLICT ?\(.+?\): ", each)]
        return Merged(tree, list(dict.fromkeys(paths)), reasons)

    def without(self, tree: str, merges: Sequence[MergeRecord]) -> Merged:
        """The tree with what these merges did taken out again. It stops at the first conflict."""
        result = Merged(tree, [], [])
        for merge in reversed(merges):
            if not result.has_conflicts:
                result = self.merge(merge["after"], merge["before"], result.tree)
        return result

    def merge_file(self, current: str, base: str, other: str) -> str | None:
        """The version `current` with the change from `base` to `other` made to it, or None if they conflict."""
        contents = [self.content(version) for version in (current, base, other)]
        if not (current and base and other) or any(b"\0" in each or is_binary(each) for each in contents):
            return None
        paths = [self.folder / name for name in ("current", "base", "other")]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        process = self.start_git("merge-file", "-p", *map(str, paths))
        merged, _ = process.communicate()
        return None if process.returncode else self.keep(merged, like=current)

    def with_markers(self, old: str, new: str, conflicts: Collection[str]) -> list[str]:
        """The files that have gained conflict markers. In those that were in conflict, any one marker counts."""
        suspects = {*conflicts, *self.names("diff-tree", "-r", "-z", "--name-only", f"-G{_OWN_MARKER}", old, new)}
        return [
            path
            for path, (before, after) in self.tree_changes(old, new).items()
            if (after and not before and _MOVED_ASIDE.search(path))
            or (path in suspects and _markers(self.content(after)) > _markers(self.content(before)))
        ]

    def with_any_markers(self, old: str, new: str, renames: Mapping[str, str]) -> list[str]:
        """The files that have gained a whole conflict, whoever wrote it. `renames` gives a file's path in `old`."""
        if not (suspects := self.names("diff-tree", "-r", "-z", "--name-only", "-G^(<{7}|>{7}) ", old, new)):
            return []
        before, after = self.versions_in(old, set(suspects)), self.versions_in(new, set(suspects))
        with self.reading() as read:
            return [
                path
                for path, version in after.items()
                if _conflicts(read(version)) > _conflicts(read(before.get(renames.get(path, path), "")))
            ]

    def unmergeable(self, target: str, merged: Merged) -> dict[str, str]:
        """The target's versions of the files in conflict for which git took the copy's side, and marked nothing."""
        theirs, result = (self.versions_in(tree, set(merged.conflicts)) for tree in (target, merged.tree))
        with self.reading() as read:
            return {
                path: version
                for path, version in theirs.items()
                if result.get(path, version) != version
                and not re.search(_OWN_MARKER.encode(), read(result[path]), re.M)
            }

    def renames(self, old: str, new: str) -> dict[str, str]:
        """For each file that was renamed, its path before."""
        fields = self.names("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", old, new)
        return dict(zip(fields[2::3], fields[1::3], strict=True))


def _conflicts(content: bytes) -> int:
    lines = content.splitlines()
    return min(sum(line.startswith(marker) for line in lines) for marker in (b"<<<<<<< ", b">>>>>>> "))


def _markers(content: bytes) -> int:
    # Under a title of seven letters, a line of seven equals signs is its underline.
    return sum(
        bool(_ANY_MARKER.match(line)) or (line == _DIVIDER and len(above) != len(_DIVIDER))
        for above, line in pairwise([b"", *content.splitlines()])
    )


@functools.cache
def why_no_merging() -> str:
    """Empty if the git that is installed can merge trees."""
    try:
        printed = subprocess.run(["git", "version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return "git is not installed"
    version = tuple(map(int, re.findall(r"\d+", printed)[:2]))
    return "" if version >= _OLDEST_GIT else f"it needs git 2.38 or later, and this is {printed.strip()}"
