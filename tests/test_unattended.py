"""What `bandstand run` tells a script: goals, plans, declined calls and subagents."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from bandstand.runtime.api.updates import RunEnded
from bandstand.runtime.store.log import ConversationLog
from support.driving import wait_until
from support.server import WAIT, Reply, call, cast, held, sh, spawn
from support.terminal import BANDSTAND

FIX = call("write_file", path="fixed", content="x")


def run(*arguments):
    done = subprocess.run([BANDSTAND, "run", *arguments], input="", capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout) if "--json" in arguments else done.stdout, done.stderr


def test_until_works_on_after_a_false_claim_and_needs_no_prompt(server):
    server.script("Done!", FIX, "Mended.")
    status, out, err = run("--until", "test -f fixed", "--approval-policy", "high-risk")
    assert (status, out) == (0, "Mended.\n")
    assert err.count("Goal met after 2 cycles") == 1
    assert server.requests[0].says("Make this command succeed: test -f fixed")


def test_a_goal_that_is_never_met_fails_the_run_and_a_later_run_leaves_it_alone(server):
    server.respond = lambda request: "All tests pass."
    status, result, _ = run("--json", "--until", "echo 3 failed; false", "--max-cycles", "2", "mend it")
    assert (status, result["ok"], result["answer"]) == (1, False, "All tests pass.")
    assert (result["goal"]["state"], result["goal"]["cycles"]) == ("out of cycles", 2)
    assert "3 failed" in result["error"]
    assert "give --until again" in result["error"]
    status, result, _ = run("--json", "--continue", "what is wrong?")
    assert (status, "goal" in result, len(server.requests)) == (0, False, 3)


def test_json_names_what_was_declined_anywhere_and_how_subagents_ended(server):
    server.respond = cast(
        [[spawn("a"), spawn("b"), sh("touch x")], WAIT, "Fine."],
        a=[call("run_code", code="await write_file('y', 'y')"), "ok"],
        b=[Reply(status=400)],
    )
    status, result, _ = run("--json", "go")
    assert (status, result["ok"]) == (0, True)
    declined = {(each["agentId"], each["name"]) for each in result["declinedCalls"]}
    assert declined == {("lead", "execute_command"), ("a1", "write_file")}
    assert result["subagents"] == {"done": 1, "stopped": 0, "cut off": 0, "failed": 1}
    status, result, _ = run("--json", "--strict", "go")
    assert (status, result["ok"], result["answer"]) == (1, False, "Fine.")
    assert "2 declined calls" in result["error"]
    assert "1 failed subagent" in result["error"]


def test_strict_minds_a_subagent_that_was_cut_off(server):
    server.respond = cast([spawn("a"), WAIT, "Fine."], a=[Reply("I was about to", finish="length")])
    status, result, _ = run("--json", "--strict", "go")
    assert (status, result["subagents"]["cut off"]) == (1, 1)
    assert "1 subagent cut off" in result["error"]


def test_the_plan_is_the_answer_and_a_later_run_can_carry_it_out(server, project):
    server.script(FIX, "# The plan", FIX, "Done.")
    status, out, err = run("--plan", "--approval-policy", "high-risk", "mend it")
    assert (status, out, (project / "fixed").exists()) == (0, "# The plan\n", False)
    assert "Declined write_file fixed: refused in plan mode." in err
    assert run("--continue", "--strict", "--approval-policy", "high-risk", "do it")[0] == 0
    assert (project / "fixed").exists()


@pytest.mark.parametrize(
    "flags", [("--until", " "), ("--max-cycles", "3"), ("--partial-merges",), ("--plan", "--until", "true")]
)
def test_flags_that_make_no_sense_are_wrong_usage(server, flags):
    status, result, _ = run("--json", *flags, "go")
    assert (status, "--until" in result["error"], server.requests) == (2, True, [])


@pytest.mark.parametrize(("prompt", "flag"), [("/plan port it", "--plan"), ("/goal port it", "--until")])
def test_a_command_of_the_chat_is_sent_with_a_warning_that_names_its_flag(server, prompt, flag):
    status, _, err = run(prompt)
    assert (status, flag in err, server.requests[0].says(prompt)) == (0, True, True)


def test_a_call_that_a_rule_denies_is_not_said_to_need_approval(server, project, write):
    write(project / ".claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(touch:*)"]}}))
    server.script(sh("touch made"), "I may not.")
    status, _, err = run("--approval-policy", "high-risk", "/plan/notes.txt says what to do")
    (warning,) = (line for line in err.splitlines() if "Declined" in line)
    assert status == 0 and ".claude/settings.json" in warning and "approval" not in warning


@pytest.mark.parametrize(
    ("number", "cut_short"), [(signal.SIGTERM, True), (signal.SIGHUP, True), (signal.SIGINT, False)]
)
def test_only_an_interrupt_is_the_users_stop(server, home, number, cut_short):
    server.respond = cast([[spawn("a"), WAIT]], a=[held()])
    with subprocess.Popen([BANDSTAND, "run", "--conversation", "t", "go"], stdin=subprocess.DEVNULL) as process:
        wait_until(lambda: len(server.requests) == 2)
        process.send_signal(number)
        assert process.wait(60) == 130
    endings = [each for each in ConversationLog(home, "t", Path()).read() if isinstance(each, RunEnded)]
    assert [(each.cut_short, each.by_user) for each in endings] == [(cut_short, not cut_short)] * 2
