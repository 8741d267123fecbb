"""Notes, the web and companions, on the screen."""

import base64
import subprocess
import sys

from bandstand.runtime.api.updates import LEAD
from bandstand.runtime.features.notes.shared import read_shared_notes, write_shared_note
from support.samples import PNG, pdf, route
from support.server import WAIT, call, cast, spawn

SCRIPT = """
from bandstand.runtime.features.notes.shared import write_shared_note
write_shared_note(title="Nightly build", body="3 tests fail in [/api]", extra_tags=["agent:worker"])
"""


async def test_an_agent_reads_a_scripts_note_and_the_user_reads_both(chat, server, home, write):
    write(home.settings / "agents" / "noter.json", {"id": "noter", "config": {"tools": ["read_notes", "write_note"]}})
    server.script(call("read_notes"), call("write_note", title="On it"), "I have read it.")
    async with chat(agent="noter") as user:
        subprocess.run([sys.executable, "-c", SCRIPT], check=True)
        await user.send("any news?")
        await user.sees("Read notes", "1 note", "I have read it.")
        assert "3 tests fail in [/api]" in server.requests[-1].results[0]
        await user.send("/notes")
        await user.dialog("Notes in jazz-dev: 2 notes")
        await user.sees("agent:worker", "Nightly build", "3 tests fail in [/api]", "agent:noter", "On it")


async def test_the_user_adds_notes_and_browses_collections(chat, monkeypatch, dead_address):
    async with chat(size=(80, 24)) as user:
        await user.send("/notes list")
        await user.sees("There are no shared notes.")
        await user.send("/notes Ship on Friday")
        await user.sees("Added note 1 to jazz-dev.")
        write_shared_note("Orders \x1b[2J", "", collection="[/shop]")
        await user.send("/notes [/shop]")
        await user.dialog("Notes in [/shop]")
        await user.sees("Orders \\x1b[2J")
        await user.press("c")
        await user.dialog("Collections")
        await user.send("jazz")
        await user.dialog("Notes in jazz-dev")
        await user.sees("Ship on Friday")
        await user.press("escape")
        await user.back_in_chat()
        assert [(note["title"], note["tags"]) for note in read_shared_notes()] == [
            ("Ship on Friday", ["shared", "user"])
        ]
        monkeypatch.setenv("NOTES_DB_URL", dead_address)
        await user.send("/notes Keep this")
        await user.sees("Cannot reach the notes service")
        assert user.draft == "/notes Keep this"


async def test_fetching_asks_once_a_host_and_again_on_a_redirect(chat, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.root)  # The test's own server answers for every name.
    pages = route(server, "/page", "outside text")
    route(server, "/away", status=302, Location="http://other.test/page")
    fetches = [call("web_fetch", url=f"http://docs.test/{path}") for path in ("page", "page?2", "away", "away?2")]
    server.script(*fetches, "All fetched.")
    async with chat() as user:
        await user.send("go")
        await user.sees("wants to fetch a page", "http://docs.test/page")
        await user.card()
        await user.press("ctrl+y")
        await user.sees("wants to follow a redirect", "http://other.test/page")
        await user.card()
        await user.press("ctrl+n")
        await user.sees("denied by you")
        await user.card()
        assert [request.host for request, _ in pages] == ["docs.test", "docs.test"]
        await user.press("ctrl+y")
        await user.sees("All fetched.", "untrusted")
    *_, denied, followed = server.requests[-1].results
    assert denied.startswith("The page redirects to http://other.test/page. The user denied")
    assert followed.startswith("[From http://other.test/page.")


async def test_a_subagents_search_asks_and_its_post_shows_as_untrusted(chat, server, monkeypatch):
    monkeypatch.setenv("SEARXNG_API_BASE", server.root)
    route(server, "/search", {"results": [{"title": "Beans", "url": "https://docs.test", "content": "Roast them"}]})
    scout = [call("web_search", query="coffee beans"), call("post_to_blackboard", text="Roast them"), "found"]
    server.respond = cast([spawn("scout"), WAIT, "Finished."], scout=scout)
    async with chat() as user:
        await user.send("go")
        await user.sees("scout wants to search the web", "coffee beans")
        await user.card()
        await user.press("ctrl+y")
        await user.sees("Finished.")
        assert any("1. Beans" in each.last for each in server.requests)
        await user.send("/board")
        await user.dialog("Blackboard")
        await user.sees("Roast them")
        assert any("1  scout" in line and "untrusted" in line for line in user.lines())


async def test_mentions_of_a_picture_and_a_pdf_reach_a_model_that_cannot_see(chat, server, project, write, bind):
    price = {"inputCostPerMillion": 5, "outputCostPerMillion": 20}
    bind({"analyze:image": "openai/eyes"}, {"openai/eyes": price}, sees=False)
    write(project / "picture.png", PNG)
    write(project / "brief.pdf", pdf("The dot must be red"))
    server.script("One red dot.", "They agree.")
    async with chat() as user:
        await user.send("does @picture.png follow @brief.pdf ?")
        await user.sees("openai/eyes examined picture.png: One red dot.", "They agree.")
        companion, lead = server.requests
        assert companion.says("does @picture.png follow")
        assert (lead.says("One red dot."), lead.says("The dot must be red")) == (True, True)
        assert ["image_url" in str(each.body) for each in server.requests] == [True, False]
        await user.send("/cost")
        await user.sees("openai/scripted", "By model", "openai/eyes")


async def test_generating_a_picture_asks_first_and_shows_its_cost(chat, server, project, bind):
    bind({"generate:image": "openai/brush"}, {"openai/brush": {"costPerUnit": 0.25}})
    made = {"created": 1, "data": [{"b64_json": base64.b64encode(PNG).decode()}]}
    orders = route(server, "/v1/images/generations", made)
    server.script(call("generate_media", prompt="a brass band", path="band.png"), "Drawn.")
    async with chat() as user:
        await user.send("draw")
        await user.sees("wants to generate image with openai/brush", "a brass band")
        assert ((await user.card()).agent, orders) == (LEAD, [])
        await user.press("ctrl+y")
        await user.sees("Drawn.", f"{len(PNG)} bytes", "$0.2")
    assert (project / "band.png").read_bytes() == PNG
