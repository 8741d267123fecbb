"""Starting, finding, copying and leaving conversations."""

import asyncio
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from bandstand.app import desktop
from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.leaving import keep_going, stop_or_keep
from bandstand.app.opening import Opening
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.live import ForkOrTakeOver, state_words
from bandstand.app.screens.picker import Picker
from bandstand.app.screens.prompt import Prompt
from bandstand.runtime.api.client import Target
from bandstand.runtime.api.commands.conversations import (
    CopyConversation,
    DeleteConversation,
    Export,
    Fork,
    ListConversations,
    Rename,
    Summary,
)
from bandstand.runtime.api.commands.live import ListLive, LiveConversation
from bandstand.runtime.api.commands.team import StopEveryone
from bandstand.runtime.api.commands.turns import Retry
from bandstand.runtime.base.files import write_whole
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import count
from bandstand.runtime.exceptions import BandstandError, ConversationLockedError
from bandstand.widgets.agent_list import cost_text
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.blocks import code_blocks


async def may_stop_work(app: ChatApp, action: str) -> bool:
    """For an action that cannot keep the work going: say what it would stop, and let the user back out."""
    return bool(await stop_or_keep(app, action, can_keep=False))


async def leave(app: ChatApp, _: str) -> None:
    match await stop_or_keep(app, "quit"):
        case "stop":
            app.leave()
        case "keep":
            await keep_going(app, None)


async def new(app: ChatApp, _: str) -> None:
    await _switch(app, None, "start anew")


async def _switch(app: ChatApp, conversation_id: str | None, action: str) -> None:
    match await stop_or_keep(app, action):
        case "stop":
            await app.open(conversation_id)
        case "keep":
            await keep_going(app, Opening(await app.target_for(conversation_id), if_taken="ask"))


async def retry(app: ChatApp, _: str) -> None:
    await app.request(Retry())


async def rename(app: ChatApp, title: str) -> None:
    if chosen := title or await app.dialog(Prompt("Title", value=app.view.lead.facts.title)):
        await app.request(Rename(chosen))


async def fork(app: ChatApp, _: str) -> None:
    if await may_stop_work(app, "fork"):
        await app.request(StopEveryone())
        await _open_fork(app, await app.request(Fork()))


async def _open_fork(app: ChatApp, copy_id: str) -> None:
    await app.open(copy_id)
    title = f"{app.view.lead.facts.get('title', '')} (fork)"
    await app.request(Rename(title))
    app.notify("This is the fork. /resume has the original, as it was.")


async def resume(app: ChatApp, query: str) -> None:
    here = str(app.launched.folder)
    while True:
        found = {each.id: each for each in await app.request(ListConversations())}
        found.pop(app.view.status.conversation, None)
        if not found:
            raise BandstandError("There are no earlier conversations yet.")
        live = {each.id: each for each in await app.request(ListLive())}
        in_order = sorted(found.values(), key=partial(_rank, live, here))
        choices = [_choice(each, live.get(each.id), here) for each in in_order]
        picker = Picker("Resume", choices, query=query, verb="open", other="delete", preview=partial(_preview, found))
        if not (picked := await app.dialog(picker)):
            return
        if not picked.other:
            break
        if await app.dialog(Confirm("Delete for good?", _what_deleting_loses(found[picked.value]), "delete")):
            await app.request(DeleteConversation(picked.value))
    if picked.value in live:
        await _go_to_live(app, live[picked.value])
        return
    try:
        await _switch(app, picked.value, "switch")
    except ConversationLockedError:
        await _offer_fork(app, picked.value)


def _what_deleting_loses(summary: Summary) -> str:
    if not summary.unmerged:
        return summary.title
    copies = count(summary.unmerged, "private copy", "private copies")
    return f"{summary.title}\nThis also deletes the work in {copies}, which is not merged."


