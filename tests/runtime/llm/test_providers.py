"""Where providers' wire formats differ from plain chat completions."""

import codecs
import json
import re
import sys

import pytest
from aiohttp import web

from bandstand.runtime import AgentCall
from bandstand.runtime.api import updates as up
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


async def test_a_conversation_is_compacted_before_prices_rise_and_says_why(model, start, server):
    model("xai/grok-4.7", "direct")
    server.respond = lambda request: "A summary." if request.is_summary else "ok"
    chat = await start()
    for _ in range(9):
        assert (await chat.ask("word " * 25_000)).ok
    assert 150_000 < max(request.prompt_tokens for request in server.requests) < 200_000
    assert "costs more above 200,000 tokens" in chat.notices()


@pytest.mark.parametrize(
    "name", ["bedrock/us.anthropic.claude-sonnet-5-5", "bedrock/converse/anthropic.claude-sonnet-5-5"]
)
async def test_claude_on_bedrock_has_a_price_and_an_output_limit(model, start, server, monkeypatch, name):
    model(name, apiBase=server.root)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    bodies = []

    async def record(http):
        bodies.append(await http.json())
        return web.json_response({"message": "That is all the test needs."}, status=400)

    server.routes[f"/model/{name.rpartition('/')[2]}/converse-stream"] = record
    await (await start()).ask("go")
    assert bodies[0]["inferenceConfig"]["maxTokens"] == 128_000
    assert (model_info(name).price.output >= 1e-5, model_info(name).window) == (True, 1_000_000)


async def test_a_stated_output_limit_is_sent_without_a_cap(model, start, server):
    model("openai/m", "direct", models={"openai/m": {"maxOutputTokens": 50_000}})
    await (await start()).ask("go")
    assert server.requests[0].max_tokens == 50_000


@pytest.mark.parametrize("backend", ["direct", "litellm"])
async def test_deepseek_gets_reasoning_with_every_call_even_if_there_was_none(model, start, server, backend):
    model("deepseek/deepseek-v4-pro", backend)
    server.script(call("ls"), Reply("", [call("ls")], "Once more."), "done")
    assert (await (await start()).ask("go")).ok
    replies = [each for each in server.requests[-1].body["messages"] if each["role"] == "assistant"]
    assert [each["reasoning_content"].strip() for each in replies] == ["", "Once more."]


@pytest.mark.parametrize("backend", ["direct", "litellm"])
async def test_xai_is_told_the_conversation_and_states_the_cost(model, start, server, backend):
    model("xai/grok-4.7", backend)
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11, "cost_in_usd_ticks": 1_330_500}
    server.script(Reply("", [call("ls")], usage=usage), Reply("done", usage=usage))
    assert (await (await start()).ask("go")).total.cost == pytest.approx(2 * 0.00013305)
    first, second = (request.header("x-grok-conv-id") for request in server.requests)
    assert first == second != ""


async def test_a_cap_with_xai_comes_with_a_warning_and_ends_thought_that_shows(model, start, server):
    model("xai/grok-4.7", "direct")
    endless = chat_completion(*[{"reasoning_content": "think " * 20}] * 2000, {"content": "done"})
    wires.serve(server, CHAT, endless)
    chat = await start(attended=False)
    assert "may be passed" not in chat.notices()
    await chat.do(chat.choose(max_cost=0.02))
    assert "The cap of $0.020 may be passed with xai/grok-4.7" in chat.notices()
    result = await chat.ask("go")
    assert (result.state, result.total.cost < 0.022) == ("cut off", True)


async def test_openrouter_is_not_sent_an_effort_that_it_refuses(model, start, server):
    model("openrouter/openai/gpt-6.2-sol", "auto", reasoning="disable")
    assert (await (await start()).ask("go")).ok
    model("openrouter/some/model", "auto", reasoning="disable")
    server.script(Reply(status=400, error="Reasoning is mandatory for this endpoint and cannot be disabled."), "ok")
    assert (await (await start()).ask("go")).ok
    assert [request.body["reasoning"]["effort"] for request in server.requests] == ["low", "none", "low"]


def too_large_for_groq(request):
    if (wanted := request.prompt_tokens + (request.max_tokens or 0)) <= 8000:
        return "A summary." if request.is_summary else "ok"
    error = "Request too large for model `openai/gpt-oss-120b` in organization `o` service tier `on_demand` on tokens "
    return Reply(status=413, error=f"{error}per minute (TPM): Limit 8000, Requested {wanted}, please reduce it.")


