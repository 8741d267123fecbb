"""Highlighted code and diffs, in the theme's colours."""

import functools
import re
import threading
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.base.text import printable, revealed
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.lines import Line, Part, span, wrap

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# Some lexers take quadratic time on a very long line.
MAX_HIGHLIGHTED_CHARACTERS = 20_000
ROWS_A_PART = 30

# A token takes the colour of the first key that its name starts with.
_ROLES = {
    "Comment.Preproc": "keyword",
    "Comment": "muted",
    "Keyword.Type": "type",
    "Keyword.Constant": "number",
    "Keyword": "keyword",
    "Operator.Word": "keyword",
    "Literal.String": "string",
    "Literal.Number": "number",
    "Name.Function": "function",
    "Name.Decorator": "function",
    "Name.Tag": "function",
    "Name.Class": "type",
    "Name.Builtin": "type",
    "Name.Exception": "type",
    "Name.Attribute": "type",
    "Name.Constant": "number",
    "Generic.Inserted": "success",
    "Generic.Deleted": "error",
    "Generic.Subheading": "accent",
    "Generic.Heading": "accent",
}
_compiling = threading.Lock()
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
# Lines of a diff's header that say nothing which the file's name and its hunks do not.
_BOOKKEEPING = ("index ", "similarity index ", "new file mode 100644", "deleted file mode ")


@functools.cache
def _role(token: Any) -> str:
    name = ".".join(token)
    return next((role for start, role in _ROLES.items() if name.startswith(start)), "text")


@functools.lru_cache(maxsize=64)
def lexer_for(language: str) -> "Lexer | None":
    """By name or file extension. Pygments' own look-ups search installed plugins on a miss, which is slow."""
    from pygments.lexers import LEXERS, find_lexer_class

    known = [(name, aliases, patterns) for _, name, aliases, patterns, _ in LEXERS.values()]
    names = [name for name, aliases, _ in known if language in aliases]
    names += [name for name, _, patterns in known if f"*.{language}" in patterns]
    with _compiling:
        kind = find_lexer_class(names[0]) if names else None
        return kind(stripnl=False, ensurenl=True) if kind else None


def language_of(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[2]


def highlight(code: str, language: str, palette: Palette) -> list[list[Segment]]:
    """The spans of each line of text that is already safe to show."""
    code = code.expandtabs(4)
    lexer = lexer_for(language.lower()) if language and len(code) <= MAX_HIGHLIGHTED_CHARACTERS else None
    plain = [[Segment(line)] for line in code.split("\n")]
    if not lexer:
        return plain
    lines: list[list[Segment]] = [[]]
    for role, tokens in groupby(lexer.get_tokens_unprocessed(code + "\n"), lambda token: _role(token[1])):
        style: Style = getattr(palette, role)
        first, *rest = "".join(text for _, _, text in tokens).split("\n")
        lines[-1].append(Segment(first, style))
        lines += [[Segment(each, style)] for each in rest]
    # If the lexer changed the text in any way, the text is shown without colour instead.
    whole = "\n".join("".join(each.text for each in line) for line in lines) == code + "\n"
    return lines[:-1] if whole else plain


def code_lines(code: str, language: str, width: int, palette: Palette) -> list[Line]:
    return [line for spans in highlight(code, language, palette) for line in wrap(spans, width, words=False)]


@dataclass(frozen=True, slots=True)
class _Row:
    """One line of a diff as it is shown."""

    # "+", "-" or " " for code; "file", "gap" or "note" otherwise.
    mark: str
    text: str
    number: int = 0
    language: str = ""


def diff_parts(diff: str, *, exact: bool = False, names: bool = False) -> list[Part]:
    """A unified diff with line numbers. `exact` shows invisible characters too, as an approval must."""
    rows = _rows(revealed(diff) if exact else printable(diff), names=names)
    digits = len(str(max((row.number for row in rows), default=0)))
    groups: list[list[_Row]] = []
    for row in rows:
        if not groups or row.mark == "file" or len(groups[-1]) == ROWS_A_PART:
            groups.append([])
        groups[-1].append(row)
    parts = [Part(functools.partial(_draw, group, digits), "\n".join(row.text for row in group)) for group in groups]
    for part, group in zip(parts[1:], groups[1:], strict=True):
        part.gap = group[0].mark == "file"
    return parts


def files_in(diff: str) -> dict[str, tuple[int, int]]:
    """The files that a diff changes, each with its lines added and removed."""
    files: dict[str, list[str]] = {}
    marks: list[str] = []
    for row in _rows(diff, names=True):
        if row.mark == "file":
            marks = files.setdefault(row.text, [])
        marks.append(row.mark)
    return {name: (marks.count("+"), marks.count("-")) for name, marks in files.items()}


def _rows(diff: str, *, names: bool) -> list[_Row]:
    rows: list[_Row] = []
    old = new = old_left = new_left = 0
    language = name = old_name = ""
    first_hunk = True
    for line in diff.removesuffix("\n").split("\n"):
        mark = line[:1]
        if mark == "\\":
            rows.append(_Row("note", line[2:]))
        elif old_left > 0 or new_left > 0:
            rows.append(_Row(mark, line[1:], number=old if mark == "-" else new, language=language))
            if mark != "+":
                old += 1
                old_left -= 1
            if mark != "-":
                new += 1
                new_left -= 1
        elif line.startswith(("+++ ", "diff --git ")):
            # Git names a file twice, and only in its first line if it has no hunks.
            named = line.rpartition(" b/")[2] if mark == "d" else line[4:].rstrip("\t").removeprefix("b/")
            deleted = named == "/dev/null"
            named = old_name if deleted else named
            if names and (named != name or not first_hunk):
                rows.append(_Row("file", named))
            if deleted:
                rows.append(_Row("note", "The file is deleted"))
            name, language, first_hunk = named, language_of(named), True
        elif line.startswith("--- "):
            old_name = line[4:].rstrip("\t").removeprefix("a/")
        elif hunk := _HUNK.match(line):
            old, old_left, new, new_left = map(int, hunk.groups("1"))
            if not first_hunk:
                rows.append(_Row("gap", ""))
            first_hunk = False
        elif line and not line.startswith(_BOOKKEEPING):  # Such as a rename, a change of mode or a binary file.
            rows.append(_Row("note", line))
    return rows or [_Row("note", "No content changes")]


def _draw(rows: list[_Row], digits: int, width: int, palette: Palette) -> list[Line]:
    lines = []
    marks = {"+": (palette.success, palette.added), "-": (palette.error, palette.removed), " ": (palette.muted, None)}
    for row in rows:
        if row.mark not in marks:
            text = f"{'⋮':>{digits}}" if row.mark == "gap" else row.text
            lines += wrap([span(text, palette.bold if row.mark == "file" else palette.muted)], width)
            continue
        ink, fill = marks[row.mark]
        # Without a background to tell added from removed, the text's own colour must.
        language = row.language if not fill or fill.bgcolor else ""
        for number, line in enumerate(code_lines(row.text, language, width - digits - 3, palette)):
            label = Segment(f"{'' if number else row.number:>{digits}} ", palette.muted)
            lines.append(line.behind(label, Segment(f"{' ' if number else row.mark} ", ink), fill=fill))
    return lines
