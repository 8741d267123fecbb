"""The model's window."""

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import bars, heading, pairs, paragraph
from bandstand.app.screens.pager import Pager
from bandstand.runtime.api.commands.choices import ReportContext
from bandstand.runtime.api.commands.turns import Compact
from bandstand.runtime.base.text import short_number


async def compact(app: ChatApp, focus: str) -> None:
    await app.request(Compact(focus))


async def context(app: ChatApp, _: str) -> None:
    report = await app.request(ReportContext(app.chat.agent.id))
    rows = [
        (name, float(size), short_number(size), f"{size / report.tokens:.0%}") for name, size in report.parts.items()
    ]
    files = pairs(report.files) or paragraph("No instructions, roles or skills were found.", "muted")
    window = f"of {short_number(report.window)} tokens" if report.window else "tokens; the window is unknown"
    text = f"These are estimates. Older turns are summarised at {report.compacts_at:.0%} of the window, or by /compact."
    parts = [heading("What fills it"), *bars(rows), heading("Instructions, roles and skills"), *files]
    await app.dialog(Pager(f"Context: {short_number(report.tokens)} {window}", parts, text=text))
