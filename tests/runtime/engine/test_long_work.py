import itertools
import json
import re

import pytest

from bandstand.runtime import Options
from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.commands.changes import ListTurns, Undo
from bandstand.runtime.api.commands.choices import Choose
from bandstand.runtime.config import prompt
from support.driving import Driven, until
from support.server import FORMATS, WAIT, Reply, call, cast, held, sh, spawn


def as_cached(request):
    """The text of a request in the order in which a provider caches it, a piece for each block."""

    def unmarked(value):
        if isinstance(value, dict):
            return {key: unmarked(each) for key, each in value.items() if key != "cache_control"}
        return [unmarked(each) for each in value] if isinstance(value, list) else value

    body = unmarked(request.body)
    history = body.pop("messages", None) or body.pop("input")
    for limit in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
        body.pop(limit, None)
    # Messages joins what one side says in a row, so its last message may gain blocks.
    blocks = [
        (each["role"], block) if request.path.endswith("/messages") else block
        for each in history
        for block in (each["content"] if request.path.endswith("/messages") else [each])
    ]
    return [json.dumps(each) for each in (body, *blocks)]


def breaks(requests):
    """The number of each request that does not begin with the whole of the one before."""
    pairs = itertools.pairwise(map(as_cached, requests))
    return [number for number, (one, next_one) in enumerate(pairs, 1) if next_one[: len(one)] != one]


@pytest.mark.parametrize("format", FORMATS)
async def test_a_days_ordinary_events_leave_every_byte_of_the_prefix_alone(
    server, speak, git, project, write, monkeypatch, format
):
    speak(format)
    write(project / "src/cart.py", "tax = 1\n")
    write(project / "AGENTS.md", "Use tabs.")
    replies = []
    server.respond = lambda request: "Found." if request.is_child else replies.pop(0) if replies else "ok"

    async def turn(*scripted):
        replies.extend(scripted)
        await chat.say("go on")
        await chat.idle()
        assert chat.view.lead.state == "done" and not replies

    options = Options(approval_policy="high-risk")
    async with Driven(options, id="t", attended=True) as chat:
        await turn([call("read_file", path="src/cart.py"), call("manage_todos", todos=[{"text": "Mend the tax"}])])
        await turn(call("edit_file", path="src/cart.py", old="1", new="2"), call("cd", path="src"))
        git("add", ".")
        git("-c", "user.name=Ada", "-c", "user.email=ada@example.com", "commit", "-qm", "Mend the tax")
        git("checkout", "-qb", "refunds")
        await turn(spawn("scout"), WAIT)
        await turn(sh("exit 1", background=True), sh("sleep 0.05"))
        await chat.do(chat.request(SetPolicy("low-risk")))
        await chat.do(chat.request(Choose({"max_cost": 50})))
        replies.append(sh("touch a"))
        await chat.say("go on")
        await chat.reply(yes=False)
        await chat.idle()
        replies.append(held("A reply that the user cuts short", hold_after=2))
        await chat.say("go on")
        await until(lambda: chat.view.lead.entries[-1].text.startswith("A reply"))
        chat.interrupt()
        await chat.idle()
        await turn(Reply(status=500))
    monkeypatch.setattr(prompt.time, "strftime", lambda *_: "2099-01-02")
    async with Driven(options, id="t", attended=True) as chat:
        await turn()
    own = [request for request in server.requests if not request.is_child]
    assert breaks(own) == []
    assert all(map(own[-1].says, ["2099-01-02", "Git branch: refunds", "Approvals: low-risk", "exit code 1"]))


@pytest.fixture
def reading(home, write, server, project):
    """A model with a small window that reads eight long files, one at a time."""
    write(home.settings / "agents/default.json", {"config": {"llm": {"maxContextTokens": 24_000}}})
    server.window = 24_000
    for number in range(8):
        write(project / f"{number}.txt", f"a line of file {number}\n" * 380)
    return [call("read_file", path=f"{number}.txt") for number in range(8)]


@pytest.mark.parametrize("format", FORMATS)
async def test_old_output_is_cleared_in_one_batch_and_can_be_fetched(start, server, speak, reading, format):
    speak(format)

    def fetch(request):
        return call("retrieve_tool_result", id=re.search(r'id="(\w+)"', request.results[0])[1])

    server.respond = cast([*reading, fetch, "done"])
    chat = await start()
    assert (await chat.ask("Read them all.")).ok
    assert not any(request.is_summary for request in server.requests)
    [cleared_at] = breaks(server.requests)
    after = server.requests[cleared_at]
    assert sum(result.startswith("[Cleared") for result in after.results) > 3
    assert after.task == "Read them all." and "a line of file" in after.results[-1]
    assert after.prompt_tokens < 0.55 * 24_000
    assert "a line of file 0" in server.requests[-1].results[-1]
    assert "old tool results" in chat.notices() and "Old output is cleared or summarised at 80%" in chat.notices()


