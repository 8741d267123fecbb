"""The tools that read and change files."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import FactsChanged
from bandstand.runtime.base.decoding import is_binary, to_text
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.files import read_start, write_whole
from bandstand.runtime.base.media import MediaFile, read_media
from bandstand.runtime.base.text import count
from bandstand.runtime.base.unified_diff import diff_summary, unified_diff
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.documents import is_pdf, pdf_text
from bandstand.runtime.tools.textfile import MAX_EDITED_BYTES, TextFile, current_bytes
from bandstand.runtime.tools.tool import Action, tool
from bandstand.runtime.workspace.boundary import real_paths

MAX_READ_BYTES = 50_000_000
MAX_LISTED = 1000
# Characters kept free in a result: for the notes at its end, and for each line's number, tab and line break.
_ROOM_FOR_NOTES = 300
_ROOM_FOR_LINE_NUMBER = 7

Count = Annotated[int, Field(ge=0)]

# Checking that a file is unchanged and replacing it must be one step, whichever agent does it.
_writing = threading.Lock()


def reading(context: ToolContext, path: str, action: str, perform: Callable[[Path], object]) -> Action:
    """An action on the place that `path` leads to, which is what the policy judges."""
    named = context.bench.locate(path)
    paths = real_paths(named)

    def checked() -> object:
        if real_paths(named) != paths:
            raise ToolError(f"{path} leads somewhere else than when this call was prepared. Call it again.")
        return perform(paths[0])

    return Action(Intent(Risk.READ, action, context.bench.show(paths[0]), reads=paths), checked)


@tool(Risk.READ)
def read_file(context: ToolContext, path: str, offset: Count = 0, limit: Count = 0) -> Action:
    """Read a text file, PDF or picture. Each line comes after its number and a tab, which are not part of the file.

    Args:
        offset: The first line to read, from 1.
        limit: How many lines; as many as fit by default.
    """

    def perform(real: Path) -> ToolResult:
        if media := read_media(real):
            return _picture(context, media)
        text, note = read_text(real)
        lines = text.removesuffix("\n").split("\n") if text else []
        first = max(offset, 1)
        if first > max(len(lines), 1):
            raise ToolError(f"The file has only {count(len(lines), 'line')}.")
        end = first - 1 + limit if limit else None
        wanted = lines[first - 1 : end]
        shown: list[str] = []
        room = context.limit - _ROOM_FOR_NOTES
        for number, line in enumerate(wanted, first):
            room -= len(line) + _ROOM_FOR_LINE_NUMBER
            if room < 0 and shown:
                break
            shown.append(f"{number}\t" + line.removesuffix("\r"))
        last = first + len(shown) - 1
        summary = count(len(lines), "line") if len(shown) == len(lines) else f"lines {first}–{last} of {len(lines):,}"
        more = f"[{summary}; read on with offset={last + 1}]" if last < len(lines) else ""
        value = None
        if context.from_code:
            value = text if len(wanted) == len(lines) else "\n".join(wanted)
        text = "\n".join(filter(None, [*shown, more, note])) or "(empty file)"
        return ToolResult(text, display=Display(summary=summary), value=value)

    return reading(context, path, "read a file", perform)


def _picture(context: ToolContext, media: MediaFile) -> ToolResult:
    """The picture itself for a model that can see; otherwise the way to have it examined."""
    why = "Code cannot read media" if context.from_code else media.why_not_shown(context.run.config.llm.info.vision)
    if not why:
        return ToolResult("The picture follows.", display=Display(summary=media.type), images=(media.url,))
    if any(schema["function"]["name"] == "analyze_media" for schema in context.run.tool_schemas):
        raise ToolError(f"This is {media.type}. {why}: use analyze_media.")
    raise ToolError(f'This is {media.type}. {why}: the user can bind an "analyze:{media.kind}" companion.')


def read_text(path: Path) -> tuple[str, str]:
    """A file's text, and a note on anything that is amiss with it."""
    data = read_start(path, MAX_READ_BYTES + 1)
    if is_pdf(data):
        if len(data) > MAX_READ_BYTES:
            raise ToolError("The PDF is over the limit of 50 MB. Convert it with a command.")
        return pdf_text(data)
    note = "[Only the first 50 MB can be read; use a command for the rest.]" if len(data) > MAX_READ_BYTES else ""
    if is_binary(data):
        raise ToolError(f"This is a binary file of {path.stat().st_size:,} bytes, and cannot be read as text.")
    # A model that is shown guessed letters would write them back, so it sees the bytes themselves.
    text = to_text(data, "backslashreplace")
    if not note and "\\x" in text and text != to_text(data, "ignore"):
        note = "[The file is not UTF-8; the bytes that do not fit are shown as \\xNN.]"
    return text, note


