"""Goals: the lead works until the user's check passes."""

import itertools
import shutil
from pathlib import Path

import pytest

from bandstand.runtime import Options
from bandstand.runtime.api.updates import RunEnded, State, StateChanged
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.goals import pursuit
from bandstand.runtime.features.goals.commands import ChangeGoal, ClearGoal, PauseGoal, ResumeGoal, SetGoal
from bandstand.runtime.features.goals.progress import belongs_to_check, is_test, verdict_in
from bandstand.runtime.features.plans.commands import ReadPlan
from support.copies import isolated, merge
from support.driving import Driven, alive, pid_in, until
from support.sandboxing import needs_sandbox
from support.server import WAIT, Reply, call, cast, held, sh, spawn

CHECK = "test -f fixed || { echo '2 failed, 1 passed'; exit 1; }"
# It tells its process id, and then waits for a file.
SLOW_CHECK = "echo $$ > ../pid; until test -f go; do sleep 0.02; done"


def put(path, content="x"):
    return call("write_file", path=path, content=content)


def goal(chat):
    return chat.view.lead.facts.goal


async def order(chat, command):
    await chat.do(chat.request(command))


async def pursue(chat, check=CHECK, **more):
    await order(chat, SetGoal("mend the shop", check, **more))
    await chat.idle()
    return goal(chat)


@pytest.fixture
def free(start):
    return lambda **options: start(approval_policy="high-risk", **options)


async def test_a_claim_of_success_is_sent_back_with_the_checks_output(free, server):
    server.script("All done!", put("fixed"), "Now it is.")
    chat = await free()
    ended = await pursue(chat)
    assert (ended["state"], ended["cycles"], ended["last_result"]) == ("met", 2, "passed")
    assert server.requests[0].says(CHECK)
    assert "2 failed, 1 passed" in server.requests[1].last
    # The turn never ended in between, so no title or notification could say "done" too early.
    assert [(each.state, each.answer) for each in chat.of(RunEnded)] == [(State.DONE, "Now it is.")]
    assert ended["cost"] == pytest.approx(chat.view.cost)
    assert "Goal met after 2 cycles and $0.0" in chat.notices()
    assert "Changed 1 file: fixed." in chat.notices()


async def test_the_ending_points_out_changed_tests_and_the_checks_own_files(free, server, project, write):
    write(project / "ci" / "verify.sh", "exit 1")
    write(project / "tests" / "test_till.py", "assert False")
    server.script(sh("rm tests/test_till.py; echo true > ci/verify.sh; touch till.py"), "Green.")
    report = (await pursue(await free(), "sh ci/verify.sh"))["report"]
    assert "Look at the tests that changed: tests/test_till.py (deleted)." in report
    assert "Look at the check's own files, which changed: ci/verify.sh." in report


async def test_three_cycles_without_progress_stop_it_whatever_the_clock_says(free, server):
    chat = await free()
    ended = await pursue(chat, 'echo "1 failed in 0.$RANDOM$RANDOM s at $(date +%T), seed $(date +%s%N)"; false')
    assert (ended["state"], ended["cycles"], len(server.requests)) == ("stalled", 3, 3)
    assert chat.view.lead.state is State.CUT_OFF


async def test_a_goal_waits_for_the_background_command_that_the_lead_waits_for(free, server, project):
    build = sh("until test -f go; do sleep 0.02; done; touch fixed", background=True)
    server.respond = cast([build, "It is building."])
    chat = await free()
    await order(chat, SetGoal("mend the shop", CHECK))
    await until(lambda: "background command" in chat.view.lead.activity or goal(chat)["state"] != "working")
    (project / "go").touch()
    await chat.idle()
    assert (goal(chat)["state"], goal(chat)["cycles"]) == ("met", 2)
    assert "Your background command" in server.requests[-1].last


async def test_a_server_is_waited_for_only_once(free, server, monkeypatch):
    monkeypatch.setattr(pursuit, "LONGEST_WAIT_FOR_COMMANDS_SECONDS", 0.01)
    server.respond = cast([sh("sleep 600", background=True), "It is up."])
    chat = await free()
    ended = await pursue(chat)
    assert (ended["state"], ended["cycles"]) == ("stalled", 3)
    assert sum("background command" in each.activity for each in chat.of(StateChanged)) == 1


