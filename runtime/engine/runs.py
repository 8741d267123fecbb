"""Puts one run together: its model, prompt, tools and hooks."""

import json
from collections.abc import Sequence
from functools import partial

from bandstand.runtime.api.state import Facts
from bandstand.runtime.approvals.gate import Gate
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.base.home import short_path
from bandstand.runtime.config.instructions import find_instructions
from bandstand.runtime.config.prompt import SystemPrompt, system_prompt
from bandstand.runtime.core.loop import Run
from bandstand.runtime.engine.budget import TreeBudget
from bandstand.runtime.engine.compacting import AgentCompaction, CompactNow
from bandstand.runtime.engine.journal import Journal
from bandstand.runtime.engine.last_calls import AnnouncedLimit
from bandstand.runtime.engine.repetition import RepetitionGuard
from bandstand.runtime.engine.reporting import AgentAccounting, Reporter
from bandstand.runtime.exceptions import BandstandError, EmptyAnswerError, OutputLimitError
from bandstand.runtime.features.feature import Feature, Services, Turn
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.budget import BudgetPool
from bandstand.runtime.hooks.limits import IterationLimit
from bandstand.runtime.llm.responses import LLMResponse
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.steering import Finishing, LastLook, Steering
from bandstand.runtime.tools.context import Invocation
from bandstand.runtime.tools.protocol import ToolCalls
from bandstand.runtime.workspace.checkpointing import Checkpointing


