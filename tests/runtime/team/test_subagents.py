import asyncio
import json
import re
import threading

import pytest

from bandstand.runtime import Options
from bandstand.runtime.api import updates as up
from bandstand.runtime.api.commands.choices import Reload
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.team import schemas
from support.driving import Driven, alive, pid_in, until
from support.server import WAIT, Reply, call, cast, held, spawn

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def of(server, task):
    return [request for request in server.requests if (request.task if request.is_child else "lead") == task]


def results_in(text):
    return json.loads(re.search(r"^\[\n.*\n\]", text, re.DOTALL | re.MULTILINE)[0])


def last_results(server):
    said = [message["content"] for message in of(server, "lead")[-1].messages]
    return results_in(next(text for text in reversed(said) if not text.startswith("[Bandstand] The user ")))


def steer(child, action, **more):
    return call("steer_subagent", agentId=child, action=action, **more)


async def test_spawn_returns_at_once_and_wait_gives_the_answer_once_with_its_cost(start, server):
    answer = held("found it")
    server.respond = cast(
        [spawn("a", persona="researcher"), WAIT, call("wait_subagents", agentIds=["a1"]), "end"], a=[answer]
    )
    chat = await start()
    await chat.say("a secret of the lead")
    await until(lambda: chat.view.lead.state == "waiting" and of(server, "a"))
    assert json.loads(of(server, "lead")[1].last) == {"agentId": "a1", "name": "a", "status": "running"}
    child = of(server, "a")[0]
    assert not child.says("a secret of the lead")
    assert "You are a researcher" in child.system
    assert "write_file" not in child.tools
    answer.hold.set()
    await chat.idle()
    _, first, second = of(server, "lead")[-1].results
    cost = pytest.approx(chat.child("a").cost, abs=1e-6)
    assert results_in(first) == [
        {"agentId": "a1", "name": "a", "status": "done", "costUSD": cost, "answer": "found it"}
    ]
    assert "found it" not in second
    assert chat.view.cost == pytest.approx(chat.view.lead.cost + chat.child("a").cost)


async def test_map_queues_past_the_limit_and_answers_in_input_order(start, server, configure):
    configure(maxLiveSubagents=7)
    mapped = call("map_subagents", task="square {{input}}", inputs=list(range(100)), resultSchema=SCHEMA)

    def square(request):
        number = int(request.task.split()[1])
        return Reply(json.dumps({"n": number**2}), pace=0.003 * (number % 5))

    server.respond = cast([mapped, WAIT, "end"], others=square)
    chat = await start()
    await chat.ask("go")
    assert [result["answer"] for result in last_results(server)] == [{"n": n * n} for n in range(100)]
    assert server.most_active <= 7 + 1
    assert any(change.state == "queued" for change in chat.of(up.StateChanged))


@pytest.mark.parametrize(
    ("refused", "words"),
    [
        (call("map_subagents", task="t", inputs=list(range(101))), "at most 100"),
        (spawn("a", resultSchema={"type": "array"}), '"type": "object"'),
        (spawn("a", resultSchema={"type": "object", "required": 3}), "not a valid JSON Schema"),
        (spawn("a", resultSchema={"type": "object", "properties": {"a": {"$ref": "other.json"}}}), "not inside it"),
        (spawn("a", persona="pirate"), "coder, default, researcher"),
        (spawn("a", tools=["manage_memory"]), "no tool"),
        (spawn("a", model="anthropic/claude-haiku-4-5"), "These would do: scripted, small."),
        (spawn("a", model="text-embedding-3-small"), "These would do: scripted, small."),
    ],
)
async def test_a_bad_request_is_refused_at_spawn(use, server, refused, words):
    server.models = ["scripted", "small", "text-embedding-3-small"]
    assert words in await use(refused)
    assert not any(request.is_child for request in server.requests)


