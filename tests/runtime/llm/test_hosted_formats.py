"""Anthropic's and OpenAI's own formats, against a server that applies their rules, through both backends."""

import base64
import io
import json
import os
import subprocess
import sys

import pytest
from PIL import Image

from bandstand.runtime import AgentCall, Options
from bandstand.runtime.api import updates as up
from bandstand.runtime.config import prompt
from bandstand.runtime.hooks import Hook
from bandstand.runtime.hooks.effects import ModifyLLMResponse
from bandstand.runtime.llm import DirectLLM, LiteLLM
from support import wires
from support.driving import Driven
from support.server import Reply, call

pytestmark = pytest.mark.xdist_group("litellm")
TWO_CALLS = Reply("", [call("ls"), call("find", pattern="*")], "First I look, and then I search.")


@pytest.fixture(params=["auto", "litellm"])
def backend(request, configure):
    configure(backend=request.param)
    return request.param


@pytest.fixture
def claude(speak, backend):
    return speak("messages")


@pytest.fixture
def gpt(speak, backend):
    return speak("responses")


@pytest.fixture
def options(home, configure):
    """Adds to the `options` of the model in the settings."""

    def options(**added):
        settings = json.loads(home.config_file.read_text())
        settings["models"][settings["model"]]["options"] |= added
        configure(**settings)

    return options


def block_types(request, turn):
    return [block["type"] for block in request.body["messages"][turn]["content"]]


def thinking_sent(request):
    return sum(block_types(request, turn).count("thinking") for turn in range(len(request.body["messages"])))


async def test_claudes_blocks_go_back_in_their_own_order(claude, start, server):
    server.script(TWO_CALLS, "done")
    assert (await (await start()).ask("go")).ok
    assert block_types(server.requests[1], 1) == ["thinking", "tool_use", "thinking", "tool_use"]
    assert server.requests[1].dropped == 0


async def test_claudes_unasked_thinking_is_shown(claude, start, server):
    server.script(Reply("done", reasoning="A note on what I found."))
    chat = await start()
    await chat.ask("go")
    assert [entry.text for entry in chat.view.lead.entries] == ["go", "A note on what I found.", "done"]


async def test_claude_goes_on_after_an_edit_to_the_instructions_and_a_compaction(claude, start, server, project):
    server.respond = lambda request: "A summary." if request.is_summary else TWO_CALLS if request.last == "go" else "ok"
    chat = await start()
    await chat.ask("go")
    (project / "AGENTS.md").write_text("Use tabs.")
    assert (await chat.ask("go")).ok
    assert server.requests[-1].dropped > 0
    await chat.do(chat.compact())
    await chat.idle()
    assert (await chat.ask("and now?")).ok
    assert server.requests[-1].says("A summary.")


async def test_a_new_date_comes_in_a_message_once_and_leaves_the_prefix_alone(claude, server, monkeypatch):
    async with Driven(id="t") as chat:
        await chat.ask("today")
    monkeypatch.setattr(prompt.time, "strftime", lambda *_: "2099-01-02")
    async with Driven(id="t") as chat:
        await chat.ask("tomorrow")
        await chat.ask("later on")
    first, _, last = server.requests
    assert (last.system, last.dropped, thinking_sent(last)) == (first.system, 0, 2)
    assert json.dumps(last.messages).count("Date: 2099-01-02") == 1


async def test_with_thinking_off_no_thinking_is_sent(claude, start, server, project):
    server.script(TWO_CALLS, "one", "two")
    chat = await start()
    await chat.ask("go")
    (project / "AGENTS.md").write_text("Use tabs.")
    await chat.do(chat.choose(reasoning="disable"))
    assert (await chat.ask("again")).ok
    assert (server.requests[-1].body["thinking"], thinking_sent(server.requests[-1])) == ({"type": "between_tools"}, 0)


STALE = {
    "messages": "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different "
    'conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".',
    "responses": "The encrypted content for item rs_1 could not be verified.",
}