class Runs:
    """Does an agent's turn for the team, by building a `Run` of the one loop and reading its outcome."""

    def __init__(
        self, services: Services, features: Sequence[Feature], journal: Journal, budget: TreeBudget, policy: Policy
    ) -> None:
        self._team, self._equipment, self._choices = services.team, services.equipment, services.choices
        self._requests, self._notices, self._presence = services.requests, services.notices, services.presence
        self._features = features
        self._journal = journal
        self._budget = budget
        self._policy = policy
        # Those from the settings, the caller and enclosing `with` blocks.
        self.user_hooks: list[Hook] = []
        # The caps that parents have set on children, by the child's id.
        self._pools: dict[str, BudgetPool] = {}
        self._last_run_ids: dict[str, str] = {}
        self._team.work = self.work

    async def work(self, agent: Agent) -> str:
        """All that an agent does from its start to its end: one turn, unless a feature adds more."""
        turn: Turn = partial(self._turn, agent)
        for feature in self._features:
            turn = partial(feature.conduct, agent, turn)
        return await turn()

    async def _turn(self, agent: Agent) -> str:
        """One turn of one agent."""
        await self._team.ready(agent)  # A queued child costs nothing until its turn comes.
        for feature in self._features:
            await feature.before_run(agent)
        run = self._build(agent)
        value = await run.execute()
        if isinstance(run.protocol, ToolCalls):
            _require_answer(run.protocol.last_response, value)
            return value if isinstance(value, str) else json.dumps(value, default=repr)
        if agent.invocation:
            agent.invocation.value = value
        return value if isinstance(value, str) else repr(value)

    async def compact(self, agent: Agent, focus: str) -> str:
        """A run that compacts and does nothing else."""
        compaction = AgentCompaction(self._team, agent, self._features, keep_recent=2)
        return str(await self._build(agent, [CompactNow(compaction, agent, focus)]).execute())

    def renew_cap(self, agent: Agent) -> None:
        """A child that the user continues gets its own cap afresh. The conversation's still holds."""
        if agent.spec and agent.spec.max_cost is not None:
            self._pools[agent.id] = BudgetPool(cost_budget=agent.spec.max_cost)

    def prompt(self, agent: Agent) -> SystemPrompt:
        names, other_tools = self._equipment.tool_names(agent), self._choices.library.settings.read_other_tools
        instructions = find_instructions(agent.bench.boundary.in_project(agent.bench.folder), other_tools=other_tools)
        for file in instructions:
            if file.cut or file.skipped:
                why = f"was skipped: {file.skipped}" if file.skipped else "is over 32 KB, so only its start was loaded"
                self._notices.warn_once(f"{short_path(file.path)} {why}.")
        return system_prompt(
            persona=self._equipment.persona(agent),
            # The advice is about tool calls, which an agent that writes code does not make.
            tools=[] if agent.facts.writes_code else names,
            instructions=instructions,
            more={title: text for each in self._features for title, text in each.prompt_parts(agent, names).items()},
            child=agent.spec,
            can_ask=self._presence.can_answer,
            children_outlive_turn=self._presence.children_outlive_turn,
        )

    def _build(self, agent: Agent, extra: Sequence[Hook] = ()) -> Run:
        equipment, given = self._equipment, agent.invocation or Invocation()
        llm = equipment.llm(agent)
        if agent.spec:
            agent.update_state(Facts(model="" if llm.model == agent.spec.model else llm.model))
        task = next((each["content"] for each in reversed(agent.history.messages) if each["role"] == "user"), "")
        run = agent.run = Run(
            ev.Config(llm),
            ToolCalls(partial(equipment.tools, agent), agent.bench, partial(equipment.offered, agent)),
            [*self._hooks(agent), *given.hooks, *extra],
            history=agent.history,
            system=str(self.prompt(agent)),
            inputs={"task": task, **given.inputs},
            name=self._name(agent),
            depth=agent.depth + 1,
            parent_invoke_id=self._last_run_ids.get(agent.parent.id) if agent.parent else None,
        )
        for feature in self._features:
            feature.adjust(agent, run)
        self._last_run_ids[agent.id] = run.invoke_id
        return run

    def _name(self, agent: Agent) -> str:
        return agent.name if agent.parent else self._choices.agent.id

    def _hooks(self, agent: Agent) -> list[Hook]:
        """Hooks see each event in this order."""
        team, journal = self._team, self._journal
        limit = (
            AnnouncedLimit(agent.spec.max_iterations) if agent.spec else IterationLimit(self._choices.max_iterations)
        )
        cautions = [partial(feature.caution, agent) for feature in self._features]
        return [
            Steering(team, agent),
            RepetitionGuard(agent.id, self._requests),
            AgentCompaction(team, agent, self._features),
            limit,
            *self.user_hooks,
            *(hook for feature in self._features for hook in feature.hooks(agent)),
            self._budget,
            *self._own_pools(agent),
            Gate(agent.id, lambda: agent.workspace, self._policy, self._requests, cautions),
            LastLook(team, agent),
            Checkpointing(lambda: agent.workspace.recorder, agent.id, partial(agent.bench.processes.stopped, agent.id)),
            Finishing(team, agent, limit, outlived=self._presence.children_outlive_turn and not agent.parent),
            AgentAccounting(agent, journal, self._name(agent)),
            Reporter(team, agent, journal),
        ]

    def _own_pools(self, agent: Agent) -> list[BudgetPool]:
        """The caps that parents set on this child and its ancestors, outermost first."""
        pools = []
        for each in reversed(list(agent.lineage())):
            if each.spec and each.spec.max_cost is not None:
                if each.id not in self._pools:
                    self._pools[each.id] = BudgetPool(cost_budget=each.spec.max_cost)
                    self._pools[each.id].cost = sum(member.total.cost for member in each.subtree())
                pools.append(self._pools[each.id])
        return pools


def _require_answer(last: LLMResponse, value: object) -> None:
    if last.finish_reason == "length":
        raise OutputLimitError("The answer was cut off at the model's output limit.")
    if last.finish_reason == "content_filter":
        because = f" ({last.stop_detail.rstrip('.')})" if last.stop_detail else ""
        raise BandstandError(
            f"The provider's content filter ended the answer{because}: reword the request, or use another model."
        )
    if not str(value or "").strip():
        raise EmptyAnswerError("The model gave an empty answer.")
