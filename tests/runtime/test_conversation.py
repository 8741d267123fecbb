"""The methods of `Conversation` with which a program does what the chat's dialogs do."""

import pytest

from bandstand.runtime.api import updates as up
from bandstand.runtime.exceptions import BandstandError
from support.driving import alive, pid_in, until
from support.server import WAIT, Reply, call, cast, sh, spawn


async def test_each_change_has_its_author_and_is_undone_by_default_with_its_turn(start, server, project):
    lead = [[call("write_file", path="own", content="lead\n"), spawn("c"), WAIT], "done"]
    server.respond = cast(lead, c=[sh("echo child > theirs; echo child >> own"), "ok"])
    chat = await start(approval_policy="high-risk")
    await chat.ask("change things")
    changes = await chat.do(chat.diff())
    assert {each.path: each.authors for each in changes.files} == {"own": ["lead", "a1"], "theirs": ["a1"]}
    assert "+child" in changes.diff
    (turn,) = await chat.do(chat.list_turns())
    assert (turn.text, sorted(turn.paths)) == ("change things", ["own", "theirs"])
    assert "-child" in (await chat.do(chat.preview_undo())).diff
    await chat.do(chat.undo())
    assert (list(project.iterdir()), chat.of(up.FilesChanged)[-1].author) == ([], "you")
    await chat.do(chat.redo())
    assert (project / "own").read_text() == "lead\nchild\n"


async def test_undo_leaves_alone_what_someone_else_has_edited_unless_it_is_named(start, server, project):
    server.script(sh("echo 1 > a; echo 1 > b"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    (project / "b").write_text("mine")
    await chat.do(chat.undo())
    assert [path.name for path in project.iterdir()] == ["b"]


async def test_undo_with_nothing_to_undo_says_so(start):
    chat = await start()
    for future in (chat.undo(), chat.undo("no such turn"), chat.redo()):
        with pytest.raises(BandstandError):
            await chat.do(future)


async def test_a_rule_is_listed_and_once_revoked_the_call_asks_again(start, server):
    server.respond = lambda request: "ok" if request.last != "go" else sh("touch f")
    chat = await start()
    await chat.say("go")
    await chat.reply(always="conversation")
    await chat.idle()
    (rule,) = await chat.do(chat.list_rules())
    assert (rule.scope, "touch" in rule.text) == ("conversation", True)
    await chat.do(chat.revoke_rule(rule))
    assert await chat.do(chat.list_rules()) == []
    await chat.say("go")
    assert "touch f" in (await chat.asked()).body


async def test_a_background_command_is_listed_and_stopped(start, server, project):
    server.script(call("execute_command", command="echo $$ > pid; exec sleep 60", background=True), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    pid = await until(lambda: pid_in(project / "pid"))
    (job,) = await chat.do(chat.list_jobs())
    assert "sleep 60" in " ".join(job.processes)
    await chat.do(chat.stop_job(job.id))
    await until(lambda: not alive(pid))


async def test_the_context_report_grows_with_the_conversation(start, server, project):
    (project / "AGENTS.md").write_text("Be brief.")
    server.script(Reply("word " * 5000, size=5000))
    chat = await start()
    before = await chat.do(chat.report_context())
    await chat.ask("go")
    after = await chat.do(chat.report_context())
    assert (after.window, after.tokens > before.tokens + 4000) == (200_000, True)
    assert any("AGENTS.md" in name for name, _ in after.files)


async def test_after_a_change_of_provider_a_child_uses_the_leads_model_everywhere(start, server, configure):
    price = {"inputCostPerMillion": 1, "outputCostPerMillion": 1}
    windows = {"openai/scripted": 200_000, "openai/small": 50_000, "hosted_vllm/other": 90_000}
    configure(models={name: price | {"contextWindow": window} for name, window in windows.items()})
    child = call("spawn_subagent", name="c", task="c", model="small")
    server.respond = cast([[child, WAIT], "done", "heard"], c=["first", "second"])
    chat = await start()
    await chat.ask("go")
    assert (await chat.do(chat.report_context("c"))).window == 50_000
    await chat.do(chat.choose(model="hosted_vllm/other", api_base=server.url))
    assert (await chat.do(chat.report_context("c"))).window == 90_000
    await chat.say("again", "c")
    await chat.idle()
    assert [spent.model for spent in chat.of(up.Spent) if spent.agent == "a1"] == ["openai/small", "hosted_vllm/other"]
