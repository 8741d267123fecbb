"""The scripted server refuses what the providers refuse, and the vendors' own clients can read its replies."""

import base64
import io
import json
import threading

import httpx2
import pytest
from PIL import Image

from support.driving import wait_until
from support.formats.claude_rules import BINDING_BETA
from support.server import FORMATS, Reply, call, held

# Loading the vendors' SDKs takes seconds, so one worker runs all of these.
pytestmark = pytest.mark.xdist_group("litellm")
GO = {"role": "user", "content": "go"}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "depth": {"type": "integer"}}}
HEADERS = {"x-api-key": "key", "anthropic-version": "2023-06-01"}
PATHS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "gemini": "/v1beta/models/gemini-3-pro:generateContent",
}
BODIES = {
    "chat": {"model": "scripted", "messages": [GO]},
    "messages": {"model": "claude-sonnet-5-5", "max_tokens": 2000, "messages": [GO]},
    "responses": {"model": "gpt-6.1-sol", "input": [GO], "store": False, "include": ["reasoning.encrypted_content"]},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "go"}]}]},
}


@pytest.fixture
def client(server):
    with httpx2.Client(base_url=server.root, timeout=60) as client:
        yield client


@pytest.fixture
def post(client):
    def post(format, headers=HEADERS, **changes):
        return client.post(PATHS[format], json=BODIES[format] | changes, headers=headers)

    return post


@pytest.fixture
def refusal(server, post):
    """Sends a request that must be refused, and returns the provider's message."""

    def refusal(format, **changes):
        response = post(format, **changes)
        assert response.is_client_error
        message = response.json()["error"]["message"]
        assert server.violations == [message]
        server.violations.clear()
        return message

    return refusal


