"""The LLMQuery span: one model call with its retries."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Protocol

from bandstand.runtime.core.dispatch import Dispatcher, Span
from bandstand.runtime.core.history import History
from bandstand.runtime.core.merging import agreed, edited_messages
from bandstand.runtime.exceptions import StaleQueryError
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.budget import output_ceiling
from bandstand.runtime.llm.assembly import Assembler, Chunk
from bandstand.runtime.llm.errors import APITimeoutError, ended_early
from bandstand.runtime.llm.messages import ChatMessage, for_wire, prompt_tokens
from bandstand.runtime.llm.responses import LLMResponse, Usage

MAX_QUERY_RESTARTS = 3


class Querying(ev.RunHandle, Protocol):
    dispatcher: Dispatcher
    history: History
    system: str
    options: dict[str, Any]


async def query(run: Querying) -> LLMResponse:
    """Ask the model, and add its reply to the history."""
    await run.config.llm.prepare()
    restarts, attempt = 0, 1
    while True:
        one = _Query(run, attempt)
        try:
            return await one.ask()
        except StaleQueryError:
            attempt = one.attempt
        except Exception:
            restarts += 1
            if not one.span.exit_effects.of(fx.RetryQuery) or restarts > MAX_QUERY_RESTARTS:
                raise


class _Query:
    def __init__(self, run: Querying, attempt: int) -> None:
        self.run, self.llm, self.attempt = run, run.config.llm, attempt
        self.span = Span()
        self.billed: LLMResponse | None = None

    async def ask(self) -> LLMResponse:
        run, fire = self.run, self.run.dispatcher.fire
        head = run, self.llm.model, run.iteration
        async with run.dispatcher.span(lambda outcome: ev.LLMQueryExit(*head, outcome, self.billed)) as self.span:
            messages = await self._enter()
            effects = await fire(ev.LLMQuerySend(*head, tuple(messages)))
            if supplied := effects.of(fx.SupplyLLMResponse):
                response = self.billed = self._supplied(agreed(supplied))
            else:
                limits = [limit.max_tokens for limit in effects.of(fx.LimitOutput)]
                response = await self._call(messages, min(limits, default=None))
            effects = await fire(ev.LLMQueryComplete(*head, response))
            if changes := effects.of(fx.ModifyLLMResponse):
                changed = agreed(changes).response
                response = replace(response, content=changed) if isinstance(changed, str) else changed
            self.span.result = response
            if response.content.strip() or response.tool_calls:
                run.history.append(response.as_message())
        return response

    async def _enter(self) -> list[ChatMessage]:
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
        usage, calls = Usage(supply.prompt_tokens, supply.completion_tokens), tuple(supply.tool_calls)
        return LLMResponse(supply.content, "", calls, "stop", usage, supply.cost_usd, self.llm.model, self.llm.issuer)

    async def _call(self, messages: Sequence[ChatMessage], limit: int | None) -> LLMResponse:
        run, llm = self.run, self.llm
        options = {**llm.request_defaults, **run.options}
        counted = prompt_tokens(messages, run.tool_schemas)
        estimate = round(counted * run.history.token_ratio)
        own_limit = options.get("max_tokens") or output_ceiling(llm, estimate)
        if limit:
            options["max_tokens"] = min(limit, own_limit)
        if run.tool_schemas:
            options["tools"] = list(run.tool_schemas)
        wire = for_wire(messages, llm.issuer, vision=llm.info.vision is not False)
        while True:
            try:
                response = await self._attempt(wire, options, estimate)
                break
            except Exception as error:
                await self._wait_to_retry(error)
        if not response.usage.estimated:
            run.history.calibrate(counted, response.usage.prompt_tokens)
        return replace(response, rationed=response.finish_reason == "length" and bool(limit and limit < own_limit))

    async def _wait_to_retry(self, error: Exception) -> None:
        run, llm = self.run, self.llm
        if error is run.dispatcher.abort or (wait := llm.retry_wait(error, self.attempt)) is None:
            raise error
        partial, self.billed = self.billed, None
        await run.dispatcher.fire(ev.LLMQueryRetry(run, llm.model, run.iteration, self.attempt, error, wait, partial))
        self.attempt += 1
        await run.hold(asyncio.sleep(wait))
        if partial:
            raise StaleQueryError  # The failed attempt used up its reservation, so the next needs its own.

    async def _attempt(self, wire: list[dict[str, Any]], options: dict[str, Any], estimate: int) -> LLMResponse:
        assembler, llm, history = Assembler(), self.llm, self.run.history
        try:
            async with aclosing(llm.stream(llm.model, wire, **options)) as chunks:
                await self._read(chunks, assembler)
            if not assembler.finish_reason:
                raise ended_early()
        except BaseException as error:
            cancelled = isinstance(error, asyncio.CancelledError)
            if assembler.started or cancelled:
                self.billed = llm.priced(assembler.response(estimate))
            if cancelled and self.billed and self.billed.content.strip():
                # What was shown stays. Its calls and unsigned reasoning could not be replayed.
                kept = replace(self.billed, tool_calls=(), provider_fields={}).as_message()
                history.append({**kept, "display": {"interrupted": True}})
            raise
        self.billed = llm.priced(assembler.response(estimate, history.call_ids()))
        return self.billed

    async def _read(self, chunks: AsyncIterator[Chunk], assembler: Assembler) -> None:
        run, llm, loop = self.run, self.llm, asyncio.get_running_loop()
        observers, heard = run.dispatcher.chunk_handlers(), loop.time()

        timer: asyncio.TimerHandle

        # One timer that looks at the clock costs far less than a new timeout for every chunk.
        def check() -> None:
            nonlocal timer
            if loop.time() >= heard + llm.idle_timeout:
                deadline.reschedule(0)
            else:
                timer = loop.call_at(heard + llm.idle_timeout, check)

        timer = loop.call_later(llm.idle_timeout, check)
        try:
            async with asyncio.timeout(None) as deadline:
                async for chunk in chunks:
                    heard, before = loop.time(), assembler.characters
                    text, reasoning = assembler.feed(chunk)
                    if observers and assembler.characters > before:
                        facts = text, reasoning, assembler.calling, assembler.characters
                        await self._observe(observers, ev.LLMQueryChunk(run, llm.model, run.iteration, *facts))
        except TimeoutError as error:
            if not deadline.expired():
                raise
            raise APITimeoutError(
                f"{llm.provider} sent nothing for {llm.idle_timeout:g} s: raise idleTimeout if the model is just slow."
            ) from error
        finally:
            timer.cancel()

    async def _observe(self, observers: Sequence[Any], event: ev.LLMQueryChunk) -> None:
        try:
            for observer in observers:
                if (reply := observer(event)) is not None and inspect.isawaitable(reply):
                    await reply
        except Exception as error:
            self.run.dispatcher.abort = error
            raise
