"""A mistake in declaring a feature is named at once, and does not show as lost state or a missing tool."""

from collections.abc import Sequence

import pytest

from bandstand.runtime.api.command import handlers_of, handles
from bandstand.runtime.api.commands.team import ListJobs
from bandstand.runtime.base.records import Record
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.hooks.results import Risk
from bandstand.runtime.tools.tool import tool
from support.driving import Driven


class Pins(Record):
    pinned_words: Sequence[str] = ()


async def test_a_features_state_survives_a_restart(server):
    server.script("ok")
    async with Driven(id="t") as chat:
        await chat.ask("go")
        chat.engine.team.lead.update_state(Pins(pinned_words=("a",)))
    async with Driven(id="t") as chat:
        assert chat.engine.team.lead.state_of(Pins).pinned_words == ["a"]


@pytest.mark.parametrize("kind", [tuple[str, ...], frozenset[str], list[Pins]])
def test_a_field_that_json_would_change_is_refused(kind):
    with pytest.raises(TypeError, match=r"Odd\.field would not come back from JSON"):
        type("Odd", (Record,), {"__annotations__": {"field": kind}})


async def test_a_field_cannot_overwrite_the_engines_own(start):
    class Book(Record):
        title: str = ""

    with pytest.raises(TypeError, match="Facts already stores"):
        (await start()).engine.team.lead.update_state(Book(title="mine"))


def test_a_tool_must_be_named_in_the_group():
    with pytest.raises(TypeError, match="No agent would get the tool"):
        type("Forgetful", (Feature,), {"count": tool(Risk.READ)(lambda self: "1")})


def test_a_handler_may_quote_its_annotation():
    class Handlers:
        @handles
        def jobs(self, command: "ListJobs"):
            return []

    assert list(handlers_of(Handlers())) == [ListJobs]
