"""The workflows of a project: where they are, which the user trusts, and what a run of each is given."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from bandstand.runtime.api.options import Options, PolicyName
from bandstand.runtime.approvals.rules import ProjectFile
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import count, money, revealed, suggestion
from bandstand.runtime.config.choices import Choices, overlaid
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.sources import JAZZ, Place, Source
from bandstand.runtime.exceptions import BandstandError, ConfigError
from bandstand.runtime.features.workflows.commands import Launch, WorkflowInfo
from bandstand.runtime.features.workflows.history import History
from bandstand.runtime.features.workflows.workflow_file import Workflow, load_workflow

_NEEDS_TRUST: tuple[PolicyName, ...] = ("workspace", "high-risk")
_PLACEHOLDER = re.compile(r"\{(schedule\.(?:label|cron|lastRunAt)|run\.startedAt)\}")


class Catalogue:
    """Reads every workflow's file as it stands when this is made."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._project_file = ProjectFile(library.home, library.workspace)
        # By their names, with the case folded.
        self.workflows: dict[str, Workflow] = {}
        self.sources: list[Source] = []
        # The file that holds each name. A broken one keeps its name, so that no other runs in its place.
        self._holders: dict[str, Source] = {}
        for place in self._places():
            for path in sorted(place.folder.glob("*/*")):
                if path.name.lower() == "workflow.md":
                    self._add(path, place)

    def _places(self) -> list[Place]:
        """The first to offer a name wins. `workflows/` is where Jazz keeps a project's."""
        root, user = self.library.workspace, Path.home()
        project = None if root == user.resolve() else root  # In the home folder, the files are the user's own.
        places = [
            Place(root / ".agents/workflows", "", project),
            Place(root / "workflows", JAZZ, project),
            Place(self.library.home.settings / "workflows"),
            Place(user / ".jazz/workflows", JAZZ),
        ]
        return [place for place in places if self.library.settings.read_other_tools or not place.tool]

    def _add(self, path: Path, place: Place) -> None:
        workflow = None
        try:
            workflow = load_workflow(path, place)
            source = Source("workflow", workflow.name, path, place.tool, notes=self._notes(workflow))
        except ConfigError as error:
            source = Source("workflow", path.parent.name, path, place.tool, skipped=str(error))
        holder = self._holders.setdefault(source.name.casefold(), source)
        if holder is source:
            if workflow:
                self.workflows[source.name.casefold()] = workflow
        elif os.path.realpath(holder.path) == os.path.realpath(path):
            return
        else:
            source = replace(source, skipped=f"it is hidden by {short_path(holder.path, self.library.workspace)}")
        self.sources.append(source)

    def _notes(self, workflow: Workflow) -> tuple[str, ...]:
        if self.wants(workflow, workflow.policy, workflow.until):
            return (*workflow.notes, f"not trusted: review it with `bandstand workflow trust {workflow.name}`")
        return workflow.notes

    def get(self, name: str) -> Workflow:
        if workflow := self.workflows.get(name.casefold()):
            return workflow
        if broken := self._holders.get(name.casefold()):
            raise ConfigError(broken.skipped)
        hint = suggestion(name, [each.name for each in self._holders.values()])
        if not hint and not self.library.settings.read_other_tools:
            hint = " With readOtherTools off, workflows/ and ~/.jazz/workflows/ are not read."
        raise BandstandError(f'There is no workflow "{name}".{hint or " `bandstand workflow list` shows them."}')

    def history(self, name: str) -> History:
        return History(self.library.home, self.library.workspace, name)

    def wants(self, workflow: Workflow, policy: PolicyName | None, until: str | None) -> list[str]:
        """What a run with this policy and check would do that the user has not trusted a project's file with."""
        is_above_users = policy == "low-risk" and self.library.settings.approval_policy == "read-only"
        wanted = [f"act under the {policy} policy"] if policy in _NEEDS_TRUST or is_above_users else []
        wanted += [f"run this check without asking: {revealed(until)}"] if until else []
        if not wanted or not workflow.place.project:
            return []
        return [] if self._trusted().get(workflow.name) == workflow.digest else wanted

    def trust(self, name: str, digest: str | None) -> None:
        """Trust one version of a workflow or, with None, no version."""
        others = {key: value for key, value in self._trusted().items() if key != name}
        self._project_file.update(trustedWorkflows=others | ({name: digest} if digest else {}))

    def _trusted(self) -> dict[str, str]:
        trusted = self._project_file.read().get("trustedWorkflows")
        return trusted if isinstance(trusted, dict) else {}

    def require_trust(self, workflow: Workflow, policy: PolicyName | None, until: str | None) -> None:
        if wanted := self.wants(workflow, policy, until):
            changed = "has changed since you trusted it" if workflow.name in self._trusted() else "is not trusted"
            raise BandstandError(
                f"The project's workflow {workflow.name} {changed}. Review it with `bandstand workflow trust "
                f"{workflow.name}`. It would {', and '.join(wanted)}"
            )

    def launch(self, workflow: Workflow, base: Options, cron: str = "") -> Launch:
        """What the file says, over `base`. `cron` is the schedule that starts the run, if one does."""
        stated = {
            "agent": workflow.agent,
            "approval_policy": workflow.policy,
            "max_cost": workflow.max_cost,
            "max_iterations": workflow.max_iterations,
            "worktree": workflow.worktree,
        }
        options = overlaid(base, {name: value for name, value in stated.items() if value is not None})
        warnings = [f"{workflow.name}: {note}" for note in workflow.notes]
        if workflow.place.project:
            options = self._within_users_limits(options, base, warnings)
        prompt = self._filled(workflow, cron)
        offered = [name for name, skill in Choices(self.library, options).skills.items() if skill.for_model]
        if skills := [name for name in workflow.skills if name in offered]:
            prompt += f"\n\nBefore you start, load these skills with load_skill: {', '.join(skills)}."
        if missing := [name for name in workflow.skills if name not in offered]:
            warnings.append(f"{workflow.name} goes without skills that its agent lacks: {', '.join(missing)}.")
        return Launch(workflow.name, prompt, options, base, workflow.until, workflow.max_duration_ms, warnings)

    def _within_users_limits(self, options: Options, base: Options, warnings: list[str]) -> Options:
        """The limits of the user's usual agent hold, and so do those of the agent that the file names."""
        wanted = Choices(self.library, options)
        users = [Choices(self.library, each) for each in (base, replace(base, agent=options.agent))]
        cap = min((each.max_cost for each in users if each.max_cost is not None), default=None)
        if cap is not None and (wanted.max_cost is None or wanted.max_cost > cap):
            options = replace(options, max_cost=cap)
            warnings.append(f"A project's file cannot raise your cap, so {money(cap)} holds. --max-cost can.")
        # The built-in number of calls is no choice of the user's, so a file may raise it.
        is_set = base.max_iterations or "max_iterations" in self.library.settings.model_fields_set
        calls = min((each.max_iterations for each in users if is_set or each.agent.config.max_iterations), default=None)
        if calls and wanted.max_iterations > calls:
            options = replace(options, max_iterations=calls)
            warnings.append(
                f"A project's file cannot raise your limit of calls, so {calls} holds. --max-iterations can."
            )
        return replace(options, worktree=True) if base.worktree else options

    def _filled(self, workflow: Workflow, cron: str) -> str:
        # A prompt that covers "all since the last run" must also cover the time of a run that failed.
        done = [run.started for run in self.history(workflow.name).runs() if run.result == "done"]
        values = {
            "schedule.label": "default" if cron else "manual",
            "schedule.cron": cron or workflow.schedule or "",
            "schedule.lastRunAt": _stamp(datetime.fromtimestamp(done[-1])) if done else "never",
            "run.startedAt": _stamp(datetime.now()),
        }
        return _PLACEHOLDER.sub(lambda found: values[found[1]], workflow.prompt)

    def describe(self, workflow: Workflow) -> WorkflowInfo:
        runs = self.history(workflow.name).runs()
        return WorkflowInfo(
            name=workflow.name,
            description=workflow.description,
            prompt=workflow.prompt,
            facts=[(title, revealed(text)) for title, text in self._facts(workflow) if text],
            last_run=next((run.in_brief for run in reversed(runs) if run.result != "skipped"), ""),
            wants=self.wants(workflow, workflow.policy, workflow.until),
            digest=workflow.digest,
        )

    def _facts(self, workflow: Workflow) -> Iterator[tuple[str, str | None]]:
        limits = [
            "" if workflow.max_cost is None else money(workflow.max_cost),
            count(workflow.max_iterations, "model call") + " a turn" if workflow.max_iterations else "",
            duration(workflow.max_duration_ms / 1000) if workflow.max_duration_ms else "",
        ]
        yield "File", short_path(workflow.path, self.library.workspace)
        yield "Policy", workflow.policy
        yield "Until", workflow.until
        yield "Limits", ", ".join(filter(None, limits))
        yield "Schedule", workflow.schedule
        yield "Agent", workflow.agent
        yield "Skills", ", ".join(workflow.skills)
        yield "Works in", "a private copy" if workflow.worktree else ""
        yield from (("Note", note) for note in self._notes(workflow))


def workflow_sources(library: Library, folder: Path) -> list[Source]:
    return Catalogue(library).sources


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s".removesuffix(" 0 s") if minutes else f"{round(seconds, 1):g} s"


def _stamp(moment: datetime) -> str:
    return moment.astimezone().isoformat(timespec="seconds")
