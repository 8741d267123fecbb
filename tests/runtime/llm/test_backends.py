"""One contract, run against each backend and wire format."""

import json
import threading
from pathlib import Path

import pytest

from bandstand.runtime.api import updates as up
from bandstand.runtime.llm import DirectLLM, LiteLLM
from bandstand.runtime.llm.catalog import model_info, models_of
from bandstand.runtime.llm.providers import PROVIDERS
from support import wires
from support.driving import Driven, until
from support.server import Reply, call

pytestmark = pytest.mark.xdist_group("litellm")
CAPTURES = Path(__file__).parents[2] / "fixtures" / "captures"
CLAUDE = "anthropic/claude-opus-4-8"


@pytest.fixture(params=["chat", "chat litellm", "messages", "messages litellm", "responses", "responses litellm"])
def route(request, speak, configure):
    """Each wire format through each backend. Returns the format."""
    api, _, backend = request.param.partition(" ")
    speak(api)
    configure(backend=backend or "auto")
    return api


@pytest.fixture(params=["direct", "litellm"])
def openai_route(request, server, configure):
    configure(backend=request.param)
    return request.param


async def test_text_reasoning_and_calls_stream(route, start, server, project):
    (project / "a.txt").write_text("four")
    server.script(
        Reply("Let me look at it.", [call("read_file", path="a.txt")], "I should read it first."), "It says four."
    )
    chat = await start()
    result = await chat.ask("What is in a.txt?")
    assert (result.ok, result.answer) == (True, "It says four.")
    assert [(entry.kind, entry.text) for entry in chat.view.lead.entries] == [
        ("user", "What is in a.txt?"),
        ("reasoning", "I should read it first."),
        ("reply", "Let me look at it."),
        ("tool", "1\tfour"),
        ("reply", "It says four."),
    ]
    assert len([each for each in chat.of(up.Streamed) if each.text]) >= 4
    assert result.total.prompt_tokens == sum(request.prompt_tokens for request in server.requests)
    assert not result.total.estimated


async def test_a_stream_that_ends_early_is_retried_without_doubled_text(route, start, server):
    server.script(Reply("The first attempt, which is long enough.", drop_after=3), "The second.")
    chat = await start()
    result = await chat.ask("hi")
    assert [entry.text for entry in chat.view.lead.entries] == ["hi", "The second."]
    assert len(chat.of(up.Retrying)) == 1
    assert (result.total.calls, result.total.estimated) == (2, True)


async def test_a_silent_stream_times_out_a_bounded_number_of_times(route, start, server, configure):
    configure(idleTimeout=0.5, maxRetries=1)
    server.respond = lambda request: Reply("never finished, however long", hold=threading.Event(), hold_after=1)
    result = await (await start()).ask("hi")
    assert "sent nothing for 0.5 s" in result.error
    assert "idleTimeout" in result.error
    await until(lambda: all(request.closed for request in server.requests))


async def test_rate_limit_counts_down_until_interrupted(route, start, server):
    server.script(Reply(status=429, headers={"Retry-After": "600"}))
    chat = await start()
    await chat.say("hi")
    retry = await until(lambda: chat.view.lead.retry)
    assert retry.until - retry.at == pytest.approx(600, abs=1)
    chat.interrupt()
    await chat.idle()
    assert (chat.view.lead.state, len(server.requests), chat.view.total.calls) == ("stopped", 1, 0)


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "_API_KEY"), (404, "--model"), (400, "rejected the request (scripted failure)")]
)
async def test_permanent_errors_show_at_once_and_keep_the_message(route, start, server, status, remedy):
    server.script(Reply(status=status), "fine")
    chat = await start()
    result = await chat.ask("remember this")
    assert remedy in result.error
    assert "\n" not in result.error
    assert len(server.requests) == 1
    await chat.do(chat.retry())
    await chat.idle()
    assert (server.requests[-1].last, chat.view.lead.state) == ("remember this", "done")


async def test_a_dead_server_is_one_sentence(route, start, dead_address):
    result = await (await start(api_base=dead_address)).ask("hi")
    assert result.error == f"Nothing answers at {dead_address}: start the server, or correct --api-base."


async def test_interrupt_closes_the_connection_and_keeps_what_was_shown(route, start, server):
    server.script(Reply("Half of an answer, and much more", hold=threading.Event(), hold_after=3, size=4), "next")
    chat = await start()
    await chat.say("hi")
    await until(lambda: chat.view.lead.entries[-1].kind == "reply")
    chat.interrupt()
    await until(lambda: server.requests[0].closed)
    await chat.idle()
    assert chat.view.total.estimated
    assert chat.view.total.cost > 0
    assert (await chat.ask("again")).ok
    assert server.requests[-1].says("Half")


async def test_many_identical_chunks_are_honest_output(route, start, server):
    server.script(Reply("000, " * 300, size=5))
    assert (await (await start()).ask("zeros")).answer == "000, " * 300


