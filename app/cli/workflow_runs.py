"""One run of a workflow from the command line: the flags of `run` over the file, and telling the user of its end."""

import os
import shlex
import sys
import time
from dataclasses import asdict, fields, replace
from typing import Any

import click

from bandstand.app.cli.options import current_folder
from bandstand.app.cli.run import DONE, WRONG_USAGE, Job, Outcome
from bandstand.app.cli.run_truth import declined_calls
from bandstand.app.cli.tables import echo_table
from bandstand.runtime.api.options import Options, PolicyName
from bandstand.runtime.api.unmerged import unmerged_work
from bandstand.runtime.base.home import Home, short_path, workspace_of
from bandstand.runtime.base.notify import send_notification
from bandstand.runtime.base.text import count, money, one_line, revealed
from bandstand.runtime.config.choices import Choices, overlaid
from bandstand.runtime.config.library import Library
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.workflows.catalogue import Catalogue
from bandstand.runtime.features.workflows.commands import BeginWorkflow, Launch
from bandstand.runtime.features.workflows.history import History, WorkflowRun
from bandstand.runtime.features.workflows.schedules import Schedules
from bandstand.runtime.features.workflows.workflow_file import Workflow, is_name
from bandstand.runtime.llm.messages import new_id

_OPTION_NAMES = [each.name for each in fields(Options)]
_ENDINGS = {"done": "is done", "failed": "failed", "stopped": "has stopped"}


def open_catalogue() -> Catalogue:
    return Catalogue(Library(Home.find(), workspace_of(current_folder())))


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def launch_with_flags(catalogue: Catalogue, workflow: Workflow, flags: dict[str, Any], cron: str = "") -> Launch:
    """A flag beats the file."""
    flags = given(flags)
    # What a flag replaces is taken out first, so that it need not be valid: the file may name an unknown agent.
    own = {name: flags[name] for name in ("agent", "max_cost", "max_iterations") if name in flags}
    silent: dict[str, Any] = dict.fromkeys(own)
    launch = catalogue.launch(replace(workflow, **silent), Options(**own), cron)
    options = overlaid(launch.options, {name: flags[name] for name in _OPTION_NAMES if name in flags})
    return replace(
        launch, options=options, until=flags.get("until", launch.until), limit_ms=flags.get("timeout", launch.limit_ms)
    )


def cap_in_files(catalogue: Catalogue, workflow: Workflow, flags: dict[str, Any]) -> float | None:
    """The cap that the workflow, its agent or the settings give, whatever --max-cost says."""
    launch = launch_with_flags(catalogue, workflow, {**flags, "max_cost": None})
    return Choices(catalogue.library, launch.options).max_cost


def obtain_trust(catalogue: Catalogue, workflow: Workflow, flags: dict[str, Any], *, scheduled: bool) -> None:
    """Ask, if there is a terminal to ask at. Raises unless the run may go ahead."""
    policy: PolicyName | None
    if scheduled:  # The file may change under a schedule, so it matters not who chose the policy.
        policy = flags.get("approval_policy") or workflow.policy or catalogue.library.settings.approval_policy
    else:
        policy = None if flags.get("approval_policy") else workflow.policy
    until = None if flags.get("until") else workflow.until
    if (
        (wanted := catalogue.wants(workflow, policy, until))
        and can_ask()
        and ask_for_trust(catalogue, workflow, wanted)
    ):
        catalogue.trust(workflow.name, workflow.digest)
    catalogue.require_trust(workflow, policy, until)


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def ask_for_trust(catalogue: Catalogue, workflow: Workflow, wanted: list[str]) -> bool:
    echo_table([fact for fact in catalogue.describe(workflow).facts if fact[0] != "Note"])
    click.echo(f"\n{revealed(workflow.prompt)}\n")
    for each in wanted:
        click.echo(f"It would {each}")
    try:
        return click.confirm("Trust it, until the file changes?", err=True)
    except click.Abort:
        raise KeyboardInterrupt from None


