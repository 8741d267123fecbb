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
    """Store a value on the run's own blackboard, once every hook has seen the event."""

    key: str
    value: Any


@dataclass(frozen=True)
class AddInputs(Effect):
    """Give the run more inputs. A name that exists must be dropped in the same event."""

    inputs: Mapping[str, Any]


@dataclass(frozen=True)
class DropInputs(Effect):
    """Withhold some of the run's inputs."""

    keys: Iterable[str]


@dataclass(frozen=True)
class DisableRecursion(Effect):
    """Withhold `invoke` from the run's code."""


@dataclass(frozen=True)
class SupplyInvokeResult(Effect):
    """Skip the run's work, and use this result. It still passes InvokeComplete."""

    result: Any


@dataclass(frozen=True)
class ModifyInvokeResult(Effect):
    """Replace the result with which the run is about to end."""

    result: Any


@dataclass(frozen=True)
class AddMessages(Effect):
    """Insert messages before `index` of the unedited list, or at the end; for one query unless `persistent`."""

    messages: Sequence[Mapping[str, Any]]
    index: int | None = None
    persistent: bool = False


@dataclass(frozen=True)
class DropMessages(Effect):
    """Leave out the messages at `indices` of the unedited list; for one query unless `persistent`."""

    indices: Iterable[int]
    persistent: bool = False


@dataclass(frozen=True)
class SupplyLLMResponse(Effect):
    """Skip the model call, and use this reply."""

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
    """Give the code more variables, for this turn only."""

    variables: Mapping[str, Any]


@dataclass(frozen=True)
class DropVariables(Effect):
    """Hide variables from the code, for this turn only."""

    names: Iterable[str]


@dataclass(frozen=True)
class SupplyExecResult(Effect):
    """Keep the code from running, and use this result."""

    result: ExecResult


@dataclass(frozen=True)
class ModifyExecResult(Effect):
    """Replace the result of the code or the run. At InvokeComplete, a `Continue` sends the agent back to work."""

    result: ExecResult


@dataclass(frozen=True)
class SupplyToolResult(Effect):
    """Keep the tool from running, and use this result."""

    result: ToolResult | str


@dataclass(frozen=True)
class ModifyToolResult(Effect):
    """Replace a tool's result before its caller sees it."""

    result: ToolResult | str


SUPPLIES = (SupplyInvokeResult, SupplyLLMResponse, SupplyExecResult, SupplyToolResult)
