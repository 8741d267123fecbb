"""Puts one run together: its model, prompt, tools and hooks."""

import json
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from bandstand.runtime.agents.instructions import find_instructions
from bandstand.runtime.agents.memory import Memory
from bandstand.runtime.agents.personas import Persona
from bandstand.runtime.agents.prompt import SystemPrompt, system_prompt, today
from bandstand.runtime.agents.skills import Skill, SkillTools
from bandstand.runtime.approvals.gate import Gate
from bandstand.runtime.base.home import short_path
from bandstand.runtime.core.loop import Run
from bandstand.runtime.exceptions import BandstandError, OutputLimitError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.budget import BudgetPool
from bandstand.runtime.hooks.limits import IterationLimit
from bandstand.runtime.llm.providers import provider_of
from bandstand.runtime.session import toolbox
from bandstand.runtime.session.context import AgentCompaction, NewDate
from bandstand.runtime.session.planning import Planning
from bandstand.runtime.session.repetition import RepetitionGuard
from bandstand.runtime.session.reporting import AgentAccounting, Reporter
from bandstand.runtime.settings import Settings
from bandstand.runtime.subagents.agent import Agent
from bandstand.runtime.subagents.delegation import Delegation
from bandstand.runtime.subagents.steering import Finishing, LastLook, Steering
from bandstand.runtime.tools import files, retrieval, search, shell
from bandstand.runtime.tools.context import Invocation
from bandstand.runtime.tools.protocol import ToolCalls
from bandstand.runtime.tools.tool import Tool, tools_of

if TYPE_CHECKING:
    from bandstand.runtime.session.session import Session


