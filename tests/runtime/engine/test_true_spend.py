"""What is shown and capped is what the provider bills, when calls end without saying what they used."""

import asyncio
import base64
import itertools
import json
import random
import subprocess

import pytest

from bandstand.runtime import AgentCall, invoke
from bandstand.runtime.hooks import Hook
from bandstand.runtime.hooks.effects import SupplyLLMResponse
from bandstand.runtime.store.ledger import read_spend
from bandstand.runtime.store.listing import list_conversations
from support.driving import Driven, until
from support.server import FORMATS, WAIT, Reply, call, cast, held, spawn
from support.terminal import BANDSTAND

# A hundred tokens a second, for longer than any test waits.
LONG_THOUGHT = Reply("done", hidden=30_000, think_seconds=300)


def team_of(size):
    return call("map_subagents", task="part {{input}}", inputs=list(range(size)))


def true_spend(server):
    return sum(request.prompt_tokens * 2 + request.completion_tokens * 10 for request in server.requests) / 1e6


def output_of(server):
    return sum(request.completion_tokens for request in server.requests if request.is_child)


@pytest.mark.parametrize("api", FORMATS)
async def test_streams_that_break_in_silent_thought_do_not_pass_the_cap(speak, start, server, api):
    speak(api)
    chance = random.Random(3)

    def thinker(request):
        breaks = request.step > 0 and chance.random() < 0.2
        return Reply("", [call("ls")], hidden=3000, think_seconds=0.25, break_in_thought=breaks)

    server.respond = cast([[team_of(10), WAIT], "end"], others=thinker)
    result = await (await start(attended=False, max_cost=3)).ask("go")
    assert (result.state, result.total.estimated) == ("cut off", True)
    assert 2 < true_spend(server) <= result.total.cost * 1.01 <= 3.03


@pytest.mark.parametrize("api", FORMATS)
async def test_children_stopped_in_silent_thought_are_charged_for_it(speak, start, server, api):
    speak(api)
    server.respond = cast([[team_of(10), WAIT], "end"], others=[LONG_THOUGHT])
    chat = await start()
    await chat.say("go")
    await until(lambda: output_of(server) > 1000)
    for child in chat.view.subagents():
        chat.stop(child.id)
    await chat.idle()
    charged = sum(child.total.completion_tokens for child in chat.view.subagents())
    assert output_of(server) <= charged
    assert chat.view.cost_is_estimate


async def test_a_silence_that_times_out_is_charged_up_to_the_limit(start, server, configure):
    models = {"inputCostPerMillion": 2, "outputCostPerMillion": 10, "maxOutputTokens": 40}
    configure(idleTimeout=0.5, maxRetries=0, models={"openai/scripted": models})
    server.script(Reply("done", hidden=30, think_seconds=300))
    result = await (await start()).ask("go")
    assert ("sent nothing" in result.error, result.total.completion_tokens) == (True, 40)


async def test_calls_in_flight_at_a_kill_count_once(server, home):
    server.respond = cast([[team_of(10), WAIT], "end"], others=[LONG_THOUGHT])
    process = await asyncio.create_subprocess_exec(
        BANDSTAND, "run", "--conversation", "k", "go", stdin=subprocess.DEVNULL
    )
    try:
        await until(lambda: output_of(server) > 1500)
    finally:
        process.kill()
        await process.wait()
    await until(lambda: not server.active)

    def totals():
        return list_conversations(home)[0].cost, sum(entry.spent.cost for entry in read_spend(home))

    listed, in_ledger = totals()
    assert true_spend(server) <= listed == pytest.approx(in_ledger)
    for _ in range(2):
        async with Driven(id="k") as chat:
            assert (chat.view.total.calls, chat.view.total.estimated) == (11, True)
            assert chat.view.cost == pytest.approx(listed)
        assert totals() == pytest.approx((listed, listed))


def dense_text(kind):
    chance = random.Random(1)
    if kind == "numbers":
        return "\n".join(",".join(f"{chance.random():.4f}" for _ in range(10)) for _ in range(350))
    if kind == "base64":
        return base64.encodebytes(chance.randbytes(18_000)).decode()
    return "\n".join("".join(chr(chance.randrange(0x3400, 0x4DB0)) for _ in range(40)) for _ in range(200))


