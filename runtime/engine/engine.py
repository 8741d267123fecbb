"""An open conversation: its parts, joined. Everything here runs on the conversation's loop."""

import inspect
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.command import Command, Reply, handlers_of
from bandstand.runtime.api.options import Options
from bandstand.runtime.api.state import Facts
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.approvals.rules import ProjectFile, RuleBook, rules_from
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import short_path, workspace_of
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.base.text import count
from bandstand.runtime.config.choices import Choices, resumed
from bandstand.runtime.config.extensions import load_extensions, set_up
from bandstand.runtime.config.library import Library
from bandstand.runtime.engine.budget import TreeBudget
from bandstand.runtime.engine.composing import Composing
from bandstand.runtime.engine.configuration import Configuration
from bandstand.runtime.engine.feature_list import FEATURES, TOOLBOX
from bandstand.runtime.engine.handlers.approvals import ApprovalHandlers
from bandstand.runtime.engine.handlers.changes import ChangeHandlers
from bandstand.runtime.engine.handlers.choices import ChoiceHandlers
from bandstand.runtime.engine.handlers.conversations import ConversationHandlers
from bandstand.runtime.engine.handlers.library import LibraryHandlers
from bandstand.runtime.engine.handlers.models import ModelHandlers
from bandstand.runtime.engine.handlers.team import TeamHandlers
from bandstand.runtime.engine.handlers.turns import TurnHandlers
from bandstand.runtime.engine.inspection import Inspection
from bandstand.runtime.engine.journal import Journal, Listener
from bandstand.runtime.engine.resuming import restore
from bandstand.runtime.engine.runs import Runs
from bandstand.runtime.engine.timeline import Timeline
from bandstand.runtime.engine.turns import Turns
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.feature import Feature, Services
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.providers import providers_with_keys
from bandstand.runtime.store.log import ConversationLog
from bandstand.runtime.store.results import ResultStore
from bandstand.runtime.team.blackboard import Blackboard
from bandstand.runtime.team.copies import Copies
from bandstand.runtime.team.delegation import Delegation
from bandstand.runtime.team.equipment import Equipment, ModuleTools
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.presence import Presence
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools import files, retrieval, search, shell
from bandstand.runtime.tools.context import Workbench
from bandstand.runtime.workspace.private_copy import PrivateCopy
from bandstand.runtime.workspace.workspace import Workspace

F = TypeVar("F", bound=Feature)


