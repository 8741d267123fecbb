"""Leaving a conversation, with or without the work in hand."""

import asyncio
from contextlib import suppress
from typing import Literal

from bandstand.app.chat_app import ChatApp
from bandstand.app.opening import Opening
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.live import StopOrKeep
from bandstand.runtime.api.commands.choices import GetOptions
from bandstand.runtime.api.commands.live import Detach
from bandstand.runtime.api.view import OWN_COMMAND, ConversationView
from bandstand.runtime.base.text import count

NAMES_SHOWN = 8
CATCH_UP_SECONDS = 2


async def detach(app: ChatApp, _: str) -> None:
    await keep_going(app, None)


async def keep_going(app: ChatApp, onward: Opening | None) -> None:
    """Leave the work to go on in the background. The runtime then lets this screen go, which closes it."""
    app.onward = onward
    try:
        await app.request(Detach())
    except Exception:
        app.onward = None
        raise


async def stop_or_keep(
    app: ChatApp, action: str, *, can_keep: bool = True, stops_commands: bool = True
) -> Literal["stop", "keep"] | None:
    """Say what an action would stop or put at risk, and let the user keep the work going, or back out with None."""
    can_keep = can_keep and not app.target.is_tour
    what_stops = _what_stops if stops_commands else _agents_that_stop
    if what_stops(app.view, with_lead=can_keep):
        # The view can be a moment old, and the work may just have ended. Any reply brings it up to date.
        with suppress(TimeoutError):
            await asyncio.wait_for(app.request(GetOptions()), CATCH_UP_SECONDS)
    warnings = []
    if stops := what_stops(app.view, with_lead=can_keep):
        warnings.append(stops)
    if problem := app.view.status.unsaved:
        warnings.append(
            f"The latest messages are not saved ({problem}). Bandstand keeps trying, but quitting loses them."
        )
    if not warnings:
        return "stop"
    title, text = f"{action.capitalize()}?", " ".join(warnings)
    if stops and can_keep:
        return await app.dialog(StopOrKeep(title, text, f"stop and {action}"))
    yes = f"stop them and {action}" if stops else f"{action} anyway"
    return "stop" if await app.dialog(Confirm(title, text, yes)) else None


def _what_stops(view: ConversationView, *, with_lead: bool) -> str:
    agents = _agents_that_stop(view, with_lead=with_lead)
    own = [call for call in view.lead.open_calls.values() if call.name == OWN_COMMAND and call.status == "running"]
    if not (number := len(own) + len(view.status.background)):
        return agents
    commands = f"{count(number, 'command that is', 'commands that are')} still running"
    return f"{agents} It also stops {commands}." if agents else f"This stops {commands}."


def _agents_that_stop(view: ConversationView, *, with_lead: bool) -> str:
    if live := [agent.name for agent in view.subagents() if not agent.state.ended]:
        names = ", ".join(live[:NAMES_SHOWN])
        if len(live) > NAMES_SHOWN:
            names += " and more"
        return f"This stops {count(len(live), 'subagent')}: {names}. Their transcripts are kept."
    if with_lead and not view.lead.state.ended:
        return "This stops the agent, which is at work. Its transcript is kept."
    return ""
