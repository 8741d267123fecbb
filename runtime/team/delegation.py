"""The tools with which an agent starts and manages children."""

import json
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import Field

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import USER, AgentAdded, State
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import count, one_line, suggestion
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.settings import Dollars, Positive
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.llm.messages import user_message
from bandstand.runtime.team import reports
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.copies import Copies
from bandstand.runtime.team.equipment import Equipment, ToolSource
from bandstand.runtime.team.schemas import check_schema
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import Invocation, ToolContext
from bandstand.runtime.tools.tool import tool

MAX_MAP_INPUTS = 100
MAX_UNFINISHED = 1000


@dataclass(eq=False)
class Delegation(ToolSource):
    """The tools with which an agent starts, awaits and steers subagents. Each agent can reach only its own."""

    team: Team
    library: Library
    equipment: Equipment
    copies: Copies

    @tool(Risk.LOW)
    async def spawn_subagent(
        self,
        context: ToolContext,
        task: str,
        name: str = "",
        persona: str = "",
        model: str = "",
        tools: list[str] | None = None,
        resultSchema: dict[str, Any] | None = None,
        maxIterations: Positive | None = None,
        maxCostUSD: Dollars | None = None,
        isolation: Literal["worktree"] | None = None,
    ) -> ToolResult:
        """Start a subagent, and get its agentId at once. It sees only the task.

        Args:
            task: A complete brief: the goal, what you know, and what to report.
            name: Short, like db-review.
            model: Another model of your own provider.
            tools: Some of your tools; all by default.
            resultSchema: A JSON Schema of type object that its answer must match.
        """
        async with self._keeping_order(context):
            spec = await self.brief(
                context,
                task,
                name,
                persona,
                model,
                tools,
                schema=resultSchema,
                iterations=maxIterations,
                max_cost=maxCostUSD,
                isolation=isolation,
            )
            base = await self._base_for(spec)
        child = self.launch(spec, base, context.invocation)
        value = {"agentId": child.id, "name": child.name, "status": str(self.team.state(child))}
        return ToolResult(json.dumps(value), display=Display(summary=one_line(task, 80)), value=value)

    @tool(Risk.LOW)
    async def map_subagents(
        self,
        context: ToolContext,
        task: str,
        inputs: Annotated[list[Any], Field(min_length=1, max_length=MAX_MAP_INPUTS)],
        name: str = "",
        persona: str = "",
        model: str = "",
        tools: list[str] | None = None,
        resultSchema: dict[str, Any] | None = None,
        maxIterations: Positive | None = None,
        maxCostUSD: Dollars | None = None,
        isolation: Literal["worktree"] | None = None,
    ) -> ToolResult:
        """As spawn_subagent, once for each input, which replaces {{input}} in the task."""
        async with self._keeping_order(context):
            spec = await self.brief(
                context,
                task,
                name,
                persona,
                model,
                tools,
                schema=resultSchema,
                iterations=maxIterations,
                max_cost=maxCostUSD,
                isolation=isolation,
            )
            self._check_room(len(inputs))
            base = await self._base_for(spec)
        ids = []
        for number, value in enumerate(inputs, 1):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            own_task = task.replace("{{input}}", text) if "{{input}}" in task else f"{task}\n\nInput: {text}"
            ids.append(self.launch(replace(spec, task=own_task, name=f"{spec.name}-{number}"), base).id)
        summary = count(len(ids), "subagent")
        return ToolResult(json.dumps({"agentIds": ids}), display=Display(summary=summary), value={"agentIds": ids})

    @tool(Risk.LOW, parallel=False)
    async def wait_subagents(
        self,
        context: ToolContext,
        agentIds: list[str] | None = None,
        timeout: Annotated[float, Field(ge=0)] | None = None,
    ) -> ToolResult:
        """Wait for subagents, and get each answer once.

        Args:
            agentIds: All of yours by default.
            timeout: Seconds.
        """
        team, parent = self.team, self._caller(context)
        waited = list(dict.fromkeys(self.team.child_of(parent, key) for key in agentIds or []))
        waited = waited or [each for each in parent.children if each.live or each.uncollected]
        if not agentIds:
            waited += [each for each in team.uncollected(parent) if each not in waited]
        if not waited:
            return ToolResult(
                "You have no subagents to wait for.", display=Display(summary="none to wait for"), value=[]
            )

        def over() -> bool:
            return bool(parent.inbox) or all(not each.live or each.paused_by == parent.name for each in waited)

        if not over():
            await team.wait(parent, over, timeout)
        if any(each.ending and each.ending.state is not State.DONE for each in waited):
            await self.copies.steps.settled()  # What a stopped child changed is counted after its end.
        # A stop takes a moment to reach this call. A stopped child would never read an answer, so it takes none.
        is_stopping = bool(parent.parent and parent.stopped_by)
        ended = [each for each in waited if not each.live and not is_stopping]
        collected = reports.collect(parent, ended, limit=None if context.from_code else context.limit)
        given = dict(zip(ended, collected, strict=True))
        results = [given.get(each) or self._status(parent, each) for each in waited]
        states = Counter(result["status"] for result in results)
        display = Display(summary=", ".join(f"{number} {state}" for state, number in states.items()))
        untrusted = any(result.get("untrusted") for result in results)
        text = reports.as_lines(results) if context.from_code else reports.rendered(parent, results, context.limit)
        if parent.inbox and len(ended) < len(waited):
            text = "A message arrived, so the wait ended early.\n" + text
        context.partial = text  # Each answer is given once, so an interrupt from here on must not lose them.
        return ToolResult(text, display=display, untrusted=untrusted, value=results, whole=True)

    @tool(Risk.LOW)
    async def list_subagents(self, context: ToolContext) -> ToolResult:
        """List your subagents, with their state and cost."""
        parent = self._caller(context)
        rows = [self._status(parent, child) for child in parent.children]
        text = reports.as_lines(rows) if rows else "You have no subagents."
        return ToolResult(text, display=Display(summary=count(len(rows), "subagent")), value=rows)

    @tool(Risk.LOW, parallel=False)
    async def steer_subagent(
        self,
        context: ToolContext,
        agentId: str,
        action: Literal["message", "pause", "resume", "cancel", "discard"],
        message: str = "",
    ) -> str:
        """Direct a subagent. A message restarts one that has ended, with its context. discard drops its copy."""
        team, parent = self.team, self._caller(context)
        child = team.child_of(parent, agentId)
        if action == "message" and not message.strip():
            raise ToolError("Give the guidance in `message`.")
        if action == "resume" and child.paused_by == USER:
            raise ToolError(f"The user paused {child.name}, and only they can resume it.")
        if action == "message" and child.ending and child.ending.by_user:
            raise ToolError(f"The user stopped {child.name}, and only they can start it again.")
        if action == "discard":
            await self.copies.discard(child, parent.name)
        elif action == "message":
            self._pass_on(parent, child, message)
        elif not child.live:
            return json.dumps(self._status(parent, child) | {"note": "It has already ended."})
        elif action == "cancel":
            team.directed(child, parent.name, "stopped")
            team.stop(child, parent.name)
            await team.changed.until(lambda: not child.live or not child.stopped_by)
        elif action == "pause":
            team.directed(child, parent.name, "paused")
            team.pause(child, parent.name)
        else:
            if message.strip():
                self._pass_on(parent, child, message)
            team.directed(child, parent.name, "resumed")
            team.resume(child)
        return json.dumps(self._status(parent, child))

    def _pass_on(self, parent: Agent, child: Agent, message: str) -> None:
        if not child.live:
            self._check_room(1)
        if parent.facts.untrusted:  # Guidance, like a task, may carry whatever the parent read.
            child.update_state(Facts(untrusted=True))
        self.team.directed(child, parent.name, "messaged", message)
        self.team.tell(child, user_message(message, "parent"))

    async def brief(
        self,
        context: ToolContext,
        task: str,
        name: str = "",
        persona: str = "",
        model: str = "",
        tools: list[str] | None = None,
        schema: dict[str, Any] | None = None,
        iterations: int | None = None,
        max_cost: float | None = None,
        isolation: str | None = None,
    ) -> AgentAdded:
        """Check a request for a child. The result still lacks its id."""
        parent, settings = self._caller(context), self.library.settings
        if parent.depth >= settings.max_subagent_depth:
            raise ToolError(f"Delegation stops at depth {settings.max_subagent_depth}. Do this work yourself.")
        if not task.strip():
            raise ToolError("The task is empty.")
        own_tools = self.equipment.tool_names(parent)
        for wanted in tools or []:
            if not any(fnmatchcase(own, wanted) for own in own_tools):
                raise ToolError(f'You have no tool "{wanted}" to give.{suggestion(wanted, own_tools)}')
        if schema is not None:
            await THREADS.run(check_schema, schema)
        spec = AgentAdded(
            agent="",
            parent=parent.id,
            name=_slug(name) or _slug(" ".join(task.split()[:2])) or "agent",
            task=task,
            model="",
            persona=persona,
            tools=tools,
            max_iterations=min(iterations or settings.max_subagent_iterations, settings.max_subagent_iterations),
            turn=parent.turn,
            max_cost=max_cost,
            result_schema=schema,
            folder=str(parent.bench.boundary.in_project(parent.bench.folder)),
            isolation=isolation or "",
        )
        spec = await self.equipment.cast(spec, parent, model)
        if settings.isolate_subagents:
            stand_in = Agent("", spec.name, parent.bench, parent, spec)
            if any(each.risk in (Risk.WRITE, Risk.COMMAND) for each in self.equipment.tools(stand_in)):
                return replace(spec, isolation="worktree")
        return spec

    @asynccontextmanager
    async def _keeping_order(self, context: ToolContext) -> AsyncIterator[None]:
        """An agent's requests for children are prepared together, but leave this block in the order that they came."""
        line = self._caller(context).preparing
        place = object()
        line.append(place)
        try:
            yield
            await self.team.changed.until(lambda: line[0] is place)
        finally:
            line.remove(place)
            self.team.changed.notify()

    async def _base_for(self, spec: AgentAdded) -> str:
        """The files from which a child's private copy begins, if it gets one."""
        return await self.copies.files_of(self.team.agents[spec.parent]) if spec.isolation else ""

    def launch(self, spec: AgentAdded, base: str, invocation: Invocation | None = None) -> Agent:
        """Start the child that `brief` described, giving it an id and a name that no other agent has."""
        self._check_room(1)
        team = self.team
        taken = {USER, *(agent.name for agent in team.agents.values())}
        name, number = spec.name, 1
        while name in taken:
            number += 1
            name = f"{spec.name}-{number}"
        spec = replace(spec, agent=team.next_id(), name=name)
        child = team.add(spec)
        child.bench.publish(spec)
        if base:
            self.copies.give(child, base)
        if invocation:
            child.invocation = invocation
            child.update_state(Facts(writes_code=True))
        if team.agents[spec.parent].facts.untrusted:  # Its task may carry whatever the parent read.
            child.update_state(Facts(untrusted=True))
        team.tell(child, user_message(spec.task, "parent"))
        return child

    def _check_room(self, wanted: int) -> None:
        if len(self.team.live_children()) + wanted > MAX_UNFINISHED:
            raise ToolError(f"At most {MAX_UNFINISHED:,} subagents may be unfinished at once. Wait for some first.")

    def _caller(self, context: ToolContext) -> Agent:
        return self.team.agents[context.bench.agent]

    def _status(self, parent: Agent, child: Agent) -> dict[str, Any]:
        status = reports.status_of(child, self.team.state(child))
        if child.paused_by:
            status["pausedBy"] = "the user" if child.paused_by == USER else "you; resume or cancel it"
        elif child.live and child.activity:
            status["activity"] = child.activity
        return status


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text.lower()).strip("-")[:32]
