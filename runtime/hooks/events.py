"""What a hook observes: four spans, each with the stages Enter, Send, Complete and Exit."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, ClassVar, Protocol, TypeVar

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks.results import Aborted as Aborted
from bandstand.runtime.hooks.results import Completed as Completed
from bandstand.runtime.hooks.results import ExecResult, Intent, ToolResult
from bandstand.runtime.hooks.results import Failed as Failed
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.messages import ChatMessage
from bandstand.runtime.llm.responses import LLMResponse

T = TypeVar("T")


@frozen
class Config:
    """The components that a run uses."""

    llm: BaseLLM
    repl: Any = None
    protocol: Any = None


class RunHandle(Protocol):
    """What a hook may know of, and ask of, the run that an event comes from."""

    invoke_id: str
    parent_invoke_id: str | None
    depth: int
    config: Config
    name: str
    # Empty for an agent's own work; else why this side call is made, such as "compaction".
    purpose: str
    blackboard: dict[str, Any]
    iteration: int

    @property
    def writes_code(self) -> bool: ...

    @property
    def tool_schemas(self) -> Sequence[Mapping[str, Any]]: ...

    def estimate_tokens(self, messages: Sequence[ChatMessage]) -> int:
        """The size of a prompt with these messages and the run's tools, corrected by the server's last count."""

    def most_tokens(self, messages: Sequence[ChatMessage]) -> int:
        """An upper bound on the tokens of such a prompt. Messages not yet counted are taken at their worst."""

    def calibrate(self, messages: Sequence[ChatMessage], tokens: int) -> None:
        """Correct later estimates by a server's count for these messages."""

    async def ask(self, messages: Sequence[ChatMessage], purpose: str, **options: Any) -> LLMResponse:
        """Make one model call without tools, under the same budget."""

    async def hold(self, waiting: Awaitable[T]) -> T:
        """Wait before a query is sent. A pause meanwhile starts the query again."""


@frozen
class Event:
    """The base of all events.

    `accepts` lists the effects that a hook may return. `handler` is the name of the `Hook` method that receives the
    event, and is derived from the name of the class.
    """

    accepts: ClassVar[tuple[type[fx.Effect], ...]] = ()
    handler: ClassVar[str] = ""

    run: RunHandle = field(repr=False, compare=False)
    timestamp: float = field(default_factory=time.time, kw_only=True)

    def __init_subclass__(cls) -> None:
        cls.handler = "on_" + "_".join(re.findall("LLM|REPL|[A-Z][a-z]+", cls.__name__)).lower()

    @property
    def invoke_id(self) -> str:
        return self.run.invoke_id

    @property
    def depth(self) -> int:
        return self.run.depth

    @property
    def config(self) -> Config:
        return self.run.config

    @property
    def blackboard(self) -> Mapping[str, Any]:
        from types import MappingProxyType

        return MappingProxyType(self.run.blackboard)


@frozen
class InvokeEnter(Event):
    """A run is about to start, and its inputs can still be edited."""

    accepts = (fx.Abort, fx.AddInputs, fx.DropInputs, fx.DisableRecursion)
    parent_invoke_id: str | None
    inputs: Mapping[str, Any]


@frozen
class InvokeSend(Event):
    """A run's inputs are settled. Supplying a result here skips its work."""

    accepts = (fx.Abort, fx.SupplyInvokeResult)
    inputs: Mapping[str, Any]


@frozen
class InvokeComplete(Event):
    """A run has a result, which a hook can replace or send back to the model."""

    accepts = (fx.Abort, fx.ModifyInvokeResult, fx.ModifyExecResult)
    inputs: Mapping[str, Any]
    result: ExecResult


@frozen
class InvokeExit(Event):
    """A run has ended, in whatever way."""

    outcome: Completed[Any] | Aborted | Failed


@frozen
class LLMQueryEvent(Event):
    """The base of the events of one model call. `iteration` counts the run's calls from 0."""

    model: str
    iteration: int