async def test_a_child_may_use_another_model_of_its_provider(start, server):
    server.models, server.respond = (
        [],
        cast([spawn("a", model="gpt-5.4-mini"), spawn("b", model="nope"), "end"], a=["ok"]),
    )
    await (await start()).ask("go")
    assert of(server, "a")[0].body["model"] == "gpt-5.4-mini"
    assert "gpt-5.4-mini" in of(server, "lead")[-1].results[1]


async def test_a_schema_mismatch_goes_back_a_bounded_number_of_times(start, server):
    lead = [[spawn("a", resultSchema=SCHEMA), spawn("b", resultSchema=SCHEMA)], WAIT, "end"]
    server.respond = cast(lead, a=['{"n": "x"}', '```json\n{"n": 4}\n```'], b=["prose"])
    await (await start()).ask("go")
    mended, hopeless = last_results(server)
    assert "at $.n" in of(server, "a")[1].last
    assert mended["answer"] == {"n": 4}
    assert (hopeless["status"], len(of(server, "b"))) == ("failed", 4)


async def test_long_answers_share_the_space_and_are_whole_behind_an_id(start, server):
    lead = [[spawn(name) for name in "abc"], WAIT, call("retrieve_tool_result", id="answer-a2", offset=39_000), "end"]
    server.respond = cast(
        lead, a=["short"], b=[Reply("b" * 40_000 + "END", size=9999)], c=[Reply("c" * 50_000, size=9999)]
    )
    await (await start()).ask("go")
    *_, waited, rest = of(server, "lead")[-1].results
    a, b, c = results_in(waited)
    assert (a["answer"], b["resultId"]) == ("short", "answer-a2")
    assert 10_000 < len(b["answerPreview"]) == len(c["answerPreview"])
    assert len(waited) < 30_000
    assert rest == "b" * 1000 + "END"


async def test_unfinished_children_are_reported_as_what_they_are(start, server):
    lead = [
        [spawn("stopped"), spawn("cut", maxIterations=2), spawn("failed"), spawn("poor", maxCostUSD=0.0001)],
        WAIT,
        "end",
    ]
    server.respond = cast(
        lead,
        stopped=[held("So far I know this much", hold_after=1)],
        cut=[Reply("Looking.", [call("ls")])],
        failed=[Reply("Started.", [call("ls")]), Reply(status=400)],
    )
    chat = await start()
    await chat.say("go")
    await until(lambda: chat.child("stopped") and chat.child("stopped").activity == "writing")
    chat.stop("stopped")
    await chat.idle()
    results = last_results(server)
    assert [result["status"] for result in results] == ["stopped", "cut off", "failed", "cut off"]
    assert [result["partialWork"][:8] for result in results] == ["So far I", "Looking.", "Started.", ""]
    assert not any("answer" in result for result in results)
    assert "Do not start its work again" in results[0]["reason"]


async def test_thirty_iterations_at_most_whatever_the_parent_asks(start, server):
    server.respond = cast([spawn("a", maxIterations=99), WAIT, "end"], a=[call("ls")])
    await (await start()).ask("go")
    assert len(of(server, "a")) == 30


async def test_a_users_message_or_the_timeout_ends_a_wait(start, server):
    server.respond = cast([spawn("a"), call("wait_subagents", timeout=0.01), WAIT, "end"], a=[held()])
    chat = await start()
    await chat.say("go")
    await until(lambda: len(of(server, "lead")) == 3 and chat.view.lead.state == "waiting")
    await chat.say("are you there?")
    await chat.lead_idle()
    assert of(server, "lead")[-1].last == "are you there?"
    assert results_in(of(server, "lead")[-1].results[-1])[0]["status"] == "running" == chat.state("a")


async def test_a_paused_child_spends_nothing_and_repeats_nothing(start, server, project):
    first = held(calls=[call("execute_command", command="echo x >> log")])
    server.respond = cast([[spawn("a"), spawn("b")], "end"], a=[first, "done"], b=[other := held()])
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until(lambda: of(server, "a"))
    chat.pause("a")
    await chat.reaches("a", "pausing")
    first.hold.set()
    assert (await chat.reaches("a", "paused")).activity == "by you"
    other.hold.set()
    await chat.reaches("b", "done")
    assert (len(of(server, "a")), (project / "log").exists()) == (1, False)
    chat.resume("a")
    await chat.reaches("a", "done")
    assert (len(of(server, "a")), (project / "log").read_text()) == (2, "x\n")


