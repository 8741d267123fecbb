"""How the MCP servers are doing, and restarting or disabling one."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from bandstand.app.commands.documents import heading, pairs, paragraph
from bandstand.app.screens.dialogs import Pager, Picker
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import count, one_line, suggestion
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.session.session import Session
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.lines import Part

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp

LOG_LINES = 40
SECONDS_BETWEEN_LOOKS = 0.25
_KEYS = {"r": "restart", "d": "disable", "e": "enable", "t": "trust"}


@dataclass(frozen=True)
class _Report:
    state: str
    cause: str
    target: str
    file: str
    tools: list[tuple[str, str]]
    dropped: list[tuple[str, str]]
    prompts: list[tuple[str, str]]
    log: list[str]

    @property
    def actions(self) -> dict[str, str]:
        return {key: _KEYS[key] for key in {"disabled": "e", "not trusted": "t"}.get(self.state, "rd")}


async def _reports(session: Session) -> dict[str, _Report]:
    feature, reports = session.mcp, {}
    await feature.refresh()
    granted = set(session.runs.tool_names(session.team.lead))
    for name, entry in feature.entries.items():
        server = feature.servers.get(name)
        reports[name] = _Report(
            server.state if server else entry.held,
            server.cause if server else "",
            entry.spec.target,
            short_path(entry.path, session.workspace),
            [
                (tool.name, "(not for this agent) " * (tool.name not in granted) + one_line(tool.description, 160))
                for tool in feature.tools_of(name)
            ],
            list(server.dropped.items()) if server else [],
            [(f"/{key}", prompt.summary) for key, prompt in feature.prompts.items() if prompt.server is server],
            [line[:500] for line in server.log.lines()[-LOG_LINES:]] if server else [],
        )
    return reports


def _page(report: _Report) -> list[Part]:
    parts = paragraph(report.cause, "error") if report.cause else []
    parts += pairs([("Server", report.target), ("From", report.file)])
    for title, rows in (("Tools", report.tools), ("Dropped tools", report.dropped), ("Prompts", report.prompts)):
        parts += [heading(f"{title} ({len(rows)})"), *pairs(rows)] if rows else []
    return [*parts, heading("Log"), *paragraph("\n".join(report.log) or "Nothing yet.", "muted")]


async def _act(verb: str, name: str, session: Session) -> str:
    await session.mcp.refresh()
    if verb == "trust":
        if not session.mcp.ask_for_trust():
            raise BandstandError("No MCP server here is waiting for your trust.")
        return "The card shows what would run."
    if verb == "disable":
        await session.mcp.disable(name)
        return f"Disabled {name} in this project."
    await session.mcp.restart(name)
    return f"Starting {name}."


async def mcp(app: "ChatApp", argument: str) -> None:
    """`/mcp`, `/mcp NAME`, `/mcp restart|disable|enable NAME` or `/mcp trust`."""
    verb, _, name = argument.partition(" ")
    if verb == "trust" or (verb in _KEYS.values() and name):
        app.notify(await app.inside(partial(_act, verb, name.strip())))
        return
    while True:
        if not (reports := await app.inside(_reports)):
            raise BandstandError("There are no MCP servers. Add one in a shell: bandstand mcp add NAME -- COMMAND")
        if argument and argument not in reports:
            hint = suggestion(argument, reports) or " Write /mcp NAME, or /mcp restart, disable or enable NAME."
            raise BandstandError(f'There is no MCP server "{argument}".{hint}')
        if not (name := argument or await _pick(app, name)):
            return
        if not (report := (await app.inside(_reports)).get(name)):  # It has left the file meanwhile.
            continue
        if key := await app.dialog(Pager(f"{name}: {report.state}", _page(report), actions=report.actions)):
            app.notify(await app.inside(partial(_act, _KEYS[key], name)))
        if key or argument:
            return


def _choices(session: Session) -> list[Choice]:
    choices = []
    for name, entry in session.mcp.entries.items():
        server, tools = session.mcp.servers.get(name), session.mcp.tools_of(name)
        detail = (server and server.cause) or (count(len(tools), "tool") if tools else entry.spec.target)
        choices.append(Choice(name, name, detail, server.state if server else entry.held))
    return choices


async def _pick(app: "ChatApp", start: str) -> str:
    picker = Picker("MCP servers", await app.inside(_choices), start=start or None, verb="tools, log, restart, disable")

    async def follow() -> None:
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
            picker.update(await app.inside(_choices))

    following = asyncio.create_task(follow())
    try:
        picked = await app.dialog(picker)
    finally:
        await cancel_and_wait([following])
    return picked.value if picked else ""
