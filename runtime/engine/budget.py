"""The conversation's budget: the shared pool, plus what the chat does at the cap."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import Any

from bandstand.runtime.api.commands.turns import Answer
from bandstand.runtime.api.updates import LEAD, Asked
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.text import money, parse_dollars
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.exceptions import BudgetPoolExhaustedError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects
from bandstand.runtime.hooks.budget import BudgetPool
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.team import Team

WAITING_FOR_ROOM = "waiting for room under the cap"


class TreeBudget(BudgetPool):
    """The budget that a whole team shares. At the cap it pauses everyone and asks the user once, if there is one."""

    # Told of a cap that the user has given in answer. The configuration sets it.
    on_new_cap: Callable[[float], None]

    def __init__(self, team: Team, requests: Requests) -> None:
        super().__init__()
        self._team, self._requests = team, requests
        self._question: asyncio.Task[bool] | None = None
        self._spent_out: BudgetPoolExhaustedError | None = None

    def sharers(self) -> int:
        """Unlike the pool's own count, this includes a parent that has not yet begun to wait for its children."""
        at_work = sum(agent.live and not agent.waiting for agent in self._team.agents.values())
        return max(super().sharers(), min(at_work, self._team.slots.size + 1) - self.calls_in_flight)

    def limit_to(self, cap: float | None) -> None:
        if cap != self.cost_budget:
            self.cost_budget, self._spent_out = cap, None
            self.changed.notify()
            if self._question is not asyncio.current_task():
                self.withdraw()

    def withdraw(self) -> None:
        """Take the question back. Whoever still cannot pay will ask again."""
        if self._question:
            self._question.cancel()

    async def close(self) -> None:
        await cancel_and_wait([self._question] if self._question else [])

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> Effects:
        if self._spent_out:  # A cheaper call might still fit, but the run has already lost work.
            raise self._spent_out
        return await super().on_llm_query_send(event)

    def waiting(self, event: ev.LLMQuerySend) -> None:
        for agent in self._team.agents.values():
            if agent.run is event.run and agent.activity != WAITING_FOR_ROOM:
                self._team.show(agent, WAITING_FOR_ROOM)

    async def exhausted(self, event: ev.LLMQuerySend) -> None:
        if self._requests.can_answer:
            await self._ask_once(self._offer_to_raise)
            return
        self._spent_out = BudgetPoolExhaustedError(
            f"Stopped at the cap of {money(self.cost_budget)}, with {money(self.cost)} spent: "
            "raise --max-cost, and go on with --continue."
        )
        raise self._spent_out

    async def unpriced(self, event: ev.LLMQuerySend) -> None:
        if not self._requests.can_answer or not await self._ask_once(lambda: self._offer_no_cap(event.model)):
            await super().unpriced(event)

    async def _ask_once(self, ask: Callable[[], Coroutine[Any, Any, bool]]) -> bool:
        """All who reach the cap share one question. A withdrawn one counts as yes, so that they check the cap again."""
        if not self._question or self._question.done():
            self._question = asyncio.create_task(ask())
        question = self._question
        await asyncio.wait([question])
        return question.cancelled() or question.result()

    async def _offer_to_raise(self) -> bool:
        base = max(self.cost_budget or 0.0, self.cost, 0.01)
        request = Asked(
            agent=LEAD,
            id=new_id(),
            kind="cap",
            title="The spending cap is reached",
            body=f"{money(self.cost)} of {money(self.cost_budget)} is spent, and the rest cannot pay for a call. "
            "Every agent is paused; no work is lost.",
            choices=[f"Raise it to {money(round(base * factor, 2))}" for factor in (2, 5)],
        )
        self._team.freeze(True)
        try:
            answer = await self._requests.put_to_user(request, _cap_decision)
            if not answer.yes:
                for tell in self._team.on_stopped_at_cap:
                    tell()
                for agent in self._team.agents.values():
                    self._team.stop(agent)
            elif (cap := parse_dollars(answer.text or request.choices[0])) is not None:
                self.on_new_cap(cap)
        finally:
            self._team.freeze(False)
        return True

    async def _offer_no_cap(self, model: str) -> bool:
        body = (
            f"The cap of {money(self.cost_budget)} cannot hold for it. To keep the cap, set inputCostPerMillion and "
            'outputCostPerMillion for this model under "models" in config.json. Go on without a cap?'
        )
        answer = await self._requests.put_to_user(
            Asked(LEAD, new_id(), "confirm", f"{model} has no known price", body=body)
        )
        if answer.yes:
            self.on_new_cap(math.inf)
        return answer.yes


def _cap_decision(answer: Answer) -> str:
    return "" if answer.yes else "Stopped at the cap. /budget raises it; then /retry goes on, or r for a subagent."
