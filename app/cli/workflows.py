"""`bandstand workflow`: saved jobs, by hand or on a schedule."""

import json
import math
import os
import shlex
import sys
import sysconfig
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from bandstand.app.cli import run as running
from bandstand.app.cli.options import current_folder
from bandstand.app.cli.tables import echo_table, warn
from bandstand.app.cli.workflow_runs import (
    WorkflowJob,
    ask_for_trust,
    can_ask,
    cap_in_files,
    given,
    launch_with_flags,
    obtain_trust,
    open_catalogue,
)
from bandstand.runtime.base.home import Home, folder_key, short_path, workspace_of
from bandstand.runtime.base.text import count, money, one_line, printable, revealed
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.engine.survey import fate
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.workflows.catalogue import Catalogue, duration
from bandstand.runtime.features.workflows.commands import HOW_TO_ADD
from bandstand.runtime.features.workflows.crontab_lines import CronLine, NoCrontabError, our_lines
from bandstand.runtime.features.workflows.history import History, WorkflowRun
from bandstand.runtime.features.workflows.schedules import (
    Schedule,
    Schedules,
    environment_to_keep,
    what_cron_will_lack,
)
from bandstand.runtime.features.workflows.timetable import five_fields, next_time
from bandstand.runtime.features.workflows.workflow_file import Workflow

_RUN_FLAGS = [each for each in running.run.params if isinstance(each, click.Option)]
# These concern one conversation, or whoever is watching it.
_NOT_SCHEDULED = ("conversation", "latest", "as_json", "events", "trace", "detach")


@click.group()
def workflow() -> None:
    """Run saved jobs, by hand or on a schedule. Each is a file, such as .agents/workflows/NAME/WORKFLOW.md."""


@workflow.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def list_workflows(as_json: bool) -> None:
    """List the workflows of this project and your own, with their schedules and last runs."""
    catalogue = open_catalogue()
    lines = _cron_lines(catalogue)
    rows, objects = [], []
    for key, each in catalogue.workflows.items():
        info, line = catalogue.describe(each), lines.pop(key, None)
        description = f"(not trusted) {each.description}" if info.wants else each.description
        rows.append((each.name, _times(line) if line else "no", info.last_run or "never", one_line(description, 60)))
        objects.append(
            {
                "name": each.name,
                "description": each.description,
                "path": str(each.path),
                "schedule": each.schedule,
                "scheduled": bool(line and line.enabled),
                "needsTrust": bool(info.wants),
            }
        )
    if as_json:
        click.echo(json.dumps(objects))
    elif rows:
        echo_table([("NAME", "SCHEDULED", "LAST RUN", "DESCRIPTION"), *rows])
    else:
        click.echo(f"There are no workflows. {HOW_TO_ADD}")
    for source in catalogue.sources:
        if source.skipped:
            warn(fate(source, catalogue.library.workspace))
    for line in lines.values():
        warn(f"{line.name} is scheduled, and has no usable file. See: bandstand workflow unschedule {line.name}")


def _cron_lines(catalogue: Catalogue) -> dict[str, CronLine]:
    key = folder_key(catalogue.library.workspace)
    try:
        return {line.name.casefold(): line for line in our_lines() if line.project_key == key}
    except BandstandError as error:
        if not isinstance(error, NoCrontabError):
            warn(str(error))
        return {}


def _times(line: CronLine) -> str:
    return line.times if line.enabled else "no: its line is a comment"


@workflow.command()
@click.argument("name")
def show(name: str) -> None:
    """Show a workflow's settings and its prompt."""
    catalogue = open_catalogue()
    found = catalogue.get(name)
    info = catalogue.describe(found)
    facts = [("Name", info.name), ("Description", info.description), *info.facts]
    echo_table([*facts, *_schedule_facts(catalogue, found), ("Last run", info.last_run or "never")])
    click.echo(f"\n{revealed(info.prompt)}")


