"""Reading, merging, checking, sending back, discarding and undoing a child's work."""

import asyncio
import errno
import json
import stat

import pytest

from bandstand.runtime.api.commands.changes import Redo, Undo
from bandstand.runtime.api.commands.review import (
    BringBack,
    CancelMerge,
    Discard,
    ListSubjects,
    Merge,
    ReadReview,
    Revert,
    SetCheck,
)
from bandstand.runtime.api.updates import Directed, State
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.workspace import versions
from bandstand.runtime.workspace.confining import bubblewrap
from support.copies import edit, isolated, merge, pick, put
from support.driving import until
from support.sandboxing import needs_sandbox
from support.script import WAIT, call, held, sh, spawn

TWO_HUNKS = [edit("a.txt", "line 2\n", "top\n"), edit("a.txt", "line 29\n", "bottom\n")]


def steer(name, action, message=""):
    return call("steer_subagent", agentId=name, action=action, message=message)


def change(path, old, new):
    path.write_text(path.read_text().replace(old, new))


async def test_implement_review_fix_and_merge_with_one_child(crew, repo, home):
    await crew.child("one", put("c.txt", "draft\n"), put("prod.env", "KEY=PRIVATE\n"))
    diff = await crew.lead(call("diff_subagent", agentId="one"))
    assert "+++ b/c.txt\n@@ -0,0 +1,1 @@\n+draft" in diff
    assert "PRIVATE" not in diff
    crew.queue("one", sh("sed -i s/draft/final/ c.txt"))
    await crew.lead(steer("one", "message", "make it final"), WAIT)
    assert await crew.lead(merge("one", paths=["c.txt"])) == (
        "Merged 1 file from one. 1 file of its copy still awaits a merge."
    )
    assert crew.text("c.txt") == "final\n"
    assert "It changed: prod.env" in await crew.lead(merge("one", paths=["c.txt"]))
    assert json.loads(await crew.lead(steer("one", "discard")))["changes"] == "discarded"
    await crew.chat.engine.copies.steps.settled()
    assert not list(home.copies.glob("*/*/files"))
    assert [each.action for each in crew.chat.of(Directed)] == ["messaged", "merged", "discarded"]


async def test_a_merged_child_goes_on_from_the_present_files(crew, repo, project):
    await crew.child("one", put("c.txt", "one\n"))
    await crew.lead(merge("one"))
    await crew.lead(steer("one", "message", "what did you do?"), WAIT)
    assert crew.record("one")["state"] == "merged"
    (project / "b.txt").write_text("newer\n")
    crew.queue("one", sh("cat b.txt >> c.txt"))
    await crew.lead(steer("one", "message", "more"), WAIT, merge("one"))
    assert crew.text("c.txt") == "one\nnewer\n"


async def test_only_the_user_restarts_a_child_that_they_stopped(crew, repo):
    crew.queue("one", thinking := held())
    await crew.open()
    crew.queue("lead", spawn("one"))
    await crew.chat.say("go")
    await until(lambda: crew.requests["one"])
    crew.chat.stop("one")
    await crew.chat.idle()
    thinking.hold.set()
    assert "only they can start it again" in await crew.lead(steer("one", "message", "go on"))


async def test_every_kind_of_file_comes_back(crew, repo, project, write):
    write(project / "old/name.py", "".join(f"print({number})\n" for number in range(20)))
    write(project / "private.txt", "p\n").chmod(0o600)
    write(project / "windows.txt", b"caf\xe9\r\nend\r\n")
    write(project / "debug.log", "ignored\n")
    write(project / ".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n* text=auto eol=lf\n")
    await crew.child(
        "one",
        sh(
            "mkdir new; mv old/name.py new/; rmdir old; rm b.txt; mkdir b.txt; echo in > b.txt/in; chmod +x a.txt; "
            r"printf '\0\1\2' > model.bin; ln -s a.txt link; echo more >> private.txt; printf 'x\r\n' >> windows.txt; "
            r"touch 'we ird'$'\n''é'; mkdir __pycache__; touch __pycache__/a.pyc; truncate -s 21M large.dat"
        ),
        edit("debug.log", "ignored", "edited"),
    )
    files = await crew.files("one")
    assert files["new/name.py"].old_path == "old/name.py"
    assert [files[path].remark for path in ("a.txt", "model.bin", "link")] == [
        "Made executable",
        "A binary file",
        "A link",
    ]
    assert files["debug.log"].hunks[0].lines == ["-ignored", "+edited"]
    await crew.lead(merge("one"))
    assert not (project / "old").exists() and not (project / "__pycache__").exists()
    assert (project / "new/name.py").is_file() and (project / "we ird\né").is_file()
    assert (project / "a.txt").stat().st_mode & stat.S_IXUSR
    assert stat.S_IMODE((project / "private.txt").stat().st_mode) == 0o600
    assert str((project / "link").readlink()) == "a.txt"
    assert (project / "model.bin").read_bytes() == b"\0\1\2"
    assert (project / "windows.txt").read_bytes() == b"caf\xe9\r\nend\r\nx\r\n"
    assert (project / "large.dat").stat().st_size == 21 * 2**20
    assert (crew.text("b.txt/in"), crew.text("debug.log")) == ("in\n", "edited\n")