async def test_a_pause_holds_a_child_in_its_retry_wait_and_after_its_approval(start, server, project):
    limited = Reply(status=429, headers={"Retry-After": "600"})
    server.respond = cast(
        [[spawn("a"), spawn("b")], "end"], a=[limited], b=[call("write_file", path="f", content=""), "ok"]
    )
    chat = await start()
    await chat.say("go")
    await until(lambda: chat.child("a") and chat.child("a").retry and chat.view.requests)
    chat.pause("a")
    chat.pause("b")
    await chat.reply()
    await chat.reaches("a", "paused")
    await chat.reaches("b", "paused")
    assert not (project / "f").exists()


async def test_guidance_comes_before_the_next_tool_call_or_returns_undelivered(start, server, project):
    acting, finishing = held(calls=[call("write_file", path="f", content="")]), held("final")
    guiding = held(calls=[steer("a1", "message", message="leave f alone"), steer("b", "message", message="too late")])
    server.respond = cast([[spawn("a"), spawn("b")], guiding, WAIT, "end"], a=[acting, "left it"], b=[finishing])
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until(lambda: of(server, "a") and of(server, "b"))
    guiding.hold.set()
    await until(lambda: chat.view.lead.state == "waiting")
    acting.hold.set()
    finishing.hold.set()
    await chat.idle()
    assert of(server, "a")[-1].last == "leave f alone"
    assert not (project / "f").exists()
    assert [result.get("undeliveredMessages") for result in last_results(server)] == [None, ["too late"]]


async def test_the_user_can_message_a_child_that_is_finishing_or_done(start, server):
    server.respond = cast([spawn("a"), "end"], a=[first := held("one"), "two", "three"])
    chat = await start()
    await chat.say("go")
    await until(lambda: of(server, "a"))
    await chat.say("also this", "a")
    first.hold.set()
    await chat.idle()
    await chat.say("and this", "a")
    await chat.idle()
    assert [request.last for request in of(server, "a")] == ["a", "also this", "and this"]
    assert last_results(server)[0]["answer"] == "three"


async def test_stopping_ends_streams_processes_and_descendants_and_r_continues(start, server, project):
    sleeper = call("execute_command", command="echo $$ > pid; sleep 60")
    server.respond = cast([spawn("a"), "end"], a=[[spawn("b"), spawn("c")], WAIT, "recovered"], b=[sleeper], c=[held()])
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    pid = await until(lambda: of(server, "c") and pid_in(project / "pid"))
    await chat.reaches("a", "waiting")
    await chat.lead_idle()
    chat.stop("a")
    await until(lambda: not alive(pid) and of(server, "c")[0].closed)
    await chat.idle()
    assert [chat.state(name) for name in "abc"] == ["stopped"] * 3
    assert len(of(server, "lead")) == 2, "a child that the user stopped gives the lead no turn"
    await chat.do(chat.carry_on("a"))
    await chat.idle()
    assert last_results(server)[0]["answer"] == "recovered"


async def test_the_parent_can_list_pause_resume_and_cancel(start, server):
    lead = [[spawn("a"), spawn("b")], steer("a", "pause"), steer("b", "cancel"), WAIT, call("list_subagents")]
    looping = [Reply(calls=[call("ls")], pace=0.02)]
    server.respond = cast(
        [*lead, steer("a", "resume"), steer("a", "cancel"), steer("zz", "pause"), "end"], others=looping
    )
    await (await start()).ask("go")
    *_, cancelled, waited, listed, resumed, _, unknown = of(server, "lead")[-1].results
    assert json.loads(cancelled)["status"] == "stopped"
    assert "resume or cancel" in results_in(waited)[0]["pausedBy"], "waiting on a child that it paused does not hang"
    assert [row["name"] for row in results_in(listed)] == ["a", "b"]
    assert json.loads(resumed)["status"] == "running"
    assert "Yours: a1 (a), a2 (b)" in unknown


