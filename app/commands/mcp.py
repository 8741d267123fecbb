"""How the MCP servers are doing, and restarting, disabling or signing in to one."""

import asyncio

from bandstand.app import desktop
from bandstand.app.browser import open_in_browser
from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import heading, pairs, paragraph
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.app.screens.prompt import Prompt
from bandstand.runtime.base.text import count, suggestion
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.mcp.commands import (
    AskToTrustMcp,
    AwaitMcpSignIn,
    CancelMcpSignIn,
    DisableMcpServer,
    ListMcpServers,
    McpServerInfo,
    PasteMcpSignIn,
    RestartMcpServer,
    SignOutOfMcp,
    StartMcpSignIn,
)
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.lines import Part

REFRESH_SECONDS = 0.25
_VERBS = {"r": "restart", "d": "disable", "e": "enable", "t": "trust", "l": "login", "o": "logout"}


async def mcp(app: ChatApp, argument: str) -> None:
    """`/mcp`, `/mcp NAME`, `/mcp restart|disable|enable|login|logout NAME` or `/mcp trust [NAME]`."""
    verb, _, name = argument.partition(" ")
    if verb == "trust" or (verb in _VERBS.values() and name):
        await _act(app, verb, name.strip())
        return
    while True:
        if not (servers := await _servers(app)):
            raise BandstandError("There are no MCP servers. Add one in a shell: bandstand mcp add NAME -- COMMAND")
        if argument and argument not in servers:
            hint = (
                suggestion(argument, servers)
                or " Write /mcp NAME, or /mcp restart, disable, enable, login or logout NAME."
            )
            raise BandstandError(f'There is no MCP server "{argument}".{hint}')
        if not (name := argument or await _pick(app, name)):
            return
        if not (server := (await _servers(app)).get(name)):  # It was removed while the picker was open.
            continue
        keys = {"disabled": "e", "not trusted": "t"}.get(server.state, "rd")
        if keys == "rd" and server.signed_in is not None:
            keys = "lord" if server.signed_in else "lrd"
        pager = Pager(f"{name}: {server.state}", _page(server), actions={key: _VERBS[key] for key in keys})
        if key := await app.dialog(pager):
            await _act(app, _VERBS[key], name)
        if key or argument:
            return


async def _servers(app: ChatApp) -> dict[str, McpServerInfo]:
    return {server.name: server for server in await app.request(ListMcpServers())}


async def _act(app: ChatApp, verb: str, name: str) -> None:
    if verb == "trust":
        await app.request(AskToTrustMcp(name))
        app.notify("The card shows what would run.")
    elif verb == "login":
        await _sign_in(app, name)
    elif verb == "logout":
        app.notify(await app.request(SignOutOfMcp(name)))
    elif verb == "disable":
        await app.request(DisableMcpServer(name))
        app.notify(f"Disabled {name} in this project.")
    else:
        await app.request(RestartMcpServer(name))
        app.notify(f"Starting {name}.")


async def _sign_in(app: ChatApp, name: str) -> None:
    """Show the address until the browser comes back, by itself or by a paste, or the user gives up."""
    app.notify(f"Asking {name} where to sign in.")
    address = await app.request(StartMcpSignIn(name))
    ending = asyncio.ensure_future(app.request(AwaitMcpSignIn(name)))
    opened = open_in_browser(address)
    how = "If no browser opens, open this address" if opened else "Open this address, which was sent to your clipboard"
    text = (
        f"{how}:\n\n{address}\n\n"
        "A browser on another machine ends on a page that cannot load. Paste that page's address here."
    )
    if not opened:  # On the screen the address is wrapped, which makes it hard to copy.
        app.spawn(desktop.copy(app, address, "the address"))
    complaint = ""
    try:
        while not ending.done():
            prompt = Prompt(f"Sign in to {name}", text=complaint + text)
            ending.add_done_callback(lambda _, prompt=prompt: prompt.finish(""))  # type: ignore[misc]
            if (pasted := await app.dialog(prompt)) is None:
                await app.request(CancelMcpSignIn(name))
                return
            try:
                if pasted:
                    await app.request(PasteMcpSignIn(name, pasted))
                    break
            except BandstandError as error:
                complaint = f"{error}\n\n"
        await ending
        app.notify(f"Signed in to {name}.")
    finally:
        await cancel_and_wait([ending])


def _page(server: McpServerInfo) -> list[Part]:
    parts = paragraph(server.cause, "error") if server.cause else []
    facts = [("Server", server.target), ("From", server.file)]
    if server.signed_in is not None:
        facts.append(("Signed in", "yes" if server.signed_in else "no"))
    parts += pairs(facts)
    tools = {
        name: f"(not for this agent) {about}" if name in server.withheld else about
        for name, about in server.tools.items()
    }
    prompts = {f"/{command}": summary for command, summary in server.prompts.items()}
    for title, rows in (("Tools", tools), ("Dropped tools", server.dropped), ("Prompts", prompts)):
        if rows:
            parts += [heading(f"{title} ({len(rows)})"), *pairs(list(rows.items()))]
    if server.instructions:
        parts += [heading("Instructions"), *paragraph(server.instructions, "muted")]
    return [*parts, heading("Log"), *paragraph("\n".join(server.log) or "Nothing yet.", "muted")]


async def _choices(app: ChatApp) -> list[Choice]:
    choices = []
    for server in await app.request(ListMcpServers(refresh=False)):
        detail = server.cause or (count(len(server.tools), "tool") if server.tools else server.target)
        choices.append(Choice(server.name, server.name, detail, server.state))
    return choices


async def _pick(app: ChatApp, start: str) -> str:
    picker = Picker(
        "MCP servers", await _choices(app), start=start or None, verb="tools, log, sign in, restart, disable"
    )

    async def follow() -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            picker.update(await _choices(app))

    following = asyncio.create_task(follow())
    try:
        picked = await app.dialog(picker)
    finally:
        await cancel_and_wait([following])
    return picked.value if picked else ""
