"""The tools that read and change files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import FactsChanged
from bandstand.runtime.base.decoding import is_binary, to_text
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.files import read_start
from bandstand.runtime.base.media import MediaFile, read_media
from bandstand.runtime.base.text import count
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.tools.arguments import wrong_call
from bandstand.runtime.tools.changing import changing
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.documents import is_pdf, pdf_text
from bandstand.runtime.tools.folding import folded
from bandstand.runtime.tools.paths import located, no_such_file, spelled_out
from bandstand.runtime.tools.replacing import Edited, replaced
from bandstand.runtime.tools.seen import Reading, version_of
from bandstand.runtime.tools.tool import Action, tool
from bandstand.runtime.workspace.boundary import real_paths

MAX_READ_BYTES = 50_000_000
MAX_LISTED = 1000
MAX_EDITS = 200
# Characters kept free in a result: for the notes at its end, and for each line's number, tab and line break.
_ROOM_FOR_NOTES = 300
_ROOM_FOR_LINE_NUMBER = 7
# As long as the words with which a note on folded base64 says how to read it.
_WAY_BACK = " " * 60

Count = Annotated[int, Field(ge=0)]


def reading(context: ToolContext, path: str, action: str, perform: Callable[[Path], object]) -> Action:
    """An action on the place that `path` leads to, which is what the policy judges."""
    named = located(context.bench, path)
    paths = real_paths(named)

    def checked() -> object:
        if real_paths(named) != paths:
            raise ToolError(f"{path} leads somewhere else than when this call was prepared. Call it again.")
        if not os.path.lexists(paths[0]):
            raise ToolError(no_such_file(context.bench, paths[0]))
        return perform(paths[0])

    return Action(Intent(Risk.READ, action, context.bench.show(paths[0]), reads=paths), checked)


@tool(Risk.READ)
def read_file(context: ToolContext, path: str, offset: Count = 0, limit: Count = 0) -> Action:
    """Read a text file, PDF or picture. The number and tab before each line are not in the file.

    Args:
        offset: The first line, from 1.
        limit: How many lines.
    """

    def perform(real: Path) -> ToolResult:
        # A command needs the true name, where the model gave one that only looks like it.
        is_as_typed = os.path.lexists(context.bench.locate(path))
        true_name = "" if is_as_typed else f"[The file's exact name is {spelled_out(context.bench.show(real))}]"
        if real.is_dir():
            raise ToolError(f"{path} is a folder. List it with ls.")
        if media := read_media(real):
            return _picture(context, media, true_name)
        data = read_start(real, MAX_READ_BYTES + 1)
        text, note = _text_of(data, real)
        lines = text.removesuffix("\n").split("\n") if text else []
        first = max(offset, 1)
        if first > max(len(lines), 1):
            raise ToolError(f"The file has only {count(len(lines), 'line')}.")
        end = first - 1 + limit if limit else None
        wanted = lines[first - 1 : end]
        shown: list[str] = []
        room = context.limit - _ROOM_FOR_NOTES
        for number, line in enumerate(wanted, first):
            room -= len(folded(line, lambda offset: _WAY_BACK)) + _ROOM_FOR_LINE_NUMBER
            if room < 0 and shown:
                break
            shown.append(f"{number}\t" + line.removesuffix("\r"))
        last = first + len(shown) - 1
        summary = count(len(lines), "line") if len(shown) == len(lines) else f"lines {first}–{last} of {len(lines):,}"
        more = f"[{summary}; read on with offset={last + 1}]" if last < len(lines) else ""
        bench, value = context.bench, None
        read = Reading(str(bench.boundary.in_project(real)), version_of(data), first - 1, last, len(lines))
        if context.from_code:
            # Code gets every line that it asked for, and gets them at once.
            bench.seen.add_reading(bench.agent, read._replace(end=read.start + len(wanted)))
            bench.seen.deliver(bench.agent)
            value = text if len(wanted) == len(lines) else "\n".join(wanted)
        else:
            bench.seen.add_reading(bench.agent, read)
        text = "\n".join(filter(None, [*shown, more, note, true_name])) or "(empty file)"
        return ToolResult(text, display=Display(summary=summary), value=value)

    return reading(context, path, "read a file", perform)


def _picture(context: ToolContext, media: MediaFile, note: str) -> ToolResult:
    """The picture itself for a model that can see; otherwise the way to have it examined."""
    why = "Code cannot read media" if context.from_code else media.why_not_shown(context.run.config.llm.info.vision)
    if not why:
        text = f"The picture follows. {note}".rstrip()
        return ToolResult(text, display=Display(summary=media.type), images=(media.url,))
    if any(schema["function"]["name"] == "analyze_media" for schema in context.run.tool_schemas):
        raise ToolError(f"This is {media.type}. {why}: use analyze_media.")
    raise ToolError(f'This is {media.type}. {why}: the user can bind an "analyze:{media.kind}" companion.')


def read_text(path: Path) -> tuple[str, str]:
    """A file's text, and a note on anything that is amiss with it."""
    return _text_of(read_start(path, MAX_READ_BYTES + 1), path)