async def test_the_user_may_edit_rename_commit_and_switch_branch_meanwhile(crew, repo, project):
    await crew.child("one", edit("a.txt", "line 2\n", "child\n"))
    repo("checkout", "-qb", "other")
    repo("mv", "a.txt", "moved.txt")
    repo("commit", "-qm", "move")
    change(project / "moved.txt", "line 20\n", "user\n")
    await crew.lead(merge("one"))
    assert "child\n" in crew.text("moved.txt") and "user\n" in crew.text("moved.txt")
    assert repo("status", "--short", "--branch") == "## other\n M moved.txt\n"


async def test_a_conflict_goes_to_the_child_and_no_marker_reaches_the_user(crew, repo, project):
    await crew.child("one", put("b.txt", "child\n"), put("c.txt", "c\n"))
    (project / "b.txt").write_text("user\n")
    crew.queue("one", sh("cat b.txt"), sh("sed -i '/^[<>|]/d' b.txt"))
    await crew.lead(merge("one"), WAIT, merge("one"))
    sent_back, _, refused = crew.results("lead")[-3:]
    assert "there is a conflict in b.txt. The work has gone back to one." in sent_back
    assert crew.results("one")[2].startswith("<<<<<<< your-copy\nchild\n")
    assert "Conflict markers remain in b.txt" in refused
    with pytest.raises(BandstandError, match="markers remain"):
        await crew.do(Merge("one"))
    assert (crew.record("one")["state"], crew.text("b.txt")) == ("conflict", "user\n")
    assert not (project / "c.txt").exists()
    crew.queue("one", sh("printf 'child\\nuser\\n' > b.txt"))
    await crew.lead(steer("one", "message", "finish"), WAIT, merge("one"))
    assert (crew.text("b.txt"), crew.text("c.txt")) == ("child\nuser\n", "c\n")


async def test_a_conflict_with_no_lines_is_explained(crew, repo, project):
    await crew.child("one", put("b.txt", "child\n"))
    (project / "b.txt").unlink()
    assert (await crew.do(Merge("one"))).result == "conflict"
    await crew.chat.idle()
    assert "b.txt deleted in the-project and modified in your-copy" in crew.heard("one")
    assert crew.record("one")["state"] == "review"
    assert not (project / "b.txt").exists()


async def test_an_ignored_file_of_the_users_is_never_written_over(crew, repo, project):
    await crew.child("one", put("notes.log", "child\n"))
    (project / "notes.log").write_text("user\n")
    assert (await crew.do(Merge("one"))).result == "conflict"
    assert crew.text("notes.log") == "user\n"


async def test_a_failing_check_goes_back_and_only_the_user_overrules_it(crew, repo, project):
    await crew.open(check="test ! -e bad || ! test -e user.txt || { echo they clash; exit 1; }")
    await crew.child("one", put("bad", ""))
    (project / "user.txt").touch()
    crew.queue("one", sh("ls"))
    await crew.lead(merge("one"), WAIT)
    assert "It passes without them" in crew.results("lead")[-2]
    assert "they clash" in crew.results("lead")[-2] and "they clash" in crew.heard("one")
    assert "user.txt" in crew.results("one")[-1]
    assert not (project / "bad").exists()
    assert (await crew.do(ReadReview("one"))).checked["passed"] is False
    assert (await crew.do(Merge("one", overrule_check=True))).result == "merged"
    assert (project / "bad").exists()


