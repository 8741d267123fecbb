"""What a hook can ask for. Each event lists the effects that it accepts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, replace
from typing import Any

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.hooks.results import Continue as Continue
from bandstand.runtime.hooks.results import ExecResult, ToolResult
from bandstand.runtime.hooks.results import Raise as Raise
from bandstand.runtime.hooks.results import Return as Return
from bandstand.runtime.llm.responses import LLMResponse, Usage


class Effect:
    """The base of all effects."""


@frozen
class Abort(Effect):
    """End the run, which raises `error`."""

    error: BaseException


@frozen
class BlackboardWrite(Effect):
    """Store a value on the run's own blackboard, once every hook has seen the event."""

    key: str
    value: Any


@frozen
class AddInputs(Effect):
    """Give the run more inputs. A name that exists must be dropped in the same event."""

    inputs: Mapping[str, Any]


@frozen
class DropInputs(Effect):
    """Withhold some of the run's inputs. One that it lacks is an error, unless `allow_missing`."""

    keys: Iterable[str]
    allow_missing: bool = False

    def among(self, existing: Collection[str]) -> list[str]:
        return _to_drop(self.keys, existing, allow_missing=self.allow_missing)


@frozen
class DisableRecursion(Effect):
    """Withhold `invoke` from the run's code."""


@frozen
class SupplyInvokeResult(Effect):
    """Skip the run's work, and use this result. It still passes InvokeComplete."""

    result: Any


@frozen
class ModifyInvokeResult(Effect):
    """Replace the result with which the run is about to end."""

    result: Any


@frozen
class AddMessages(Effect):
    """Insert messages before `index` of the unedited list, or at the end; for one query unless `persistent`."""

    messages: Sequence[Mapping[str, Any]]
    index: int | None = None
    persistent: bool = False
    # Of several additions at one place, the lowest comes first. Equal ones keep the order of their hooks.
    sort_key: float = 0.0


@frozen
class DropMessages(Effect):
    """Leave out the messages at `indices` of the unedited list; for one query unless `persistent`."""

    indices: Iterable[int]
    persistent: bool = False


@frozen
class SupplyLLMResponse(Effect):
    """Skip the model call, and use this reply."""

    content: str | None
    prompt_tokens: int | None = 0
    completion_tokens: int | None = 0
    cost_usd: float | None = 0.0
    tool_calls: Sequence[Any] = ()
    cached_tokens: int | None = 0

    @property
    def usage(self) -> Usage:
        return Usage(self.prompt_tokens or 0, self.completion_tokens or 0, cache_read_tokens=self.cached_tokens or 0)


@frozen
class LimitOutput(Effect):
    """Hold the reply to `max_tokens`. The lowest limit wins."""

    max_tokens: int


@frozen
class ForbidToolCalls(Effect):
    """Have the provider hold the reply to text. The tools are still sent, since the history refers to them."""


@frozen
class ModifyLLMResponse(Effect):
    """Replace the response, or with a string only its text. The other fields each replace one part of it.

    What the call is billed at does not change.
    """

    response: LLMResponse | str | None = None
    _: KW_ONLY
    content: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None

    def applied_to(self, response: LLMResponse) -> LLMResponse:
        if isinstance(self.response, str):
            response = replace(response, content=self.response)
        elif self.response:
            response = self.response
        counts = _given(
            prompt_tokens=self.prompt_tokens,
            completion_tokens=self.completion_tokens,
            cache_read_tokens=self.cached_tokens,
        )
        usage = replace(response.usage, total_tokens=0, **counts) if counts else None
        changes = _given(content=self.content, usage=usage, cost=self.cost_usd)
        return replace(response, **changes) if changes else response


@frozen
class RetryQuery(Effect):
    """Start a failed query again from its Enter stage."""


@frozen
class AddVariables(Effect):
    """Give the code more variables, for this turn only."""

    variables: Mapping[str, Any]


@frozen
class DropVariables(Effect):
    """Hide variables from the code, for this turn only. One that it lacks is an error, unless `allow_missing`."""

    names: Iterable[str]
    allow_missing: bool = False

    def among(self, existing: Collection[str]) -> list[str]:
        return _to_drop(self.names, existing, allow_missing=self.allow_missing)


@frozen
class SupplyExecResult(Effect):
    """Keep the code from running, and use this result."""

    result: ExecResult


@frozen
class ModifyExecResult(Effect):
    """Replace the result of the code or the run. At InvokeComplete, a `Continue` sends the agent back to work."""

    result: ExecResult


@frozen
class SupplyToolResult(Effect):
    """Keep the tool from running, and use this result."""

    result: ToolResult | str


@frozen
class ModifyToolResult(Effect):
    """Replace a tool's result before its caller sees it."""

    result: ToolResult | str


SUPPLIES = (SupplyInvokeResult, SupplyLLMResponse, SupplyExecResult, SupplyToolResult)


def _to_drop(names: Iterable[str], existing: Collection[str], *, allow_missing: bool) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    return [name for name in listed if name in existing or not allow_missing]


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
