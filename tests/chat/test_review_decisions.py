"""What the review screen says of a merge: where it goes, what it costs, and what has become of it."""

import pytest

from bandstand.runtime.api.commands.changes import Undo
from bandstand.runtime.api.commands.review import SetCheck
from bandstand.runtime.api.commands.turns import Answer, AnswerRequest
from support.driving import until
from support.reviewing import answer, apart, put, reviewing, team_has_worked
from support.sandboxing import needs_sandbox
from support.server import WAIT, call, cast, sh

TWO_FILES = [[put("a.txt", "a\n"), put("b.txt", "b\n")], "Done."]


@pytest.fixture(autouse=True)
def notes(project, git):
    (project / "notes.txt").write_text("notes\n")
    (project / ".gitignore").write_text("*.log\n")
    git("add", ".")
    git("commit", "-qm", "Start")
    return project / "notes.txt"


async def test_a_merge_names_what_it_leaves_and_undoes_and_its_notice_goes_with_undo(chat, server, notes):
    notes.write_text("notes\nmine\n")
    async with chat((80, 24), approval_policy="high-risk") as user:
        await team_has_worked(user, server, fix=[sh("git checkout notes.txt; touch run.log"), "Done."])
        await reviewing(user, "fix")
        await user.sees("Ignored by git, so not merged: run.log")
        await user.press("m")
        await answer(user, "Merge fix?")
        await user.sees("undoes your uncommitted changes to notes.txt")
        assert "mine" in notes.read_text()
        await answer(user, "all the same")
        await user.sees("Merged 1 file from fix.")
        await user.app.request(Undo(conversation=False))
        await user.press("ctrl+r")
        await user.sees("awaits review")
        await until(lambda: not any("Merged 1 file from" in line for line in user.lines()))


async def test_a_grandchilds_merge_names_the_copy_that_it_goes_into(chat, server):
    outer = [put("outer.txt", ""), apart("inner"), WAIT, "Done."]
    server.respond = cast([apart("outer"), WAIT, "All done."], outer=outer, inner=TWO_FILES)
    async with chat((80, 24), approval_policy="high-risk") as user:
        await user.send("go")
        await user.sees("All done.")
        await reviewing(user, "inner")
        await user.press("m")
        await user.sees("It goes into the copy of outer")
        await answer(user, "Merge inner?")
        await user.sees("Merged 2 files from inner into the copy of outer, not yet your files.")


@needs_sandbox
async def test_the_leads_merge_is_said_to_ignore_marks_shows_its_check_and_can_be_undone(chat, server, project, home):
    merging = call("merge_subagent", agentId="fix", paths=["a.txt"])
    server.respond = cast([apart("fix"), WAIT, merging, "All done."], fix=TWO_FILES)
    async with chat((80, 24), approval_policy="low-risk") as user:
        await user.app.request(SetCheck("touch began; until test -e go; do sleep 0.02; done"))
        await user.send("go")
        await user.sees("wants to merge")
        await reviewing(user, "fix")
        await user.press("f")
        await user.sees("request to merge this ignores your marks")
        await user.press("q")
        await user.app.request(AnswerRequest(next(iter(user.app.view.requests)), Answer(True)))
        await user.sees("Running the check: touch began")
        (began,) = await until(lambda: list(home.copies.glob("*/check/files/began")))
        began.with_name("go").touch()
        await user.sees("All done.")
        await reviewing(user, "fix")
        await user.sees("u undo the merge")
        await user.press("u")
        await answer(user, "Undo the merge")
        await user.sees("await review again", "2 files changed")
        assert not (project / "a.txt").exists()