async def test_a_check_that_failed_before_says_so_and_is_kept_outside_the_project(crew, repo, start):
    await crew.child("one", put("c.txt", ""))
    await crew.do(SetCheck("touch litter; false"))
    outcome = await crew.do(Merge("one"))
    assert (outcome.result, outcome.checked["failed_before"]) == ("check failed", True)
    assert repo("status", "--short") == ""
    assert (await start()).view.status.check == "touch litter; false"


async def test_the_check_is_under_the_policy(crew, repo, project, monkeypatch):
    await crew.open(check="./check.sh")
    await crew.child("one", sh("echo '#!/bin/sh' > check.sh; chmod +x check.sh"))
    monkeypatch.setattr(bubblewrap, "_probe", lambda program: "bubblewrap is not installed")
    await crew.chat.do(crew.chat.set_policy("low-risk"))
    crew.queue("lead", merge("one"))
    await crew.chat.say("go")
    await crew.chat.reply()
    assert (await crew.chat.reply(yes=False)).body == "./check.sh"
    await crew.chat.idle()
    assert (await crew.do(Merge("one"))).result == "check needs approval"
    assert not (project / "check.sh").exists()
    assert (await crew.do(Merge("one", check_approved=True))).checked["passed"]


@needs_sandbox
async def test_a_merge_can_be_cancelled_while_its_check_runs(crew, repo, project, home):
    await crew.open(check="touch running; sleep 600", approval_policy="low-risk")
    await crew.child("one", put("c.txt", ""))
    merging = asyncio.ensure_future(crew.do(Merge("one")))
    await until(lambda: list(home.copies.glob("*/check/files/running")))
    await crew.do(CancelMerge("one"))
    with pytest.raises(BandstandError, match="Nothing landed"):
        await merging
    assert [path.parent.name for path in home.copies.glob("*/*/files")] == ["a1"]
    assert not (project / "c.txt").exists()


async def test_an_edit_while_the_card_waits_is_kept(crew, repo, project):
    await crew.child("one", edit("a.txt", "line 2\n", "child\n"))
    await crew.chat.do(crew.chat.set_policy("low-risk"))
    crew.queue("lead", merge("one"))
    await crew.chat.say("go")
    await crew.chat.asked()
    change(project / "a.txt", "line 20\n", "user\n")
    await crew.chat.reply()
    await crew.chat.idle()
    assert "child\n" in crew.text("a.txt") and "user\n" in crew.text("a.txt")


async def test_a_full_disk_while_merging_changes_nothing(crew, repo, monkeypatch):
    await crew.child("one", sh("rm b.txt; echo x >> a.txt; mkdir new; echo 1 > new/1; echo 2 > z.txt"))
    write_whole = versions.write_whole

    def fill_up(path, data, **more):
        if path.name == "z.txt":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_whole(path, data, **more)

    with monkeypatch.context() as patch:
        patch.setattr(versions, "write_whole", fill_up)
        assert "Could not write z.txt (No space left on device)" in await crew.lead(merge("one"))
    assert repo("status", "--short") == ""
    assert await crew.lead(merge("one")) == "Merged 4 files from one."