async def test_cache_tokens_are_each_priced_once(route, start, server, configure):
    usage = {"prompt_tokens": 10_100, "completion_tokens": 50}
    usage["prompt_tokens_details"] = {"cached_tokens": 9000, "cache_write_tokens": 1000}
    if route == "messages":
        configure(model=CLAUDE)
        usage = {"input_tokens": 100, "output_tokens": 50}
        usage |= {"cache_creation_input_tokens": 1000, "cache_read_input_tokens": 9000}
    elif route == "responses":
        configure(model="openai/claude-opus-4-8", models={"openai/claude-opus-4-8": {"api": "responses"}})
        usage = {"input_tokens": 10_100, "output_tokens": 50, "total_tokens": 10_150}
        usage["input_tokens_details"] = {"cached_tokens": 9000, "cache_write_tokens": 1000}
    else:
        configure(model="openai/claude-opus-4-8")
    server.script(Reply("hello", usage=usage))
    total = (await (await start()).ask("hi")).total
    assert total.cost == pytest.approx((100 * 5 + 1000 * 6.25 + 9000 * 0.5 + 50 * 25) / 1e6)
    assert total.cache_saving == pytest.approx((9000 * 4.5 - 1000 * 1.25) / 1e6)


@pytest.mark.parametrize("where", ["own", "last", "nowhere"])
async def test_usage_is_found_wherever_it_is(openai_route, start, server, configure, where):
    # This model is known not to reason, so it is charged only for what it wrote.
    model = "openai/gpt-4o-mini"
    configure(model=model, models={model: {"inputCostPerMillion": 2, "outputCostPerMillion": 10}})
    server.script(Reply("word " * 100, usage_at=where))
    total = (await (await start()).ask("hi")).total
    counted = server.requests[0].prompt_tokens, 125
    assert total.estimated == (where == "nowhere")
    assert (total.prompt_tokens, total.completion_tokens) == pytest.approx(counted, rel=0.2 * total.estimated)
    assert total.cost == pytest.approx((total.prompt_tokens * 2 + total.completion_tokens * 10) / 1e6)


def fragment(index, call_id=None, name=None, arguments=""):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]}


A, B = '{"path": "a"}', '{"path": "b"}'
ODD_STREAMS = {
    "both at index 0": [fragment(0, "x", "read_file", A), fragment(0, "y", "read_file", B)],
    "interleaved": [
        *(fragment(0, "x", "read_file"), fragment(1, "y", "read_file")),
        *(fragment(0, None, None, A[:5]), fragment(1, None, None, B[:7])),
        *(fragment(0, None, None, A[5:]), fragment(1, None, None, B[7:])),
    ],
    "no ids": [fragment(0, "", "read_file", A), fragment(1, None, "read_file", B)],
    "no ids at index 0": [fragment(0, "", "read_file", A), fragment(0, "", "read_file", B)],
    "one id": [fragment(0, "x", "read_file", A), fragment(1, "x", "read_file", B)],
}


@pytest.mark.parametrize("deltas", ODD_STREAMS.values(), ids=ODD_STREAMS)
async def test_odd_call_streams_give_the_right_calls(openai_route, start, server, project, deltas):
    (project / "a").write_text("A")
    (project / "b").write_text("B")
    server.script(Reply(deltas=deltas, finish="stop"), Reply(deltas=deltas, finish="stop"), "done")
    result = await (await start()).ask("go")
    assert server.requests[-1].results == ["1\tA", "1\tB"] * 2
    assert len({each["id"] for each in result.tool_calls}) == 4


@pytest.mark.parametrize("arguments", ['{"path": "m", "content": "cut o', "null", "[1]", '{"path": NaN}'])
async def test_bad_arguments_run_nothing(openai_route, use, project, arguments):
    assert "nothing ran" in await use(("write_file", arguments))
    assert not list(project.iterdir())


async def test_signed_reasoning_returns_to_its_own_provider_only(server, speak, configure):
    speak("messages")
    configure(model=CLAUDE, apiBase=server.root, reasoning="high")
    server.script(Reply("", [call("ls")], "Private thoughts, at length.", "SIGNED"), "one", "two", "three")
    async with Driven(id="t") as chat:
        await chat.ask("go")
    async with Driven(id="t") as chat:
        await chat.ask("after a restart")
    block = {"type": "thinking", "thinking": "Private thoughts, at length.", "signature": "SIGNED"}
    assert [request.body["messages"][1]["content"][0] for request in server.requests[1:]] == [block, block]
    assert "thinking" in server.requests[0].body
    configure(model="openai/scripted", apiBase=server.url)
    async with Driven(id="t") as chat:
        assert (await chat.ask("elsewhere")).ok
    assert "SIGNED" not in json.dumps(server.requests[-1].body)
    assert "Private" not in json.dumps(server.requests[-1].body)