def _text_of(data: bytes, path: Path) -> tuple[str, str]:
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
    """List a folder."""

    def perform(real: Path) -> ToolResult:
        with os.scandir(real) as entries:
            names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries)
        more = [f"[{len(names) - MAX_LISTED:,} more; narrow it with find]"] if len(names) > MAX_LISTED else []
        text = "\n".join([*names[:MAX_LISTED], *more]) or "(empty folder)"
        return ToolResult(text, display=Display(summary=count(len(names), "entry", "entries")), value=names)

    return reading(context, path, "list a folder", perform)


@tool(Risk.READ, parallel=False)
def cd(context: ToolContext, path: str) -> Action:
    """Change your current folder, for later calls."""

    async def enter(real: Path) -> str:
        if not real.is_dir():
            raise ToolError(f"{path} is not a folder.")
        context.bench.folder = real
        known_as = context.bench.boundary.in_project(real)
        context.bench.publish(FactsChanged(context.bench.agent, dict(Facts(folder=str(known_as)))))
        return f"Now in {context.bench.workspace.sandbox.inside(real)}"

    return reading(context, path, "enter a folder", enter)


@tool(Risk.WRITE)
def write_file(context: ToolContext, path: str, content: str) -> Action:
    """Create a file, with its folders, or replace all of one."""
    return changing(context, lambda draft: draft.write(path, content))


# One of several edits. It has no docstring, because that would be sent to the model in the tool's schema.
class Edit(BaseModel, defer_build=True, extra="forbid", coerce_numbers_to_str=True):
    old: str
    new: str
    replace_all: SkipJsonSchema[bool] = False


@tool(Risk.WRITE)
def edit_file(
    context: ToolContext,
    path: str,
    old: str = "",
    new: str | None = None,
    replace_all: bool = False,
    edits: Annotated[list[Edit], Field(max_length=MAX_EDITS)] | None = None,
) -> Action:
    """Replace exact text in a file.

    Args:
        old: Text that occurs once.
        edits: In place of old and new: several, made in order, all or none.
    """
    edits = [edit for edit in edits or () if edit.old or edit.new]  # Some models fill in every argument.
    if edits and (old or new):
        raise ToolError("Nothing ran: give either `old` and `new`, or `edits`, with every change in that list.")
    if not edits and new is None:
        missing = "new" if old else "old, new"
        raise wrong_call("edit_file", edit_file.parameters, [f"missing: {missing}"], ("old", "new"))
    wanted = edits or [Edit(old=old, new=new or "")]

    def change(text: str) -> Edited:
        notes = []
        for number, edit in enumerate(wanted, 1):
            which = f"Edit {number} of {len(wanted)}" if len(wanted) > 1 else ""
            try:
                text, said = replaced(text, edit.old, edit.new, replace_all=replace_all or edit.replace_all)
            except ToolError as error:
                counted = " Lines are as the earlier edits would leave them." if number > 1 else ""
                raise ToolError(
                    f"{which} failed, so none was made.{counted} {error}" if which else str(error)
                ) from None
            notes += [f"{which}: {note}" if which else note for note in said]
        return Edited(text, notes)

    return changing(context, lambda draft: draft.edit(path, change))
