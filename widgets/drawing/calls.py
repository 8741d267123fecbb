"""What a tool call looks like: one row, with its diff, its output or its arguments beneath."""

import json
import re
from collections.abc import Sequence
from functools import partial

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.api.entries import arguments_of
from bandstand.runtime.api.view import OWN_COMMAND, Entry
from bandstand.runtime.base.text import count, one_line, plain_output, printable
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.code import code_lines, diff_parts, files_in
from bandstand.widgets.drawing.lines import Line, Part, chunks, clip, span, spans, width_of, wrap
from bandstand.widgets.drawing.parts import INDENT, answer_parts, as_object, indented, labelled_parts, text_parts
from bandstand.widgets.drawing.words import (
    COMMANDS,
    VERBS,
    Naming,
    has_failed,
    printed_lines,
    result_of,
    verb_and_subject,
)

# How many of its last lines of output a folded call shows.
LIVE_LINES = 5
FAILED_LINES = 3
OWN_COMMAND_LINES = 20
FOLDED_DIFF_LINES = 14
# Only this much of a folded diff is highlighted.
DRAWN_DIFF_LINES = 40
# However long its result is, a row keeps this many cells for what the call was about.
LEAST_SUBJECT = 18

_MARKS = {
    "pending": ("○", "muted"),
    "running": ("●", "accent"),
    "background": ("◐", "accent"),
    "ok": ("✓", "success"),
    "error": ("✗", "error"),
    "denied": ("⊘", "warning"),
    "skipped": ("–", "muted"),
    "interrupted": ("■", "warning"),
}
# These report on other work. That the report arrived says nothing of how that work went, so it earns no tick.
_REPORTS = ("wait_subagents", "list_subagents", "read_command_output")
# Each has what a run of them is said to do, while it goes on and afterwards, and the thing that is counted.
LOOKS = {
    "read_file": ("reading", "read", "file"),
    "grep": ("searching for", "searched for", "pattern"),
    "find": ("searching for", "searched for", "pattern"),
    "ls": ("listing", "listed", "folder"),
}
_LINE_COUNTS = re.compile(r"(\+[\d,]+) (−[\d,]+)")


def call_parts(entry: Entry, unfolded: bool, naming: Naming) -> list[Part]:
    by = INDENT + 2 if entry.nested else INDENT
    row = Part(lambda width, palette: [call_row(entry, naming, width, palette)], f"{entry.name} {entry.arguments}")
    below = _whole(entry) if unfolded else _glimpse(entry, naming)
    return [indented(row, by), *(indented(part, by + 2) for part in below)]


