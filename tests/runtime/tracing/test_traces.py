"""ATIF files: written by the hook, by `run --trace` and by an export, and read back by a replay."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from bandstand.runtime import Options, invoke
from bandstand.runtime.engine.export import as_atif
from bandstand.runtime.exceptions import ConfigError, IterationLimitExhaustedError
from bandstand.runtime.hooks import ATIFReplay, ATIFTrace, Hook, IterationLimit, ReturnType
from bandstand.runtime.hooks.effects import ModifyLLMResponse
from bandstand.runtime.store.log import ConversationLog
from bandstand.runtime.tracing.replay import ReplayDivergenceError
from bandstand.runtime.tracing.trace_file import TraceError
from support.driving import Driven, wait_until
from support.server import WAIT, Reply, call, cast, held, spawn
from support.terminal import BANDSTAND

KEY = "sk-a-key-that-no-trace-may-hold"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "out" / "trace.json"


@pytest.fixture
def team(server, project):
    (project / "a.txt").write_text("four")
    server.respond = cast(
        [Reply("Looking.", [call("read_file", path="a.txt"), spawn("a"), spawn("b")], "Think."), WAIT, "4"],
        a=[spawn("deep"), WAIT, "from a"],
        b=[call("nonesuch"), "from b"],
        deep=["from deep"],
    )


async def ask(*prompts, hooks, id=None):
    async with Driven(Options(), hooks=hooks, id=id) as chat:
        return [await chat.ask(prompt) for prompt in prompts][-1]


def load(path):
    return checked(json.loads(path.read_text()))


def checked(run):
    """The format's rules that span fields."""
    children = run.get("subagent_trajectories", [])
    assert [step["step_id"] for step in run["steps"]] == list(range(1, len(run["steps"]) + 1)) != []
    referred = []
    for step in run["steps"]:
        assert step["source"] == "agent" or not set(step) & {"tool_calls", "metrics", "model_name", "reasoning_content"}
        calls = [each["tool_call_id"] for each in step.get("tool_calls", [])]
        for result in step.get("observation", {}).get("results", []):
            assert result.get("source_call_id") in [*calls, None]
            referred += [ref["trajectory_id"] for ref in result.get("subagent_trajectory_ref", [])]
    assert sorted(referred) == sorted(checked(child)["trajectory_id"] for child in children)
    return run


def outline(run):
    children = sorted(map(outline, run.get("subagent_trajectories", [])))
    return run["agent"]["extra"]["name"], run["extra"].get("result"), children


CHILDREN = [("a", "from a", [("deep", "from deep", [])]), ("b", "from b", [])]


async def test_a_trace_and_an_export_hold_the_whole_tree(team, server, trace, home, project):
    result = await ask("go", hooks=[ATIFTrace(trace)], id="t")
    exported = checked(json.loads(as_atif("t", ConversationLog(home, "t", project).read())))
    for run in (load(trace), exported):
        assert outline(run)[1:] == ("4", CHILDREN)
        totals = run["final_metrics"]
        assert totals["total_prompt_tokens"] == sum(request.prompt_tokens for request in server.requests)
        assert totals["total_cost_usd"] == pytest.approx(result.total.cost)
        user, first = [step for step in run["steps"] if step["source"] != "system"][:2]
        assert (user["message"], first["message"], first["reasoning_content"]) == ("go", "Looking.", "Think.")
        assert first["tool_calls"][0]["arguments"] == {"path": "a.txt"}
        assert "1\tfour" in [each.get("content") for each in first["observation"]["results"]]
        assert first["metrics"]["prompt_tokens"] == server.requests[0].prompt_tokens


@pytest.mark.parametrize("source", ["trace", "export"])
async def test_a_replay_makes_no_model_call_and_costs_nothing(team, server, trace, home, project, source):
    await ask("go", hooks=[ATIFTrace(trace)], id="t")
    if source == "export":
        trace.write_bytes(as_atif("t", ConversationLog(home, "t", project).read()))
    made, replay, again = len(server.requests), ATIFReplay(trace), trace.with_name("again.json")
    result = await ask("go", hooks=[replay, ATIFTrace(again)])
    assert (result.answer, result.total.cost, len(server.requests), replay.replayed) == ("4", 0, made, made)
    assert outline(load(again))[2] == CHILDREN


