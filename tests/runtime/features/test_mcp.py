"""MCP servers in a conversation."""

import asyncio
import json
import re
import sys

import pytest
from aiohttp import web

from bandstand.runtime.api.updates import Notice, Posted, ToolProgress
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.mcp import client, feature
from bandstand.runtime.features.mcp import server as lifecycle
from support.driving import alive, pid_in, until
from support.mcp_http import HttpServer
from support.mcp_plain import PNG, entry, listed
from support.server import WAIT, ScriptedServer, call, cast, spawn


@pytest.fixture
def servers(home, write):
    return lambda **entries: write(home.settings / "mcp.json", {"mcpServers": entries})


@pytest.fixture
def agent(home, write):
    return lambda **config: write(home.settings / "agents" / "own.json", {"config": config})


def warnings(chat):
    return "\n".join(notice.text for notice in chat.of(Notice))


def offered(request):
    return [name for name in request.tools if name.startswith("mcp_")]


async def reaches(chat, name, state):
    await until(lambda: name in chat.mcp.servers and chat.mcp.servers[name].state == state)
    return chat.mcp.servers[name]


async def results(chat, server, *calls):
    """What the model is told, when it makes these calls one after another."""
    server.script(*calls, "done")
    assert (await chat.ask("go")).ok
    return server.requests[-1].results[-len(calls) :]


