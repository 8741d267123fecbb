"""What each kind of transcript entry looks like."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.api.view import OWN_COMMAND, Entry
from bandstand.runtime.base.text import count, one_line, plain_output, printable
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.blocks import Block, Splitter
from bandstand.widgets.drawing.code import code_lines, diff_parts
from bandstand.widgets.drawing.lines import Line, Part, chunks, clip, hanging, span, spans, width_of, wrap
from bandstand.widgets.drawing.markdown import draw_block, linked

INDENT = 3
# How many of its last lines of output a folded call shows.
LIVE_LINES = 5
FAILED_LINES = 3
OWN_COMMAND_LINES = 20
FOLDED_DIFF_LINES = 14
FOLDED_MESSAGE_LINES = 12

# Each status has a mark, a colour and, unless all went well, a word.
_STATUS = {
    "pending": ("○", "muted", ""),
    "running": ("●", "accent", "running"),
    "ok": ("✓", "success", ""),
    "error": ("✗", "error", "failed"),
    "denied": ("⊘", "warning", "denied"),
    "skipped": ("–", "muted", "skipped"),
    "interrupted": ("■", "warning", "interrupted"),
}


def can_fold(entry: Entry) -> bool:
    if entry.kind in ("user", "parent"):
        return shown_text(entry).count("\n") > FOLDED_MESSAGE_LINES or entry.display.text is not None
    return entry.kind != "notice"


def shown_text(entry: Entry) -> str:
    return entry.text if entry.display.text is None else entry.display.text


def searchable_text(entry: Entry) -> str:
    """All that an unfolded entry shows."""
    return f"{entry.name} {entry.arguments}\n{entry.display.diff or entry.text}" if entry.name else entry.text


def _indented(part: Part, by: int = INDENT) -> Part:
    lead = Segment(" " * by)

    def draw(width: int, palette: Palette) -> list[Line]:
        lines = part.draw(width - by - 1, palette)
        # A fill starts where the text does, not at the screen's edge.
        return [_filled(line, width - by - 1).behind(lead) for line in lines]

    return replace(part, draw=draw)


def _filled(line: Line, width: int) -> Line:
    if not (fill := line.fill):
        return line
    parts = [Segment(part.text, fill + part.style if part.style else fill) for part in line.spans]
    return Line([*parts, Segment(" " * (width - width_of(parts)), fill)], margin=line.margin, joint=line.joint)


class Layout:
    """An entry's parts. A reply keeps those that have settled while it streams."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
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
    return _indented(Part(partial(draw_block, block), block.source, gap=not block.continues, stamp=stamp))


def _single_line(draw: Callable[[int, Palette], list[Segment]], source: str = "") -> Part:
    return _indented(Part(lambda width, palette: [Line(clip(draw(width, palette), width))], source))


def _text_parts(text: str, style: str, *, by: int = INDENT, words: bool = True, italic: bool = False) -> list[Part]:
    def draw(piece: str, width: int, palette: Palette) -> list[Line]:
        ink: Style = getattr(palette, style) + Style(italic=italic or None)
        return wrap(list(linked(printable(piece).expandtabs(4), ink, palette)), width, words=words)

    return [_indented(Part(partial(draw, piece), piece), by) for piece in chunks(text)]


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
        parts.append(_single_line(lambda width, palette: [span(f"↳ attached {', '.join(attached)}", palette.muted)]))
    return parts


def _folded_reply(entry: Entry, unfolded: bool) -> list[Part]:
    return [_single_line(lambda width, palette: [span(f"▸ {one_line(entry.text)}", palette.muted)])]


def _reasoning(entry: Entry, unfolded: bool) -> list[Part]:
    text = entry.text.strip()
    thinking = entry.status == "open"
    glimpse = one_line(text[-400:].rpartition("\n")[2] if thinking else text, 400).replace("**", "")

    def header(width: int, palette: Palette) -> list[Segment]:
        title = span(f"{'▾' if unfolded else '▸'} {'Thinking' if thinking else 'Thought'}  ", palette.muted)
        shown = glimpse[-max(1, width - 13) :] if thinking else glimpse
        return [title] if unfolded else [title, span(shown, palette.muted + Style(italic=True))]

    return [_single_line(header), *(_text_parts(text, "muted", by=INDENT + 2, italic=True) if unfolded else [])]


def _runtime(entry: Entry, unfolded: bool) -> list[Part]:
    summary = entry.display.summary or one_line(entry.text.removeprefix("[Bandstand] "))
    header = _single_line(lambda width, palette: [span(f"{'▾' if unfolded else '↳'} {summary}", palette.muted)])
    return [header, *(_text_parts(entry.text, "muted", by=INDENT + 2) if unfolded else [])]


