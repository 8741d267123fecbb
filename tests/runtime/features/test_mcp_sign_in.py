"""Signing in to MCP servers, against the SDK's own authorisation server."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from click.testing import CliRunner
from mcp.shared.auth import OAuthClientInformationFull

from bandstand.app.cli import bandstand
from bandstand.runtime.agent_call.services import connected, find_services
from bandstand.runtime.api.options import Options
from bandstand.runtime.api.updates import Notice
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.mcp import commands as mcp
from bandstand.runtime.features.mcp.oauth import SignIn, stored_auth
from bandstand.runtime.features.mcp.spec import ServerSpec
from bandstand.runtime.features.mcp.tokens import TokenFile
from support.driving import Driven, until
from support.mcp_http import HttpServer
from support.mcp_oauth import GuardedServer, browse, browse_elsewhere
from support.server import call
from support.terminal import BANDSTAND

FIXTURE = Path(__file__).parents[2] / "fixtures" / "mcp" / "credentials.json"
ADD = call("mcp_band_add", a=1, b=2)


@pytest.fixture
def band(home, write):
    with GuardedServer() as server:
        write(home.settings / "mcp.json", {"mcpServers": {"band": {"url": server.url}}})
        yield server


async def sign_in(home, url, **entry):
    attempt = SignIn(ServerSpec(url=url, **entry), TokenFile(home))
    await asyncio.to_thread(browse, await attempt.start())
    await attempt.finish()


def expire(home):
    """Move the stored tokens' times back by a day."""
    path = TokenFile(home).path
    path.write_text(re.sub(r'(_at\\":)(\d+)', lambda time: f"{time[1]}{int(time[2]) - 86_400}", path.read_text()))


async def send(chat, command):
    return await asyncio.wrap_future(chat.request(command))


async def state(chat):
    return (await send(chat, mcp.ListMcpServers()))[0].state


async def result_of(chat, server, one):
    server.script(one, "done")
    assert (await chat.ask("go")).ok
    return server.requests[-1].results[-1]


async def test_a_sign_in_from_the_chat_gives_the_tools_and_its_tokens_stay_hidden(band, home, start, server):
    chat = await start(approval_policy="high-risk")
    await until(lambda: any("/mcp login band" in notice.text for notice in chat.of(Notice)))
    assert await state(chat) == "needs sign-in"
    await asyncio.to_thread(browse, await send(chat, mcp.StartMcpSignIn("band")))
    await send(chat, mcp.AwaitMcpSignIn("band"))
    assert await result_of(chat, server, call("mcp_band_leak")) == "[key hidden] [key hidden]"

    path = TokenFile(home).path
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert chat.engine.workspace.boundary.is_sensitive(path)
    token = next(iter(band.accounts.access)).encode()
    assert [each for each in home.data.rglob("*") if each.is_file() and token in each.read_bytes()] in ([], [path])

    assert "revoked" in await send(chat, mcp.SignOutOfMcp("band"))
    assert not band.accounts.refresh
    assert token not in path.read_bytes()
    await until(lambda: chat.mcp.servers["band"].shown_state == "needs sign-in")


@pytest.mark.parametrize("older", [0, 404])
async def test_tokens_are_refreshed_in_a_conversation_and_across_restarts(home, write, server, older):
    with GuardedServer(older=older) as band:
        write(home.settings / "mcp.json", {"mcpServers": {"band": {"url": band.url}}})
        await sign_in(home, band.url)
        for restarts in range(2):
            expire(home)
            band.accounts.access.clear()
            async with Driven(Options(approval_policy="high-risk"), attended=False) as chat:
                assert await result_of(chat, server, ADD) == "3"
                band.accounts.access.clear()  # This time the service ends it early, and only its refusal tells.
                assert await result_of(chat, server, ADD) == "3"
            assert band.accounts.refreshes == 2 * (restarts + 1)
        assert len(band.accounts.clients) == 1


async def test_those_who_share_the_file_spend_a_refresh_token_once(band, home):
    await sign_in(home, band.url)
    (rejected,) = band.accounts.access
    sharers = [stored_auth(ServerSpec(url=band.url), TokenFile(home)) for _ in range(4)]
    fresh = await asyncio.gather(*(each.get_access_token(rejected_token=rejected) for each in sharers))
    assert (len(set(fresh)), band.accounts.refreshes) == (1, 1)


async def test_an_ended_sign_in_is_told_and_one_made_elsewhere_is_taken_up(band, home, start, server):
    await sign_in(home, band.url)
    chat = await start(approval_policy="high-risk")
    await until(lambda: chat.mcp.tools_of("band"))
    await band.accounts.revoke_token(None)
    assert "Its sign-in has ended: use /mcp login band" in await result_of(chat, server, ADD)
    assert any("until you sign in" in notice.text for notice in chat.of(Notice))
    await sign_in(home, band.url)
    assert await result_of(chat, server, ADD) == "3"


async def test_a_call_that_needs_another_scope_gets_it_at_the_next_sign_in(band, home, start, server):
    await sign_in(home, band.url)
    band.wants_more = True
    chat = await start(approval_policy="high-risk")
    await until(lambda: chat.mcp.tools_of("band"))
    assert "needs more access than you granted" in await result_of(chat, server, ADD)
    await asyncio.to_thread(browse, await send(chat, mcp.StartMcpSignIn("band")))
    await send(chat, mcp.AwaitMcpSignIn("band"))
    assert await result_of(chat, server, ADD) == "3"


async def test_a_scripts_services_use_the_sign_in(band, home, project):
    await sign_in(home, band.url)
    async with connected(find_services(["band"], {}, home, project), home, project) as tools:
        assert "mcp_band_add" in [tool.name for tool in tools()]


