"""Finding where a file's hunks belong, and making their changes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, islice

from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.features.patching.format import Hunk
from bandstand.runtime.tools.likeness import DIFFERENCES, gist, line_numbers, nearest, numbered, places
from bandstand.runtime.tools.replacing import Edited, Line, join_lines, split_lines, usual_line_end
from bandstand.runtime.tools.restyling import Restyler, UnclearIndentationError

# Lines are compared in each of these ways in turn, until one finds them.
_COMPARISONS: tuple[Callable[[str], str], ...] = (str, str.rstrip, gist)
_MOST_PLACES = 11


def patched(text: str, hunks: Sequence[Hunk], name: str) -> Edited:
    lines = split_lines(text)
    finder = _Finder([line.text for line in lines])
    written: list[Line] = []
    notes = []
    # `done` lines have been dealt with. The next hunk is looked for from `cursor`, past this one's last kept lines.
    done = cursor = 0
    for number, hunk in enumerate(hunks, 1):
        try:
            hunk, start = finder.place(hunk, hunks[number:], done, cursor)
            reals = lines[start : start + len(hunk.old)]
            new, used = _rewritten(hunk, reals, finder.lines, start)
        except ToolError as error:
            raise ToolError(f"Nothing was changed. Hunk {number} of {name} {error}") from None
        if [line.text.rstrip() for line in reals] != [line.rstrip() for line in hunk.old]:
            notes.append(f"Hunk {number} matched at line {start + 1}, though it differed in {DIFFERENCES}.")
        written += [*lines[done:start], *new]
        done, cursor = start + used, start + len(reals)
    ends_with_line_end = not lines or bool(lines[-1].end)
    return Edited(join_lines([*written, *lines[done:]], usual_line_end(text), end_last=ends_with_line_end), notes)


def _rewritten(hunk: Hunk, reals: Sequence[Line], file_lines: Sequence[str], start: int) -> tuple[list[Line], int]:
    """The lines up to the hunk's last change, and how many of the file's they stand for."""
    added = [text for mark, text in hunk.lines if mark == "+"]
    style = Restyler([(old, real.text) for old, real in zip(hunk.old, reals, strict=True)], added, file_lines)
    runs = [list(run) for _, run in groupby(hunk.lines, key=lambda line: line[0] == " ")]
    if runs[-1][0][0] == " ":
        runs.pop()
    written: list[Line] = []
    used = 0
    try:
        for run in runs:
            olds, news = [text for mark, text in run if mark != "+"], [text for mark, text in run if mark == "+"]
            own = reals[used : used + len(olds)]
            used += len(olds)
            if run[0][0] == " ":
                written += own
                continue
            for old, new, real in zip(olds, news, own, strict=False):
                written.append(Line(style.changed(old, new, real.text), real.end))
            written += [Line(style.added(new)) for new in news[len(olds) :]]
    except UnclearIndentationError:
        shown = numbered(file_lines, start, start + len(reals))
        raise ToolError(f"is not indented as the file is. Copy its lines from here:\n{shown}") from None
    return written, used


class _Finder:
    """Finds hunks in one file's lines. Its errors complete the sentence "Hunk 1 of a.py …"."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._compared = cache(lambda compare: [compare(line) for line in lines])

    def place(self, hunk: Hunk, later: Sequence[Hunk], done: int, cursor: int) -> tuple[Hunk, int]:
        """The one place for a hunk, and the hunk without any empty lines at its end that the file lacks."""
        if not hunk.old:
            # Codex puts such lines at the end of the file, which is seldom what a model that names a place means.
            if hunk.anchors and not hunk.ends_file:
                raise ToolError("only adds lines, so its place is unclear. Include a line to keep, before or after.")
            return hunk, len(self.lines)
        # Two hunks that are close together may both list the lines between them.
        for since in dict.fromkeys((cursor, done)):
            for form in _forms(hunk):
                if starts := self._starts(form, since):
                    return form, self._only(starts, form, later)
        raise ToolError(self._why_not_found(hunk))

    def _only(self, starts: Sequence[int], hunk: Hunk, later: Sequence[Hunk]) -> int:
        """Hunks come in the file's order, so a second place is no rival if it leaves the later hunks none."""
        if len(starts) > 1 and self._fit(later, starts[1] + len(hunk.old)):
            raise ToolError(
                f"fits at {line_numbers(starts)}. Include more lines to keep, or name its function after @@:\n"
                + places(self.lines, starts)
            )
        return starts[0]

    def _fit(self, hunks: Sequence[Hunk], since: int) -> bool:
        for hunk in filter(lambda hunk: hunk.old, hunks):
            ends = (start + len(form.old) for form in _forms(hunk) for start in self._starts(form, since))
            if (end := next(ends, None)) is None:
                return False
            since = end
        return True

    def _starts(self, hunk: Hunk, since: int) -> list[int]:
        """Without an anchor, every match. With one, the first match after each line that the anchor may name."""
        openings = self._openings(hunk, since)
        for compare in _COMPARISONS:
            if hunk.anchors:
                found = {start for at in openings for start in islice(self._matches(hunk, compare, at), 1)}
            else:
                found = set(islice(self._matches(hunk, compare, since), _MOST_PLACES))
            if found:
                return sorted(found)
        return []

    def _openings(self, hunk: Hunk, since: int) -> list[int]:
        if not hunk.anchors:
            return []
        # Several hunks in one function each repeat its anchor, which then lies before `since`.
        named = self._named(hunk.anchors[0])
        openings = [at for at in named if at >= since][:_MOST_PLACES] or named[-1:]
        for anchor in hunk.anchors[1:]:
            named = self._named(anchor)
            openings = [inner for outer in openings for inner in islice((at for at in named if at > outer), 1)]
        # A hunk comes after its anchor, unless it starts by repeating that line.
        first = gist(hunk.old[0])
        return [max(since, at if self._compared(gist)[at] == first else at + 1) for at in openings]

    def _named(self, anchor: str) -> list[int]:
        """The lines that are the anchor or, failing that, that start with it or hold it."""
        sought, lines = gist(anchor), self._compared(gist)
        return (
            [at for at, line in enumerate(lines) if line == sought]
            or [at for at, line in enumerate(lines) if line.startswith(f"{sought} ")]
            or [at for at, line in enumerate(lines) if f" {sought} " in f" {line} "]
        )

    def _matches(self, hunk: Hunk, compare: Callable[[str], str], since: int) -> Iterator[int]:
        lines, sought = self._compared(compare), [compare(line) for line in hunk.old]
        last = len(lines) - len(sought)
        for at in range(max(since, last) if hunk.ends_file else since, last + 1):
            if lines[at] == sought[0] and lines[at : at + len(sought)] == sought:
                yield at

    def _why_not_found(self, hunk: Hunk) -> str:
        anywhere = self._starts(replace(hunk, anchors=[], ends_file=False), 0)
        if not anywhere:
            return f"has lines that are not in the file. {nearest(self.lines, hunk.old)}"
        where = f"Its lines are at {line_numbers(anywhere)}"
        if unknown := [anchor for anchor in hunk.anchors if not self._named(anchor)]:
            return f'has "@@ {unknown[0]}", which is no line of the file. {where}: use a bare @@.'
        if hunk.ends_file:
            return f"is marked as ending the file, and does not. {where}."
        return f"is out of order. {where}, but it must come after its @@ line and after the hunk before it."


def _forms(hunk: Hunk) -> Iterator[Hunk]:
    """An empty line at a hunk's end may be one of the file's, or only a gap before the next hunk."""
    yield hunk
    while hunk.lines[-1] == (" ", "") and len(hunk.old) > 1:
        yield (hunk := replace(hunk, lines=hunk.lines[:-1]))