@pytest.mark.parametrize("backend", ["direct", "litellm"])
async def test_under_a_cap_groq_is_asked_for_no_more_than_a_minute_allows(model, start, server, backend):
    model("groq/openai/gpt-oss-120b", backend)
    server.respond = too_large_for_groq
    chat = await start(attended=False, max_cost=1)
    assert [(await chat.ask(text)).ok for text in ("one", "two")] == [True, True]
    assert len(server.requests) == 3
    assert "8,000 tokens a minute" in (await chat.ask("word " * 8000)).error


@pytest.mark.parametrize("backend", ["direct", "litellm"])
async def test_a_call_that_groq_rejects_is_tried_again(model, start, server, backend):
    model("groq/openai/gpt-oss-120b", backend)
    failure = {"message": "Tool call validation failed", "type": "invalid_request_error", "code": "tool_use_failed"}
    wires.serve(server, CHAT, wires.sse({"error": failure}), chat_completion({"content": "done"}))
    chat = await start()
    assert (await chat.ask("go")).answer == "done"
    assert "tool call that groq rejected" in chat.of(up.Retrying)[0].error


async def test_a_model_that_geminis_plan_lacks_fails_at_once(model, start, server):
    model(GEMINI)
    message = "You exceeded your current quota.\n* Quota exceeded for metric: x, limit: 0\nPlease retry in 34.5s."
    wires.refuse(server, wires.gemini_paths(GEMINI), 429, {"error": {"code": 429, "message": message}})
    assert "plan of this gemini key does not include" in (await (await start()).ask("go")).error


async def test_gemini_can_map_over_plain_values_and_choose_an_empty_one(model, server):
    model(GEMINI)
    properties = {"inputs": {"type": "array", "items": {}}, "mode": {"type": "string", "enum": ["", "fast"]}}
    tools = [{"name": "t", "description": "A tool.", "input_schema": {"type": "object", "properties": properties}}]
    assert (await AgentCall("Be brief.", "go", model=GEMINI, tools=tools).arun()).ok()
    (declared,) = server.requests[0].body["tools"][0]["function_declarations"]
    sent = declared["parameters"]["properties"]
    assert {"string", "number"} < {each["type"].lower() for each in sent["inputs"]["items"]["anyOf"]}
    assert ("enum" in sent["mode"], sent["mode"]["description"]) == (False, 'One of: "", "fast".')


async def test_gemini_goes_on_without_a_signature_that_it_refuses(model, start, server):
    model(GEMINI)
    server.script(
        Reply("", [call("ls")], signature="U0lHTkVE"), Reply(status=400, error="Corrupted thought signature."), "ok"
    )
    assert (await (await start()).ask("go")).ok
    assert ["U0lHTkVE" in json.dumps(request.body) for request in server.requests] == [False, True, False]


async def test_vertex_names_the_library_that_it_needs(model, start, monkeypatch):
    model("vertex_ai/gemini-pro-latest")
    monkeypatch.setitem(sys.modules, "google.auth", None)
    assert "pip install google-auth" in (await (await start()).ask("go")).error


async def test_copilot_gives_the_whole_command_that_signs_in(start, server):
    result = await (await start(model="github_copilot/gpt-5.4", api_base=server.url)).ask("go")
    assert result.error.startswith("GitHub Copilot needs a sign-in") and result.error.endswith('get_access_token()"')


async def test_ollamas_cloud_models_are_not_free_and_have_their_own_window(start, server):
    chat = await start(model="ollama/gpt-oss:120b-cloud", api_base=server.url)
    assert (await chat.ask("go")).total.known_cost is None
    assert chat.view.lead.context.window == 131_072
    assert "num_ctx" not in server.requests[0].body.get("options", {})


async def test_lm_studio_tells_the_window_that_it_loaded(start, server):
    listed = {"id": "m", "max_context_length": 131_072, "loaded_context_length": 16_384}
    wires.refuse(server, ["/api/v0/models"], 200, {"data": [listed]})
    chat = await start(model="lm_studio/m", api_base=server.url)
    await chat.ask("go")
    assert chat.view.lead.context.window == 16_384


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("<think>\nIs 1 < 2?</think>\n\nYes.", ["Is 1 < 2?", "Yes."]),
        ("Is 1 < 2?\n</think>\n\nYes.", ["Is 1 < 2?", "Yes."]),
        ("It ends with `</think>`\nas a rule.", ["It ends with `</think>`\nas a rule."]),
        ("<th", ["<th"]),
    ],
)
async def test_a_local_models_tagged_reasoning_is_not_its_answer(start, server, size, text, shown):
    server.script(Reply(text, size=size), "next")
    chat = await start(model="llamacpp/m", api_base=server.url)
    assert (await chat.ask("go")).answer == shown[-1]
    assert [entry.text for entry in chat.view.lead.entries[1:]] == shown
    await chat.ask("again")
    assert server.requests[-1].body["messages"][2] == {"role": "assistant", "content": shown[-1]}