def _schedule_facts(catalogue: Catalogue, found: Workflow) -> list[tuple[str, str]]:
    if not (line := _cron_lines(catalogue).get(found.name.casefold())):
        return [("Scheduled", "no")]
    facts = [("Scheduled", _times(line))]
    if line.enabled:
        with suppress(ValueError):  # The user may have edited the line, as to @reboot.
            facts.append(("Next run", f"{next_time(five_fields(line.times)):%Y-%m-%d %H:%M}"))
    if saved := Schedules(catalogue.library.home, catalogue.library.workspace).get(found.name):
        flags = {each.opts[-1]: saved.flags[each.name] for each in _RUN_FLAGS if each.name in saved.flags}
        words = [flag if value is True else f"{flag} {shlex.quote(str(value))}" for flag, value in flags.items()]
        facts.append(("Scheduled with", ", ".join([f"at most {money(saved.cap)} a run", *words])))
        if found.schedule not in (None, saved.cron):
            facts.append(("Note", f"the file's schedule applies after: bandstand workflow schedule {found.name}"))
    return [*facts, ("Warnings go to", short_path(catalogue.history(found.name).log))]


@workflow.command("run", cls=type(running.run), params=list(_RUN_FLAGS))
@click.argument("name")
@click.option("--scheduled", is_flag=True, help="Run as cron does, with what `schedule` saved.")
def run_workflow(name: str, scheduled: bool, **flags: Any) -> None:
    """Run a workflow as `bandstand run` would. A flag beats the file, and piped input is appended to the prompt."""
    job = WorkflowJob(name, scheduled=scheduled)
    outcome = running.carry_out(flags, job.prepare)
    for problem in job.conclude(outcome, detached=flags["detach"]):
        running.Report(flags["events"]).say(problem)
    sys.exit(outcome.status)


@workflow.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--revoke", is_flag=True, help="Take the trust back.")
def trust(name: str, yes: bool, revoke: bool) -> None:
    """Review a project's workflow, and allow its policy and its check until the file changes."""
    catalogue = open_catalogue()
    found = catalogue.get(name)
    if not found.place.project:
        click.echo(f"{found.name} is your own, and needs no trust.")
        return
    if not (yes or revoke or can_ask()):
        raise click.UsageError(f"Read it with `bandstand workflow show {found.name}`, and add --yes to trust it.")
    wanted = catalogue.wants(found, found.policy, found.until)
    trusted = not revoke and (yes or ask_for_trust(catalogue, found, wanted))
    catalogue.trust(found.name, found.digest if trusted else None)
    click.echo(f"{found.name} is trusted, until its file changes." if trusted else f"{found.name} is not trusted.")


@workflow.command(params=[each for each in _RUN_FLAGS if each.name not in _NOT_SCHEDULED])
@click.argument("name")
@click.option("--cron", metavar="FIELDS", help='When, in the place of the file\'s schedule, such as "30 6 * * 1-5".')
def schedule(name: str, cron: str | None, **flags: Any) -> None:
    """Have cron run a workflow in this folder, with these flags. It needs a cap."""
    catalogue = open_catalogue()
    library, found = catalogue.library, catalogue.get(name)
    try:
        cron = found.schedule if cron is None else five_fields(cron)
    except ValueError as error:
        raise click.UsageError(f"--cron: {error}") from None
    if not cron:
        raise BandstandError(f'{found.name} has no schedule. Add one to its file, or give --cron "30 6 * * 1-5".')
    launch = launch_with_flags(catalogue, found, flags, cron)
    running.check_goal_flags(
        launch.until, flags["max_cycles"], plan=bool(flags["plan"]), partial_merges=flags["partial_merges"]
    )
    choices = Choices(library, launch.options)
    if (cap := choices.max_cost) is None or not 0 < cap < math.inf:
        raise BandstandError(f"A schedule needs a cap above $0. Add maxCostUSD to {found.name}, or give --max-cost.")
    warnings = [*launch.warnings, *what_cron_will_lack(choices)]
    obtain_trust(catalogue, found, flags, scheduled=True)
    saved = Schedule(
        cron=cron,
        path=str(found.path),
        cap=cap,
        cap_in_files=cap_in_files(catalogue, found, flags),
        flags=given(flags),
        environment=environment_to_keep(),
    )
    Schedules(library.home, library.workspace).add(found.name, saved, _this_program(), current_folder())
    click.echo(f'{found.name} is scheduled for "{cron}", at most {money(cap)} a run.')
    click.echo(f"The next run is at {next_time(cron):%Y-%m-%d %H:%M}, in {printable(short_path(current_folder()))}.")
    for warning in warnings:
        warn(warning)


