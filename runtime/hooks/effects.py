"""What a hook can ask for. Each event lists the effects that it accepts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bandstand.runtime.hooks.results import Continue as Continue
from bandstand.runtime.hooks.results import ExecResult, ToolResult
from bandstand.runtime.hooks.results import Raise as Raise
from bandstand.runtime.hooks.results import Return as Return
from bandstand.runtime.llm.responses import LLMResponse


class Effect:
    """The base of all effects."""


@dataclass(frozen=True)
class Abort(Effect):
    """End the run, which raises `error`."""

    error: BaseException


@dataclass(frozen=True)
class BlackboardWrite(Effect):
    key: str
    value: Any


@dataclass(frozen=True)
class AddInputs(Effect):
    inputs: Mapping[str, Any]


@dataclass(frozen=True)
class DropInputs(Effect):
    keys: Iterable[str]


@dataclass(frozen=True)
class DisableRecursion(Effect):
    """Withhold `invoke` from the run's code."""


@dataclass(frozen=True)
class SupplyInvokeResult(Effect):
    result: Any


@dataclass(frozen=True)
class ModifyInvokeResult(Effect):
    result: Any


@dataclass(frozen=True)
class AddMessages(Effect):
    """Insert before `index` of the unedited list, or at the end."""

    messages: Sequence[Mapping[str, Any]]
    index: int | None = None
    persistent: bool = False


@dataclass(frozen=True)
class DropMessages(Effect):
    indices: Iterable[int]
    persistent: bool = False


@dataclass(frozen=True)
class SupplyLLMResponse(Effect):
    content: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float | None = 0.0
    tool_calls: Sequence[Any] = ()


@dataclass(frozen=True)
class LimitOutput(Effect):
    """Hold the reply to `max_tokens`. The lowest limit wins."""

    max_tokens: int


@dataclass(frozen=True)
class ModifyLLMResponse(Effect):
    """Replace the response, or with a string only its text."""

    response: LLMResponse | str


@dataclass(frozen=True)
class RetryQuery(Effect):
    """Start a failed query again from its Enter stage."""


@dataclass(frozen=True)
class AddVariables(Effect):
    variables: Mapping[str, Any]


@dataclass(frozen=True)
class DropVariables(Effect):
    names: Iterable[str]


@dataclass(frozen=True)
class SupplyExecResult(Effect):
    result: ExecResult


@dataclass(frozen=True)
class ModifyExecResult(Effect):
    """At InvokeComplete, a `Continue` sends the agent back to work."""

    result: ExecResult


@dataclass(frozen=True)
class SupplyToolResult(Effect):
    result: ToolResult | str


@dataclass(frozen=True)
class ModifyToolResult(Effect):
    result: ToolResult | str


SUPPLIES = (SupplyInvokeResult, SupplyLLMResponse, SupplyExecResult, SupplyToolResult)