class Runs:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self.delegation = Delegation(session.team, self)
        owners = [files, search, shell, retrieval, self.delegation, session.board, SkillTools(self.skills)]
        owners += [Planning(session.team, session.requests)]
        self._built_in = {tool.name: tool for owner in owners for tool in tools_of(owner)}
        self._pools: dict[str, BudgetPool] = {}
        self._last_run_ids: dict[str, str] = {}

    @property
    def settings(self) -> Settings:
        return self._session.library.settings

    @property
    def memory(self) -> Memory:
        return Memory(self._session.home.data / "memory" / f"{self._session.choices.agent.id}.md")

    def persona_names(self) -> Collection[str]:
        return self._session.library.personas

    def persona(self, agent: Agent) -> Persona:
        named = (each.spec.persona for each in agent.lineage() if each.spec and each.spec.persona)
        return self._session.library.persona(next(named, self._session.choices.persona))

    def skills(self) -> dict[str, Skill]:
        wanted, skills = self._session.choices.agent.config.skills, self._session.library.skills
        seen = toolbox.matcher(["*"] if wanted is None else wanted)
        return {name: skill for name, skill in skills.items() if seen(name)}

    def working_tools(self) -> dict[str, Tool]:
        """Every tool that can work in this conversation, in a fixed order."""
        session = self._session
        tools = self._built_in | {tool.name: tool for tool in tools_of(self.memory)}
        tools |= {tool.name: tool for feature in session.features for tool in feature.tools()}
        unable = {"load_skill": not self.skills(), "ask_user_question": not session.requests.attended}
        order = dict.fromkeys([*toolbox.BUILT_IN, *tools])
        return {name: tools[name] for name in order if name in tools and not unable.get(name)}

    def tool_names(self, agent: Agent, existing: Collection[str] | None = None) -> list[str]:
        existing = self.working_tools() if existing is None else existing
        if agent.parent and agent.spec:
            persona = self.persona(agent) if agent.spec.persona else None
            names = toolbox.child_tools(self.tool_names(agent.parent, existing), agent.spec.tools, persona)
        else:
            names = toolbox.lead_tools(existing, self._session.choices.agent, self.persona(agent))
        if agent.depth >= self.settings.max_subagent_depth:
            return toolbox.without_delegation(names, keep_board=bool(agent.parent))
        return names

    def tools(self, agent: Agent) -> list[Tool]:
        existing = self.working_tools()
        return [existing[name] for name in self.tool_names(agent, existing)]

    def offered(self, agent: Agent) -> list[Tool]:
        if agent.run and (llm := agent.run.config.llm).info.tools is False:
            self._session.warn_once(f"{llm.model} cannot call tools, so it can only talk. /model lists others.")
            return []
        tools = self.tools(agent)
        for feature in self._session.features:
            tools = feature.offered(agent, tools)
        return tools

    def prompt(self, agent: Agent) -> SystemPrompt:
        session, names = self._session, self.tool_names(agent)
        instructions = find_instructions(agent.bench.folder)
        for file in instructions:
            if file.cut or file.skipped:
                why = f"was skipped: {file.skipped}" if file.skipped else "is over 32 KB, so only its start was loaded"
                session.warn_once(f"{short_path(file.path)} {why}.")
        skills = self.skills().values() if "load_skill" in names else []
        memory = self.memory.read() if "view_memory" in names else ""
        advised = [] if agent.facts.get("writes_code") else names  # The advice is about tool calls.
        return system_prompt(
            self.persona(agent),
            advised,
            agent.bench.folder,
            instructions,
            skills,
            memory,
            agent.spec,
            attended=session.requests.attended,
            date=agent.facts.get("prompt_date") or today(),
        )

    def build(self, agent: Agent, extra: Sequence[Hook] = ()) -> Run:
        session = self._session
        calls = ToolCalls(lambda: self.tools(agent), agent.bench, lambda: self.offered(agent))
        given = agent.invocation or Invocation()
        agent.note(prompt_date=agent.facts.get("prompt_date") or today())
        task = next((each["content"] for each in reversed(agent.history.messages) if each["role"] == "user"), "")
        run = agent.run = Run(
            ev.Config(session.choices.llm(self._model(agent)), session.code.repl),
            session.code.protocol(agent, calls) if agent.facts.get("writes_code") else calls,
            [*self._hooks(agent), *given.hooks, *extra],
            history=agent.history,
            system=str(self.prompt(agent)),
            inputs={"task": task, **given.inputs},
            name=agent.name if agent.parent else session.choices.agent.id,
            depth=agent.depth + 1,
            parent_invoke_id=self._last_run_ids.get(agent.parent.id) if agent.parent else None,
        )
        self._last_run_ids[agent.id] = run.invoke_id
        return run

    async def work(self, agent: Agent) -> str:
        """One turn of one agent."""
        await self._session.team.ready(agent)  # A queued child costs nothing until its turn comes.
        for feature in self._session.features:
            await feature.before_run(agent)
        run = self.build(agent)
        value = await run.execute()
        if not isinstance(run.protocol, ToolCalls):
            if agent.invocation:
                agent.invocation.value = value
            return value if isinstance(value, str) else repr(value)
        finish = run.protocol.last_response.finish_reason
        if finish == "length":
            raise OutputLimitError("The answer was cut off at the model's output limit.")
        if finish == "content_filter":
            detail = run.protocol.last_response.stop_detail.rstrip(".")
            because = f" ({detail})" if detail else ""
            raise BandstandError(
                f"The provider's content filter ended the answer{because}: reword the request, or use another model."
            )
        if not str(value or "").strip():
            raise BandstandError("The model gave an empty answer.")
        return value if isinstance(value, str) else json.dumps(value, default=repr)

    def _model(self, agent: Agent) -> str:
        """A child follows the lead to another provider, since the old one's address is then forgotten."""
        leads = self._session.choices.model
        return agent.spec.model if agent.spec and provider_of(agent.spec.model) == provider_of(leads) else leads

    def _hooks(self, agent: Agent) -> list[Hook]:
        session, team = self._session, self._session.team
        limit = IterationLimit(agent.spec.max_iterations if agent.spec else session.choices.max_iterations)
        title = agent.name if agent.parent else session.choices.agent.id
        return [
            Steering(team, agent),
            NewDate(agent),
            RepetitionGuard(agent.id, session.requests),
            AgentCompaction(team, agent),
            limit,
            *session.hooks,
            session.budget,
            *self._own_pools(agent),
            Gate(agent.id, session.policy, session.requests, session.publish),
            LastLook(team, agent),
            session.checkpoints,
            Finishing(team, agent, limit, outlived=session.requests.attended and not agent.parent),
            AgentAccounting(agent, session.journal, title),
            Reporter(team, agent, session.journal),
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

    def renew_cap(self, agent: Agent) -> None:
        """A child that the user continues gets its own cap afresh. The conversation's still holds."""
        if agent.spec and agent.spec.max_cost is not None:
            self._pools[agent.id] = BudgetPool(cost_budget=agent.spec.max_cost)
