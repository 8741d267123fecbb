import pytest

from bandstand.runtime import Options
from bandstand.runtime.api import updates as up
from bandstand.runtime.api.commands.team import StopEveryone
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.features.background.commands import SendToBackground
from bandstand.runtime.workspace import checkpoints
from support.driving import Driven, until
from support.server import WAIT, call, cast, held, sh, spawn

FREE = Options(approval_policy="high-risk")


def tree(folder, skip=".git"):
    files = (path for path in folder.rglob("*") if skip not in path.parts and not path.is_dir())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.lstat().st_mode) for path in files}


async def undo(chat, turn, *, files=True, conversation=True):
    turn_id = (await chat.do(chat.list_turns()))[turn].id
    plan = (await chat.do(chat.preview_undo(turn_id))).files if files else []
    await chat.do(chat.undo(turn_id, files=plan, conversation=conversation))
    return plan


async def test_undo_and_redo_cover_tools_commands_and_children_after_a_restart(server, project, git, write):
    files = {"a.txt": "a\r\n", "run.sh": "x", "gone": "g", ".gitignore": "*.local\n", "k.local": "old", "mine": "m"}
    for name, text in {**files, ".gitattributes": "* text=auto\n"}.items():
        write(project / name, text)
    git("add", "a.txt")
    before, repository = tree(project), tree(project / ".git", skip="")
    edits = [call("edit_file", path=name, old=old, new="new") for name, old in (("a.txt", "a"), ("k.local", "old"))]
    commands = sh("rm gone; chmod +x run.sh; mkdir -p d/e; printf '\\0' > d/e/bin; ln -s a.txt link")
    server.respond = cast(["hello", [*edits, commands, spawn("c"), WAIT], "done"], c=[sh("echo c > child"), "ok"])
    async with Driven(FREE, id="t") as chat:
        await chat.ask("first")
        await chat.ask("change things")
    after = tree(project)
    async with Driven(FREE, id="t") as chat:
        plan = await undo(chat, 1)
        assert tree(project) == before
        assert not (project / "d").exists()
        assert not any(each.edited_since for each in plan)
        assert [entry.text for entry in chat.view.lead.entries if entry.kind != "notice"] == ["first", "hello"]
        assert chat.of(up.DraftReturned)[-1].text == "change things"
    async with Driven(FREE, id="t") as chat:
        assert len(chat.engine.team.lead.history.messages) == 2
        await chat.do(chat.redo())
        assert tree(project) == after
        assert "done" in [entry.text for entry in chat.view.lead.entries]
        assert (await chat.ask("go on")).ok
        assert server.requests[-1].says("change things")
    assert tree(project / ".git", skip="") == repository


async def test_the_users_own_edits_are_flagged_or_left_alone(start, server, project):
    server.script(sh("echo 1 > theirs; echo 1 > between; echo 1 > after"), "ok", sh("echo 2 >> between"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("one")
    (project / "between").write_text("mine\n")
    (project / "unrelated").write_text("mine")
    await chat.ask("two")
    (project / "after").write_text("mine")
    first = (await chat.do(chat.list_turns()))[0].id
    plan = (await chat.do(chat.preview_undo(first))).files
    assert {each.path: each.edited_since for each in plan} == {"theirs": False, "between": True, "after": True}
    (project / "theirs").write_text("changed after the preview")
    with pytest.raises(StoreError, match="nothing was restored"):
        await chat.do(chat.undo(first, files=plan, conversation=False))
    await undo(chat, 1)
    assert (project / "between").read_text() == "mine\n"


@pytest.mark.parametrize("files", [True, False])
async def test_files_and_conversation_can_be_restored_separately(start, server, project, files):
    server.script(call("write_file", path="f", content="x"), "written", "next")
    chat = await start(approval_policy="high-risk")
    await chat.ask("write it")
    await undo(chat, 0, files=files, conversation=not files)
    await chat.ask("now?")
    assert (project / "f").exists() != files
    assert server.requests[-1].says("write it") == server.requests[-1].says("read them again: f") == files


async def test_a_file_that_stops_being_ignored_is_not_deleted(start, server, project, write):
    write(project / ".gitignore", "precious\n")
    write(project / "precious", "keep")
    server.script(sh("rm .gitignore"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    assert [each.path for each in await undo(chat, 0)] == [".gitignore"]


async def test_past_the_size_limit_only_file_tools_are_covered_and_it_says_so(start, server, project, monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_FILES", 2)
    for name in "abc":
        (project / name).write_text(name)
    server.script([sh("echo x > a"), call("write_file", path="b", content="x")], "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    assert "covers only what the file tools change" in chat.notices()
    assert [each.path for each in await undo(chat, 0)] == ["b"]


async def test_what_an_undone_turn_left_behind_does_not_reach_the_model(start, server):
    server.respond = cast([spawn("a"), "under way"], a=[held()])
    chat = await start()
    await chat.say("the undone request")
    await chat.lead_idle()
    await chat.engine.team.stop_all()
    await undo(chat, 0)
    server.script("fresh")
    await chat.ask("something else")
    assert server.requests[-1].last == "something else"


async def test_undoing_the_conversation_gives_back_earlier_answers_and_todos_and_redo_takes_them_again(server):
    def todos(text):
        return call("manage_todos", todos=[{"text": text}])

    lead = [[spawn("a"), todos("first")], "under way", [todos("second"), WAIT], "read it"]
    server.respond = cast(lead, a=[answer := held("found it")])
    async with Driven(id="t", attended=True) as chat:
        await chat.say("one")
        await chat.lead_idle()
        await chat.say("two")
        await until(lambda: chat.view.lead.state == "waiting")
        answer.hold.set()
        await chat.idle()
    server.respond = lambda request: "ok"
    async with Driven(id="t", attended=True) as chat:
        await undo(chat, 1)
        await chat.do(chat.redo(files=[]))
        assert (chat.view.lead.facts["todos"][0]["text"], chat.engine.team.agents["a1"].uncollected) == (
            "second",
            False,
        )
        await undo(chat, 1)
        assert chat.view.lead.facts["todos"][0]["text"] == "first"
        await chat.ask("three")
    assert "found it" in server.requests[-1].last


async def test_nothing_is_undone_while_a_subagent_works(start, server, project):
    server.respond = cast([spawn("a"), "under way"], a=[sh("touch begun; sleep 60")])
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until((project / "begun").exists)
    await chat.lead_idle()
    with pytest.raises(BandstandError, match=r"Subagents are working \(a\)"):
        await chat.do(chat.undo())
    await chat.do(chat.request(StopEveryone()))
    await chat.do(chat.undo())
    assert list(project.iterdir()) == []


async def test_the_preview_names_a_command_that_ran_in_the_background_even_after_a_restart(server, project):
    command = "touch begun; sleep 60"
    server.script(sh(command), "ok", "ok", "ok")
    async with Driven(FREE, id="t", attended=True) as chat:
        await chat.say("one")
        await until((project / "begun").exists)
        await chat.do(chat.request(SendToBackground()))
        await chat.lead_idle()
        await chat.ask("two")
        assert (await chat.do(chat.preview_undo())).background == [command]
    async with Driven(FREE, id="t", attended=True) as chat:
        assert (await chat.do(chat.preview_undo())).background == [command]
        await chat.ask("three")
        assert (await chat.do(chat.preview_undo())).background == []
