"""The one agent loop: ask the model, act, observe, repeat. Everything else is a hook or a protocol."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, TypeVar

from bandstand.runtime.base.text import describe_error
from bandstand.runtime.base.waiting import cancel_and_wait, resolve
from bandstand.runtime.core.dispatch import Dispatcher
from bandstand.runtime.core.history import History
from bandstand.runtime.core.merging import agreed, name_changes, strongest
from bandstand.runtime.core.query import query
from bandstand.runtime.exceptions import StaleQueryError
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Continue, ExecResult, Raise, Return
from bandstand.runtime.llm.http import shared_connections
from bandstand.runtime.llm.messages import ChatMessage, new_id, prompt_tokens, user_message
from bandstand.runtime.llm.responses import LLMResponse

T = TypeVar("T")

current_run: ContextVar["Run | None"] = ContextVar("current_run", default=None)


class Protocol(ABC):
    """Decides how a reply becomes an action."""

    writes_code: ClassVar[bool] = False

    async def open(self, run: "Run") -> None:  # noqa: B027
        """Prepare the run's first messages, once its inputs are settled."""

    async def close(self, run: "Run") -> None:  # noqa: B027
        """Release what `open` took."""

    def tool_schemas(self) -> Sequence[Mapping[str, Any]]:
        return ()

    @abstractmethod
    async def act(self, run: "Run", response: LLMResponse) -> ExecResult:
        """Carry out a reply that is already in the history."""

    def describe(self, result: Continue) -> str:
        """What the model is told when the run goes on."""
        return "\n".join(filter(None, [result.output, describe_error(result.exception) if result.exception else ""]))


class OneReply(Protocol):
    """Ends the run with the model's first response. Side calls use it."""

    async def act(self, run: "Run", response: LLMResponse) -> ExecResult:
        return Return(response)


@dataclass(eq=False)
class Run:
    """One turn of one agent, and one Invoke span."""

    config: ev.Config
    protocol: Protocol
    hooks: Sequence[Hook] = ()
    _: KW_ONLY
    history: History = field(default_factory=History)
    system: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)
    name: str = "agent"
    purpose: str = ""
    depth: int = 1
    parent_invoke_id: str | None = None
    # Request parameters for this run alone.
    options: dict[str, Any] = field(default_factory=dict)
    invoke_id: str = field(default_factory=new_id)
    blackboard: dict[str, Any] = field(default_factory=dict)
    iteration: int = 0
    may_recurse: bool = True

    def __post_init__(self) -> None:
        self.dispatcher = Dispatcher(self.hooks)
        self._holds: set[asyncio.Future[None]] = set()

    async def execute(self) -> Any:
        """Run to the end: the returned value, or the raised error."""
        token = current_run.set(self)
        try:
            async with shared_connections(), self.dispatcher.span(lambda end: ev.InvokeExit(self, end)) as span:
                await self._enter()
                try:
                    result = await self._work()
                finally:
                    await self.protocol.close(self)
                if isinstance(result, Raise):
                    raise result.exception
                span.result = result.value
            return span.result
        finally:
            current_run.reset(token)

    async def _enter(self) -> None:
        effects = await self.dispatcher.fire(ev.InvokeEnter(self, self.parent_invoke_id, dict(self.inputs)))
        drops, adds = effects.of(fx.DropInputs), effects.of(fx.AddInputs)
        unwanted = (drop.among(self.inputs) for drop in drops)
        dropped, added = name_changes(self.inputs, unwanted, (add.inputs for add in adds))
        self.inputs = {name: value for name, value in self.inputs.items() if name not in dropped} | added
        if effects.of(fx.DisableRecursion):
            self.may_recurse = False

    async def _work(self) -> Return | Raise:
        effects = await self.dispatcher.fire(ev.InvokeSend(self, dict(self.inputs)))
        supplied = [_as_result(effect.result) for effect in effects.of(fx.SupplyInvokeResult)]
        result = await self._complete(agreed(supplied)) if supplied else Continue()
        if isinstance(result, Continue):
            await self.protocol.open(self)
        while isinstance(result, Continue):
            if told := self.protocol.describe(result):
                self.history.append(user_message(told, "runtime"))
            response = await query(self)
            result = await self.protocol.act(self, response)
            if not isinstance(result, Continue):
                result = await self._complete(result)
            self.iteration += 1
        return result

    async def _complete(self, result: ExecResult) -> ExecResult:
        effects = await self.dispatcher.fire(ev.InvokeComplete(self, dict(self.inputs), result))
        changes = [_as_result(each.result) for each in effects if isinstance(each, _RESULT_CHANGES)]
        return strongest(changes) if changes else result

    @property
    def writes_code(self) -> bool:
        return self.protocol.writes_code

    @property
    def tool_schemas(self) -> Sequence[Mapping[str, Any]]:
        return self.protocol.tool_schemas()

    def estimate_tokens(self, messages: Sequence[ChatMessage]) -> int:
        return round(prompt_tokens(messages, self.tool_schemas) * self.history.token_ratio)

    def most_tokens(self, messages: Sequence[ChatMessage]) -> int:
        system = [message for message in messages if message["role"] == "system"]
        others = [message for message in messages if message["role"] != "system"]
        return self.history.most_tokens(others, fixed=self.estimate_tokens(system))

    def calibrate(self, messages: Sequence[ChatMessage], tokens: int) -> None:
        self.history.calibrate(prompt_tokens(messages, self.tool_schemas), tokens)

    async def ask(self, messages: Sequence[ChatMessage], purpose: str, **options: Any) -> LLMResponse:
        side = Run(
            ev.Config(options.pop("llm", None) or self.config.llm),
            OneReply(),
            [hook for hook in self.hooks if hook.sees_side_calls],
            history=History(messages),
            name=self.name,
            purpose=purpose,
            depth=self.depth,
            parent_invoke_id=self.invoke_id,
            options=options,
        )
        result = await side.execute()
        return result if isinstance(result, LLMResponse) else LLMResponse(str(result))

    async def hold(self, waiting: Awaitable[T]) -> T:
        task = asyncio.ensure_future(waiting)
        nudged = asyncio.get_running_loop().create_future()
        self._holds.add(nudged)
        try:
            await asyncio.wait([task, nudged], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise StaleQueryError
            return task.result()
        finally:
            self._holds.discard(nudged)
            await cancel_and_wait([task])

    def nudge(self) -> None:
        """Make a query that is waiting in `hold` start again from its Enter stage."""
        for nudged in self._holds:
            resolve(nudged)


_RESULT_CHANGES = (fx.ModifyInvokeResult, fx.ModifyExecResult)


def _as_result(value: Any) -> ExecResult:
    return value if isinstance(value, ExecResult) else Return(value)