async def test_depth_stops_at_three_and_one_slot_is_enough(start, server, configure):
    configure(maxLiveSubagents=1)
    parts = {name: [spawn(child), WAIT, "up"] for name, child in zip("abc", "bcd", strict=True)}
    server.respond = cast([spawn("a", tools=["spawn_subagent", "ls"]), WAIT, "end"], **parts)
    chat = await start()
    assert (await chat.ask("go")).ok
    assert [agent.name for agent in chat.view.subagents()] == ["a", "b", "c"]
    assert set(of(server, "c")[0].tools) == {"ls", "post_to_blackboard", "read_blackboard", "retrieve_tool_result"}
    assert {"wait_subagents", "map_subagents", "steer_subagent", "list_subagents"} < set(of(server, "b")[0].tools)


async def test_depth_zero_turns_delegation_off(use, server, configure):
    configure(maxSubagentDepth=0)
    assert "no tool" in await use(spawn("a"))
    assert not any("subagent" in name or "blackboard" in name for name in server.requests[0].tools)


async def test_what_a_parent_may_not_do_is_refused_at_every_depth(start, server, home, write, project):
    write(home.settings / "agents/r.json", {"config": {"deniedTools": ["execute_command"]}})
    forbidden = call("execute_command", command="touch m")
    server.respond = cast([spawn("a"), WAIT, "end"], a=[[forbidden, spawn("b")], WAIT, "up"], b=[forbidden, "up"])
    await (await start(agent="r", approval_policy="high-risk")).ask("go")
    assert all("no tool" in of(server, name)[1].results[0] for name in "ab")
    assert not (project / "m").exists()


async def test_ten_are_live_across_turns(start, server):
    six = call("map_subagents", task="{{input}}", inputs=list("abcdef"))
    server.respond = cast([six, "end", six, "end"], others=[held()])
    chat = await start()
    for _ in range(2):
        await chat.say("go")
        await chat.lead_idle()
    await until(lambda: server.active == 10)
    assert [child.state for child in chat.view.subagents()] == ["running"] * 10 + ["queued"] * 2


async def test_children_that_finish_together_give_the_lead_one_turn(start, server):
    server.respond = cast([[spawn("a"), spawn("b")], "under way", "combined"], others=[answer := held()])
    chat = await start()
    await chat.say("go")
    await until(lambda: chat.view.lead.state.ended and server.active == 2)
    answer.hold.set()
    await chat.idle()
    assert len(of(server, "lead")) == 3
    assert [result["answer"] for result in last_results(server)] == ["held answer"] * 2


async def test_a_finished_child_is_announced_on_the_parents_next_step(start, server):
    server.respond = cast([spawn("a"), busy := held(calls=[call("ls")]), WAIT, "end"], a=[answer := held()])
    chat = await start()
    await chat.say("go")
    await until(lambda: server.active == 2)
    answer.hold.set()
    await chat.reaches("a", "done")
    busy.hold.set()
    await chat.idle()
    assert "a (a1): done" in of(server, "lead")[2].last
    assert last_results(server)[0]["answer"] == "held answer"


async def test_after_an_interrupt_children_go_on_and_wait_for_the_next_message(start, server):
    server.respond = cast([spawn("a"), WAIT, "end"], a=[answer := held()])
    chat = await start()
    await chat.say("go")
    await until(lambda: chat.view.lead.state == "waiting")
    chat.interrupt()
    await chat.lead_idle()
    answer.hold.set()
    await chat.idle()
    assert (chat.state("a"), len(of(server, "lead"))) == ("done", 2)
    await chat.ask("and?")
    assert last_results(server)[0]["answer"] == "held answer"