@tool(Risk.READ)
def ls(context: ToolContext, path: str = ".") -> Action:
    """List a folder. Folders end in a slash."""

    def perform(real: Path) -> ToolResult:
        with os.scandir(real) as entries:
            names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries)
        more = [f"[{len(names) - MAX_LISTED:,} more; narrow it with find]"] if len(names) > MAX_LISTED else []
        text = "\n".join([*names[:MAX_LISTED], *more]) or "(empty folder)"
        return ToolResult(text, display=Display(summary=count(len(names), "entry", "entries")), value=names)

    return reading(context, path, "list a folder", perform)


@tool(Risk.READ, parallel=False)
def cd(context: ToolContext, path: str) -> Action:
    """Change your current folder, for all later calls."""

    async def enter(real: Path) -> str:
        if not real.is_dir():
            raise ToolError(f"{path} is not a folder.")
        context.bench.folder = real
        context.bench.publish(FactsChanged(context.bench.agent, dict(Facts(folder=str(real)))))
        return f"Now in {context.bench.workspace.sandbox.inside(real)}"

    return reading(context, path, "enter a folder", enter)


@tool(Risk.WRITE)
def write_file(context: ToolContext, path: str, content: str) -> Action:
    """Create a file, with its folders, or replace all of one. For part of a file use edit_file."""
    return _changing(context, path, lambda file: file.rewritten(content), must_exist=False)


@tool(Risk.WRITE)
def edit_file(context: ToolContext, path: str, old: str, new: str, replace_all: bool = False) -> Action:
    """Replace exact text in a file.

    Args:
        old: Text that occurs once in the file, white space included, without line numbers.
        replace_all: Replace every occurrence.
    """
    return _changing(context, path, lambda file: file.edited(old, new, replace_all=replace_all), must_exist=True)


def _changing(context: ToolContext, path: str, change: Callable[[TextFile], str], *, must_exist: bool) -> Action:
    """Work out a change and its diff without writing. The action writes only if the file is still the same."""
    named = context.bench.locate(path, creating=not must_exist)
    paths = real_paths(named)
    real, shown = paths[0], context.bench.show(paths[0])
    try:
        before = current_bytes(real)
        if before is None and must_exist:
            raise ToolError(f"{shown} does not exist. Create it with write_file.")
        if before is not None and not os.access(real, os.W_OK):
            raise ToolError(f"{shown} is read-only.")
        file = TextFile.of(before or b"")
        text = change(file)
        after = file.encode(text)
        if len(after) > MAX_EDITED_BYTES:
            raise ToolError("The new content is larger than the limit of 10 MB.")
    except (ToolError, OSError) as error:
        # Even the error tells something of the file's content, so it is judged as a read.
        return Action.failing(Intent(Risk.READ, "read a file", shown, reads=paths), error)
    diff = unified_diff(file.text, text, shown)

    def perform() -> ToolResult:
        with _writing, context.bench.workspace.sandbox.approved_write(real, after):
            if real_paths(named) != paths or current_bytes(real) != before:
                raise ToolError(f"{shown} changed after this call was prepared, so nothing was written. Read it again.")
            write_whole(real, after)
        summary = diff_summary(diff)
        text = f"{'Created' if before is None else 'Changed'} {shown} ({summary})."
        return ToolResult(text, display=Display(summary=summary, diff=diff))

    action = "create a file" if before is None else "edit a file"
    return Action(Intent(Risk.WRITE, action, shown, writes=paths, diff=diff), perform)
