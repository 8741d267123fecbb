"""Building blocks for the pages that commands show."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from rich.cells import cell_len
from rich.segment import Segment

from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.blocks import Splitter
from bandstand.widgets.drawing.lines import BLANK, Line, Part, cell, chunks, clip, meter, span, spans, wrap
from bandstand.widgets.drawing.markdown import draw_block


def heading(text: str) -> Part:
    return Part(lambda width, palette: [Line([span(text, palette.bold + palette.accent)])], text, gap=True)


def paragraph(text: str, style: str = "text", *, gap: bool = False) -> list[Part]:
    def draw(piece: str, width: int, palette: Palette) -> list[Line]:
        return wrap(spans(piece, getattr(palette, style)), width)

    return [Part(partial(draw, piece), piece, gap=gap and at == 0) for at, piece in enumerate(chunks(text))]


def markdown(text: str) -> list[Part]:
    splitter = Splitter()
    tail = splitter.update(text)
    parts = [
        Part(partial(draw_block, block), block.source, gap=not block.continues) for block in (*splitter.settled, *tail)
    ]
    return [replace(part, gap=False) for part in parts[:1]] + parts[1:]


def pairs(rows: Sequence[tuple[str, str]], column: int = 0) -> list[Part]:
    """Names in one column, and what they mean wrapped beside them."""
    size = column or min(max((cell_len(name) for name, _ in rows), default=0), 40) + 2

    def draw(name: str, meaning: str, width: int, palette: Palette) -> list[Line]:
        column = min(size, width // 2)
        names = wrap(spans(name), column - 2)
        meanings = wrap(spans(meaning, palette.muted), width - column)
        return [
            Line([cell(left.text, column), *right.spans])
            for left, right in zip_longest(names, meanings, fillvalue=BLANK)
        ]

    return [Part(partial(draw, name, meaning), f"{name} {meaning}") for name, meaning in rows]


def bars(rows: Sequence[tuple[str, float, str, str]], whole: float | None = None, names: int = 30) -> list[Part]:
    """For each row a name, a bar for its value, the value in words, and a note."""
    largest = whole or max((value for _, value, _, _ in rows), default=0) or 1
    # The bar and the names give way to the figure and the longest note.
    after_bar = 15 + max([24, *(len(note) for *_, note in rows)])

    def draw(row: tuple[str, float, str, str], width: int, palette: Palette) -> list[Line]:
        name, value, figure, note = row
        column = max(8, min(names, width // 3, width - after_bar - 8))
        bar = meter(value / largest, max(4, min(28, width - column - after_bar)), palette.accent, palette)
        parts = [
            cell(name, column),
            Segment("  "),
            *bar,
            cell(figure, 10, right=True),
            span(f"   {note}", palette.muted),
        ]
        return [Line(clip(parts, width))]

    return [Part(partial(draw, row), row[0]) for row in rows]
