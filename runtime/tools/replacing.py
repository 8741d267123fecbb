"""Replacing a piece of text: exactly where it can be, and otherwise at the one place that reads the same."""

import difflib
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat, zip_longest
from typing import NamedTuple

from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools.likeness import (
    DIFFERENCES,
    TOKEN,
    gist,
    indentation,
    line_numbers,
    nearest,
    numbered,
    places,
)
from bandstand.runtime.tools.restyling import Restyler, UnclearIndentationError

_MOST_COUNTED = 1000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_SPACES = re.compile(r"(?:(?!\r\n)[^\S\n])*")
_REST_OF_LINE = re.compile(r"[^\S\n]*\n")
_LINE_NUMBER = re.compile(r"^ *\d+\t", re.MULTILINE)


class Edited(NamedTuple):
    """A file's new text, and what the model should know of how it came about."""

    text: str
    notes: Sequence[str] = ()


class Line(NamedTuple):
    """A line and its own ending, which is empty at the end of a file or for a line that is new."""

    text: str
    end: str = ""


def split_lines(text: str) -> list[Line]:
    """Only a line feed ends a line, as in `read_file`."""
    lines = []
    for line in _LINE.findall(text):
        bare = line[:-1].removesuffix("\r") if line.endswith("\n") else line
        lines.append(Line(bare, line[len(bare) :]))
    return lines


def join_lines(lines: Sequence[Line], usual_end: str, *, end_last: bool) -> str:
    parts = [part for line in lines for part in (line.text, line.end or usual_end)]
    return "".join(parts if end_last else parts[:-1])


def usual_line_end(text: str) -> str:
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def replaced(text: str, old: str, new: str, *, replace_all: bool = False) -> Edited:
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old:
        raise ToolError("`old` is empty. To insert, put a neighbouring line in both `old` and `new`.")
    if old == new:
        raise ToolError("`old` and `new` are the same, so there is nothing to change.")
    with_plain_ends = text.replace("\r\n", "\n")
    starts = list(islice(_occurrences(with_plain_ends, old), _MOST_COUNTED))
    if not starts:
        return _loosely_replaced(text, old, new)
    if len(starts) > 1 and not replace_all:
        raise _several(with_plain_ends, starts, "Include more of the lines around it, or set replace_all")
    *lines, last = new.split("\n")
    usual = usual_line_end(text)

    def replacement(match: re.Match[str]) -> str:
        # New lines keep the endings of the lines that they replace. Any further ones get the file's usual ending.
        ends = chain(re.findall("\r?\n", match[0]), repeat(usual))
        return "".join(line + end for line, end in zip(lines, ends, strict=False)) + last

    edited = re.sub("\r?\n".join(map(re.escape, old.split("\n"))), replacement, text)
    return Edited(edited, _indentation_notes(with_plain_ends, starts[0], old, new))


def _indentation_notes(text: str, start: int, old: str, new: str) -> list[str]:
    """A line that is given with too little indentation still matches exactly, and the lines added to it may not fit."""
    left_out = text[text.rfind("\n", 0, start) + 1 : start]
    if not (left_out.isspace() and old[0] in " \t" and "\n" not in old.strip() and "\n" in new.strip()):
        return []
    row = text.count("\n", 0, start) + 1
    return [f"Line {row} is indented more than `old` was. Check the lines after it, which are as `new` gave them."]


def _occurrences(text: str, part: str) -> Iterator[int]:
    """Those that overlap count too: either could be the one that is meant."""
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at


def _several(text: str, starts: Sequence[int], remedy: str, how: str = "") -> ToolError:
    rows = [text.count("\n", 0, start) for start in starts[:20]]
    times = f"{len(starts):,}" + (" or more" if len(starts) == _MOST_COUNTED else "")
    shown = places(text.split("\n"), rows)
    return ToolError(f"`old` occurs {times} times{how}, at {line_numbers(rows)}. {remedy}:\n{shown}")


def _loosely_replaced(text: str, old: str, new: str) -> Edited:
    spans = _loose_spans(text, old)
    lines = [line.text for line in split_lines(text)]
    if not spans:
        raise ToolError(f"`old` is not in the file. {_likely_cause(text, old, new)}{nearest(lines, _bare_lines(old))}")
    if len(spans) > 1:
        remedy = "Copy it exactly, with more of the lines around it"
        raise _several(text, [start for start, _ in spans], remedy, f" if {DIFFERENCES} may differ")
    start, end = spans[0]
    first, last = text.count("\n", 0, start), text.count("\n", 0, end)
    start, end = _widened(text, start, end, old)
    try:
        # If only white space is to change, the model must know what is there now.
        if old.split() == new.split():
            raise UnclearIndentationError
        begins_line = start == 0 or text[start - 1] == "\n" or text[start] in "\r\n"
        written = _rewritten(text[start:end], old.split("\n"), new.split("\n"), lines, begins_line)
    except UnclearIndentationError:
        raise ToolError(
            "`old` differs from the file in white space, so it is not clear how `new` should be laid out. "
            f"Copy it from here, without the numbers:\n{numbered(lines, first, last + 1)}"
        ) from None
    middle = join_lines(written, usual_line_end(text), end_last=False)
    note = f"`old` matched at line {first + 1}, though it differed in {DIFFERENCES}; the file's indentation was kept."
    return Edited(text[:start] + middle + text[end:], [note])