class Engine:
    """Makes each part of a conversation from the parts before it, and passes each command to its handler.

    No part is given the engine itself, so the order in `__init__` is the order in which they depend on each other.
    """

    def __init__(
        self,
        log: ConversationLog,
        saved: Sequence[up.Update],
        *,
        options: Options,
        folder: Path,
        listener: Listener,
        presence: Presence,
        llm: BaseLLM | None,
    ) -> None:
        self.home = log.home
        self.presence = presence
        self.tasks = Tasks()
        root = workspace_of(folder)
        first_root = workspace_of(Path(str(log.header["folder"])))
        facts = _lead_facts(saved)
        self.library = Library(self.home, root)
        self.choices = Choices(self.library, resumed(facts.options, options), llm)
        self.library.persona(self.choices.persona)  # An unknown persona fails here, before anything starts.
        providers_with_keys(self.home)  # Finding a key also marks it as a secret to hide.

        self.journal = journal = Journal(log, listener)
        self.notices = Notices(journal.publish)
        self.requests = Requests(journal.publish, can_answer=presence.can_answer)
        self.workspace = Workspace(
            root,
            self.home,
            journal.publish,
            partial(self.notices.warn_once, passing=False),
            conversation=log.folder.name,
            first_root=first_root,
        )
        bench = Workbench(up.LEAD, folder, self.workspace, ResultStore(log.folder / "results"), publish=journal.publish)
        self.team = team = Team(bench, self.requests)
        if self.choices.options.worktree:
            team.lead.copy = PrivateCopy(self.workspace, up.LEAD)
        self.copies = Copies(team, self.notices)
        self.timeline = Timeline(team.lead.writes_in.changes)
        journal.keepers += [self.workspace.changes.observe, self.copies.observe, self.timeline.observe]
        self.board = Blackboard(team)
        self.equipment = Equipment(self.choices, TOOLBOX, self.notices)
        self.budget = TreeBudget(team, self.requests)

        project_file = ProjectFile(self.home, root)
        rules = RuleBook(project_file, lambda records: team.lead.update_state(Facts(rules=records)))
        if log.header["folder"] == str(folder):  # What was allowed in one folder says nothing of another.
            rules.by_scope["conversation"] = rules_from(facts.rules)
        policy_name = options.approval_policy or self.library.settings.approval_policy
        self.policy = Policy(policy_name, self.workspace.boundary, rules)
        self.configuration = Configuration(
            choices=self.choices,
            team=team,
            budget=self.budget,
            policy=self.policy,
            requests=self.requests,
            notices=self.notices,
            tasks=self.tasks,
            project_file=project_file,
            conversation_id=log.id,
        )

        services = Services(
            home=self.home,
            project_root=root,
            project_file=project_file,
            presence=presence,
            library=self.library,
            choices=self.choices,
            team=team,
            copies=self.copies,
            equipment=self.equipment,
            policy=self.policy,
            requests=self.requests,
            notices=self.notices,
            tasks=self.tasks,
            reload=self.configuration.reload,
            status=lambda: journal.view.status,
            request=self.handle,
        )
        self.features = [feature.create(services) for feature in FEATURES]
        built_in = ModuleTools(files, search, shell, retrieval)
        delegation = Delegation(team, self.library, self.equipment, self.copies)
        self.equipment.sources += [built_in, delegation, self.board, *self.features]

        self.runs = Runs(services, self.features, journal, self.budget, self.policy)
        self.inspection = Inspection(services, self.runs)
        self.turns = Turns(services, self.runs, self.budget)
        team.send = self.turns.send
        self.handlers = handlers_of(
            TurnHandlers(services, self.turns, self.runs, Composing(self.features, self.notices, presence)),
            TeamHandlers(team, self.runs),
            ApprovalHandlers(self.policy, self.configuration),
            ChangeHandlers(team, self.copies, self.timeline, self.inspection),
            ChoiceHandlers(team, self.configuration, self.inspection),
            ConversationHandlers(team, journal),
            LibraryHandlers(self.choices, self.configuration.reload),
            ModelHandlers(self.choices),
            *self.features,
        )

        restore([*saved, *journal.settle_lost_calls(saved)], team, journal, self.budget, self.board)
        if log.damaged:
            skipped = count(log.damaged, "damaged record")
            self.notices.warn_once(f"Skipped {skipped} in {short_path(log.folder)}; the rest loaded.")
        if first_root != root:
            self.notices.warn_once(
                f"This conversation began in {short_path(first_root)}. Its agents now work in {short_path(folder)}, "
                "and /diff and /undo cover only the changes made here."
            )
        self.configuration.apply()

    async def start(self, ambient: Sequence[Hook], given: Sequence[Hook], stack: AsyncExitStack) -> None:
        """Start what lasts as long as the conversation. Closing `stack` ends it."""
        own = [*await THREADS.run(load_extensions, self.library.settings, self.home), *given]
        set_up(own, stack)
        self.runs.user_hooks += [*ambient, *own]
        stack.callback(self.journal.close)
        for feature in self.features:
            await feature.start(stack)
        stack.push_async_callback(self._close)
        self.workspace.recorder.recover()
        await self.copies.start()
        self.inspection.warm_up()

    async def handle(self, command: Command[Reply]) -> Reply:
        if not (handler := self.handlers.get(type(command))):
            raise BandstandError(f"{type(command).__name__} is not a command of a conversation.")
        outcome = handler(command)
        reply: Reply = await outcome if inspect.isawaitable(outcome) else outcome
        return reply

    def feature(self, kind: type[F]) -> F:
        return next(feature for feature in self.features if isinstance(feature, kind))

    async def _close(self) -> None:
        self.turns.closing = True
        await self.team.stop_all()
        await self.budget.close()
        await self.tasks.close()
        await self.team.lead.bench.processes.close()
        await self.copies.close()
        await self.workspace.close()


def _lead_facts(saved: Sequence[up.Update]) -> Facts:
    changes = (update for update in saved if isinstance(update, up.FactsChanged) and update.agent == up.LEAD)
    return Facts.read({key: value for change in changes for key, value in change.facts.items()})
