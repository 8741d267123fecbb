"""One budget for a whole tree of runs. Each call reserves its worst case first, so parallel calls cannot overshoot."""

import asyncio
import threading

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.text import count, money
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.exceptions import BudgetPoolExhaustedError, ModelPricingUnavailableError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import LimitOutput
from bandstand.runtime.hooks.limits import warning_for
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.responses import LLMResponse

# A call waits for others to end rather than start with fewer output tokens than this.
USEFUL_TOKENS = 4096
# A model that reasons needs more, because reasoning that is cut off is paid for and lost.
USEFUL_TOKENS_WITH_THOUGHT = 12_288
# A shorter reply is not worth the price of its prompt, so the budget then counts as spent.
FEWEST_TOKENS = 32
# The highest output limit that is asked for, unless the user has chosen one.
MOST_TOKENS = 32_000
# The output limit is not cut below this to fit the window, however large the prompt.
_LEAST_ROOM = 256
# A prompt's size is an estimate until the server has counted it.
PROMPT_MARGIN = 1.1


@frozen
class _Quote:
    """What a call may cost: its prompt at the worst, and each token of its reply."""

    prompt_cost: float
    token_cost: float
    most_tokens: int
    useful_tokens: int = USEFUL_TOKENS


def output_ceiling(llm: BaseLLM, prompt_tokens: int, *, most: int | None = None) -> int:
    """The longest reply that may be asked for. Servers refuse a prompt and a limit that together pass the window."""
    ceiling = most or llm.chosen_output_limit or min(llm.info.max_output or 2 * USEFUL_TOKENS, MOST_TOKENS)
    sizes = [size for size in (llm.info.window, llm.largest_request) if size]
    room = int(min(sizes) - prompt_tokens * PROMPT_MARGIN) if sizes else ceiling
    return min(ceiling, max(room, _LEAST_ROOM))


def why_cap_may_slip(llm: BaseLLM) -> str:
    """Why a cap cannot be guaranteed with this model, or nothing if it can."""
    if not llm.limit_covers_reasoning:
        return "its output limit leaves reasoning out, so a call may cost more than was set aside for it"
    defaults = llm.request_defaults
    dearer = defaults.get("service_tier") in ("priority", "ultrafast") or defaults.get("speed") == "fast"
    if dearer and "inputCostPerMillion" not in llm.model_settings:
        return 'its options choose a dearer tier than the listed prices, so state its prices under "models"'
    return ""


