"""Styled lines, and fitting them to a width."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from bandstand.runtime.base.text import printable
from bandstand.themes.palette import Palette

Spans = Sequence[Segment]
_WORDS = re.compile(r"\n| +|[^ \n]+")
_HINT_GAP = "   "


@dataclass(slots=True, eq=False)
class Line:
    """One row of styled text, which caches the strip that it was last turned into."""

    spans: Spans = ()
    # A style for the whole width.
    fill: Style | None = None
    # How many leading cells are decoration, which a copy leaves out.
    margin: int = 0
    # What joins it to the line before in a copy: a newline, unless wrapping made the break.
    joint: str = "\n"
    _strip: tuple[int, Palette, Strip] | None = None

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)

    def strip(self, width: int, palette: Palette) -> Strip:
        if not self._strip or self._strip[0] != width or self._strip[1] is not palette:
            base = palette.base + self.fill if self.fill else palette.base
            segments = [Segment(span.text, base + span.style if span.style else base) for span in self.spans]
            # Each of a strip's own methods would make another strip, and a strip is costly to make.
            fitted = Segment.simplify(Segment.adjust_line_length(segments, width, base))
            self._strip = width, palette, Strip(fitted, width)
        return self._strip[2]

    def behind(self, *lead: Segment, fill: Style | None = None) -> "Line":
        """A copy of the line with `lead` before it, as decoration that copying leaves out."""
        return Line([*lead, *self.spans], fill=fill or self.fill, margin=self.margin + width_of(lead), joint=self.joint)


BLANK = Line()


@dataclass(eq=False, slots=True)
class Part:
    """A stretch of a document that is drawn, and cached, as one."""

    draw: Callable[[int, Palette], list[Line]]
    source: str = ""
    # A blank line comes before it.
    gap: bool = False
    # Returns whatever else the drawing depends on. The part is drawn again when that changes.
    stamp: Callable[[], object] | None = None


def span(text: str, style: Style | None = None) -> Segment:
    """Text from any source as one line, with its control characters made safe to show."""
    return Segment(text if text.isprintable() else printable(text).replace("\n", " ").replace("\t", " "), style)


def spans(text: str, style: Style | None = None) -> list[Segment]:
    """Like `span`, but it keeps the line breaks for `wrap`."""
    return [Segment(printable(text).expandtabs(4), style)]


def width_of(parts: Iterable[Segment]) -> int:
    return sum([cell_len(part.text) for part in parts])


def clip(parts: Spans, width: int) -> list[Segment]:
    """At most `width` cells, ending in an ellipsis if anything was cut."""
    if width_of(parts) <= width:
        return list(parts)
    if width <= 0:
        return []
    kept: list[Segment] = []
    room = width - 1
    for part in parts:
        if (size := cell_len(part.text)) > room:
            return [*kept, Segment(set_cell_size(part.text, room) + "…", part.style)]
        kept.append(part)
        room -= size
    return kept


def cell(text: str, width: int, style: Style | None = None, *, right: bool = False) -> Segment:
    """Text in a column of fixed width."""
    fitted = "".join(part.text for part in clip([span(text)], width))
    padding = " " * (width - cell_len(fitted))
    return Segment(padding + fitted if right else fitted + padding, style)


def spread(left: Spans, right: Spans, width: int, fill: Style | None = None) -> Line:
    """One line with a margin at both ends. The left side gives way to the right."""
    right = clip(right, max(0, width - 2))
    left = clip(left, width - 2 - (width_of(right) + 2 if right else 0))
    return Line([Segment(" "), *left, Segment(" " * (width - 2 - width_of(left) - width_of(right))), *right], fill)


def joined(groups: Iterable[Spans], separator: Segment) -> list[Segment]:
    parts: list[Segment] = []
    for group in filter(None, groups):
        parts += [separator, *group] if parts else group
    return parts


def hints(pairs: Iterable[tuple[str, str]], palette: Palette, width: int = 1000) -> list[Segment]:
    """Keys with what they do: as many as fit, the first being the most important."""
    groups: list[Spans] = []
    for key, action in pairs:
        group = [span(key, palette.text), span(f" {action}", palette.muted)]
        width -= width_of(group) + (len(_HINT_GAP) if groups else 0)
        if width < 0:
            break
        groups.append(group)
    return joined(groups, Segment(_HINT_GAP))


def meter(fraction: float, cells: int, style: Style, palette: Palette) -> list[Segment]:
    filled = min(cells, max(round(fraction * cells), 1 if fraction >= 0.01 else 0))
    return [Segment("━" * filled, style), Segment("─" * (cells - filled), palette.line)]


def wrap(parts: Spans, width: int, *, words: bool = True) -> list[Line]:
    """Break at spaces, or with `words` off at the edge, which keeps every space as code needs."""
    width = max(width, 2)
    whole = "".join(part.text for part in parts)
    if "\n" not in whole and cell_len(whole) <= width:
        return [Line([part for part in parts if part.text])]
    lines: list[Line] = []
    current: list[Segment] = []
    used = 0
    joint = "\n"

    def finish(next_joint: str) -> None:
        nonlocal current, used, joint
        lines.append(Line(list(Segment.simplify(current)), joint=joint))
        current = []
        used = 0
        joint = next_joint

    for word, size in _units(parts, words):
        text = word[0].text
        if text == "\n":
            finish("\n")
        elif used + size <= width:
            current += word
            used += size
        elif words and text.startswith(" "):
            finish(" ")
        elif words and size <= width:
            spaced = current[-1].text.isspace()
            current = current[:-1] if spaced else current
            finish(" " if spaced else "")
            current, used = list(word), size
        else:
            for piece in word:
                first = chop_cells(piece.text[: 4 * width], width - used)[0] if width - used > 1 else ""
                for number, chunk in enumerate([first, *chop_cells(piece.text[len(first) :], width)]):
                    if number and used + cell_len(chunk) > width:
                        finish("")
                    current.append(Segment(chunk, piece.style))
                    used += cell_len(chunk)
    finish("\n")
    return lines


def _units(parts: Spans, words: bool) -> Iterable[tuple[list[Segment], int]]:
    """Words, runs of spaces and newlines. A word may be made of several styles."""
    word: list[Segment] = []
    for part in parts:
        for text in _WORDS.findall(part.text) if words else filter(None, re.split("(\n)", part.text)):
            if words and text[0] not in " \n":
                word.append(Segment(text, part.style))
                continue
            if word:
                yield word, width_of(word)
                word = []
            yield [Segment(text, part.style)], cell_len(text)
    if word:
        yield word, width_of(word)


def hanging(lines: list[Line], first: Segment, fill: Style | None = None) -> list[Line]:
    """Lines with a marker before the first, and the rest indented to match."""
    indent = Segment(" " * cell_len(first.text))
    return [line.behind(indent if number else first, fill=fill) for number, line in enumerate(lines)]


def chunks(text: str, size: int = 40) -> list[str]:
    """Long text in pieces of a few lines, so that only those in view are drawn."""
    lines = text.split("\n")
    return ["\n".join(lines[start : start + size]) for start in range(0, len(lines), size)]
