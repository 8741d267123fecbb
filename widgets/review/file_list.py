"""The list of a review's files."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.segment import Segment
from textual import events

from bandstand.runtime.api.commands.review import FileDiff
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Canvas
from bandstand.widgets.drawing.lines import Line, clip, joined, span, spread, width_of
from bandstand.widgets.review.diff_view import DiffView, Spot
from bandstand.widgets.review.drawing import counts, kind_of


class FileList(Canvas):
    """Follows the diff's cursor. Each row says whether the file is kept, how much of it changed, and by whom."""

    def __init__(self, diff: DiffView) -> None:
        super().__init__()
        self._diff = diff
        # Beside the diff it has a line down its right edge.
        self.beside = False
        self._first = 0

    def draw(self, width: int, height: int) -> Sequence[Line]:
        files, current = self._diff.sheet.files, self._diff.cursor.file
        self._first = max(0, min(current - height // 2, len(files) - height))
        inner = width - 1 if self.beside else width
        in_view = range(self._first, min(len(files), self._first + height))
        lines = [self._row(files[at], at == current, inner) for at in in_view]
        if not self.beside:
            return lines
        edge = Segment("│", self.palette.line)
        lines += [Line()] * (height - len(lines))
        return [Line([*line.strip(inner, self.palette), edge]) for line in lines]

    def _row(self, file: FileDiff, current: bool, width: int) -> Line:
        palette, sheet = self.palette, self._diff.sheet
        dropped = sheet.is_dropped(file)
        if sheet.is_settled:
            box = []
        elif dropped:
            box = [Segment("✗ ", palette.warning)]
        else:
            box = [Segment("◐ ", palette.warning) if sheet.dropped_hunks(file) else Segment("✓ ", palette.success)]
        # In one agent's review every file has the same author, whom the top of the screen names.
        by = ", ".join(file.authors) if file.authors != [sheet.review.subject.name] else ""
        authors = clip([span(by, palette.muted)], width // 4) if by else []
        right = joined([self._flag(file), authors, counts(file.added, file.removed, palette)], Segment(" "))
        left = [*box, kind_of(file, palette), Segment(" ")]
        left += _path(file.path, width - width_of([*left, *right]) - 4, dropped, palette)
        return spread(left, right, width, palette.selection if current else None)

    def _flag(self, file: FileDiff) -> list[Segment]:
        palette, sheet = self.palette, self._diff.sheet
        if file.path in sheet.review.conflicts:
            return [Segment("conflict", palette.error)]
        if file.path in sheet.updated:
            return [Segment("updated", palette.accent)]
        return [Segment("!", palette.warning)] if file.edited_since or file.entangled else []

    def on_click(self, event: events.Click) -> None:
        if (index := self._first + event.y) < len(self._diff.sheet.files):
            self._diff.put_cursor(Spot(index, 0), at_top=True)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        if self._diff.cursor.file + 1 < len(self._diff.sheet.files):
            self._diff.move_by_file(1)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        if self._diff.cursor.file:
            self._diff.move_by_file(-1)


def _path(path: str, width: int, dropped: bool, palette: Palette) -> list[Segment]:
    """The folders give way first, from the left, since the file's name says most."""
    *folders, name = span(path).text.split("/")
    folder = "".join(f"{each}/" for each in folders)
    while folders and cell_len(folder + name) > width:
        del folders[0]
        folder = "".join(f"{each}/" for each in ("…", *folders))
    return [Segment(folder, palette.muted), Segment(name, palette.muted if dropped else palette.text)]
