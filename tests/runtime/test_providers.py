"""Where providers' wire formats differ from plain chat completions."""

import codecs
import json
import re

import pytest

from bandstand.runtime.llm import LiteLLM
from bandstand.runtime.llm.catalog import model_info
from bandstand.runtime.llm.providers import PROVIDERS
from support import wires
from support.driving import until
from support.server import Reply, call, held
from support.wires import chat_completion, gemini, responses

pytestmark = pytest.mark.xdist_group("litellm")
CHAT, RESPONSES = ["/v1/chat/completions"], ["/v1/responses"]
GPT, GEMINI, MISTRAL = (PROVIDERS[each].default_model for each in ("openai", "gemini", "mistral"))


@pytest.fixture
def model(server, configure, monkeypatch):
    def model(name, backend="litellm", **settings):
        monkeypatch.setenv(f"{name.partition('/')[0].upper()}_API_KEY", "a key")
        address = server.root if name.startswith("anthropic") else server.url
        quick = {name: {"options": {"retry_wait_min": 0.01}}}
        configure(**{"model": name, "apiBase": address, "backend": backend, "models": quick} | settings)

    return model


async def test_a_responses_reply_goes_back_in_its_own_order_and_to_no_other_server(model, start, server):
    model(GPT, reasoning="high")
    aside = wires.output_text("Looking.") | {"phase": "commentary"}
    items = wires.thought("rs_1", "First"), aside, wires.thought("rs_2"), wires.function_call("call_x", "ls")
    bodies = wires.serve(server, RESPONSES, responses(*items), responses(wires.output_text("done")))
    chat = await start()
    result = await chat.ask("go")
    assert (result.answer, result.total.completion_tokens, result.total.cache_read_tokens) == ("done", 640, 1200)
    first, said, second, called, answered = bodies[1]["input"][-5:]
    assert (first["encrypted_content"], second["encrypted_content"]) == ("sealed-rs_1", "sealed-rs_2")
    assert (said["phase"], called["call_id"], answered["call_id"]) == ("commentary", "call_x", "call_x")
    model("openai/scripted", "direct", apiBase=server.url.replace("127.0.0.1", "localhost"))
    assert (await chat.ask("elsewhere")).ok
    assert not re.search("sealed|provider_specific", json.dumps(server.requests[-1].body))


async def test_geminis_signature_goes_back_to_gemini_only(model, start, server):
    model(GEMINI)
    signed = {"functionCall": {"name": "ls", "args": {}}, "thoughtSignature": "U0lHTkVE"}
    bodies = wires.serve(server, wires.gemini_paths(GEMINI), gemini(signed), gemini({"text": "done"}))
    chat = await start()
    assert (await chat.ask("go")).total.completion_tokens == 640
    assert bodies[1]["contents"][1]["parts"][-1]["thoughtSignature"] == "U0lHTkVE"
    model("openai/scripted", "direct")
    assert (await chat.ask("elsewhere")).ok
    assert "U0lHTkVE" not in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize("backend", ["direct", "litellm"])
async def test_mistral_gets_its_ids_and_its_order_of_roles(model, start, server, backend):
    model(MISTRAL, backend)
    server.script([call("ls"), call("ls")], held(), "done")
    chat = await start()
    await chat.say("go")
    await until(lambda: len(server.requests) == 2)
    chat.interrupt()
    await chat.idle()
    assert (await chat.ask("and now?")).ok
    messages = server.requests[-1].messages
    assert [message["role"] for message in messages[-3:]] == ["tool", "assistant", "user"]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", each["id"]) for each in messages[2]["tool_calls"])


async def test_content_in_parts_is_read(start, server):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    parts = {"content": [thinking]}, {"content": [{"type": "text", "text": "It is "}]}, {"content": "four."}
    server.script(Reply(raw=codecs.BOM_UTF8 + chat_completion(*parts)), "next")
    chat = await start()
    await chat.ask("go")
    assert [entry.text for entry in chat.view.lead.entries] == ["go", "Hm.", "It is four."]
    await chat.ask("again")
    assert server.requests[-1].messages[2] == {"role": "assistant", "content": "It is four."}


@pytest.mark.parametrize(
    ("name", "backend", "finish"),
    [
        ("hosted_vllm/m", "direct", "abort"),
        (MISTRAL, "direct", "error"),
        (MISTRAL, "litellm", "error"),
        ("deepseek/deepseek-v4-pro", "litellm", "insufficient_system_resource"),
        (GEMINI, "litellm", "MALFORMED_FUNCTION_CALL"),
    ],
)
async def test_a_failure_that_is_only_a_finish_reason_is_retried(model, start, server, name, backend, finish):
    model(name, backend)
    wires.serve(server, CHAT, chat_completion({"content": "half"}, finish=finish), chat_completion({"content": "all"}))
    wires.serve(server, wires.gemini_paths(GEMINI), gemini({"text": "half"}, finish=finish), gemini({"text": "all"}))
    result = await (await start()).ask("go")
    assert (result.answer, result.total.calls) == ("all", 2)


async def test_half_a_character_in_reasoning_does_not_spoil_later_requests(start, server):
    server.script(Reply("", [call("ls")], "cut \ud83d"), "done")
    assert (await (await start()).ask("go")).ok


async def test_another_name_for_a_cut_off_answer(start, server):
    server.script(Reply("half", finish="model_length"))
    assert "cut off" in (await (await start()).ask("go")).error


