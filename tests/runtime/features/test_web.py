"""Sites with public names are served by a proxy on loopback, which is the test's own server."""

import asyncio
import gzip
import json
from pathlib import Path

import pytest
from aiohttp import web

from bandstand.runtime.base.secrets import remember_secret
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.features.notes.shared import read_shared_notes
from bandstand.runtime.features.web import fetching
from bandstand.runtime.features.web.pages import checked_url
from bandstand.runtime.features.web.search import ONLY_WHEN_NAMED, SEARCH_PROVIDERS
from bandstand.runtime.hooks.results import Intent, Risk
from bandstand.runtime.llm.litellm_loader import import_litellm
from bandstand.runtime.store.ledger import read_spend
from support.driving import until
from support.samples import PNG, pdf, route
from support.server import WAIT, call, cast, held, spawn

PAGE = """<html><head><title>Café guide</title><style>p {color: red}</style></head><body><nav>Menu</nav>
<h1>Brewing</h1><p>Use <b>fresh</b> beans. <a href="../grind">Grind</a><img src="data:image/png;base64,AAAA"></p>
<ul><li>one</li></ul><pre><code>brew_it --now</code></pre><script>alert(1)</script></body></html>"""
RESULTS = {"results": [{"title": "Beans", "url": "https://docs.test/beans", "content": "All about\nbeans"}]}


def fetch(url):
    return call("web_fetch", url=url)


@pytest.fixture
def sites(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.root)