@pytest.mark.parametrize("kind", ["numbers", "base64", "rare characters"])
async def test_text_that_costs_a_token_a_byte_does_not_pass_the_cap(start, server, configure, project, kind):
    configure(maxLiveSubagents=20)
    (project / "data").write_text(dense_text(kind))

    def count_tokens(prompt):
        results = [each["content"].encode() for each in json.loads(prompt)[0] if each["role"] == "tool"]
        return 3000 + sum(len(each) for each in results if len(each) > 20_000)

    server.count_tokens = count_tokens
    # Each child spends its whole allowance of output, so that no slack there hides a prompt's surprise.
    reading = Reply("", [call("read_file", path="data")], pace=0.02)
    server.respond = cast([[team_of(20), WAIT], "end"], others=[reading, Reply("word " * 40_000, size=9999, pace=0.02)])
    assert (await (await start(attended=False, max_cost=1)).ask("go")).state == "cut off"
    assert 0.9 < true_spend(server) <= 1


@pytest.mark.parametrize("by_child", [False, True])
async def test_a_call_gets_all_the_room_that_is_free(speak, start, server, by_child):
    speak("messages")
    thinker = [Reply("The answer.", hidden=9000)]
    server.respond = cast([[spawn("a"), WAIT], "end"], a=thinker) if by_child else cast(thinker)
    assert (await (await start(attended=False, max_cost=0.15)).ask("go")).ok
    assert sum(request.completion_tokens for request in server.requests) < 9100


async def test_a_thought_that_was_cut_off_is_not_tried_again_with_less(speak, start, server):
    speak("messages")
    server.respond = lambda request: Reply("The answer.", hidden=20_000)
    result = await (await start(attended=False, max_cost=0.15)).ask("go")
    assert (result.state, len(server.requests)) == ("cut off", 1)


async def test_a_thought_that_was_cut_off_by_its_share_gets_a_larger_one(speak, start, server):
    speak("messages")
    thinker = Reply("The answer.", hidden=14_000, think_seconds=0.1)
    server.respond = cast(
        [[team_of(8), WAIT], "end"], **{"part 0": [thinker], "others": [Reply("ok", think_seconds=0.05)]}
    )
    chat = await start(attended=False, max_cost=0.9)
    assert (await chat.ask("go")).ok
    limits = [request.max_tokens for request in server.requests if request.task.startswith("part 0")]
    assert limits[0] < 14_000 < limits[-1]
    assert all(later >= 2 * earlier for earlier, later in itertools.pairwise(limits))


async def test_the_meter_is_marked_while_it_holds_an_estimate(start, server):
    server.script(answer := held("word " * 50, hold_after=3))
    chat = await start()
    await chat.say("go")
    await until(lambda: chat.view.cost)
    assert chat.view.cost_is_estimate
    answer.hold.set()
    await chat.idle()
    assert not chat.view.cost_is_estimate


async def test_the_list_of_conversations_includes_what_a_child_spent_last(start, server, home):
    server.respond = cast([spawn("a"), "end"], a=[first := held("", calls=[call("ls")]), held()])
    chat = await start()
    await chat.say("go")
    await chat.lead_idle()
    assert list_conversations(home)[0].cost > 0
    first.hold.set()
    await until(lambda: chat.child("a").total.calls)
    chat.stop("a")
    await chat.reaches("a", "stopped")
    assert chat.view.lead.cost < list_conversations(home)[0].cost == pytest.approx(chat.view.cost)


def test_spend_counts_the_library_too_but_not_a_reply_that_a_hook_supplied(server):
    class Replay(Hook):
        def on_llm_query_send(self, event):
            return [SupplyLLMResponse("return 3", cost_usd=9.0)]

    server.script('return invoke(task="inner")', "return 1", "two")
    assert invoke(task="go") == 1
    assert AgentCall("Be brief.", "go", model="openai/scripted").run().text == "two"
    assert invoke(Replay(), task="go") == 3
    spend = json.loads(subprocess.check_output([BANDSTAND, "spend", "--json"]))
    assert {name: each["calls"] for name, each in spend["byAgent"].items()} == {"invoke": 2, "AgentCall": 1}
    assert spend["costUSD"] == pytest.approx(true_spend(server))


@pytest.mark.parametrize("api", FORMATS)
async def test_an_output_limit_in_extra_body_does_not_lift_the_caps(speak, start, server, configure, api):
    model = speak(api)
    options = {"extra_body": {"max_output_tokens" if api == "responses" else "max_tokens": 64_000}}
    prices = {"inputCostPerMillion": 2, "outputCostPerMillion": 10}
    configure(models={model: prices | {"api": api, "options": options}})
    server.respond = lambda request: Reply("word " * 60_000, size=4000)
    await (await start(attended=False, max_cost=0.3)).ask("go")
    assert 0.1 < true_spend(server) <= 0.3


async def test_a_whole_reply_without_usage_is_charged_for_the_thought_that_it_may_hide(start, server):
    server.script(Reply("done", hidden=60, think_seconds=0.5, usage_at="nowhere"))
    total = (await (await start()).ask("go")).total
    assert total.estimated
    assert total.completion_tokens >= server.requests[0].completion_tokens > 60
