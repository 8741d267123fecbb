"""What version 1 stored opens whole. Never regenerate tests/fixtures/v1: a later format needs a migration instead."""

import shutil
from pathlib import Path

import pytest

from bandstand.runtime.approvals.rules import ProjectFile, Rule, rules_from
from bandstand.runtime.config.library import Library
from bandstand.runtime.store.ledger import read_spend
from bandstand.runtime.store.listing import list_conversations
from support.server import call

STORED = Path(__file__).parent / "fixtures" / "v1" / "home"


@pytest.fixture
def home(home):
    shutil.copytree(STORED, home.data)
    return home


def test_settings_agents_rules_and_the_ledger(home, project):
    library = Library(home, project)
    settings, agent = library.settings, library.agent("Reviewer")
    assert not library.problems and not settings.unknown_keys() and not agent.unknown_keys()
    assert (settings.model, settings.max_cost_usd, settings.theme) == ("openai/scripted", 5, "daylight")
    assert (agent.config.tools, agent.config.denied_tools, agent.config.max_cost_usd) == (["Memory"], ["web_fetch"], 2)
    assert rules_from(ProjectFile(home, Path("/home/user/shop")).read()["rules"]) == [Rule("command", "seq")]
    assert sum(entry.spent.cost for entry in read_spend(home, 0)) == pytest.approx(0.115324)
    assert [(each.id, each.title) for each in list_conversations(home)] == [("first", "Raise the price")]


async def test_a_conversation_with_a_child_a_compaction_and_an_undo_opens_and_goes_on(start, server):
    chat = await start(id="first")
    view, entries = chat.view, chat.view.lead.entries
    assert "damaged" not in chat.notices()
    assert [entry.text for entry in entries if entry.kind in ("user", "reasoning", "reply")] == [
        *("Raise the price", "A thought.", "Looking.", "The price is **2** now. ✓ 你好"),
        *("Thanks", "Sure.", "Go on", "After the summary."),
    ]
    edit = next(entry for entry in entries if entry.name == "edit_file")
    assert "+PRICE = 2" in edit.display["diff"] and edit.decision.startswith("always allowed")
    assert (chat.state("finder"), chat.child("finder").entries[-1].text) == ("done", "Found it.")
    assert [post.text for post in view.board] == ["The price is in price.py"]
    assert view.lead.facts["todos"] == [{"text": "Raise the price", "status": "in_progress"}]
    assert (view.total.cost, view.status["cap"], view.status["agent_name"]) == (pytest.approx(0.115324), 2, "Reviewer")

    server.script(call("retrieve_tool_result", id="r8df580c", offset=14997), "Done.")
    assert (await chat.ask("And now?")).ok
    request = server.requests[-1]
    assert request.says("The price was raised to 2.") and not request.says("A mistake")
    assert "Prices are in euros." in request.system and "\n3300\n" in request.last
