"""Paid work that is not a chat, such as a search or a picture, in the shape of a model call.

That shape is what puts it under the budget, in the ledger and within reach of a stop.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import ModelPricingUnavailableError
from bandstand.runtime.hooks.events import RunHandle
from bandstand.runtime.llm import errors
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.catalog import FREE, ModelInfo
from bandstand.runtime.llm.litellm_backend import LiteLLM
from bandstand.runtime.llm.litellm_loader import loaded_litellm
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.llm.providers import name_at_provider
from bandstand.runtime.llm.responses import LLMResponse, Usage


class Errand(BaseLLM):
    """One piece of work. A subclass says what it may cost, and does it."""

    def __init__(self, backend: LiteLLM, prompt: str) -> None:
        super().__init__(
            backend.model,
            retry_max_attempts=backend.retry_max_attempts,
            retry_wait_min=backend.retry_wait_min,
            idle_timeout=backend.idle_timeout,
            model_settings=backend.model_settings,
        )
        self.backend, self.prompt = backend, prompt
        # The model's entry in litellm's table.
        self.listed: Mapping[str, Any] = {}
        # `work` sets these: the tokens used, and the real cost where that can differ from the quote.
        self.usage = Usage()
        self.settled: float | None = None
        # The provider has taken the job: it is paid for even if the rest fails, and must not be ordered twice.
        self.accepted = False

    def quote(self) -> float | None:
        """The most that the work should cost at the listed prices."""
        raise NotImplementedError

    def units(self) -> float:
        """The number that the user's `costPerUnit` is multiplied by, such as the seconds of a video."""
        return 1

    async def work(self, litellm: Any) -> str:
        raise NotImplementedError

    def rate(self, *keys: str) -> float | None:
        """The first of these prices that is listed."""
        return next((float(self.listed[key]) for key in keys if isinstance(self.listed.get(key), int | float)), None)

    def arguments(self, **defaults: Any) -> dict[str, Any]:
        """The keyword arguments for one of litellm's functions. The model's `options` in the settings win."""
        fixed = {"num_retries": 0, "max_retries": 0, "timeout": self.idle_timeout + 1}
        return {**self.backend.connection(self.model), **fixed, **defaults, **self.backend.request_defaults}

    async def discover(self, listed: ModelInfo) -> ModelInfo:
        await self.backend.prepare()
        table = (await loaded_litellm()).model_cost
        self.listed = table.get(self.model) or table.get(name_at_provider(self.model)) or {}
        return ModelInfo()  # Without a price for tokens, the budget relies on `flat_cost` alone.

    def flat_cost(self, messages: Sequence[ChatMessage] = ()) -> float | None:
        if (stated := self.model_settings.get("costPerUnit")) is not None:
            return float(stated) * self.units()
        quote = self.quote()
        if quote is None and not self.listed and self.backend.info.price == FREE:
            return 0.0
        return quote

    def priced(self, response: LLMResponse, model: str = "") -> LLMResponse:
        unfinished = not response.finish_reason
        stated = "costPerUnit" in self.model_settings and not unfinished
        cost = self.flat_cost() if stated or self.settled is None else self.settled
        usage = replace(self.usage, estimated=unfinished or (self.usage.estimated and not stated))
        return replace(response, cost=cost, usage=usage, model=self.model, provider=self.provider)

    def retry_wait(self, error: Exception, attempt: int) -> float | None:
        # After a silence or a broken connection, nobody knows whether the work was done and billed.
        refused = type(error) in (errors.APIError, errors.RateLimitError)
        return super().retry_wait(error, attempt) if refused and not self.accepted else None

    async def stream(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> AsyncGenerator[Chunk]:
        try:
            text = await self.work(await loaded_litellm())
        except Exception as error:
            if self.accepted:
                yield {}  # The empty chunk marks the call as begun, so that its cost is counted.
            raise self.explain(error) from error
        yield {"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]}

    def explain(self, error: Exception) -> errors.LLMError:
        known = error if isinstance(error, errors.LLMError) else self.backend.translate(error, self.model)
        # The usual messages for these two errors give advice that fits only the conversation's own model.
        if isinstance(known, errors.NotFoundError):
            return errors.NotFoundError(f"{self.model} is unknown, or cannot do this: check its name and its address.")
        if isinstance(known, errors.ContextWindowExceededError):
            return errors.BadRequestError(f"The input is too large for {self.model}: use a smaller one.")
        if isinstance(known, errors.APIConnectionError) and not isinstance(error, errors.LLMError):
            return errors.APIConnectionError(
                f"{self.model} failed ({one_line(str(error).split('Traceback')[0], 300)})."
            )
        return known


async def run_errand(run: RunHandle, errand: Errand, purpose: str) -> str:
    """A side call of `run`: it has no tools and no history, and the run's budgets and ledger cover it."""
    try:
        return (await run.ask([user_message(errand.prompt)], purpose, llm=errand)).content
    except ModelPricingUnavailableError:
        raise ModelPricingUnavailableError(
            f"{errand.model} has no known price, so a cost cap cannot hold: "
            'set its costPerUnit under "models" in config.json.'
        ) from None
