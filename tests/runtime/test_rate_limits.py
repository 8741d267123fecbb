"""A team under a provider's rate limit."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from bandstand.runtime import AgentCall
from bandstand.runtime.api import updates as up
from support.driving import until
from support.server import FORMATS, WAIT, Reply, call, cast, held, spawn

THIRTY = call("map_subagents", task="part {{input}}", inputs=list(range(30)))
THREE_CALLS = [Reply("", [call("ls")], pace=0.01), Reply("", [call("ls")], pace=0.01), Reply("done " * 9, pace=0.01)]


@pytest.fixture(autouse=True)
def all_at_once(configure):
    configure(maxLiveSubagents=30)


def states(chat):
    return [child.state for child in chat.view.subagents()]


@pytest.mark.parametrize("retry_after", [True, False])
@pytest.mark.parametrize("api", FORMATS)
async def test_thirty_children_finish_under_a_limit_on_calls_at_once(speak, start, server, api, retry_after):
    speak(api)
    server.limit(at_once=5, retry_after=retry_after)
    server.respond = cast([[THIRTY, WAIT], "end"], others=THREE_CALLS)
    chat = await start()
    assert (await chat.ask("go")).ok
    assert states(chat) == ["done"] * 30
    assert server.most_active == 5
    assert "rate limited" in {update.state for update in chat.of(up.StateChanged)}
    assert chat.view.total.calls == len(server.requests) == 92


@pytest.mark.parametrize(
    ("api", "limit"),
    [
        ("messages", {}),
        ("responses", {"window": True}),
        ("chat", {"headers": False}),
        ("chat", {"headers": False, "retry_after": False}),
        ("chat", {"headers": False, "retry_after": False, "window": True}),
    ],
)
async def test_thirty_children_finish_under_a_limit_on_tokens(speak, start, server, api, limit):
    speak(api)
    server.limit(tokens=60_000, per=0.5, **limit)
    server.respond = cast([[THIRTY, WAIT], "end"], others=THREE_CALLS)
    chat = await start()
    assert (await chat.ask("go")).ok
    assert states(chat) == ["done"] * 30


@pytest.mark.xdist_group("litellm")
@pytest.mark.parametrize("backend", ["direct", "litellm"])
async def test_headers_hold_a_call_back_before_it_is_refused(start, server, backend):
    server.limit(tokens=5000, per=1.0)
    server.script(call("ls"), call("ls"), call("ls"), "done")
    chat = await start(backend=backend)
    assert (await chat.ask("word " * 800)).ok
    assert server.throttled == 0
    assert "rate limited" in {update.state for update in chat.of(up.StateChanged)}


async def crowd(start, server, answer):
    """A chat whose lead is idle, with one child in flight and two behind it."""
    server.respond = cast([[spawn("a"), spawn("b"), spawn("c")], "started", "heard"], others=[answer])
    chat = await start()
    server.limit(at_once=1, retry_after=False)
    await chat.say("go")
    await until(lambda: states(chat).count("rate limited") == 2 and chat.view.lead.state == "rate limited")
    return chat


async def test_the_lead_goes_first_and_nobody_runs_out_of_retries(start, server):
    chat = await crowd(start, server, answer := held())
    await until(lambda: server.throttled > 8)
    answer.hold.set()
    await chat.idle()
    assert [request.is_child for request in server.requests[:5]] == [False, True, False, True, True]
    assert states(chat) == ["done"] * 3


async def test_a_stop_a_pause_and_an_interrupt_do_not_wait_for_the_limit(start, server):
    chat = await crowd(start, server, answer := held())
    stopped, paused = (child for child in chat.view.subagents() if child.state == "rate limited")
    chat.stop(stopped.id)
    chat.pause(paused.id)
    chat.interrupt()
    await until(lambda: (stopped.state, paused.state, chat.view.lead.state) == ("stopped", "paused", "stopped"))
    assert stopped.cost == paused.cost == 0
    answer.hold.set()
    chat.resume(paused.id)
    await until(lambda: paused.state == "done")


async def test_a_limit_that_never_lifts_ends_in_an_error_and_the_work_goes_on_later(start, server):
    closed, script = [], cast([[spawn("a"), spawn("b"), WAIT], "end"], others=[call("ls"), "done"])

    def respond(request):
        if request.is_child and request.step and not closed:
            closed.append(True)
        return Reply(status=429, error="Slow down") if closed == [True] else script(request)

    server.respond = respond
    chat = await start()
    result = await chat.ask("go")
    assert "rate limiting (Slow down). The limit has not lifted" in result.error
    assert states(chat) == ["failed"] * 2
    closed.append("no longer")
    await asyncio.gather(*(chat.do(chat.carry_on(name)) for name in "ab"))
    await chat.do(chat.retry())
    await chat.idle()
    assert (chat.view.lead.state, states(chat)) == ("done", ["done"] * 2)


async def test_a_lone_call_that_is_always_refused_uses_only_its_retries(start, server, configure):
    configure(maxRetries=2)
    server.respond = lambda request: Reply(status=429)
    assert "has not lifted" in (await (await start()).ask("go")).error
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    "said",
    [
        "You exceeded your current quota, please check your plan and billing details.",
        "You have reached your specified API usage limits. You will regain access on 2099-01-01 at 00:00 UTC.",
    ],
)
async def test_a_spent_quota_fails_at_once(start, server, said):
    server.respond = lambda request: Reply(status=429, error=said)
    assert "credit" in (await (await start()).ask("go")).error
    assert len(server.requests) == 1


def test_scripts_on_many_threads_share_the_limiter(server):
    server.limit(at_once=2, retry_after=False)
    server.respond = lambda request: Reply("word " * 20, pace=0.01)
    with ThreadPoolExecutor(12) as threads:
        results = list(threads.map(lambda _: AgentCall("Be brief.", "go", model="openai/scripted").run(), range(12)))
    assert all(result.ok() for result in results)
