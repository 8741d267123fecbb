"""`bandstand workflow`, as a user and as cron run it."""

import json
import subprocess

import pytest
from aiohttp import web
from click.testing import CliRunner

from bandstand.app.cli import bandstand
from bandstand.runtime.features.workflows import crontab_lines
from bandstand.runtime.features.workflows.history import History
from bandstand.runtime.host.live import list_live
from bandstand.runtime.llm.providers import save_key
from support.driving import wait_until
from support.server import call, held, sh
from support.terminal import BANDSTAND
from support.workflows import fire, save_workflow, stand_in_for_crontab, workflow

NIGHTLY = "schedule: 30 6 * * 1-5\nmaxCostUSD: 2"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    return stand_in_for_crontab(tmp_path / "bin", monkeypatch)


@pytest.fixture
def notified(server, configure):
    messages = []

    async def receive(request):
        messages.append(await request.json())
        return web.json_response({})

    server.routes["/hook"] = receive
    configure(notify=[f"json://127.0.0.1:{server.port}/hook"])
    return messages


def quickly(*arguments):
    """In this process, for the commands that start no conversation."""
    result = CliRunner().invoke(bandstand, ["workflow", *arguments], catch_exceptions=False)
    return result.exit_code, result.output


def runs(name=None):
    return json.loads(quickly("history", *filter(None, [name]), "--json")[1])


def test_a_run_needs_trust_and_then_works_until_its_check_passes(server, notified):
    path = save_workflow("mend", "autoApprove: true\nuntil: test -f fixed", "Mend it, {schedule.label}, {other}.")
    status, result, _ = workflow("run", "mend", "--json")
    assert (status, server.requests) == (1, [])
    assert "workflow trust mend" in result["error"] and "test -f fixed" in result["error"]
    assert quickly("trust", "mend")[0] == 2
    assert quickly("trust", "mend", "--yes")[0] == 0

    server.script("Done!", call("write_file", path="fixed", content="x"), "Mended hunter2.")
    status, result, _ = workflow("run", "mend", "--json", input="piped words")
    assert (status, result["answer"], result["goal"]["cycles"]) == (0, "Mended hunter2.", 2)
    assert server.requests[0].says("Mend it, manual, {other}.\n\npiped words")
    last, refused = runs("mend")
    assert (last["result"], last["conversationId"]) == ("done", result["conversationId"])
    assert last["costUSD"] == result["costUSD"] > 0
    assert (refused["result"], refused["conversationId"]) == ("failed", None)
    assert [each["title"].rpartition("in shop ")[2] for each in notified] == ["failed", "is done"]
    assert "goal met" in notified[1]["message"] and "hunter2" not in json.dumps(notified)

    path.write_text(path.read_text() + "And push.")
    assert "(not trusted)" in quickly("list")[1]


def test_flags_beat_the_file_and_strict_reaches_the_history(server, project):
    save_workflow("tidy", "autoApprove: true\nagent: nobody")
    server.script(sh("touch x"), "Fine.")
    status, _, _ = workflow("run", "tidy", "--agent", "default", "--approval-policy", "read-only", "--strict")
    assert (status, (project / "x").exists(), runs()[0]["result"]) == (1, False, "failed")
    assert "1 call declined. --strict" in quickly("history")[1]


def test_the_history_says_that_a_runs_work_waits_for_review(server):
    save_workflow("tidy", "worktree: true")
    server.script(call("write_file", path="tidied", content="x"), "Done.")
    assert workflow("run", "tidy", "--approval-policy", "high-risk")[0] == 0
    assert (runs()[0]["result"], runs()[0]["unmerged"]) == ("done", 1)
    assert "1 private copy to review." in quickly("history")[1]


def test_a_run_is_cut_off_when_its_time_is_up(server):
    save_workflow("slow", "maxDurationMs: 300")
    server.respond = lambda request: held()
    status, _, err = workflow("run", "slow")
    assert (status, runs()[0]["result"]) == (1, "cut off")
    assert "maxDurationMs" in err


def test_a_detached_run_keeps_the_next_out_and_records_its_own_end(server, home, notified):
    save_workflow("long")
    server.script(reply := held())
    _, started, _ = workflow("run", "long", "--detach", "--json")
    try:
        status, _, err = workflow("run", "long")
        assert status == 1 and started["conversationId"] in err
        assert [each["result"] for each in runs()] == ["skipped", "running"]
        assert "running" in quickly("list")[1]  # The skipped run does not hide it.
    finally:
        reply.hold.set()
        wait_until(lambda: not list_live(home))
    assert [(each["result"], each["costUSD"] > 0) for each in runs()] == [("skipped", False), ("done", True)]
    assert [each["title"].rpartition("in shop ")[2] for each in notified] == ["was skipped", "is done"]


def test_a_killed_run_frees_the_lock_and_keeps_its_cost(server, home, project):
    save_workflow("long")
    server.script(call("ls"), held())
    with subprocess.Popen([BANDSTAND, "workflow", "run", "long"], stdin=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(server.requests) == 2)
        finally:
            process.kill()
    assert [(each["result"], each["costUSD"] > 0) for each in runs()] == [("cut short", True)]
    History(home, project, "long").refuse_if_running()


