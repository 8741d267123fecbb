"""What every backend shares: settings, prices, and streaming built on a plain `complete`."""

import asyncio
import random
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, TypeVar

from bandstand.runtime.base.executor import THREADS, blocking
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.llm.assembly import Assembler, Chunk
from bandstand.runtime.llm.catalog import ModelInfo, model_info
from bandstand.runtime.llm.dialects import is_grok
from bandstand.runtime.llm.errors import LONGEST_RETRY_WAIT, LLMError
from bandstand.runtime.llm.http import shared_connections
from bandstand.runtime.llm.messages import ChatMessage, ToolCall, text_tokens
from bandstand.runtime.llm.providers import provider_of
from bandstand.runtime.llm.rate_limits import Limiter, limiter_for
from bandstand.runtime.llm.responses import CompletionResponse, LLMResponse

# The names under which a request may carry its output limit.
OUTPUT_LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class BaseLLM:
    """A way to reach a model. A subclass implements `complete`, or `stream` if it can stream.

    Keyword arguments that no constructor names are sent with every request.
    """

    api_base: str | None = None

    def __init__(
        self,
        model: str = "",
        *,
        retry_max_attempts: int = 5,
        retry_wait_min: float = 1.0,
        retry_wait_max: float = 30.0,
        idle_timeout: float = 300.0,
        model_settings: Mapping[str, Any] | None = None,
        max_context_tokens: int | None = None,
        max_retries: int | None = None,
        retry_wait_multiplier: float | None = None,
        **request_defaults: Any,
    ) -> None:
        if max_retries is not None and not (isinstance(max_retries, int) and max_retries >= 0):
            raise ValueError(f"max_retries must be a whole number, 0 or more; got {max_retries!r}.")
        self.model = model
        self.retry_max_attempts = retry_max_attempts if max_retries is None else max_retries + 1
        # The first wait, which doubles with each attempt. By default it is the shortest.
        self.retry_wait_multiplier = retry_wait_multiplier
        self.retry_wait_min = retry_wait_min
        self.retry_wait_max = retry_wait_max
        self.idle_timeout = idle_timeout
        self.model_settings = model_settings or {}
        self.max_context_tokens = max_context_tokens
        self.request_defaults = request_defaults
        # What the server's refusals have taught: features to do without, and the most tokens that a request may use.
        self.refused: set[str] = set()
        self.largest_request: int | None = None
        # The most tokens a second that the model has been seen to write.
        self.fastest_pace: float | None = None
        self._prepared = False
        self._preparing: asyncio.Future[None] | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r})"

    @property
    def provider(self) -> str:
        return provider_of(self.model)

    @property
    def issuer(self) -> str:
        """Who signs this model's reasoning, and alone may be sent it again."""
        return self.provider

    @cached_property
    def info(self) -> ModelInfo:
        return model_info(self.model, self.api_base, self.model_settings)

    @cached_property
    def limiter(self) -> Limiter:
        return limiter_for(self.provider, self.api_base)

    @property
    def chosen_output_limit(self) -> int | None:
        """The limit in the request's own options, if they have one."""
        options = self.request_defaults | (self.request_defaults.get("extra_body") or {})
        return next(filter(None, map(options.get, OUTPUT_LIMIT_NAMES)), None)

    @property
    def limit_covers_reasoning(self) -> bool:
        """Whether reasoning counts towards the output limit. xAI applies the limit to the answer alone."""
        return not is_grok(self.model) or self.info.reasoning is False

    @property
    def may_tag_reasoning(self) -> bool:
        """Whether a reply may hold reasoning that ends in `</think>` and has no opening tag."""
        return False

    async def prepare(self) -> None:
        """Learn what can be learned of the model before the first call."""
        if not self._prepared:
            # Concurrent runs await one request for the model's details.
            learning = self._preparing  # A run on another thread may replace it at any moment.
            if not learning or learning.get_loop() is not asyncio.get_running_loop():
                learning = self._preparing = asyncio.ensure_future(self._learn())
                learning.add_done_callback(_mark_error_as_seen)
            await asyncio.shield(learning)

    async def _learn(self) -> None:
        try:
            info = await self.discover(await THREADS.run(lambda: self.info))
            windows = [window for window in (info.window, self.max_context_tokens) if window]
            self.info = replace(info, window=min(windows, default=None))
            self._prepared = True
        finally:
            self._preparing = None

    async def discover(self, listed: ModelInfo) -> ModelInfo:
        """What the server itself can add to the catalog's entry."""
        return listed

    async def served_models(self) -> list[str]:
        """The models that this backend's own server offers, as `provider/name`."""
        return []

    def complete(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> LLMResponse:
        """One blocking call, without retries."""
        if type(self).stream is BaseLLM.stream:
            raise NotImplementedError(f"{type(self).__name__} must implement complete() or stream().")

        async def collect() -> LLMResponse:
            assembler = Assembler(may_tag_reasoning=self.may_tag_reasoning)
            async with shared_connections():
                async for chunk in self.stream(model, messages, **{**self.request_defaults, **kwargs}):
                    assembler.feed(chunk)
            return self.priced(assembler.response(text_tokens(str(messages))), model)

        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:  # The caller's own thread may be running a loop.
            return thread.submit(asyncio.run, collect()).result()

    async def stream(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> AsyncGenerator[Chunk]:
        """The reply as chat completion chunks. Closing the generator ends the call."""
        response = await blocking(self.complete, model, messages, **kwargs)
        if isinstance(response, CompletionResponse):
            response = self.finalize(response, model)
        yield as_chunk(response)

    def finalize(self, response: CompletionResponse, model: str) -> LLMResponse:
        """Normalise and price a reply."""
        if not response.choices:
            raise LLMError(f"{model} returned no choices.")
        choice = response.choices[0]
        assembler = Assembler()
        calls = [{**call, "index": index} for index, call in enumerate(choice.message.tool_calls or [])]
        delta = {"content": choice.message.content, "tool_calls": calls}
        assembler.feed({"choices": [{"delta": delta, "finish_reason": choice.finish_reason or "stop"}]})
        reply = assembler.response(prompt_estimate=0)
        return self.priced(replace(reply, usage=response.usage or reply.usage), model)

    def priced(self, response: LLMResponse, model: str = "") -> LLMResponse:
        """The reply with its cost: by a price in the settings, else as the server reported it, else by the catalog."""
        model = model or self.model
        info = self.info if model == self.model else model_info(model, self.api_base)
        reported = response.cost is not None and "inputCostPerMillion" not in self.model_settings
        cost = response.cost if reported else info.cost(response.usage)
        issuer = self.issuer if provider_of(model) == self.provider else provider_of(model)
        return replace(response, cost=cost, model=model, provider=issuer)

    def flat_cost(self, messages: Sequence[ChatMessage]) -> float | None:
        """The cost of a call to a model that is not priced by tokens."""
        return None

    def retry_wait(self, error: Exception, attempt: int) -> float | None:
        """Seconds to wait after a failed attempt (the first is 1), or None to give up."""
        passing = error.retryable if isinstance(error, LLMError) else isinstance(error, ConnectionError | TimeoutError)
        if not passing or attempt >= self.retry_max_attempts:
            return None
        if isinstance(error, LLMError) and error.retry_after is not None:
            return error.retry_after if error.retry_after <= LONGEST_RETRY_WAIT else None
        doubled = (self.retry_wait_multiplier or self.retry_wait_min) * 2.0 ** (attempt - 1)
        # Jitter keeps a hundred agents from coming back at the same instant.
        return min(self.retry_wait_max, max(self.retry_wait_min, doubled)) * random.uniform(0.75, 1.0)


def _mark_error_as_seen(done: "asyncio.Future[None]") -> None:
    """asyncio logs an error that nobody retrieves, as happens when every waiter has been cancelled."""
    if not done.cancelled():
        done.exception()


def _call_fragment(index: int, call: ToolCall) -> dict[str, Any]:
    fragment = {"index": index, "id": call["id"], "function": call["function"], **call.get("provider_fields", {})}
    if "problem" in call:  # Its arguments were replaced by `{}`, with which the assembler would let it run.
        fragment["function"] = {**call["function"], "arguments": "null"}
    return fragment


def as_chunk(response: LLMResponse) -> Chunk:
    usage = response.usage
    details = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    delta = {
        "content": response.commentary + response.content,
        "answer_starts_at": len(response.commentary),
        "reasoning_content": response.reasoning,
        "tool_calls": [_call_fragment(index, call) for index, call in enumerate(response.tool_calls)],
        **response.provider_fields,
    }
    return {
        "choices": [{"delta": delta, "finish_reason": response.finish_reason or "stop"}],
        "usage": {**asdict(usage), "prompt_tokens_details": details, "cost": response.cost},
    }


Backend = TypeVar("Backend", bound=type[BaseLLM])
BUILT_IN_TAGS = ("auto", "direct", "litellm")
BACKENDS: dict[str, type[BaseLLM]] = {}


def register_llm(tag: str) -> Callable[[Backend], Backend]:
    """Give a backend the tag by which `backend` in the settings names it."""

    def register(backend: Backend) -> Backend:
        # The built-in backends load late, and their tags are theirs even before they have.
        built_in = backend.__module__.startswith(f"{__package__}.")
        if tag in BACKENDS or (tag in BUILT_IN_TAGS and not built_in):
            raise BackendTakenError(f'The backend tag "{tag}" is taken. Register yours under another.')
        BACKENDS[tag] = backend
        return backend

    return register


class BackendTakenError(ConfigError, ValueError):
    """A tag was registered twice."""
