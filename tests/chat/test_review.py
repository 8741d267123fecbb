"""The review screen, driven by keys at 80x24, on the real runtime and real git."""

import os
import random
from contextlib import asynccontextmanager

import pytest

from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.commands.review import SetCheck
from bandstand.runtime.api.commands.turns import Send
from bandstand.widgets.review.drawing import FileDrawing
from support.driving import until
from support.reviewing import (
    BOTH,
    DISCOUNTED,
    ORDERS,
    TAXED,
    answer,
    apart,
    back_in_review,
    cursor_line,
    edit,
    put,
    reviewing,
    team_has_worked,
)
from support.server import WAIT, call, cast, held, sh, spawn

FIX = [[put("orders.py", BOTH), put("notes.md", "Discounts are percentages.\n")], "Fixed."]


@pytest.fixture
def orders(project, git):
    (project / "orders.py").write_text(ORDERS)
    git("add", ".")
    git("commit", "-qm", "Start")
    return project / "orders.py"


@pytest.fixture
def review(chat, server, orders):
    """Opens the screen on the first child, once all have finished."""

    @asynccontextmanager
    async def review(size=(80, 24), check="", start=apart, **children):
        async with chat(size, approval_policy="high-risk") as user:
            await team_has_worked(user, server, start=start, **children)
            if check:
                await user.app.request(SetCheck(check))
            await reviewing(user, next(iter(children)))
            yield user

    return review


async def test_a_merge_lands_only_the_kept_files_and_hunks_and_can_be_undone(review, orders, project):
    async with review(fix=FIX) as user:
        await user.sees("awaits review", "2 files changed +3 −2", "A notes.md", "M orders.py")
        await user.press("f", "tab", "n", "space", "m")
        await user.sees("Keeps 1 hunk of orders.py.", "Drops notes.md, and 1 hunk of orders.py.")
        assert orders.read_text() == ORDERS
        await answer(user, "Merge fix?")
        await user.sees("u undo the merge")
        assert orders.read_text() == DISCOUNTED and not (project / "notes.md").exists()
        await user.press("space")
        await user.sees("These changes are merged.")
        await user.press("u")
        await answer(user, "Undo the merge")
        await user.sees("await review again", "2 files changed")
        assert orders.read_text() == ORDERS


async def test_two_of_four_are_kept_with_keys_typed_ahead_and_a_discard_can_be_brought_back(review, project):
    async with review(**{name: [put(f"{name}.txt", name), "Done."] for name in "abcd"}) as user:
        names = [each.name for each in user.app.screen.desk.subjects]
        await user.press("a", *names[0], "enter")
        for name, key, state in zip(names, "mxmx", ["merged", "discarded"] * 2, strict=True):
            await user.sees(f"A {name}.txt")
            await user.press(key, "y")
            await until(lambda state=state: state in user.lines()[1] and not user.app.screen.desk.waits)
            await user.press("right")
        assert sorted(path.stem for path in project.glob("*.txt")) == sorted(names[::2])
        await user.sees("in the workspace", "2 files changed")
        await user.press("right", "right", "u")
        await user.sees("await review again")
        await user.press("m", "y")
        await until((project / f"{names[1]}.txt").exists)


async def test_attempts_are_flipped_through_at_the_same_line_and_the_rest_discarded(chat, server, orders):
    rates = iter((21, 22, 23))
    attempt = [lambda _: edit("orders.py", "= 20", f"= {next(rates)}"), "Done."]
    server.respond = cast([[apart(f"try{n}", "tax") for n in (1, 2, 3)], WAIT, "All done."], tax=attempt)
    async with chat((80, 24), approval_policy="high-risk") as user:
        await user.send("go")
        await user.sees("All done.")
        await reviewing(user)
        await user.sees("attempt 1 of 3")
        await user.press("slash", *"tax_p", "enter")
        await until(lambda: "- TAX_PERCENT = 20" in cursor_line(user))
        await user.press("escape", "j", "right")
        await user.sees("attempt 2 of 3")
        chosen = cursor_line(user).partition("+ ")[2].rstrip("▐ ")
        assert chosen.startswith("TAX_PERCENT = 2")
        await user.press("m", "y")
        await answer(user, "Discard the 2 other attempts")
        await until(lambda: user.lines()[0].count("✗") == 2)
        assert f"\n{chosen}\n" in orders.read_text()


