"""Keeping a conversation in line with its options and the user's files."""

from contextlib import suppress
from typing import Any

from bandstand.runtime.api.options import POLICY_NAMES, PolicyName, check_policy
from bandstand.runtime.api.state import Facts, Status
from bandstand.runtime.api.updates import LEAD, Notice, StatusChanged
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.approvals.rules import ProjectFile, Rule
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.open_files import open_file_limit, room_for_subagents
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.base.text import count, money
from bandstand.runtime.config.choices import Choices, remembered
from bandstand.runtime.config.settings import save_settings
from bandstand.runtime.engine.budget import TreeBudget
from bandstand.runtime.engine.feature_list import TOOLBOX
from bandstand.runtime.exceptions import BandstandError, ConfigError, NoModelError
from bandstand.runtime.hooks.budget import why_cap_may_slip
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.team import Team
from bandstand.runtime.workspace.sandbox import why_no_sandbox

FILES_NAMED = 4


class Configuration:
    """Passes every change of a choice or a setting on to the team, the budget, the policy and the status."""

    def __init__(
        self,
        choices: Choices,
        team: Team,
        budget: TreeBudget,
        policy: Policy,
        requests: Requests,
        notices: Notices,
        tasks: Tasks,
        project_file: ProjectFile,
        conversation_id: str,
    ) -> None:
        self.choices = choices
        self._library = choices.library
        self._team = team
        self._budget = budget
        self._policy = policy
        self._requests = requests
        self._notices = notices
        self._tasks = tasks
        self._project_file = project_file
        self._conversation_id = conversation_id
        self._policy_in_settings = self._library.settings.approval_policy
        self._is_opening = True
        budget.on_new_cap = self._take_new_cap

    def reload(self) -> None:
        """Take up edits to the settings, agents, personas and skills."""
        if changed := self._library.reload():
            names = ", ".join(short_path(path, self._library.home.settings) for path in changed[:FILES_NAMED])
            more = " and more" if len(changed) > FILES_NAMED else ""
            self._notices.publish(Notice(LEAD, f"Reloaded {names}{more}.", passing=True))
        self.choices.refresh()
        self.apply()

    def save_settings(self, **changes: object) -> None:
        """Keep a choice made in the chat. It needs no notice that the file changed."""
        self.reload()
        save_settings(self._library.home, **changes)
        self._library.reload()
        self.apply()

    def choose(self, **changes: Any) -> None:
        if changes.get("approval_policy") not in (None, self._policy.name):
            raise ConfigError(f"choose cannot change the policy: call set_policy with {', '.join(POLICY_NAMES)}.")
        if bool(changes.get("worktree", self.choices.options.worktree)) != bool(self.choices.options.worktree):
            raise ConfigError("choose cannot change worktree: it is fixed when a conversation opens.")
        self.choices.choose(**changes)
        self.apply()

    def set_policy(self, name: PolicyName, *, answers_waiting: bool = True) -> None:
        check_policy(name)
        if not answers_waiting:
            self._requests.keep_for_user()
        self._policy.name = name
        self._policy_changed()
        self._show_status()

    def set_check(self, command: str) -> None:
        """Keep the project's check. It takes the place of one that a flag gave."""
        self._project_file.update(check=command.strip())
        self.choose(check=None)

    def apply(self) -> None:
        settings, agent = self._library.settings, self.choices.agent
        self._resize_team(settings.max_live_subagents)
        for_commands = self._team.lead.workspace.settings
        for_commands.readable = settings.sandbox_read_paths
        for_commands.passed_variables = settings.pass_env
        for_commands.check_seconds = settings.check_timeout
        self._apply_approval_settings()
        self._budget.limit_to(self.choices.max_cost)
        self._team.lead.update_state(Facts(options=remembered(self.choices.options)))
        warnings = [f"config.json: {warning}" for warning in settings.unknown_keys()]
        warnings += [f"The agent {agent.id}: {warning}" for warning in agent.unknown_keys()]
        for warning in (*self._library.problems.values(), *warnings, *TOOLBOX.unknown_tool_names(agent)):
            self._notices.warn_once(warning)
        self._show_status()
        self._warn_if_cap_may_slip()

    def _resize_team(self, wanted: int) -> None:
        room = room_for_subagents(wanted)
        self._team.resize(room)
        if room < wanted:
            self._notices.warn_once(
                f"The limit of {open_file_limit()} open files (ulimit -n) leaves room for {count(room, 'subagent')} "
                "at a time, so the rest will queue."
            )

    def _take_new_cap(self, cap: float) -> None:
        self.choose(max_cost=cap)

    def _apply_approval_settings(self) -> None:
        settings, policy = self._library.settings, self._policy
        # The settings' policy applies only when it has been edited, so that a reload keeps one chosen in the chat.
        if settings.approval_policy != self._policy_in_settings and not self.choices.options.approval_policy:
            policy.name = settings.approval_policy
        self._policy_in_settings = settings.approval_policy
        policy.rules.by_scope["settings"] = [Rule("command", each) for each in settings.auto_approved_commands]
        self._policy_changed()

    def _policy_changed(self) -> None:
        lead, name = self._team.lead, self._policy.name
        if self._is_opening and lead.facts.last_policy not in ("", name):
            self._notices.warn_once(
                f"This conversation last used the {lead.facts.last_policy} policy, and now uses {name}. "
                "/approvals changes it."
            )
        self._is_opening = False
        lead.update_state(Facts(last_policy=name))
        lead.workspace.settings.policy = name
        if self._requests.any_waiting:
            self._tasks.start(self._requests.release_allowed())

    def _warn_if_cap_may_slip(self) -> None:
        if (cap := self._budget.cost_budget) is None:
            return
        with suppress(BandstandError):  # The first message will meet the same error, and show it.
            llm = self.choices.llm()
            if why := why_cap_may_slip(llm):
                self._notices.warn_once(f"The cap of {money(cap)} may be passed with {llm.model}: {why}.")

    def _show_status(self) -> None:
        choices = self.choices
        model = None
        with suppress(NoModelError):
            model = choices.model
        status = Status(
            conversation=self._conversation_id,
            agent_name=choices.agent.title if choices.agent.id != "default" else "",
            persona=choices.persona,
            model=model,
            reasoning=choices.reasoning,
            policy=self._policy.name,
            no_sandbox=why_no_sandbox() if self._policy.name == "workspace" else "",
            cap=self._budget.cost_budget,
            check=choices.options.check or str(self._project_file.read().get("check") or ""),
            max_iterations=choices.max_iterations,
            skills=choices.slash_commands,
        )
        self._notices.publish(StatusChanged(LEAD, dict(status)))