@pytest.mark.parametrize(("limit", "budget"), [(5000, 4096), (4096, 2048), (1500, 1024), (300, None)])
async def test_claudes_thinking_budget_stays_below_the_output_limit(model, start, server, limit, budget):
    name = "anthropic/claude-haiku-4-5"
    model(name, reasoning="high", models={name: {"options": {"max_tokens": limit}}})
    assert (await (await start()).ask("go")).ok
    body = server.requests[0].body
    assert (body["max_tokens"], body.get("thinking", {}).get("budget_tokens")) == (limit, budget)


@pytest.mark.parametrize(
    ("name", "backend", "wanted", "sent"),
    [
        ("groq/openai/gpt-oss-120b", "litellm", "disable", "low"),
        (MISTRAL, "litellm", "disable", "low"),
        ("mistral/mistral-small-latest", "direct", "low", "high"),
        (GPT, "direct", "disable", "low"),
        ("xai/grok-4.7", "litellm", "disable", "low"),
        ("xai/grok-4.7", "direct", "disable", "low"),
        ("xai/grok-4.3", "direct", "disable", "none"),
        ("openai/gpt-5.4", "direct", "disable", "none"),
    ],
)
async def test_an_effort_becomes_the_nearest_that_the_model_takes(model, start, server, name, backend, wanted, sent):
    model(name, backend, reasoning=wanted)
    assert (await (await start()).ask("go")).ok
    assert server.requests[0].body["reasoning_effort"] == sent


@pytest.mark.parametrize("backend", ["direct", "litellm"])
async def test_reasoning_that_only_the_total_counts_is_paid_for(model, start, server, backend):
    model("xai/grok-4.7", backend)
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 405}
    server.script(Reply("hi", usage=usage | {"completion_tokens_details": {"reasoning_tokens": 300}}))
    assert (await (await start()).ask("go")).total.completion_tokens == 305


@pytest.mark.parametrize(("own_key", "cost"), [(True, 0.21), (False, 0.01)])
async def test_openrouters_cost_includes_what_the_users_own_key_paid(model, start, server, own_key, cost):
    model("openrouter/some/model", "auto")
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.01, "is_byok": own_key}
    server.script(Reply("hi", usage=usage | {"cost_details": {"upstream_inference_cost": 0.2}}))
    assert (await (await start()).ask("go")).total.cost == pytest.approx(cost)


async def test_geminis_rate_limit_is_waited_out_although_it_speaks_of_quota(model, start, server):
    model(GEMINI)
    message = "You exceeded your current quota, please check your plan.\nPlease retry in 34.5s."
    wires.refuse(server, wires.gemini_paths(GEMINI), 429, {"error": {"code": 429, "message": message}})
    chat = await start()
    await chat.say("go")
    retry = await until(lambda: chat.view.lead.retry)
    assert retry.until - retry.at == pytest.approx(34.5, abs=1)
    assert "plan. Please" in retry.error


UPSTREAM = {"message": "Provider returned error", "metadata": {"raw": '{"error": {"message": "Bad tool"}}'}}


@pytest.mark.parametrize(
    ("name", "backend", "status", "body", "said"),
    [
        ("xai/grok-4.7", "litellm", 400, {"code": "x", "error": "Incorrect API key provided"}, "set XAI_API_KEY"),
        ("ollama/m", "litellm", 400, {"error": "m does not support tools"}, "(m does not support tools)"),
        ("openrouter/m", "direct", 400, {"error": UPSTREAM}, "(Bad tool)"),
        ("openai/m", "direct", 400, [{"error": {"message": "Bad tool"}}], "(Bad tool)"),
        ("openai/m", "direct", 200, {"error": {"code": "400", "message": "Bad tool"}}, "rejected the request"),
        ("openai/m", "direct", 429, {"error": {"message": "You exceeded your current quota"}}, "credit"),
    ],
)
async def test_an_error_says_what_the_provider_said(model, start, server, name, backend, status, body, said):
    model(name, backend)
    wires.refuse(server, [*CHAT, "/api/chat"], status, body)
    assert said in (await (await start()).ask("go")).error


async def test_a_whole_reply_needs_no_finish_reason(start, server):
    wires.refuse(server, CHAT, 200, {"choices": [{"message": {"content": "whole"}, "finish_reason": None}]})
    assert (await (await start()).ask("go")).answer == "whole"


def test_no_stand_in_key_displaces_a_clouds_own_sign_in(server):
    for name, key in (("bedrock/m", None), ("azure/m", None), ("llamacpp/m", "none")):
        assert LiteLLM(name, api_base=server.url).connection(name)["api_key"] == key


def test_prices_listed_as_ranges_are_read():
    info = model_info("dashscope/qwen-flash")
    assert 0 < info.price_at(1000).output < info.price_at(300_000).output


@pytest.mark.parametrize("model", ["openai/scripted", "anthropic/claude-opus-4-8"])
async def test_a_long_stream_through_litellm_keeps_its_text_and_the_servers_count(start, server, model):
    server.script(Reply(text := "many words " * 200, reasoning="a thought " * 20))
    address = server.url if model.startswith("openai") else server.root
    result = await (await start(model=model, api_base=address, backend="litellm")).ask("go")
    request = server.requests[-1]
    assert (result.answer, result.total.estimated) == (text, False)
    assert (result.total.prompt_tokens, result.total.completion_tokens) == (request.prompt_tokens, 600)