async def test_a_comment_reaches_the_agent_and_its_answer_shows_with_the_marks_intact(review, server, project):
    (project / "private.txt").write_text("not for the model")
    first = BOTH.replace("// 100", "// 100  # ``` @private.txt")
    script = [put("orders.py", first), "Fixed.", put("orders.py", BOTH.replace("// 100", "/ 100")), "Mended."]
    async with review(fix=script) as user:
        await user.press("n", "space", "G", "c", *"max x, my dear", "enter")
        await user.sees("Changed since you looked: orders.py", "discount) / 100")
        said = next(request.last for request in server.requests if request.says("my dear"))
        assert "orders.py:16" in said and "+    return subtotal(items) * (100 - discount) // 100" in said
        assert "max x, my dear" in said and not any(each.says("not for the model") for each in server.requests)
        await user.press("g")
        await user.sees("1/2 ✗ dropped")


async def test_what_changes_under_the_question_is_not_merged(review, project, orders):
    async with review(fix=[put("orders.py", BOTH), "Fixed.", put("late.txt", "unseen\n"), "More."]) as user:
        await user.press("m")
        await user.dialog("Merge fix?")
        await user.app.request(Send("one more thing", "fix"))
        await until(lambda: user.child("fix").answer == "More.")
        await user.press("y")
        await user.sees("has changed since it was shown", "Changed since you looked: late.txt", "2 files changed")
        assert orders.read_text() == ORDERS
        await user.press("m", "y")
        await user.sees("u undo the merge")
        assert orders.read_text() == BOTH and (project / "late.txt").exists()


async def test_a_conflict_is_named_and_never_reaches_the_users_file(review, orders):
    async with review(fix=[put("orders.py", TAXED), "Fixed.", held()]) as user:
        orders.write_text(mine := ORDERS.replace("= 20", "= 19"))
        await user.press("m", "y")
        await user.sees("In conflict: orders.py", "<<<<<<<")
        assert orders.read_text() == mine


async def test_a_notice_that_came_out_of_sight_shows_once_and_leaves_the_key_hints(review):
    async with review(fix=FIX) as user:
        screen = user.app.screen
        await user.press("f1")
        await user.dialog("Keys of the review screen")
        screen.say(screen.agent, "Nothing was merged. " * 20, "error")
        await user.press("escape")
        await back_in_review(user)
        screen.redraw()
        assert user.app.flash
        await user.sees("Nothing was merged.")
        assert "m merge" in user.lines()[-1]


@pytest.mark.parametrize(
    ("test", "verdict"), [("grep -q '= 20' orders.py", "passes without"), ("false", "fails without")]
)
async def test_a_failed_check_shows_its_output_and_the_user_may_overrule_it(review, orders, test, verdict):
    async with review(fix=[put("orders.py", TAXED), "Fixed.", held()], check=f"echo said $((6*7)); {test}") as user:
        orders.with_name("mine.txt").write_text("The project has moved on.\n")
        await user.press("m", "y")
        await user.dialog(f"The check failed, and {verdict} these changes")
        await user.sees("said 42", "M merge anyway")
        assert orders.read_text() == ORDERS
        if test == "false":
            await user.press("escape")
            await back_in_review(user)
            await user.press("o")
        await answer(user, "The check failed", "M")
        await user.sees("fix is still working, and is stopped first.")
        await answer(user, "despite the failed check")
        await user.sees("u undo the merge")
        assert orders.read_text() == TAXED


async def test_a_check_that_needs_approval_shows_its_command_and_runs_only_after_a_yes(review, orders):
    async with review(fix=FIX, check="sh -c 'echo fine'") as user:
        await user.app.request(SetPolicy("read-only"))
        await user.press("m", "y")
        await user.dialog("Run the check?")
        await user.sees("$ sh -c 'echo fine'")
        await user.press("n")
        await user.sees("Nothing was merged")
        assert orders.read_text() == ORDERS
        await user.press("m", "y")
        await answer(user, "Run the check?")
        await user.sees("The check passed", "u undo the merge")
        assert orders.read_text() == BOTH


