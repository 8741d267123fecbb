"""Parts that the transcript's blocks are put together from."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.base.text import printable
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.blocks import Splitter
from bandstand.widgets.drawing.lines import Line, Part, chunks, clip, hanging, span, width_of, wrap
from bandstand.widgets.drawing.markdown import draw_block, linked

INDENT = 3
# A longer name gets no padding, so that it cannot push every value aside.
WIDEST_LABEL = 20


def indented(part: Part, by: int = INDENT) -> Part:
    lead = Segment(" " * by)

    def draw(width: int, palette: Palette) -> list[Line]:
        lines = part.draw(width - by - 1, palette)
        # A fill starts where the text does, not at the screen's edge.
        return [filled(line, width - by - 1).behind(lead) for line in lines]

    return replace(part, draw=draw)


def filled(line: Line, width: int) -> Line:
    """The line with its fill made part of its spans, so that what is put around it stays unfilled."""
    if not (fill := line.fill):
        return line
    parts = [Segment(part.text, fill + part.style if part.style else fill) for part in line.spans]
    return Line([*parts, Segment(" " * (width - width_of(parts)), fill)], margin=line.margin, joint=line.joint)


def single_line(draw: Callable[[int, Palette], list[Segment]], source: str = "", by: int = INDENT) -> Part:
    return indented(Part(lambda width, palette: [Line(clip(draw(width, palette), width))], source), by)


def text_parts(text: str, style: str, *, by: int = INDENT, words: bool = True, italic: bool = False) -> list[Part]:
    def draw(piece: str, width: int, palette: Palette) -> list[Line]:
        ink: Style = getattr(palette, style) + Style(italic=italic or None)
        return wrap(list(linked(printable(piece).expandtabs(4), ink, palette)), width, words=words)

    return [indented(Part(partial(draw, piece), piece), by) for piece in chunks(text)]


def answer_parts(answer: object) -> list[Part]:
    """An agent's finished answer: Markdown, or labelled lines if it is structured."""
    if isinstance(answer, str):
        answer = as_object(answer) or answer
    if isinstance(answer, Mapping):
        return labelled_parts(answer)
    splitter = Splitter()
    tail = splitter.update(str(answer).replace("\r\n", "\n").replace("\r", "\\r"))
    blocks = [*splitter.settled, *tail]
    return [
        Part(partial(draw_block, block), block.source, gap=at > 0 and not block.continues)
        for at, block in enumerate(blocks)
    ]


def as_object(text: str) -> dict[str, object] | None:
    """The JSON object that a text is, if it is one."""
    try:
        value = json.loads(text) if text.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def labelled_parts(values: Mapping[str, object], safe: Callable[[str], str] = printable) -> list[Part]:
    """Each value after its name. Text is shown as it reads, with no quotes or escapes."""
    pairs = [pair for name, value in values.items() for pair in _flattened(str(name), value)]
    labels = [span(f"{safe(name)}:").text for name, _ in pairs]
    column = min(max(map(cell_len, labels), default=0), WIDEST_LABEL)

    def draw(label: str, piece: str, first: bool, width: int, palette: Palette) -> list[Line]:
        label += " " * (max(0, column - cell_len(label)) + 1)
        text = [Segment(safe(piece).expandtabs(4))]
        if cell_len(label) > width // 2:
            name = wrap([Segment(label, palette.muted)], width, words=False) if first else []
            return [*name, *hanging(wrap(text, width - 2), Segment("  "))]
        marker = Segment(label if first else " " * cell_len(label), palette.muted)
        return hanging(wrap(text, width - cell_len(label)), marker)

    return [
        Part(partial(draw, label, piece, number == 0), piece if number else f"{label} {piece}")
        for label, (_, text) in zip(labels, pairs, strict=True)
        for number, piece in enumerate(chunks(text))
    ]


def _flattened(name: str, value: object) -> list[tuple[str, str]]:
    if isinstance(value, dict) and value:
        return [pair for key, each in value.items() for pair in _flattened(f"{name}.{key}", each)]
    if isinstance(value, list) and value:
        return [pair for number, each in enumerate(value, 1) for pair in _flattened(f"{name} {number}", each)]
    return [(name, value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False))]