async def test_a_clearing_survives_a_restart_and_an_undo_brings_the_output_back(server, reading):
    server.respond = cast([reading[0], "ok", *reading[1:], "done"])
    async with Driven(id="t") as chat:
        await chat.ask("one")
        await chat.ask("two")
    async with Driven(id="t") as chat:
        assert sum(entry.kind == "tool" for entry in chat.view.lead.entries) == 8
        assert "Cleared to save" not in "".join(entry.text for entry in chat.view.lead.entries)
        await chat.ask("three")
        assert server.requests[-1].results[0].startswith("[Cleared")
        await chat.do(chat.request(Undo((await chat.do(chat.request(ListTurns())))[1].id)))
        await chat.ask("anew")
    assert "a line of file 0" in next(each for each in server.requests if each.last.endswith("anew")).results[0]


async def test_a_window_full_of_talk_is_summarised_instead(start, server, reading):
    talk = [Reply("word " * 2400, [call("ls", path="./" * number)], size=99_999) for number in range(1, 8)]
    replies = [reading[0], *talk, "done"]
    server.respond = lambda request: "A summary." if request.is_summary else replies.pop(0)
    chat = await start()
    assert (await chat.ask("go")).ok
    assert "Compacted" in chat.notices() and "Cleared" not in chat.notices()


async def test_a_child_is_warned_of_its_limit_and_its_last_call_is_a_report(start, server):
    def child(request):
        return "Unfinished: b remains." if "last reply" in request.last else call("ls", path="./" * (request.step + 1))

    server.respond = cast([spawn("slow", maxIterations=6), WAIT, "done"], slow=child)
    await (await start()).ask("go")
    told = [request.last if "[Bandstand]" in request.last else "" for request in server.requests if request.is_child]
    assert [bool(text) for text in told] == [False, False, False, True, False, True]
    assert "3 replies left" in told[3]
    [result] = json.loads(server.requests[-1].results[-1])
    assert result["answer"] == "Unfinished: b remains." and "last allowed call" in result["reason"]


@pytest.mark.parametrize("format", FORMATS)
async def test_a_child_that_would_call_tools_for_ever_is_held_to_a_report(start, server, speak, format):
    def child(request):
        is_held = request.body.get("tool_choice") in ("none", {"type": "none"})
        return "My report." if is_held else call("ls", path="./" * (request.step + 1))

    speak(format)
    again = call("steer_subagent", agentId="a1", action="message", message="Go on.")
    server.respond = cast([spawn("slow", maxIterations=3), WAIT, again, WAIT, "done"], slow=child)
    await (await start()).ask("go")
    assert ["tool_choice" in each.body for each in server.requests if each.is_child] == [False, False, True] * 2
    assert json.loads(server.requests[-1].results[-1])[0]["answer"] == "My report."


async def test_a_child_that_calls_a_tool_all_the_same_leaves_its_results(start, server, project):
    (project / "f").write_text("the first line\n" + "filler\n" * 200 + "the last line\n")
    server.respond = cast([spawn("slow", maxIterations=1), WAIT, "done"], slow=[call("read_file", path="f")])
    await (await start()).ask("go")
    [result] = json.loads(server.requests[-1].results[-1])
    assert result["status"] == "cut off" and "steer_subagent starts it again" in result["note"]
    assert re.search(r"read_file f → 1 the first line .{,160} the last line$", result["partialWork"])


async def test_the_leads_own_memory_keeps_the_prefix_and_survives_a_summary(start, server, home, write):
    write(home.settings / "agents/default.json", {"config": {"tools": ["Memory"]}})
    replies = [call("manage_memory", action="add", text="- likes tabs")]
    server.respond = lambda request: "A summary." if request.is_summary else replies.pop() if replies else "ok"
    chat = await start()
    for text in ("remember", "go on", "and on"):
        await chat.ask(text)
    assert breaks(server.requests) == []
    await chat.do(chat.compact())
    await chat.idle()
    await chat.ask("and now?")
    assert server.requests[-1].says("Your memory now:\n- likes tabs")
    write(home.data / "memory/default.md", "- likes spaces\n")
    await chat.ask("and now?")
    assert "likes spaces" in server.requests[-1].system