@frozen
class LLMQueryEnter(LLMQueryEvent):
    """A model call is proposed, and its messages can still be edited."""

    accepts = (fx.Abort, fx.AddMessages, fx.DropMessages)
    messages: Sequence[ChatMessage]


@frozen
class LLMQuerySend(LLMQueryEvent):
    """A prompt is settled and about to be sent. Supplying a response here skips the call."""

    accepts = (fx.Abort, fx.SupplyLLMResponse, fx.LimitOutput, fx.ForbidToolCalls)
    messages: Sequence[ChatMessage]


@frozen
class LLMQueryChunk(LLMQueryEvent):
    """Streamed text. Only `on_llm_query_chunk` sees it, on the run's loop, so that handler must be quick."""

    text: str
    reasoning: str
    # The tool whose call the model is writing, and the length of the whole reply so far.
    calling: str
    characters: int


@frozen
class LLMQueryProgress(LLMQueryEvent):
    """An attempt waits for the provider's rate limit, or is being sent. Only `on_llm_query_progress` sees it."""

    # None while the attempt waits. Once it is sent, this takes a number of seconds from now, and estimates what to
    # charge if the call goes on for that long and its end is never seen.
    cost_if_lost: Callable[[float], LLMResponse] | None

    @property
    def rate_limited(self) -> bool:
        return self.cost_if_lost is None


@frozen
class LLMQueryRetry(LLMQueryEvent):
    """An attempt has failed, and the call will be tried again after `wait_seconds`."""

    attempt_number: int
    exception: BaseException
    wait_seconds: float
    # What the failed attempt used, by estimate, if the server had begun to answer.
    partial: LLMResponse | None = None


@frozen
class LLMQueryComplete(LLMQueryEvent):
    """The model has replied, and the reply is not yet in the history."""

    accepts = (fx.Abort, fx.ModifyLLMResponse)
    response: LLMResponse


@frozen
class LLMQueryExit(LLMQueryEvent):
    """A model call has ended, in whatever way. `RetryQuery` is accepted only if it failed."""

    accepts = (fx.RetryQuery,)
    outcome: Completed[LLMResponse] | Aborted | Failed
    # What must be paid for: the response before any hook changed it, or the estimate for a call cut short.
    billed: LLMResponse | None = None


@frozen
class REPLExecEvent(Event):
    """The base of the events of one turn of model-written code."""

    iteration: int
    code: str


@frozen
class REPLExecEnter(REPLExecEvent):
    """Code is about to run, and the variables that it will see can still be edited."""

    accepts = (fx.Abort, fx.AddVariables, fx.DropVariables)


@frozen
class REPLExecSend(REPLExecEvent):
    """The code's variables are settled. Supplying a result here keeps it from running."""

    accepts = (fx.Abort, fx.SupplyExecResult)


@frozen
class REPLExecComplete(REPLExecEvent):
    """The code has a result, which a hook can replace."""

    accepts = (fx.Abort, fx.ModifyExecResult)
    exec_result: ExecResult


@frozen
class REPLExecExit(REPLExecEvent):
    """A turn of code has ended, in whatever way."""

    outcome: Completed[ExecResult] | Aborted | Failed


@frozen
class ToolCallEvent(Event):
    """The base of the events of one tool call."""

    iteration: int
    call_id: str
    name: str
    arguments: Mapping[str, Any]
    # The call that made this one, such as `run_code`; empty when the model made it.
    inside: str


@frozen
class ToolCallEnter(ToolCallEvent):
    """The model, or its code, has asked for a tool."""

    accepts = (fx.Abort,)


@frozen
class ToolCallSend(ToolCallEvent):
    """A tool is about to do what `intent` describes. Supplying a result here keeps it from running."""

    accepts = (fx.Abort, fx.SupplyToolResult)
    intent: Intent


@frozen
class ToolCallComplete(ToolCallEvent):
    """A tool call has a result, which a hook can replace."""

    accepts = (fx.Abort, fx.ModifyToolResult)
    result: ToolResult


@frozen
class ToolCallExit(ToolCallEvent):
    """A tool call has ended, in whatever way."""

    outcome: Completed[ToolResult] | Aborted | Failed