def _bare_lines(old: str) -> list[str]:
    return _LINE_NUMBER.sub("", old).strip("\n").split("\n")


def _likely_cause(text: str, old: str, new: str) -> str:
    text = text.replace("\r\n", "\n")
    if _LINE_NUMBER.match(old):
        return "It starts with a line number, which is no part of the file. "
    if len(new.strip()) > 10 and new not in old and (at := text.find(new)) >= 0:
        row = text.count("\n", 0, at) + 1
        return f"`new` is there, at line {row}, so the change may have been made already. "
    return ""


def _loose_spans(text: str, old: str) -> list[tuple[int, int]]:
    """Where the same tokens stand in the same order, from the first one's start to the last one's end."""
    if not (sought := gist(old)):
        return []
    whole, size = f" {gist(text)} ", sought.count(" ") + 1
    firsts, passed, before = [], 0, 0
    for at in islice(_occurrences(whole, f" {sought} "), _MOST_COUNTED):
        before += whole.count(" ", passed, at)
        passed = at
        firsts.append(before)
    if not firsts:
        return []
    wanted = {*firsts, *(first + size - 1 for first in firsts)}
    tokens = {at: each.span() for at, each in enumerate(islice(TOKEN.finditer(text), max(wanted) + 1)) if at in wanted}
    spans = [(tokens[first][0], tokens[first + size - 1][1]) for first in firsts]
    return [span for span in spans if _has_its_edges(text, *span, old)]


def _has_its_edges(text: str, start: int, end: int, old: str) -> bool:
    """Text that begins or ends a line as the model gave it must do so in the file."""
    if "\n" in indentation(old) and text[text.rfind("\n", 0, start) + 1 : start].strip():
        return False
    return "\n" not in old[len(old.rstrip()) :] or bool(_REST_OF_LINE.match(text, end)) or not text[end:].strip()


def _widened(text: str, start: int, end: int, old: str) -> tuple[int, int]:
    """The span with the white space that `old` has around it, as far as the file has it too."""
    before, after = indentation(old), old[len(old.rstrip()) :]
    line_start = text.rfind("\n", 0, start) + 1
    lead = text[line_start:start]
    if before or not lead.strip():
        start = line_start + len(lead.rstrip())
    for _ in range(before.count("\n")):
        if text.endswith("\n", 0, start):
            above = text.rfind("\n", 0, start - 1) + 1
            start = above if text[above:start].isspace() else start - (2 if text.endswith("\r\n", 0, start) else 1)
            if start != above:
                break
    for _ in range(after.count("\n")):
        if not (rest := _REST_OF_LINE.match(text, end)):
            return start, end
        end = rest.end()
    if after and not after.endswith("\n") and (spaces := _SPACES.match(text, end)):
        end = spaces.end()
    return start, end


def _rewritten(
    real: str, old: Sequence[str], new: Sequence[str], file_lines: Sequence[str], begins_line: bool
) -> list[Line]:
    """The lines to put in place of `real`. Those that the model did not mean to change are the file's own."""
    reals = split_lines(real) + ([Line("")] if real.endswith("\n") else [])
    olds_with_text, reals_with_text = [line for line in old if line.strip()], [x.text for x in reals if x.text.strip()]
    pairs = list(zip(olds_with_text, reals_with_text, strict=False))
    is_wrapped_alike = list(map(gist, olds_with_text)) == list(map(gist, reals_with_text))
    if not is_wrapped_alike:
        pairs = pairs[:1]
    style = Restyler(pairs if begins_line else pairs[1:], new, file_lines)
    if not is_wrapped_alike:
        return [Line(style.added(line)) for line in new]
    counterparts = _counterparts(old, reals)
    written: list[Line] = []
    for kind, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        for at, line in zip_longest(range(old_from, old_to), new[new_from:new_to]):
            if line is None:
                continue
            if kind == "equal":
                written += counterparts[at]
            elif at is not None and counterparts[at]:
                *blanks, own = counterparts[at]
                written += [*blanks, Line(style.changed(old[at], line, own.text), own.end)]
            else:
                written.append(Line(style.added(line)))
    return written


def _counterparts(old: Sequence[str], reals: Sequence[Line]) -> list[list[Line]]:
    """The file's lines for each of the model's. A blank line that the model left out goes with the line after it."""
    counterparts: list[list[Line]] = []
    at = 0
    for line in old:
        start = at
        if line.strip():
            while not reals[at].text.strip():
                at += 1
            at += 1
        elif at < len(reals) and not reals[at].text.strip():
            at += 1
        counterparts.append(list(reals[start:at]))
    return counterparts
