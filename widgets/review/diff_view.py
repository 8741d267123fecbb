"""The diff of every file, as one document with a cursor."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from rich.segment import Segment
from textual.strip import Strip

from bandstand.runtime.api.commands.review import FileDiff
from bandstand.widgets.drawing.lines import Line, Part
from bandstand.widgets.review.drawing import FileDrawing
from bandstand.widgets.review.rows import Row
from bandstand.widgets.review.sheet import Sheet
from bandstand.widgets.scroller import START, Place, Scroller, restyled

# From this width on, each of two columns has room for most lines of code.
SIDE_BY_SIDE_FROM = 130
# How many lines stay in view on either side of the cursor.
MARGIN = 3
_LAST_LINE = 10**9


class Spot(NamedTuple):
    """Where the cursor is, by indexes."""

    file: int
    row: int


class DiffView(Scroller):
    """Each file is a section and each row a part, so a file is laid out, and a row drawn, only once it is in view."""

    def __init__(self, sheet: Sheet, moved: Callable[[], None]) -> None:
        super().__init__()
        self.sheet = sheet
        self.cursor = Spot(0, 0)
        self.split = False
        # The user's own choice of columns, which beats the width.
        self._chosen_split: bool | None = None
        self._moved = moved
        self._files = sheet.files
        self._laid_out: dict[int, tuple[FileDrawing, list[Part]]] = {}
        self._places: dict[Sheet, tuple[str, Row]] = {}
        self._follow_cursor = False
        self._going_up = False

    @property
    def file(self) -> FileDiff | None:
        return self._files[self.cursor.file] if self._files else None

    @property
    def row(self) -> Row:
        # This is asked before the width is known, and a file's first row needs no layout.
        return self._rows_of(self.cursor.file)[self.cursor.row] if self.cursor.row else Row("file")

    def show(self, sheet: Sheet) -> None:
        """Show a newer state of this sheet, or another attempt at its task, from the same place in the same file.

        Any other sheet opens where it was left, so that none of its files is skipped unread.
        """
        in_view = [place for place, _ in self.rows]
        lines_above = sum(place[:2] < self.cursor for place in in_view)
        same_sheet = sheet is self.sheet
        self._places[self.sheet] = self.file.path if self.file else "", self.row
        comparing = sheet.review.subject.agent in self.sheet.review.subject.attempts
        path, row = self._places.get(self.sheet if comparing else sheet, ("", self.row))
        self.sheet, self._files, self._laid_out = sheet, sheet.files, {}
        self.selected = None
        paths = [each.path for each in self._files]
        if path in paths:
            index = paths.index(path)
            self.cursor = Spot(index, _nearest(self._rows_of(index), row))
        else:
            self.cursor = Spot(max(0, min(self.cursor.file, len(paths) - 1)) if same_sheet else 0, 0)
        self.rows = []
        self.top = self._above(Place(*self.cursor, 0), lines_above) if paths and self._width else START
        self._follow_cursor = True

    def toggle_split(self) -> None:
        self.split = self._chosen_split = not self.split
        self.show(self.sheet)
        self.redraw()

    def section_count(self) -> int:
        return len(self._files)

    def section(self, index: int) -> Sequence[Part]:
        return self._lay_out(index)[1]

    def gap_before(self, index: int) -> bool:
        return index > 0

    def _rows_of(self, index: int) -> list[Row]:
        return self._lay_out(index)[0].rows

    def _lay_out(self, index: int) -> tuple[FileDrawing, list[Part]]:
        if index not in self._laid_out:
            drawing = FileDrawing(self.sheet, self._files[index], split=self.split)
            parts = [Part(partial(drawing.draw, row), stamp=partial(drawing.stamp, row)) for row in drawing.rows]
            self._laid_out[index] = drawing, parts
        return self._laid_out[index]

    def draw(self, width: int, height: int) -> Sequence[Line | Strip]:
        if width != self._width:
            self._rewrap(width)
            self._follow_cursor = True
            if self._chosen_split is None and self.split != (width >= SIDE_BY_SIDE_FROM):
                self.split = not self.split
                self.show(self.sheet)
        if self._follow_cursor and self._files:
            margin = min(MARGIN, height // 3)
            earliest = self._above(Place(*self.cursor, _LAST_LINE), height - 1 - margin)
            latest = self._above(Place(*self.cursor, 0), margin if self._going_up else 0)
            self.top = min(max(self.rows[0][0] if self.rows else self.top or START, earliest), latest)
        self._follow_cursor = self._going_up = False
        return super().draw(width, height)

    def _above(self, place: Place, lines: int) -> Place:
        return list(islice(self.walk(place, -1), lines + 1))[-1][0]

    def decorate(self, place: Place, line: Line, width: int) -> Strip:
        self.found = place if place[:2] == self.cursor else None
        strip = super().decorate(place, line, width)
        if place.section != self.cursor.file or place.line < 0:
            return strip
        palette = self.palette
        if place[1:] == (self.cursor.row, 0):
            mark = Segment("▶", palette.base + palette.accent)
            # A line's number is lit, and not its code, whose background says whether it was added or removed.
            lit = self._lay_out(place.section)[0].digits + 2 if self.row.kind == "code" else width
            strip = restyled(strip, 1, lit, palette.selection)
        elif self.row.hunk is not None and self._rows_of(place.section)[place.part].hunk == self.row.hunk:
            mark = Segment("│", palette.base + palette.accent)
        else:
            return strip
        return Strip.join([Strip([mark], 1), strip.crop(1, width)])

    def put_cursor(self, spot: Spot, *, at_top: bool = False) -> None:
        if not self._files:
            return
        self._going_up = spot < self.cursor and not at_top
        self.cursor = spot
        if at_top:
            # A file's title stays with its first hunk.
            self.top, self.rows = Place(spot.file, spot.row if spot.row > 1 else 0, 0), []
        self._follow_cursor = True
        self._moved()

    def spots(self, step: int) -> Iterator[tuple[Spot, Row]]:
        """Each row after the cursor's, or with -1 each before it."""
        for index in range(self.cursor.file, len(self._files) if step > 0 else -1, step) if self._files else ():
            rows = self._rows_of(index)
            numbers = range(len(rows))
            if index == self.cursor.file:
                numbers = numbers[self.cursor.row + 1 :] if step > 0 else numbers[: self.cursor.row]
            for number in numbers[::step]:
                yield Spot(index, number), rows[number]

    def move(self, step: int) -> None:
        self.put_cursor(next((spot for spot, _ in self.spots(step)), self.cursor))

    def move_by_hunk(self, step: int) -> None:
        """A file that has no hunks, such as a binary one, is a stop too."""
        for spot, row in self.spots(step):
            if row.kind == "hunk" or not self._files[spot.file].hunks:
                self.put_cursor(spot, at_top=True)
                return

    def move_by_file(self, step: int) -> None:
        if self._files:
            self.put_cursor(Spot((self.cursor.file + step) % len(self._files), 0), at_top=True)

    def move_to_end(self, *, start: bool) -> None:
        if self._files:
            last = len(self._files) - 1
            self.put_cursor(Spot(0, 0) if start else Spot(last, len(self._rows_of(last)) - 1))

    def move_by_page(self, pages: float) -> None:
        if not self.rows:
            return
        top = self.rows[0][0]
        height = next((at for at, (place, _) in enumerate(self.rows) if place[:2] >= self.cursor), 0)
        self.scroll_lines(round(pages * max(2, self.size.height - 2)))
        if self.rows[0][0] == top:
            self.move_to_end(start=pages < 0)
        else:
            self._rest_on(self.rows[min(height, len(self.rows) - 1)][0])

    def find_next(self, step: int) -> bool:
        """Go to the next line that matches `pattern`, round the end if need be. Returns whether there is one."""
        assert self.pattern
        if not self._files:
            return False
        spot = self._first_match(self.pattern, self.spots(step))
        if not spot:
            round_the_end = [*reversed(list(self.spots(-step))), (self.cursor, self.row)]
            spot = self._first_match(self.pattern, iter(round_the_end))
        if spot:
            self.put_cursor(spot)
        return bool(spot)

    def _first_match(self, pattern: re.Pattern[str], spots: Iterator[tuple[Spot, Row]]) -> Spot | None:
        for spot, row in spots:
            texts = [self._files[spot.file].path] if row.kind == "file" else [code.text for code in row.codes]
            if any(map(pattern.search, texts)):
                return spot
        return None

    def scrolled(self) -> None:
        """The cursor is drawn along by the wheel, so that a key never acts on something out of sight."""
        self.redraw()
        if self.rows and self.cursor < self.rows[0][0][:2]:
            self._rest_on(self.rows[0][0])
        elif self.rows and self.cursor > self.rows[-1][0][:2]:
            self._rest_on(self.rows[-1][0])

    def clicked(self, place: Place) -> None:
        self._rest_on(place)

    def _rest_on(self, place: Place) -> None:
        """Move the cursor to a line in view, without scrolling."""
        self.cursor = Spot(place.section, place.part)
        self._moved()


def _nearest(rows: list[Row], wanted: Row) -> int:
    """The row that is most like one of another version, or another layout, of the file."""
    if not wanted.codes:
        titles = [at for at, row in enumerate(rows) if row.kind == wanted.kind]
        return titles[min(wanted.hunk or 0, len(titles) - 1)] if titles else 0
    code = wanted.codes[-1]
    distances = {
        (each.text != code.text, abs(each.old - code.old), each.mark != code.mark, abs(each.new - code.new)): at
        for at, row in enumerate(rows)
        for each in row.codes
    }
    return distances[min(distances)] if distances else 0
