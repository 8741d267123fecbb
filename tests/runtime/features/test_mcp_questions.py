"""What passes between a server and the user or the model besides calls: questions, the root and instructions."""

import asyncio
import json
import shutil
from pathlib import Path
from typing import Annotated, Literal

import pytest
from mcp.server.mcpserver import Elicit, ListRoots, MCPServer, Resolve
from mcp.types import ListRootsResult
from pydantic import BaseModel, Field

from bandstand.runtime.api.updates import Notice
from bandstand.runtime.features.mcp.questions import FormField
from support.driving import Driven, until
from support.mcp_http import HttpServer
from support.mcp_plain import entry, listed
from support.server import WAIT, call, cast, spawn


class Booking(BaseModel):
    seats: int = Field(ge=1, le=8, description="How many")
    hall: Literal["east", "west"]
    encore: bool = False
    note: str = "none"


def booking() -> Elicit[Booking]:
    return Elicit("Book [the hall](https://example.com)", Booking)


def roots() -> ListRoots:
    return ListRoots()


class AskingServer(HttpServer):
    def make(self):
        mcp = MCPServer("asking", log_level="WARNING", instructions="Book before you play.")

        @mcp.tool()
        def book(form: Annotated[Booking, Resolve(booking)]) -> str:
            return form.model_dump_json()

        @mcp.tool()
        def where(given: Annotated[ListRootsResult, Resolve(roots)]) -> str:
            return str(given.roots[0].uri)

        return mcp


@pytest.fixture
def servers(home, write):
    return lambda **entries: write(home.settings / "mcp.json", {"mcpServers": entries})


def asking(**params):
    return call("mcp_p_ask", method="elicitation/create", params={"message": "Sure?", **params})


ASKER = entry(tools=[listed("ask")])
CONFIRM = asking(requestedSchema={"type": "object", "properties": {}})


@pytest.mark.parametrize("older", [0, 404])
async def test_the_sdks_server_gets_its_form_and_the_root_and_gives_instructions(
    servers, start, server, project, older
):
    with AskingServer(older=older) as band:
        servers(band={"url": band.url})
        chat = await start(approval_policy="high-risk")
        await until(lambda: chat.mcp.tools_of("band"))
        server.script(call("mcp_band_book"), call("mcp_band_where"), "done")
        await chat.say("go")
        first = await chat.reply(text="many")
        assert first.title.endswith("the MCP server band (1 of 4)")
        assert r"\[the hall]" in first.body
        assert "How many. Give a whole number, at least 1, at most 8." in first.body
        assert "not a whole number" in (await chat.reply(text="9")).body
        assert "maximum of 8" in (await chat.reply(text="2")).body
        assert (await chat.reply(text="West")).choices == ["east", "west"]
        assert (await chat.reply(text="Yes")).choices == ["Yes", "No"]
        assert "default: none" in (await chat.reply(text="-")).body
        await chat.idle()
    booked, root = server.requests[-1].results
    assert json.loads(booked) == {"seats": 2, "hall": "west", "encore": True, "note": "none"}
    assert root == project.as_uri()
    assert "band:\n> Book before you play." in server.requests[0].system


async def test_a_childs_question_is_its_own_and_stops_the_calls_clock(servers, start, server):
    servers(p=ASKER)
    chat = await start(approval_policy="high-risk")
    server.respond = cast([spawn("a"), WAIT, "done"], a=[CONFIRM, "asked"])
    await chat.say("go")
    await chat.asked()
    assert [limit.when() for limit in chat.mcp.servers["p"]._calls] == [None]
    request = await chat.reply(False)
    assert (request.kind, chat.view.agents[request.agent].name) == ("confirm", "a")
    await chat.idle()
    assert json.loads([each for each in server.requests if each.is_child][-1].results[0]) == {"action": "decline"}


