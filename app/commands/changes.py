"""Seeing and reversing what the agents changed."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bandstand.app.commands.conversations import ago, may_stop_work
from bandstand.app.commands.documents import paragraph
from bandstand.app.screens.dialogs import Confirm, Pager, Picker
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.session.session import Session
from bandstand.runtime.session.undo import Restoration, Timeline
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.code import diff_parts

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp


async def _settled(session: Session) -> Timeline:
    await session.checkpoints.settled()
    return session.timeline


async def _stopped(session: Session) -> Timeline:
    await session.team.stop_all()
    return await _settled(session)


async def diff(app: "ChatApp", _: str) -> None:
    timeline = await app.inside(_settled)
    if not (plan := await asyncio.to_thread(timeline.plan, None)):
        raise BandstandError("The agents have changed no files in this conversation.")
    text = await asyncio.to_thread(timeline.diff, plan, backwards=False)
    await app.dialog(Pager(f"{count(len(plan), 'file')} changed", diff_parts(text, names=True), text=_edited(plan)))


async def undo(app: "ChatApp", _: str) -> None:
    timeline = await app.inside(_settled)
    if not (turns := list(timeline.turns)):
        raise BandstandError("There is nothing to undo yet.")
    choices = [Choice(turn.prompt_id, one_line(turn.text), note=ago(turn.at)) for turn in reversed(turns)]

    def touched(choice: Choice) -> str:
        paths = list(timeline.changes_since(choice.value))
        return f"{count(len(paths), 'file')} changed from here on\n" + "\n".join(paths[:20])

    picked = await app.dialog(Picker("Go back to before…", choices, verb="preview", preview=touched))
    if not picked or not await may_stop_work(app, "undo"):
        return
    await app.inside(_stopped)
    plan = await asyncio.to_thread(timeline.plan, picked.value)
    actions = (
        {"enter": "restore both", "f": "files only", "c": "conversation only"}
        if plan
        else {"enter": "restore the conversation"}
    )
    began = next(turn.at for turn in turns if turn.prompt_id == picked.value)
    if not (key := await _preview(app, timeline, plan, began, actions)):
        return
    if (kept := [] if key == "c" else await _spare_own_edits(app, plan)) is not None:
        await app.inside(lambda session: timeline.undo(picked.value, kept, conversation=key != "f"))
        await app.inside(Session.warm_up)


async def redo(app: "ChatApp", _: str) -> None:
    if app.view.busy:
        raise BandstandError("Agents are working. Stop them before /redo.")
    timeline = await app.inside(_settled)
    if (plan := await _spare_own_edits(app, await asyncio.to_thread(timeline.redo_plan))) is not None:
        await app.inside(lambda session: timeline.redo(plan))
        await app.inside(Session.warm_up)


async def _preview(
    app: "ChatApp", timeline: Timeline, plan: list[Restoration], since: float, actions: dict[str, str]
) -> str | None:
    text = await asyncio.to_thread(timeline.diff, plan, backwards=True)
    parts = diff_parts(text, names=True) if plan else paragraph("No files would change.", "muted")
    moves = timeline.store.workspace / ".git" / "logs" / "HEAD"
    moved = moves.is_file() and moves.stat().st_mtime > since
    notes = [_edited(plan), "Git's HEAD has moved since then. Commits are kept; only files are restored." * moved]
    title = f"Undo: {count(len(plan), 'file')} would change"
    return await app.dialog(Pager(title, parts, text="\n".join(filter(None, notes)), actions=actions))


def _edited(plan: Sequence[Restoration]) -> str:
    names = [each.path for each in plan if each.edited_since]
    return f"You have also edited: {one_line(', '.join(names), 300)}" if names else ""


async def _spare_own_edits(app: "ChatApp", plan: list[Restoration]) -> list[Restoration] | None:
    """The part of the plan to carry out, once the user has ruled on files that they edited. None backs out."""
    if not _edited(plan):
        return plan
    text = f"{_edited(plan)}. With n those files stay as they are, and the rest is restored."
    overwrite = await app.dialog(Confirm("Overwrite your own edits?", text, "overwrite", "keep mine"))
    return None if overwrite is None else [each for each in plan if overwrite or not each.edited_since]
