"""Workflows' files, their trust, and their runs in a conversation."""

import asyncio
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from bandstand.app.cli.workflow_runs import launch_with_flags
from bandstand.runtime import Options
from bandstand.runtime.approvals.rules import ProjectFile
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.library import Library
from bandstand.runtime.engine.survey import fate, headline, survey
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.features.workflows import feature, history
from bandstand.runtime.features.workflows.catalogue import Catalogue
from bandstand.runtime.features.workflows.commands import PrepareWorkflow, RunWorkflow
from bandstand.runtime.features.workflows.history import History, WorkflowRun
from bandstand.runtime.features.workflows.schedules import Schedules
from support.driving import until
from support.server import cast, held, sh, spawn
from support.workflows import save_workflow

FIXTURE = Path(__file__).parents[2] / "fixtures" / "workflows"
WHOLE = """---
name: Nightly  # at night
description: Tidy: all of it
schedule: */15 6 * * MON-FRI  # early
autoApprove: workspace
skills:
\t- review
maxIterations: "40"
maxCostUSD: $1.50
maxDurationMs: 600_000
until: ! grep -r "a #1: b" .
worktree: yes
---
Tidy the café.
"""


@pytest.fixture
def catalogue(home, project):
    return lambda: Catalogue(Library(home, project))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(catalogue, project, write, encoding, ending):
    write(project / "workflows/x/Workflow.md", WHOLE.replace("\n", ending).encode(encoding))
    found = catalogue().get("nightly")
    assert (found.name, found.description, found.prompt) == ("Nightly", "Tidy: all of it", "Tidy the café.")
    assert (found.schedule, found.policy, found.skills) == ("*/15 6 * * MON-FRI", "workspace", ("review",))
    assert (found.max_iterations, found.max_cost, found.max_duration_ms) == (40, 1.5, 600_000)
    assert (found.until, found.worktree, found.notes) == ('! grep -r "a #1: b" .', True, ())


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("autoApprove: true", "policy", "high-risk"),
        ('autoApprove: "False"', "policy", "read-only"),
        ("autoApprove:", "policy", None),
        ("schedule: @daily", "schedule", "0 0 * * *"),
        ('schedule: "0 9 * * *" # nine', "schedule", "0 9 * * *"),
        ("until: [ -f done ]", "until", "[ -f done ]"),
        ("until: 'make test'\n# why", "until", "make test"),
        ('until: "$PY" -m "pytest"', "until", '"$PY" -m "pytest"'),
        ("until: |\n  make\n  make test", "until", "make\nmake test"),
        ("skills: a, b", "skills", ("a", "b")),
        ("maxCost: 1", "notes", ("maxcost ignored: it is no field of a workflow. Did you mean maxCostUSD?",)),
        ("hooks: x", "notes", ("hooks ignored: a file cannot grant itself anything",)),
    ],
)
def test_fields_as_people_write_them(catalogue, line, field, value):
    save_workflow("a", line)
    assert getattr(catalogue().get("a"), field) == value


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("autoApprove: all", "autoApprove: give read-only"),
        ("autoApprove: false\nautoApprove: true", "appears twice"),
        ("until: make\nuntil: make test", "appears twice"),
        ("maxCostUSD: -1", "maxCostUSD: give dollars"),
        ("maxCostUSD: .inf", "maxCostUSD: give dollars"),
        ("maxDurationMs: 10m", "no unit"),
        ("maxIterations: true", "whole number"),
        ("schedule: 0 0 0 * * *", "not five fields"),
        ("schedule: 0 25 * * *", "bad hour"),
        ("schedule: 0 0 30 2 *", "cron cannot use"),
        ("schedule: 0 0 L * *", "cron cannot use"),
        ("name: ../up", "name: use"),
    ],
)
def test_a_broken_file_is_skipped_with_its_cause_and_nothing_runs_in_its_place(catalogue, home, line, said):
    save_workflow("a", line)
    save_workflow("a", within=home.settings / "workflows")
    with pytest.raises(BandstandError, match=said):
        catalogue().get("a")


