"""Directing subagents, and looking at what they share."""

import time

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import paragraph
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.app.screens.prompt import Prompt
from bandstand.runtime.api.commands.team import (
    CarryOn,
    ListJobs,
    Stop,
    StopJob,
    StopSubagents,
    TogglePause,
    TogglePauseAll,
)
from bandstand.runtime.api.updates import State
from bandstand.runtime.api.view import AgentView
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.lines import Part


def order(app: ChatApp, verb: str, child: AgentView) -> None:
    """Carry out a key of the subagent list."""
    chat = app.chat

    if verb == "select":
        chat.focus_on(chat.team.roster)
    elif verb == "open":
        chat.view_agent(child)
        chat.action_focus_composer()
    elif verb == "changes":
        app.run_typed(f"/diff {child.name}")
    elif verb == "message":
        app.spawn(_message(app, child))
    elif verb == "stop_all":
        app.spawn(stop_all(app, ""))
    elif verb == "pause_all":
        app.do(TogglePauseAll())
    elif verb == "continue":
        if child.state not in (State.STOPPED, State.CUT_OFF, State.FAILED):
            raise BandstandError(f"{child.name} is {child.state}. Only one that ended early can be continued.")
        app.do(CarryOn(child.id))
    elif verb == "stop":
        app.do(Stop(child.id))
    elif child.state.ended:
        raise BandstandError(f"{child.name} is {child.state}, so there is nothing to pause.")
    else:
        app.do(TogglePause(child.id))


async def _message(app: ChatApp, child: AgentView) -> None:
    when = "It starts again to answer." if child.state.ended else "It reads this before its next step."
    if text := await app.dialog(Prompt(f"Message {child.name}", text=when)):
        app.chat.send(text, child)


async def overview(app: ChatApp, _: str) -> None:
    await app.chat.action_overview()


async def stop_all(app: ChatApp, _: str) -> None:
    if not (live := [agent for agent in app.view.subagents() if not agent.state.ended]):
        raise BandstandError("No subagent is working.")
    text = "Their work so far is kept, and each can be continued."
    if await app.dialog(Confirm(f"Stop {count(len(live), 'subagent')}?", text, "stop all")):
        await app.request(StopSubagents())


async def board(app: ChatApp, _: str) -> None:
    if not app.view.board:
        raise BandstandError("The blackboard is empty. Agents post there what a sibling could use.")
    parts: list[Part] = []
    for post in app.view.board:
        byline = f"{post.number}  {post.author}  {time.strftime('%H:%M', time.localtime(post.at))}"
        if post.untrusted:
            byline += "  untrusted"
        parts += paragraph(byline, "warning" if post.untrusted else "accent", gap=bool(parts))
        parts += paragraph(post.text)
    pager = Pager(f"Blackboard: {count(len(app.view.board), 'post')}", parts)
    pager.scroller.top = None  # It opens at the end, where the newest posts are.
    await app.dialog(pager)


async def jobs(app: ChatApp, _: str) -> None:
    running = await app.request(ListJobs())
    choices = [Choice(job.id, one_line("; ".join(job.processes)), note=f"{job.owner}  {job.id}") for job in running]
    if not choices:
        raise BandstandError("No command is running.")
    if picked := await app.dialog(Picker("Running commands", choices, verb="stop")):
        await app.request(StopJob(picked.value))
        app.notify(f"Stopped {picked.value}.")
