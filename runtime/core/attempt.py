"""One attempt at a model call: reading its stream, noticing silence, and knowing what it cost however it ends."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from bandstand.runtime.llm.assembly import Assembler, Chunk
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.catalog import FREE
from bandstand.runtime.llm.errors import APIError, APITimeoutError, LLMError, RateLimitError, ended_early
from bandstand.runtime.llm.messages import Wire
from bandstand.runtime.llm.rate_limits import Place
from bandstand.runtime.llm.responses import LLMResponse, Usage
from bandstand.runtime.llm.watch import CallWatch, reset_watch, set_watch

# Tokens a second that a model is assumed to write, unless it has shown more. Most reasoning models write fewer,
# but a slow reply proves nothing, since it may only have been slow to start.
ASSUMED_PACE = 150.0
# A timed pace is raised by this much, since it includes the wait for the first token.
PACE_MARGIN = 1.2
# A reply is timed only if it is at least this long, since a shorter one says little about the pace.
_MIN_TIMED_TOKENS = 200
_MIN_TIMED_SECONDS = 0.2

# A callback for the text and the reasoning that a chunk added.
OnText = Callable[[str, str], Awaitable[None]]


class Attempt:
    """Sends one request. `most_output` is the limit on its reply, and `rationed` says that a budget set it."""

    def __init__(self, llm: BaseLLM, place: Place, prompt_estimate: int, most_output: int, *, rationed: bool) -> None:
        self._llm = llm
        self._place = place
        self._prompt_estimate = prompt_estimate
        self._most_output = most_output
        # Where the server would let the model think past the limit, the stream is closed from this side.
        self._enforces_limit = rationed and not llm.limit_covers_reasoning
        self._watch = CallWatch(lambda headers: llm.limiter.read_headers(place, headers))
        self.assembler = Assembler(may_tag_reasoning=llm.may_tag_reasoning)

    async def run(
        self, wire: Wire, options: dict[str, Any], on_text: OnText | None, used_ids: Collection[str]
    ) -> LLMResponse:
        llm = self._llm
        token = set_watch(self._watch)
        try:
            async with aclosing(llm.stream(llm.model, wire, **options)) as chunks:
                await self._read(chunks, on_text)
        finally:
            reset_watch(token)
        if not self.assembler.finish_reason:
            raise ended_early()
        if not self.assembler.characters:
            llm.limiter.got_through(self._place)
        response = self.assembler.response(self._prompt_estimate, used_ids)
        if not response.usage.estimated:
            self._record_pace(response.usage)
        elif llm.info.reasoning or llm.info.price != FREE:  # Where nothing is charged, a guess would only mislead.
            response = replace(response, usage=self._with_silent_output(response.usage))
        return llm.priced(response)

    def may_be_billed(self, error: BaseException) -> bool:
        """Whether the provider may charge for an attempt that ended in this error."""
        if self.assembler.characters or isinstance(error, asyncio.CancelledError | APITimeoutError):
            return True
        refused = isinstance(error, RateLimitError) or (isinstance(error, LLMError) and not isinstance(error, APIError))
        # An `Errand` (a search or a picture) sends an empty chunk once its job is taken. That sets `started`, since
        # the job is billed whatever fails afterwards.
        return (self.assembler.started or self._watch.accepted) and not (refused and self._watch.accepted)

    def cut_short(self) -> LLMResponse:
        """The reply as far as it came, with an estimate of what it cost."""
        response = self.assembler.response(self._prompt_estimate)
        return self._llm.priced(replace(response, usage=self._with_silent_output(response.usage)))

    def cost_if_lost(self, seconds_from_now: float) -> LLMResponse:
        """What to charge if nothing more is ever heard of the call. It has no text, which keeps it cheap to make."""
        usage = self.assembler.usage(self._prompt_estimate, self._written_tokens)
        usage = replace(self._with_silent_output(usage, seconds_from_now), estimated=True)
        return self._llm.priced(LLMResponse(finish_reason="", usage=usage))

    @property
    def _written_tokens(self) -> int:
        """An estimate, at three and a half characters a token."""
        return self.assembler.characters * 2 // 7

    def _with_silent_output(self, usage: Usage, more_seconds: float = 0.0) -> Usage:
        """A model may think without showing it, so an uncounted reply is charged by its time, up to its limit."""
        llm = self._llm
        if not usage.estimated or llm.info.reasoning is False:
            return usage
        pace = max(ASSUMED_PACE, (llm.fastest_pace or 0.0) * PACE_MARGIN)
        possible = int(pace * (time.monotonic() - self._watch.sent_at + more_seconds))
        if llm.limit_covers_reasoning:
            possible = min(possible, self._most_output)
        return replace(usage, completion_tokens=max(usage.completion_tokens, possible), total_tokens=0)

    def _record_pace(self, usage: Usage) -> None:
        seconds = time.monotonic() - self._watch.sent_at
        if usage.completion_tokens >= _MIN_TIMED_TOKENS and seconds >= _MIN_TIMED_SECONDS:
            self._llm.fastest_pace = max(self._llm.fastest_pace or 0.0, usage.completion_tokens / seconds)

    async def _read(self, chunks: AsyncIterator[Chunk], on_text: OnText | None) -> None:
        llm, assembler, watch = self._llm, self.assembler, self._watch
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        # One timer that looks at the clock costs far less than a new timeout for every chunk.
        def check_for_silence() -> None:
            nonlocal timer
            if (left := watch.heard_at + llm.idle_timeout - time.monotonic()) <= 0:
                deadline.reschedule(0)
            else:
                timer = loop.call_later(left, check_for_silence)

        timer = loop.call_later(llm.idle_timeout, check_for_silence)
        try:
            async with asyncio.timeout(None) as deadline:
                async for chunk in chunks:
                    watch.heard()
                    before = assembler.characters
                    text, reasoning = assembler.feed(chunk)
                    if assembler.characters == before:
                        continue
                    if not before:
                        llm.limiter.got_through(self._place)
                    if on_text:
                        await on_text(text, reasoning)
                    if self._enforces_limit and self._written_tokens > self._most_output:
                        assembler.finish_reason = assembler.finish_reason or "length"
                        return
        except TimeoutError as error:
            if not deadline.expired():
                raise
            raise APITimeoutError(
                f"{llm.provider} sent nothing for {llm.idle_timeout:g} s: raise idleTimeout if the model is just slow."
            ) from error
        finally:
            timer.cancel()