async def test_the_screen_stays_alive_during_a_slow_check_which_can_be_cancelled(review, orders):
    async with review(fix=FIX, other=[put("other.txt", "else\n"), "Done."], check="sleep 600") as user:
        await user.press("m", "y")
        await user.sees("Merging fix: waiting for the check, sleep 600", "X cancel")
        await user.press("x")
        await user.sees("Wait until")
        await user.press("right")
        await user.sees("A other.txt", "Merging fix")
        await user.press("q")
        await user.back_in_chat()
        await reviewing(user, "fix")
        await user.sees("X cancel")
        await user.press("X")
        await user.no_longer_sees("Merging fix")
        await user.sees("awaits review")
        assert orders.read_text() == ORDERS


async def test_marks_survive_closing_and_changes_without_lines_can_be_dropped(review, project, orders):
    work = sh("printf '\\0\\1' > logo.bin; mv orders.py sales.py; printf 'a\\033[2J[b]\\342\\200\\213\\n' > odd.txt")
    async with review((120, 40), fix=[work, "Done."]) as user:
        await user.sees("A binary file", "Renamed from orders.py", r"a\x1b[2J[b]\u200b")
        await user.press("space", "q")
        await user.sees("/diff still has your marks")
        await reviewing(user)
        await user.sees("✗ A logo.bin")
        await user.press("m", "y")
        await user.sees("u undo the merge")
        assert sorted(set(os.listdir(project)) - {".git"}) == ["odd.txt", "sales.py"]


async def sharing(user, server, **edits):
    """Children in the shared workspace, one after the other."""
    lead = [step for name in edits for step in (spawn(name), WAIT)]
    server.respond = cast([*lead, "All done."], **{name: [each, "Done."] for name, each in edits.items()})
    await user.send("go")
    await user.sees("All done.")
    await user.idle()


async def test_shared_changes_are_shown_and_reverted_by_author(chat, server, orders):
    async with chat((80, 24), approval_policy="high-risk") as user:
        await sharing(user, server, tax=put("orders.py", TAXED), sale=put("orders.py", BOTH))
        await reviewing(user, "everyone")
        await user.sees("everyone", "tax, sale", "+2 −2")
        await user.press("m")
        await user.sees("in the workspace already")
        await user.press("c")
        await answer(user, "Comment to whom?", "escape")
        await back_in_review(user)
        await user.press("a", *"tax", "enter")
        await user.sees("1 file changed +1 −1")
        await user.press("x")
        await answer(user, "Revert changes by tax?")
        await user.sees("Reverted orders.py.")
        assert orders.read_text() == DISCOUNTED


async def test_entangled_work_is_not_reverted_alone(chat, server, orders):
    later = ORDERS.replace("= 20", "= 22")
    async with chat((80, 24), approval_policy="high-risk") as user:
        await sharing(user, server, first=put("orders.py", TAXED), second=put("orders.py", later))
        await reviewing(user, "first")
        await user.press("r")
        await user.sees("Revert the later work first")
        assert orders.read_text() == later
        await user.press("a", *"second", "enter")
        await user.sees("= 22")
        await user.press("r", "y")
        await user.sees("Reverted")
        assert orders.read_text() == TAXED


async def test_a_file_that_the_user_edited_too_is_reverted_only_after_a_second_question(chat, server, orders, project):
    async with chat((80, 24), approval_policy="high-risk") as user:
        await sharing(user, server, fix=FIX[0])
        orders.write_text(mine := BOTH + "# mine\n")
        await reviewing(user)
        await user.sees("You have also edited: orders.py")
        await user.press("x", "y")
        await answer(user, "that you edited too?", "n")
        await user.sees("Reverted notes.md.")
        assert orders.read_text() == mine and not (project / "notes.md").exists()
        await user.press("n", "r", "y")
        await answer(user, "that you edited too?")
        await user.sees("Reverted 1 hunk of orders.py.")
        assert orders.read_text() == DISCOUNTED + "# mine\n"


