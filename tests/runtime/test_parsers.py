"""Seeded property tests of the readers of streams and logs. The ones on chunking are in test_store.py."""

import asyncio
import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bandstand.runtime import Options
from bandstand.runtime.base import jsonl
from bandstand.runtime.engine.export import as_atif, as_markdown
from bandstand.runtime.llm import DirectLLM, LLMError
from bandstand.runtime.llm.assembly import Assembler
from bandstand.runtime.llm.direct import chunks_in
from bandstand.runtime.llm.formats import FORMATS
from bandstand.runtime.llm.formats.base import Call
from bandstand.runtime.llm.messages import for_wire, user_message
from bandstand.runtime.llm.sse import EventReader
from bandstand.runtime.store.listing import list_conversations
from bandstand.runtime.store.log import ConversationLog
from support import wires
from support.driving import Driven
from support.server import WAIT, Reply, call, cast, spawn

ODD = st.sampled_from([None, True, -1, 0, 10**400, 1.5, float("nan"), "", "x", "error", "\udc80", [], [{}], [1], {}])


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(inner, (*path, key))


def spoiled(data, value):
    """A copy in which one part, at any depth, is missing or is something else."""
    copy = json.loads(json.dumps(value))
    *above, key = data.draw(st.sampled_from(list(places(copy))[1:]))
    holder = copy
    for step in above:
        holder = holder[step]
    if data.draw(st.integers(0, 3)):
        holder[key] = data.draw(ODD)
    else:
        del holder[key]
    return copy


@given(st.lists(st.text("ab é\n:\u2028", max_size=8)), st.sampled_from(["\n", "\r", "\r\n"]), st.integers(1, 9))
def test_events_come_out_as_they_went_in(texts, end, size):
    lines = [line for text in texts for line in (": ping", "event: x", *(f"data: {x}" for x in text.split("\n")), "")]
    stream, reader = ("\ufeff" + end.join(lines[2:])).encode(), EventReader()
    events = [event for at in range(0, len(stream), size) for event in reader.feed(stream[at : at + size])]
    assert [event.decode() for event in events + reader.close()] == texts


DELTA = {
    "content": [{"text": "a"}, {"thinking": [{"text": "b"}]}],
    "reasoning": "r",
    "tool_calls": [{"index": 0, "id": "c", "function": {"name": "ls", "arguments": "{}"}}],
    "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "t", "signature": None}],
    "provider_specific_fields": {"phase": "p"},
}
USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 12, "prompt_tokens_details": {"cached_tokens": 2}}
CHUNK = {
    "choices": [{"delta": DELTA, "finish_reason": "stop", "logprobs": {"content": [{"logprob": 0}]}, "token_ids": [1]}],
    "usage": USAGE | {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.1}},
    "error": None,
}
FAILURE = {"error": {"code": 429, "message": "Retry in 1s", "metadata": {"raw": '{"error": "x"}'}}}


@settings(max_examples=400)
@given(st.data())
def test_a_spoiled_stream_gives_a_priced_reply_or_a_named_error(data):
    assembler, llm = Assembler(), DirectLLM("openai/gpt-5.4")
    chunks = [CHUNK, CHUNK, *data.draw(st.sampled_from([[], [], [], [FAILURE]]))]
    events = [json.dumps(spoiled(data, chunk)).encode() for chunk in chunks]
    with suppress(LLMError):
        for event in events + data.draw(st.lists(st.binary(max_size=9), max_size=1)):
            for chunk in chunks_in(FORMATS["chat"].reader(llm.model).event, event):
                assembler.feed(chunk)
    response = llm.priced(assembler.response(10))
    assert 0 <= response.cost < 10
    assert all(isinstance(json.loads(each["function"]["arguments"]), dict) for each in response.tool_calls)


def claude_block(index, start, *pieces):
    deltas = [{"type": "content_block_delta", "index": index, "delta": piece} for piece in pieces]
    return [{"type": "content_block_start", "index": index, "content_block": start}, *deltas]


