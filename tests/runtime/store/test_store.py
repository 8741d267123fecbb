import errno
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bandstand.runtime.api.updates import UPDATE_TYPES
from bandstand.runtime.base import jsonl
from bandstand.runtime.engine import journal
from bandstand.runtime.exceptions import ConversationLockedError, StoreError
from bandstand.runtime.llm.assembly import Assembler
from bandstand.runtime.llm.messages import for_wire
from bandstand.runtime.llm.sse import EventReader
from bandstand.runtime.store.listing import delete_conversation, list_conversations
from bandstand.runtime.store.log import parse_update
from support.driving import Driven, until
from support.server import call, openai_violation


def texts(chat):
    return [entry.text for entry in chat.view.lead.entries if entry.kind != "notice"]


@pytest.mark.parametrize("name", ["plain", "../../escape", "With Spaces/ü\0", "x" * 900, "."])
async def test_any_string_is_an_id_and_any_text_reloads(server, home, name):
    text = "emoji 🎺, a separator \u2028, a lone surrogate \udc80"
    async with Driven(id=name) as chat:
        assert (await chat.ask(text)).ok
    async with Driven(id=name) as chat:
        assert texts(chat) == [text, "ok"]
    (summary,) = list_conversations(home)
    (folder,) = home.conversations.iterdir()
    assert (summary.id, summary.title[:7], summary.cost) == (name, "emoji 🎺", chat.view.cost)
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


async def test_damage_costs_only_the_damaged_records(server, home, write):
    server.script(call("ls"), "one", "two")
    async with Driven(id="t") as chat:
        await chat.ask("first")
    path = home.conversations / "t/lead.jsonl"
    lines = [b"\0" * 40 + line if b'"first"' in line else line for line in path.read_bytes().splitlines(keepends=True)]
    lines = [b'{"type": "message", "message": 3}\n' if b'"role":"tool"' in line else line for line in lines]
    path.write_bytes(b"".join(lines) + b'{"type": "mess')
    write(home.conversations / "empty/lead.jsonl", "")
    async with Driven(id="t") as chat:
        assert "damaged records" in chat.notices()
        assert (await chat.ask("second")).ok
    async with Driven(id="t") as chat:
        assert texts(chat) == ["first", "", "one", "second", "two"]
    assert [summary.id for summary in list_conversations(home)] == ["t"]


async def test_a_full_disk_shows_and_is_retried(start, home, monkeypatch):
    monkeypatch.setattr(journal, "RETRY_SECONDS", 0.01)
    chat = await start(id="t")
    await chat.ask("before")
    real_write, room = os.write, [10]

    def write(descriptor, data):
        if not isinstance(data, memoryview):
            return real_write(descriptor, data)
        if not room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_write(descriptor, data[: room.pop(0)]) + (room.append(0) or 0)

    monkeypatch.setattr(os, "write", write)
    assert (await chat.ask("during")).ok
    assert chat.view.status["unsaved"] == "No space left on device"
    monkeypatch.setattr(os, "write", real_write)
    await until(lambda: not chat.view.status["unsaved"])
    saved = jsonl.read(home.conversations / "t/lead.jsonl")
    assert [each["message"]["content"] for each in saved.records if "message" in each] == [
        "before",
        "ok",
        "during",
        "ok",
    ]
    assert not saved.damaged


async def test_a_second_writer_is_refused_and_a_fork_is_its_own(start, home, server):
    chat = await start(id="t")
    await chat.ask("shared")
    with pytest.raises(ConversationLockedError, match="fork"):
        await start(id="t")
    with pytest.raises(ConversationLockedError):
        delete_conversation(home, "t")
    fork = await start(id=await chat.do(chat.fork()))
    await fork.ask("only in the fork")
    assert texts(fork) == ["shared", "ok", "only in the fork", "ok"]
    assert b"only in the fork" not in (home.conversations / "t/lead.jsonl").read_bytes()


async def test_a_conversation_without_a_message_leaves_nothing(server, home):
    async with Driven(id="t") as chat:
        await chat.do(chat.choose(reasoning="low"))
    assert not list(home.conversations.iterdir())


