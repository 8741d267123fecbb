"""A review, with what the user has marked on it."""

from dataclasses import replace

from bandstand.runtime.api.commands.review import FileDiff, Pick, Review
from bandstand.runtime.base.text import count
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.review.rows import Code


class Sheet:
    """Holds which files and hunks are dropped, and the comments sent. Marks change nothing until they are acted on."""

    def __init__(self, review: Review) -> None:
        self.review = review
        # For each path, the indexes of its dropped hunks. A file without hunks counts as having one.
        self._dropped: dict[str, set[int]] = {}
        self._comments: dict[tuple[str, str, int, str], list[str]] = {}
        # The paths that have changed since the user last looked at them.
        self.updated: set[str] = set()

    @property
    def files(self) -> list[FileDiff]:
        return self.review.files

    @property
    def is_shared(self) -> bool:
        return self.review.subject.state is None

    @property
    def is_settled(self) -> bool:
        return self.review.subject.state in ("merged", "discarded")

    @property
    def has_drops(self) -> bool:
        return any(self._dropped.values())

    def is_dropped(self, file: FileDiff, hunk: int | None = None) -> bool:
        """Whether a hunk is dropped or, with None, all of the file."""
        dropped = self._dropped.get(file.path, set())
        return len(dropped) == len(_pieces(file)) if hunk is None else hunk in dropped

    def dropped_hunks(self, file: FileDiff) -> int:
        return len(self._dropped.get(file.path, ()))

    def toggle(self, file: FileDiff, hunk: int | None = None) -> None:
        self.require_open()
        if file.entangled:
            raise BandstandError(entangled_text([file]))
        chosen = _pieces(file) if hunk is None else {hunk}
        dropped = self._dropped.setdefault(file.path, set())
        if chosen <= dropped:
            dropped -= chosen
        else:
            dropped |= chosen

    def toggle_all(self) -> None:
        self.require_open()
        if self.has_drops:
            self._dropped = {}
        else:
            self._dropped = {file.path: _pieces(file) for file in self.files if not file.entangled}

    def start_afresh(self) -> None:
        """Once the user's decision is carried out, the marks are spent, and what it changed is no news to them."""
        self._dropped = {}
        self.updated.clear()

    def require_open(self) -> None:
        if self.is_settled:
            raise BandstandError(f"These changes are {self.review.subject.state}. Press u to bring them back.")

    def picks(self, *, dropped: bool) -> list[Pick]:
        """What is dropped, or what is kept."""
        picks = []
        for file in self.files:
            marked = self._dropped.get(file.path, set())
            if chosen := marked if dropped else _pieces(file) - marked:
                picks.append(pick(file, chosen))
        return picks

    def add_comment(self, file: FileDiff, code: Code | None, text: str) -> None:
        self._comments.setdefault(_comment_key(file, code), []).append(text)

    def comments(self, file: FileDiff, code: Code | None) -> list[str]:
        return self._comments.get(_comment_key(file, code), [])

    def renew(self, review: Review) -> list[str]:
        """Take a newer review, and return the paths that differ. A mark stays with a hunk whose changes are intact."""
        before = {file.path: file for file in self.files}
        after = {file.path: file for file in review.files}
        differing = [path for path in before | after if _version(before.get(path)) != _version(after.get(path))]
        for path in differing:
            old, new = before.get(path), after.get(path)
            if old and new and self.is_dropped(old):
                self._dropped[path] = _pieces(new)
            elif (dropped := self._dropped.pop(path, None)) and old and new:
                changes = {_changes(old, at) for at in dropped}
                self._dropped[path] = {at for at in range(len(new.hunks)) if _changes(new, at) in changes}
        self.review = review
        self.updated |= set(differing)
        for file in review.files:
            if file.entangled or self.is_settled:
                self._dropped.pop(file.path, None)
        return differing


def pick(file: FileDiff, hunks: set[int] | None = None) -> Pick:
    whole = Pick(file.path, file.then, file.now)
    return whole if hunks is None or hunks == _pieces(file) else replace(whole, hunks=sorted(hunks))


def describe(picks: list[Pick]) -> str:
    """Such as "2 files, and 1 hunk of a.py"."""
    whole = [each.path for each in picks if each.hunks is None]
    partial = [each for each in picks if each.hunks is not None]
    words = [whole[0] if len(whole) == 1 else count(len(whole), "file")] if whole else []
    if partial:
        hunks = count(sum(len(each.hunks or ()) for each in partial), "hunk")
        words.append(f"{hunks} of {partial[0].path if len(partial) == 1 else count(len(partial), 'file')}")
    return ", and ".join(words)


def named(paths: list[str], most: int = 4) -> str:
    rest = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(paths[:most]) + rest


def entangled_text(files: list[FileDiff]) -> str:
    return (
        f"Later work changed the same lines of {named([file.path for file in files])}, so this part cannot be "
        "reverted alone. Revert the later work first, or revert it under everyone."
    )


def _pieces(file: FileDiff) -> set[int]:
    return set(range(len(file.hunks) or 1))


def _version(file: FileDiff | None) -> object:
    return file and (file.then, file.now, file.hunks)


def _changes(file: FileDiff, hunk: int) -> tuple[str, ...]:
    return tuple(line for line in file.hunks[hunk].lines if line[0] != " ")


def _comment_key(file: FileDiff, code: Code | None) -> tuple[str, str, int, str]:
    # The number before the change holds still while the agent edits the file further.
    return (file.path, code.mark, code.old, code.text) if code else (file.path, "", 0, "")