class BudgetPool(Hook):
    """Caps the dollars and the model calls of every run that it covers, together.

    Once no more than `warn_cost_remaining` or `warn_calls_remaining` is left, each call also carries `warning_text`.
    """

    guards_work = True

    def __init__(
        self,
        *,
        cost_budget: float | None = None,
        calls_budget: int | None = None,
        warn_cost_remaining: float | None = None,
        warn_calls_remaining: int | None = None,
        warning_text: str | None = None,
    ) -> None:
        if not all(limit is None or limit >= 0 for limit in (cost_budget, calls_budget)):
            raise ValueError("A budget must be zero or more.")
        if warn_cost_remaining is not None and cost_budget is None:
            raise ValueError("warn_cost_remaining needs a cost_budget.")
        if warn_calls_remaining is not None and calls_budget is None:
            raise ValueError("warn_calls_remaining needs a calls_budget.")
        self._warning = warning_for(
            warning_text, warn_cost_remaining=warn_cost_remaining, warn_calls_remaining=warn_calls_remaining
        )
        self.warn_cost_remaining = warn_cost_remaining
        self.warn_calls_remaining = warn_calls_remaining
        self.cost_budget = cost_budget
        self.calls_budget = calls_budget
        self.cost = 0.0
        self.calls = 0
        self.changed = Signal()
        self._lock = threading.Lock()
        # The id of each run in progress, with its parent's id.
        self._runs: dict[str, str | None] = {}
        # For a run whose last reply was cut off before it was of any use, how many tokens that reply had.
        self._too_few: dict[str, int] = {}
        # The dollars set aside for each run's call in flight.
        self._reserved: dict[str, float] = {}
        # The top-level runs that wait for room in the budget. While any does, deeper runs start no calls.
        self._leads_waiting: set[str] = set()

    @property
    def calls_in_flight(self) -> int:
        return len(self._reserved)

    def sharers(self) -> int:
        """How many runs may soon want a share. One that has a call in flight, or waits for its children, does not."""
        return len(self._runs.keys() - self._runs.values() - self._reserved.keys())

    async def exhausted(self, event: ev.LLMQuerySend) -> None:
        """Called when a call does not fit and none is in flight. If an override returns, the call is tried again."""
        raise BudgetPoolExhaustedError(
            f"The cap of {money(self.cost_budget)} cannot pay for another call ({money(self.cost)} spent)."
        )

    async def unpriced(self, event: ev.LLMQuerySend) -> None:
        """Called when the model has no known price. If an override returns, the call is tried again."""
        raise ModelPricingUnavailableError(
            f"{event.model} has no known price, so a cost cap cannot hold: set inputCostPerMillion and "
            f'outputCostPerMillion under "models" in config.json.'
        )

    def waiting(self, event: ev.LLMQuerySend) -> None:
        """Called when a call must wait for another to end, so that a subclass can show the wait."""

    def charge(self, event: ev.LLMQueryEvent, response: LLMResponse) -> None:
        with self._lock:
            self.cost += response.cost or 0.0

    async def on_invoke_enter(self, event: ev.InvokeEnter) -> None:
        with self._lock:
            self._runs[event.invoke_id] = event.parent_invoke_id

    async def on_invoke_exit(self, event: ev.InvokeExit) -> None:
        with self._lock:
            self._runs.pop(event.invoke_id, None)
            self._too_few.pop(event.invoke_id, None)

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        if event.run.purpose:  # A warning to finish would spoil a side call, such as a summary.
            return None
        limits = (
            (self.cost_budget, self.cost, self.warn_cost_remaining),
            (self.calls_budget, self.calls, self.warn_calls_remaining),
        )
        is_low = any(budget is not None and low and budget - used <= low for budget, used, low in limits)
        return self._warning if is_low else None

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> Effects:
        if self.cost_budget is not None:
            # Let runs that started together all register, so that the first does not take their shares.
            await asyncio.sleep(0)
        try:
            return await self._reserve(event)
        finally:
            if event.invoke_id in self._leads_waiting:
                self._leads_waiting.discard(event.invoke_id)
                self.changed.notify()

    async def _reserve(self, event: ev.LLMQuerySend) -> Effects:
        """Wait until the call fits, set its worst-case cost aside, and limit its reply to match."""
        while True:
            quote = None if self.cost_budget is None else self._quote(event)
            if self.cost_budget is not None and not quote:
                await event.run.hold(self.unpriced(event))
                continue
            with self._lock:
                if self.calls_budget is not None and self.calls >= self.calls_budget:
                    raise BudgetPoolExhaustedError(f"The budget of {count(self.calls_budget, 'model call')} is used.")
                # None means that there is no cost cap, and 0 that the call does not fit.
                tokens = self._allowance(quote, self._too_few.get(event.invoke_id, 0)) if quote else None
                gives_way = bool(self._leads_waiting) and event.run.depth > 1
                if tokens != 0 and not gives_way:
                    self.calls += 1
                    worst = quote.prompt_cost + quote.token_cost * (tokens or 0) if quote else 0.0
                    self._reserved[event.invoke_id] = worst
                    return [LimitOutput(tokens)] if tokens and quote and quote.token_cost else None
                if event.run.depth == 1:
                    self._leads_waiting.add(event.invoke_id)
                state = self._state()
                others_may_settle = bool(self._reserved) or gives_way
            if others_may_settle:
                await self._wait_for_change(event, state)
            else:
                await event.run.hold(self.exhausted(event))

    async def on_llm_query_retry(self, event: ev.LLMQueryRetry) -> None:
        if event.partial:
            self.charge(event, event.partial)

    async def on_llm_query_exit(self, event: ev.LLMQueryExit) -> None:
        if event.billed:
            self.charge(event, event.billed)
        with self._lock:
            if isinstance(event.outcome, ev.Completed):
                response = event.outcome.result
                self._too_few[event.invoke_id] = response.completion_tokens if _was_wasted(response) else 0
            if self._reserved.pop(event.invoke_id, None) is not None and not event.billed:
                self.calls -= 1
        self.changed.notify()

    def _state(self) -> object:
        return len(self._reserved), len(self._leads_waiting), self.cost, self.cost_budget

    async def _wait_for_change(self, event: ev.LLMQuerySend, seen: object) -> None:
        self.waiting(event)
        await event.run.hold(self.changed.until(lambda: self._state() != seen))

    def _quote(self, event: ev.LLMQuerySend) -> _Quote | None:
        """What the call may cost, or None if the model has no known price."""
        llm = event.config.llm
        prompt = event.run.estimate_tokens(event.messages)
        if (flat := llm.flat_cost(event.messages)) is not None:
            return _Quote(prompt_cost=flat, token_cost=0.0, most_tokens=1)
        most = max(round(PROMPT_MARGIN * prompt), event.run.most_tokens(event.messages))
        if llm.info.window:  # The server refuses a longer prompt, and charges nothing for it.
            most = min(most, max(llm.info.window, prompt))
        if not (price := llm.info.price_at(most)):
            return None
        useful = USEFUL_TOKENS_WITH_THOUGHT if llm.info.reasoning else USEFUL_TOKENS
        return _Quote(
            prompt_cost=most * max(price.input, price.cache_write),
            token_cost=price.output,
            most_tokens=output_ceiling(llm, prompt),
            useful_tokens=useful,
        )

    def _allowance(self, quote: _Quote, too_few: int) -> int:
        """The output tokens that a call may have, or 0 if it cannot start yet.

        `too_few` is the length of the run's last reply if that was cut off uselessly. The next must be allowed more.
        """
        free = (self.cost_budget or 0.0) - self.cost - sum(self._reserved.values())
        if not quote.token_cost:
            return quote.most_tokens if quote.prompt_cost <= max(free, 0.0) else 0
        fitting = min(quote.most_tokens, int((free - quote.prompt_cost) / quote.token_cost))
        useful = min(quote.most_tokens, max(quote.useful_tokens, 2 * too_few))
        if fitting >= useful:
            share = int((free / max(self.sharers(), 1) - quote.prompt_cost) / quote.token_cost)
            return min(fitting, max(useful, share))
        return fitting if not self._reserved and fitting >= FEWEST_TOKENS + too_few else 0


def _was_wasted(response: LLMResponse) -> bool:
    """Whether the budget cut a reply off uselessly. Text can be continued, but reasoning or a tool call cannot."""
    return response.rationed and (
        not response.content.strip() or any("problem" in call for call in response.tool_calls)
    )