async def test_a_page_to_visit_and_an_interrupt(servers, start, server):
    servers(p=ASKER)
    chat = await start(approval_policy="high-risk")
    pages = (asking(mode="url", url=url, elicitationId="1") for url in ("https://example.com/pay", "file:///etc/hosts"))
    server.script(*pages, CONFIRM)
    await chat.say("go")
    assert "https://example.com/pay" in (await chat.reply()).body
    assert (await chat.asked()).body == "Sure?"
    assert [json.loads(each)["action"] for each in server.requests[-1].results] == ["accept", "cancel"]
    await asyncio.wrap_future(chat.interrupt())
    await until(lambda: not chat.view.requests)
    await until(lambda: sum("was answered" in line for line in chat.mcp.servers["p"].log.lines()) == 3)


async def test_unattended_a_question_is_cancelled_aloud(servers, start, server):
    servers(p=ASKER)
    chat = await start(attended=False, approval_policy="high-risk")
    server.script(CONFIRM, "done")
    assert (await chat.ask("go")).ok
    assert json.loads(server.requests[-1].results[0]) == {"action": "cancel"}
    assert any("nobody is here to answer" in notice.text for notice in chat.of(Notice))


@pytest.mark.parametrize(
    ("schema", "typed", "value"),
    [
        ({"type": "string", "oneOf": [{"const": "r", "title": "Red"}]}, "red", "r"),
        ({"type": "string", "enum": ["r"], "enumNames": ["Red"]}, "Red", "r"),
        ({"type": "array", "items": {"enum": ["a", "b", "c"]}}, "a, C", ["a", "c"]),
        ({"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 1}, "a,b", ValueError),
        ({"type": "number"}, "-1.5", -1.5),
        ({"type": "number"}, "nan", ValueError),
        ({"type": "boolean"}, "n", False),
        ({"type": "string", "format": "email"}, "nobody", ValueError),
        ({"type": "string", "format": "date"}, "2026-02-30", ValueError),
        ({"type": "string"}, "-", ValueError),
        ({"type": [], "enum": 3, "minimum": "x", "$ref": "#/nowhere"}, "any", "any"),
    ],
)
def test_what_is_typed_becomes_the_fields_value(schema, typed, value):
    field = FormField("f", schema, required=True)
    assert field.wording().startswith("f.")
    if value is ValueError:
        with pytest.raises(ValueError):
            field.read(typed)
    else:
        assert field.read(typed) == value


async def test_instructions_are_bounded_and_go_only_to_agents_with_the_servers_tools(servers, start, server):
    servers(**{name: entry(instructions=name * 5000) for name in "♩♪♫♬"})
    chat = await start(attended=False)
    server.respond = cast([spawn("a", tools=["read_file"]), WAIT, "done"], a=["read"])
    assert (await chat.ask("go")).ok
    assert all(f"> {name * 3000} [cut]" in server.requests[0].system for name in "♩♪♫♬")
    assert "♩" not in json.dumps(next(each for each in server.requests if each.is_child).messages, ensure_ascii=False)


async def test_later_instructions_come_as_one_message_and_the_prompt_stays_even_across_a_restart(servers, server):
    server.script(*["done"] * 5)
    servers(p=entry(instructions="Tune first."))
    async with Driven(id="t", attended=False) as chat:
        await chat.ask("one")
        servers(p=entry(instructions="Tune twice."), q=entry(instructions="Count in."))
        await chat.ask("two")
        await chat.ask("three")
    async with Driven(id="t", attended=False) as chat:
        await chat.ask("four")
        servers(q=entry(instructions="Count in."))
        await chat.ask("five")
    *kept, without = server.requests
    assert len({request.system for request in kept}) == 1
    assert "Tune first." in kept[0].system
    assert "Tune" not in without.system
    told = json.dumps(kept[-1].messages)
    assert (told.count("Tune twice."), told.count("Count in.")) == (1, 1)


async def test_a_stored_conversation_keeps_its_instructions(home, servers, server):
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "mcp" / "briefed", home.conversations / "briefed")
    servers(p=entry(instructions="Tune twice."))
    server.script("done")
    async with Driven(id="briefed", attended=False) as chat:
        assert (await chat.ask("again")).ok
    assert "> Tune first." in server.requests[0].system
