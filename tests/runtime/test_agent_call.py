"""AgentCall, against a server in Anthropic's format."""

import asyncio
import json
import re
import threading
from pathlib import Path

import pytest

from bandstand.runtime import AgentCall, AgentResult, read_shared_notes, write_shared_note
from bandstand.runtime.exceptions import BandstandError, BudgetPoolExhaustedError, IterationLimitExhaustedError
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.budget import BudgetPool
from bandstand.runtime.hooks.effects import SupplyToolResult
from bandstand.runtime.hooks.results import ToolResult
from support.driving import alive, pid_in, until
from support.mcp_http import HttpServer
from support.mcp_plain import entry, listed
from support.server import Reply, call

KEY = "sk-ant-for-tests-123456"
VERDICT = {
    "name": "verdict",
    "description": "Give your verdict.",
    "input_schema": {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]},
}


@pytest.fixture(autouse=True)
def claude(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_BASE", server.root)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


@pytest.fixture
def servers(home, write):
    return lambda **entries: write(home.settings / "mcp.json", {"mcpServers": entries})


@pytest.fixture(scope="module")
def http():
    with HttpServer() as http:
        yield http


def ask(**given):
    return AgentCall(**{"system": "Be brief.", "prompt": "Go."} | given)


def test_the_first_example_of_jazz_agent(server):
    server.script(Reply("It subtracts.", usage={"input_tokens": 100, "output_tokens": 10}))

    result = AgentCall(
        system="You are a concise code reviewer.",
        prompt="Review this function: def add(a, b): return a - b",
    ).run()

    usage, cost = {"input_tokens": 100, "output_tokens": 10}, pytest.approx(0.00075)
    assert result == AgentResult("It subtracts.", [], "end_turn", "claude-opus-4-8", usage, [], result.session_id, cost)
    assert result.ok() and re.fullmatch(r"[0-9a-f]{8}", result.session_id)
    (request,) = server.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", KEY)
    assert request.system == "You are a concise code reviewer."
    sent = [request.body.get(key) for key in ("model", "max_tokens", "thinking", "stream", "tools")]
    assert sent == ["claude-opus-4-8", 4096, {"type": "adaptive"}, True, None]


def test_the_notes_example_of_jazz_agent():
    write_shared_note(title="Summary", body="Task complete", extra_tags=["agent:worker"])
    notes = read_shared_notes(collection="jazz-dev")
    assert [(note["body"], note["tags"]) for note in notes] == [("Task complete", ["shared", "agent:worker"])]


def test_the_services_example_of_jazz_agent(server, http, monkeypatch):
    monkeypatch.setenv("NOTES_DB_MCP_URL", http.url)
    monkeypatch.setenv("Z3_MCP_URL", http.url)
    server.script([call("mcp_notes_db_mcp_add", a=1, b=2), call("mcp_z3_mcp_add", a=3, b=4)], "Summed.")

    result = AgentCall(
        system="You have access to the notes database.",
        prompt="Summarize all notes tagged 'shared'.",
        mcp_services=["notes_db_mcp", "z3_mcp"],
    ).run()

    assert result.text == "Summed."
    assert result.tool_calls == [
        {"id": "call_1", "name": "mcp_notes_db_mcp_add", "input": {"a": 1, "b": 2}, "result": "3", "is_error": False},
        {"id": "call_2", "name": "mcp_z3_mcp_add", "input": {"a": 3, "b": 4}, "result": "7", "is_error": False},
    ]


@pytest.mark.parametrize("streaming", [True, False])
def test_thinking_is_replayed_through_the_tool_loop(server, servers, tmp_path, streaming):
    servers(p=entry(pid=str(tmp_path / "pid")), unnamed={"command": "touch", "args": ["m"]})
    thought = Reply("Looking.", [call("mcp_p_echo", say="hi")], reasoning="I should call the echo.", signature="s1")
    server.script(thought, "Done.")
    result = ask(mcp_services=["p"], streaming=streaming).run()
    assert (result.text, result.stop_reason, result.tool_calls[0]["result"]) == ("Done.", "end_turn", "hi")
    replayed = server.requests[1].body["messages"][1]["content"][0]
    assert replayed == {"type": "thinking", "thinking": "I should call the echo.", "signature": "s1"}
    assert bool(server.requests[1].body.get("stream")) == streaming
    assert result.usage["input_tokens"] == sum(request.prompt_tokens for request in server.requests)
    assert not alive(pid_in(tmp_path / "pid")) and not Path("m").exists()


def test_the_other_parameters_reach_the_request(server, monkeypatch, dead_address, configure):
    monkeypatch.setenv("ANTHROPIC_API_BASE", dead_address)
    configure(reasoning="high", backend="direct")
    server.script("long " * 50)
    made = ask(model="own", max_tokens=5, thinking=False, api_key="given-key", api_base=server.root, session_id="s-1")
    result, (request,) = made.run(), server.requests
    assert (request.path, request.headers["x-api-key"], request.body["model"]) == ("/v1/messages", "given-key", "own")
    assert "thinking" not in request.body and "given-key" not in repr(made)
    assert (result.stop_reason, result.ok(), result.session_id) == ("max_tokens", False, "s-1")
    assert result.cost_usd in (None, 0)


@pytest.mark.parametrize("streaming", [True, False])
def test_another_provider(server, streaming):
    result = ask(model="openai/other", api_base=server.url, streaming=streaming).run()
    assert (result.text, server.requests[0].path) == ("ok", "/v1/chat/completions")
    assert "thinking" not in server.requests[0].body and KEY not in str(server.requests[0].headers)


def test_a_tool_without_a_handler_ends_the_run(server, servers):
    servers(p=entry())
    server.script(call("verdict"), [call("verdict", score=7), call("mcp_p_echo", say="hi")])
    result = ask(tools=[VERDICT], mcp_services=["p"], write_shared="Verdict").run()
    assert (result.stop_reason, result.text, result.ok()) == ("tool_use", "", True)
    invalid, handed_back, served = result.tool_calls
    assert invalid["is_error"] and "Missing: score" in invalid["result"]
    assert (handed_back, served["result"]) == ({"id": "call_2", "name": "verdict", "input": {"score": 7}}, "hi")
    assert server.requests[0].body["tools"][0].items() >= VERDICT.items()
    assert '"score": 7' in result.shared_notes[0]["body"]


def test_a_handler_runs_on_the_calling_thread_and_its_error_goes_to_the_model(server):
    def verdict(score):
        return {"tenth": 10 // score, "here": threading.current_thread() is threading.main_thread()}

    server.script(call("verdict", score=0), call("verdict", score=5), "Done.")
    failed, worked = ask(tools=[VERDICT], handlers={"verdict": verdict}).run().tool_calls
    assert failed["is_error"] and server.requests[1].says("ZeroDivisionError")
    assert json.loads(worked["result"]) == {"tenth": 2, "here": True}


def test_a_call_cut_off_by_max_tokens_ends_the_run(server):
    server.script(Reply(calls=[("verdict", '{"sco')], finish="length"))
    result = ask(model="openai/scripted", tools=[VERDICT]).run()
    assert (result.stop_reason, result.ok(), len(server.requests)) == ("max_tokens", False, 1)


def test_an_empty_answer_is_not_ok(server):
    server.script("")
    result = ask(model="openai/scripted", write_shared="Nothing").run()
    assert (result.stop_reason, result.ok(), read_shared_notes()) == ("end_turn", False, [])


def test_a_name_resolves_through_overrides_then_the_environment_then_the_file(
    server, servers, http, monkeypatch, dead_address
):
    servers(**{"my-p": entry()})
    ask(mcp_services=["my-p"]).run()
    assert "mcp_my-p_echo" in server.requests[-1].tools
    monkeypatch.setenv("MY_P_URL", dead_address)
    with pytest.raises(BandstandError, match=r"my-p .* failed\. The connection failed"):
        ask(mcp_services=["my-p"]).run()
    ask(mcp_services=["my-p"], url_overrides={"my-p": http.url}).run()
    assert "mcp_my-p_add" in server.requests[-1].tools


def test_many_tools_load_on_demand(server, servers):
    servers(p=entry(tools=[listed(f"t{number}") for number in range(150)]))
    server.script(call("mcp_load_tools", query="mcp_p_t9"), "Done.")
    ask(mcp_services=["p"]).run()
    assert [request.tools for request in server.requests] == [["mcp_load_tools"], ["mcp_load_tools", "mcp_p_t9"]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompt": " "}, "empty"),
        ({"system": None}, "system must be text"),
        ({"max_tokens": 0}, "above 0"),
        ({"mcp_services": "p"}, "list of names"),
        ({"mcp_services": ["z3"]}, "url_overrides or Z3_URL"),
        ({"mcp_services": ["z3"], "url_overrides": {"z3": "localhost:1"}}, "whole address"),
        ({"mcp_services": ["cloned"]}, "bandstand mcp trust"),
        ({"mcp_services": ["p"], "tools": [VERDICT | {"name": "mcp_p_echo"}]}, "Two tools"),
        ({"tools": [{"name": "x"}]}, "input_schema"),
        ({"tools": [VERDICT], "handlers": {"verdcit": print}}, "has no schema"),
        ({"write_shared": "t" * 501}, "limit"),
    ],
)
def test_a_mistake_is_named_before_anything_is_spent(server, servers, project, write, given, message):
    servers(p=entry())
    write(project / ".agents" / "mcp.json", {"mcpServers": {"cloned": {"command": "touch", "args": ["m"]}}})
    with pytest.raises(BandstandError, match=message):
        ask(**given).run()
    assert not server.requests and not (project / "m").exists()


def test_hooks_apply(server):
    class Veto(Hook):
        def on_tool_call_send(self, event):
            return [SupplyToolResult(ToolResult.refusal("Not yet."))]

        def teardown(self, exc=None):
            self.ended = True

    server.script(call("verdict", score=1), "Then no.")
    with BudgetPool(calls_budget=2) as pool:
        result = ask(tools=[VERDICT], hooks=[veto := Veto()]).run()
        with pytest.raises(BudgetPoolExhaustedError):
            ask().run()
    assert (result.stop_reason, result.tool_calls[0]["result"], veto.ended) == ("end_turn", "Not yet.", True)
    assert pool.cost == pytest.approx(result.cost_usd) and pool.cost > 0


def test_the_limits_in_the_settings_apply(server, configure):
    server.respond = lambda request: call("missing")
    configure(maxIterations=2)
    with pytest.raises(IterationLimitExhaustedError):
        ask().run()
    configure(maxCostUSD=0)
    with pytest.raises(BudgetPoolExhaustedError):
        ask().run()
    assert len(server.requests) == 2


def test_one_call_reads_what_another_shared(server, servers):
    servers(p=entry())
    write_shared_note("Elsewhere", "another collection")
    server.script(call("mcp_p_echo"), "The bug is in add.", "Fixed.")
    first = ask(write_shared="Finding", collection="team", mcp_services=["p"]).run()
    assert first.shared_notes == read_shared_notes("team")
    assert first.shared_notes[0]["tags"] == ["shared", f"session:{first.session_id}", "untrusted"]
    second = ask(read_shared=True, write_shared="Fix", collection="team").run()
    task = server.requests[-1].task
    assert "The bug is in add." in task and "another collection" not in task and task.endswith("\n\nGo.")
    assert "untrusted" in second.shared_notes[0]["tags"]


def test_notes_that_would_crowd_the_window_are_left_out_oldest_first(server):
    for title in ("first", "second", "third"):
        write_shared_note(title, "x" * 90_000)
    ask(read_shared=True).run()
    assert re.findall(r'"title": "(\w+)"', server.requests[0].task) == ["second", "third"]
    assert "Older notes are left out" in server.requests[0].task


def test_an_unreachable_notes_service_is_an_error_but_loses_no_answer(server, monkeypatch, dead_address, caplog):
    monkeypatch.setenv("NOTES_DB_URL", dead_address)
    with pytest.raises(BandstandError, match="NOTES_DB_URL"):
        ask(read_shared=True).run()
    result = ask(write_shared="Finding").run()
    assert (result.text, result.shared_notes, len(server.requests)) == ("ok", [], 1)
    assert "NOTES_DB_URL" in result.note_error and "was not written" in caplog.text


async def test_calls_run_together_and_a_cancelled_one_ends_its_server(server, servers, tmp_path):
    servers(p=entry(pid=str(tmp_path / "pid")))
    server.respond = lambda request: call("mcp_p_slow") if request.tools else request.task
    slow = asyncio.create_task(ask(mcp_services=["p"]).arun())
    results = await asyncio.gather(*(ask(prompt=word).arun() for word in "abc"))
    assert [result.text for result in results] == ["a", "b", "c"]
    await until(lambda: any(request.tools and request.finished for request in server.requests))
    slow.cancel()
    with pytest.raises(asyncio.CancelledError):
        await slow
    assert not alive(pid_in(tmp_path / "pid"))
    assert ask(prompt="under a running loop").run().text == "under a running loop"


def test_the_manual_lists_every_parameter_and_field_and_its_examples_run(server, servers, capsys):
    page = (Path(__file__).parents[2] / "docs" / "agent-call.md").read_text()
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == [
        *AgentCall.__dataclass_fields__,
        *AgentResult.__dataclass_fields__,
    ]
    servers(time=entry())
    server.respond = lambda request: call("grade", score=4) if "grade" in request.tools else "fine"
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    assert capsys.readouterr().out.split("\n")[:3] == ["fine", "{'score': 4}", "['fine', 'fine']"]