def picture(width):
    Image.new("1", (width, 1)).save(file := io.BytesIO(), "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file.getvalue()).decode()}
    return {"type": "image", "source": source}


def user_says(*blocks):
    return [{"role": "user", "content": list(blocks)}]


def answered(blocks, content="a file"):
    """Claude's history after a reply of these blocks and the results of its calls."""
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": key, "content": content} for key in calls]
    return [GO, {"role": "assistant", "content": blocks}, *user_says(*results)]


USE = {"type": "tool_use", "id": "t1", "name": "ls", "input": {}}
MARKED = {"type": "text", "text": "go", "cache_control": {"type": "ephemeral"}}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
HAIKU = "claude-haiku-4-5"


@pytest.mark.parametrize(
    ("format", "changes", "reason"),
    [
        ("messages", {"headers": {"anthropic-version": "2023-06-01"}}, "x-api-key"),
        ("messages", {"headers": {"x-api-key": "key"}}, "anthropic-version"),
        ("messages", {"max_tokens": None}, "max_tokens"),
        ("messages", {"seed": 1}, "seed: Extra inputs"),
        ("messages", {"messages": user_says({"type": "text", "text": "go", "id": 1})}, "content.0.id: Extra inputs"),
        ("messages", {"temperature": 0.5}, "deprecated"),
        ("messages", {"thinking": {"type": "disabled"}}, "not supported"),
        ("messages", {"thinking": DROP}, "block_binding"),
        ("messages", {"model": HAIKU, "thinking": {"type": "enabled", "budget_tokens": 1000}}, "1024"),
        ("messages", {"model": HAIKU, "thinking": {"type": "enabled", "budget_tokens": 2000}}, "must be greater"),
        ("messages", {"messages": user_says(picture(8001))}, "8000 pixels"),
        ("messages", {"messages": user_says(*[picture(2001)] * 21)}, "2000 pixels"),
        ("messages", {"messages": answered([USE], [MARKED])}, "within `tool_result.content`"),
        ("messages", {"messages": answered([USE | {"id": "ls:0"}])}, "should match pattern"),
        ("messages", {"messages": [*answered([USE])[:2], GO]}, "without `tool_result`"),
        ("responses", {"max_tokens": 100}, "max_tokens: Extra inputs"),
        ("responses", {"tools": [{"type": "function", "function": {"name": "ls"}}]}, "tools.0"),
        ("responses", {"max_output_tokens": 15}, ">= 16"),
        ("responses", {"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]}, "No tool call"),
        ("gemini", {"generationConfig": {"maxTokens": 5}}, "maxTokens"),
        ("gemini", {"contents": [{"role": "assistant", "parts": [{"text": "go"}]}]}, "valid role"),
    ],
)
def test_a_request_that_breaks_a_rule_is_refused(refusal, format, changes, reason):
    assert reason in refusal(format, **changes)


def test_what_is_just_within_claudes_rules_is_accepted(post):
    assert post("messages", model=HAIKU, temperature=0.5).is_success
    assert post("messages", thinking={"type": "between_tools"}).is_success
    assert post("messages", messages=user_says(*[picture(8000)] * 20)).is_success


def test_claudes_thinking_is_bound_to_its_conversation_and_its_place(server, post, refusal):
    server.respond = lambda request: Reply(calls=[call("ls"), call("ls")], reasoning="Hm.")
    blocks = post("messages").json()["content"]
    assert [block.get("thinking", "a call") for block in blocks] == ["", "a call", "", "a call"]
    history = answered(blocks)
    assert post("messages", messages=user_says(MARKED) + history[1:]).is_success
    assert "bound to a different conversation" in refusal("messages", messages=history, system="A new date.")
    assert "cannot be modified" in refusal("messages", messages=answered(blocks[::2] + blocks[1::2]))
    assert "Invalid `signature`" in refusal("messages", messages=answered([blocks[0] | {"thinking": "x"}, *blocks[1:]]))
    assert post("messages", messages=answered(blocks[1::2]), system="A new date.").is_success
    beta = HEADERS | {"anthropic-beta": BINDING_BETA}
    assert post("messages", beta, messages=history, system="A new date.", thinking=DROP).is_success
    assert server.requests[-1].dropped == 2


def test_a_response_must_come_back_whole(server, post, refusal):
    server.respond = lambda request: Reply("Looking.", [call("ls")], reasoning="Hm.")
    thought, said, called = post("responses").json()["output"]
    result = {"type": "function_call_output", "call_id": called["call_id"], "output": "a file"}
    assert (thought["summary"], said["phase"], server.requests[0].stored) == ([], "commentary", False)
    assert post("responses", input=[GO, thought, said, called, result]).is_success
    changed = {
        "could not be verified": [thought | {"encrypted_content": "other"}, said, called, result],
        "not persisted": [thought | {"encrypted_content": None}, said, called, result],
        "required 'reasoning' item": [said, called, result],
        "phase": [thought, {"role": "assistant", "content": "Looking."}, called, result],
        "No tool output": [thought, said, called],
    }
    for reason, items in changed.items():
        assert reason in refusal("responses", input=[GO, *items])


@pytest.mark.parametrize(("strict", "arguments"), [(None, {"path": ".", "depth": 0}), (False, {"path": "."})])
def test_a_strict_schema_makes_the_model_fill_in_every_argument(server, post, strict, arguments):
    server.script(call("ls", path="."))
    response = post("responses", tools=[{"type": "function", "name": "ls", "parameters": SCHEMA, "strict": strict}])
    assert json.loads(response.json()["output"][-1]["arguments"]) == arguments


def test_gemini_wants_its_signature_and_every_result(server, post, refusal):
    server.respond = lambda request: call("ls")
    (signed,) = post("gemini").json()["candidates"][0]["content"]["parts"]
    result = {"functionResponse": {"name": "ls", "response": {"content": "a file"}}}

    def history(part, answer=result):
        return [*BODIES["gemini"]["contents"], {"role": "model", "parts": [part]}, {"role": "user", "parts": [answer]}]

    assert post("gemini", contents=history(signed)).is_success
    assert (server.requests[-1].task, server.requests[-1].results) == ("go", ["a file"])
    assert post(
        "gemini", contents=history(signed | {"thoughtSignature": "skip_thought_signature_validator"})
    ).is_success
    assert "missing a thought_signature" in refusal(
        "gemini", contents=history({"functionCall": signed["functionCall"]})
    )
    assert "number of function response parts" in refusal("gemini", contents=history(signed, {"text": "and?"}))


def test_anthropics_client_reads_the_stream(server):
    import anthropic

    server.script(Reply("Looking around.", [call("ls", path=".")], "A long thought.", hidden=100))
    body = BODIES["messages"] | {"thinking": {"type": "adaptive", "display": "summarized"}}
    with anthropic.Anthropic(base_url=server.root, api_key="key") as client, client.messages.stream(**body) as stream:
        message = stream.get_final_message()
    thought, said, called = message.content
    assert (thought.thinking, said.text, called.input) == ("A long thought.", "Looking around.", {"path": "."})
    assert message.usage.output_tokens == server.requests[0].completion_tokens > 100


def test_openais_client_reads_the_stream(server):
    import openai

    server.script(Reply("The whole answer.", reasoning="A long thought.", commentary="One moment."))
    body = BODIES["responses"] | {"reasoning": {"summary": "auto"}}
    with openai.OpenAI(base_url=server.url, api_key="key") as client, client.responses.stream(**body) as stream:
        thought, *said = stream.get_final_response().output
    assert thought.summary[0].text == "A long thought."
    assert {each.phase: each.content[0].text for each in said} == {
        "commentary": "One moment.",
        "final_answer": "The whole answer.",
    }


def test_googles_client_reads_the_stream(server):
    from google import genai

    server.script(Reply("Looking around.", [call("ls", path=".")]))
    with genai.Client(api_key="key", vertexai=False, http_options={"base_url": server.root}) as client:
        chunks = list(client.models.generate_content_stream(model="gemini-3-pro", contents="go"))
    parts = [part for chunk in chunks for part in chunk.parts]
    assert "".join(part.text or "" for part in parts) == "Looking around."
    assert [part.function_call.args for part in parts if part.function_call] == [{"path": "."}]


@pytest.mark.parametrize(
    ("format", "limit", "keep_alive", "ending"),
    [
        ("chat", "max_tokens", ": keep-alive", '"length"'),
        ("messages", "max_tokens", "event: ping", '"max_tokens"'),
        ("responses", "max_output_tokens", "event: keepalive", '"max_output_tokens"'),
    ],
)
def test_silent_thought_is_kept_alive_and_billed_up_to_the_limit(server, post, format, limit, keep_alive, ending):
    server.script(Reply("unsaid", hidden=1000, think_seconds=1, keep_alive=0.001))
    text = post(format, stream=True, **{limit: 500}).text
    assert keep_alive in text and ending in text and "unsaid" not in text
    assert '_tokens": 500' in text and server.requests[0].completion_tokens == 500


@pytest.mark.parametrize("format", FORMATS)
def test_thought_is_billed_when_the_connection_breaks(server, post, format):
    server.script(Reply("unsaid", hidden=300, think_seconds=0.02, break_in_thought=True))
    with pytest.raises(httpx2.RemoteProtocolError):
        post(format, stream=True)
    assert (server.requests[0].completion_tokens, server.requests[0].finished) == (300, False)


@pytest.mark.parametrize("retry_after", [True, False])
def test_a_call_beyond_those_allowed_at_once_is_throttled(server, post, retry_after):
    server.limit(at_once=1, retry_after=retry_after)
    server.script(first := held(), "second")
    (thread := threading.Thread(target=post, args=["chat"], kwargs={"stream": True})).start()
    wait_until(lambda: server.active)
    refused = post("chat")
    first.hold.set()
    thread.join()
    assert (refused.status_code, "retry-after" in refused.headers) == (429, retry_after)
    assert post("chat").is_success
    assert (server.throttled, len(server.requests)) == (1, 2)
    assert server.requests[0].ended <= server.requests[1].started


@pytest.mark.parametrize(
    ("format", "header"),
    [("messages", "anthropic-ratelimit-input-tokens-remaining"), ("responses", "x-ratelimit-remaining-tokens")],
)
def test_prompts_use_up_the_limit_on_tokens(server, post, format, header):
    server.count_tokens = lambda text: 400
    server.limit(tokens=1000, per=3600, window=True)
    seen = [(response.status_code, response.headers[header]) for response in (post(format) for _ in range(3))]
    assert seen == [(200, "600"), (200, "200"), (429, "200")]
    server.limit(tokens=400, per=0.05)
    assert post(format).is_success
    assert wait_until(lambda: post(format).is_success)