async def test_another_server_of_the_same_name_gets_no_token(band, home, write, use):
    await sign_in(home, band.url)
    with HttpServer() as other:
        write(home.settings / "mcp.json", {"mcpServers": {"band": {"url": other.url}}})
        assert await use(ADD) == "3"
        assert not [headers for headers in other.headers if "authorization" in headers]


async def test_a_denial_a_stray_request_and_giving_up(band, home, start):
    chat = await start()
    address = await send(chat, mcp.StartMcpSignIn("band"))
    callback = parse_qs(urlsplit(address).query)["redirect_uri"][0]
    with pytest.raises(Exception, match="404"):
        await asyncio.to_thread(browse, f"{callback}?code=x&state=another")
    with pytest.raises(BandstandError, match="paste the whole address"):
        await send(chat, mcp.PasteMcpSignIn("band", address))
    band.accounts.denies = True
    await asyncio.to_thread(browse, address)
    with pytest.raises(BandstandError, match="denied in the browser"):
        await send(chat, mcp.AwaitMcpSignIn("band"))

    address = await send(chat, mcp.StartMcpSignIn("band"))
    await send(chat, mcp.CancelMcpSignIn("band"))
    port = urlsplit(parse_qs(urlsplit(address).query)["redirect_uri"][0]).port
    socket.create_server(("127.0.0.1", port)).close()  # The port has been given back.
    assert not TokenFile(home).sign_ins()


async def test_a_service_that_hands_out_client_ids(home, write, use):
    with GuardedServer(registers=False) as band, socket.create_server(("127.0.0.1", 0)) as taken:
        with pytest.raises(BandstandError, match='"clientId"'):
            await sign_in(home, band.url)
        port = taken.getsockname()[1]
        oauth = {"clientId": "ours", "clientSecret": "a-long-client-secret", "callbackPort": port}
        with pytest.raises(BandstandError, match=f"Port {port} cannot be used"):
            await sign_in(home, band.url, oauth=oauth)
        taken.close()
        band.accounts.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            client_secret=oauth["clientSecret"],
            token_endpoint_auth_method="client_secret_post",
            redirect_uris=[f"http://localhost:{port}/callback"],
            scope="tunes",
        )
        await sign_in(home, band.url, oauth=oauth)
        band.accounts.access.clear()
        write(home.settings / "mcp.json", {"mcpServers": {"band": {"url": band.url, "oauth": oauth}}})
        assert await use(ADD) == "3"


def test_over_ssh_the_address_is_pasted_back(band, home):
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name and name != "BROWSER"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [BANDSTAND, "mcp", "login", "band"], env=environment | {"SSH_CONNECTION": "x"}, **pipes
    ) as login:
        try:
            assert login.stdout.readline() == "Open this address to sign in:\n"
            address = next(line.strip() for line in login.stdout if line.startswith("http"))
            said, _ = login.communicate(f"oops\n {browse_elsewhere(address)} \n")
        finally:
            login.kill()
    assert "paste the whole address" in said
    assert (login.returncode, said.splitlines()[-1]) == (0, "Signed in to band.")
    assert "signed in" in CliRunner().invoke(bandstand, ["mcp", "list"]).output
    assert "revoked" in CliRunner().invoke(bandstand, ["mcp", "logout", "band"]).output
    assert "not signed in" in CliRunner().invoke(bandstand, ["mcp", "logout", "band"]).output


def test_the_command_opens_the_browser(band, home, project, write, monkeypatch):
    write(project / "webbrowser.py", "raise SystemExit('A module of the project must not run.')")
    monkeypatch.setenv(
        "BROWSER", f"{sys.executable} -I -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' %s"
    )
    assert "Signed in to band." in CliRunner().invoke(bandstand, ["mcp", "login", "band"]).output
    assert list(TokenFile(home).sign_ins()) == [band.url]


def test_what_cannot_be_signed_in_to_says_why(home, project, write):
    with HttpServer() as other:
        own = {"local": {"command": "sh"}, "keyed": {"url": other.url, "headers": {"authorization": "Bearer x"}}}
        write(home.settings / "mcp.json", {"mcpServers": own | {"open": {"url": other.url}}})
        write(project / ".mcp.json", {"cloned": {"url": other.url}})
        reasons = {"local": '"url"', "keyed": "of its own", "cloned": "not trusted", "opne": "open"}
        for name, why in (reasons | {"open": "did not ask for authorization"}).items():
            assert not [headers for headers in other.headers if headers]
            result = CliRunner().invoke(bandstand, ["mcp", "login", name], catch_exceptions=False)
            assert (result.exit_code, why in result.output) == (1, True), result.output


async def test_a_stored_file_opens_and_its_secrets_are_hidden(home):
    file = TokenFile(home)
    file.path.parent.mkdir(parents=True)
    shutil.copy(FIXTURE, file.path)
    auth = stored_auth(ServerSpec(url="https://example.com/mcp"), file)
    assert (await auth.status()).state == "authorized"
    tokens = await auth.get_tokens()
    assert (tokens.access_token, tokens.refresh_token) == ("fixture-access-token", "fixture-refresh-token")
    assert redact("fixture-access-token fixture-refresh-token") == "[key hidden] [key hidden]"


@pytest.mark.parametrize(("text", "why"), [("{oops", "sign in again"), (json.dumps({"version": 2}), "upgrade")])
async def test_a_damaged_or_newer_file_is_left_alone_and_stops_no_open_server(home, write, use, text, why):
    write(TokenFile(home).path, text)
    with HttpServer() as other:
        write(home.settings / "mcp.json", {"mcpServers": {"band": {"url": other.url}}})
        assert await use(ADD) == "3"
        with pytest.raises(BandstandError, match=why):
            await sign_in(home, other.url)
    assert TokenFile(home).path.read_text() == text