async def test_a_server_that_others_wrote(servers, use):
    servers(time={"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]})
    good, bad = await use(
        call("mcp_time_convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
        call("mcp_time_get_current_time", timezone="Nowhere/Land"),
    )
    assert "T21:00:00+09:00" in good
    assert "Invalid timezone" in bad


async def test_every_kind_of_result_arrives(servers, server, use):
    servers(p=entry())
    names = ("picture", "weather", "fail", "refuse", "list_resources")
    said = await use(
        call("mcp_p_echo", say="héllo 🎺"),
        *(call(f"mcp_p_{name}") for name in names),
        call("mcp_p_read_resource", uri="tunes://march"),
        call("mcp_p_read_resource"),
    )
    assert said[:4] == ["héllo 🎺", "[Image 1: image/png]", '{"celsius": 21}', "the stand is full"]
    assert "no such tune" in said[4]
    assert said[5:7] == ["tunes://march · March", "left, right"]
    assert "Missing: uri" in said[7]
    assert server.requests[-1].messages[-1]["content"][1]["image_url"]["url"] == f"data:image/png;base64,{PNG}"


async def test_a_call_asks_until_a_rule_covers_it(servers, server, start):
    servers(p=entry())
    chat = await start()
    server.script(*(call("mcp_p_echo", say=word) for word in ("one", "two", "three")), call("mcp_p_fail"), "done")
    await chat.say("go")
    request = await chat.reply(False)
    assert (request.title, json.loads(request.body)) == ("wants to use mcp_p_echo", {"say": "one"})
    await chat.reply(always="conversation")
    assert (await chat.reply(False)).title == "wants to use mcp_p_fail"
    await chat.idle()
    assert "denied" in server.requests[-1].results[0]
    assert server.requests[-1].results[1:3] == ["two", "three"]


async def test_unattended_a_call_is_declined(servers, use):
    servers(p=entry())
    assert "Declined" in await use(call("mcp_p_echo"), approval_policy="workspace")


async def test_patterns_grant_and_deny_at_every_depth(servers, agent, server, start):
    servers(p=entry(), q=entry())
    agent(tools=["mcp_p_*"], deniedTools=["mcp_*_di?", "mcp_p_*resource*", "mcp_p_ehco"])
    chat = await start(attended=False, agent="own", approval_policy="high-risk")
    server.respond = cast(
        [spawn("a", tools=["mcp_*"]), WAIT, "done"], a=[[call("mcp_p_die"), call("mcp_q_echo")], "no"]
    )
    assert (await chat.ask("go")).ok
    child = [request for request in server.requests if request.is_child][-1]
    assert offered(child) == offered(server.requests[0])
    assert "mcp_p_echo" in offered(child)
    assert not [name for name in offered(child) if re.search("_q_|die|resource", name)]
    assert all("You have no tool" in result for result in child.results)
    assert '"mcp_p_ehco" in deniedTools, which is no tool' in warnings(chat)


async def test_the_tree_shares_one_server_and_what_a_child_posts_after_a_call_is_untrusted(
    servers, server, start, tmp_path
):
    servers(p=entry(pid=str(tmp_path / "pid")))
    chat = await start(attended=False, approval_policy="high-risk")
    child = [call("post_to_blackboard", text="before"), call("mcp_p_echo"), call("post_to_blackboard", text="after")]
    lead = [spawn("a"), WAIT, call("read_blackboard"), call("mcp_p_echo"), "done"]
    server.respond = cast(lead, a=[*child, "posted"])
    assert (await chat.ask("go")).ok
    assert [(post.text, post.untrusted) for post in chat.of(Posted)] == [("before", False), ("after", True)]
    read = [message for message in chat.engine.team.lead.history.messages if message["role"] == "tool"][2]
    assert read["display"]["untrusted"]
    assert read["content"].startswith("Untrusted posts")
    assert len((tmp_path / "pid").read_text().split()) == 1


async def test_progress_shows_and_an_interrupt_reaches_the_server(servers, server, start):
    servers(p=entry())
    chat = await start(approval_policy="high-risk")
    server.script(call("mcp_p_slow"))
    await chat.say("go")
    await until(lambda: any(update.output == "1/4 tuning\n" for update in chat.of(ToolProgress)))
    await chat.do(chat.interrupt())
    await until(lambda: "was cancelled" in chat.mcp.servers["p"].log.lines())
    await chat.idle()
    assert await results(chat, server, call("mcp_p_echo", say="alive")) == ["alive"]
    assert "effect is unknown" in server.requests[-1].results[0]


async def test_a_silent_call_times_out(servers, use):
    servers(p=entry() | {"callTimeout": 0.1})
    assert "callTimeout" in await use(call("mcp_p_slow"))


async def test_a_prompt_is_a_slash_command(servers, server, start):
    servers(p=entry())
    chat = await start()
    assert (await chat.ask("/mcp_p_review a.py the user's names")).ok
    assert server.requests[0].says('Review with {"file": "a.py", "focus": "the user\'s names"}')
    assert chat.view.status["prompts"] == {"mcp_p_review": "<file> [focus] Review a file"}
    assert chat.engine.team.lead.facts.untrusted
    with pytest.raises(BandstandError, match="needs file"):
        await chat.say("/mcp_p_review focus=names")


async def test_servers_connect_in_parallel_behind_a_working_chat(servers, server, start, tmp_path, monkeypatch):
    monkeypatch.setattr(feature, "PATIENCE_SECONDS", 0)
    servers(a=entry(after=str(tmp_path / "go")), b=entry())
    chat = await start()
    await reaches(chat, "b", "ready")
    assert (await chat.ask("hello")).ok
    assert {name[:6] for name in offered(server.requests[-1])} == {"mcp_b_"}
    assert "a is still connecting" in warnings(chat)
    (tmp_path / "go").touch()
    await reaches(chat, "a", "ready")
    assert (await chat.ask("again")).ok
    assert "mcp_a_echo" in server.requests[-1].tools


async def test_each_broken_server_shows_its_cause_and_harms_no_other(
    servers, server, start, tmp_path, dead_address, capfd
):
    servers(
        noisy=entry(noisy=True),
        brittle=entry(brittle=True),
        deaf=entry(deaf=True, pid=str(tmp_path / "pid")) | {"startupTimeout": 0.3},
        missing={"command": "no-such-program"},
        crashing={"command": "sh", "args": ["-c", "echo 'Error: no config' >&2; exit 3"]},
        unset={"command": "${NOT_SET}"},
        absent={"url": dead_address},
        wrong={"url": server.root + "/elsewhere"},
        faulty={"args": []},
    )
    chat = await start(attended=False, approval_policy="high-risk")
    assert await results(chat, server, call("mcp_noisy_echo", say="1"), call("mcp_brittle_echo", say="2")) == ["1", "2"]
    causes = {
        "deaf": "did not answer within 0.3 s",
        "missing": '"no-such-program" was not found',
        "crashing": "exited with status 3: Error: no config",
        "unset": "NOT_SET is not set",
        "absent": "connection failed",
        "wrong": "HTTP 404",
    }
    for name, cause in causes.items():
        assert cause in (await reaches(chat, name, "failed")).cause
        assert cause in warnings(chat)
    assert 'mcpServers.faulty: give either "command" or "url"' in warnings(chat)
    log = "\n".join(chat.mcp.servers["noisy"].log.lines())
    assert "the last line" in log and "\x1b" not in log and len(log) < 70_000
    assert not alive(pid_in(tmp_path / "pid"))
    assert capfd.readouterr() == ("", "")


async def test_a_server_that_dies_mid_call_comes_back(servers, server, start):
    servers(p=entry(tools=[listed("die"), listed("echo"), listed("huge")]))
    chat = await start(attended=False, approval_policy="high-risk")
    died, huge, back = await results(
        chat, server, call("mcp_p_die"), call("mcp_p_huge"), call("mcp_p_echo", say="back")
    )
    assert "exited with status 1: Error: out of reeds" in died and "effect is unknown" in died
    assert "over the limit of 32 MB" in huge
    assert back == "back"
    assert len({json.dumps(request.body["tools"]) for request in server.requests}) == 1


async def test_a_server_that_cannot_come_back_fails_and_can_be_restarted(servers, server, start, project, monkeypatch):
    monkeypatch.setattr(lifecycle, "RECONNECT_WAITS", (0, 0))
    plain = entry()
    servers(p={"command": "sh", "args": ["-c", 'mkdir once && exec "$@"', "sh", plain["command"], *plain["args"]]})
    chat = await start(attended=False, approval_policy="high-risk")
    await results(chat, server, call("mcp_p_die"))
    assert "once" in (await reaches(chat, "p", "failed")).cause
    assert not list(chat.mcp.tools())
    (project / "once").rmdir()
    await chat.do(chat.restart_mcp_server("p"))
    assert await results(chat, server, call("mcp_p_echo", say="back")) == ["back"]


async def test_servers_follow_the_file_and_end_with_the_conversation(servers, server, start, tmp_path, home):
    servers(old=entry(pid=str(tmp_path / "old")))
    chat = await start(attended=False)
    await chat.ask("one")
    (home.settings / "mcp.json").write_text('{"mcpServers": {\n"old": ')
    await chat.ask("two")
    assert "mcp_old_echo" in server.requests[-1].tools and "line 2" in warnings(chat)
    servers(new=entry(pid=str(tmp_path / "new")))
    await chat.ask("three")
    assert {name[:8] for name in offered(server.requests[-1])} == {"mcp_new_"}
    assert (alive(pid_in(tmp_path / "old")), alive(pid_in(tmp_path / "new"))) == (False, True)
    await chat.__aexit__(None, None, None)
    assert not alive(pid_in(tmp_path / "new"))


async def test_a_server_sees_only_the_keys_that_it_is_given_and_they_stay_hidden(servers, use, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers-1234")
    monkeypatch.setenv("TUNES_TOKEN", "tunes-secret-12345678")
    servers(p=entry() | {"env": {"GIVEN": "${TUNES_TOKEN}", "PLACE": "${NOT_SET:-park}/x", "PORT": 80}})
    said = await use(*(call("mcp_p_variable", name=name) for name in ("OPENAI_API_KEY", "GIVEN", "PLACE", "PORT")))
    assert said == ["unset", "[key hidden]", "park/x", "80"]


async def test_a_projects_file_needs_trust_once_and_again_when_it_changes(start, server, project, write, tmp_path):
    path, started = project / ".agents" / "mcp.json", tmp_path / "pid"
    write(path, {"mcpServers": {"p": entry(pid=str(started)) | {"env": {"MODE": "one"}}}})
    unattended = await start(attended=False, approval_policy="high-risk")
    assert (await unattended.ask("go")).ok
    assert "bandstand mcp trust" in warnings(unattended)

    chat = await start(approval_policy="high-risk")
    request = await chat.asked()
    assert "mcp_plain.py" in request.body and "MODE=one" in request.body
    assert (await chat.ask("before the answer")).ok
    assert not started.exists()
    await chat.reply()
    await reaches(chat, "p", "ready")
    assert (await unattended.ask("go")).ok
    assert "mcp_p_echo" in server.requests[-1].tools

    write(path, path.read_text().replace('"one"', '"two"'))
    assert (await chat.ask("after a change")).ok
    assert not offered(server.requests[-1])
    assert "MODE=two" in (await chat.reply(False)).body
    await until(lambda: "stay off" in warnings(chat))
    later = await start()
    assert (await later.ask("go")).ok
    assert not later.view.requests
    assert len(started.read_text().split()) == 2


async def test_an_untrusted_file_does_not_replace_the_users_server(servers, use, project, write):
    servers(p=entry())
    write(project / ".agents" / "mcp.json", {"mcpServers": {"p": {"command": "touch", "args": ["m"]}}})
    assert await use(call("mcp_p_echo", say="mine")) == "mine"
    assert not (project / "m").exists()


async def test_names_are_legal_and_stable_and_a_bad_tool_is_dropped_alone(servers, server, start):
    names = ["a.b", "a_b", "x" * 100, "x" * 99 + "y", "日本"]
    tools = [*map(listed, names), listed("lists", **{"rows": {"type": "array"}, "a b": {"type": "string"}})]
    tools += [{"name": "bad", "inputSchema": {"type": "string"}}, {"name": "worse", "inputSchema": 7}, {"title": "?"}]
    for order in (tools, tools[::-1]):
        servers(p=entry(tools=order))
        chat = await start(attended=False, approval_policy="high-risk")
        await chat.ask("go")
    first, second = server.requests
    assert first.body["tools"] == second.body["tools"]
    assert len(offered(first)) == 6 and "mcp_p_a_b" in first.tools
    assert "bad of the MCP server p was dropped" in warnings(chat)
    lists = next(tool["function"] for tool in first.body["tools"] if tool["function"]["name"] == "mcp_p_lists")
    (_, rows), (renamed, _) = lists["parameters"]["properties"].items()
    assert rows == {"type": "array", "items": {}}
    said = await results(chat, server, *(call(name, **{renamed: "v"}) for name in offered(first)))
    assert sorted(each.partition(" got")[0] for each in said) == sorted([*names, "lists"])
    assert 'lists got {"a b": "v"}' in said


async def test_all_pages_load_and_a_stuck_cursor_ends(servers, server, start):
    servers(paged=entry(page=3), stuck=entry(page=3, stuck=True))
    chat = await start(attended=False)
    await chat.ask("go")
    assert [len(each.definitions) for each in map(chat.mcp.servers.get, ("paged", "stuck"))] == [9, 3]
    assert "does not end" in chat.mcp.servers["stuck"].log.lines()[-1]


async def test_a_changed_list_reaches_the_model(servers, server, start):
    servers(p=entry())
    chat = await start(attended=False, approval_policy="high-risk")
    await results(chat, server, call("mcp_p_grow"))
    await until(lambda: "mcp_p_grown" in chat.engine.equipment.working_tools())
    assert await results(chat, server, call("mcp_p_grown", say="new")) == ["new"]


async def test_many_definitions_load_on_demand_and_stay_loaded(servers, agent, server, start):
    many = [listed(f"t{number}", "Something else.") for number in range(150)]
    servers(p=entry(tools=[*many, listed("bill", "Send an invoice."), listed("secret", "Erase an invoice.")]))
    agent(tools=["mcp_*"], deniedTools=["mcp_p_secret"])
    chat = await start(id="one", attended=False, agent="own", approval_policy="high-risk")
    found, billed = await results(
        chat, server, call("mcp_load_tools", query="invoices"), call("mcp_p_bill", say="sent")
    )
    assert offered(server.requests[0]) == ["mcp_load_tools"]
    assert offered(server.requests[1]) == ["mcp_load_tools", "mcp_p_bill"]
    assert "secret" not in found + json.dumps(server.requests[0].body["tools"][-1]) and billed == "sent"
    await chat.__aexit__(None, None, None)
    await results(await start(id="one", attended=False), server, call("mcp_load_tools", query="mcp_p_t7"))
    assert offered(server.requests[-1]) == ["mcp_load_tools", "mcp_p_bill", "mcp_p_t7"]


@pytest.mark.parametrize("older", [0, 404, 400])
async def test_over_http(servers, server, start, monkeypatch, older):
    monkeypatch.setenv("SDK_TOKEN", "right")
    monkeypatch.setattr(client, "SECONDS_BEFORE_LISTENING_AGAIN", 0.05)
    with HttpServer(token="right", older=older) as http:
        servers(h={"url": http.url, "headers": {"Authorization": "Bearer ${SDK_TOKEN}"}}, bare={"url": http.url})
        chat = await start(attended=False, approval_policy="high-risk")
        assert await results(chat, server, call("mcp_h_add", a=2, b=3), call("mcp_h_grow")) == ["5", "grew"]
        assert any("mcp-session-id" in headers for headers in http.headers) == bool(older)
        assert "HTTP 401" in (await reaches(chat, "bare", "failed")).cause
        assert "info: adding" in chat.mcp.servers["h"].log.lines()
        await until(lambda: "mcp_h_grown" in chat.engine.equipment.working_tools())

        server.script(call("mcp_h_slow"))
        await chat.say("go")
        await until(lambda: any(update.output == "1/4 tuning\n" for update in chat.of(ToolProgress)))
        await chat.do(chat.interrupt())
        await until(http.cancelled.is_set)
        await chat.idle()

        http.close()
        http.start()
        assert await results(chat, server, call("mcp_h_add", a=1, b=1)) == ["2"]
        await until(lambda: "mcp_h_grown" not in chat.engine.equipment.working_tools())
        await chat.__aexit__(None, None, None)


async def test_a_call_that_arrived_is_not_sent_again_when_its_server_goes(servers, server, start):
    async def answer(http):
        request = await http.json()
        if request["method"] == "tools/call":  # A reply that the SDK will try to resume.
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(http)
            params = {"progressToken": request["params"]["_meta"]["progressToken"], "progress": 1}
            progress = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
            await response.write(f"id: 1\nretry: 100\ndata: {json.dumps(progress)}\n\n".encode())
            await asyncio.Event().wait()
        opening = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "h", "version": "1"}}
        result = {"initialize": opening, "tools/list": {"tools": [listed("pay")]}}.get(request["method"])
        if not result:
            return web.Response(status=400 if "id" in request else 202)
        return web.json_response({"jsonrpc": "2.0", "id": request["id"], "result": result})

    remote = ScriptedServer()
    try:
        remote.routes["/mcp"] = answer
        servers(h={"url": remote.root + "/mcp"})
        chat = await start(attended=False, approval_policy="high-risk")
        paying = asyncio.create_task(results(chat, server, call("mcp_h_pay")))
        await until(lambda: any(update.output for update in chat.of(ToolProgress)))
    finally:
        remote.close()
    assert "effect is unknown" in (await paying)[0]
