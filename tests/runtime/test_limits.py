"""The limits that docs/storage.md states, each just past its edge."""

import shutil

import pytest

from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.team import delegation
from bandstand.runtime.tools import search
from support.server import Reply, call, cast, held, sh, spawn


async def test_a_message_and_a_conversations_id(start, server):
    with pytest.raises(BandstandError, match="2 million"):
        await (await start()).say("x" * 2_000_001)
    with pytest.raises(BandstandError, match="1000 characters"):
        await start(id="x" * 1001)
    assert not server.requests


async def test_only_real_files_count_toward_the_thirty_and_the_rest_are_announced(start, server, project):
    for number in range(31):
        (project / f"f{number}").write_text("x" * (70_000 if number == 0 else 1))
    chat = await start()
    await chat.ask("@decorator " * 40 + " ".join(f"@f{number}" for number in range(31)))
    sent = server.requests[0].last
    assert (sent.count("<file "), '"f30"' in sent, "10,000 characters left out" in sent) == (30, False, True)
    assert "30 files" in chat.notices()


@pytest.mark.parametrize(
    "text", ["(@" * 200_000 + '"', "@" + "." * 400_000 + "x", "@f:" + "9" * 5000], ids=["open", "dots", "line"]
)
async def test_text_that_looks_like_many_mentions_is_sent_as_it_is(start, server, project, text):
    (project / "f").write_text("x")
    chat = await start()
    await chat.say(text)
    assert (chat.view.lead.entries[0].text, chat.notices()) == (text, "")


@pytest.mark.parametrize("name", ["agents/a.json", "personas/p/persona.md", "skills/s/SKILL.md"])
async def test_an_agent_persona_or_skill_over_1_mb(start, home, write, name):
    write(home.settings / name, " " * 1_000_001)
    assert "1 MB" in (await start()).notices()


async def test_settings_over_1_mb(start, configure):
    configure(padding="x" * 1_000_001)
    with pytest.raises(BandstandError, match="1 MB"):
        await start()


async def test_what_tools_refuse(use, project, home, write):
    write(home.settings / "agents/default.json", {"config": {"tools": ["Memory"]}})
    (project / "big").write_text("x" * 10_000_001)
    (project / "grows").write_text("x" * 5000)
    refusals = {
        call("manage_memory", action="add", text="x" * 16_001): "16,000 characters",
        call("edit_file", path="big", old="x", new="y"): "10 MB",
        call("edit_file", path="grows", old="x", new="y" * 2001, replace_all=True): "10 MB",
        sh("echo " + "x" * 120_000): "120 KB",
        spawn("a", resultSchema={"type": "object", "description": "x" * 50_000}): "50 KB",
        call("post_to_blackboard", text="x" * 4001): "4,000 characters",
    }
    results = await use(*refusals)
    assert [words in result for words, result in zip(refusals.values(), results, strict=True)] == [True] * 6
    assert (project / "grows").stat().st_size == 5000


async def test_what_tools_cut(use, project):
    with (project / "huge").open("wb") as file:
        file.write(b"first\n" * 2000)
        file.truncate(50_000_001)
    (project / "many").write_text("m\n" * 2001)
    read, found = await use(call("read_file", path="huge", limit=1), call("grep", pattern="m", path="many"))
    assert ("first 50 MB" in read, "first 2,000 matches" in found) == (True, True)


async def test_a_search_that_takes_too_long(use, project, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_SECONDS", 0.2)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    (project / "f").write_text("a" * 60 + "!")
    assert "was stopped" in await use(call("grep", pattern="(a+)+$"))


async def test_no_rule_covers_a_command_too_long_to_judge(use):
    short, long = await use(sh("echo x"), sh("echo " + "x" * 20_000), approval_policy="low-risk")
    assert (short, "too long to judge" in long) == ("x", True)


async def test_the_middle_of_a_flood_is_dropped(use, home):
    await use(sh("head -c 6000000 /dev/zero | tr '\\0' x; echo END"))
    (kept,) = [path.read_text() for path in home.conversations.glob("*/results/*")]
    assert (kept.index("\n[… 1,000,004 bytes were not kept"), kept[-3:]) == (4_000_000, "END")


async def test_a_models_reply(start, server):
    server.script(Reply("x" * 8_000_001, size=1_000_000))
    result = await (await start()).ask("go")
    assert (result.state, len(server.requests), "8" in result.error) == ("failed", 1, True)


async def test_unfinished_subagents(start, server, monkeypatch):
    monkeypatch.setattr(delegation, "MAX_UNFINISHED", 3)
    two = call("map_subagents", task="t", inputs=[1, 2])
    server.respond = cast([two, two, "end"], others=[held()])
    chat = await start()
    await chat.say("go")
    await chat.lead_idle()
    assert len(chat.view.subagents()) == 2
    assert any(request.says("may be unfinished at once") for request in server.requests)