async def test_a_server_from_before_the_goal_is_not_waited_for(free, server):
    server.respond = cast([sh("sleep 600", background=True), "It is up."])
    chat = await free()
    await chat.ask("serve")
    await order(chat, SetGoal("mend the shop", CHECK))
    await until(lambda: "background command" in chat.view.lead.activity or goal(chat)["state"] != "working")
    assert goal(chat)["state"] == "stalled"


async def test_going_back_and_forth_is_no_progress(free, server):
    attempts = itertools.cycle([put("a", "one"), "Try this.", put("a", "two"), "Or this."])
    server.respond = lambda request: next(attempts)
    ended = await pursue(await free())
    assert (ended["state"], ended["cycles"]) == ("stalled", 5)


async def test_a_check_that_says_something_new_is_progress_until_the_cycles_run_out(free, server):
    chat = await free()
    counting = 'echo >> ../runs; echo "$(wc -l < ../runs) errors"; false'
    ended = await pursue(chat, counting, max_cycles=4)
    assert (ended["state"], ended["cycles"], ended["last_result"]) == ("out of cycles", 4, "failed: 4 errors")
    await order(chat, ResumeGoal())
    await chat.idle()
    assert (goal(chat)["state"], goal(chat)["cycles"]) == ("out of cycles", 8)


async def test_a_turn_that_reaches_its_limit_of_iterations_is_only_the_end_of_a_cycle(free, server):
    server.script(put("a"), put("b"), put("c"), put("fixed"))
    ended = await pursue(await free(max_iterations=2))
    assert (ended["state"], ended["cycles"]) == ("met", 2)


async def test_a_turn_that_ends_without_a_whole_answer_is_checked_too(free, server):
    server.script("", Reply("I was about to", finish="length"), put("fixed"), "Done.")
    ended = await pursue(await free())
    assert (ended["state"], ended["cycles"]) == ("met", 3)


async def test_a_blocked_lead_stops_for_the_user_and_goes_on_when_resumed(free, server):
    server.script(call("report_blocked", reason="I need the database's password."), "Stuck.", put("fixed"), "Done.")
    chat = await free()
    ended = await pursue(chat)
    assert (ended["state"], ended["cycles"]) == ("blocked", 1)
    assert "I need the database's password." in chat.notices()
    await order(chat, ResumeGoal())
    await chat.idle()
    assert goal(chat)["state"] == "met"


async def test_the_cap_holds_across_cycles(free, server):
    names = itertools.count()
    server.respond = lambda request: Reply("word " * 400, [put(f"f{next(names)}")] * (request.step % 2), size=9999)
    chat = await free(attended=False, max_cost=0.08)
    ended = await pursue(chat)
    assert ended["state"] == "at the cap"
    assert ended["cycles"] > 1
    assert 0 < ended["cost"] <= 0.08


async def test_at_the_cap_the_chat_asks_and_a_no_leaves_the_goal_at_the_cap(free, server):
    names = itertools.count()
    server.respond = lambda request: Reply("word " * 400, [put(f"f{next(names)}")] * (request.step % 2), size=9999)
    chat = await free(max_cost=0.08)
    await order(chat, SetGoal("mend the shop", CHECK))
    assert (await chat.reply(False)).kind == "cap"
    await chat.idle()
    assert goal(chat)["state"] == "at the cap"
    assert "2 failed, 1 passed\nChanged" in chat.notices()


async def test_a_providers_failure_stops_it(free, server):
    server.script("Done.", Reply(status=400, error="no credit"))
    chat = await free()
    assert (await pursue(chat))["state"] == "failed"
    assert "no credit" in chat.view.lead.activity


async def test_retrying_the_goals_turn_resumes_it_and_retrying_a_later_turn_does_not(free, server):
    failure = Reply(status=400)
    server.script(failure, "Done.", failure, failure, "It is noon.")
    chat = await free()
    await pursue(chat)
    await chat.do(chat.retry())
    await chat.idle()
    assert (goal(chat)["state"], goal(chat)["cycles"]) == ("failed", 1)
    await chat.ask("what time is it?")
    await chat.do(chat.retry())
    await chat.idle()
    assert (chat.view.lead.answer, goal(chat)["cycles"]) == ("It is noon.", 1)


async def test_the_projects_check_is_used_and_no_agent_can_change_it(free, server):
    server.respond = cast(
        [spawn("a"), WAIT, call("propose_check", command="true"), "Done."],
        a=[call("report_blocked", reason="bored"), "ok"],
    )
    ended = await pursue(await free(check=CHECK), None, max_cycles=1)
    assert (ended["state"], ended["check"]) == ("out of cycles", CHECK)
    assert "only the user can change it" in server.requests[-1].results[-1]
    assert all("propose_check" not in request.tools for request in server.requests if request.is_child)


