"""Drawing the rows of a file's diff."""

from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.api.commands.review import FileDiff
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.code import language_of
from bandstand.widgets.drawing.lines import Line, clip, hanging, joined, span, spans, spread, width_of, wrap
from bandstand.widgets.review.colouring import HunkColours, changed_ranges, emphasis, marked, shown
from bandstand.widgets.review.rows import Code, Row, has_two_sides, rows_of
from bandstand.widgets.review.sheet import Sheet


def counts(added: int, removed: int, palette: Palette) -> list[Segment]:
    plus = [span(f"+{added:,}", palette.success)] if added else []
    minus = [span(f"−{removed:,}", palette.error)] if removed else []
    return joined([plus, minus], Segment(" "))


def kind_of(file: FileDiff, palette: Palette) -> Segment:
    """The letter that git gives the change."""
    if not file.then:
        return Segment("A", palette.success)
    if not file.now:
        return Segment("D", palette.error)
    return Segment("R", palette.special) if file.old_path != file.path else Segment("M", palette.warning)


class FileDrawing:
    """One file's rows, each drawn on demand. The first column of every line is left for the cursor."""

    def __init__(self, sheet: Sheet, file: FileDiff, *, split: bool) -> None:
        self._sheet, self.file = sheet, file
        self._split = split and has_two_sides(file)
        self.rows = rows_of(file, split=self._split)
        last = self.rows[-1].codes
        self.digits = max(3, len(str(max(last[0].old, last[0].new)))) if last else 3
        self._colours: dict[tuple[int, Palette], HunkColours] = {}

    def stamp(self, row: Row) -> object:
        """What a row's look depends on, besides the width and the theme."""
        return self._sheet.is_dropped(self.file, row.hunk), self._comments(row), row.kind == "file" and self._notes()

    def draw(self, row: Row, width: int, palette: Palette) -> list[Line]:
        if row.hunk is None:
            lines = self._title(width, palette)
        elif row.kind == "hunk":
            lines = [self._hunk_title(row.hunk, width, palette)]
        else:
            lines = [line.behind(Segment(" ")) for line in self._code_row(row, row.hunk, width - 1, palette)]
        for comment in self._comments(row):
            marker = Segment(f"{'└ ':>{self.digits + 4}}", palette.special)
            lines += hanging(wrap(spans(comment, palette.special), width - self.digits - 5), marker)
        return lines

    def _comments(self, row: Row) -> list[str]:
        if row.kind == "file":
            return list(self._sheet.comments(self.file, None))
        return [text for code in row.codes for text in self._sheet.comments(self.file, code)]

    def _notes(self) -> list[tuple[str, str]]:
        """What to know of the file before reading it, each with the name of its style."""
        file = self.file
        notes = [
            (file.old_path != file.path, f"Renamed from {file.old_path}", "muted"),
            (bool(file.remark), file.remark, "muted"),
            (file.path in self._sheet.review.conflicts, "It was in conflict at the last try to merge", "error"),
            (file.edited_since, "You have also edited it, or it holds other work", "warning"),
            (file.entangled, "Later work changed the same lines, so this part cannot be reverted alone", "warning"),
        ]
        return [(text, style) for applies, text, style in notes if applies]

    def _title(self, width: int, palette: Palette) -> list[Line]:
        file = self.file
        dropped = [span("✗ dropped", palette.warning)] if self._sheet.is_dropped(file) else []
        authors = clip([span(", ".join(file.authors), palette.muted)], width // 3) if file.authors else []
        right = joined([dropped, authors, counts(file.added, file.removed, palette)], Segment("  "))
        first, *rest = wrap([span(file.path, palette.bold)], width - width_of(right) - 6, words=False)
        lines = [spread([kind_of(file, palette), Segment(" "), *first.spans], right, width, palette.surface)]
        lines += [line.behind(Segment("   "), fill=palette.surface) for line in rest]
        for text, style in self._notes():
            lines += [line.behind(Segment("   ")) for line in wrap([span(text, getattr(palette, style))], width - 4)]
        return lines

    def _hunk_title(self, number: int, width: int, palette: Palette) -> Line:
        dropped = self._sheet.is_dropped(self.file, number)
        words = [span(f" {number + 1}/{len(self.file.hunks)} ", palette.accent)]
        if dropped:
            words.append(span("✗ dropped ", palette.warning))
        if heading := self.file.hunks[number].heading.strip():
            words.append(span(f"{heading} ", palette.muted))
        words = clip([Segment(" ──", palette.line), *words], width - 1)
        return Line([*words, Segment("─" * (width - 1 - width_of(words)), palette.line)])

    def _code_row(self, row: Row, hunk: int, width: int, palette: Palette) -> list[Line]:
        if not self._split:
            code = row.codes[0]
            return self._code(code, code.number, hunk, width, palette)
        left_width = (width - 1) // 2
        right_width = width - 1 - left_width
        left = self._code(row.before, row.before.old, hunk, left_width, palette) if row.before else []
        right = self._code(row.after, row.after.new, hunk, right_width, palette) if row.after else []
        divider = Segment("│", palette.line)
        return [
            Line([*_filled(old, left_width), divider, *_filled(new, right_width)])
            for old, new in zip_longest(left, right, fillvalue=Line())
        ]

    def _code(self, code: Code, number: int, hunk: int, width: int, palette: Palette) -> list[Line]:
        fill: Style | None
        ink, fill = {"+": (palette.success, palette.added), "-": (palette.error, palette.removed)}.get(
            code.mark, (palette.muted, None)
        )
        if self._sheet.is_dropped(self.file, hunk):
            ink, fill = palette.muted, None
            parts = [Segment(shown(code.text), palette.muted + Style(strike=code.mark == "+"))]
        else:
            parts = self._coloured(code, hunk, palette)
            parts = marked(parts, changed_ranges(code), emphasis(code.mark, palette))
        lines = []
        for at, line in enumerate(wrap(parts, width - self.digits - 3)):
            label = Segment(f"{'' if at else number:>{self.digits}} ", palette.muted)
            sign = Segment("↪ ", palette.muted) if at else Segment(f"{code.mark} ", ink)
            lines.append(line.behind(label, sign, fill=fill))
        return lines

    def _coloured(self, code: Code, hunk: int, palette: Palette) -> list[Segment]:
        if not palette.added.color and not palette.added.bgcolor:
            # With no colour at all, weight tells the kinds of line apart.
            return [Segment(shown(code.text), {"+": palette.bold, "-": None, " ": palette.muted}[code.mark])]
        if code.mark != " " and not palette.added.bgcolor:
            # Without a background to tell added from removed, the text's own colour must.
            return [Segment(shown(code.text))]
        if (hunk, palette) not in self._colours:
            self._colours[hunk, palette] = HunkColours(self.file.hunks[hunk], language_of(self.file.path), palette)
        return self._colours[hunk, palette].spans(code)


def _filled(line: Line, width: int) -> list[Segment]:
    """A line as one column of a wider one, with its background."""
    parts = [*line.spans, Segment(" " * (width - width_of(line.spans)))]
    return list(Segment.apply_style(parts, line.fill))
