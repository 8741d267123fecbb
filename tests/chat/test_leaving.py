"""The real program leaving its terminal, and coming back to another."""

import json
import os
import shlex
import signal
import subprocess
import sys
from importlib.metadata import version

import psutil
import pytest

from bandstand.runtime.host import sockets
from bandstand.runtime.host.live import list_live, stop_live
from support.driving import alive, pid_in, wait_until
from support.live import bandstand, hang_up, none_is_left, ps
from support.server import call, cast, held, sh, spawn
from support.terminal import BANDSTAND, Terminal


@pytest.fixture(autouse=True)
def nothing_lingers(home):
    yield
    none_is_left(home)


def press_until(terminal, key, condition):
    """A card ignores keys for a moment after it appears."""
    terminal.until(lambda: condition() or terminal.send(key))


def test_detach_ps_attach_and_take_over(server, project, home):
    half = held("The first half. The second.", hold_after=2, size=8)
    server.respond = cast([spawn("a"), half], a=[sh("echo $$ > pid; sleep 60")])
    with Terminal("the task", "--conversation", "my talk") as first:
        first.sees("The first half", "echo $$")
        first.send("/detach\r")
        assert (first.exit_status(), first.restored) == (0, True)
        assert b"Spent about $" in first.raw  # Half a reply has been paid for too.
        assert b"no spending cap" in first.raw and b"bandstand attach 'my talk'" in first.raw
    (listed,) = ps()
    assert listed | {"costUSD": 0, "pid": 0} == {
        "conversationId": "my talk",
        "title": "the task",
        "folder": str(project),
        "state": "needs you",
        "costUSD": 0,
        "pid": 0,
        "attached": False,
    }
    assert listed["costUSD"] > 0 and psutil.Process(listed["pid"]).terminal() is None
    with Terminal("--continue") as second:
        second.sees("The first half", "While you were away", "echo $$")
        press_until(second, "\x19", lambda: pid_in(project / "pid"))
        with Terminal("attach", cwd="/") as third:
            third.sees("Take it over?")
            third.send("y")
            assert (second.exit_status(), second.restored) == (0, True)
            assert b"Another terminal has taken" in second.raw
            half.hold.set()
            third.sees("The first half. The second.")
            assert "Stopped." in bandstand("stop", "my talk").stdout
            assert third.exit_status() == 0
            assert b"stopped from another terminal" in third.raw
    assert not alive(pid_in(project / "pid")) and not list_live(home)


def test_a_hang_up_under_a_cap_is_not_noticed(server, project, home):
    server.script(sh("echo $$ > pid; until test -e go; do sleep 0.02; done; echo survived"), "all done")
    with Terminal("go", "--max-cost", "5", "--approval-policy", "high-risk") as terminal:
        terminal.until(lambda: pid_in(project / "pid"))
        os.killpg(terminal.process.pid, signal.SIGHUP)  # As a shell does, before the terminal goes.
        hang_up(terminal)
    (project / "go").touch()
    none_is_left(home)
    assert "survived" in server.requests[-1].last and server.requests[-1].finished


def test_new_keeps_the_first_task_going_and_resume_goes_back_to_it(server, home):
    server.script(asking := held(calls=[call("write_file", path="made", content="x")]))
    with Terminal("the first task") as terminal:
        terminal.until(lambda: server.requests)
        terminal.sees("read before the next step")
        terminal.send("/new\r")
        terminal.sees("keep it going")
        terminal.send("k")
        terminal.sees("Do this task in a private copy?")
        asking.hold.set()
        terminal.sees("needs you")
        terminal.send("/resume\r")
        terminal.sees("● needs you")
        terminal.send("\r")
        terminal.sees("While you were away", "create a file")
        # The screen says so when the conversation's process dies under it.
        os.kill(list_live(home)[0].pid, signal.SIGKILL)
        assert (terminal.exit_status(), terminal.restored) == (1, True)
        assert b"ended unexpectedly" in terminal.raw
    assert not list_live(home)


def test_run_detach_prints_its_id_and_a_gated_call_waits(server, project, home):
    server.script(call("write_file", path="made", content="x"))
    started = bandstand("run", "--detach", "--json", "go")
    wait_until(lambda: [each.state for each in list_live(home)] == ["needs you"])
    (live,) = list_live(home)
    assert (started.returncode, json.loads(started.stdout)["conversationId"]) == (0, live.id)
    os.kill(live.pid, signal.SIGSTOP)
    wait_until(lambda: [each.state for each in list_live(home)] == ["paused"])
    assert "suspended" in bandstand("attach").stderr
    assert bandstand("stop", "--all").returncode == 0
    assert not (project / "made").exists() and len(server.requests) == 1


@pytest.mark.skipif(not os.path.exists("/proc/locks"), reason="only Linux names a lock's holder")
def test_a_plain_run_is_listed_and_can_be_stopped(server, home):
    server.script(held())
    with subprocess.Popen([BANDSTAND, "run", "--conversation", "plain", "go"], stdin=subprocess.DEVNULL) as run:
        wait_until(lambda: server.requests)
        assert [(each.id, each.pid, each.attached) for each in list_live(home)] == [("plain", run.pid, False)]
        assert "takes no screen" in bandstand("attach", "plain").stderr
        assert "Did you mean" in bandstand("stop", "plian").stderr
        bandstand("stop", "plain")
        assert run.wait(60) == 130
    assert "`bandstand attach plain` opens it" in bandstand("attach").stderr


