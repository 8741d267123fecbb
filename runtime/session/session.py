"""An open conversation: the parts, joined. Everything here runs on the conversation's loop."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from bandstand.runtime import updates as up
from bandstand.runtime.agents.library import Library
from bandstand.runtime.approvals.paths import Boundary
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.approvals.rules import ProjectFile, Rule, RuleBook, rules_from
from bandstand.runtime.approvals.sandbox import Sandbox, why_no_sandbox
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home, short_path, workspace_of
from bandstand.runtime.base.secrets import environment_without_secrets
from bandstand.runtime.base.text import count, money
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.exceptions import BandstandError, NoModelError
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.budget import why_cap_may_slip
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.providers import providers_with_keys
from bandstand.runtime.options import Options, PolicyName
from bandstand.runtime.session.checkpointing import Checkpoints
from bandstand.runtime.session.choices import Choices, remembered, resumed
from bandstand.runtime.session.code import Code
from bandstand.runtime.session.extensions import load_extensions, set_up
from bandstand.runtime.session.feature import Feature
from bandstand.runtime.session.inspection import context_report
from bandstand.runtime.session.journal import Journal, Listener
from bandstand.runtime.session.mcp import Mcp
from bandstand.runtime.session.media import Media
from bandstand.runtime.session.notes import Notes
from bandstand.runtime.session.reloading import Reloading
from bandstand.runtime.session.resuming import restore
from bandstand.runtime.session.runs import Runs
from bandstand.runtime.session.spending import TreeBudget
from bandstand.runtime.session.toolbox import unknown_tool_names
from bandstand.runtime.session.turns import Turns
from bandstand.runtime.session.undo import Timeline
from bandstand.runtime.session.web import Web
from bandstand.runtime.settings import save_settings
from bandstand.runtime.store.checkpoints import CheckpointStore
from bandstand.runtime.store.log import ConversationLog
from bandstand.runtime.store.results import ResultStore
from bandstand.runtime.subagents.blackboard import Blackboard
from bandstand.runtime.subagents.team import Team
from bandstand.runtime.tools.context import Workbench

log = logging.getLogger(__name__)


class Session:
    def __init__(
        self,
        log: ConversationLog,
        saved: Sequence[up.Update],
        options: Options,
        folder: Path,
        listener: Listener,
        *,
        attended: bool,
        hooks: Sequence[Hook],
        llm: BaseLLM | None,
    ) -> None:
        self.home: Home = log.home
        self.workspace = workspace_of(folder)
        self.library = Library(self.home, self.workspace)
        facts = _lead_facts(saved)
        self.choices = Choices(self.library, resumed(facts.get("options"), options), llm)
        self.library.persona(self.choices.persona)
        self.hooks, self.closing = list(hooks), False
        self._warned: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

        self.timeline = Timeline(CheckpointStore(self.home, self.workspace), lambda: self.team.lead, self.publish)
        self.checkpoints = Checkpoints(self.timeline.store, self.publish)
        self.journal = Journal(log, listener)
        self.requests = Requests(self.publish, attended=attended)

        boundary = Boundary(self.workspace, self.home)
        self.project = ProjectFile(self.home, self.workspace)
        rules = RuleBook(self.project, lambda records: self.team.lead.note(rules=records))
        rules.by_scope["conversation"] = rules_from(facts.get("rules")) if log.header["folder"] == str(folder) else []
        self.policy = Policy(options.approval_policy or self.library.settings.approval_policy, boundary, rules)
        self._policy_in_settings = self.library.settings.approval_policy
        self.sandbox = Sandbox(boundary)

        bench = Workbench(up.LEAD, folder, boundary, ResultStore(log.folder / "results"), publish=self.publish)
        bench.sandbox = lambda: self.sandbox if self.policy.name == "workspace" and not why_no_sandbox() else None
        bench.environment = lambda: environment_without_secrets(self.library.settings.pass_env)
        self.team: Team = Team(bench, self.requests, lambda agent: self.runs.work(agent), 1)
        self.board = Blackboard(self.team)
        self.budget = TreeBudget(self.team, self.requests, lambda cap: self.choose(max_cost=cap))
        self.runs: Runs = Runs(self)
        self.turns = Turns(self)
        self.mcp = Mcp(self)
        self.code = Code(self)
        self.features: list[Feature] = [Web(self), self.code, Notes(self), Media(self), self.mcp, Reloading(self)]

        providers_with_keys(self.home)  # Finding a key also marks it as a secret to hide.
        for update in saved:
            self.timeline.observe(update)
        restore(self, [*saved, *self.journal.settle_lost_calls(saved)])
        if log.damaged:
            self.warn_once(
                f"Skipped {count(log.damaged, 'damaged record')} in {short_path(log.folder)}; the rest loaded."
            )
        self._apply_settings()

    async def start(self, hooks: Sequence[Hook], stack: AsyncExitStack) -> None:
        """Start what lasts as long as the conversation. Closing `stack` ends it."""
        own = [*await THREADS.run(load_extensions, self.library.settings, self.home), *hooks]
        set_up(own, stack)
        self.hooks += own
        stack.callback(self.journal.close)
        for feature in self.features:
            await feature.start(stack)
        stack.push_async_callback(self._close)
        if self.requests.attended:
            self.warm_up()

    def publish(self, update: up.Update) -> None:
        if update.saved:
            self.timeline.observe(update)
        self.journal.publish(update)

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.publish(up.Notice(up.LEAD, text, "warning", passing=True))

    def background(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        """Run something beside the agents. It ends with the conversation."""

        def finished(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error("Background work failed", exc_info=error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finished)
        return task

    def reload(self) -> None:
        """Take up edits to the settings, agents, personas and skills."""
        if changed := self.library.reload():
            names = ", ".join(short_path(path, self.home.settings) for path in changed[:4])
            self.publish(up.Notice(up.LEAD, f"Reloaded {names}{' and more' * (len(changed) > 4)}.", passing=True))
        self.choices.refresh()
        self._apply_settings()

    def save_settings(self, **changes: object) -> None:
        """Keep a choice made in the chat. It needs no notice that the file changed."""
        self.reload()
        save_settings(self.home, **changes)
        self.library.reload()
        self._apply_settings()

    def choose(self, **changes: Any) -> None:
        self.choices.choose(**changes)
        self._apply_settings()

    def set_policy(self, name: PolicyName) -> None:
        self.policy.name = name
        self._show_status()
        self.background(self.requests.release_allowed())

    def _apply_settings(self) -> None:
        settings, agent = self.library.settings, self.choices.agent
        self.team.resize(settings.max_live_subagents)
        self.sandbox.readable = settings.sandbox_read_paths
        self._apply_approval_settings()
        self.budget.limit_to(self.choices.max_cost)
        self.team.lead.note(options=remembered(self.choices.options) or None)
        warnings = [f"config.json: {warning}" for warning in settings.unknown_keys()]
        warnings += [f"The agent {agent.id}: {warning}" for warning in agent.unknown_keys()]
        for warning in (*self.library.problems.values(), *warnings, *unknown_tool_names(agent)):
            self.warn_once(warning)
        self._show_status()
        self._warn_if_cap_may_slip()

    def _warn_if_cap_may_slip(self) -> None:
        if self.budget.cost_budget is None:
            return
        with suppress(BandstandError):  # The first message will meet the same error, and show it.
            llm = self.choices.llm()
            if why := why_cap_may_slip(llm):
                self.warn_once(f"The cap of {money(self.budget.cost_budget)} may be passed with {llm.model}: {why}.")

    def _apply_approval_settings(self) -> None:
        settings, policy = self.library.settings, self.policy
        before = policy.name, policy.rules.by_scope["settings"]
        # Only an edit counts, so that a choice made in the chat lasts.
        if settings.approval_policy != self._policy_in_settings and not self.choices.options.approval_policy:
            policy.name = settings.approval_policy
        self._policy_in_settings = settings.approval_policy
        policy.rules.by_scope["settings"] = [Rule("command", each) for each in settings.auto_approved_commands]
        if before != (policy.name, policy.rules.by_scope["settings"]) and not self.turns.idle:
            self.background(self.requests.release_allowed())

    def _show_status(self) -> None:
        try:
            model = self.choices.model
        except NoModelError:
            model = None
        status = {
            "conversation": self.journal.log.id,
            "agent_name": self.choices.agent.title if self.choices.agent.id != "default" else "",
            "persona": self.choices.persona,
            "model": model,
            "reasoning": self.choices.reasoning,
            "policy": self.policy.name,
            "no_sandbox": why_no_sandbox() if self.policy.name == "workspace" else "",
            "cap": self.budget.cost_budget,
            "max_iterations": self.choices.max_iterations,
            "skills": {skill.name: skill.description for skill in self.runs.skills().values()},
        }
        self.publish(up.StatusChanged(up.LEAD, status))

    def warm_up(self) -> None:
        """Load the backend while the user is still typing, and show how full the window is."""
        self.background(self._warm_up())

    async def _warm_up(self) -> None:
        try:
            llm = self.choices.llm()
            await llm.prepare()
            if not self.team.lead.live:
                self.publish(up.ContextUsed(up.LEAD, context_report(self, self.team.lead).tokens, llm.info.window))
        except BandstandError:
            pass  # The first message will meet the same error, and show it.

    async def _close(self) -> None:
        self.closing = True
        await self.team.stop_all()
        await self.budget.close()
        await cancel_and_wait(self._tasks)
        await self.team.lead.bench.processes.close()
        await self.checkpoints.settled()
        await THREADS.run(self.sandbox.close)


def _lead_facts(saved: Sequence[up.Update]) -> dict[str, Any]:
    changes = (update for update in saved if isinstance(update, up.FactsChanged) and update.agent == up.LEAD)
    return {key: value for change in changes for key, value in change.facts.items()}