async def test_the_lead_proposes_a_check_and_the_user_decides_whatever_the_policy(free, server):
    proposals = [call("propose_check", command=each) for each in ("true", CHECK)]
    server.script(*proposals, "Done.", put("fixed"), "Done.")
    chat = await free()
    await order(chat, SetGoal("mend the shop"))
    assert (await chat.reply(False, text="that proves nothing")).body == "true"
    await chat.reply()
    await chat.idle()
    assert "that proves nothing" in server.requests[1].last
    assert (goal(chat)["state"], goal(chat)["check"], goal(chat)["cycles"]) == ("met", CHECK, 2)


async def test_with_no_check_it_ends_on_the_leads_word_and_says_so(free, server):
    chat = await free()
    assert (await pursue(chat, None))["state"] == "unchecked"
    assert "on the agent's word" in chat.notices()


async def test_an_interrupt_stops_the_check_and_pauses_the_goal(free, server, project):
    chat = await free()
    await order(chat, SetGoal("mend the shop", SLOW_CHECK))
    pid = await until(lambda: pid_in(project.parent / "pid"))
    assert chat.view.busy
    chat.interrupt()
    await chat.idle()
    await until(lambda: not alive(pid))
    assert (goal(chat)["state"], goal(chat)["cycles"]) == ("paused", 0)

    cost = goal(chat)["cost"]
    assert (await chat.ask("what time is it?")).ok  # The check would never end, so it did not run.
    assert server.requests[-1].says("Work on the goal is paused")
    (project / "go").touch()
    await order(chat, ResumeGoal())
    await chat.idle()
    assert goal(chat)["state"] == "met"
    assert goal(chat)["cost"] == pytest.approx(cost + chat.view.spends[-1].cost)


async def test_the_users_message_goes_before_the_check(free, server, project):
    server.script("Done.", put("go"), "As you say.")
    chat = await free()
    await order(chat, SetGoal("mend the shop", SLOW_CHECK))
    await until(lambda: pid_in(project.parent / "pid"))
    await chat.say("make a file named go")
    await chat.idle()
    assert server.requests[1].last.endswith("make a file named go")
    assert (goal(chat)["state"], goal(chat)["cycles"]) == ("met", 1)


async def test_the_user_can_change_the_check_while_it_runs(free, server, project):
    chat = await free()
    await order(chat, SetGoal("mend the shop", SLOW_CHECK))
    await until(lambda: pid_in(project.parent / "pid"))
    await order(chat, ChangeGoal("true"))
    await chat.idle()
    assert (goal(chat)["state"], goal(chat)["check"]) == ("met", "true")


@pytest.mark.parametrize(("command", "left"), [(PauseGoal(), "paused"), (ClearGoal(), None)])
async def test_pausing_and_clearing_stop_the_lead(free, server, command, left):
    server.script(held())
    chat = await free()
    await order(chat, SetGoal("mend the shop", CHECK))
    await until(lambda: server.requests)
    await order(chat, command)
    await chat.idle()
    assert (goal(chat) and goal(chat)["state"]) == left
    assert len(server.requests) == 1


async def test_a_check_has_a_time_limit(free, server, configure):
    configure(checkTimeout=1)
    ended = await pursue(await free(), "sleep 600", max_cycles=1)
    assert ended["last_result"] == "failed: timed out after 1 s"


@needs_sandbox
async def test_the_check_runs_in_the_sandbox_when_the_policy_has_one(start, server, project, write):
    outside = write(project.parent / "diary", "private")
    assert (await pursue(await start(approval_policy="workspace"), f"! cat {outside}"))["state"] == "met"


async def test_the_check_waits_for_the_team_and_for_the_lead_to_read_its_results(free, server, project):
    slow = held("I made it.")
    server.respond = cast([spawn("a"), "It is on its way.", put("fixed"), "Done."], a=[slow])
    chat = await free()
    await order(chat, SetGoal("mend the shop", "true"))
    await until(lambda: chat.view.lead.state is State.WAITING)
    slow.hold.set()
    await chat.idle()
    assert server.requests[-1].says("I made it.")
    assert (goal(chat)["state"], goal(chat)["cycles"], (project / "fixed").exists()) == ("met", 1, True)


