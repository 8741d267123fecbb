"""The hook that turns an agent's events into updates, and enters its spend in the ledger."""

import json
import time
from dataclasses import replace

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.view import call_subject
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.engine.journal import Journal
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.llm.errors import RateLimitError
from bandstand.runtime.llm.responses import LLMResponse, Usage
from bandstand.runtime.store.ledger import Accounting, Charge
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.team import Team

WARN_AT = 0.7
COMPACT_AT = 0.8


class Reporter(Hook):
    """Tells the front end what one agent is writing and doing, and how full its window is."""

    def __init__(self, team: Team, agent: Agent, journal: Journal) -> None:
        self._team, self._agent, self._journal = team, agent, journal
        # These estimates are made once for each call, so that a chunk's cost is quick to work out.
        self._prompt_tokens = 0
        self._prompt_cost = 0.0
        self._token_cost = 0.0

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> None:
        info = event.config.llm.info
        tokens = self._prompt_tokens = event.run.estimate_tokens(event.messages)
        price, total = info.price_at(tokens), self._agent.total
        # The meter should not leap and fall back, so it assumes that the cache hits as often as it has so far.
        cached = int(tokens * total.cache_read_tokens / max(total.prompt_tokens, 1))
        self._prompt_cost = info.cost(Usage(tokens, cache_read_tokens=cached)) or 0.0
        self._token_cost = price.output if price else 0.0
        self._team.show(self._agent, event.run.purpose or "thinking")
        if not event.run.purpose:
            self._report_context(tokens, info.window)

    def on_llm_query_chunk(self, event: ev.LLMQueryChunk) -> None:
        agent = self._agent
        written = event.characters * 2 // 7  # A token is about three and a half characters.
        cost = self._prompt_cost + written * self._token_cost
        tokens = self._prompt_tokens + written
        if purpose := event.run.purpose:  # A side call, such as a summary, shows its cost but not its text.
            self._journal.tell(up.Streamed(agent.id, "", "", cost, tokens))
            activity = purpose
        else:
            self._journal.tell(up.Streamed(agent.id, event.text, event.reasoning, cost, tokens))
            activity = _activity_in(event)
        if activity != agent.activity:
            self._team.show(agent, activity)

    async def on_llm_query_retry(self, event: ev.LLMQueryRetry) -> None:
        throttled = isinstance(event.exception, RateLimitError) and not event.partial
        attempts = 0 if throttled else event.config.llm.retry_max_attempts
        error, until = describe_error(event.exception), time.time() + event.wait_seconds
        self._journal.publish(up.Retrying(self._agent.id, error, event.attempt_number, attempts, until))
        if not throttled:
            self._team.show(self._agent, f"retrying: {error}")

    def on_llm_query_progress(self, event: ev.LLMQueryProgress) -> None:
        self._agent.rate_limited = event.rate_limited
        waiting = f"waiting its turn at {event.config.llm.provider}"
        self._team.show(self._agent, waiting if event.rate_limited else event.run.purpose or "thinking")

    async def on_llm_query_exit(self, event: ev.LLMQueryExit) -> None:
        self._agent.rate_limited = False
        if isinstance(event.outcome, ev.Completed) and not event.run.purpose:
            self._report_context(event.outcome.result.usage.total_tokens, event.config.llm.info.window)

    async def on_tool_call_enter(self, event: ev.ToolCallEnter) -> None:
        subject = call_subject(event.name, json.dumps(dict(event.arguments), default=repr))
        self._team.show(self._agent, f"{'$' if event.name == 'execute_command' else event.name} {subject}".strip())

    def _report_context(self, tokens: int, window: int | None) -> None:
        agent = self._agent
        self._journal.publish(up.ContextUsed(agent.id, tokens, window))
        near = bool(window and tokens >= WARN_AT * window)
        if near and window and not agent.facts.context_warned:
            remedy = f"Old output is cleared or summarised at {COMPACT_AT:.0%}."
            text = f"The context is {tokens / window:.0%} full. {remedy}"
            self._journal.publish(up.Notice(agent.id, text, "warning"))
        agent.update_state(Facts(context_warned=near))


def _activity_in(chunk: ev.LLMQueryChunk) -> str:
    if chunk.calling:
        return f"preparing {chunk.calling}"
    return "writing" if chunk.text else "thinking"


class AgentAccounting(Accounting):
    """Records an agent's model calls in the conversation's log, and through that in the ledger."""

    def __init__(self, agent: Agent, journal: Journal, agent_title: str) -> None:
        super().__init__(journal.log.home, agent_title, journal.in_flight)
        self._agent, self._journal = agent, journal

    def entry(self, event: ev.LLMQueryEvent, response: LLMResponse, call: str) -> Charge:
        entry = super().entry(event, response, call)
        spent = replace(entry.spent, agent=self._agent.id, turn=self._agent.turn)
        return replace(entry, spent=spent, conversation=self._journal.log.id)

    def record(self, entry: Charge) -> None:
        self._agent.total.add(entry.spent)
        self._journal.record(entry)
