"""The LLMQuery span: one model call with its retries."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from bandstand.runtime.base.display import Display
from bandstand.runtime.core.attempt import Attempt
from bandstand.runtime.core.dispatch import Dispatcher, Span
from bandstand.runtime.core.history import History
from bandstand.runtime.core.merging import agreed, edited_messages
from bandstand.runtime.exceptions import StaleQueryError
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.budget import output_ceiling
from bandstand.runtime.llm import errors
from bandstand.runtime.llm.base import OUTPUT_LIMIT_NAMES
from bandstand.runtime.llm.dialects import without_reasoning
from bandstand.runtime.llm.messages import ChatMessage, Wire, for_wire, prompt_tokens
from bandstand.runtime.llm.rate_limits import Place, Retries
from bandstand.runtime.llm.responses import LLMResponse

MAX_QUERY_RESTARTS = 3


class Querying(ev.RunHandle, Protocol):
    """What a query needs of its run."""

    dispatcher: Dispatcher
    history: History
    system: str
    options: dict[str, Any]


@dataclass
class _Tries:
    """The record of failed attempts, which carries over when a query starts again from its Enter stage."""

    failures: int = 0
    # The attempt that counts against `retry_max_attempts`. Refusals by a rate limit do not raise it.
    attempt: int = 1
    # The kinds of refusal for which the request has been changed. A second refusal of the same kind is an error.
    mended: set[str] = field(default_factory=set)


async def query(run: Querying) -> LLMResponse:
    """Ask the model, and add its reply to the history."""
    await run.config.llm.prepare()
    restarts = 0
    tries = _Tries()
    while True:
        current = _Query(run, tries)
        try:
            return await current.send()
        except StaleQueryError:
            continue
        except Exception:
            restarts += 1
            if not current.span.exit_effects.of(fx.RetryQuery) or restarts > MAX_QUERY_RESTARTS:
                raise


class _Query:
    """One pass through the span's four stages."""

    def __init__(self, run: Querying, tries: _Tries) -> None:
        self.run = run
        self.llm = run.config.llm
        self.tries = tries
        self.span = Span()
        self.billed: LLMResponse | None = None

    async def send(self) -> LLMResponse:
        run, fire = self.run, self.run.dispatcher.fire
        model, iteration = self.llm.model, run.iteration

        def exit_event(outcome: Any) -> ev.LLMQueryExit:
            return ev.LLMQueryExit(run, model, iteration, outcome=outcome, billed=self.billed)

        async with run.dispatcher.span(exit_event) as self.span:
            messages = await self._enter()
            effects = await fire(ev.LLMQuerySend(run, model, iteration, tuple(messages)))
            if supplied := effects.of(fx.SupplyLLMResponse):
                response = self.billed = self._supplied(agreed(supplied))
            else:
                limits = [limit.max_tokens for limit in effects.of(fx.LimitOutput)]
                text_only = bool(effects.of(fx.ForbidToolCalls))
                response = await self._call(messages, min(limits, default=None), text_only=text_only)
            effects = await fire(ev.LLMQueryComplete(run, model, iteration, response))
            if changes := effects.of(fx.ModifyLLMResponse):
                response = agreed([change.applied_to(response) for change in changes])
            self.span.result = response
            if response.content.strip() or response.tool_calls:
                run.history.append(response.as_message())
            if not supplied and not response.usage.estimated:
                run.history.note_count(response.usage)
        return response

    async def _enter(self) -> list[ChatMessage]:
        """Fire Enter, apply the hooks' persistent edits to the history, and return the messages to send."""
        run = self.run
        system: list[ChatMessage] = [{"role": "system", "content": run.system}] if run.system else []
        messages = [*system, *run.history.messages]
        effects = await run.dispatcher.fire(ev.LLMQueryEnter(run, self.llm.model, run.iteration, tuple(messages)))
        drops, adds = effects.of(fx.DropMessages), effects.of(fx.AddMessages)
        if not drops and not adds:
            return messages
        sent, kept = edited_messages(messages, drops, adds)
        if system and not any(message is system[0] for message in kept):
            run.system = ""
        run.history.replace(message for message in kept if not system or message is not system[0])
        return sent

    def _supplied(self, supply: fx.SupplyLLMResponse) -> LLMResponse:
        return LLMResponse(
            content=supply.content or "",
            tool_calls=tuple(supply.tool_calls),
            finish_reason="stop",
            usage=supply.usage,
            cost=supply.cost_usd,
            model=self.llm.model,
            provider=self.llm.issuer,
        )

    async def _call(self, messages: Sequence[ChatMessage], limit: int | None, *, text_only: bool) -> LLMResponse:
        """Call the model, retrying as needed. `limit` is the lowest output limit that a hook asked for."""
        run, llm = self.run, self.llm
        counted = prompt_tokens(messages, run.tool_schemas)
        estimate = round(counted * run.history.token_ratio)
        options = {**llm.request_defaults, **run.options}
        limit_name = next((name for name in OUTPUT_LIMIT_NAMES if name in llm.request_defaults), "max_tokens")
        chosen = options.pop("max_tokens", None) or options.pop(limit_name, None)
        own_limit = chosen or output_ceiling(llm, estimate)
        if limit or llm.largest_request:
            chosen = min(limit or own_limit, own_limit, output_ceiling(llm, estimate, most=own_limit))
        elif not chosen and "maxOutputTokens" in llm.model_settings:
            chosen = output_ceiling(llm, estimate, most=llm.model_settings["maxOutputTokens"])
        if chosen:
            options[limit_name] = chosen
        if limit and (body := options.get("extra_body")):  # These fields are sent in place of the request's own.
            lowered = {name: min(body[name] or chosen, chosen) for name in OUTPUT_LIMIT_NAMES if name in body}
            options["extra_body"] = body | lowered
        if run.tool_schemas:
            options["tools"] = list(run.tool_schemas)
            if text_only:
                options["tool_choice"] = "none"
        wire = for_wire(messages, llm.issuer, vision=llm.info.vision is not False)
        rationed = bool(limit and limit < own_limit)
        # Anthropic's rate limits leave out cached tokens, and the last prompt is taken to be cached.
        cached = run.history.counted_prompt_tokens if llm.provider == "anthropic" else 0
        retries = Retries(llm.retry_max_attempts, shortest_wait=llm.retry_wait_min, longest_wait=llm.retry_wait_max)
        with llm.limiter.place(llm.model, estimate, retries, cached=cached, is_lead=run.depth == 1) as place:
            while True:
                if not llm.limiter.admit(place):
                    await self._notify_progress(None)
                    await run.hold(llm.limiter.turn(place))
                most_output = chosen or llm.info.max_output or own_limit
                attempt = Attempt(llm, place, prompt_estimate=estimate, most_output=most_output, rationed=rationed)
                try:
                    response = await self._run_attempt(attempt, wire, options)
                    break
                except Exception as error:
                    if too_large := self._too_large_to_wait_for(error, place):
                        raise too_large from error
                    self._restart_if_mendable(error, estimate, chosen)
                    await self._wait_to_retry(error, place)
        if not response.usage.estimated:
            run.history.calibrate(counted, response.usage.prompt_tokens)
        if response.finish_reason == "content_filter":  # The provider has withdrawn the reply, so no call may run.
            return replace(response, content="", commentary="", tool_calls=(), provider_fields={})
        return replace(response, rationed=rationed and response.finish_reason == "length")

    async def _run_attempt(self, attempt: Attempt, wire: Wire, options: dict[str, Any]) -> LLMResponse:
        run, llm, assembler = self.run, self.llm, attempt.assembler
        observers = run.dispatcher.observers("on_llm_query_chunk")

        async def on_text(text: str, reasoning: str) -> None:
            chunk = ev.LLMQueryChunk(
                run,
                llm.model,
                run.iteration,
                text=text,
                reasoning=reasoning,
                calling=assembler.calling,
                characters=assembler.characters,
            )
            await self._notify(observers, chunk)

        await self._notify_progress(attempt.cost_if_lost)
        try:
            self.billed = await attempt.run(wire, options, on_text if observers else None, run.history.call_ids())
        except BaseException as error:
            if attempt.may_be_billed(error):
                self.billed = attempt.cut_short()
            if isinstance(error, asyncio.CancelledError) and self.billed and self.billed.content.strip():
                # The text that was shown stays in the history. Its unfinished tool calls and unsigned reasoning
                # are dropped, because they could not be sent back to the provider.
                kept = replace(self.billed, tool_calls=(), provider_fields={}).as_message()
                run.history.append({**kept, "display": dict(Display(interrupted=True))})
            raise
        return self.billed

    def _too_large_to_wait_for(self, error: Exception, place: Place) -> errors.RequestTooLargeError | None:
        """Some providers answer a prompt that is larger than a whole minute's limit with an ordinary 429."""
        llm = self.llm
        if not isinstance(error, errors.RateLimitError):
            return None
        most = error.tokens_a_minute or llm.limiter.tokens_a_minute(llm.model)
        if not most or place.fresh_tokens <= most:
            return None
        llm.largest_request = most
        return errors.request_too_large(llm.provider, most)

    def _restart_if_mendable(self, error: Exception, prompt_estimate: int, output_limit: int | None) -> None:
        """Start the query again if the server has refused something that the request can do without."""
        llm, history = self.llm, self.run.history
        kind = error.feature if isinstance(error, errors.UnsupportedFeatureError) else type(error).__name__
        if kind in self.tries.mended:
            return
        if isinstance(error, errors.UnsupportedFeatureError):
            llm.refused.add(error.feature)
        elif isinstance(error, errors.StaleReasoningError):
            history.replace(map(without_reasoning, history.messages))
        elif isinstance(error, errors.RequestTooLargeError):
            llm.largest_request = error.tokens_a_minute
            if output_limit and output_limit <= output_ceiling(llm, prompt_estimate):
                return  # The prompt itself is too large.
        else:
            return
        self.tries.mended.add(kind)
        raise StaleQueryError from error

    async def _wait_to_retry(self, error: Exception, place: Place) -> None:
        run, llm, tries = self.run, self.llm, self.tries
        # The limiter counts a throttled call's attempts, and only while no other call gets through.
        # A limit that strikes in the middle of a reply has cost money, so it counts as any other failure does.
        throttled = error if isinstance(error, errors.RateLimitError) and not self.billed else None
        if error is run.dispatcher.abort:
            raise error
        wait = llm.retry_wait(error, 1 if throttled else tries.attempt)
        if wait is None:
            raise error
        if throttled:
            wait = llm.limiter.refused(place, throttled)
        else:
            llm.limiter.ended(place)
            tries.attempt += 1
        tries.failures += 1
        number = tries.failures if throttled else tries.attempt - 1
        partial, self.billed = self.billed, None
        retry = ev.LLMQueryRetry(
            run, llm.model, run.iteration, attempt_number=number, exception=error, wait_seconds=wait, partial=partial
        )
        await run.dispatcher.fire(retry)
        if not throttled:
            await run.hold(asyncio.sleep(wait))
        if partial:
            raise StaleQueryError  # The failed attempt used up its reservation, so the next needs its own.

    async def _notify_progress(self, cost_if_lost: Callable[[float], LLMResponse] | None) -> None:
        run = self.run
        progress = ev.LLMQueryProgress(run, self.llm.model, run.iteration, cost_if_lost)
        await self._notify(run.dispatcher.observers("on_llm_query_progress"), progress)

    async def _notify(self, observers: Sequence[Callable[[Any], Any]], event: ev.Event) -> None:
        try:
            for observer in observers:
                if (reply := observer(event)) is not None and inspect.isawaitable(reply):
                    await reply
        except Exception as error:
            self.run.dispatcher.abort = error
            raise