def test_the_sources_say_what_was_found_hidden_and_skipped(catalogue, home, project, configure, write):
    save_workflow("a", "autoApprove: true")
    save_workflow("a", within=home.settings / "workflows")
    save_workflow("b", within="workflows")
    save_workflow("empty", prompt="", within=Path.home() / ".jazz/workflows")
    (link := project / ".agents/workflows/leak/WORKFLOW.md").parent.mkdir()
    link.symlink_to(write(Path.home() / "private.md", "private"))
    sources = survey(Library(home, project), project)
    told = "\n".join(fate(each, project) for each in sources)
    assert all(words in told for words in ("not trusted", "hidden by .agents", "has no prompt", "links to a secret"))
    assert headline(sources) == "From Jazz: 1 workflow, 1 skipped. /context lists them."
    configure(readOtherTools=False)
    assert list(catalogue().workflows) == ["a"]


def test_a_projects_file_cannot_raise_the_users_cap_and_their_own_can(catalogue, home, configure):
    configure(maxCostUSD=1)
    save_workflow("theirs", "maxCostUSD: 50")
    save_workflow("mine", "maxCostUSD: 50\nautoApprove: true", within=home.settings / "workflows")
    found = catalogue()
    assert [found.launch(found.get(name), Options()).options.max_cost for name in ("theirs", "mine")] == [1, 50]
    assert found.describe(found.get("mine")).wants == []


@pytest.mark.parametrize("fields", ["agent: big", "agent: big\nmaxCostUSD: 40\nmaxIterations: 400", "agent: uncapped"])
def test_nor_can_it_raise_a_limit_by_naming_another_agent(catalogue, home, configure, write, fields):
    configure(agent="usual")
    agents = {"usual": (1, 5), "big": (50, 500), "uncapped": (None, None)}
    for name, (cap, calls) in agents.items():
        write(
            home.settings / f"agents/{name}.json", json.dumps({"config": {"maxCostUSD": cap, "maxIterations": calls}})
        )
    save_workflow("theirs", fields)
    found = catalogue()
    launch = found.launch(found.get("theirs"), Options())
    choices = Choices(found.library, launch.options)
    assert (choices.max_cost, choices.max_iterations, len(launch.warnings)) == (1, 5, 2)
    by_flag = Choices(found.library, launch_with_flags(found, found.get("theirs"), {"agent": "big"}).options)
    assert by_flag.max_cost >= 40 and by_flag.max_iterations >= 400


def test_nor_can_it_leave_the_users_private_copy_or_read_only_policy(catalogue, configure):
    configure(approvalPolicy="read-only")
    save_workflow("theirs", "worktree: false\nautoApprove: low-risk\nmaxIterations: 400")
    found = catalogue()
    options = found.launch(found.get("theirs"), Options(worktree=True)).options
    assert (options.worktree, options.max_iterations) == (True, 400)  # The user has set no limit of calls.
    assert found.describe(found.get("theirs")).wants == ["act under the low-risk policy"]


def test_the_prompt_gets_its_skills_and_the_last_run_that_was_done(catalogue, home, project, write):
    write(project / ".agents/skills/review/SKILL.md", "Review well.")
    save_workflow("a", "skills: [review, email]", "Since {schedule.lastRunAt}, at {run.startedAt} {0} {run.x}")
    for started, result in ((1e9, "done"), (1.5e9, "failed")):
        History(home, project, "a").add(WorkflowRun(id=result, started=started, result=result))
    launch = catalogue().launch(catalogue().get("a"), Options())
    assert launch.prompt.startswith("Since 2001-09-0") and launch.prompt.count("{") == 2
    assert launch.prompt.endswith("load_skill: review.") and "email" in launch.warnings[0]


async def begin(chat, name, **changes):
    launch = await chat.do(chat.request(PrepareWorkflow(name, Options())))
    await chat.do(chat.request(RunWorkflow(replace(launch, **changes))))


async def test_a_run_and_its_policy_last_until_the_lead_has_heard_its_subagents(start, server, home, project, write):
    write(project / "private.txt", "hunter2")
    save_workflow("team", "autoApprove: true", "Read @private.txt", within=home.settings / "workflows")
    server.respond = cast([spawn("a"), "Under way.", "All done."], a=[slow := held()])
    chat, runs = await start(), History(home, project, "team").runs
    await begin(chat, "team")
    await until(lambda: chat.state("a") and chat.view.lead.state.ended)
    assert (runs()[0].result, chat.view.status.policy) == ("running", "high-risk")
    with pytest.raises(BandstandError, match="still going"):
        await begin(await start(), "team")
    slow.hold.set()
    await until(lambda: chat.view.status.policy == "low-risk")
    assert (runs()[0].result, runs()[0].cost) == ("done", pytest.approx(chat.view.cost))
    assert len(server.requests) == 4 and not server.requests[0].says("hunter2")


