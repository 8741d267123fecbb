"""Splits streaming Markdown into blocks that never change again, and a short tail that still may.

A long code fence, list or table is cut into pieces, so that neither parsing nor drawing slows as it grows.
"""

import functools
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from rich.cells import cell_len

from bandstand.runtime.base.frozen import frozen
from bandstand.widgets.drawing.leniency import marks_in_names, whole_cells

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

FEWEST_CODE_LINES = 8
MOST_CODE_LINES = 120


@functools.cache
def parser(*, inline: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # A link definition could restyle text long after it was drawn, and HTML is shown as it was written.
    markdown = MarkdownIt("gfm-like", {"html": False, "linkify": False}).disable(["reference", "linkify"])
    markdown.core.ruler.after("block", "whole_cells", whole_cells)
    markdown.inline.ruler.before("escape", "marks_in_names", marks_in_names)
    markdown = markdown if inline else markdown.disable(["inline", "text_join"])
    markdown.parse("*text*")  # It compiles its rules on first use, which two threads must not do at once.
    return markdown


@dataclass(eq=False)
class Table:
    """What the rows of one table share."""

    head: str
    aligns: list[str]
    widths: list[int]

    def measure(self, cells: list[str]) -> None:
        plain = (re.sub(r"\*\*|`", "", text) for text in cells)
        self.widths = [max(width, cell_len(text)) for width, text in zip(self.widths, plain, strict=False)]


@frozen
class Block:
    """A piece of Markdown that can be drawn alone: a paragraph, a list item, some lines of code or a table's row."""

    kind: Literal["prose", "item", "code", "head", "row"]
    source: str
    # It continues the block before it, with no gap.
    continues: bool = False
    language: str = ""
    number: int = 0
    cells: tuple[str, ...] = ()
    table: Table | None = field(default=None, compare=False)


@frozen
class _Open:
    """What the unsettled text continues, when it starts in the middle of something."""

    kind: str = ""
    # Put before the text so that it parses as it did in place: a fence's first line, or a table's head.
    prefix: str = ""
    marker: str = ""
    number: int = 0
    loose: bool = False
    table: Table | None = None


class Splitter:
    """Splits one growing text, and parses only what follows the blocks that have settled."""

    def __init__(self) -> None:
        self.settled: list[Block] = []
        self._offset = 0
        self._whole_lines = 0
        self._open = _Open()

    def update(self, text: str) -> list[Block]:
        """Take the text so far, which only ever grows. Returns the tail; `settled` holds what comes before it."""
        # Half a line can still turn into anything, so only whole lines settle blocks.
        if (end := text.rfind("\n") + 1) > self._whole_lines:
            self._whole_lines = end
            pieces = self._split(text[self._offset : end])
            if len(pieces) > 1:
                self.settled += [block for block, _, _ in pieces[:-1]]
                _, line, self._open = pieces[-1]
                self._offset += sum(len(each) + 1 for each in text[self._offset : end].split("\n")[:line])
        return [block for block, _, _ in self._split(text[self._offset :])]

    def _split(self, text: str) -> list[tuple[Block, int, _Open]]:
        """Each block, with the line where it starts and what must be known to parse again from there."""
        source = self._open.prefix + text
        skipped = self._open.prefix.count("\n")
        lines = source.split("\n")
        tokens = parser(inline=False).parse(source)
        starts = [at for at, token in enumerate(tokens) if token.level == 0 and token.nesting >= 0]
        pieces: list[tuple[Block, int, _Open]] = []
        for number, (at, end) in enumerate(zip(starts, [*starts[1:], len(tokens)], strict=False)):
            token = tokens[at]
            resumed = _Open() if number else self._open
            assert token.map
            if token.type == "fence":
                pieces += _code(token, lines, resumed)
            elif token.type == "table_open":
                pieces += _table(tokens[at:end], lines, resumed)
            elif token.type.endswith("list_open"):
                pieces += _items(tokens[at:end], lines, resumed)
            else:
                pieces.append((Block("prose", _text(lines, token)), token.map[0], _Open()))
        return [(block, max(0, line - skipped), state) for block, line, state in pieces]


def _text(lines: list[str], token: "Token") -> str:
    assert token.map
    return "\n".join(lines[token.map[0] : token.map[1]]).rstrip()


def _code(token: "Token", lines: list[str], resumed: _Open) -> list[tuple[Block, int, _Open]]:
    assert token.map
    code = token.content.removesuffix("\n").split("\n")
    language = next(iter(token.info.split()), "")
    inside = _Open("code", prefix=lines[token.map[0]] + "\n")
    pieces = []
    start = 0
    for end in range(1, len(code) + 1):
        text = "\n".join(code[start:end])
        if end == len(code) or end - start >= MOST_CODE_LINES or (end - start >= FEWEST_CODE_LINES and _can_cut(text)):
            continues = bool(start) or resumed.kind == "code"
            line, state = (token.map[0] + 1 + start, inside) if continues else (token.map[0], _Open())
            pieces.append((Block("code", text, continues=continues, language=language), line, state))
            start = end
    return pieces


def _can_cut(code: str) -> bool:
    """Pieces are highlighted apart, so none should end inside a long string or comment."""
    return all(code.count(quote) % 2 == 0 for quote in ('"""', "'''", "`")) and code.rfind("/*") <= code.rfind("*/")


def _items(tokens: "list[Token]", lines: list[str], resumed: _Open) -> list[tuple[Block, int, _Open]]:
    marker = tokens[0].markup
    state = resumed if resumed.marker == marker else _Open(number=int(tokens[0].attrs.get("start", 1)))
    pieces = []
    for token in tokens:
        if token.type == "list_item_open" and token.level == 1:
            assert token.map
            continues = bool(state.marker) and not state.loose
            block = Block("item", _text(lines, token), continues=continues, number=state.number)
            pieces.append((block, token.map[0], state))
            state = _Open("item", marker=marker, number=state.number + 1, loose=not lines[token.map[1] - 1].strip())
    return pieces


def _table(tokens: "list[Token]", lines: list[str], resumed: _Open) -> list[tuple[Block, int, _Open]]:
    assert tokens[0].map
    first = tokens[0].map[0]
    rows: list[tuple[int, list[str]]] = []
    for token in tokens:
        if token.type == "tr_open" and token.map:
            rows.append((token.map[0], []))
        elif token.type == "inline":
            rows[-1][1].append(token.content)
    aligns = [str(token.attrs.get("style", "")).rpartition(":")[2] for token in tokens if token.type == "th_open"]
    if resumed.table:
        table = resumed.table
        rows = rows[1:]  # The head was put before the text only so that it parses as a table.
    else:
        table = Table(head="\n".join(lines[first : first + 2]) + "\n", aligns=aligns, widths=[1] * len(aligns))
    pieces = []
    for line, cells in rows:
        table.measure(cells)
        if line == first:
            pieces.append((Block("head", lines[line], cells=tuple(cells), table=table), line, _Open()))
        else:
            block = Block("row", lines[line], continues=True, cells=tuple(cells), table=table)
            pieces.append((block, line, _Open("row", prefix=table.head, table=table)))
    return pieces


def code_blocks(text: str) -> list[str]:
    """The source of each block of code, at any depth."""
    tokens = parser(inline=False).parse(text)
    return [token.content.removesuffix("\n") for token in tokens if token.type in ("fence", "code_block")]
