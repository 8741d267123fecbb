"""The model's window."""

from typing import TYPE_CHECKING

from bandstand.app.commands.documents import bars, heading, pairs, paragraph
from bandstand.app.screens.dialogs import Pager
from bandstand.runtime.base.text import short_number
from bandstand.runtime.session.inspection import context_report
from bandstand.runtime.session.reporting import COMPACT_AT

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp


async def compact(app: "ChatApp", focus: str) -> None:
    await app.ask(lambda conversation: conversation.compact(focus))


async def context(app: "ChatApp", _: str) -> None:
    agent_id = app.chat.agent.id
    report = await app.inside(lambda session: context_report(session, session.team.agents[agent_id]))
    rows = [
        (name, float(size), short_number(size), f"{size / report.tokens:.0%}") for name, size in report.parts.items()
    ]
    files = pairs(report.files) or paragraph("No AGENTS.md and no skills were found.", "muted")
    window = f"of {short_number(report.window)} tokens" if report.window else "tokens; the window is unknown"
    text = f"These are estimates. Older turns are summarised at {COMPACT_AT:.0%} of the window, or by /compact."
    parts = [heading("What fills it"), *bars(rows), heading("Instructions and skills"), *files]
    await app.dialog(Pager(f"Context: {short_number(report.tokens)} {window}", parts, text=text))