OPENAI_STREAM = wires.responses(wires.thought("rs_1", "Hm."), wires.output_text("a"), wires.function_call("c", "ls"))
STREAMS = {
    "responses": [json.loads(event) for event in EventReader().feed(OPENAI_STREAM)],
    "messages": [
        {"type": "message_start", "message": {"usage": {"input_tokens": 9, "cache_read_input_tokens": 2}}},
        *claude_block(
            0,
            {"type": "thinking", "thinking": ""},
            {"type": "thinking_delta", "thinking": "Hm."},
            {"type": "signature_delta", "signature": "s"},
        ),
        *claude_block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "a"}),
        *claude_block(
            2, {"type": "tool_use", "id": "c", "name": "ls"}, {"type": "input_json_delta", "partial_json": "{}"}
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}},
    ],
}


@pytest.mark.parametrize("api", STREAMS)
@settings(max_examples=400)
@given(data=st.data())
def test_a_spoiled_stream_of_a_hosted_format_gives_a_named_error_or_a_reply_that_can_go_back(api, data):
    llm, assembler, events = DirectLLM("openai/gpt-5.4"), Assembler(), list(STREAMS[api])
    at = data.draw(st.integers(0, len(events) - 1))
    events[at] = spoiled(data, events[at])
    reader = FORMATS[api].reader(llm.model)
    with suppress(LLMError):
        for event in events:
            for chunk in chunks_in(reader.event, json.dumps(event).encode()):
                assembler.feed(chunk)
    response = llm.priced(assembler.response(10))
    assert 0 <= response.cost < 10
    history = for_wire([user_message("go"), response.as_message(), user_message("again")], llm.issuer)
    request = FORMATS[api].request(Call(llm.model, llm.info, "http://127.0.0.1:9", None, history, {}, ()))
    assert "again" in json.dumps(request.body)


@given(st.lists(st.text(max_size=9), min_size=1, max_size=5), st.data())
def test_a_log_cut_at_any_byte_keeps_its_whole_records_and_takes_more(tmp_path, texts, data):
    (path := tmp_path / "log").write_bytes(b"")
    ends = [jsonl.append(path, jsonl.encode({"text": text}), "test") for text in texts]
    cut = data.draw(st.integers(0, ends[-1]))
    path.write_bytes(path.read_bytes()[:cut])
    jsonl.append(path, jsonl.encode({"text": "more"}), "test")
    whole = [text for text, end in zip(texts, ends, strict=True) if end - 1 <= cut]
    assert [record["text"] for record in jsonl.read(path).records] == [*whole, "more"]


def test_a_conversation_with_any_records_spoiled_is_listed_resumed_and_exported(server, home, project):
    todos = call("manage_todos", todos=[{"text": "a", "status": "pending"}])
    first = [spawn("a"), call("write_file", path="f", content="x"), call("post_to_blackboard", text="hi"), todos]
    server.respond = cast([Reply("Text.", first, "Thought."), WAIT, "done"], a=[call("ls"), "report"])

    async def talk(name):
        async with Driven(Options(approval_policy="high-risk"), id=name) as chat:
            assert (await chat.ask("go")).ok
            assert "go" in as_markdown(chat.view)
            return chat.view

    assert asyncio.run(talk("whole")).lead.facts["todos"] == [{"text": "a", "status": "pending"}]
    server.respond = lambda request: "ok"
    files = (home.conversations / "whole").glob("*.jsonl")
    records = [(path.name, record) for path in sorted(files) for record in jsonl.read(path).records]

    @settings(phases=[Phase.generate], max_examples=40)
    @given(st.data())
    def resumes(data):
        shutil.rmtree(folder := home.conversations / "t", ignore_errors=True)
        harmed = data.draw(st.sets(st.sampled_from(range(len(records))), min_size=3, max_size=8))
        for at, (name, record) in enumerate(records):
            line = jsonl.encode(spoiled(data, record) if at in harmed else record)
            jsonl.append(folder / name, line, "conversation", {"id": "t", "folder": str(project), "created": 1})
        assert "whole" in [summary.id for summary in list_conversations(home)]
        assert json.loads(as_atif("t", ConversationLog(home, "t", project).read()))["steps"]
        asyncio.run(talk("t"))

    resumes()
