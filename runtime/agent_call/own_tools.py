"""The caller's own tools, given as schemas in Anthropic's format."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from bandstand.runtime.agent_call.result import HANDED_BACK
from bandstand.runtime.base.display import Display, display_of
from bandstand.runtime.base.text import one_line, suggestion
from bandstand.runtime.core.loop import Run
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.hooks.results import ExecResult, Intent, Return, Risk, ToolResult
from bandstand.runtime.llm.responses import LLMResponse
from bandstand.runtime.tools.arguments import require_arguments
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.protocol import ToolCalls
from bandstand.runtime.tools.tool import Action, Tool

Handlers = Mapping[str, Callable[..., Any]]


class OwnTool(Tool):
    """A tool that the caller defined. Without a handler, a call to it is handed back to the caller to carry out."""

    risk = Risk.EXTERNAL

    def __init__(self, given: Mapping[str, Any], handler: Callable[..., Any] | None) -> None:
        self.name = given["name"]
        self.parameters = given["input_schema"]
        self.description = str(given.get("description") or "")
        self._handler = handler

    def independent(self, arguments: Mapping[str, Any]) -> bool:
        return False  # A handler's side effects are unknown, so its calls run one at a time.

    async def prepare(self, context: ToolContext, arguments: Mapping[str, Any]) -> Action:
        require_arguments(self.name, self.parameters, arguments)
        perform = partial(self._handler, **arguments) if self._handler else _hand_back
        return Action(Intent(self.risk, f"use {self.name}"), perform)


async def _hand_back() -> ToolResult:
    return ToolResult("The call was passed to the program that asked.", display=Display(status=HANDED_BACK))


def own_tools(schemas: Sequence[Mapping[str, Any]], handlers: Handlers) -> list[Tool]:
    for each in schemas:
        _check(each)
    names = [each["name"] for each in schemas]
    for name, handler in handlers.items():
        if name not in names:
            raise ConfigError(f'The handler "{name}" has no schema: add one to `tools`.{suggestion(name, names)}')
        if not callable(handler):
            raise ConfigError(f'The handler "{name}" must be a function, not {type(handler).__name__}.')
    return [OwnTool(each, handlers.get(each["name"])) for each in schemas]


def _check(given: object) -> None:
    if not isinstance(given, Mapping) or not isinstance(given.get("input_schema"), Mapping):
        raise ConfigError(
            'Write each tool as {"name": …, "description": …, "input_schema": {…}}; tools that run at the provider '
            f"are not supported. This one is {one_line(repr(given), 120)}."
        )
    name = given.get("name")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ConfigError(f"A tool's name must be 1 to 64 letters, digits, - and _, not {one_line(repr(name), 80)}.")
    try:
        json.dumps(given["input_schema"], allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ConfigError(f'The input_schema of "{name}" is not JSON ({error}).') from error


class CallsOrHandBack(ToolCalls):
    """Runs tool calls until the model stops or calls a tool that only the caller can run."""

    stop_reason = "end_turn"

    async def act(self, run: Run, response: LLMResponse) -> ExecResult:
        self.stop_reason = {"length": "max_tokens", "content_filter": "refusal"}.get(response.finish_reason, "end_turn")
        before = len(run.history.messages)
        result = await super().act(run, response)
        if any(display_of(each).status == HANDED_BACK for each in run.history.messages[before:]):
            self.stop_reason = "tool_use"
        elif self.stop_reason == "end_turn" or response.rationed or not response.tool_calls:
            return result
        # A call that `max_tokens` cut off would be cut off again at each new attempt.
        return Return(response.content)
