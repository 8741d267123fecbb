"""Hooks that send a run's answer, or its code, back to the model."""

import dataclasses
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from bandstand.runtime.base.executor import blocking
from bandstand.runtime.base.previews import preview
from bandstand.runtime.exceptions import ReturnTypeError
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.results import Continue, Return
from bandstand.runtime.llm.messages import user_message

# None is a type that a run may be asked to return, so it cannot stand for a missing argument.
_NO_TYPE: Any = object()


class _Counting(Hook):
    """A hook that keeps a separate count for each run, since one hook may cover many runs."""

    sees_side_calls = False

    def __init__(self) -> None:
        self._counts: WeakKeyDictionary[ev.RunHandle, int] = WeakKeyDictionary()

    def _count(self, event: ev.Event) -> int:
        self._counts[event.run] = self._counts.get(event.run, 0) + 1
        return self._counts[event.run]


class _Validating(_Counting):
    """A hook that shows a value to a validator, and refuses the value if the validator raises."""

    def __init__(self, validator: Callable[[Any], object], *, max_failures: int | None = None) -> None:
        if not callable(validator):
            raise TypeError(f"The validator must be a function that raises to reject; got {validator!r:.80}.")
        if max_failures is not None and max_failures < 0:
            raise ValueError("max_failures must be 0 or more, or None for no limit.")
        super().__init__()
        self.validator = validator
        self.max_failures = max_failures

    async def _judge(self, event: ev.Event, value: object, refuse: Callable[[Exception], fx.Effect]) -> Effects:
        try:
            verdict = await blocking(self.validator, value)
            if inspect.isawaitable(verdict):
                await verdict
        except Exception as error:
            spent = self.max_failures is not None and self._count(event) > self.max_failures
            return [fx.Abort(error) if spent else refuse(error)]
        return None


class ValidateReturn(_Validating):
    """A value at which `validator` raises goes back to the model. The failure after `max_failures` ends the run."""

    async def on_invoke_complete(self, event: ev.InvokeComplete) -> Effects:
        if not isinstance(event.result, Return):
            return None
        refusal = "The result was rejected. Correct it, and finish again."
        return await self._judge(event, event.result.value, lambda error: fx.ModifyExecResult(Continue(refusal, error)))


class ValidateREPLCode(_Validating):
    """Code at which `validator` raises does not run. The failure after `max_failures` ends the run."""

    async def on_repl_exec_send(self, event: ev.REPLExecSend) -> Effects:
        refusal = "The code was rejected, and none of it ran."
        return await self._judge(event, event.code, lambda error: fx.SupplyExecResult(Continue(refusal, error)))


class ReturnType(ValidateReturn):
    """Tells the model what type to return, and sends anything else back. A dict may stand for a pydantic model."""

    def __init__(self, type: Any = _NO_TYPE, *, max_failures: int | None = None, return_type: Any = _NO_TYPE) -> None:
        if (type is _NO_TYPE) == (return_type is _NO_TYPE):
            raise TypeError("ReturnType takes one type, as in ReturnType(int).")
        type = return_type if type is _NO_TYPE else type
        super().__init__(self._check, max_failures=max_failures)
        self.type = self.return_type = type
        self.name = _name(type)
        self._classes = _classes(type)
        self._validate = _validator(type)
        # Every query reuses this message and its id, so that a trace records it once.
        self._announcement = user_message(f"Return a value of type `{self.name}`.", "runtime")

    def __repr__(self) -> str:
        return f"ReturnType({self.name})"

    async def on_invoke_enter(self, event: ev.InvokeEnter) -> Effects:
        # The code needs the type's classes as inputs in order to build a value of it.
        missing = {each.__name__: each for each in self._classes if each.__name__ not in event.inputs}
        return [fx.AddInputs(missing)] if missing and event.run.writes_code else None

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        # The announcement is added anew to each query, so compaction cannot drop it. It always follows the first
        # user message, so the prompt's prefix stays stable.
        first = next((at for at, message in enumerate(event.messages) if message["role"] == "user"), None)
        return [fx.AddMessages([self._announcement], index=None if first is None else first + 1)]

    def on_repl_exec_complete(self, event: ev.REPLExecComplete) -> Effects:
        # A dict becomes a model here, and is judged at InvokeComplete. Converting there would take a Return effect,
        # which would override another hook's refusal of the same value.
        result = event.exec_result
        if not isinstance(result, Return) or not any(hasattr(each, "model_fields") for each in self._classes):
            return None
        try:
            converted = self._validate(result.value)
            return None if converted == result.value else [fx.ModifyExecResult(Return(converted))]
        except ValueError:
            return None

    def _check(self, value: object) -> None:
        from pydantic import ValidationError

        try:
            self._validate(value)
        except ValidationError as error:
            places = [(".".join(map(str, each["loc"][1:])), each["msg"]) for each in error.errors()[:5]]
            details = "".join(f"\n{place}: {problem}" for place, problem in places if place)
            got = f"{type(value).__name__} {preview([value], 200)[1:-1]}"
            raise ReturnTypeError(f"Expected {self.name}, but got {got}.{details}") from None


class BudgetForcing(_Counting):
    """Refuses a run's first `refusals` finishes, so that the model works on."""

    def __init__(
        self, refusals: int = 1, refusal_text: str = "Do not finish yet. Check your work once more, then finish."
    ) -> None:
        if refusals < 0:
            raise ValueError("refusals must be 0 or more.")
        super().__init__()
        self.refusals, self.refusal_text = refusals, refusal_text

    async def on_invoke_complete(self, event: ev.InvokeComplete) -> Effects:
        return [fx.ModifyExecResult(Continue(self.refusal_text))] if self._count(event) <= self.refusals else None


def _validator(kind: Any) -> Callable[[object], Any]:
    """A function that checks a value strictly against a type, and returns it as pydantic converts it."""
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    if not (kind is None or isinstance(kind, type) or type(kind).__module__.startswith(("typing", "types"))):
        raise TypeError(f"ReturnType takes a type, such as int or list[str]; got {kind!r:.80}.")
    try:
        # pydantic refuses `config` for a type that has its own, such as a model, but not for a tuple of that type.
        adapter = TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))
    except PydanticUserError as error:
        raise TypeError(f"ReturnType cannot check {_name(kind)}. {error.message}") from None
    return lambda value: adapter.validate_python((value,), strict=True)[0]


def _name(kind: Any) -> str:
    """A type as the model should write it, without the names of modules."""
    return kind.__name__ if isinstance(kind, type) else re.sub(r"(?<![\w'])(?:[\w<>]+\.)+(?=[^\W\d])", "", repr(kind))


def _classes(kind: Any, found: list[type] | None = None) -> list[type]:
    """The classes in a type, and in their fields, that are not built in."""
    found = [] if found is None else found
    parts = list(typing.get_args(kind))
    own = isinstance(kind, type) and kind.__module__ not in ("builtins", "typing", "collections.abc")
    if own and kind not in found and kind.__name__.isidentifier():
        found.append(kind)
        parts += [each.annotation for each in getattr(kind, "model_fields", {}).values()]
        if dataclasses.is_dataclass(kind):
            parts += [each.type for each in dataclasses.fields(kind)]
    for part in parts:
        _classes(part, found)
    return found
