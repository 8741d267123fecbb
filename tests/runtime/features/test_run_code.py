"""`run_code`: sandboxed code that uses the agent's tools and starts subagents."""

import json

import psutil
import pytest

from bandstand.runtime.api import updates as up
from bandstand.runtime.features.code.feature import Code
from bandstand.runtime.hooks import ATIFReplay, ATIFTrace, Hook, RecursionLimit, ValidateREPLCode
from bandstand.runtime.hooks.effects import Abort
from bandstand.runtime.repl import SandboxREPL
from support.driving import alive, until
from support.server import WAIT, call, cast, held


def code(text):
    return call("run_code", code=text)


def sandboxes():
    return [each for each in psutil.Process().children() if each.name() == "monty" and alive(each.pid)]


async def test_one_step_reads_200_files_and_the_model_sees_only_the_sum(start, server, project, write):
    for number in range(200):
        write(project / f"data/{number}.txt", f"marker\n{number}\n")
    reading = "texts = await asyncio.gather(*[read_file(path) for path in await find('*.txt')])"
    server.script(code(reading), code("sum(int(text.split()[1]) for text in texts)"), "done")
    chat = await start()
    assert (await chat.ask("go")).ok
    assert server.requests[-1].results == ["(no output)", "19900"] and not server.requests[-1].says("marker")
    tools = [entry for entry in chat.view.lead.entries if entry.kind == "tool"]
    assert tools[0].display["summary"] == "201 calls"
    assert [entry.name for entry in tools if entry.nested] == ["find", *["read_file"] * 4]
    assert tools[-2].display["summary"] == "197 more calls" and len(set(tools[-2].text.splitlines())) == 197
    assert not sandboxes()


async def test_errors_go_back_to_the_model(use, project):
    results = await use(
        code("write_file('a', 'b')"),
        code("print('so far')\nawait read_file('missing')"),
        code("await read_file('a', path='a')"),
        code("await read_file(nope=1)"),
        code("open('a', 'w')"),
        code("await run_code('1')"),
        code("def ("),
        code("raise ValueError('mine')"),
        code("ls = await ls()"),
        code("print(await ls())\nreturn 5"),
    )
    expected = "`await write_file(...)`", "so far\nRuntimeError", "TypeError", "takes: path", "PermissionError"
    expected += "NameError", "SyntaxError", "ValueError: mine", "(no output)", "[]\n5"
    assert [result for result, words in zip(results, expected, strict=True) if words not in result] == []
    assert not list(project.iterdir())


async def test_a_denied_tool_fails_and_so_does_invoke_without_delegation(use, home, write, project):
    denied = {"deniedTools": ["write_file", "spawn_subagent"]}
    write(home.settings / "agents/reader.json", {"id": "reader", "name": "Reader", "config": denied})
    results = await use(code("await write_file('a', 'b')"), code("await invoke(task='x')"), agent="reader")
    assert "'write_file' is not defined" in results[0] and "may not start subagents" in results[1]
    assert not list(project.iterdir())


async def test_a_gated_call_raises_the_card_and_its_wait_is_not_counted(start, server, project):
    text = "for name in 'ab':\n    try: await write_file(name, 'x')\n    except PermissionError as error: print(error)"
    server.script(code(text), "done")
    chat = await start()
    chat.engine.feature(Code).repl = SandboxREPL(exec_timeout=0.2)
    await chat.say("go")
    request = await chat.asked()
    assert (request.kind, request.subject, list(project.iterdir())) == ("approval", "a", [])
    await until(lambda: up.Update(up.LEAD).at > request.at + 0.3)
    await chat.reply(True)
    await chat.reply(False)
    await chat.idle()
    assert [each.name for each in project.iterdir()] == ["a"]
    assert server.requests[-1].last.startswith("The user denied")
    assert [entry.decision for entry in chat.view.lead.entries if entry.nested] == ["approved by you", "denied by you"]


@pytest.mark.parametrize("stuck", ["while True: pass", "await write_file('a', 'b')"])
async def test_an_interrupt_ends_the_code_and_keeps_earlier_variables(start, server, stuck):
    server.script(code("n = 1"), code(f"n = 2\nprint('begun')\nawait ls()\n{stuck}"), code("n"), "done")
    chat = await start()
    await chat.say("go")
    await (chat.asked() if "await" in stuck else until(lambda: chat.of(up.InnerCall)))
    chat.interrupt()
    await chat.idle()
    assert not chat.view.requests
    await until(lambda: not sandboxes())
    await chat.ask("again")
    _, interrupted, kept = server.requests[-1].results
    assert ("begun" in interrupted, kept) == (True, "1")


