"""Scrolls through a document of any length at the cost of what is in view, with selection and links."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.strip import Strip

from bandstand.widgets.canvas import Canvas
from bandstand.widgets.drawing.lines import BLANK, Line, Part, spans, wrap

CACHED_PARTS = 600
WHEEL_LINES = 3


class Place(NamedTuple):
    """A line of the document. Nothing counts lines from the top, since that would mean drawing them all."""

    section: int
    part: int
    # -1 is the gap before the part.
    line: int


START = Place(0, 0, -1)
# A line, and a column in it.
Point = tuple[Place, int]


class Scroller(Canvas):
    """Shows a document made of sections, each a list of parts, and draws only the parts that are in view."""

    def __init__(self, parts: Sequence[Part] = (), *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.parts = parts
        # The first line in view; None follows the end.
        self.top: Place | None = START
        self.thumb = ScrollThumb(self)
        self.rows: list[tuple[Place, Line]] = []
        self.at_end = True
        # From where to where in the document the rows are, between 0 and 1; None when all of it is in view.
        self.in_view: tuple[float, float] | None = None
        self.pattern: re.Pattern[str] | None = None
        self.found: Place | None = None
        self.selected: tuple[Point, Point] | None = None
        self._pressed: Point | None = None
        self._cache: OrderedDict[Part, tuple[object, list[Line]]] = OrderedDict()
        self._width = 0

    def section_count(self) -> int:
        return len(self.parts)

    def section(self, index: int) -> Sequence[Part]:
        return self.parts[index : index + 1]

    def gap_before(self, index: int) -> bool:
        return self.parts[index].gap

    def clicked(self, place: Place) -> None:
        """A click that was not on a link, and selected nothing."""

    def lines_of(self, part: Part) -> list[Line]:
        stamp = part.stamp() if part.stamp else None
        key = self._width, self.palette, stamp
        if (cached := self._cache.get(part)) and cached[0] == key:
            self._cache.move_to_end(part)
            return cached[1]
        try:
            lines = part.draw(self._width, self.palette) or [BLANK]
        except Exception as error:  # One bad block must not blank the rest.
            self.host.report(error)
            lines = wrap(spans(part.source), self._width)
        self._cache[part] = key, lines
        if len(self._cache) > CACHED_PARTS:
            self._cache.popitem(last=False)
        return lines

    def walk(self, start: Place, step: int = 1) -> Iterator[tuple[Place, Line]]:
        """Lines from `start` on, downwards or upwards."""
        sections = self.section_count()
        first = start.section if step > 0 else min(start.section, sections - 1)
        for index in range(first, sections if step > 0 else -1, step):
            parts = self.section(index)
            numbers = range(len(parts))
            if index == start.section:
                numbers = numbers[start.part :] if step > 0 else numbers[: start.part + 1]
            for number in numbers[::step]:
                lines = self.lines_of(parts[number])
                gap = parts[number].gap if number else self.gap_before(index)
                for line in range(-1 if gap else 0, len(lines))[::step]:
                    place = Place(index, number, line)
                    reached = place >= start if step > 0 else place <= start
                    if reached:
                        yield place, lines[line] if line >= 0 else BLANK

    def _last_rows(self, height: int) -> list[tuple[Place, Line]]:
        return list(islice(self.walk(Place(self.section_count(), 0, 0), -1), height))[::-1]

    def draw(self, width: int, height: int) -> Sequence[Line | Strip]:
        if width != self._width:
            self._rewrap(width)
        rows = [] if self.top is None else list(islice(self.walk(self.top), height + 1))
        self.at_end = len(rows) <= height
        self.rows = self._last_rows(height) if self.at_end else rows[:height]
        # The thumb is also redrawn by itself, when the document may no longer have these rows.
        self.in_view = self._share_in_view()
        self.thumb.redraw()
        return [self.decorate(place, line, width) for place, line in self.rows]

    def _share_in_view(self) -> tuple[float, float] | None:
        if not self.rows or (self.at_end and self.rows[0][0] <= Place(0, 0, 0)):
            return None
        return self._fraction(self.rows[0][0]), 1.0 if self.at_end else self._fraction(self.rows[-1][0])

    def _rewrap(self, width: int) -> None:
        """Keep the reading place: the same share of the way through the same part."""
        top = self.top
        parts = self.section(top.section) if top and top.section < self.section_count() else []
        self.selected = None
        if not top or top.line <= 0 or top.part >= len(parts) or not self._width:
            self._width = width
            return
        before = len(self.lines_of(parts[top.part]))
        self._width = width
        self.top = top._replace(line=top.line * len(self.lines_of(parts[top.part])) // before)

    def decorate(self, place: Place, line: Line, width: int) -> Strip:
        strip = line.strip(width, self.palette)
        palette = self.palette
        if self.pattern:
            text = line.text
            for match in self.pattern.finditer(text):
                style = palette.current_match if place == self.found else palette.match
                strip = restyled(strip, cell_len(text[: match.start()]), cell_len(text[: match.end()]), style)
        if self.selected and self.selected[0][0] <= place <= self.selected[1][0]:
            strip = restyled(strip, *self._selected_cells(place, line), palette.selection)
        return strip

    def scroll_lines(self, distance: int) -> None:
        if not self.rows:
            return
        step = 1 if distance > 0 else -1
        places = [place for place, _ in islice(self.walk(self.rows[0][0], step), abs(distance) + 1)]
        self.top = places[-1] if places else None  # The document may have shrunk since it was drawn.
        self.scrolled()

    def scroll_pages(self, pages: int) -> None:
        self.scroll_lines(pages * max(1, self.size.height - 2))

    def go_to(self, place: Place | None) -> None:
        self.top = place
        self.scrolled()

    def reveal(self, place: Place) -> None:
        if not self.rows or not self.rows[0][0] <= place <= self.rows[-1][0]:
            above = list(islice(self.walk(place, -1), self.size.height // 3 + 1))
            self.top = above[-1][0] if above else START
        elif self.top is None and not self.at_end:
            self.top = self.rows[0][0]
        self.scrolled()

    def scrolled(self) -> None:
        self.redraw()

    def _fraction(self, place: Place) -> float:
        """Roughly how far through the document a place is."""
        parts = self.section(place.section)
        within = (place.part + max(place.line, 0) / len(self.lines_of(parts[place.part]))) / len(parts)
        return (place.section + within) / self.section_count()

    def go_to_fraction(self, fraction: float) -> None:
        if fraction >= 1 or not self.section_count():
            self.go_to(None)
            return
        index, within = divmod(max(fraction, 0.0) * self.section_count(), 1)
        parts = self.section(int(index))
        number, within = divmod(within * len(parts), 1)
        line = int(within * len(self.lines_of(parts[int(number)])))
        self.go_to(Place(section=int(index), part=int(number), line=line or -1))

    def selected_text(self) -> str:
        if not self.selected:
            return ""
        (first, _), (last, _) = self.selected
        pieces: list[str] = []
        for place, line in self.walk(first):
            if place > last:
                break
            text = Strip(list(line.spans)).crop(*self._selected_cells(place, line)).text
            if pieces and line.joint == "\n":
                pieces[-1] = pieces[-1].rstrip(" ")
            pieces += [line.joint, text] if pieces else [text]
        return "".join(pieces).rstrip(" ")

    def _selected_cells(self, place: Place, line: Line) -> tuple[int, int]:
        assert self.selected
        (first, start), (last, end) = self.selected
        length = cell_len(line.text)
        return max(line.margin, start if place == first else 0), min(length, end + 1 if place == last else length)

    def clear_selected(self) -> None:
        self.selected = None
        self.redraw()

    def _point(self, event: events.MouseEvent) -> Point:
        return self.rows[min(max(event.y, 0), len(self.rows) - 1)][0], max(event.x, 0)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self.rows and event.button == 1:
            self._pressed = self._point(event)
            self.capture_mouse()
            self.clear_selected()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._pressed and self.rows and (self.selected or self._point(event) != self._pressed):
            if not 0 <= event.y < self.size.height:
                self.scroll_lines(1 if event.y > 0 else -1)
            first, last = sorted([self._pressed, self._point(event)])
            self.selected = first, last
            self.redraw()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        pressed, self._pressed = self._pressed, None
        self.release_mouse()
        if pressed and not self.selected and event.y < len(self.rows):
            if event.style.link:
                self.app.open_url(event.style.link)
            else:
                self.clicked(pressed[0])

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.scroll_lines(WHEEL_LINES)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.scroll_lines(-WHEEL_LINES)


def restyled(strip: Strip, start: int, end: int, style: Style) -> Strip:
    end = min(end, strip.cell_length)
    if start >= end:
        return strip
    middle = Strip(list(Segment.apply_style(strip.crop(start, end), post_style=style)), end - start)
    return Strip.join([strip.crop(0, start), middle, strip.crop(end, strip.cell_length)])


class ScrollThumb(Canvas):
    """A scrollbar beside a Scroller. It is a widget of its own so that the Scroller's strips stay whole."""

    def __init__(self, scroller: Scroller) -> None:
        super().__init__()
        self._scroller = scroller
        self._dragging = False
        self._bar = Line()

    def draw(self, width: int, height: int) -> Sequence[Line]:
        scroller = self._scroller
        if not scroller.in_view:
            return []
        start, end = scroller.in_view
        # While the end is followed the thumb keeps still, whatever streams past.
        length = 2 if scroller.at_end else max(2, min(height - 1, round((end - start) * height)))
        first = height - length if scroller.at_end else min(round(start * height), height - length - 1)
        style = self.palette.line if scroller.at_end else self.palette.muted
        if not self._bar.spans or self._bar.spans[0].style is not style:
            self._bar = Line([Segment("▐", style)])
        return [self._bar if first <= y < first + length else self._blank for y in range(height)]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._dragging = True
        self.capture_mouse()
        self.on_mouse_move(event)

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        if self._dragging:
            self._scroller.go_to_fraction(event.y / max(1, self.size.height - 1))

    def on_mouse_up(self, event: events.MouseUp) -> None:
        self._dragging = False
        self.release_mouse()