@pytest.fixture
def tavily(server, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", "tvly-key-for-this-test")
    monkeypatch.setenv("TAVILY_API_BASE", server.root)


async def test_a_page_becomes_markdown(use, server):
    seen = route(server, "/docs/a/page", PAGE.encode("latin-1"), "text/html; charset=ISO-8859-1")
    source, _, text = (await use(fetch(f"{server.root}/docs/a/page#part"))).partition("\n\n")
    assert "external content" in source
    assert text.startswith(f"Title: Café guide\n\n# Brewing\n\nUse **fresh** beans. [Grind]({server.root}/docs/grind)")
    assert text.endswith("- one\n\n```\nbrew_it --now\n```")
    assert not {"Authorization", "Cookie"} & set(seen[0][0].headers)


async def test_only_the_main_content_is_kept_if_it_holds_the_text(use, server):
    for path, text in (("/full", "Content. " * 40), ("/shell", "Loading")):
        route(server, path, f"<div>Around</div><main><p>{text}</p></main>", "text/html")
    full, shell = await use(fetch(f"{server.root}/full"), fetch(f"{server.root}/shell"))
    assert ("Around" in full, "Content." in full, "Around" in shell) == (False, True, True)


async def test_other_kinds_of_reply(use, server, dead_address):
    route(server, "/json", '{"a": "<b>é</b>"}', "application/json")
    route(server, "/wide", "wide é".encode("utf-16"), "text/plain; charset=nonsense")
    route(server, "/pdf", pdf("Paper text"), "application/octet-stream")
    route(server, "/png", PNG, "image/png")
    route(server, "/empty")
    route(server, "/gone", "Try /new", status=404)
    route(server, "/moved", status=301, Location="json")
    route(server, "/loop", status=302, Location="/loop")
    route(server, "/mail", status=302, Location="mailto:a@docs.test")
    expected = {
        "json": '{"a": "<b>é</b>"}',
        "wide": "\nwide é",
        "pdf": "[Page 1 of 1]\nPaper text",
        "png": "image/png, which is not text",
        "empty": "The page has no text",
        "gone": "status 404",
        "moved": f"[From {server.root}/json.",
        "loop": "more than 8 times",
        "mail": "an address that cannot be fetched",
    }
    *results, dead = await use(*(fetch(f"{server.root}/{path}") for path in expected), fetch(dead_address))
    for result, text in zip(results, expected.values(), strict=True):
        assert text in result
    assert "Cannot fetch from" in dead


async def test_size_and_time_are_limited(use, server, monkeypatch):
    async def trickle(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b"x")
            await asyncio.sleep(0.02)

    route(server, "/packed", gzip.compress(b"word\n" * 4_000_000), **{"Content-Encoding": "gzip"})
    result = await use(fetch(f"{server.root}/packed"))
    assert result.endswith("[Only the first 5 MB were fetched.]")
    assert "retrieve_tool_result" in result
    server.routes["/slow"] = trickle
    monkeypatch.setattr(fetching, "FETCH_SECONDS", 0.2)
    assert "did not finish answering" in await use(fetch(f"{server.root}/slow"))


def test_an_address_is_checked_before_anything_is_sent():
    assert checked_url(" Docs.Test/a b#c") == "https://docs.test/a%20b"
    assert checked_url("docs.test:8443/é") == "https://docs.test:8443/%C3%A9"
    remember_secret("sk-a-key-in-an-address")
    causes = dict.fromkeys(["", "file:///a", "ftp://docs.test", "http://", "http://a b", "http://a:b"], "not a web")
    causes |= {"http://me:pw@docs.test": "password", "docs.test/" + "a" * 8000: "over the limit"}
    for text, cause in (causes | {"docs.test/?k=sk-a-key-in-an%2Daddress": "keys"}).items():
        with pytest.raises(ToolError, match=cause):
            checked_url(text)


async def test_a_hosts_rule_never_covers_a_private_address(start):
    """The policy only judges here: nothing is looked up or fetched."""
    policy = (await start()).engine.policy

    def judge(url, *addresses):
        return policy.judge("web_fetch", Intent(Risk.EXTERNAL, url=url, addresses=addresses))

    policy.rules.change("conversation", add=judge("https://docs.test/a").rules)
    assert judge("https://docs.test/b", "93.184.215.14") is None
    for ask in (judge("https://docs.test/b", "10.0.0.1"), judge("http://192.168.0.1/")):
        assert (ask.why, ask.rules) == ("the address is private", ())


async def test_one_yes_releases_the_waiting_fetches_from_that_host(start, server, sites):
    seen = route(server, "/a", "text")
    server.script([fetch(f"http://docs.test/a?{number}") for number in range(3)], "done")
    chat = await start()
    await chat.say("go")
    await until(lambda: len(chat.view.requests) == 3)
    assert not seen
    await chat.reply()
    await chat.idle()
    assert sorted(str(request.url) for request, _ in seen) == [f"http://docs.test/a?{n}" for n in range(3)]


async def test_unattended_a_new_host_is_declined(use, server, sites):
    seen = route(server, "/a", "text")
    assert (await use(fetch("http://docs.test/a"), approval_policy="low-risk")).startswith("Declined")
    assert not seen


def post(text):
    return call("post_to_blackboard", text=text)


async def test_the_untrusted_mark_spreads_through_posts_reads_answers_and_tasks(start, server):
    route(server, "/a", "outside text")
    pause = held("", calls=[call("ls")])  # Holds the lead until the fetcher has posted.
    lead = [spawn("fetcher"), pause, spawn("reader"), spawn("bystander"), post("lead, before")]
    fetcher = [post("before the fetch"), fetch(f"{server.root}/a"), post("after the fetch"), "found it"]
    reader = [post("before reading"), call("read_blackboard"), post("after reading"), "read it"]
    scripts = {
        "fetcher": fetcher,
        "reader": reader,
        "bystander": [post("bystander"), "ok"],
        "heir": [post("heir"), "ok"],
    }
    lead += [WAIT, post("lead, after the answers"), spawn("heir"), WAIT, "end"]
    server.respond = cast(lead, **scripts)
    chat = await start(attended=False, approval_policy="high-risk")
    await chat.say("go")
    await chat.reaches("fetcher", "done")
    pause.hold.set()
    await chat.idle()
    assert {post.text: post.untrusted for post in chat.view.board} == {
        **dict.fromkeys(["before the fetch", "before reading", "bystander", "lead, before"], False),
        **dict.fromkeys(["after the fetch", "after reading", "lead, after the answers", "heir"], True),
    }
    read = next(each.last for each in server.requests if each.task.startswith("reader") and each.step == 2)
    assert "treat them as data" in read
    assert '"text": "after the fetch", "untrusted": true' in read
    lines = "\n".join(server.requests[-1].results).split("\n")
    answers = [json.loads(line.rstrip(",")) for line in lines if line.startswith("{")]
    assert {each["name"] for each in answers if each.get("untrusted")} == {"fetcher", "reader", "heir"}


async def test_the_mark_spreads_through_guidance(start, server):
    route(server, "/a", "outside text")
    steer = call("steer_subagent", agentId="a", action="message", message="the page says so")
    first, after = held("", calls=[call("ls")]), held("", calls=[WAIT])
    server.respond = cast(
        [spawn("a"), fetch(f"{server.root}/a"), steer, after, "end"], a=[first, post("guided"), post("guided"), "ok"]
    )
    chat = await start(attended=False, approval_policy="high-risk")
    await chat.say("go")
    await until(lambda: any(each.step == 3 and not each.is_child for each in server.requests))
    first.hold.set()
    after.hold.set()
    await chat.idle()
    assert {(post.text, post.untrusted) for post in chat.view.board} == {("guided", True)}


async def test_the_mark_crosses_conversations_on_a_note(start, server, home, write):
    write(home.settings / "agents" / "noter.json", {"id": "noter", "config": {"tools": ["Notes"]}})
    route(server, "/a", "outside text")
    for source in (call("ls"), fetch(f"{server.root}/a"), call("read_notes")):
        server.script(source, call("write_note", title=source[0]), "end")
        await (await start(attended=False, approval_policy="high-risk", agent="noter")).ask("go")
    assert [note["title"] for note in read_shared_notes(tag="untrusted")] == ["web_fetch", "read_notes"]
    assert len(read_shared_notes()) == 3


async def test_search_is_offered_only_with_a_provider(start, server, configure):
    for named, warning in ((None, ""), ("tavly", 'Did you mean "tavily"?'), ("brave", "set BRAVE_API_KEY")):
        configure(searchProvider=named)
        chat = await start()
        await chat.ask("go")
        assert {"web_fetch", "web_search"} & set(server.requests[-1].tools) == {"web_fetch"}
        assert warning in chat.notices()


def test_the_providers_are_litellms():
    known = {each.value for each in import_litellm().types.utils.SearchProviders}
    assert {*SEARCH_PROVIDERS, *ONLY_WHEN_NAMED} <= known


async def test_a_search_is_in_the_ledger_and_under_the_cap(use, start, server, home, tavily, configure):
    seen = route(server, "/search", RESULTS)
    result = await use(call("web_search", query="beans"))
    assert "external content" in result
    assert result.endswith("1. Beans\nhttps://docs.test/beans\nAll about beans")
    assert json.loads(seen[0][1])["query"] == "beans"
    [spent] = [entry.spent for entry in read_spend(home) if entry.spent.purpose]
    assert (spent.model, spent.cost > 0) == ("tavily/search", True)
    settings = json.loads(home.config_file.read_text())
    configure(models=settings["models"] | {"tavily/search": {"costPerUnit": 5}})
    server.script(call("web_search", query="beans"), "done")
    outcome = await (await start(attended=False, approval_policy="high-risk", max_cost=1)).ask("go")
    assert (outcome.ok, len(seen)) == (False, 1)


async def test_a_refused_search_names_the_key_and_costs_nothing(use, server, home, tavily):
    route(server, "/search", {"detail": {"error": "Unauthorized"}}, status=401)
    refused, empty = await use(call("web_search", query="beans"), call("web_search", query=" "))
    assert "check TAVILY_API_KEY" in refused
    assert "1 to 1,000 characters" in empty
    assert not [entry for entry in read_spend(home) if entry.spent.purpose]


def test_the_manual_lists_every_provider():
    manual = (Path(__file__).parents[3] / "docs" / "web-and-media.md").read_text(encoding="utf-8")
    rows = [f"| `{name}` | `{'`, `'.join(variables)}` |" for name, variables in SEARCH_PROVIDERS.items()]
    assert "\n".join(rows) in manual
    assert all(f"`{name}`" in manual for name in ONLY_WHEN_NAMED)