async def test_live_calls_take_over_where_the_trace_ends(server, trace, project):
    server.script(Reply("", [call("ls")], "To be sent back."), "one", "live")
    await ask("first", hooks=[ATIFTrace(trace)])
    result = await ask("first", "second", hooks=[ATIFReplay(trace, detect_divergence=True)])
    assert (result.answer, len(server.requests)) == ("live", 3)
    assert [each["role"] for each in server.requests[-1].messages[1:]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert server.requests[-1].messages[2]["reasoning_content"] == "To be sent back."


async def test_a_hook_that_changes_replies_changes_them_once_in_a_replay(server, trace):
    class Exclaim(Hook):
        def on_llm_query_complete(self, event):
            return [ModifyLLMResponse(f"{event.response.content}!")]

    server.script(Reply("yes", reasoning="Thought."))
    assert (await ask("go", hooks=[Exclaim(), ATIFTrace(trace)])).answer == "yes!"
    assert (await ask("go", hooks=[Exclaim(), ATIFReplay(trace)])).answer == "yes!"


async def test_a_replayed_call_still_needs_approval(server, trace, project):
    server.script(call("write_file", path="m", content="x"), "done")
    async with Driven(Options(approval_policy="high-risk"), hooks=[ATIFTrace(trace)]) as chat:
        await chat.ask("go")
    (project / "m").unlink()
    assert (await ask("go", hooks=[ATIFReplay(trace)])).ok
    assert not (project / "m").exists()


async def test_divergence_names_the_step_and_both_texts(server, trace, project):
    (project / "a").write_text("old")
    server.script(call("read_file", path="a"), "done")
    await ask("go", hooks=[ATIFTrace(trace)])
    (project / "a").write_text("new")
    assert (await ask("go", hooks=[ATIFReplay(trace)])).ok
    error = (await ask("go", hooks=[ATIFReplay(trace, detect_divergence=True)])).error
    assert all(part in error for part in ("trace.json", "before step 4", "old", "new"))
    assert "in its inputs" in (await ask("other", hooks=[ATIFReplay(trace, detect_divergence=True)])).error
    assert len(server.requests) == 2


async def test_a_compaction_is_traced_and_replayed(server, trace, home, write):
    write(home.settings / "agents/default.json", {"config": {"llm": {"maxContextTokens": 16_000}}})
    server.respond = lambda request: "A summary." if request.is_summary else f"answer {len(server.requests)}"
    prompts = [f"{number} " + "word " * 1200 for number in range(9)]
    first = await ask(*prompts, hooks=[ATIFTrace(trace)])
    made = len(server.requests)
    assert [each["extra"]["purpose"] for each in load(trace)["subagent_trajectories"]] == ["compaction"] * (made - 9)
    again = await ask(*prompts, hooks=[ATIFReplay(trace, detect_divergence=True)])
    assert (again.error, again.answer) == ("", first.answer)
    assert len(server.requests) == made > 9


async def test_failed_attempts_count_and_keys_stay_out(server, trace, project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (project / "a").write_text(f"{KEY} \x1b[2J")
    server.script(
        Reply("cut short, and retried", drop_after=1), call("read_file", path="a"), Reply(status=400, error=KEY)
    )
    result = await ask(f"use {KEY} \udc80", hooks=[ATIFTrace(trace)])
    run = load(trace)
    assert (run["extra"]["status"], run["extra"]["error"]) == ("failed", result.error)
    assert run["final_metrics"]["total_cost_usd"] == pytest.approx(result.total.cost)
    assert KEY not in trace.read_text()


async def test_an_unpriced_model_has_no_cost_rather_than_zero(server, trace, configure, monkeypatch):
    monkeypatch.setenv("http_proxy", server.root)
    configure(apiBase="http://models.example.invalid/v1", models={})
    await ask("go", hooks=[ATIFTrace(trace)])
    assert "cost_usd" not in trace.read_text()
    assert load(trace)["final_metrics"]["total_prompt_tokens"] == server.requests[0].prompt_tokens


async def test_separate_conversations_share_a_file_and_replay_from_it(server, trace):
    server.respond = lambda request: request.last.upper()
    with ATIFTrace(trace):
        for prompt in ("one", "two"):
            await ask(prompt, hooks=[])
    assert [child[1] for child in outline(load(trace))[2]] == ["ONE", "TWO"]
    with ATIFReplay(trace):
        assert [(await ask(prompt, hooks=[])).answer for prompt in ("two", "one")] == ["TWO", "ONE"]
    assert len(server.requests) == 2


def coder(request):
    """Asks a nested run for each double, after one wrong answer."""
    if number := re.search(r"Double (\d+)", request.task):
        return f"return {number[1]} * 2"
    steps = [
        "parts = [invoke(task=f'Double {n}') for n in numbers]\nprint(parts)",
        "return 'wrong'",
        "return sum(parts)",
    ]
    return steps[request.step]


def test_invoke_is_traced_and_replayed_with_its_nested_runs(server, trace):
    server.respond = coder
    with ATIFTrace(trace):
        assert invoke(ReturnType(int), task="Sum", numbers=[1, 2], thing=object()) == 6
    run, made = load(trace), len(server.requests)
    assert outline(run)[1:] == ("6", [("agent", "2", []), ("agent", "4", [])])
    seen = [step["observation"]["results"][-1]["content"] for step in run["steps"] if step["source"] == "agent"]
    assert ("[2, 4]" in seen[0], "ReturnTypeError" in seen[1], seen[2]) == (True, True, "Returned 6")
    with ATIFReplay(trace, detect_divergence=True):
        assert invoke(ReturnType(int), task="Sum", numbers=[1, 2], thing=object()) == 6
    with pytest.raises(ReplayDivergenceError, match="numbers"), ATIFReplay(trace, detect_divergence=True):
        invoke(ReturnType(int), task="Sum", numbers=[5], thing=object())
    assert len(server.requests) == made


def test_an_invoke_that_was_cut_short_resumes_from_its_trace(server, trace):
    server.respond = coder
    with pytest.raises(IterationLimitExhaustedError), ATIFTrace(trace):
        invoke(ReturnType(int), IterationLimit(2), task="Sum", numbers=[1, 2])
    made = len(server.requests)
    with ATIFReplay(trace), ATIFTrace(trace):
        assert invoke(ReturnType(int), task="Sum", numbers=[1, 2]) == 6
    assert (len(server.requests), load(trace)["extra"]["status"]) == (made + 1, "completed")


def test_invokes_on_several_threads_replay_in_any_order(server, trace):
    def doubles(hook, numbers):
        with hook, ThreadPoolExecutor(4) as threads:
            return list(threads.map(lambda number: invoke(hook, task=f"Double {number}"), numbers))

    server.respond = coder
    assert doubles(ATIFTrace(trace), range(8)) == list(range(0, 16, 2))
    assert doubles(ATIFReplay(trace, detect_divergence=True), range(7, -1, -1)) == list(range(14, -1, -2))
    assert len(server.requests) == 8


async def test_runs_that_the_chats_code_starts_are_traced_and_replayed(server, trace):
    code = "import asyncio\nsum(await asyncio.gather(invoke(task='Double 1'), invoke(task='Double 2')))"

    def respond(request):
        if "run_code" not in request.tools:
            return coder(request)
        return request.results[0] if request.step else call("run_code", code=code)

    server.respond = respond
    first = await ask("go", hooks=[ATIFTrace(trace)])
    assert "6" in first.answer
    assert [child[1] for child in outline(load(trace))[2]] == ["2", "4"]
    again = await ask("go", hooks=[ATIFReplay(trace, detect_divergence=True)])
    assert (again.error, again.answer) == ("", first.answer)
    assert len(server.requests) == 4


STEP = {"step_id": 1, "source": "agent", "message": "hi"}


async def test_another_programs_trace_replays(server, trace, write):
    step = STEP | {"message": [{"type": "text", "text": "theirs"}], "tool_calls": None}
    step |= {"extra": {"name": 7, "inputs": [1], "provider": {}}}
    write(trace, {"schema_version": "ATIF-v1.6", "agent": {"name": "x"}, "steps": [step], "extra": {"group": "a"}})
    assert ((await ask("go", hooks=[ATIFReplay(trace)])).answer, server.requests) == ("theirs", [])


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ('{\n "steps": [', "line 2, column 12"),
        ("", "line 1, column 1"),
        (b"\xff\x00\x01", "line 1"),
        ("[" * 100_000, "its top"),
        ("[]", "its top"),
        ('{"steps": ' + "9" * 5000 + "}", "its top"),
        ({"steps": []}, "at agent"),
        ({"agent": {}, "steps": [STEP, STEP | {"source": "robot"}]}, "steps[1].source"),
        ({"agent": {}, "steps": [], "schema_version": "ATIF-v2.0"}, "schema_version"),
        (
            {"agent": {}, "steps": [], "subagent_trajectories": [{"agent": {}, "steps": [STEP | {"tool_calls": [3]}]}]},
            "subagent_trajectories[0].steps[0].tool_calls[0]",
        ),
        ({"agent": {"name": "bandstand"}, "steps": [], "extra": {"version": 99}}, "upgrade"),
        (None, "No such file"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_damaged_trace_names_the_file_and_the_place(trace, write, content, place):
    if content is not None:
        write(trace, content)
    with pytest.raises(TraceError) as caught:
        ATIFReplay(trace)
    assert "trace.json" in str(caught.value)
    assert place in str(caught.value)


async def test_an_unwritable_path_is_refused_before_anything_is_spent(server, project):
    with pytest.raises(ConfigError, match="Is a folder"):
        await ask("go", hooks=[ATIFTrace(project)])
    assert not server.requests


def test_run_writes_a_trace_that_the_settings_can_replay(team, server, trace, configure):
    def run(*flags):
        return subprocess.run([BANDSTAND, "run", "go", *flags], input="", capture_output=True, text=True, check=True)

    result = json.loads(run("--json", "--trace", trace).stdout)
    saved, made = load(trace), len(server.requests)
    assert (saved["session_id"], outline(saved)[2]) == (result["conversationId"], CHILDREN)
    assert saved["final_metrics"]["total_cost_usd"] == pytest.approx(result["costUSD"])
    configure(hooks=[{"path": "bandstand.runtime.tracing.replay:ATIFReplay", "args": {"path": str(trace)}}])
    assert (run().stdout, len(server.requests)) == ("4\n", made)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, "aborted"), (signal.SIGKILL, "running")])
def test_a_run_that_is_ended_leaves_a_whole_trace(server, trace, number, status):
    server.script(call("ls"), held())
    with subprocess.Popen([BANDSTAND, "run", "go", "--trace", trace], stdin=subprocess.DEVNULL) as process:
        wait_until(lambda: len(server.requests) == 2)
        os.kill(process.pid, number)
    run = load(trace)
    assert (run["extra"]["status"], run["steps"][2]["tool_calls"][0]["function_name"]) == (status, "ls")
