"""What each kind of transcript entry looks like."""

from collections.abc import Callable
from functools import partial

from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.api.view import Entry
from bandstand.runtime.base.text import count, one_line, printable
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.blocks import Block, Splitter
from bandstand.widgets.drawing.calls import call_parts, report_parts
from bandstand.widgets.drawing.lines import Line, Part, chunks, hanging, span, spans, wrap
from bandstand.widgets.drawing.markdown import draw_block, linked
from bandstand.widgets.drawing.parts import INDENT, indented, single_line, text_parts
from bandstand.widgets.drawing.words import Naming

FOLDED_MESSAGE_LINES = 12


def can_fold(entry: Entry) -> bool:
    if entry.kind in ("user", "parent"):
        return shown_text(entry).count("\n") > FOLDED_MESSAGE_LINES or entry.display.text is not None
    return entry.kind != "notice"


def shown_text(entry: Entry) -> str:
    return entry.text if entry.display.text is None else entry.display.text


def searchable_text(entry: Entry) -> str:
    """All that an unfolded entry shows."""
    return f"{entry.name} {entry.arguments}\n{entry.display.diff or entry.text}" if entry.name else entry.text


class Layout:
    """An entry's parts. A reply keeps those that have settled while it streams."""

    def __init__(self, entry: Entry, naming: Naming | None = None) -> None:
        self.entry = entry
        self._naming = naming or Naming()
        self._key: object = None
        self._parts: list[Part] = []
        self._splitter = Splitter()
        self._seen = ""
        self._settled = 0

    def parts(self, *, unfolded: bool) -> list[Part]:
        entry = self.entry
        key = entry.version, unfolded
        if self._key != key:
            self._key = key
            if entry.kind == "reply" and unfolded:
                self._reply()
            elif entry.kind == "tool":
                self._parts = call_parts(entry, unfolded, self._naming)
            else:
                self._parts = _KINDS[entry.kind](entry, unfolded)
                self._seen = ""
        return self._parts

    def _reply(self) -> None:
        text = self.entry.text.replace("\r\n", "\n").removesuffix("\r").replace("\r", "\\r")
        if not self._seen or not text.startswith(self._seen):
            self._splitter = Splitter()
            self._settled = 0
        self._seen = text
        tail = self._splitter.update(text)
        fresh = self._splitter.settled[self._settled :]
        self._parts[self._settled :] = [_block_part(block) for block in (*fresh, *tail)]
        self._settled += len(fresh)
        self._parts = self._parts or [Part(lambda width, palette: [Line()])]
        self._parts[0].gap = False


def _block_part(block: Block) -> Part:
    table = block.table
    # A later row can widen the columns, and the earlier rows must then be drawn again.
    stamp = (lambda: table.widths) if table else None
    return indented(Part(partial(draw_block, block), block.source, gap=not block.continues, stamp=stamp))


def _message(entry: Entry, unfolded: bool) -> list[Part]:
    text = (entry.text if unfolded else shown_text(entry)).strip("\n")
    lines = text.split("\n")
    hidden = 0 if unfolded or len(lines) <= FOLDED_MESSAGE_LINES + 1 else len(lines) - FOLDED_MESSAGE_LINES
    text = text if unfolded else "\n".join(line[:3000] for line in lines[: len(lines) - hidden])

    def draw(piece: str, first: bool, width: int, palette: Palette) -> list[Line]:
        parts = list(linked(printable(piece).expandtabs(4), None, palette))
        if hidden:
            parts.append(Segment(f"\n… {count(hidden, 'more line')}", palette.muted))
        ink = palette.accent if entry.kind == "user" else palette.special
        arrow = " › " if entry.kind == "user" else " » "
        marker = arrow if first else "   "
        return hanging(wrap(parts, width - INDENT - 1), Segment(marker, ink + palette.bold), palette.surface)

    parts = [Part(partial(draw, piece, number == 0), piece) for number, piece in enumerate(chunks(text))]
    if attached := entry.display.attached:
        parts.append(single_line(lambda width, palette: [span(f"↳ attached {', '.join(attached)}", palette.muted)]))
    return parts


def _folded_reply(entry: Entry, unfolded: bool) -> list[Part]:
    return [single_line(lambda width, palette: [span(f"▸ {one_line(entry.text)}", palette.muted)])]


def _reasoning(entry: Entry, unfolded: bool) -> list[Part]:
    text = entry.text.strip()
    thinking = entry.status == "open"
    glimpse = one_line(text[-400:].rpartition("\n")[2] if thinking else text, 400).replace("**", "")

    def header(width: int, palette: Palette) -> list[Segment]:
        title = span(f"{'▾' if unfolded else '▸'} {'Thinking' if thinking else 'Thought'}  ", palette.muted)
        shown = glimpse[-max(1, width - 13) :] if thinking else glimpse
        return [title] if unfolded else [title, span(shown, palette.muted + Style(italic=True))]

    return [single_line(header), *(text_parts(text, "muted", by=INDENT + 2, italic=True) if unfolded else [])]


def _runtime(entry: Entry, unfolded: bool) -> list[Part]:
    summary = entry.display.summary or one_line(entry.text.removeprefix("[Bandstand] "))
    header = single_line(lambda width, palette: [span(f"{'▾' if unfolded else '↳'} {summary}", palette.muted)])
    if not unfolded:
        return [header]
    reports = report_parts(entry.text) if entry.text.startswith("[Bandstand] Subagents") else []
    return [
        header,
        *([indented(part, INDENT + 2) for part in reports] or text_parts(entry.text, "muted", by=INDENT + 2)),
    ]


def _notice(entry: Entry, unfolded: bool) -> list[Part]:
    def draw(width: int, palette: Palette) -> list[Line]:
        looks = {"error": ("✗ ", palette.error), "warning": ("! ", palette.warning)}
        mark, ink = looks.get(entry.status, ("· ", palette.muted))
        return hanging(wrap(spans(entry.text, ink), width - 2), Segment(mark, ink))

    return [indented(Part(draw, entry.text))]


_KINDS: dict[str, Callable[[Entry, bool], list[Part]]] = {
    "user": _message,
    "parent": _message,
    "runtime": _runtime,
    "reply": _folded_reply,
    "reasoning": _reasoning,
    "notice": _notice,
}
