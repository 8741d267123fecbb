"""Frames, and rules with words set into them."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style

from bandstand.widgets.drawing.lines import Line, Spans, clip, width_of
from bandstand.widgets.drawing.parts import filled

# The cells that a frame takes from each row: a side and a space, at both ends.
FRAME = 4
_LIGHT, _HEAVY = "╭╮╰╯─│", "┏┓┗┛━┃"


def titled_rule(left: Spans, right: Spans, width: int, ink: Style, stroke: str = "─") -> list[Segment]:
    """A rule of exactly `width` cells with words near its ends. The left words give way to the right."""
    space = Segment(" ")
    right = clip(right, width - 5) if width_of(right) else []
    ending = [space, *right, space, Segment(stroke, ink)] if right else []
    left = clip(left, width - width_of(ending) - 4) if width_of(left) else []
    opening = [Segment(stroke, ink), space, *left, space] if left else []
    return [*opening, Segment(stroke * (width - width_of(opening) - width_of(ending)), ink), *ending]


def boxed(
    body: Sequence[Line],
    width: int,
    ink: Style,
    *,
    top: tuple[Spans, Spans],
    bottom: tuple[Spans, Spans],
    heavy: bool = False,
) -> list[Line]:
    """Lines in a frame, with words in its corners. A heavy frame marks the one that has the keys, colour or no."""
    top_left, top_right, bottom_left, bottom_right, stroke, side = list(_HEAVY if heavy else _LIGHT)
    inner = width - FRAME
    lines = [Line([Segment(top_left, ink), *titled_rule(*top, width - 2, ink, stroke), Segment(top_right, ink)])]
    for line in body:
        content = clip(filled(line, inner).spans, inner)
        padding = Segment(" " * (inner - width_of(content)))
        lines.append(Line([Segment(f"{side} ", ink), *content, padding, Segment(f" {side}", ink)]))
    foot = titled_rule(*bottom, width - 2, ink, stroke)
    return [*lines, Line([Segment(bottom_left, ink), *foot, Segment(bottom_right, ink)])]
