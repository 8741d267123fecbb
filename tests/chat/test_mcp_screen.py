"""`/mcp`, the trust card and prompts, on the screen."""

import asyncio

from textual.events import Paste

from support.driving import alive, until
from support.mcp_oauth import GuardedServer, browse, browse_elsewhere
from support.mcp_plain import entry, listed


async def test_mcp_shows_state_tools_and_log_and_restarts_and_disables(chat, home, write, tmp_path):
    def pids():
        return [int(pid) for pid in (tmp_path / "pid").read_text().split()]

    band = entry(noisy=True, pid=str(tmp_path / "pid"), tools=[listed("play", "Plays [/a] \x1b[2Jtune")])
    write(home.settings / "mcp.json", {"mcpServers": {"band": band, "gone": {"command": "no-such-program"}}})
    async with chat() as user:
        await user.sees("The MCP server gone failed")
        await user.send("/mcp")
        await user.dialog("MCP servers")
        await user.sees("ready", "1 tool", "failed", "was not found")  # The open list follows the servers.
        await user.press("enter")
        await user.dialog("band: ready")
        await user.sees("mcp_band_play", "Plays [/a]", "[/noise]")
        await user.press("end")
        await user.sees("the last line")
        assert "\x1b" not in user.text()
        await user.press("r")
        await user.back_in_chat()
        await until(lambda: len(pids()) == 2)
        assert not alive(pids()[0])

        await user.send("/mcp disable band")
        await until(lambda: not alive(pids()[1]))
    async with chat() as user:
        await user.send("/mcp band")
        await user.dialog("band: disabled")
        await user.press("e")
        await until(lambda: len(pids()) == 3)


async def test_a_projects_server_starts_once_trusted_and_its_prompt_completes(chat, server, project, write):
    write(project / ".agents" / "mcp.json", {"mcpServers": {"p": entry()}})
    async with chat() as user:
        await user.card()
        await user.sees("Start this project's MCP server?", "mcp_plain.py")
        await user.press("ctrl+n")
        await user.sees("stay off")
        await user.send("/mcp trust")
        await user.card()
        await user.press("ctrl+y")
        await until(lambda: user.view.status.get("prompts"))
        await user.type("/mcp_p")
        await user.sees("/mcp_p_review", "Review a file")
        await user.send("_review a.py")
        await user.idle()
        assert server.requests[0].says('Review with {"file": "a.py"}')


async def test_signing_in_by_the_browser_and_by_a_paste(chat, home, write, monkeypatch):
    addresses = []
    monkeypatch.setattr("bandstand.app.commands.mcp.open_in_browser", lambda address: not addresses.append(address))
    with GuardedServer() as band:
        write(home.settings / "mcp.json", {"mcpServers": {"band": {"url": band.url}}})
        async with chat() as user:
            await user.sees("needs a sign-in")
            await user.send("/mcp band")
            await user.dialog("band: needs sign-in")
            await user.press("l")
            await user.dialog("Sign in to band")
            await asyncio.to_thread(browse, addresses[-1])
            await user.back_in_chat()
            await user.sees("Signed in to band.")
            await user.send("/mcp logout band")
            await user.sees("Signed out")

            await user.send("/mcp login band")
            await user.dialog("Sign in to band")
            await user.press("x", "enter")
            await user.sees("That is not where")
            user.app.post_message(Paste(await asyncio.to_thread(browse_elsewhere, addresses[-1])))
            await until(lambda: "code=" in user.app.focused.text)
            await user.press("enter")
            await user.sees("Signed in to band.")
            assert band.accounts.access
