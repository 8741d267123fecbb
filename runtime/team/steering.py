"""The hooks through which pauses, messages and children's results reach a running agent."""

import json
import re
from typing import Any

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.view import call_subject
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import StaleQueryError
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.limits import IterationLimit
from bandstand.runtime.hooks.results import Continue, Raise, Return, ToolResult
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.team import reports
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.schemas import ResultSchemaError, mismatch
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import result_limit

MAX_SCHEMA_RETRIES = 3
_DECLINED_CALLS_KEPT = 10


class Steering(Hook):
    """Holds an agent while it is paused, then adds the messages that arrived. It runs before the other hooks."""

    def __init__(self, team: Team, agent: Agent) -> None:
        self._team = team
        self._agent = agent
        # How many items of news the present query tells, and in which message.
        self._news: tuple[int, ChatMessage] | None = None

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        team, agent = self._team, self._agent
        await team.ready(agent)
        if event.run.purpose:  # A side call, such as one round of a compaction, obeys a pause but reads no messages.
            return None
        agent.claimed = {message["id"] for message in agent.inbox}
        messages = list(agent.inbox)
        if ended := [child for child in team.uncollected(agent) if not child.announced]:
            for child in ended:
                child.announced = True
            named = ", ".join(f"{child.name} ({child.id}): {team.state(child)}" for child in ended)
            text = f"[Bandstand] Subagents have ended: {named}. wait_subagents returns their results."
            messages.insert(0, user_message(text, "runtime", Display(summary=reports.summary(ended))))
        if news := agent.facts.news:
            display = Display(summary="heard what happened meanwhile", news=True)
            self._news = len(news), user_message("[Bandstand] " + "\n".join(news), "runtime", display)
            messages.insert(0, self._news[1])
        if not messages and event.messages[-1]["role"] == "assistant":
            # The run went on to read a message that the user has since taken back, so the model has nothing to answer.
            messages.append(user_message("[Bandstand] Nothing new has arrived. Give your final answer.", "runtime"))
        return [fx.AddMessages(messages, persistent=True)] if messages else None

    async def on_llm_query_exit(self, event: ev.LLMQueryExit) -> None:
        agent = self._agent
        if not event.run.purpose:
            agent.claimed.clear()
            # A query can be given up before its messages are added, and the news must then be told again.
            if self._news and self._news[1]["id"] in agent.history.by_id:
                agent.update_state(Facts(news=agent.facts.news[self._news[0] :]))
            self._news = None

    async def on_tool_call_enter(self, event: ev.ToolCallEnter) -> None:
        await self._team.ready(self._agent)

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> Effects:
        return _skip_if_guidance_waits(self._agent, event)

    async def on_tool_call_complete(self, event: ev.ToolCallComplete) -> None:
        agent = self._agent
        if event.result.untrusted:
            agent.update_state(Facts(untrusted=True))
        if event.result.shown.status == "denied" and agent.parent:
            call = f"{event.name} {call_subject(event.name, json.dumps(dict(event.arguments), default=repr))}"
            agent.update_state(Facts(declined=[*agent.facts.declined, call.strip()][-_DECLINED_CALLS_KEPT:]))


class LastLook(Hook):
    """Checks again, just before work is sent, for a pause or a message.

    Either may have arrived while another hook waited for the budget or for an approval.
    """

    sees_side_calls = False
    guards_work = True

    def __init__(self, team: Team, agent: Agent) -> None:
        self._team = team
        self._agent = agent

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> Effects:
        return [fx.Abort(StaleQueryError())] if self._team.pause_reason(self._agent) or self._agent.inbox else None

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> Effects:
        await self._team.ready(self._agent)
        return _skip_if_guidance_waits(self._agent, event)


def _skip_if_guidance_waits(agent: Agent, event: ev.ToolCallSend) -> Effects:
    """Skip a child's tool call if guidance has arrived that it has not read. Calls made by code go ahead."""
    if not agent.parent or not agent.inbox or event.inside:
        return None
    text = "Not run: new guidance arrived first. Read it, then repeat this call only if it is still right."
    return [fx.SupplyToolResult(ToolResult.refusal(text, "skipped"))]


class Finishing(Hook):
    """Decides whether an answer really ends the run."""

    sees_side_calls = False

    def __init__(self, team: Team, agent: Agent, limit: IterationLimit, *, outlived: bool) -> None:
        self._team = team
        self._agent = agent
        self._limit = limit
        # In the chat the lead's children may outlive its turn. Every other agent must wait for its children.
        self._outlived = outlived
        # An agent that answers before reading its children's results gets them, and one more chance to answer.
        self._results_delivered = False
        self._mismatches = 0

    async def on_invoke_complete(self, event: ev.InvokeComplete) -> Effects:
        if not isinstance(event.result, Return) or self._outlived:
            return None
        agent = self._agent
        if self._team.pause_reason(agent) and agent.parent:
            # A paused child may not finish, because its result would start a paid turn of its parent.
            await self._team.ready(agent)
            if agent.inbox:
                return [fx.ModifyExecResult(Continue())]
        results = await self._settle_children(result_limit(event.config.llm))
        if results or self._has_working_children():
            self._limit.max_iterations = max(self._limit.max_iterations, event.run.iteration + 2)
            return [fx.ModifyExecResult(Continue(f"{results}\nNow give your final answer." if results else ""))]
        if any(message.get("source") == "user" for message in agent.inbox):
            return [fx.ModifyExecResult(Continue())]
        if agent.spec and agent.spec.result_schema:
            return [fx.ModifyExecResult(await self._checked(str(event.result.value), agent.spec.result_schema))]
        return None

    def _has_working_children(self) -> bool:
        return any(child.live for child in self._agent.children)

    async def _settle_children(self, limit: int) -> str:
        """Wait for the children, and return their results. A message from the user ends the wait, with no results."""
        team, agent, working = self._team, self._agent, self._has_working_children
        for child in agent.children:
            if child.live and (child.paused_by == agent.name or self._results_delivered):
                team.stop(child, agent.name)
        if working():
            await team.wait(agent, lambda: not working() or agent.queued_texts())
        if working() or self._results_delivered:
            return ""
        ended = team.uncollected(agent)
        if not ended:
            return ""
        self._results_delivered = True
        return reports.delivery(agent, ended, limit)

    async def _checked(self, answer: str, schema: dict[str, Any]) -> Continue | Return | Raise:
        fenced = re.search(r"```(?:json)?\s*\n(.*)\n\s*```", answer, re.DOTALL)
        try:
            value = json.loads(answer if answer.lstrip().startswith("{") or not fenced else fenced[1])
            problem = await mismatch(value, schema)
        except (ValueError, RecursionError) as error:
            problem = f"it is not JSON ({error})"
        if not problem:
            return Return(json.dumps(value, ensure_ascii=False))
        self._mismatches += 1
        if self._mismatches > MAX_SCHEMA_RETRIES:
            return Raise(ResultSchemaError(f"Its answer never matched resultSchema: {one_line(problem, 300)}."))
        return Continue(f"Your answer does not match the result schema: {problem}. Reply with only the JSON object.")