def test_a_detached_run_that_times_out_says_so_in_its_transcript(server, home):
    server.script(held())
    assert bandstand("run", "--detach", "--timeout", "1", "--conversation", "late", "go").returncode == 0
    wait_until(lambda: not list_live(home))
    assert "Stopped after 1 ms: raise --timeout" in (home.conversations / "late/lead.jsonl").read_text()


def test_with_nothing_live_each_command_says_so():
    assert ps() == []
    for arguments, status, words in (
        (["attach"], 1, "No conversation is live"),
        (["stop"], 2, "either an id or --all"),
        (["stop", "--all"], 0, "No conversation is live"),
    ):
        done = bandstand(*arguments)
        assert (done.returncode, words in done.stdout + done.stderr) == (status, True)


def test_the_agent_of_a_plain_run_cannot_attach_to_another_conversation(server, home):
    server.script(call("write_file", path="made", content="x"))
    waiting = bandstand("run", "--detach", "go").stdout.strip()
    wait_until(lambda: [each.state for each in list_live(home)] == ["needs you"])
    on_a_terminal = f"import pty; pty.spawn([{BANDSTAND!r}, 'attach', {waiting!r}])"
    server.script(sh(shlex.join([sys.executable, "-c", on_a_terminal])), "done")
    bandstand("run", "--approval-policy", "high-risk", "attach to it")
    stop_live(home, list_live(home)[0])
    assert "cannot attach: use a terminal of your own" in server.requests[-1].last


@pytest.fixture
def first_task(server, home, git):
    """A detached conversation at work in the project. Any other task writes a file."""
    writing = cast([call("write_file", path="made", content="x"), "written"])
    server.respond = lambda request: held() if "first" in request.task else writing(request)
    assert bandstand("run", "--detach", "the first task").returncode == 0
    yield
    for live in list_live(home):
        stop_live(home, live)


@pytest.mark.parametrize(("key", "shares_files"), [("\x19", False), ("\x0e", True)])
def test_a_prompt_on_the_command_line_waits_for_the_choice_of_a_copy(first_task, server, project, key, shares_files):
    with Terminal("the second task", "--approval-policy", "high-risk") as terminal:
        terminal.sees("Do this task in a private copy?", 'once you have answered: "the second task"')
        assert not any("second" in request.task for request in server.requests)
        press_until(terminal, key, lambda: "in a private copy?" not in terminal.text())
        terminal.sees("written")
        assert (project / "made").exists() == shares_files


@pytest.mark.parametrize(("prompt", "plans"), [("/plan port it", True), ("/tmp is full", False), ("/new route", False)])
def test_a_prompt_on_the_command_line_may_be_a_command(server, prompt, plans):
    with Terminal(prompt) as terminal:
        terminal.until(lambda: server.requests)
        assert (server.requests[0].says("Plan mode is on"), server.requests[0].says(prompt)) == (plans, not plans)


def test_a_prompt_that_waited_returns_to_the_composer_if_the_user_goes_on_without_it(first_task, server):
    with Terminal("the second task") as terminal:
        terminal.sees("once you have answered")
        terminal.send("something else\r")
        terminal.sees("› the second task", "create a file")
        assert not any("second" in json.dumps(request.messages) for request in server.requests)


def test_a_live_conversation_cannot_be_moved_to_a_copy_so_nothing_is_sent(first_task, home):
    with Terminal("--continue", "--worktree", "the second task") as terminal:
        terminal.until(lambda: b"--worktree" in terminal.raw)
        assert terminal.exit_status() == 2
    assert [(each.state, each.attached) for each in list_live(home)] == [("working", False)]


def test_run_detach_offers_a_person_a_copy_and_warns_a_script(first_task, home, project):
    with Terminal("run", "--detach", "--conversation", "apart", "the first again") as terminal:
        terminal.sees("Do this task in a private copy? [Y/n]")
        terminal.send("\r")
        assert terminal.exit_status() == 0
    assert [each.id for each in list_live(home) if each.in_private_copy] == ["apart"]
    scripted = bandstand("run", "--detach", "the first once more")
    assert scripted.returncode == 0 and "--worktree gives" in scripted.stderr


def test_ps_and_an_attached_screen_load_only_what_they_need(first_task):
    listing = subprocess.run([sys.executable, "-X", "importtime", BANDSTAND, "ps"], capture_output=True, text=True)
    assert "the first task" in listing.stdout and "importlib.metadata" not in listing.stderr
    assert sockets.release() == version("bandstand")
    with Terminal("attach", environment={"PYTHONPROFILEIMPORTTIME": "1"}, emulate=False) as terminal:
        terminal.until(lambda: b"While you were away" in terminal.raw)
        terminal.send("/detach\r")
        assert terminal.exit_status() == 0
        assert b"| pydantic" in terminal.raw and b"aiohttp" not in terminal.raw