def call_row(entry: Entry, naming: Naming, width: int, palette: Palette, *, quiet: bool = False) -> Line:
    """The mark, the verb, the subject and the result. When they do not fit, the subject is cut before the result."""
    failed = has_failed(entry)
    mark, colour = _MARKS.get("error" if failed else entry.status, _MARKS["ok"])
    if entry.name in _REPORTS and entry.status == "ok":
        mark, colour = "↳", "muted"
    colour = "muted" if quiet and colour == "success" else colour
    verb, subject = verb_and_subject(entry, naming)
    head = [Segment(f"{mark} ", getattr(palette, colour)), span(verb, palette.muted if quiet else palette.bold)]
    result = _result(result_of(entry), palette.error if failed else palette.muted, palette)
    if entry.display.untrusted:
        result.append(span(" · untrusted", palette.muted))
    remarks = [
        "" if entry.status == "denied" else one_line(entry.decision),
        "sandboxed" if entry.display.sandboxed else "",
    ]
    aside = [span(f" · {remark}", palette.muted) for remark in remarks if remark and not quiet]
    room = width - width_of(head) - 1
    result = clip(result, room - min(cell_len(subject), LEAST_SUBJECT))
    room -= width_of(result)
    about = _fitted(subject, max(room - width_of(aside), min(room, width // 2)), is_command=entry.name in COMMANDS)
    if entry.display.sandboxed and cell_len(about) + width_of(aside) > room:
        aside = aside[:-1]  # The status line names the policy, so this remark is the first to go.
        about = _fitted(subject, max(room - width_of(aside), min(room, width // 2)), is_command=True)
    ink = palette.muted if quiet else None
    return Line(clip([*head, *([span(f" {about}", ink)] if about else []), *result, *aside], width))


def _result(text: str, ink: Style, palette: Palette) -> list[Segment]:
    if not text:
        return []
    dot = Segment(" · ", palette.muted)
    if not (counts := _LINE_COUNTS.search(text)):
        return [dot, span(text, ink)]
    before, after = text[: counts.start()], text[counts.end() :]
    added, removed = Segment(counts[1], palette.success), Segment(f" {counts[2]}", palette.error)
    return [dot, span(before, ink), added, removed, span(after, ink)]


def _fitted(subject: str, width: int, *, is_command: bool) -> str:
    """A path loses its first folders, since its end says the most. Anything else loses its end."""
    if cell_len(subject) > width and not is_command and " " not in subject and "://" not in subject:
        folders = subject.split("/")
        while len(folders) > 1 and cell_len(subject) > width:
            del folders[0]
            subject = "/".join(["…", *folders])
    return "".join(part.text for part in clip([span(subject)], width))


def looks_row(entries: Sequence[Entry], naming: Naming, opened: bool, width: int, palette: Palette) -> Line:
    """One row for a run of reads and searches."""
    calls = [entry for entry in entries if entry.kind == "tool"]
    busy = any(entry.status != "ok" for entry in calls)
    kinds: dict[tuple[str, str, str], dict[str, None]] = {}
    for entry in calls:
        kinds.setdefault(LOOKS[entry.name], {})[verb_and_subject(entry, naming)[1]] = None
    # One of a kind is named in the sentence, if that leaves the sentence whole.
    is_brief = sum(cell_len(f"{kind[0]} {next(iter(subjects))}, ") for kind, subjects in kinds.items()) < width - 2
    phrases, names = [], []
    for (now, then, noun), subjects in kinds.items():
        counted = len(subjects) > 1 or not is_brief
        phrases.append(f"{now if busy else then} {count(len(subjects), noun) if counted else next(iter(subjects))}")
        names += [each.rpartition("/")[2] if noun == "file" else each for each in subjects if counted]
    verb, _, rest = ", ".join(phrases).partition(" ")
    mark = Segment("● ", palette.accent) if busy else Segment("✓ ", palette.success)
    head = [Segment("▾ ", palette.muted) if opened else mark, span(verb.capitalize(), palette.bold), span(f" {rest}")]
    listed = [span(f" · {', '.join(names[:40])}", palette.muted)] if names and not opened else []
    return Line(clip([*head, *listed], width))


def _whole(entry: Entry) -> list[Part]:
    if diff := entry.display.diff:
        return diff_parts(diff, names=len(files_in(diff)) > 1)
    if entry.name in ("wait_subagents", "list_subagents") and (reports := report_parts(entry.text)):
        return reports
    output = plain_output(entry.text).strip("\n")
    if entry.name != "read_file" and entry.name not in COMMANDS and (values := as_object(output)):
        return [*_arguments(entry), *labelled_parts(values)]
    return _arguments(entry) + (text_parts(output, "muted", by=0, words=False) if output else [])


def _glimpse(entry: Entry, naming: Naming) -> list[Part]:
    if entry.nested:
        return []
    if diff := entry.display.diff:
        return [Part(partial(_short_diff, diff))]
    if entry.name == OWN_COMMAND:
        lines = printed_lines(entry)[-OWN_COMMAND_LINES:]
    elif entry.status == "running":
        lines = printed_lines(entry)[-LIVE_LINES:]
    elif not has_failed(entry):
        lines = []
    elif entry.name in (*COMMANDS, "run_code") or entry.name not in VERBS:
        lines = printed_lines(entry)[-FAILED_LINES:]
    else:
        # The first sentence gives the cause. What follows is advice to the model.
        lines = re.split(r"(?<=[.?])\s|\n", entry.text.strip()[:600], maxsplit=1)[:1]
    return [Part(partial(_last_lines, [naming.short(line) for line in lines]))] if lines else []


def _arguments(entry: Entry) -> list[Part]:
    values = arguments_of(entry)
    key, language = ("code", "python") if "code" in values else ("command", "bash")
    pieces = chunks(str(values.pop(key))) if key in values else []
    code = [Part(partial(code_lines, printable(piece), language), piece) for piece in pieces]
    return code + labelled_parts(values)


def report_parts(text: str) -> list[Part]:
    """What a parent was told of its subagents: each one's state, and its answer as Markdown."""
    parts: list[Part] = []
    # Each report is one line of JSON. The lines around them are for the model, and a long list is cut in the middle.
    for report in filter(None, (as_object(line.removesuffix(",")) for line in text.split("\n"))):
        name, status = str(report.get("name", "")), str(report.get("status", ""))
        said = next((report[key] for key in ("reason", "activity", "note") if key in report), "")
        parts.append(Part(partial(_report_heading, name, status, str(said)), f"{name} {status}", gap=bool(parts)))
        for key in ("answer", "answerPreview", "partialWork", "partialWorkPreview"):
            if answer := report.get(key):
                parts += answer_parts(answer if isinstance(answer, str | dict) else json.dumps(answer))
    return parts


def _report_heading(name: str, status: str, said: str, width: int, palette: Palette) -> list[Line]:
    ink = {"done": palette.success, "failed": palette.error}.get(status, palette.muted)
    return wrap([span(name, palette.bold), span(f"  {status}", ink), span(f"  {said}", palette.muted)], width)


def _short_diff(diff: str, width: int, palette: Palette) -> list[Line]:
    start = [line[:500] for line in diff.split("\n", DRAWN_DIFF_LINES)[:DRAWN_DIFF_LINES]]
    parts = diff_parts("\n".join(start), names=len(files_in(diff)) > 1)
    lines = [line for part in parts for line in part.draw(width, palette)]
    hidden = len(lines) - FOLDED_DIFF_LINES + max(0, diff.count("\n") - len(start))
    if hidden <= 1:
        return lines
    return [*lines[:FOLDED_DIFF_LINES], Line([Segment(f"… {count(hidden, 'more line')}", palette.muted)])]


def _last_lines(lines: list[str], width: int, palette: Palette) -> list[Line]:
    if len(lines) == 1:
        return wrap(spans(lines[0][:600], palette.muted), width)
    return [Line(clip([span(line[: 4 * width].expandtabs(4), palette.muted)], width)) for line in lines]
