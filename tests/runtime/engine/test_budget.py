import random

import pytest

from bandstand.runtime import Options
from bandstand.runtime.store.ledger import read_spend
from support.driving import Driven, until
from support.server import WAIT, Reply, call, cast, held, spawn

TWENTY = call("map_subagents", task="part {{input}}", inputs=list(range(20)))


def true_spend(server):
    return sum(request.prompt_tokens * 2 + request.completion_tokens * 10 for request in server.requests) / 1e6


@pytest.mark.parametrize("seed", range(6))
async def test_twenty_children_end_within_five_percent_of_the_cap(start, server, configure, seed):
    configure(maxLiveSubagents=20)
    chance = random.Random(seed)
    cap = chance.uniform(0.5, 2)

    def spendthrift(request):
        return Reply("word " * chance.choice([200, 2000, 9000]), [call("ls")], size=4000, pace=0.002)

    server.respond = cast([TWENTY, WAIT, "end"], others=spendthrift)
    result = await (await start(attended=False, max_cost=cap)).ask("go")
    assert result.state == "cut off"
    assert "--max-cost" in result.error
    assert 0.95 * cap <= true_spend(server) <= cap
    assert result.total.cost == pytest.approx(true_spend(server))


async def test_far_from_the_cap_nothing_waits_and_each_call_has_a_fair_share(start, server, configure):
    configure(
        maxLiveSubagents=20,
        models={"openai/scripted": {"inputCostPerMillion": 2, "outputCostPerMillion": 10, "maxOutputTokens": 64_000}},
    )
    server.respond = cast([TWENTY, WAIT, "end"], others=[held()])
    chat = await start(max_cost=5)
    await chat.say("go")
    await until(lambda: server.active == 20 and chat.view.lead.state == "waiting")
    limits = [request.max_tokens for request in server.requests if request.is_child]
    assert min(limits) > 4096
    assert sum(limits) * 10e-6 < 5


async def test_a_call_that_does_not_fit_waits_and_only_then_shrinks(start, server):
    server.respond = cast([[spawn("a"), spawn("b"), WAIT], "end"], others=[answer := held("word " * 2000, size=5000)])
    chat = await start(max_cost=0.072)
    await chat.say("go")
    await until(lambda: chat.view.lead.state == "waiting" and server.active)
    assert [request.max_tokens for request in server.requests if request.is_child] == [4096]
    answer.hold.set()
    await until(lambda: chat.state("a") == chat.state("b") == "done")
    assert 2500 < [request.max_tokens for request in server.requests if request.is_child][1] < 4096


async def test_at_the_cap_everyone_pauses_and_raising_it_loses_nothing(start, server):
    whole = "".join(f"{n:07} " for n in range(3000))

    def writer(request):
        written = "".join(message["content"] for message in request.messages if message["role"] == "assistant")
        return Reply(whole[len(written) :], size=2000)

    server.respond = cast([[spawn("a"), WAIT], "end"], a=writer)
    chat = await start(max_cost=0.04)
    await chat.say("go")
    request = await chat.asked()
    assert (request.kind, request.choices[0]) == ("cap", "Raise it to $0.080")
    assert (await chat.reaches("a", "paused")).activity == "at the spending cap"
    assert true_spend(server) <= 0.04
    await chat.reply(text="$3")
    await chat.idle()
    assert chat.view.status["cap"] == 3
    assert chat.engine.team.agents["a1"].ending.answer == whole


async def test_stopping_at_the_cap_can_be_continued_after_a_restart(server):
    server.respond = lambda request: "answer"
    async with Driven(Options(max_cost=0.001), id="t", attended=True) as chat:
        await chat.say("go")
        await chat.reply(False)
        await chat.idle()
        assert (chat.view.lead.state, server.requests) == ("stopped", [])
    async with Driven(id="t", attended=True) as chat:
        await chat.do(chat.retry())
        await chat.asked()
        await chat.do(chat.choose(max_cost=1))
        await chat.idle()
        assert (chat.view.lead.state, chat.view.requests) == ("done", {})


