"""Telling the work of `git switch`, `merge` or `stash` from a file that a command wrote itself."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from bandstand.runtime.workspace.confining.careful import ask_git, fields


class Version(NamedTuple):
    """A file's content, by the id that git would give it, and its mode."""

    blob: str
    mode: int

    @classmethod
    def of(cls, content: bytes, mode: int) -> Self:
        return cls(hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest(), mode)


class Provenance:
    """Knows the user's commits: those that were there at first, and those that came while no command ran."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._users: set[str] = set()
        self._known: set[str] = set()
        # The accepted content that git has taken away from each path, and may therefore bring back.
        self._displaced: dict[str, set[str]] = {}

    def commands_begin(self) -> None:
        self._users |= self._tips() - self._known

    def commands_end(self) -> None:
        self._known |= self._tips()

    def forget(self, names: Iterable[str]) -> None:
        """The user has changed these, so their earlier versions are no longer wanted."""
        for name in names:
            self._displaced.pop(name, None)

    def not_from_git(self, names: list[str], before: Mapping[str, Version], now: Mapping[str, Version]) -> list[str]:
        """Git's work leaves a file as HEAD has it, and as the user's commit has it on which HEAD builds."""
        if not names:
            return []
        tops = sorted({name.partition("/")[0] for name in names})
        head, stashed = self._files("HEAD", tops), self._files("refs/stash^3", tops)
        bases = [self._files(commit, tops) for commit in self._bases()]
        refused = []
        for name in names:
            old, new = (each[name].blob if name in each else None for each in (before, now))
            is_checked_out = head.get(name) == new and any(base.get(name) == new for base in bases)
            if new is None and is_checked_out:
                # No commit has an untracked file either, and git does not delete one unless it stashes it.
                is_checked_out = stashed.get(name) == old or self._was_committed(name, old)
            if not is_checked_out and new not in self._displaced.get(name, ()):
                refused.append(name)
            elif old:
                self._displaced.setdefault(name, set()).add(old)
        return refused

    def _was_committed(self, name: str, blob: str | None) -> bool:
        starts = ("--branches", "--tags", "--remotes")
        return bool(self._git("log", *starts, "-1", "--format=%H", f"--find-object={blob}", "--", name))

    def _bases(self) -> list[str]:
        excluded = "".join(f"^{commit}\n" for commit in self._users).encode()
        listed = self._git("rev-list", "--ignore-missing", "--boundary", "HEAD", "--stdin", given=excluded)
        if listed == b"" and self._users:
            return ["HEAD"]
        return [line[1:] for line in (listed or b"").decode().split() if line.startswith("-")]

    def _tips(self) -> set[str]:
        return set((self._git("rev-parse", "--all", "--revs-only", "HEAD") or b"").decode().split())

    def _files(self, commit: str, tops: list[str]) -> dict[str, str]:
        entries = fields(self._git("ls-tree", "-r", "-z", commit, "--", *tops))
        return {name: about.split()[2] for about, _, name in (entry.partition("\t") for entry in entries)}

    def _git(self, *arguments: str, given: bytes = b"") -> bytes | None:
        # A signature's check would run a program that the repository's settings name.
        options = ("--no-replace-objects", "--literal-pathspecs", "-c", "log.showSignature=false")
        return ask_git(self._workspace, *options, *arguments, given=given)