async def _go_to_live(app: ChatApp, live: LiveConversation) -> None:
    """Attach to it. This process's own conversation is stopped, or kept going."""
    onward = Opening(Target(app.home, Path(live.folder), id=live.id), if_taken="ask")
    if live.problem:
        await _offer_fork(app, live.id, f"{live.problem} ")
        return
    if live.attached:
        if not (way := await app.dialog(ForkOrTakeOver())):
            return
        if way == "fork":
            await _fork_of(app, live.id)
            return
        onward = replace(onward, if_taken="take over")
    match await stop_or_keep(app, "switch"):
        case "stop":
            app.onward = onward
            app.leave()
        case "keep":
            await keep_going(app, onward)


async def _offer_fork(app: ChatApp, conversation_id: str, why: str = "") -> None:
    text = f"Another Bandstand has it open, and only one may write to it. {why}".strip()
    if await app.dialog(Confirm("Open a fork of it?", text, "fork")):
        await _fork_of(app, conversation_id)


async def _fork_of(app: ChatApp, conversation_id: str) -> None:
    if await may_stop_work(app, "switch"):
        await _open_fork(app, await app.request(CopyConversation(conversation_id)))


def _rank(live: dict[str, LiveConversation], here: str, summary: Summary) -> tuple[bool, ...]:
    """Those that need the user come first, then the other live ones, then those of this folder."""
    needs_user = summary.id in live and live[summary.id].state == "needs you"
    return not needs_user, summary.id not in live, summary.folder != here


def _choice(summary: Summary, live: LiveConversation | None, here: str) -> Choice:
    elsewhere = "" if summary.folder == here else f"{summary.folder.rpartition('/')[2]}  "
    cost = cost_text(summary.cost or 0.0, unpriced=summary.cost is None, estimated=summary.cost_is_estimate)
    when = f"● {state_words(live)}" if live else ago(summary.updated)
    unmerged = "not merged  " if summary.unmerged else ""
    note = f"{unmerged}{elsewhere}{when:>8}  {cost:>8}"
    keywords = f"{summary.id} {summary.folder} {summary.last_prompt} {summary.last_reply}"
    return Choice(summary.id, summary.title or summary.id, note=note, keywords=keywords)


def _preview(found: dict[str, Summary], choice: Choice) -> str:
    summary = found[choice.value]
    facts = f"{short_path(Path(summary.folder))} · {count(summary.messages, 'message')} · {summary.id}"
    return f"{facts}\n› {summary.last_prompt[:180]}\n{summary.last_reply}"


def ago(moment: float) -> str:
    seconds = time.time() - moment
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{int(seconds // size)} {unit} ago"
    return "just now"


async def export(app: ChatApp, name: str) -> None:
    if not app.view.lead.entries:
        raise BandstandError("There is nothing to export yet.")
    stem = "".join(each if each.isalnum() else "-" for each in app.view.status.conversation)[:60]
    try:
        path = app.target.folder / Path(name or f"bandstand-{stem}.md").expanduser()
    except RuntimeError:
        user = name[1:].partition("/")[0]
        raise BandstandError(f'There is no user "{user}". Write ~/ for your home folder, or ./~ for a name.') from None
    if os.path.exists(path) and not await app.dialog(Confirm("Replace the file?", short_path(path), "replace")):
        return
    text = await app.request(Export("atif" if path.suffix.lower() == ".json" else "markdown"))
    try:
        await asyncio.to_thread(write_whole, path, text.encode())
    except OSError as error:
        raise BandstandError(f"Cannot write {short_path(path)}: {error.strerror}.") from error
    app.notify(f"Wrote {short_path(path, app.target.folder)}.")


async def copy(app: ChatApp, what: str) -> None:
    replies = (entry.text for entry in reversed(app.chat.agent.entries) if entry.kind == "reply")
    texts = (blocks[-1] for reply in replies if (blocks := code_blocks(reply))) if what else replies
    if not (text := next(texts, None)):
        raise BandstandError(f"There is no {'code block' if what else 'reply'} to copy yet.")
    await desktop.copy(app, text, "the last code block" if what else "the last reply")