async def test_claude_gets_cache_breakpoints(start, server, speak):
    speak("messages")
    server.script(call("ls"), "done")
    await (await start()).ask("go")
    body = server.requests[-1].body
    assert "cache_control" in body["system"][-1]
    assert "cache_control" in json.dumps(body["messages"][-1])


async def test_the_prompt_only_grows(start, server):
    server.script(call("ls"), "one", "two")
    chat = await start(reasoning="low")
    await chat.ask("first")
    await chat.ask("second")
    for before, after in zip(server.requests, server.requests[1:], strict=False):
        assert after.messages[: len(before.messages)] == before.messages
        assert (after.body["tools"], after.body["reasoning_effort"]) == (before.body["tools"], "low")


async def test_ollama_gets_its_own_route_and_a_window(start, server):
    server.script("read it all")
    result = await (await start(model="ollama/smol", api_base=server.url)).ask("word " * 8000)
    request = server.requests[0]
    assert (result.answer, result.total.known_cost, request.path) == ("read it all", 0, "/api/chat")
    assert request.body["options"]["num_ctx"] == 32_768 > request.prompt_tokens > 10_000


@pytest.mark.parametrize(
    ("capture", "name", "arguments", "prompt_tokens"),
    [("llamacpp-toolcall", "get_weather", {"city"}, 151), ("ollama-toolcall", "read_file", {"path"}, 201)],
)
async def test_captured_streams(openai_route, start, server, capture, name, arguments, prompt_tokens):
    server.script(*(Reply(raw=(CAPTURES / f"{each}.sse").read_bytes()) for each in (capture, "llamacpp-followup")))
    chat = await start()
    result = await chat.ask("go")
    assert result.ok
    assert [(each["name"], set(json.loads(each["arguments"]))) for each in result.tool_calls] == [(name, arguments)]
    assert chat.view.spends[0].prompt_tokens == prompt_tokens


@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_llama_cpps_streams_in_the_hosted_formats(speak, start, server, api):
    speak(api)
    streams = [(CAPTURES / f"llamacpp-{api}-{kind}.sse").read_bytes() for kind in ("toolcall", "text")]
    wires.serve(server, [f"/v1/{api}"], *streams)
    result = await (await start()).ask("go")
    assert (result.ok, result.answer.startswith("Hello"), result.total.estimated) == (True, True, False)
    assert [bool(json.loads(each["arguments"])) for each in result.tool_calls] == [True]


@pytest.mark.parametrize("backend", [DirectLLM, LiteLLM])
@pytest.mark.parametrize("stream", [True, False])
def test_a_plain_blocking_call(server, backend, stream):
    server.script("hello there")
    llm = backend(model="openai/gpt-5.4", api_base=server.url, stream=stream)
    response = llm.complete(llm.model, [{"role": "user", "content": "hi"}])
    assert (response.content, response.completion_tokens) == ("hello there", 3)
    assert response.cost == pytest.approx((response.prompt_tokens * 2.5 + 3 * 15) / 1e6)


async def test_a_missing_key_names_its_variable(start, configure, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_BASE")
    configure(model=CLAUDE, apiBase=None)
    result = await (await start()).ask("hi")
    assert result.error == "There is no key for anthropic: set ANTHROPIC_API_KEY, or use /login in the chat."


async def test_the_first_provider_with_a_key_is_used(start, server, configure, monkeypatch):
    configure(model=None, apiBase=None)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-environment")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert (await (await start()).ask("hi")).ok
    assert f"openai/{server.requests[0].body['model']}" == PROVIDERS["openai"].default_model
    assert server.requests[0].headers["Authorization"] == "Bearer sk-from-the-environment"


async def test_direct_goes_through_the_proxy_in_the_environment(start, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.root)
    assert (await (await start(api_base="http://models.example.invalid/v1")).ask("hi")).ok
    assert server.requests[0].headers["Host"] == "models.example.invalid"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_default_model_is_priced_and_can_call_tools(provider):
    info = model_info(PROVIDERS[provider].default_model)
    assert info.price.output > 0
    assert info.tools
    assert info.window >= 100_000


def test_where_a_price_comes_from():
    local, remote = "http://127.0.0.1:9/v1", "https://gateway.example.invalid/v1"
    stated = {"inputCostPerMillion": 1, "outputCostPerMillion": 3}
    assert model_info("openai/gpt-5.4", local, stated).price.output == 3e-6
    assert model_info("openai/gpt-5.4", local).price.output == 15e-6
    assert model_info("openai/gpt-5.4").price_at(300_000).output == 22.5e-6
    assert model_info("openai/mine", local).price.output == 0
    assert model_info("openai/mine", remote).price is None


def test_looking_up_one_model_agrees_with_the_whole_catalog():
    for provider in ("anthropic", "openai", "gemini", "openrouter"):
        for name, info in list(models_of(provider).items())[::25]:
            assert model_info(name) == info