async def test_unattended_paused_children_are_cancelled_the_rest_awaited_and_the_parent_gets_a_step(start, server):
    lead = [[spawn("paused"), spawn("gated")], steer("paused", "pause"), "early", "final"]
    gated = [call("execute_command", command="touch m"), Reply("It was declined.", pace=0.05)]
    server.respond = cast(lead, paused=[held()], gated=gated)
    result = await (await start(attended=False, max_iterations=3)).ask("go")
    paused, gated = last_results(server)
    assert (result.answer, paused["status"], gated["status"]) == ("final", "stopped", "done")
    assert gated["declinedCalls"] == ["execute_command touch m"]
    assert "nobody is here" in of(server, "gated")[1].last


async def test_unattended_children_never_outlive_the_run(start, server):
    server.respond = cast([spawn("a"), "early", spawn("b"), "final"], a=["ok"], b=[held()])
    chat = await start(attended=False)
    assert (await chat.ask("go")).answer == "final"
    assert chat.state("b") == "stopped"


async def test_the_board_is_shared_bounded_and_survives_a_restart(server):
    posts = [call("post_to_blackboard", text=f"finding {n}") for n in range(1, 503)]
    server.respond = cast([spawn("a"), WAIT, "end"], a=[Reply(calls=posts, size=999), "posted"])
    async with Driven(id="t") as chat:
        await chat.ask("go")
    server.script(call("read_blackboard", since=500), "end")
    async with Driven(id="t") as chat:
        await chat.ask("read")
        assert [post.number for post in chat.view.board] == list(range(3, 503))
        assert len(chat.engine.board.posts) == 500
    assert results_in(server.requests[-1].last) == [
        {"number": n, "author": "a", "text": f"finding {n}"} for n in (501, 502)
    ]


async def test_children_and_their_costs_come_back_on_resume(server):
    server.respond = cast(
        [[spawn("a"), spawn("b")], call("wait_subagents", agentIds=["a"]), "end"], a=["A"], b=[held()]
    )
    async with Driven(id="t", attended=True) as before:
        await before.say("go")
        await until(lambda: before.view.lead.state.ended and of(server, "b"))
    async with Driven(Options(), id="t", attended=True) as after:
        assert [(child.name, child.state) for child in after.view.subagents()] == [("a", "done"), ("b", "stopped")]
        assert [entry.text for entry in after.child("a").entries] == ["a", "A"]
        assert after.view.cost == pytest.approx(before.view.cost) == after.engine.budget.cost
        await asyncio.wait_for(after.ask("again"), 20)
    assert [result["name"] for result in last_results(server)] == ["b"]


async def test_a_map_shares_its_persona_model_limits_and_tools(start, server):
    server.models = ["scripted", "small"]
    shared = {"persona": "researcher", "model": "small", "maxIterations": 2, "tools": ["ls"]}
    mapped = call("map_subagents", task="{{input}}", inputs=["x", "y"], **shared)
    server.respond = cast([mapped, WAIT, "end"], others=[call("ls")])
    await (await start()).ask("go")
    for requests in (of(server, "x"), of(server, "y")):
        assert [(each.body["model"], "grep" in each.tools) for each in requests] == [("small", False)] * 2
        assert "You are a researcher" in requests[0].system
    assert [result["status"] for result in last_results(server)] == ["cut off"] * 2


async def test_the_parent_gets_an_answer_and_never_the_transcript_and_the_whole_of_it_is_saved(server):
    long = Reply("b" * 40_000 + "END", size=9999)
    server.respond = cast([spawn("a"), WAIT, "end"], a=[Reply("thinking aloud", [call("ls")]), long])
    async with Driven(id="t") as chat:
        await chat.ask("go")
    assert not of(server, "lead")[-1].says("thinking aloud")
    server.script(call("retrieve_tool_result", id="answer-a1", offset=40_000), "end")
    async with Driven(id="t") as chat:
        await chat.ask("the rest?")
    assert server.requests[-1].last == "END"