def _notice(entry: Entry, unfolded: bool) -> list[Part]:
    def draw(width: int, palette: Palette) -> list[Line]:
        looks = {"error": ("✗ ", palette.error), "warning": ("! ", palette.warning)}
        mark, ink = looks.get(entry.status, ("· ", palette.muted))
        return hanging(wrap(spans(entry.text, ink), width - 2), Segment(mark, ink))

    return [_indented(Part(draw, entry.text))]


def _tool(entry: Entry, unfolded: bool) -> list[Part]:
    by = INDENT + 2 if entry.nested else INDENT
    parts = [_indented(Part(partial(_tool_line, entry), f"{entry.name} {entry.arguments}"), by)]
    diff = entry.display.diff
    output = plain_output(entry.text).strip("\n")
    if unfolded:
        parts += [_indented(part, by + 2) for part in (diff_parts(str(diff)) if diff else _arguments(entry))]
        return parts + (_text_parts(output, "muted", by=by + 2, words=False) if output and not diff else [])
    if diff and not entry.nested:
        return [*parts, _indented(Part(partial(_short_diff, str(diff))), by + 2)]
    own = entry.name == OWN_COMMAND
    if output and not entry.nested and (own or entry.status in ("running", "error")):
        if own:
            keep = OWN_COMMAND_LINES
        elif entry.status == "running":
            keep = LIVE_LINES
        else:
            keep = FAILED_LINES
        lines = [line for line in output[-8000:].split("\n") if not line.startswith(("[exit code", "[It ran in a"))]
        if lines:
            parts.append(_indented(Part(partial(_last_lines, lines[-keep:])), by + 2))
    return parts


def _tool_line(entry: Entry, width: int, palette: Palette) -> list[Line]:
    mark, colour, word = _STATUS.get(entry.status, _STATUS["ok"])
    ink: Style = getattr(palette, colour)
    said = "" if entry.decision and entry.status == "denied" else entry.display.summary or word
    flags = [word for word in ("sandboxed", "untrusted") if entry.display[word]]
    notes = [span(f" · {one_line(str(note))}", palette.muted) for note in (said, *flags, entry.decision) if note]
    name = {"execute_command": "$", OWN_COMMAND: "! "}.get(entry.name, entry.name + " ")
    head = [Segment(f"{mark} ", ink), span(name.strip() if len(name) < 3 else name, palette.bold), Segment(" ")]
    subject = clip([span(entry.subject)], max(width // 2, width - width_of(head) - width_of(notes)))
    printed = name == "$" and entry.status == "ok" and said != "no output"
    if printed and (last := plain_output(entry.text[-300:]).strip().rpartition("\n")[2]):
        # A command's last line is often its verdict, which a pipe can hide from the exit status.
        notes.append(span(f" · {last.strip()}", palette.muted))
    call = [*head, *subject] if entry.subject else [head[0], span(entry.name, palette.bold)]
    return [Line(clip([*call, *notes], width))]


def _arguments(entry: Entry) -> list[Part]:
    try:
        values = dict(json.loads(entry.arguments))
    except (ValueError, TypeError):
        return []
    key, language = ("code", "python") if "code" in values else ("command", "bash")
    pieces = [(piece, language) for piece in chunks(str(values.pop(key)))] if key in values else []
    listed = (
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in values.items()
    )
    if values:
        pieces += [(piece, "") for piece in chunks("\n".join(listed))]
    return [Part(partial(code_lines, printable(piece), language), piece) for piece, language in pieces]


def _short_diff(diff: str, width: int, palette: Palette) -> list[Line]:
    total = diff.count("\n") - 3  # The two file names and the first hunk's header are not shown.
    lines = diff_parts("\n".join(line[:500] for line in diff.split("\n", 40)[:40]))[0].draw(width, palette)
    if len(lines) <= FOLDED_DIFF_LINES + 1 and total < 30:
        return lines
    more = f"… {count(max(total - FOLDED_DIFF_LINES, 1), 'more line')}"
    return [*lines[:FOLDED_DIFF_LINES], Line([Segment(more, palette.muted)])]


def _last_lines(lines: list[str], width: int, palette: Palette) -> list[Line]:
    if len(lines) == 1:
        return wrap(spans(lines[0][:600], palette.muted), width)
    return [Line(clip([span(line[: 4 * width].expandtabs(4), palette.muted)], width)) for line in lines]


_KINDS: dict[str, Callable[[Entry, bool], list[Part]]] = {
    "user": _message,
    "parent": _message,
    "runtime": _runtime,
    "reply": _folded_reply,
    "reasoning": _reasoning,
    "tool": _tool,
    "notice": _notice,
}