async def test_the_time_limit_stops_a_goal_and_its_subagents(start, server, home, project):
    save_workflow("slow", "until: exit 1", within=home.settings / "workflows")
    server.respond = cast([spawn("a"), "Under way."], a=[held()])
    chat = await start()
    await begin(chat, "slow", limit_ms=400)
    await until(lambda: History(home, project, "slow").runs()[0].result == "cut off")
    await asyncio.wait_for(chat.idle(), 60)
    assert (chat.view.lead.state, chat.view.lead.facts.goal["state"]) == ("cut off", "paused")


@pytest.fixture
def building(start, server, home, project):
    """A run whose lead has ended its turn, while its command waits for the file `go`."""

    async def building(**changes):
        save_workflow("build", "autoApprove: true", within=home.settings / "workflows")
        server.script(sh("until test -e go; do sleep 0.02; done", background=True), "Building.", "Built.")
        chat = await start()
        await begin(chat, "build", **changes)
        workflows = chat.engine.feature(feature.Workflows)
        await until(lambda: not workflows._going or workflows._going.is_unfinished)
        return chat, lambda: History(home, project, "build").runs()[0]

    return building


async def test_a_run_lasts_until_the_lead_has_heard_its_background_command(building, server, project):
    chat, run = await building()
    (project / "go").touch()
    await until(lambda: run().result == "done" and len(server.requests) == 3)
    await chat.idle()
    assert run().cost == pytest.approx(chat.view.cost)


async def test_a_met_goal_ends_the_run_although_a_server_runs_on(building):
    chat, run = await building(until="true")
    assert (run().result, len(chat.view.status.background)) == ("done", 1)


async def test_the_time_limit_stops_a_background_command(building):
    chat, run = await building(limit_ms=400)
    await until(lambda: run().result != "running")
    assert run().result == "cut off"
    await until(lambda: not chat.view.status.background)


async def test_a_run_whose_conversation_ends_under_its_command_is_cut_short(building):
    chat, run = await building()
    await chat.__aexit__(None, None, None)
    assert run().result == "cut short"


@pytest.mark.parametrize("ended_by", ["the bound", "a message"])
async def test_a_server_does_not_keep_a_run_or_its_policy_for_ever(building, monkeypatch, ended_by):
    if ended_by == "the bound":
        monkeypatch.setattr(feature, "LONGEST_WAIT_FOR_COMMANDS_SECONDS", 0.01)
    chat, run = await building()
    if ended_by == "a message":
        await chat.say("something else")
    await until(lambda: chat.view.status.policy == "low-risk")
    assert run().result == "done" and chat.view.status.background


def test_old_runs_are_dropped(home, project, monkeypatch):
    monkeypatch.setattr(history, "RUNS_KEPT", 2)
    runs = History(home, project, "a")
    for number in "12345":
        runs.begin(WorkflowRun(id=number, conversation=number))
        runs.end(WorkflowRun(id=number, result="done"))
    assert [(each.id, each.result) for each in runs.runs()] == [("3", "done"), ("4", "done"), ("5", "done")]


def test_what_this_release_stored_still_opens(home, project, write, catalogue):
    stored = History(home, project, "nightly")
    write(stored.path, (FIXTURE / "nightly.jsonl").read_bytes() + b'{"id": "torn')
    write(ProjectFile(home, project).path, (FIXTURE / "project.json").read_bytes())
    shutil.copytree(FIXTURE / "nightly", project / ".agents/workflows/nightly")
    assert [(each.result, each.scheduled, each.cost > 0) for each in stored.runs()] == [
        ("failed", False, False),
        ("done", True, True),
        ("skipped", True, False),
        ("cut short", True, False),
    ]
    schedule = Schedules(home, project).get("nightly")
    assert (schedule.cap, schedule.cap_in_files, catalogue().sources[0].notes) == (2, 2, ())
    write(stored.path, stored.path.read_bytes().replace(b'"version":1', b'"version":2'))
    with pytest.raises(StoreError, match="newer Bandstand"):
        stored.runs()
