"""Directing subagents, and looking at what they share."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from bandstand.app.commands.documents import paragraph
from bandstand.app.screens.dialogs import Confirm, Pager, Picker, Prompt
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.conversation import Conversation
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.session.session import Session
from bandstand.runtime.updates import State
from bandstand.runtime.view import AgentView
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.lines import Part

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp


def order(app: "ChatApp", verb: str, child: AgentView) -> None:
    """Carry out a key of the subagent list."""
    chat = app.chat

    def act(method: Callable[..., Future[Any]]) -> None:
        app.do(partial(method, agent=child.id))

    if verb == "select":
        chat.focus_on(chat.subagents)
    elif verb == "open":
        chat.view_agent(child)
        chat.action_focus_composer()
    elif verb == "message":
        app.spawn(_message(app, child))
    elif verb == "stop_all":
        app.spawn(stop_all(app, ""))
    elif verb == "pause_all":
        app.do(lambda conversation: conversation.call(_pause_or_resume_all))
    elif verb == "continue":
        if child.state not in (State.STOPPED, State.CUT_OFF, State.FAILED):
            raise BandstandError(f"{child.name} is {child.state}. Only one that ended early can be continued.")
        act(Conversation.carry_on)
    elif verb == "stop":
        act(Conversation.stop)
    elif child.state.ended:
        raise BandstandError(f"{child.name} is {child.state}, so there is nothing to pause.")
    else:
        app.do(lambda conversation: conversation.call(partial(_pause_or_resume, child.id)))


# The runtime decides which way a toggle goes: the screen's view of the state can be a moment old.
def _pause_or_resume(agent_id: str, session: Session) -> None:
    team = session.team
    agent = team.agents[agent_id]
    if agent.paused_by:
        team.resume(agent)
    elif above := next((each for each in agent.lineage() if each.paused_by), None):
        raise BandstandError(f"{agent.name} is paused with {above.name}. Resume that one.")
    else:
        team.pause(agent)


def _pause_or_resume_all(session: Session) -> None:
    team, live = session.team, session.team.live_children()
    going = [agent for agent in live if not any(each.paused_by for each in agent.lineage())]
    # Those in line first, so that none starts in the slot that another frees.
    for agent in sorted(going, key=lambda each: each.id in team.slots.holders) or live:
        (team.pause if going else team.resume)(agent)


async def _message(app: "ChatApp", child: AgentView) -> None:
    when = "It starts again to answer." if child.state.ended else "It reads this before its next step."
    if text := await app.dialog(Prompt(f"Message {child.name}", text=when)):
        app.chat.send(text, child)


async def stop_all(app: "ChatApp", _: str) -> None:
    if not (live := [agent for agent in app.view.subagents() if not agent.state.ended]):
        raise BandstandError("No subagent is working.")
    text = "Their work so far is kept, and each can be continued."
    if await app.dialog(Confirm(f"Stop {count(len(live), 'subagent')}?", text, "stop all")):
        await app.inside(_stop_children)


def _stop_children(session: Session) -> None:
    for child in session.team.lead.children:
        session.team.stop(child)


async def board(app: "ChatApp", _: str) -> None:
    if not app.view.board:
        raise BandstandError("The blackboard is empty. Agents post there what a sibling could use.")
    parts: list[Part] = []
    for post in app.view.board:
        byline = f"{post.number}  {post.author}  {time.strftime('%H:%M', time.localtime(post.at))}"
        parts += paragraph(
            byline + "  untrusted" * post.untrusted, "warning" if post.untrusted else "accent", gap=bool(parts)
        )
        parts += paragraph(post.text)
    pager = Pager(f"Blackboard: {count(len(app.view.board), 'post')}", parts)
    pager.scroller.top = None
    await app.dialog(pager)


async def jobs(app: "ChatApp", _: str) -> None:
    def running(session: Session) -> list[Choice]:
        return [
            Choice(job.id, one_line("; ".join(names)), note=f"{session.team.agents[job.owner].name}  {job.id}")
            for job in session.team.lead.bench.processes.jobs.values()
            if (names := job.still_running())
        ]

    if not (choices := await app.inside(running)):
        raise BandstandError("No command is running.")
    if picked := await app.dialog(Picker("Running commands", choices, verb="stop")):
        await app.inside(lambda session: session.team.lead.bench.processes.jobs[picked.value].terminate())
        app.notify(f"Stopped {picked.value}.")