class WorkflowJob:
    """Gives `run` its work. The conversation records the run, and this adds what only the command line knows."""

    def __init__(self, name: str, *, scheduled: bool) -> None:
        self._name, self._scheduled = name, scheduled
        self._run_id = new_id()
        self._library: Library | None = None
        # A run that cannot start is recorded too, unless the user only mistyped a name.
        self._is_recorded = scheduled and is_name(name)

    def prepare(self, flags: dict[str, Any]) -> Job:
        catalogue = open_catalogue()
        library = self._library = catalogue.library
        workflow = catalogue.get(self._name)
        self._name, self._is_recorded = workflow.name, True
        schedule = Schedules(library.home, library.workspace).get(workflow.name) if self._scheduled else None
        if self._scheduled:
            again = f"Schedule it again with `bandstand workflow schedule {workflow.name}`."
            if not schedule:
                raise BandstandError(f"{workflow.name} has no saved schedule. {again}")
            if schedule.path != str(workflow.path):
                raise BandstandError(f"{short_path(workflow.path)} is not the file that was scheduled. {again}")
            os.environ.update(schedule.environment)
            flags = {
                **flags,
                **{name: value for name, value in schedule.flags.items() if name in flags},
                **given(flags),
            }
        obtain_trust(catalogue, workflow, flags, scheduled=self._scheduled)
        launch = launch_with_flags(catalogue, workflow, flags, schedule.cron if schedule else "")
        options = launch.options
        if schedule:
            caps = [schedule.cap, Choices(library, options).max_cost]
            # A saved --max-cost beats the files only as they were when it was given.
            if (edited := cap_in_files(catalogue, workflow, flags)) != schedule.cap_in_files:
                caps.append(edited)
            options = replace(options, max_cost=min(cap for cap in caps if cap is not None))
        # The conversation keeps the time, so that the history can say why the run ended.
        flags = {**flags, **given(asdict(options)), "until": launch.until, "timeout": None}
        begin = BeginWorkflow(workflow.name, self._run_id, self._scheduled, launch.limit_ms)
        return Job((launch.prompt,), flags, [begin], launch.warnings)

    def conclude(self, outcome: Outcome, *, detached: bool) -> list[str]:
        """Complete the record, and call the user. Returns what went wrong with that."""
        is_left_running = detached and outcome.status == DONE
        if not self._is_recorded or is_left_running or (outcome.status == WRONG_USAGE and not self._scheduled):
            return []
        try:
            history = History(Home.find(), workspace_of(current_folder()), self._name)
            *earlier, run = self._complete_record(history, outcome)
        except BandstandError as error:
            return [f"The run is missing from the workflow's history. {error}"]
        # One long run can cause many to be skipped, and one call about that is enough.
        is_repeat = run.result == "skipped" and earlier and earlier[-1].result == "skipped"
        if not self._library or not self._library.settings.notify or is_repeat:
            return []
        ending = _ENDINGS.get(run.result, f"was {run.result}")
        title = f"Bandstand: the workflow {self._name} in {history.project.name} {ending}"
        return send_notification(self._library.settings.notify, title, self._summary(run, outcome))

    def _complete_record(self, history: History, outcome: Outcome) -> list[WorkflowRun]:
        """Returns the runs up to this one."""
        runs = history.runs()
        if (at := next((at for at, run in enumerate(runs) if run.id == self._run_id), None)) is None:
            now, at = time.time(), len(runs)
            runs.append(
                WorkflowRun(id=self._run_id, scheduled=self._scheduled, started=now, ended=now, result="failed")
            )
        run = runs[at].updated(WorkflowRun(declined=len(declined_calls(outcome.updates))))
        if outcome.status != DONE and run.result in ("done", "failed"):  # As when --strict fails it.
            run = run.updated(WorkflowRun(result="failed", reason=one_line(outcome.error, 500)))
        history.add(run)
        return [*runs[:at], run]

    def _summary(self, run: WorkflowRun, outcome: Outcome) -> str:
        """It holds only counts, so it can be sent anywhere."""
        facts = ["cost unknown" if run.unpriced else f"{money(run.cost)} spent"]
        if outcome.has_goal and (goal := outcome.view.lead.facts.goal):
            facts.append(f"goal {goal['state']} after {count(goal['cycles'], 'cycle')}")
        if run.declined:
            facts.append(f"{count(run.declined, 'call')} declined")
        if unmerged := unmerged_work(outcome.view):
            facts.append(f"{count(len(unmerged), 'private copy', 'private copies')} to review")
        look = (
            f"--conversation {shlex.quote(run.conversation)}" if run.conversation else f"workflow history {self._name}"
        )
        return f"{', '.join(facts)}.\nSee it with: bandstand {look}"