async def test_work_in_a_private_copy_counts_only_once_it_is_merged(free, server):
    server.respond = cast([isolated("a"), WAIT, "Done.", merge("a"), "Merged."], a=[put("fixed"), "ok"])
    ended = await pursue(await free())
    assert "not merged, as is that of: a." in server.requests[-2].last
    assert (ended["state"], ended["cycles"]) == ("met", 2)
    assert "Changed 1 file: fixed." in ended["report"]


async def test_under_worktree_the_check_runs_in_the_conversations_copy(free, server, project):
    server.script("Done.", put("fixed"), "Done.")
    ended = await pursue(await free(worktree=True))
    assert (ended["state"], ended["cycles"], (project / "fixed").exists()) == ("met", 2, False)
    assert "Changed 1 file: fixed." in ended["report"]
    assert "in the conversation's private copy" in ended["report"]


async def test_a_lead_that_only_ever_delegates_still_comes_to_a_stop(free, server):
    names = itertools.count()
    server.respond = cast(lambda request: "Soon." if request.step % 2 else spawn(f"c{next(names)}"), others=["ok"])
    assert (await pursue(await free(), max_cycles=1))["state"] == "out of cycles"


async def test_it_survives_compaction(free, server):
    server.respond = lambda request: "A summary." if request.is_summary else "word " * 300
    chat = await free()
    await pursue(chat)
    await chat.do(chat.compact())
    await chat.idle()
    await chat.ask("and now?")
    assert "The user's goal:\nmend the shop" in server.requests[-1].task


async def test_it_comes_back_paused_after_a_restart_and_after_a_kill(server, home):
    server.script("Done.", held())
    async with Driven(Options(), id="quit", attended=True) as chat:
        await order(chat, SetGoal("mend the shop", CHECK))
        await until(lambda: len(server.requests) == 2)
        # What is on disk now is what a kill would leave.
        shutil.copytree(home.conversations / "quit", home.conversations / "killed")
    for name in ("quit", "killed"):
        async with Driven(Options(), id=name, attended=True) as chat:
            assert (goal(chat)["state"], goal(chat)["cycles"], chat.view.busy) == ("paused", 1, False)
            assert goal(chat)["cost"] == pytest.approx(chat.view.cost)
    assert len(server.requests) == 2


async def test_a_stored_goal_and_plan_open(start, server, home, project):
    """Never regenerate the fixture."""
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "goals", home.conversations)
    chat = await start(id="goals")
    assert (goal(chat)["state"], goal(chat)["check"], goal(chat)["cycles"]) == ("paused", "test -f fixed", 1)
    assert await chat.do(chat.request(ReadPlan())) == "# Mend the till\n\nCheck: `test -f fixed`"
    (project / "fixed").touch()
    await order(chat, ResumeGoal())
    await chat.idle()
    assert goal(chat)["state"] == "met"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (SetGoal(" "), "Say what the goal is"),
        (SetGoal("x", "a\0b"), "NUL"),
        (SetGoal("x", max_cycles=0), "1 or more"),
        (ResumeGoal(), "There is no goal"),
        (ClearGoal(), "no goal to clear"),
    ],
)
async def test_a_mistake_names_its_cause_and_sets_nothing(start, command, cause):
    chat = await start()
    with pytest.raises(BandstandError, match=cause):
        await order(chat, command)
    assert not goal(chat)


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        ("FAILED a.py::b\n=== 1 failed, 2 passed in 0.1s ===\nmake: *** [test] Error 1", "1 failed, 2 passed in 0.1s"),
        ("Ran 3 tests\n\nFAILED (failures=1)\n[exit code 1]", "FAILED (failures=1)"),
        ("\x1b[31mno such table\x1b[0m\n[exit code 1]\n[It ran in a sandbox.]", "no such table"),
        ("[exit code 3]", "exit code 3"),
        ("", ""),
    ],
)
def test_the_line_that_stands_for_a_checks_output(output, verdict):
    assert verdict_in(output) == verdict


def test_which_files_judge_the_work():
    assert all(map(is_test, ["tests/data.json", "pkg/till_test.go", "src/Till.test.tsx", "test_till.py"]))
    assert not any(map(is_test, ["src/contest.py", "latest/till.py"]))
    check = "cd app && sh -c './verify --rules=ci/rules.toml'; pytest 'my checks.py::one'"
    assert all(belongs_to_check(path, check) for path in ["app/verify", "ci/rules.toml", "tests/conftest.py"])
    assert not belongs_to_check("app/till.py", check)