async def test_a_full_disk_while_copying_is_named_and_the_child_can_go_on(crew, repo, monkeypatch, home):
    def fill_up(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("bandstand.runtime.workspace.private_copy.give_repositories", fill_up)
        await crew.child("one", put("c.txt", "c"))
    assert "could not be made (No space left on device)" in crew.results("lead")[-1]
    assert not list(home.copies.glob("*/*/files")) and repo("status", "--short") == ""
    crew.queue("one", put("c.txt", "c"))
    await crew.lead(steer("one", "message", "again"), WAIT, merge("one"))
    assert crew.text("c.txt") == "c"


async def test_hunks_are_kept_and_the_dropped_can_be_brought_back(crew, repo, project):
    original = crew.text("a.txt")
    await crew.child("one", *TWO_HUNKS, put("c.txt", "c"))
    review = await crew.do(ReadReview("one"))
    with pytest.raises(BandstandError, match="changed since it was shown"):
        await crew.do(Merge("one", version="0" * 40))
    await crew.do(Merge("one", [pick(review.files[0], [1])], version=review.version))
    assert crew.text("a.txt") == original.replace("line 29\n", "bottom\n")
    assert (list(await crew.files("one")), crew.record("one")["added"]) == (["a.txt"], 1)
    change(project / "a.txt", "line 15\n", "user\n")
    await crew.do(BringBack("one"))
    assert crew.text("a.txt") == original.replace("line 15\n", "user\n")
    assert (await crew.do(ReadReview("one"))).files == review.files


async def test_undo_reverses_a_merge_and_the_work_awaits_review_again(crew, repo, project):
    await crew.child("one", put("c.txt", "c"))
    await crew.lead(merge("one"))
    await crew.do(Undo())
    assert (crew.record("one")["state"], (project / "c.txt").exists()) == ("review", False)
    await crew.do(Redo())
    assert (crew.record("one")["state"], crew.text("c.txt")) == ("merged", "c")


async def test_a_paused_child_can_be_merged_and_goes_on_but_a_working_one_cannot(crew, repo, project):
    crew.queue("one", put("c.txt", "c"), thinking := held("", calls=[sh("cat c.txt b.txt > d.txt")]))
    crew.queue("lead", isolated("one"))
    chat = await crew.open()
    await chat.say("go")
    await until(lambda: len(crew.requests["one"]) == 2)
    with pytest.raises(BandstandError, match="at work in its copy"):
        await crew.do(Merge("one"))
    chat.pause("one")
    thinking.hold.set()
    await chat.reaches("one", State.PAUSED)
    await crew.do(Merge("one"))
    chat.resume("one")
    await chat.reaches("one", State.DONE)
    await chat.idle()
    assert list(await crew.files("one")) == ["d.txt"]
    assert crew.text("c.txt") == "c"
    for news in ("paused one (a1)", "merged the work of one (a1): 1 file: c.txt", "resumed one (a1)"):
        assert f"The user {news}" in crew.heard("lead")


async def test_discarding_stops_the_child_and_keeps_its_work_in_store(crew, repo):
    crew.queue("one", put("c.txt", "c"), thinking := held())
    crew.queue("lead", isolated("one"))
    await (await crew.open()).say("go")
    await until(lambda: len(crew.requests["one"]) == 2)
    await crew.do(Discard("one"))
    thinking.hold.set()
    assert not crew.folder("one").exists()
    await crew.do(BringBack("one"))
    await crew.do(Merge("one"))
    assert crew.text("c.txt") == "c"


async def test_shared_changes_are_shown_and_reverted_by_author(crew, repo, project):
    original = crew.text("a.txt")
    crew.queue("one", *TWO_HUNKS, put("b.txt", "one\n"))
    crew.queue("two", edit("a.txt", "line 15\n", "two\n"), edit("b.txt", "one", "two"))
    await crew.lead(spawn("one"), WAIT, spawn("two"), WAIT)
    assert '"changes": "made in your files", "files": {"a.txt": "+1 -1", "b.txt": "+1 -1"}' in crew.results("lead")[-1]
    assert [(each.name, each.files) for each in await crew.do(ListSubjects())] == [
        ("everyone", 2),
        ("one", 2),
        ("two", 2),
    ]
    assert (await crew.files(""))["a.txt"].authors == ["one", "two"]
    change(project / "a.txt", "line 8\n", "user\n")
    files = await crew.files("one")
    assert (files["a.txt"].added, files["a.txt"].edited_since, files["b.txt"].entangled) == (2, False, True)
    with pytest.raises(BandstandError, match="cannot be reverted alone"):
        await crew.do(Revert("one", [pick(files["b.txt"])]))
    await crew.do(Revert("one", [pick(files["a.txt"], [0])]))
    await crew.do(Revert("two", [pick(file) for file in (await crew.files("two")).values()]))
    assert crew.text("a.txt") == original.replace("line 8\n", "user\n").replace("line 29\n", "bottom\n")
    assert crew.text("b.txt") == "one\n"
    assert await crew.files("two") == {}
    await crew.lead()
    assert "The user reverted changes by two" in crew.heard("lead")