@pytest.mark.parametrize("api", STALE)
async def test_refused_reasoning_is_left_out_from_then_on(backend, speak, server, api):
    speak(api)
    server.script(
        Reply("one", reasoning="Old thought.", signature="OLD"), Reply(status=400, error=STALE[api]), "2", "3"
    )
    async with Driven(id="t") as chat:
        await chat.ask("first")
        assert (await chat.ask("second")).answer == "2"
    async with Driven(id="t") as chat:
        assert (await chat.ask("after a restart")).answer == "3"
        assert "Old thought." in [entry.text for entry in chat.view.lead.entries]
    assert ["Old thought." in json.dumps(request.body) for request in server.requests] == [False, True, False, False]


async def test_a_refusal_of_reasoning_is_tried_again_only_once(claude, start, server):
    server.respond = lambda request: Reply(status=400, error=STALE["messages"])
    assert "bound to a different" in (await (await start()).ask("go")).error
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("api", "feature", "refusal"),
    [
        ("messages", "block_binding", "thinking.adaptive.block_binding: Extra inputs are not permitted"),
        ("responses", '"summary": "auto"', "Your organization must be verified to generate reasoning summaries."),
    ],
)
async def test_a_feature_that_a_server_lacks_is_done_without(backend, speak, start, server, api, feature, refusal):
    speak(api)
    server.respond = lambda request: Reply(status=400, error=refusal) if feature in json.dumps(request.body) else "ok"
    chat = await start()
    assert [(await chat.ask(text)).ok for text in ("one", "two")] == [True, True]
    assert len(server.requests) == 3


async def test_a_refused_reply_runs_nothing_and_is_not_kept(claude, start, server, project):
    server.script(Reply("I will", [call("write_file", path="f", content="x")], finish="content_filter"), "fine")
    chat = await start(approval_policy="high-risk")
    assert "content filter" in (await chat.ask("go")).error
    assert (await chat.ask("something else")).ok
    assert not (project / "f").exists()
    assert not server.requests[-1].says("I will")


def picture(width, height):
    Image.new("RGB", (width, height), "teal").save(data := io.BytesIO(), "PNG")
    return data.getvalue()


async def test_tall_and_many_pictures_are_shrunk_for_claude(claude, start, server, project):
    (project / "tall.png").write_bytes(picture(900, 9000))
    (project / "wide.png").write_bytes(picture(2400, 100))
    (project / "torn.png").write_bytes(picture(10, 10)[:20])
    wide = [call("read_file", path="wide.png")] * 21
    server.script(call("read_file", path="tall.png"), wide, call("read_file", path="torn.png"), "done")
    assert (await (await start()).ask("go")).ok
    blocks = [block for turn in server.requests[-1].body["messages"] for block in turn["content"]]
    images = [base64.b64decode(block["source"]["data"]) for block in blocks if block["type"] == "image"]
    assert [Image.open(io.BytesIO(image)).size for image in images] == [(200, 2000), *[(2000, 83)] * 21]
    assert server.requests[-1].says("A picture is left out")


async def test_the_cache_mark_is_on_the_tool_result(claude, start, server):
    server.script(call("ls"), "done")
    await (await start()).ask("go")
    body = server.requests[-1].body
    marked = [body["system"][-1], body["messages"][0]["content"][-1], body["messages"][-1]["content"][-1]]
    assert [(block["type"], "cache_control" in block) for block in marked] == [
        ("text", True),
        ("text", True),
        ("tool_result", True),
    ]


async def test_a_picture_reaches_openai(gpt, start, server, project):
    (project / "a.png").write_bytes(picture(20, 20))
    server.script(call("read_file", path="a.png"), "done")
    assert (await (await start()).ask("go")).ok
    assert server.requests[-1].body["input"][-1]["content"][-1]["image_url"].startswith("data:image/png;base64,")


async def test_openai_fills_in_nothing_stores_nothing_and_gets_its_reasoning_back(gpt, start, server):
    server.script(Reply("", [call("ls")], "I should look."), "done")
    chat = await start()
    result = await chat.ask("go")
    assert (result.tool_calls[0]["arguments"], chat.view.lead.entries[1].text) == ("{}", "I should look.")
    assert not any(request.stored for request in server.requests)
    assert [item.get("type") for item in server.requests[1].body["input"][-3:]] == [
        "reasoning",
        "function_call",
        "function_call_output",
    ]