async def test_the_cap_counts_what_earlier_sittings_spent(server):
    server.script(Reply("a", usage={"prompt_tokens": 499_000, "completion_tokens": 1}))
    async with Driven(Options(max_cost=1), id="t") as chat:
        assert (await chat.ask("one")).ok
    async with Driven(id="t") as chat:
        assert (await chat.ask("two")).state == "cut off"


async def test_the_meter_moves_as_output_streams(start, server):
    server.script(held("word " * 2000, hold_after=100, size=50))
    chat = await start()
    await chat.say("go")
    await until(lambda: chat.view.cost > server.requests[0].prompt_tokens * 2e-6 + 0.0125 if server.requests else False)
    assert chat.view.total.cost == 0


@pytest.fixture
def unpriced(server, configure, monkeypatch):
    monkeypatch.setenv("http_proxy", server.root)
    configure(apiBase="http://models.example.invalid/v1", models={})


async def test_an_unpriced_model_costs_unknown_and_cannot_be_capped(unpriced, start, server):
    assert (await (await start()).ask("hi")).total.known_cost is None
    result = await (await start(attended=False, max_cost=1)).ask("hi")
    assert (result.state, len(server.requests)) == ("failed", 1)
    assert "inputCostPerMillion" in result.error


@pytest.mark.parametrize(("yes", "state", "cap"), [(True, "done", None), (False, "failed", 1)])
async def test_the_chat_asks_whether_to_go_on_uncapped(unpriced, start, yes, state, cap):
    chat = await start(max_cost=1)
    await chat.say("hi")
    assert "inputCostPerMillion" in (await chat.reply(yes)).body
    await chat.idle()
    assert (chat.view.lead.state, chat.view.status["cap"]) == (state, cap)


async def test_a_late_child_is_recorded_under_the_turn_that_started_it(start, server, home):
    server.respond = cast([spawn("a"), "end"], a=[answer := held()])
    chat = await start()
    for text in ("first", "second"):
        await chat.say(text)
        await chat.lead_idle()
    answer.hold.set()
    await chat.idle()
    entries = list(read_spend(home))
    assert [(each.agent_name, each.spent.turn) for each in entries] == [
        *[("default", 1)] * 2, ("default", 2), ("a", 1), ("default", 3)
    ]  # fmt: skip
    assert sum(each.spent.cost for each in entries) == pytest.approx(true_spend(server))


async def test_a_comma_in_a_new_cap_never_makes_it_a_hundred_times_larger(start):
    chat = await start(max_cost=0.001)
    await chat.say("go")
    await chat.reply(text="1,50")
    await until(lambda: chat.view.requests or chat.engine.turns.idle)
    assert chat.view.status["cap"] == 0.001
    await chat.reply(text="Raise it to $1,500.00")
    await chat.idle()
    assert chat.view.status["cap"] == 1500


async def test_the_settings_and_the_agents_file_each_set_the_cap(start, configure, home, write):
    configure(maxCostUSD=0.001)
    write(home.settings / "agents/rich.json", {"config": {"maxCostUSD": 5}})
    given = [{}, {"agent": "rich"}, {"agent": "rich", "max_cost": 0.001}]
    results = [await (await start(attended=False, **options)).ask("go") for options in given]
    assert [result.state for result in results] == ["cut off", "done", "cut off"]


async def test_a_childs_own_cap_covers_its_descendants(start, server):
    spending = [Reply("word " * 2000, [call("ls")], size=9999)]
    inner = [[spawn("b"), spawn("c")], WAIT, "up"]
    server.respond = cast([spawn("a", maxCostUSD=0.2), WAIT, "end"], a=inner, others=spending)
    chat = await start()
    assert (await chat.ask("go")).ok
    assert 0.15 < sum(chat.child(name).cost for name in "abc") <= 0.2


async def test_an_unpriced_child_makes_the_total_unknown(unpriced, start, server, configure):
    configure(models={"openai/scripted": {"inputCostPerMillion": 2, "outputCostPerMillion": 10}, "openai/odd": {}})
    server.respond = cast([spawn("a", model="odd"), WAIT, "end"], a=["ok"])
    total = (await (await start()).ask("go")).total
    assert (total.cost > 0, total.known_cost) == (True, None)
    assert '"costUSD": null' in server.requests[-1].last