def _this_program() -> Path:
    """Its whole path, since cron has a PATH of its own. A link is kept, because an upgrade may move its target."""
    for path in (Path(sys.argv[0]).absolute(), Path(sysconfig.get_path("scripts"), "bandstand")):
        if path.name == "bandstand" and path.is_file() and os.access(path, os.X_OK):
            return path
    raise BandstandError("Cron needs the program `bandstand`, which was not found. Install it, and run that.")


@workflow.command()
@click.argument("name")
@click.option("--project", type=click.Path(path_type=Path), help="The project's root, if it has moved or is gone.")
def unschedule(name: str, project: Path | None) -> None:
    """Take a workflow's line out of your crontab. A run that has begun goes on."""
    root = project.resolve() if project else workspace_of(current_folder())
    if Schedules(Home.find(), root).remove(name):
        click.echo(printable(f"{name} is no longer scheduled."))
        return
    elsewhere = any(line.name.casefold() == name.casefold() for line in our_lines())
    hint = " It is in another project: `crontab -l` shows which, and --project names it." if elsewhere else ""
    raise BandstandError(f"{name} is not scheduled in {short_path(root)}.{hint}")


@workflow.command()
@click.argument("name", required=False)
@click.option("--all", "everywhere", is_flag=True, help="Include every project.")
@click.option("--limit", type=click.IntRange(min=1), default=30, metavar="N", help="How many runs; 30 by default.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def history(name: str | None, everywhere: bool, limit: int, as_json: bool) -> None:
    """Show the latest runs of one workflow or of all, with the result and the cost of each."""
    histories = History.all_in(Home.find(), None if everywhere else workspace_of(current_folder()))
    wanted = [each for each in histories if not name or each.name.casefold() == name.casefold()]
    if name and not wanted:
        open_catalogue().get(name)  # A mistyped name gets its hint.
    runs = sorted(((each, run) for each in wanted for run in each.runs()), key=lambda pair: -pair[1].started)
    if as_json:
        click.echo(json.dumps([_as_object(*pair) for pair in runs[:limit]]))
    elif not runs:
        click.echo("Nothing has run yet.")
    else:
        titles = ("STARTED", "WORKFLOW", "BY", "RESULT", "COST", "TOOK", "CONVERSATION", "NOTE")
        echo_table([titles, *(_as_row(*pair, everywhere) for pair in runs[:limit])], right=(4, 5))
        if len(runs) > limit:
            click.echo(f"--limit {len(runs)} shows them all.")


def _as_row(source: History, run: WorkflowRun, with_project: bool) -> tuple[str, ...]:
    declined = f"{count(run.declined, 'call')} declined." if run.declined else ""
    unmerged = source.unmerged(run) if run.ended else 0
    waiting = f"{count(unmerged, 'private copy', 'private copies')} to review." if unmerged else ""
    return (
        run.when,
        f"{source.name} in {short_path(source.project)}" if with_project else source.name,
        "cron" if run.scheduled else "hand",
        run.result,
        money(run.known_cost),
        duration(run.ended - run.started) if run.ended > run.started else "",
        run.conversation,
        one_line(f"{waiting} {declined} {run.reason}", 160),
    )


def _as_object(source: History, run: WorkflowRun) -> dict[str, Any]:
    def stamp(moment: float) -> str | None:
        return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds") if moment else None

    return {
        "workflow": source.name,
        "folder": str(source.project),
        "scheduled": run.scheduled,
        "startedAt": stamp(run.started),
        "endedAt": stamp(run.ended),
        "result": run.result,
        "reason": run.reason,
        "costUSD": run.known_cost,
        "conversationId": run.conversation or None,
        "unmerged": source.unmerged(run),
    }
