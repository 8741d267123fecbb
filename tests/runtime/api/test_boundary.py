"""What passes between a front end and the runtime is data, and is enough to follow a conversation from any moment."""

import asyncio
import dataclasses
import random
import typing
from collections import deque
from pathlib import Path

import pytest

from bandstand.runtime import Answer, Options
from bandstand.runtime.api import wire
from bandstand.runtime.api.client import Open, Target
from bandstand.runtime.api.command import COMMAND_TYPES
from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.commands.team import ListJobs
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.host.host import Host
from support.driving import until
from support.server import WAIT, Reply, call, held


class Latecomer:
    """A front end that knows only what it was sent as JSON."""

    def __init__(self):
        self.view = None

    def hear(self, news):
        news = wire.decode_news(wire.encode_news(news))
        if isinstance(news, Snapshot):
            self.view = news.into_view()
            self.joined_a_stream = any(agent.open_entries for agent in self.view.agents.values())
            self.joined_a_request = bool(self.view.requests)
        else:
            self.view.apply(news)


def contents(value):
    """Everything in a view, as values that can be compared. It knows nothing of snapshots."""
    if isinstance(value, ConversationView):
        return contents(vars(value))
    if dataclasses.is_dataclass(value):
        return {field.name: contents(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, typing.Mapping):
        return {key: contents(each) for key, each in value.items()}
    if isinstance(value, list | tuple | deque):
        return [contents(each) for each in value]
    return value


@pytest.mark.parametrize("seed", range(4))
async def test_a_client_that_joins_at_any_moment_sees_what_one_that_was_always_there_sees(start, server, seed):
    user, calming = random.Random(seed), []

    def respond(request):
        model = random.Random(f"{seed} {request.task} {request.step}")
        moves = [
            [call("spawn_subagent", task=f"task {model.random()}")],
            [call("ls"), WAIT],
            [call("write_file", path="f", content=str(model.random()))],
            [call("execute_command", command="echo one; echo two")],
            [call("post_to_blackboard", text="news"), call("manage_todos", todos=[{"text": str(model.random())}])],
            [],
        ]
        calls = [] if calming else model.choices(moves, [1, 1, 2, 1, 1, 4 if request.is_child else 1])[0]
        return Reply("Some words, in many pieces. " * 3, calls, "A thought. " * 3, pace=0.001)

    chat, clients = await start(), []

    async def join():
        clients.append(client := Latecomer())
        await chat.do(chat.join(client.hear))
        return client

    # Whatever the seed, one client joins in the middle of a reply, and one while a request is open.
    server.script(
        first := held("Half of this is sent.", calls=[call("write_file", path="f", content="x")], hold_after=1), "ok"
    )
    await chat.say("begin")
    await until(lambda: chat.view.lead.open_entries)
    assert (await join()).joined_a_stream
    first.hold.set()
    await chat.asked()
    assert (await join()).joined_a_request
    await chat.reply()
    await chat.idle()

    server.respond = respond
    for step in range(50):
        agent = user.choice(list(chat.view.agents))
        event = user.choice(["say", "answer", "answer", "join", "join", "interrupt", "pause", "resume"])
        if event == "say":
            await chat.say(f"message {step}", agent)
        elif event == "answer":
            for request in list(chat.view.requests):
                chat.answer(request, Answer(user.random() < 0.8))
        elif event == "join":
            await join()
        elif event == "interrupt":
            chat.interrupt()
        elif agent != "lead":
            await chat.do(getattr(chat, event)(agent))
        await asyncio.sleep(user.choice([0, 0.005, 0.03]))
        assert contents(user.choice(clients).view) == contents(chat.view)

    calming.append(True)
    await chat.engine.team.stop_all()
    await chat.idle()
    await chat.do(chat.undo())
    await join()
    await chat.do(chat.redo())
    assert [contents(client.view) for client in clients] == [contents(chat.view)] * len(clients)


async def test_a_client_that_has_left_hears_no_more(start, server):
    server.script("hello")
    chat, heard = await start(), []
    await chat.do(chat.join(heard.append))
    await chat.do(chat.leave(heard.append))
    before = len(heard)
    await chat.ask("go")
    assert (type(heard[0]), len(heard)) == (Snapshot, before)


async def test_every_command_has_one_handler_which_returns_what_the_command_declares(start, home, project):
    conversations = (await start()).engine.handlers
    hosts = Host(Target(home, project), home, seat=None).handlers
    assert not conversations.keys() & hosts.keys()
    assert {*conversations, *hosts} == {
        each for each in COMMAND_TYPES.values() if each.__module__.startswith("bandstand.")
    }
    for command, handler in (conversations | hosts).items():
        assert typing.get_type_hints(handler)["return"] == (command.reply_type() or type(None)), command


def test_a_command_comes_back_from_json_as_it_was(home):
    command = Open(Target(home, Path("/a folder/é"), Options(max_cost=float("inf"), model="a/b"), "id"))
    assert wire.decode_command(wire.encode_command(command)) == command


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("not json", "no message that Bandstand knows"),
        ('{"type": "Launch", "value": {}}', "no message that Bandstand knows"),
        ('{"type": "SetPolicy", "value": {}}', "SetPolicy is not valid: policy: Field required"),
        ('{"type": "SetPolicy", "value": {"policy": "anything"}}', "SetPolicy is not valid: policy"),
    ],
)
def test_a_malformed_command_is_refused_with_its_fault(text, said):
    with pytest.raises(BandstandError, match=said):
        wire.decode_command(text)


def test_an_error_keeps_its_kind_and_a_live_object_cannot_pass():
    with pytest.raises(StoreError, match="The disk is full"):
        wire.decode_reply(ListJobs(), wire.encode_error(StoreError("The disk is full.")))
    with pytest.raises(TypeError, match="is not data"):
        wire.encode_command(SetPolicy(asyncio.Event()))