def test_the_line_works_as_cron_runs_it(server, table, project, monkeypatch, write):
    (odd := project / "it's 100% $odd #1").mkdir()
    monkeypatch.chdir(odd)
    write(table.with_name("own-tool"), "#!/bin/sh\ntouch ran\n").chmod(0o755)
    path = save_workflow("nightly", NIGHTLY, "{schedule.label} at {schedule.cron} since {schedule.lastRunAt}")
    assert quickly("schedule", "nightly", "--approval-policy", "high-risk")[0] == 1
    quickly("trust", "nightly", "--yes")
    assert quickly("schedule", "nightly", "--approval-policy", "high-risk")[0] == 0
    assert "at most $2.00 a run, --approval-policy high-risk" in quickly("show", "nightly")[1]

    server.script(sh("own-tool"), "Done.")
    assert fire(table.read_text()) == 0
    assert (odd / "ran").exists() and server.requests[0].says("default at 30 6 * * 1-5 since never")
    path.write_text(path.read_text() + "And push.")
    assert (fire(table.read_text()), len(server.requests)) == (1, 2)
    assert [(each["result"], each["scheduled"]) for each in runs()] == [("failed", True), ("done", True)]
    assert "has changed since you trusted it" in runs()[0]["reason"]


def test_no_edit_raises_a_schedules_cap_and_no_other_file_takes_its_place(server, table, home):
    own = home.settings / "workflows"
    save_workflow("nightly", "schedule: '@daily'\nmaxCostUSD: 0.000001", within=own)
    assert quickly("schedule", "nightly")[0] == 0
    save_workflow("nightly", NIGHTLY, within=own)
    assert (fire(table.read_text()), runs()[0]["result"], server.requests) == (1, "cut off", [])
    save_workflow("nightly", NIGHTLY)
    assert fire(table.read_text()) == 1
    assert "not the file that was scheduled" in runs()[0]["reason"]


def test_a_schedules_flag_beats_the_files_cap_until_an_edit_lowers_that(server, table, home):
    own = home.settings / "workflows"
    save_workflow("nightly", "schedule: '@daily'\nmaxCostUSD: 0.000002", within=own)
    assert quickly("schedule", "nightly", "--max-cost", "2")[0] == 0
    assert (fire(table.read_text()), runs()[0]["result"]) == (0, "done")
    save_workflow("nightly", "schedule: '@daily'\nmaxCostUSD: 0.000001", within=own)
    assert (fire(table.read_text()), runs()[0]["result"]) == (1, "cut off")


def test_only_our_own_line_is_touched(server, table, project, monkeypatch):
    theirs = (
        b'MAILTO=\n# caf\xe9\n\n  0  0 * * *\tdate +\\%F % in\r\n#5 * * * * off\nA = "b c"\n0 0 L * * odd\nLAST=1\n'
    )
    table.write_bytes(theirs.rstrip(b"\n"))
    save_workflow("a", NIGHTLY)
    save_workflow("a-b", NIGHTLY)
    for arguments in (["a"], ["a-b"], ["a", "--cron", "0 0 1-31 * 1"]):
        assert quickly("schedule", *arguments)[0] == 0
    ours = table.read_bytes().removeprefix(theirs).decode().splitlines()
    assert [line.partition(" (cd")[0] for line in ours] == ["0 0 1-31 * 1", "30 6 * * 1-5"]
    table.write_bytes(table.read_bytes().replace(b"30 6 *", b"#30 6 *"))
    assert [each["scheduled"] for each in json.loads(quickly("list", "--json")[1])] == [True, False]

    (project / ".agents/workflows/a/WORKFLOW.md").unlink()
    assert "a is scheduled, and has no usable file" in quickly("list")[1]
    assert quickly("unschedule", "a")[0] == 0
    monkeypatch.chdir(project.parent)
    assert "another project" in quickly("unschedule", "a-b")[1]
    assert quickly("unschedule", "a-b", "--project", "shop")[0] == 0
    assert table.read_bytes() == theirs


@pytest.mark.parametrize(
    ("fields", "flags", "said"),
    [
        ("schedule: 0 6 * * *", [], "needs a cap"),
        (NIGHTLY, ["--max-cost", "inf"], "needs a cap"),
        ("maxCostUSD: 1", [], "has no schedule"),
        (NIGHTLY, ["--cron", "* * * * * touch x"], "not five fields"),
        (NIGHTLY, ["--max-cycles", "2"], "needs --until"),
        (f"{NIGHTLY}\nagent: nobody", [], 'no agent "nobody"'),
        (f"{NIGHTLY}\nuntil: make", [], "not trusted"),
    ],
)
def test_what_cannot_be_scheduled_says_why(server, table, fields, flags, said):
    save_workflow("a", fields)
    status, output = quickly("schedule", "a", *flags)
    assert status and said in output and not table.exists()


def test_a_crontab_that_cannot_be_read_or_is_missing_is_left_alone(server, table, monkeypatch):
    save_workflow("a", NIGHTLY)
    table.with_suffix(".broken").touch()
    assert "Cannot read your crontab: you are not allowed" in quickly("schedule", "a")[1]
    monkeypatch.setenv("PATH", str(table.parent / "nothing"))
    assert "Cron is not installed" in quickly("schedule", "a")[1]
    assert (quickly("list")[0], table.exists()) == (0, False)


def test_scheduling_warns_of_a_key_in_the_shell_and_of_no_cron(server, table, home, monkeypatch):
    save_workflow("a", NIGHTLY)
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-this-shell")
    monkeypatch.setattr(crontab_lines, "is_cron_running", lambda: False)
    status, output = quickly("schedule", "a")
    assert status == 0 and "OPENAI_API_KEY is only in this shell" in output and "No cron is running" in output
    assert not any(b"key-of-this" in each.read_bytes() for each in [table, *home.data.rglob("*.*")])
    save_key(home, "openai", "key-of-this-shell")
    monkeypatch.setattr(crontab_lines, "is_cron_running", lambda: True)
    assert "Warning" not in quickly("schedule", "a")[1]