async def test_a_newer_format_is_refused_untouched(start, home, write):
    path = write(home.conversations / "t/lead.jsonl", '{"format": "bandstand.conversation", "version": 99}\n')
    with pytest.raises(StoreError, match="upgrade"):
        await start(id="t")
    assert json.loads(path.read_text())["version"] == 99


KEYS = ["choices", "delta", "content", "tool_calls", "function", "name", "arguments", "index", "id", "usage", "type"]
KEYS += ["thinking_blocks", "thinking", "signature", "prompt_tokens", "finish_reason", "logprobs", "agent", "message"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=15,
)


def pieces(data, whole):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=12)))
    return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True)]


@given(
    st.lists(st.sampled_from([b"data:", b" ", b"x", "é".encode(), b"\n", b"\r", b"\r\n", b": c", b"\xff"])), st.data()
)
def test_any_chunking_of_an_event_stream_gives_the_same_events(parts, data):
    def events(chunks):
        reader = EventReader()
        return [event for chunk in chunks for event in reader.feed(chunk)] + reader.close()

    assert events(pieces(data, b"".join(parts))) == events([b"".join(parts)])


@given(st.lists(st.dictionaries(st.text(max_size=3), JSON, max_size=3), min_size=1, max_size=4), st.data())
def test_any_chunking_and_interleaving_gives_the_same_calls(arguments, data):
    assembler, queues = Assembler(), {}
    for index, each in enumerate(arguments):
        assembler.feed({"choices": [{"delta": {"tool_calls": [{"index": index, "function": {"name": f"t{index}"}}]}}]})
        queues[index] = pieces(data, json.dumps(each))
    while waiting := [index for index, queue in queues.items() if queue]:
        index = data.draw(st.sampled_from(waiting))
        fragment = {"index": index, "function": {"arguments": queues[index].pop(0)}}
        assembler.feed({"choices": [{"delta": {"tool_calls": [fragment]}}]})
    assert [json.loads(each["function"]["arguments"]) for each in assembler.response(0).tool_calls] == arguments


@given(st.lists(JSON, max_size=6))
def test_no_chunk_crashes_the_assembler_or_spoils_the_history(values):
    assembler = Assembler()
    for value in values:
        delta = {"tool_calls": [value, {"function": value}], "thinking_blocks": [value], "content": value}
        assembler.feed({"choices": [{"delta": delta, "logprobs": value}], "usage": value})
    history = [{"role": "user", "content": "a"}, assembler.response(0).as_message(), {"role": "user", "content": "b"}]
    assert openai_violation({"messages": for_wire(history, "other")}) is None


@given(st.data())
def test_a_history_with_any_messages_missing_is_sent_valid(data):
    history = []
    for turn in range(4):
        ids = [f"c{turn}-{n}" for n in range(data.draw(st.integers(0, 3)))]
        calls = [{"id": each, "type": "function", "function": {"name": "ls", "arguments": "{}"}} for each in ids]
        history.append({"role": "user", "content": "ask"})
        history.append(
            {"role": "assistant", "content": data.draw(st.sampled_from(["", " ", "x"])), "tool_calls": calls}
        )
        history += [{"role": "tool", "tool_call_id": each, "content": ""} for each in data.draw(st.permutations(ids))]
    kept = [message for message in history if data.draw(st.booleans())] + [{"role": "user", "content": "last"}]
    assert openai_violation({"messages": for_wire(kept, "openai")}) is None


@given(st.lists(st.tuples(st.binary(max_size=20), st.sampled_from(list(UPDATE_TYPES)), JSON), max_size=5))
def test_no_damage_crashes_the_log_reader_or_hides_a_whole_record(tmp_path, damage):
    path = tmp_path / "log"
    path.write_bytes(b"")
    for number, (junk, kind, value) in enumerate(damage):
        with path.open("ab") as file:
            file.write(junk)
        jsonl.append(path, jsonl.encode({"n": number, "type": kind, "agent": "lead", "message": value}), "test")
    records = jsonl.read(path).records
    assert [record["n"] for record in records if "n" in record] == list(range(len(damage)))
    for record in records:
        parse_update(record)