async def test_denying_spawn_takes_the_others_and_granting_it_brings_them(start, server, home, write):
    write(home.settings / "personas/p/persona.md", "---\ntools: ls\n---\nBe brief.")
    write(home.settings / "agents/with.json", {"config": {"persona": "p", "tools": ["spawn_subagent"]}})
    write(home.settings / "agents/without.json", {"config": {"deniedTools": ["spawn_subagent"]}})
    for agent in ("with", "without"):
        await (await start(agent=agent)).ask("go")
    team_tools = [[name for name in each.tools if re.search("subagent|blackboard", name)] for each in server.requests]
    assert [len(names) for names in team_tools] == [9, 0]


async def test_the_lead_has_a_hundred_iterations(start, server):
    server.respond = lambda request: call("list_subagents")
    result = await (await start()).ask("go")
    assert (result.state, len(server.requests)) == ("cut off", 100)


async def test_siblings_share_the_board_without_their_parent(start, server):
    reading = held(calls=[call("read_blackboard")])
    server.respond = cast(
        [[spawn("a"), spawn("b")], WAIT, "end"],
        a=[call("post_to_blackboard", text="in db.py"), "ok"],
        b=[reading, "ok"],
    )
    chat = await start()
    await chat.say("go")
    await chat.reaches("a", "done")
    reading.hold.set()
    await chat.idle()
    assert results_in(of(server, "b")[-1].last) == [{"number": 1, "author": "a", "text": "in db.py"}]


async def test_a_parents_cancel_ends_the_childs_command(start, server, project):
    sleeper = call("execute_command", command="echo $$ > pid; sleep 60")
    server.respond = cast([spawn("a"), cancel := held(calls=[steer("a", "cancel")]), "end"], a=[sleeper])
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    pid = await until(lambda: pid_in(project / "pid"))
    cancel.hold.set()
    await until(lambda: not alive(pid))
    await chat.reaches("a", "stopped")


async def test_a_parent_cannot_resume_what_the_user_paused(start, server):
    resuming = held(calls=[steer("a", "pause"), steer("a", "resume")])
    server.respond = cast([spawn("a"), resuming, "end"], a=[held()])
    chat = await start()
    await chat.say("go")
    await chat.reaches("a", "running")
    await chat.do(chat.pause("a"))
    resuming.hold.set()
    await chat.lead_idle()
    assert "only they can resume" in of(server, "lead")[-1].results[-1]
    assert chat.child("a").activity == "by you"


async def test_a_hundred_long_answers_fit_a_small_window(start, server, home, write):
    write(home.settings / "agents/default.json", {"config": {"llm": {"maxContextTokens": 8000}}})
    server.window, steps = 8000, iter([call("map_subagents", task="t", inputs=list(range(100))), WAIT])

    def respond(request):
        if request.is_child:
            return Reply("word " * 200, size=9999)
        return "A summary." if request.is_summary else next(steps, "end")

    server.respond = respond
    assert (await (await start(attended=False)).ask("go")).ok
    assert not any(request.is_summary for request in server.requests), "the answers were summarised away unread"
    assert "retrieve_tool_result" in server.requests[-1].last


async def test_an_interrupt_as_a_wait_ends_loses_no_answer(start, server):
    reached = asyncio.Event()

    class Slow(Hook):
        async def on_tool_call_complete(self, event):
            if event.name == "wait_subagents":
                reached.set()
                await asyncio.Event().wait()

    server.respond = cast([spawn("a"), WAIT, "end"], a=["found it"])
    chat = await start(hooks=[Slow()])
    await chat.say("go")
    await reached.wait()
    chat.interrupt()
    await chat.idle()
    await chat.ask("and?")
    assert of(server, "lead")[-1].says("found it")