async def test_commentary_is_shown_but_is_not_the_answer(gpt, start, server):
    server.script(Reply("It is four.", commentary="Let me count."), "next")
    chat = await start()
    assert (await chat.ask("go")).answer == "It is four."
    assert chat.view.lead.entries[-1].text.startswith("Let me count.")
    await chat.ask("again")
    phases = [item["phase"] for item in server.requests[1].body["input"] if item.get("role") == "assistant"]
    assert phases == ["commentary", "final_answer"]


@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_a_reply_that_a_hook_changed_goes_back_as_changed(speak, start, server, api):
    class Censor(Hook):
        def on_llm_query_complete(self, event):
            return [ModifyLLMResponse(event.response.content.replace("darn", "dear"))]

    speak(api)
    server.script("Oh darn.", "ok")
    chat = await start(hooks=[Censor()])
    await chat.ask("go")
    await chat.ask("again")
    assert server.requests[-1].says("Oh dear.") and not server.requests[-1].says("darn")


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
async def test_keep_alives_are_signs_of_life(backend, speak, start, server, configure, api):
    speak(api)
    chat = await start()
    await chat.ask("The first call loads the backend, which may take longer than the time limit below.")
    configure(idleTimeout=0.6)
    server.script(Reply("done", hidden=500, think_seconds=1.5, keep_alive=0.05))
    assert (await chat.ask("go")).answer == "done"
    assert not chat.of(up.Retrying)


@pytest.mark.parametrize("api", ["messages", "responses"])
@pytest.mark.parametrize("backends", [("litellm", "auto"), ("auto", "litellm")])
async def test_a_conversation_goes_on_through_the_other_backend(speak, server, api, backends):
    speak(api)
    server.script(Reply("Looking.", TWO_CALLS.calls, "I look first."), Reply("one", commentary="Hm."), "two")
    for backend in backends:
        async with Driven(Options(backend=backend), id="t") as chat:
            assert (await chat.ask("go")).ok
    assert len(server.requests[-1].results) == 2
    assert backends[-1] == "litellm" or "I look first." in json.dumps(server.requests[-1].body)


async def test_a_conversation_changes_provider_midway_and_comes_back(speak, server):
    server.respond = lambda request: (
        Reply("", [call("ls")], f"Thought {request.path}") if request.last == "go" else "ok"
    )
    for api in ("messages", "responses", "chat", "messages", "responses"):
        speak(api)
        async with Driven(id="t") as chat:
            assert (await chat.ask("go")).ok
        sent = json.dumps(server.requests[-1].body)
        assert sent.count("Thought /v1/") == sent.count(f"Thought {server.requests[-1].path}") > 0
    assert len(server.requests[-1].results) == 5