async def test_check_shows_sets_and_removes_the_projects_check(chat):
    async with chat((80, 24)) as user:
        await user.send("/check pytest -q")
        await user.sees("only if this passes: pytest -q")
    async with chat((80, 24)) as user:
        await user.send("/check")
        await user.dialog("The project's check")
        await user.sees("› pytest -q")
        await user.press(*" -x", "enter")
        await until(lambda: user.view.status.check == "pytest -q -x")
        await user.back_in_chat()
        await user.send("/check off")
        await user.sees("Merges now run no check.")
        assert user.view.status.check == ""


async def test_diff_says_when_there_is_nothing_to_show(chat, server):
    async with chat((120, 24), approval_policy="high-risk") as user:
        await user.send("/diff")
        await user.sees("The agents have changed no files")
        await team_has_worked(user, server, reader=[call("ls"), "Read."])
        await user.send("/diff reader")
        await user.sees("reader has changed no files.")
        await user.send("/diff nobody")
        await until(lambda: user.app.flash and "nobody" in user.app.flash[0])
        assert user.app.screen is user.chat


async def test_a_long_diff_is_drawn_only_where_it_is_seen_at_any_size(review, project, monkeypatch):
    drawn, draw = set(), FileDrawing.draw
    monkeypatch.setattr(FileDrawing, "draw", lambda self, row, *rest: drawn.add(row) or draw(self, row, *rest))
    (project / "big.py").write_text("".join(f"value_{at} = old({at})\n" for at in range(2500)))
    async with review(fix=[sh("sed s/old/new/ big.py > next; mv next big.py"), "Done."]) as user:
        await user.sees("+2,500 −2,500", "value_0 = old(0)")
        await user.press("G", "k")
        assert "+ value_2498 = new(2498)" in cursor_line(user)
        assert len(drawn) < 100
        await user.pilot.resize_terminal(200, 50)
        await until(lambda: "old(2498)" in cursor_line(user) and "new(2498)" in cursor_line(user))
        await user.press("pageup", "pageup", "s")
        assert "new(24" in cursor_line(user) and "old(" not in cursor_line(user)
        for size in ((1, 1), (12, 6), (30, 10), (80, 24)):
            await user.pilot.resize_terminal(*size)
            await user.press("pagedown", "s", "tab", "n", "j", "space", "z", "ctrl+u")
        assert cursor_line(user)


async def test_the_mouse_picks_a_file_and_a_line_and_the_hunk_can_be_copied(review, clipboard):
    async with review((120, 40), fix=FIX, other=[put("orders.py", TAXED), "Done."]) as user:
        await user.click("✓ M orders.py")
        await until(lambda: "M orders.py" in cursor_line(user))
        await user.click("= 21")
        await until(lambda: "+ TAX_PERCENT = 21" in cursor_line(user))
        await user.press("y")
        await until(lambda: clipboard)
        assert "-TAX_PERCENT = 20\n+TAX_PERCENT = 21" in clipboard[0] and "discount" not in clipboard[0]
        await user.press("right")
        await until(lambda: user.app.screen.sheet.review.subject.name == "other")
        assert "M orders.py" in cursor_line(user)
        await user.press("left")
        await until(lambda: "+ TAX_PERCENT = 21" in cursor_line(user))


async def test_a_whole_conversations_copy_is_reviewed_and_merged(chat, server, orders):
    server.script(*FIX)
    async with chat((80, 24), approval_policy="high-risk", worktree=True) as user:
        await user.send("go")
        await user.idle()
        await reviewing(user)
        await user.sees("awaits review")
        assert orders.read_text() == ORDERS
        await user.press("m", "y")
        await user.sees("Merged 2 files")
        assert orders.read_text() == BOTH


async def test_no_keys_but_a_yes_change_a_file(review, orders, git):
    keys = [*"jknpNgGJKhlszfAmMxXruoa ", "tab", "slash", "t", "pagedown", "pageup", "ctrl+r", *["escape"] * 5]
    chance = random.Random(0)
    async with review(fix=FIX, other=[put("orders.py", TAXED), "Done."]) as user:
        for _ in range(250):
            if user.app.screen is user.chat:
                await user.press("ctrl+u")
                await reviewing(user)
            await user.press(chance.choice(keys))
        await user.caught_up()
        assert not git("status", "--short")
        assert [user.child(name).facts.copy["state"] for name in ("fix", "other")] == ["review", "review"]