async def test_a_child_that_has_answered_and_awaits_its_own_reads_a_message_at_once(start, server):
    server.respond = cast([spawn("a"), "end"], a=[spawn("b"), "early", "heard you", "final"], b=[inner := held()])
    chat = await start()
    await chat.say("go")
    await chat.reaches("a", "waiting")
    await chat.say("one more thing", "a")
    await until(lambda: of(server, "a")[-1].last == "one more thing")
    inner.hold.set()
    await chat.idle()
    assert (chat.state("b"), last_results(server)[0]["answer"]) == ("done", "final")


async def test_an_answer_that_passed_to_an_ancestor_can_be_waited_for_by_its_id(start, server):
    busy = held(calls=[call("ls")])
    lead = [spawn("a"), busy, call("wait_subagents", agentIds=["a2"]), "end"]
    server.respond = cast(lead, a=[spawn("b"), held()], b=["deep answer"])
    chat = await start()
    await chat.say("go")
    await chat.reaches("b", "done")
    chat.stop("a")
    await chat.reaches("a", "stopped")
    busy.hold.set()
    await chat.idle()
    assert "b (a2): done" in of(server, "lead")[2].last
    assert "deep answer" in of(server, "lead")[3].results[-1]


async def test_guidance_that_came_too_late_is_read_when_the_user_starts_the_child_again(start, server):
    guiding = held(calls=[steer("a", "message", message="also the tests")])
    server.respond = cast([spawn("a"), guiding, held()], a=[first := held("one"), "two"])
    chat = await start()
    await chat.say("go")
    await until(lambda: of(server, "a"))
    guiding.hold.set()
    await until(lambda: len(of(server, "lead")) == 3)
    first.hold.set()
    await chat.reaches("a", "done")
    await chat.say("more", "a")
    await until(lambda: len(of(server, "a")) == 2)
    assert of(server, "a")[1].says("also the tests")


async def test_a_compaction_that_fails_does_not_silence_the_children(start, server):
    team = cast([spawn("a"), "under way", "still waiting", "combined"], a=[answer := held()])
    server.respond = lambda request: " " if request.is_summary else team(request)
    chat = await start()
    for text in ("go", "any news?"):
        await chat.say(text)
        await chat.lead_idle()
    await chat.do(chat.compact())
    await until(lambda: chat.view.lead.state == "failed")
    answer.hold.set()
    await chat.idle()
    assert chat.view.lead.entries[-1].text == "combined"


async def test_a_pause_holds_between_the_calls_of_a_compaction(start, server, home, write):
    write(home.settings / "agents/default.json", {"config": {"llm": {"maxContextTokens": 8000}}})
    empty, team = held(" "), cast([spawn("a"), "end"], a=[Reply("word " * 900, [call("ls")], size=9999)])
    server.respond = lambda request: empty if request.is_summary else team(request)
    chat = await start()
    await chat.say("go")
    await until(lambda: any(request.is_summary for request in server.requests))
    await chat.do(chat.pause("a"))
    empty.hold.set()
    await chat.reaches("a", "paused")
    assert sum(request.is_summary for request in server.requests) == 1


async def test_raising_the_limit_starts_those_in_line(start, server, configure):
    configure(maxLiveSubagents=1)
    server.respond = cast([[spawn("a"), spawn("b")], "end"], others=[held()])
    chat = await start()
    await chat.say("go")
    await chat.lead_idle()
    configure(maxLiveSubagents=2)
    await chat.do(chat.request(Reload()))
    assert chat.state("b") == "running"


async def test_a_schemas_pattern_is_checked_and_one_that_backtracks_freezes_nothing(start, server, monkeypatch):
    def schema(pattern):
        return {"type": "object", "properties": {"s": {"type": "string", "pattern": pattern}}}

    server.respond = cast([spawn("a", resultSchema=schema("^b+$")), WAIT, "end"], a=['{"s": "a"}', '{"s": "b"}'])
    await (await start()).ask("go")
    assert ("at $.s" in of(server, "a")[1].last, last_results(server)[0]["answer"]) == (True, {"s": "b"})
    monkeypatch.setattr(schemas, "CHECK_SECONDS", 0.3)
    slow = json.dumps({"s": "a" * 60 + "!"})
    server.respond = cast([spawn("c", resultSchema=schema(r"^(\w+\s?)+$")), WAIT, "end"], c=[slow])
    await (await start()).ask("go")
    (result,) = last_results(server)
    assert (result["status"], result["partialWork"], "pattern" in result["reason"]) == ("failed", slow, True)


