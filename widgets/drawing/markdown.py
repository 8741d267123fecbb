"""Draws Markdown blocks."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.base.text import printable
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.blocks import Block, Table, parser
from bandstand.widgets.drawing.code import code_lines, lexer_for
from bandstand.widgets.drawing.lines import BLANK, Line, hanging, width_of, wrap

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

COLUMN_GAP = 2
_URL = re.compile(r"(https?://[!#-&*-;=?-Z\\^_a-z~]*[\w/#=&])", re.ASCII)
_LINKABLE = re.compile(r"(https?://|mailto:)[!-~]+")
_EMPHASIS = {"strong": Style(bold=True), "em": Style(italic=True), "s": Style(strike=True)}
# HTML is otherwise shown as written, but <br> is the only way to break a line in a table's cell.
_BREAK = re.compile(r"<br ?/?>")
_TASK = re.compile(r"\[([ xX])\] ")


def draw_block(block: Block, width: int, palette: Palette) -> list[Line]:
    if block.kind == "code":
        return _code(block.source, block.language, width, palette)
    if block.table:
        return _row(block.cells, block.table, width, palette, head=block.kind == "head")
    from markdown_it.tree import SyntaxTreeNode

    nodes = SyntaxTreeNode(parser(inline=True).parse(block.source)).children
    if block.kind == "item" and nodes and nodes[0].type.endswith("_list"):
        return _list(nodes[0], width, palette, block.number)
    return _nodes(nodes, width, palette)


def prepare_markdown() -> None:
    """Load the parser and the commonest lexers, which takes a tenth of a second."""
    for inline in (False, True):
        parser(inline=inline)
    for language in ("bash", "python"):
        lexer_for(language)


def linked(text: str, style: Style | None, palette: Palette) -> Iterator[Segment]:
    """Safe text, with its web addresses clickable."""
    for number, piece in enumerate(_URL.split(text) if "://" in text else [text]):
        is_url = number % 2 == 1  # `split` puts what the pattern's group matched at the odd positions.
        yield Segment(piece, (style or Style()) + _link(piece, palette) if is_url else style)


def _link(url: str, palette: Palette) -> Style:
    return palette.accent + Style(underline=True, link=url if _LINKABLE.fullmatch(url) else None)


def _nodes(nodes: "Sequence[SyntaxTreeNode]", width: int, palette: Palette, *, tight: bool = False) -> list[Line]:
    lines: list[Line] = []
    for node in nodes:
        if lines and not (tight and node.type.endswith("_list")):
            lines.append(BLANK)
        lines += _node(node, width, palette)
    return lines or [BLANK]


def _node(node: "SyntaxTreeNode", width: int, palette: Palette) -> list[Line]:
    match node.type:
        case "heading":
            style = palette.bold + palette.accent if node.tag in ("h1", "h2") else palette.bold
            return wrap(list(_inline(node, style, palette)), width)
        case "fence" | "code_block":
            language = next(iter(node.info.split()), "")
            return _code(node.content.removesuffix("\n"), language, width, palette)
        case "bullet_list" | "ordered_list":
            return _list(node, width, palette, int(node.attrs.get("start", 1)))
        case "blockquote":
            return [line.behind(Segment("▎ ", palette.line)) for line in _nodes(node.children, width - 2, palette)]
        case "hr":
            return [Line([Segment("─" * width, palette.line)])]
        case "table":
            rows = [
                [each.children[0].content for each in row.children] for part in node.children for row in part.children
            ]
            table = Table(head="", aligns=[""] * len(rows[0]), widths=[1] * len(rows[0]))
            for row in rows:
                table.measure(row)
            return [line for at, row in enumerate(rows) for line in _row(row, table, width, palette, head=at == 0)]
        case _:
            return wrap(list(_inline(node, Style(), palette)), width)


def _inline(node: "SyntaxTreeNode", style: Style, palette: Palette, *, in_cell: bool = False) -> Iterator[Segment]:
    # The text is made safe after parsing, which turns a reference such as &#27; into a control character.
    for child in node.children:
        if child.type == "text":
            text = printable(child.content).replace("\t", " ")
            yield from linked(_BREAK.sub("\n", text) if in_cell else text, style, palette)
        elif child.type == "code_inline":
            yield Segment(printable(child.content).replace("\t", " "), style + palette.type)
        elif child.type in ("softbreak", "hardbreak"):
            yield Segment("\n")
        elif child.type in ("link", "image"):
            url = printable(str(child.attrs.get("href") or child.attrs.get("src") or ""))
            label = "".join(each.text for each in _inline(child, style, palette))
            yield Segment(label or url, style + _link(url, palette))
            # Where a link leads is always in view: its label can say anything.
            if label and url.removeprefix("mailto:") != label:
                yield Segment(f" ({url})", style + palette.muted)
        else:
            yield from _inline(child, style + _EMPHASIS.get(child.type, Style()), palette, in_cell=in_cell)


def _list(node: "SyntaxTreeNode", width: int, palette: Palette, start: int) -> list[Line]:
    lines: list[Line] = []
    for number, item in enumerate(node.children, start):
        marker = f"{number}. " if node.type == "ordered_list" else "• "
        first = next((each for each in item.walk() if each.type == "text"), None)
        if first and first.token and (task := _TASK.match(first.content)):
            first.token.content = first.content[task.end() :]
            marker = "○ " if task[1] == " " else "✓ "
        lines += hanging(
            _nodes(item.children, width - len(marker), palette, tight=True), Segment(marker, palette.muted)
        )
    return lines


def _code(code: str, language: str, width: int, palette: Palette) -> list[Line]:
    lines = code_lines(printable(code), language, width - 2, palette)
    return [line.behind(Segment("▏ ", palette.line), fill=palette.surface) for line in lines]


def _row(cells: Sequence[str], table: Table, width: int, palette: Palette, *, head: bool) -> list[Line]:
    from markdown_it.tree import SyntaxTreeNode

    widths = _shrunk(table.widths, width - COLUMN_GAP * (len(table.widths) - 1))
    style = palette.bold if head else Style()
    trees = [SyntaxTreeNode(parser(inline=True).parseInline(text)) for text in cells]
    texts = [list(_inline(tree, style, palette, in_cell=True)) for tree in trees]
    # If the columns cannot fit on the screen, the row wraps as running text so that nothing is cut off.
    if min(widths) < min(3, *table.widths):
        return wrap([part for text in texts for part in (*text, Segment(" │ ", palette.line))][:-1], width)
    columns = [wrap(text, size) for text, size in zip(texts, widths, strict=True)]
    lines = []
    for at in range(max(map(len, columns))):
        parts: list[Segment] = []
        for column, size, align in zip(columns, widths, table.aligns, strict=True):
            content = column[at].spans if at < len(column) else []
            spare = max(0, size - width_of(content))
            before = {"right": spare, "center": spare // 2}.get(align, 0)
            parts += [Segment(" " * before), *content, Segment(" " * (spare - before + COLUMN_GAP))]
        lines.append(Line(parts))
    rule = Line([Segment((" " * COLUMN_GAP).join("─" * size for size in widths), palette.line)])
    return [*lines, rule] if head else lines


def _shrunk(widths: list[int], room: int) -> list[int]:
    """Narrow columns keep their width, and the wide ones share what is left."""
    for done, width in enumerate(sorted(widths)):
        if width > (share := room // (len(widths) - done)):
            return [min(each, share) for each in widths]
        room -= width
    return widths
