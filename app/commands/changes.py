"""Reversing what the agents changed."""

from collections.abc import Sequence

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.conversations import ago
from bandstand.app.commands.documents import paragraph
from bandstand.app.commands.leaving import stop_or_keep
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.runtime.api.commands.changes import (
    ChangedFile,
    Changes,
    ListTurns,
    PreviewRedo,
    PreviewUndo,
    Redo,
    Undo,
)
from bandstand.runtime.api.commands.team import StopEveryone
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.code import diff_parts

PATHS_SHOWN = 20


async def undo(app: ChatApp, _: str) -> None:
    turns = {turn.id: turn for turn in await app.request(ListTurns())}
    if not turns:
        raise BandstandError("There is nothing to undo yet.")
    choices = [Choice(turn.id, one_line(turn.text), note=ago(turn.at)) for turn in reversed(turns.values())]

    def touched(choice: Choice) -> str:
        paths = turns[choice.value].paths
        return f"{count(len(paths), 'file')} changed from here on\n" + "\n".join(paths[:PATHS_SHOWN])

    picked = await app.dialog(Picker("Go back to before…", choices, verb="preview", preview=touched))
    if not picked or not await stop_or_keep(app, "undo", can_keep=False, stops_commands=False):
        return
    await app.request(StopEveryone())
    changes = await app.request(PreviewUndo(picked.value))
    if not (key := await _preview(app, changes)):
        return
    files = [] if key == "c" else await _spare_own_edits(app, changes.files)
    if files is not None:
        await app.request(Undo(picked.value, files, conversation=key != "f"))


async def redo(app: ChatApp, _: str) -> None:
    if app.view.busy:
        raise BandstandError("Agents are working. Stop them before /redo.")
    files = await _spare_own_edits(app, await app.request(PreviewRedo()))
    if files is not None:
        await app.request(Redo(files))


async def _preview(app: ChatApp, changes: Changes) -> str | None:
    """Show what an undo would do, and return the key with which the user chose what to restore."""
    if changes.files:
        parts = diff_parts(changes.diff, names=True)
        actions = {"enter": "restore both", "f": "files only", "c": "conversation only"}
    else:
        parts = paragraph("No files would be restored." if changes.background else "No files would change.", "muted")
        actions = {"enter": "restore the conversation"}
    notes = [_own_edits_warning(changes.files)]
    if changes.background:
        commands = one_line("; ".join(changes.background), 200)
        notes.append(f"Undo does not cover what these changed while they ran in the background: {commands}")
    if changes.head_moved:
        notes.append("Git's HEAD has moved since then. Commits are kept; only files are restored.")
    title = f"Undo: {count(len(changes.files), 'file')} would change"
    return await app.dialog(Pager(title, parts, text="\n".join(filter(None, notes)), actions=actions))


def _own_edits_warning(files: Sequence[ChangedFile]) -> str:
    names = [each.path for each in files if each.edited_since]
    return f"You have also edited: {one_line(', '.join(names), 300)} (or they may hold other work)" if names else ""


async def _spare_own_edits(app: ChatApp, files: list[ChangedFile]) -> list[ChangedFile] | None:
    """The files to restore, once the user has ruled on those that they edited. None if they back out."""
    if not _own_edits_warning(files):
        return files
    text = f"{_own_edits_warning(files)}. With n those files stay as they are, and the rest is restored."
    overwrite = await app.dialog(Confirm("Overwrite your own edits?", text, "overwrite", "keep mine"))
    if overwrite is None:
        return None
    return [each for each in files if overwrite or not each.edited_since]