async def test_taking_back_the_message_that_kept_a_child_going_leaves_a_valid_history(start, server, configure):
    configure(maxLiveSubagents=1)
    server.respond = cast([spawn("a"), "end"], a=[spawn("b"), "early", "final"], b=[inner := held()])
    chat = await start()
    await chat.say("go")
    await chat.reaches("a", "waiting")
    await chat.say("never mind", "a")
    await chat.reaches("a", "queued")
    await chat.do(chat.take_back("a"))
    await chat.do(chat.pause("b"))
    inner.hold.set()
    await until(lambda: len(of(server, "a")) == 3)
    assert not server.violations
    assert not of(server, "a")[-1].says("never mind")


async def test_a_child_follows_the_lead_to_another_provider(start, server, configure, monkeypatch, dead_address):
    """The old provider's address is forgotten, so the child's transcript would go to that provider's own service."""
    configure(apiBase=None, backend="direct")
    monkeypatch.setenv("OPENAI_API_BASE", dead_address)
    monkeypatch.setenv("LLAMACPP_API_BASE", server.url)
    server.respond = cast([spawn("a"), "end"], a=["one", "two"])
    chat = await start(api_base=server.url)
    await chat.ask("go")
    await chat.do(chat.choose(model="llamacpp/other"))
    await chat.say("more", "a")
    await chat.idle()
    assert (chat.state("a"), of(server, "a")[-1].body["model"]) == ("done", "other")


async def test_a_stop_that_lands_just_after_an_answer_does_not_lose_it(start, server, monkeypatch):
    server.respond = cast([spawn("a"), WAIT, "end"], a=[spawn("b"), WAIT], b=["found it"])
    chat = await start()
    team, work = chat.engine.team, chat.engine.team.work

    async def work_then_stop(agent):
        answer = await work(agent)
        if agent.name == "b":  # This runs once b's task has ended, and before the team hears of that.
            asyncio.get_running_loop().call_soon(team.stop, agent.parent)
        return answer

    monkeypatch.setattr(chat.engine.team, "work", work_then_stop)
    await chat.ask("go")
    await chat.ask("and?")
    (result,) = [each for each in last_results(server) if each["name"] == "b"]
    assert (result["answer"], "reason" in result) == ("found it", False)


def names_in(view):
    return [child.name for child in view.subagents()]


@pytest.mark.parametrize(
    ("calls", "landed"),
    [
        ([spawn(name) for name in "abc"], names_in),
        ([spawn(name, resultSchema=SCHEMA) for name in "abc"], names_in),
        ([spawn("a", isolation="worktree"), spawn("b"), spawn("c", isolation="worktree")], names_in),
        ([spawn("refused", resultSchema={"type": "array"}), *(spawn(name) for name in "abc")], names_in),
        ([call("post_to_blackboard", text=text) for text in "abc"], lambda view: [post.text for post in view.board]),
    ],
    ids=["subagents", "with schemas", "with copies", "behind a refused one", "posts"],
)
async def test_what_one_reply_asks_for_lands_in_order_though_a_thread_starts_late(
    start, server, git, monkeypatch, calls, landed
):
    delays = iter([])
    monkeypatch.setattr(THREADS, "start", lambda job: threading.Timer(next(delays, 0), job).start())
    asking = held(calls=calls)
    server.respond = cast([asking, WAIT, "end"], a=["A"], b=["B"], c=["C"])
    chat = await start()
    await chat.say("go")
    await until(lambda: server.requests)
    delays = iter([0.2])  # The first thread after the reply starts late.
    asking.hold.set()
    await until(lambda: len(landed(chat.view)) == 3)
    assert landed(chat.view) == ["a", "b", "c"]
