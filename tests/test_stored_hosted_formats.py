"""Providers' own items, and calls that were in flight at a kill, open in every later version. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

from bandstand.runtime.store.ledger import read_spend
from support import wires

STORED = Path(__file__).parent / "fixtures" / "hosted-formats" / "home"


@pytest.fixture
def home(home):
    shutil.copytree(STORED, home.data)
    return home


async def test_claudes_blocks_go_back_in_order(speak, start, server):
    speak("messages")
    # This server has not signed these blocks, so a route that only records the request stands in for its rules.
    bodies = wires.serve(server, ["/v1/messages"], wires.sse({"type": "error", "error": {"type": "billing_error"}}))
    await (await start(id="claude")).ask("And the tax?")
    blocks = bodies[0]["messages"][1]["content"]
    assert [block["type"] for block in blocks if block["type"] != "text"] == ["thinking", "tool_use"] * 2
    assert blocks[-1]["input"] == {"path": "price.py"}


async def test_commentary_shows_and_the_call_that_was_in_flight_counts(start, home):
    lost = json.loads((STORED / "spend/in-flight/gpt.jsonl").read_text().splitlines()[1])
    in_ledger = sum(entry.spent.cost for entry in read_spend(home))
    chat = await start(id="gpt")
    assert "I have looked.\n\nIt is 1." in [entry.text for entry in chat.view.lead.entries]
    assert (chat.view.total.calls, chat.view.spends[-1].cost) == (3, lost["cost"])
    assert sum(entry.spent.cost for entry in read_spend(home)) == pytest.approx(in_ledger)