async def test_invoke_fans_out_through_one_slot_and_shares_the_budget(start, server, configure, project, write):
    configure(maxLiveSubagents=1)
    write(project / "step.txt", "100")
    server.respond = cast(
        [code("await asyncio.gather(*[invoke(ReturnType(list[int]), task='mid', n=n) for n in range(3)])"), "done"],
        mid=[
            "got = await asyncio.gather(invoke('leaf', n=n), read_file('step.txt'))\nreturn got",
            "return [got[0] + int(got[1])]",
        ],
        leaf=["return n * 2"],
    )
    chat = await start()
    assert (await chat.ask("go")).ok
    assert server.requests[-1].results == ["[[100], [102], [104]]"]
    assert [(each.depth, each.state) for each in chat.view.subagents()] == [(1, "done"), (2, "done")] * 3
    assert chat.view.total.calls == len(server.requests) == 11
    assert chat.engine.budget.cost == pytest.approx(chat.view.total.cost)
    child = next(each for each in server.requests if each.is_child)
    assert "read_file(path, offset=None, limit=None)" in child.system and "`n` (int): 0" in child.system
    assert chat.child("leaf").entries[1].text == "``````python\nreturn n * 2\n``````"
    assert not child.tools and not server.requests[-1].says("Subagents have ended")


async def test_an_invoked_run_is_paused_and_stopped_like_any_child(start, server):
    slow, never = held("await ls()\nreturn 'fine'"), held()
    text = (
        "async def attempt(task):\n    try: return await invoke(task=task)\n"
        "    except Exception as error: return str(error)\nawait asyncio.gather(attempt('slow'), attempt('never'))"
    )
    server.respond = cast([code(text), "done"], slow=[slow], never=[never])
    chat = await start()
    await chat.say("go")
    await until(lambda: len(server.requests) == 3)
    assert chat.view.lead.state == "waiting"
    await chat.do(chat.pause(chat.child("slow").id))
    slow.hold.set()
    paused = await chat.reaches("slow", "paused")
    chat.stop(chat.child("never").id)
    await chat.reaches("never", "stopped")
    assert not [entry for entry in paused.entries if entry.kind == "tool"]
    chat.resume(paused.id)
    await chat.idle()
    assert (
        server.requests[-1]
        .messages[-2]["content"]
        .startswith("['fine', 'The subagent never is stopped. The user stopped it.")
    )


async def test_a_childs_code_passes_the_gate_in_its_own_name(start, server):
    server.respond = cast([code("await invoke(task='kid')"), "done"], kid=["await write_file('a', 'b')", "return 1"])
    chat = await start()
    await chat.say("go")
    assert (await chat.reply(False)).agent == chat.child("kid").id
    await chat.idle()
    assert server.requests[-2].last.startswith("PermissionError") and server.requests[-1].last == "1"


async def test_runs_that_outlast_failed_code_can_be_collected(start, server):
    slow = held("return 'late'")

    def wait(request):
        slow.hold.set()
        return WAIT

    fan_out = code("await asyncio.gather(invoke(task='slow'), invoke(task='bad'))")
    server.respond = cast([fan_out, wait, "done"], slow=[slow], bad=["raise ValueError('no data')"])
    await (await start()).ask("go")
    failed, collected = server.requests[-1].results
    assert "no data" in failed and "without the results of slow (a1)" in failed and '"late"' in collected


async def test_a_stopped_child_goes_on_writing_code_after_a_restart(start, server):
    server.respond = cast([code("await invoke(task='kid')"), "done"], kid=["x = 1", held()])
    first = await start(id="kept")
    await first.say("go")
    await until(lambda: len(server.requests) == 3)
    await first.__aexit__(None, None, None)
    server.respond = cast(["done"], kid=["return 'resumed'"])
    second = await start(id="kept")
    await second.say("carry on", to="a1")
    await second.reaches("kid", "done")
    assert second.child("kid").activity == "resumed" and "REPL has restarted" in server.requests[3].system


async def test_depth_limits_hold(start, server, configure):
    configure(maxSubagentDepth=1)
    server.respond = cast([code("await invoke(task='kid')"), "done"], kid=["await invoke(task='kid')", "return 1"])
    await (await start()).ask("go")
    assert server.requests[2].last.startswith("NameError")
    await (await start(hooks=[RecursionLimit(max_depth=1)])).ask("go")
    assert "may not start subagents" in server.requests[-1].last


async def test_hooks_can_veto_the_code_and_the_code_cannot_catch_an_abort(start, server):
    def no_loops(text):
        if "while" in text:
            raise ValueError("no loops")

    class Forbidding(Hook):
        def on_tool_call_send(self, event):
            return [Abort(PermissionError("forbidden"))] if event.inside else None

    server.script(code("while True: pass"), code("try: await ls()\nexcept BaseException: pass"), "done")
    result = await (await start(hooks=[ValidateREPLCode(no_loops), Forbidding()])).ask("go")
    assert "no loops" in server.requests[-1].last
    assert not result.ok and "forbidden" in result.error


async def test_code_and_its_subagents_are_traced_and_replayed(start, server, tmp_path):
    server.respond = cast([code("await invoke(task='kid') + 1"), lambda r: r.last], kid=["await ls()\nreturn 41"])
    path = tmp_path / "trace.json"
    assert (await (await start(hooks=[ATIFTrace(path)])).ask("go")).answer == "42"
    trace = json.loads(path.read_text())
    results = [each for step in trace["steps"] for each in step.get("observation", {}).get("results", [])]
    assert [each["content"] for each in results if "content" in each].count("42") == 1
    assert [child["agent"]["extra"]["name"] for child in trace["subagent_trajectories"]] == ["kid"]
    assert (await (await start(hooks=[ATIFReplay(path, detect_divergence=True)])).ask("go")).answer == "42"
    assert len(server.requests) == 3
