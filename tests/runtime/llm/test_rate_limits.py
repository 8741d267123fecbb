"""A team under a provider's rate limit."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from bandstand.runtime import AgentCall
from bandstand.runtime.api import updates as up
from bandstand.runtime.hooks import Hook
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

    class ChildrenFirst(Hook):
        async def on_llm_query_enter(self, event):
            if event.run.depth == 1 and event.iteration == 1:
                await until(lambda: states(chat).count("rate limited") == 2)

    chat = await start(hooks=[ChildrenFirst()])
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


@pytest.mark.parametrize(("api", "headers"), [("messages", False), ("responses", True), ("chat", False)])
async def test_a_request_larger_than_the_whole_limit_holds_nobody_up(speak, start, server, api, headers):
    speak(api)
    huge = call("spawn_subagent", name="huge", task="word " * 30_000)
    server.respond = cast([[huge, *(spawn(name) for name in "abc")], "started"], others=["done"])
    server.respond = limited_after_the_first(server, tokens=30_000, per=0.5, headers=headers)
    chat = await start()
    await chat.say("go")
    await until(lambda: [chat.state(name) for name in "abc"] == ["done"] * 3)
    await chat.reaches("huge", "failed")
    assert "shorten" in chat.notices("a1") or "/compact" in chat.notices("a1")


async def test_a_long_reply_is_not_taken_for_cached_in_the_next_prompt(speak, start, server):
    speak("messages")
    replies = iter([call("write_file", path="long.txt", content="word " * 30_000)])
    server.respond = lambda request: next(replies, "done")
    server.respond = limited_after_the_first(server, tokens=30_000, per=0.5)
    await (await start(approval_policy="high-risk")).ask("go")
    # The first refusal names the limit, which shows that no wait would help.
    assert server.throttled == 1


async def test_a_lead_whose_cache_has_lapsed_does_not_take_its_children_down(speak, start, server):
    speak("messages")
    server.respond = cast([[spawn(name) for name in "abc"], "started"], others=["done"])
    # The server counts the whole of each prompt, as Anthropic does once its cache has lapsed.
    server.respond = limited_after_the_first(server, tokens=30_000, per=0.5, headers=False)

    class LeadFirst(Hook):
        async def on_llm_query_enter(self, event):
            if event.run.depth > 1:
                await until(lambda: server.throttled > 3)

    chat = await start(hooks=[LeadFirst()])
    await chat.say("word " * 30_000)
    await until(lambda: sum(state.ended for state in states(chat)) == 3)
    assert states(chat) == ["done"] * 3


def limited_after_the_first(server, **limit):
    respond = server.respond

    def limited(request):
        if not request.is_child and not request.step:
            server.limit(**limit)
        return respond(request)

    return limited


async def test_a_lead_that_has_outgrown_the_limit_is_compacted(speak, start, server, project):
    speak("messages")
    for name in "abcdef":
        (project / name).write_text(f"{name}word word word word\n" * 1000)
    reads = iter([[call("read_file", path=name) for name in "abcdef"]])
    server.respond = lambda request: next(reads, "done")
    server.limit(tokens=30_000, per=0.2)
    chat = await start()
    assert (await chat.ask("go")).ok
    assert chat.of(up.HistoryReplaced)


async def test_a_server_that_keeps_asking_for_no_wait_is_not_flooded(start, server):
    replies = iter([call("ls")])
    server.respond = lambda request: next(replies, Reply(status=429, error="Please try again in 1ms."))
    assert "has not lifted" in (await (await start()).ask("go")).error
    # The waits double from 10 ms, and patience lasts 1.2 s.
    assert len(server.requests) < 15


async def test_a_wait_of_hours_is_named_and_not_sat_out(start, server):
    server.script(Reply(status=429, error="Please try again in 2h0m0s."))
    assert "a wait of 2.0 hours: go on then" in (await (await start()).ask("go")).error


async def test_near_the_cap_the_lead_gets_the_next_room_and_the_waiting_say_why(start, server):
    answers = {name: held() for name in "abcdef"}
    server.respond = cast([[spawn(name) for name in answers], "started"], **{k: [v] for k, v in answers.items()})
    # There is room for one call at a time.
    chat = await start(max_cost=0.1)

    def waiting():
        return [agent for agent in chat.view.agents.values() if agent.activity == "waiting for room under the cap"]

    await chat.say("go")
    # A child has the room. The lead's second call has either come before it, or waits behind it.
    await until(lambda: any(request.is_child for request in server.requests) and len(waiting()) >= 5)
    await until(lambda: chat.view.lead.state.ended or chat.view.lead in waiting())
    if chat.view.lead.state.ended:
        await chat.say("are you there?")
    await until(lambda: chat.view.lead in waiting())
    sent = len(server.requests)
    for answer in answers.values():
        answer.hold.set()
    await until(lambda: len(server.requests) > sent)
    assert not server.requests[sent].is_child