@pytest.mark.parametrize(
    ("api", "given", "sent"),
    [
        ("messages", {"stop": "END", "user": "u1"}, {"stop_sequences": ["END"], "metadata": {"user_id": "u1"}}),
        ("messages", {"max_completion_tokens": 999, "seed": 1, "temperature": 0.2}, {"max_tokens": 999}),
        ("messages", {"reasoning_effort": "high"}, {"output_config": {"effort": "high"}}),
        (
            "messages",
            {"parallel_tool_calls": False},
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        ),
        ("responses", {"max_tokens": 999, "temperature": 0.2}, {"max_output_tokens": 999, "temperature": None}),
        ("responses", {"verbosity": "low", "store": True}, {"text": {"verbosity": "low"}, "store": True}),
        ("responses", {"reasoning_effort": "high"}, {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("responses", {"extra_body": {"prompt_cache_key": "k"}, "drop_params": True}, {"prompt_cache_key": "k"}),
    ],
)
async def test_options_have_the_same_effect_through_both_backends(
    backend, speak, options, start, server, api, given, sent
):
    speak(api)
    options(**given, extra_headers={"X-Team": "blue"})
    chat = await start()
    assert (await chat.ask("go")).ok
    assert {name: server.requests[0].body.get(name) for name in sent} == sent
    assert server.requests[0].header("x-team") == "blue"
    assert type(chat.engine.choices.llm()) is (LiteLLM if backend == "litellm" else DirectLLM)


async def test_an_option_that_only_litellm_knows_keeps_the_model_on_litellm(speak, options, start, server):
    speak("messages")
    options(web_search_options={"search_context_size": "low"})
    assert (await (await start()).ask("go")).ok
    assert "web_search" in server.requests[0].tools


@pytest.mark.parametrize(
    ("model", "address", "path"),
    [
        ("anthropic/claude-sonnet-5-5", "http://claude.example.invalid", "/v1/messages"),
        ("anthropic/claude-sonnet-5-5", "http://claude.example.invalid/v1/", "/v1/messages"),
        ("openai/gpt-6.1-sol", "http://eu.api.openai.com/v1", "/v1/responses"),
        ("openai/gpt-6.1-sol", "http://gateway.example.invalid/v1", "/v1/chat/completions"),
    ],
)
async def test_each_address_gets_its_format_through_a_proxy(speak, start, server, monkeypatch, model, address, path):
    speak("messages")
    speak("responses")
    monkeypatch.setenv("http_proxy", server.root)
    chat = await start(model=model, api_base=address)
    chat.engine.configuration.save_settings(models=None)
    assert (await chat.ask("go")).ok
    assert (server.requests[0].path, type(chat.engine.choices.llm())) == (path, DirectLLM)


async def test_azure_can_be_given_responses(backend, speak, start, server, configure, monkeypatch):
    speak("responses")
    monkeypatch.setenv("AZURE_API_KEY", "an azure key")
    name, paths = "azure/gpt-6.1-sol", ["/openai/v1/responses", "/openai/responses"]
    address = server.root if backend == "litellm" else f"{server.root}/openai/v1"
    configure(model=name, apiBase=address, models={name: {"api": "responses"}})
    bodies = wires.serve(server, paths, wires.responses(wires.output_text("done")))
    assert (await (await start()).ask("go")).answer == "done"
    assert bodies[0]["tools"][0]["strict"] is False


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_a_whole_reply_is_read_as_a_stream_is(speak, server, api):
    model = speak(api)
    server.script(Reply("Looking.", [("look", '{"at": 1}')], "Hm."))
    tools = [{"name": "look", "description": "Look.", "input_schema": {"type": "object", "properties": {}}}]
    result = AgentCall("Be brief.", "go", model=model, tools=tools, streaming=False).run()
    assert (result.text, result.stop_reason, result.tool_calls[0]["input"]) == ("Looking.", "tool_use", {"at": 1})
    assert result.usage["input_tokens"] == server.requests[0].prompt_tokens


PLAIN_CHAT = """
import asyncio, sys
from bandstand.runtime import AgentCall, Conversation

async def main():
    async with Conversation(attended=True) as chat:
        print((await chat.ask("go")).answer)

asyncio.run(main())
if len(sys.argv) > 1:
    print(AgentCall("Be brief.", "go").run().text)
print(sorted({"litellm", "anthropic", "openai"} & set(sys.modules)))
"""


def test_a_key_and_an_address_are_enough_for_claude_and_litellm_is_never_loaded(speak, server, home):
    speak("messages")
    home.config_file.unlink()
    environment = {name: value for name, value in os.environ.items() if name != "ANTHROPIC_API_BASE"}
    environment["ANTHROPIC_BASE_URL"] = server.root
    printed = subprocess.check_output([sys.executable, "-c", PLAIN_CHAT, "bare name"], env=environment, text=True)
    assert printed.split() == ["ok", "ok", "[]"]


def test_litellm_is_never_loaded_for_openai(speak, server):
    speak("responses")
    assert subprocess.check_output([sys.executable, "-c", PLAIN_CHAT], text=True).split() == ["ok", "[]"]
