import random

import pytest

from support.driving import Driven, until
from support.server import FORMATS, WAIT, Reply, call, cast, held, spawn


@pytest.fixture
def window(home, write, server):
    def window(tokens, enforced=None):
        write(home.settings / "agents/default.json", {"config": {"llm": {"maxContextTokens": tokens}}})
        server.window = enforced or tokens

    return window


def summarising(respond, summary="A summary."):
    return lambda request: summary if request.is_summary else respond(request)


@pytest.mark.parametrize("format", FORMATS)
async def test_three_hundred_turns_never_overflow_or_lose_the_latest_request(server, speak, window, project, format):
    speak(format)
    window(16_000)
    chance, latest, steps = random.Random(1), [""], [0]
    for size in (1, 50, 900):
        (project / str(size)).write_text("a line of the file\n" * size)

    def respond(request):
        assert request.says(latest[0])
        steps[0] -= 1
        calls = [call("read_file", path=chance.choice(["1", "50", "900"])) for _ in range(chance.randint(1, 6))]
        return Reply("word " * chance.randint(1, 300), calls if steps[0] > 0 else [], size=9999)

    server.respond = summarising(respond, Reply("word " * 500, size=9999))
    async with Driven(id="t") as chat:
        for turn in range(300):
            latest[0], steps[0] = f"request <{turn}> " + "detail " * chance.randint(0, 200), chance.choice([1, 1, 2, 3])
            assert (await chat.ask(latest[0])).ok
        history = chat.engine.team.lead.history.messages
    assert max(request.prompt_tokens for request in server.requests) <= 16_000
    assert (
        sum(spent.purpose == "compaction" for spent in chat.view.spends)
        == sum(r.is_summary for r in server.requests)
        > 30
    )
    assert "The context is 7" in chat.notices()
    async with Driven(id="t") as chat:
        assert sum(entry.kind == "user" for entry in chat.view.lead.entries) == 300
        assert chat.engine.team.lead.history.messages == history


async def test_the_latest_request_instructions_todos_and_children_survive(start, server, window, project):
    window(12_000)
    (project / "AGENTS.md").write_text("Always use tabs.")
    (project / "big").write_text("a line of the file\n" * 250)
    todos = call("manage_todos", todos=[{"text": "Check the refund path"}])
    script = [[todos, spawn("scout")], "A is done."] + [[call("read_file", path="big")] * 2] * 5 + ["B is done."]
    server.respond = summarising(lambda request: held() if request.is_child else script.pop(0))
    chat = await start()
    for task in ("Do task A.", "Now do task B, exactly so."):
        await chat.say(task)
        await chat.lead_idle()
    last = server.requests[-1]
    assert not last.says("Do task A.")
    assert all(
        map(last.says, ["Now do task B, exactly so.", "Always use tabs.", "Check the refund path", "a1 scout: running"])
    )


async def test_children_compact_too(start, server, window):
    window(8000)
    steps = iter(range(99))
    long = summarising(
        cast(
            [spawn("a"), WAIT, "end"],
            others=lambda request: Reply("word " * 900, [call("ls")] * (next(steps) < 8), size=9999),
        )
    )
    server.respond = long
    chat = await start()
    await chat.ask("go")
    assert (chat.state("a"), "Compacted" in chat.notices("a1")) == ("done", True)


async def test_a_providers_overflow_compacts_and_retries(start, server):
    server.respond = summarising(lambda request: Reply("word " * 1500, size=9999))
    chat = await start()
    for turn in range(4):
        await chat.ask(f"turn {turn}")
    server.window = server.requests[-1].prompt_tokens
    assert (await chat.ask("the last")).ok
    assert server.requests[-1].says("A summary.")


async def test_an_empty_summary_leaves_the_history_as_it_was(start, server, window):
    window(8000, enforced=99_000)
    server.respond = summarising(lambda request: Reply("word " * 700, size=9999), summary=" ")
    chat = await start()
    turns = 0
    while (result := await chat.ask(f"turn {turns}")).ok:
        turns += 1
    assert "the summary was empty" in result.error
    assert len(chat.engine.team.lead.history.messages) == 2 * turns + 1
    assert sum(request.is_summary for request in server.requests) <= 6


@pytest.mark.parametrize(
    ("tokens", "text", "cause"), [(1000, "hi", "tools' definitions"), (8000, "word " * 9000, "latest message")]
)
async def test_what_can_never_fit_is_an_error_that_names_the_cause(start, server, window, tokens, text, cause):
    window(tokens)
    chat = await start()
    assert cause in (await chat.ask(text)).error
    assert not server.requests


async def test_the_conversation_goes_on_after_a_message_that_was_too_long(start, server, window):
    window(8000)
    server.respond = summarising(lambda request: "fine")
    chat = await start()
    await chat.ask("word " * 9000)
    assert (await chat.ask("a short one")).ok


async def test_compacting_can_be_interrupted_and_is_paid_for(start, server):
    server.respond = summarising(lambda request: "fine", summary=held())
    chat = await start()
    for turn in range(3):
        await chat.ask(f"turn {turn}")
    await chat.do(chat.compact())
    await until(lambda: server.requests[-1].is_summary)
    chat.interrupt()
    await chat.idle()
    assert (chat.view.spends[-1].purpose, len(chat.engine.team.lead.history.messages)) == ("compaction", 6)
