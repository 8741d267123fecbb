"""The protocol in which a reply's action is its tool calls, and the ToolCall span."""

import asyncio
import functools
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bandstand.runtime.api.updates import InnerCall, ToolProgress
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import describe_error, head_and_tail
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.core.loop import Protocol, Run
from bandstand.runtime.core.merging import agreed
from bandstand.runtime.exceptions import BandstandError, ToolError
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.results import Continue, ExecResult, Intent, Return, Risk, ToolResult
from bandstand.runtime.llm.messages import UNKNOWN_EFFECT, ChatMessage, ToolCall, new_id, stand_in_result
from bandstand.runtime.llm.responses import LLMResponse
from bandstand.runtime.tools.context import Invocation, ToolContext, Workbench, result_limit
from bandstand.runtime.tools.folding import folded
from bandstand.runtime.tools.habits import from_other_tool
from bandstand.runtime.tools.naming import meant_tool, no_such_tool
from bandstand.runtime.tools.tool import Action, Tool, call_function

GO_ON = "Your reply was cut off by the spending limit on one call. Continue exactly where it stopped."
NOT_RUN = "Not run: the turn was interrupted before this call started."

log = logging.getLogger(__name__)


class ToolCalls(Protocol):
    """Carries out the tool calls of each reply, through the hooks, and ends the run at a reply that has none."""

    def __init__(
        self, tools: Callable[[], Iterable[Tool]], bench: Workbench, offered: Callable[[], Iterable[Tool]] | None = None
    ) -> None:
        self._tools, self.bench = tools, bench
        # The tools whose definitions the model is sent. They may be fewer than all, plus one that loads the rest.
        self._offered = offered or tools
        self.last_response = LLMResponse()
        self._cut_pieces: list[str] = []

    @property
    def tools(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in (*self._tools(), *self._offered())}

    def tool_schemas(self) -> Sequence[Mapping[str, Any]]:
        return [tool.schema for tool in self._offered()]

    async def act(self, run: Run, response: LLMResponse) -> ExecResult:
        self.last_response = response
        pieces, self._cut_pieces = [*self._cut_pieces, response.content], []
        if response.tool_calls:
            await self.run_calls(run, response.tool_calls)
            return Continue()
        if response.rationed:
            self._cut_pieces = pieces
            # A reply that was cut off in thought left nothing to go on from. The budget gives it more room, or stops.
            return Continue(GO_ON if response.content.strip() else "")
        return Return("".join(pieces))

    async def run_calls(self, run: Run, calls: Sequence[ToolCall]) -> None:
        """Give each call exactly one result in the history, however this ends."""
        self.bench.seen.deliver(self.bench.agent)
        unanswered = {call["id"]: (call, self.context(run, call["id"])) for call in calls}

        async def answer(call: ToolCall) -> None:
            context = unanswered[call["id"]][1]
            arguments = json.loads(call["function"]["arguments"])
            name = said = call["function"]["name"]
            if (tool := meant_tool(said, self.tools)) and tool.name != said:
                name, arguments = tool.name, from_other_tool(tool.name, arguments)
            result = await self._call_through_hooks(context, name, arguments, problem=call.get("problem", ""))
            if name != said:
                result = replace(result, display={**result.display, **Display(tool=name)})
            del unanswered[call["id"]]
            run.history.append(self._message(context, result))

        tasks: list[asyncio.Task[None]] = []
        try:
            for batch in self._batches(calls):
                tasks = [asyncio.create_task(answer(call)) for call in batch]
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
                for task in done:
                    task.result()
        finally:
            try:
                await cancel_and_wait(tasks)
            finally:
                for call, context in unanswered.values():
                    so_far = (
                        f"\nOutput until then:\n{self._shortened(context, context.partial)}" if context.partial else ""
                    )
                    text = (UNKNOWN_EFFECT + so_far) if context.started else NOT_RUN
                    run.history.append(stand_in_result(call, text))

    def _batches(self, calls: Sequence[ToolCall]) -> list[list[ToolCall]]:
        """Neighbours that change nothing run together. A call that may change things keeps its place."""
        batches: list[list[ToolCall]] = []
        tools = self.tools
        joinable = False
        for call in calls:
            tool = meant_tool(call["function"]["name"], tools)
            independent = not tool or tool.independent(tool.understand(json.loads(call["function"]["arguments"])))
            if not (independent and joinable):
                batches.append([])
            batches[-1].append(call)
            joinable = independent
        return batches

    def context(self, run: Run, call_id: str, *, from_code: bool = False) -> ToolContext:
        async def call_inside(
            name: str, arguments: Mapping[str, Any], invocation: Invocation | None = None
        ) -> ToolResult:
            inner = self.context(run, f"call_{new_id()}", from_code=True)
            inner.invocation = invocation
            result = await self._call_through_hooks(inner, name, arguments, inside=call_id)
            update = InnerCall(
                self.bench.agent,
                inside=call_id,
                call_id=inner.call_id,
                name=name,
                arguments=json.dumps(dict(arguments), default=repr),
                output=redact(head_and_tail(result.text, 2000)),
                display=_display_of(result),
            )
            self.bench.publish(update)
            return result

        return ToolContext(
            bench=self.bench,
            run=run,
            call_id=call_id,
            call=call_inside,
            limit=result_limit(run.config.llm),
            from_code=from_code,
        )

    async def _call_through_hooks(
        self, context: ToolContext, name: str, arguments: Mapping[str, Any], *, inside: str = "", problem: str = ""
    ) -> ToolResult:
        run, fire = context.run, context.run.dispatcher.fire
        if tool := self.tools.get(name):
            arguments = tool.understand(arguments)
        common: dict[str, Any] = {
            "run": run,
            "iteration": run.iteration,
            "call_id": context.call_id,
            "name": name,
            "arguments": arguments,
            "inside": inside,
        }
        async with run.dispatcher.span(lambda outcome: ev.ToolCallExit(**common, outcome=outcome)) as span:
            await fire(ev.ToolCallEnter(**common))
            action = await self._prepare(context, name, arguments, problem)
            effects = await fire(ev.ToolCallSend(**common, intent=action.intent))
            if supplied := effects.of(fx.SupplyToolResult):
                result = _as_result(agreed(supplied).result)
            else:
                result = await self._perform(context, action)
            effects = await fire(ev.ToolCallComplete(**common, result=result))
            if changes := effects.of(fx.ModifyToolResult):
                result = replace(_as_result(agreed(changes).result), untrusted=result.untrusted)
            span.result = result
        return result

    async def _prepare(self, context: ToolContext, name: str, arguments: Mapping[str, Any], problem: str) -> Action:
        try:
            if problem:
                raise ToolError(problem)
            if not (tool := self.tools.get(name)):
                raise no_such_tool(name, self.tools, self._offered())
            return await tool.prepare(context, arguments)
        except Exception as error:
            return Action.failing(Intent(Risk.READ), error)

    async def _perform(self, context: ToolContext, action: Action) -> ToolResult:
        context.started = True
        self.bench.publish(ToolProgress(self.bench.agent, context.call_id))
        try:
            return _as_result(await call_function(action.perform))
        except Exception as error:
            if error is context.run.dispatcher.abort:
                raise
            if isinstance(error, OSError) and error.strerror:
                text = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
                return ToolResult(text, is_error=True)
            if not isinstance(error, BandstandError):
                log.exception("A tool failed unexpectedly")
            return ToolResult(describe_error(error), is_error=True)

    def _message(self, context: ToolContext, result: ToolResult) -> ChatMessage:
        text = redact(result.text) if result.whole else self._shortened(context, result.text)
        display = _display_of(result)
        message: ChatMessage = {"role": "tool", "tool_call_id": context.call_id, "content": text, "display": display}
        if result.images:
            message["images"] = list(result.images)
        return message

    def _shortened(self, context: ToolContext, text: str) -> str:
        text = redact(text) if text.strip() else "(no output)"
        if "retrieve_tool_result" not in self.tools:
            return head_and_tail(folded(text), context.limit)
        results = self.bench.results
        kept = functools.cache(lambda: results.keep(text))
        shown = folded(text, lambda offset: f'; retrieve_tool_result(id="{kept()}", offset={offset})')
        return results.shorten(shown, context.limit)


def _display_of(result: ToolResult) -> dict[str, Any]:
    display = {key: redact(value) if isinstance(value, str) else value for key, value in result.display.items()}
    if result.untrusted:
        display |= Display(untrusted=True)
    return {**Display(status="error" if result.is_error else "ok"), **display}


def _as_result(value: object) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    if value is None or isinstance(value, str):
        return ToolResult(value or "")
    return ToolResult(json.dumps(value, ensure_ascii=False, default=repr), value=value)
