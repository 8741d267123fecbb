"""One budget for a whole tree of runs. Each call reserves its worst case first, so parallel calls cannot overshoot."""

import asyncio
import threading
from dataclasses import dataclass

from bandstand.runtime.base.text import count, money
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.exceptions import BudgetPoolExhaustedError, ModelPricingUnavailableError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import LimitOutput
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.responses import LLMResponse

# A call waits for others to settle rather than start with less room than this.
USEFUL_TOKENS = 4096
# With less than this a reply is not worth its prompt, and the budget is spent.
FEWEST_TOKENS = 32
MOST_TOKENS = 32_000
# A prompt's size is an estimate until the server has counted it.
PROMPT_MARGIN = 1.1


@dataclass(frozen=True)
class _Quote:
    prompt_cost: float
    token_cost: float
    most_tokens: int


def output_ceiling(llm: BaseLLM, prompt_tokens: int) -> int:
    """The longest reply that may be asked for. Servers refuse a prompt and a limit that together pass the window."""
    chosen: int | None = llm.request_defaults.get("max_tokens")
    ceiling = chosen or min(llm.info.max_output or 2 * USEFUL_TOKENS, MOST_TOKENS)
    room = int(llm.info.window - prompt_tokens * 1.1) if llm.info.window else ceiling
    return min(ceiling, max(room, 256))


class BudgetPool(Hook):
    """Caps the dollars and the model calls of every run that it covers, together."""

    guards_work = True

    def __init__(self, *, cost_budget: float | None = None, calls_budget: int | None = None) -> None:
        if not all(limit is None or limit >= 0 for limit in (cost_budget, calls_budget)):
            raise ValueError("A budget must be zero or more.")
        self.cost_budget = cost_budget
        self.calls_budget = calls_budget
        self.cost = 0.0
        self.calls = 0
        self.changed = Signal()
        self._lock = threading.Lock()
        self._runs: set[str] = set()
        self._reserved: dict[str, float] = {}

    def sharers(self) -> int:
        """How many runs may soon want a share."""
        return len(self._runs)

    async def exhausted(self, event: ev.LLMQuerySend) -> None:
        """No call is in flight and this one does not fit. Returning tries again."""
        raise BudgetPoolExhaustedError(
            f"The cap of {money(self.cost_budget)} cannot pay for another call ({money(self.cost)} spent)."
        )

    async def unpriced(self, event: ev.LLMQuerySend) -> None:
        raise ModelPricingUnavailableError(
            f"{event.model} has no known price, so a cost cap cannot hold: set inputCostPerMillion and "
            f'outputCostPerMillion under "models" in config.json.'
        )

    def charge(self, event: ev.LLMQueryEvent, response: LLMResponse) -> None:
        with self._lock:
            self.cost += response.cost or 0.0

    async def on_invoke_enter(self, event: ev.InvokeEnter) -> None:
        self._runs.add(event.invoke_id)

    async def on_invoke_exit(self, event: ev.InvokeExit) -> None:
        self._runs.discard(event.invoke_id)

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> Effects:
        if self.cost_budget is not None:
            await asyncio.sleep(0)  # Runs started together all enter before the first takes its share.
        while True:
            quote = None if self.cost_budget is None else self._quote(event)
            if self.cost_budget is not None and not quote:
                await event.run.hold(self.unpriced(event))
                continue
            with self._lock:
                if self.calls_budget is not None and self.calls >= self.calls_budget:
                    raise BudgetPoolExhaustedError(f"The budget of {count(self.calls_budget, 'model call')} is used.")
                tokens = self._allowance(quote) if quote else None
                if tokens != 0:
                    self.calls += 1
                    worst = quote.prompt_cost + quote.token_cost * (tokens or 0) if quote else 0.0
                    self._reserved[event.invoke_id] = worst
                    return [LimitOutput(tokens)] if tokens and quote and quote.token_cost else None
                state = self._state()
            if state[0]:
                await event.run.hold(self.changed.until(lambda seen=state: self._state() != seen))  # type: ignore[misc]
            else:
                await event.run.hold(self.exhausted(event))

    async def on_llm_query_retry(self, event: ev.LLMQueryRetry) -> None:
        if event.partial:
            self.charge(event, event.partial)

    async def on_llm_query_exit(self, event: ev.LLMQueryExit) -> None:
        if event.billed:
            self.charge(event, event.billed)
        with self._lock:
            if self._reserved.pop(event.invoke_id, None) is not None and not event.billed:
                self.calls -= 1
        self.changed.notify()

    def _state(self) -> tuple[int, float, float | None]:
        return len(self._reserved), self.cost, self.cost_budget

    def _quote(self, event: ev.LLMQuerySend) -> _Quote | None:
        llm, prompt = event.config.llm, event.run.estimate_tokens(event.messages)
        if (flat := llm.flat_cost(event.messages)) is not None:
            return _Quote(flat, 0.0, 1)
        if not (price := llm.info.price_at(prompt)):
            return None
        return _Quote(
            PROMPT_MARGIN * prompt * max(price.input, price.cache_write), price.output, output_ceiling(llm, prompt)
        )

    def _allowance(self, quote: _Quote) -> int:
        """The output tokens that a call may have now; 0 if it cannot start."""
        free = (self.cost_budget or 0.0) - self.cost - sum(self._reserved.values())
        if not quote.token_cost:
            return quote.most_tokens if quote.prompt_cost <= max(free, 0.0) else 0
        fitting = min(quote.most_tokens, int((free - quote.prompt_cost) / quote.token_cost))
        useful = min(quote.most_tokens, USEFUL_TOKENS)
        if fitting >= useful:
            share = int((free / (self.sharers() + 1) - quote.prompt_cost) / quote.token_cost)
            return min(fitting, max(useful, share))
        return fitting if not self._reserved and fitting >= FEWEST_TOKENS else 0
