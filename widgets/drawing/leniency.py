"""Rules for the Markdown parser that keep text as a model wrote it, where strict Markdown would swallow some."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it.rules_core import StateCore
    from markdown_it.rules_inline import StateInline

# No more than this many characters on each side of a mark count as its word.
_REACH = 200
_RUN = re.compile(r"_+|\*+|\\+")
_WINDOWS_PATH = re.compile(r"(?<!\w)[A-Za-z]:\\|^\W?(\\\\\w|\.{1,2}\\|~\\)|%\\|\w\\[^\W_]|[A-Za-z]\\\.\w")
_NAME_IN_CODE = re.compile(r"__[a-z][a-z0-9_]*__|[/\\.]_+\w|\w_+(\.\w|/)")
_CELL_PIECE = re.compile(r"\\.|(`+)(?!`).{1,500}?(?<!`)\1(?!`)|`+|[^\\`|]+|.")


def marks_in_names(state: "StateInline", silent: bool) -> bool:
    """Take the underscores, stars and backslashes of a path, a glob or a name such as `__init__` as plain text."""
    if not (run := _RUN.match(state.src, state.pos, state.posMax)):
        return False
    before = re.split(r"\s", state.src[max(0, run.start() - _REACH) : run.start()])[-1]
    after = re.split(r"\s", state.src[run.end() : run.end() + _REACH], maxsplit=1)[0]
    if run[0][0] == "*":
        literal = _is_glob_or_product(before, run[0], after)
    else:
        literal = bool((_NAME_IN_CODE if run[0][0] == "_" else _WINDOWS_PATH).search(before + run[0] + after))
    if literal:
        if not silent:
            state.pending += run[0]
        state.pos = run.end()
    return literal


def _is_glob_or_product(before: str, stars: str, after: str) -> bool:
    in_folder = before.endswith("/") and (stars == "*" or after.startswith("/"))
    of_a_type = re.match(r"\.\w|/\*", after) is not None
    return in_folder or of_a_type or (before[-1:].isdigit() and after[:1].isdigit())


def whole_cells(state: "StateCore") -> None:
    """Divide a table's rows again: a bar inside code divides nothing, and cells past the last column are kept."""
    lines: list[str] = []
    for at, token in enumerate(state.tokens):
        if token.type != "tr_open" or not token.map or state.tokens[at + 1].type != "td_open":
            continue
        lines = lines or state.src.split("\n")
        end = next(end for end in range(at, len(state.tokens)) if state.tokens[end].type == "tr_close")
        cells = [each for each in state.tokens[at:end] if each.type == "inline"]
        # A row of a table inside a list or a quotation begins with that one's margin.
        texts = _cells(lines[token.map[0]].lstrip(" \t>" if token.level > 2 else " \t").rstrip())
        texts[len(cells) - 1 :] = [" | ".join(filter(None, texts[len(cells) - 1 :]))]
        for cell, text in zip(cells, [*texts, *[""] * len(cells)], strict=False):
            cell.content = text


def _cells(row: str) -> list[str]:
    cells = [""]
    for piece in _CELL_PIECE.finditer(row.removeprefix("|")):
        if piece[0] == "|":
            cells.append("")
        else:
            cells[-1] += piece[0].replace("\\|", "|")
    return [cell.strip() for cell in cells]
