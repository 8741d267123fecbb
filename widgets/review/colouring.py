"""The colours of a diff's code: its syntax, and the words that changed."""

import re
from bisect import bisect_right
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from rich.color import Color, blend_rgb
from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.api.commands.review import Hunk
from bandstand.runtime.base.text import revealed
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.code import highlight
from bandstand.widgets.review.rows import Code

MAX_LINE_CHARACTERS = 10_000
# Comparing words takes quadratic time, so longer lines are marked from their first difference to their last.
MAX_COMPARED_WORDS = 200
# A hunk is highlighted a block at a time. A block ends at a likely boundary between these lengths, if there is one.
SHORT_BLOCK, LONG_BLOCK = 40, 160
# How much of the ink of an added or removed line goes into the background of its changed words.
EMPHASIS = 0.24
_TOKEN = re.compile(r"\w+|\s+|.")
_DEFINITION = re.compile(r".(?:\S|\s*(?:def|async|class|fn|func|function|pub|public|private)\b|\s*@)")


def shown(text: str) -> str:
    """A line of code as it is drawn. Keeping a change approves it, so invisible characters show as escapes."""
    rest = len(text) - MAX_LINE_CHARACTERS
    cut = f" … and {rest:,} more characters" if rest > 0 else ""
    return revealed(text[:MAX_LINE_CHARACTERS]).expandtabs(4) + cut


class HunkColours:
    """Highlights the old and the new side of a hunk as running text, so that strings may span lines."""

    def __init__(self, hunk: Hunk, language: str, palette: Palette) -> None:
        self._hunk, self._language, self._palette = hunk, language, palette
        self._starts = _block_starts(hunk.lines)
        self._spans: dict[int, list[Segment]] = {}

    def spans(self, code: Code) -> list[Segment]:
        if code.index not in self._spans:
            block = bisect_right(self._starts, code.index)
            for side in "-+":
                self._highlight(self._starts[block - 1], self._starts[block], side)
        return self._spans[code.index]

    def _highlight(self, start: int, end: int, side: str) -> None:
        lines = self._hunk.lines
        indexes = [at for at in range(start, end) if lines[at][0] in (side, " ")]
        if not indexes:
            return
        texts = [shown(lines[at][1:]) for at in indexes]
        cut_into = start == 0 and self._hunk.old_start > 1
        opening = ['"""'] if cut_into and _begins_inside_docstring(texts) else []
        coloured = highlight("\n".join([*opening, *texts]), self._language, self._palette)
        self._spans.update(zip(indexes, coloured[len(opening) :], strict=True))


def _block_starts(lines: list[str]) -> list[int]:
    """Where each block starts, and then where the last ends."""
    starts = [0]
    while (start := starts[-1]) + LONG_BLOCK < len(lines):
        places = range(start + SHORT_BLOCK, start + LONG_BLOCK)
        boundaries = (at for at in places if len(lines[at - 1]) == 1 and _DEFINITION.match(lines[at]))
        starts.append(next(boundaries, places.start))
    return [*starts, len(lines)]


def _begins_inside_docstring(texts: list[str]) -> bool:
    """Whether the first triple quote closes a string. Read as an opening, it would turn code into prose."""
    for previous, text in zip(["", *texts], texts, strict=False):
        if '"""' in text:
            before, _, after = text.partition('"""')
            if before.strip():
                return not after.strip() and before.endswith(".")
            return not after.strip() and not previous.rstrip().endswith((":", "(", ",", "="))
    return False


def changed_ranges(code: Code) -> list[tuple[int, int]]:
    """Where the shown text of a line differs from its partner's."""
    if not code.partner:
        return []
    removed, added = (code, code.partner) if code.mark == "-" else (code.partner, code)
    old, new = _TOKEN.findall(shown(removed.text)), _TOKEN.findall(shown(added.text))
    own = old if code is removed else new
    if max(len(old), len(new)) > MAX_COMPARED_WORDS:
        head = _alike_at_start(old, new)
        changes = [(head, len(own) - _alike_at_start(old[head:][::-1], new[head:][::-1]))]
    else:
        steps = [step for step in SequenceMatcher(None, old, new, autojunk=False).get_opcodes() if step[0] != "equal"]
        changes = [step[1:3] if code is removed else step[3:5] for step in steps]
    offsets = [0, *accumulate(map(len, own))]
    ranges: list[tuple[int, int]] = []
    for first, last in changes:
        if first == last:
            continue
        if last - first > 1:  # The spaces around new words are not worth marking.
            first += own[first].isspace()
            last -= own[last - 1].isspace()
        start, end = offsets[first], offsets[last]
        # Two changed words with one space between them read better as one mark.
        if ranges and start - ranges[-1][1] == 1 and own[first - 1] == " ":
            start = ranges.pop()[0]
        ranges.append((start, end))
    return ranges


def _alike_at_start(first: list[str], second: list[str]) -> int:
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def emphasis(mark: str, palette: Palette) -> Style:
    """The style of changed words: a stronger shade of their line's background or, if it has none, reversed."""
    fill, ink = (palette.added, palette.success) if mark == "+" else (palette.removed, palette.error)
    if not (fill.bgcolor and fill.bgcolor.triplet and ink.color and ink.color.triplet):
        return Style(reverse=True)
    return Style(bgcolor=Color.from_triplet(blend_rgb(fill.bgcolor.triplet, ink.color.triplet, EMPHASIS)))


def marked(parts: list[Segment], ranges: list[tuple[int, int]], style: Style) -> list[Segment]:
    """The spans with `style` added to the characters in each range."""
    edges = [edge for each in ranges for edge in each]
    result = []
    start = 0
    for text, own, _ in parts:
        end = start + len(text)
        cuts = [start, *(edge for edge in edges if start < edge < end), end]
        for first, last in pairwise(cuts):
            inside = bisect_right(edges, first) % 2
            result.append(Segment(text[first - start : last - start], style + own if inside else own))
        start = end
    return result
