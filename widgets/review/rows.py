"""A file's diff as rows, in one column or two. Nothing here is coloured or measured, so it is cheap at any size."""

import re
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Literal

from bandstand.runtime.api.commands.review import FileDiff, Hunk

# Two lines that share less of their words than this are not versions of one line.
LEAST_LIKENESS = 0.4
# With this much in common they surely are, and no better match is looked for.
SURE_LIKENESS = 0.75
# How many added lines are tried as the new version of a removed one.
LOOK_AHEAD = 8
_WORD = re.compile(r"\w+|[^\w\s]")


@dataclass(slots=True, eq=False)
class Code:
    """One line of a hunk."""

    # "+", "-" or " ".
    mark: str
    text: str
    # Its numbers before and after. A line that one side lacks has the number of that side's next line.
    old: int
    new: int
    # Its place among the hunk's lines.
    index: int
    # The line that it replaced, or that replaced it.
    partner: "Code | None" = None

    @property
    def number(self) -> int:
        return self.old if self.mark == "-" else self.new


@dataclass(slots=True, eq=False)
class Row:
    """What the cursor can rest on."""

    kind: Literal["file", "hunk", "code"]
    # None for the file's own row.
    hunk: int | None = None
    # In one column a row has only one of these, unless the line is unchanged and so is both.
    before: Code | None = None
    after: Code | None = None

    @property
    def codes(self) -> list[Code]:
        return [code for code in dict.fromkeys((self.before, self.after)) if code]


def has_two_sides(file: FileDiff) -> bool:
    """A new or deleted file would leave one of two columns empty."""
    return bool(file.then and file.now)


def rows_of(file: FileDiff, *, split: bool) -> list[Row]:
    rows = [Row("file")]
    for number, hunk in enumerate(file.hunks):
        rows.append(Row("hunk", number))
        for unchanged, group in groupby(_numbered(hunk), lambda code: code.mark == " "):
            run = list(group)
            if unchanged:
                rows += [Row("code", number, code, code) for code in run]
                continue
            removed = [code for code in run if code.mark == "-"]
            added = [code for code in run if code.mark == "+"]
            pairs = _paired(removed, added)
            if not split:
                pairs = [(code, None) for code in removed]
                pairs += [(None, code) for code in added]
            rows += [Row("code", number, before, after) for before, after in pairs]
    return rows


def first_change(hunk: Hunk) -> Code | None:
    return next((code for code in _numbered(hunk) if code.mark != " "), None)


def _numbered(hunk: Hunk) -> list[Code]:
    codes = []
    old, new = hunk.old_start, hunk.new_start
    for index, line in enumerate(hunk.lines):
        mark = line[:1]
        codes.append(Code(mark, line[1:], old, new, index))
        if mark != "+":
            old += 1
        if mark != "-":
            new += 1
    return codes


def _paired(removed: list[Code], added: list[Code]) -> list[tuple[Code | None, Code | None]]:
    """Make partners of the lines that are versions of each other, and line up both sides with partners level."""
    pairs: list[tuple[Code | None, Code | None]] = []
    old_words = [_words(code) for code in removed] if added else []
    new_words = [_words(code) for code in added] if removed else []
    next_removed = next_added = 0
    for at, words in enumerate(old_words):
        # The line that is level with it is tried too, so that the search gets past a long stretch that was rewritten.
        level = next_added + at - next_removed
        best, score = _most_alike(words, new_words, [*range(next_added, next_added + LOOK_AHEAD), level])
        if score < LEAST_LIKENESS:
            continue
        if score < SURE_LIKENESS and at + 1 < len(removed) and _likeness(old_words[at + 1], new_words[best]) > score:
            continue
        old = removed[at]
        old.partner, added[best].partner = added[best], old
        pairs += zip_longest(removed[next_removed:at], added[next_added:best])
        pairs.append((old, added[best]))
        next_removed, next_added = at + 1, best + 1
    return [*pairs, *zip_longest(removed[next_removed:], added[next_added:])]


def _most_alike(words: set[str], others: list[set[str]], indexes: list[int]) -> tuple[int, float]:
    best, highest = 0, 0.0
    for index in indexes:
        if index >= len(others) or highest >= SURE_LIKENESS:
            break
        if (score := _likeness(words, others[index])) > highest:
            best, highest = index, score
    return best, highest


def _words(code: Code) -> set[str]:
    return set(_WORD.findall(code.text, 0, 300))


def _likeness(first: set[str], second: set[str]) -> float:
    total = len(first) + len(second)
    return 2 * len(first & second) / total if total else 1.0
