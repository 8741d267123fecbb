"""Runs a model's code in Monty, a Python interpreter that has no files, network or processes of its own."""

import ast
import inspect
import keyword
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bandstand.runtime.base.executor import THREADS, blocking
from bandstand.runtime.base.syntax_trees import parse_python
from bandstand.runtime.base.text import well_formed
from bandstand.runtime.exceptions import MissingAwaitError, REPLTimeoutError, SandboxError
from bandstand.runtime.hooks.results import Continue, ExecResult, Raise, Return
from bandstand.runtime.hooks.validation import ReturnType
from bandstand.runtime.repl.base import BaseREPL, Nest, Output, REPLSession, checked_seconds, note_places
from bandstand.runtime.repl.sandbox_source import BEGIN, END, PRELUDE, marked, names_used
from bandstand.runtime.repl.sandbox_values import Values, type_from

if TYPE_CHECKING:
    from bandstand.runtime.repl.sandbox_worker import Worker

SUBSET = (
    "It is a subset of Python, with no files, network or processes, and no `del`, `yield` or keywords to "
    "asyncio.gather. Modules: asyncio, json, re, math, csv, datetime, collections, itertools, pathlib and a few more."
)
_ROLLED_BACK = "Variables are as they were before it; calls that it made are not undone."
_RETURN_TYPE = "__return_type__"
_MEGABYTE = 1024 * 1024


class SandboxREPL(BaseREPL):
    """Runs code in a sandbox that has no files, network or processes.

    `exec_timeout` counts only the code's own work, not its waits for calls out of the sandbox.
    """

    def __init__(self, exec_timeout: float | None = 30, max_memory_mb: int = 256, max_calls: int = 10_000) -> None:
        if max_memory_mb < 1 or max_calls < 1:
            raise ValueError("max_memory_mb and max_calls must be 1 or more.")
        self.exec_timeout = checked_seconds(exec_timeout)
        self.max_memory_mb = max_memory_mb
        self.max_calls = max_calls

    def start(self, variables: Mapping[str, Any], nest: Nest | None) -> "SandboxSession":
        session = SandboxSession(self)
        if nest:
            session.offer_invoke(nest)
        session.bind(variables)
        return session

    def instructions(self, *, may_nest: bool) -> str:
        lines = [f"Your code runs in a sandbox. {SUBSET}", "Call an async function with `await`, and no other."]
        if self.exec_timeout:
            lines.append(f"One reply may compute for {self.exec_timeout:g} s.")
        if may_nest:
            lines.append(
                '`await invoke(ReturnType(list[str]), task="...", name=value)` gives a part of the work to another '
                "agent and returns its result. That agent sees only the inputs that you pass."
            )
        return "\n".join(lines)


class SandboxSession(REPLSession):
    """One run's variables in the sandbox.

    Between turns they are kept as bytes, and no process is held. A turn that is cut short leaves them as they were.
    """

    def __init__(self, repl: SandboxREPL) -> None:
        self._repl = repl
        self._values = Values(repl.max_memory_mb * _MEGABYTE)
        self.output = Output()
        self._state: bytes | None = None
        self._names: set[str] = set()
        # For each name that the sandbox has yet to get: its value and False, or an async function's token and True.
        self._unsent: dict[str, tuple[Any, bool]] = {}
        # Monty has no `del`, so a name that should be gone holds None, and code that reads it is refused.
        self._gone: set[str] = set()

    def names(self) -> Collection[str]:
        return (self._names - self._gone) | self._unsent.keys()

    def bind(self, variables: Mapping[str, Any]) -> None:
        self._unsent |= self._converted(variables)
        self._gone -= variables.keys()

    def offer_invoke(self, nest: Nest) -> None:
        async def invoke(*positional: Any, **inputs: Any) -> Any:
            return await nest(*map(_hook, positional), **inputs)

        self.bind({"invoke": invoke, "ReturnType": _return_type})

    async def run(self, code: str, hidden: Collection[str], added: Mapping[str, Any]) -> ExecResult:
        repl = self._repl
        self.output = Output()
        code = well_formed(code)
        try:
            tree = await THREADS.run(parse_python, code, "<code>")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return Continue("", error)
        read, bound = names_used(tree)
        if missing := sorted((self._gone | set(hidden)) & read - bound - added.keys()):
            return Continue("", NameError(f"name '{missing[0]}' is not defined"))
        # The first import runs on a thread, so that it does not block the event loop.
        await THREADS.run(import_module, "bandstand.runtime.repl.sandbox_worker")
        from pydantic_monty import MontyError

        from bandstand.runtime.repl.sandbox_worker import Worker

        async with Worker(
            self._values,
            self.output,
            seconds=repl.exec_timeout,
            memory=repl.max_memory_mb * _MEGABYTE,
            max_calls=repl.max_calls,
        ) as box:
            await box.start(self._state)
            try:
                return await self._turn(box, code, tree, bound=bound, changed={*hidden, *added}, added=added)
            except (MontyError, REPLTimeoutError, SandboxError) as error:
                return Continue(str(self.output), self._cut_short(error))

    async def _turn(
        self, box: "Worker", code: str, tree: ast.Module, bound: set[str], changed: set[str], added: Mapping[str, Any]
    ) -> ExecResult:
        """Run the code and save the new state. The names in `changed` are set aside for this turn only."""
        from pydantic_monty import MontyRuntimeError, MontySyntaxError

        aside = sorted(name for name in changed & set(self.names()) if _usable(name))
        lent = await blocking(self._converted, added) if added else {}
        if not self._state:
            await box.evaluate(PRELUDE)
        await box.evaluate(*_binding(self._unsent))
        lines, inputs = _binding(dict.fromkeys(aside, (None, False)) | lent)
        await box.evaluate(f"{BEGIN}\n__aside__ = [{', '.join(aside)}]\n{lines}", inputs)
        value = failure = None
        try:
            value = await box.run(marked(code, tree))
        except (MontyRuntimeError, MontySyntaxError) as error:
            if _past_limit(error.exception()):
                raise
            failure = error
        restored = [f"{name} = __aside__[{at}]" for at, name in enumerate(aside) if name not in bound]
        gone = lent.keys() - bound - set(aside)
        turn, names = await box.evaluate("\n".join([*restored, *(f"{name} = None" for name in gone), END]))
        self._state = await box.dump()
        self._names = set(names)
        self._unsent = {}
        self._gone = (self._gone - bound) | gone
        unawaited = [token.partition("#")[0] for token, times in turn["unawaited"].items() if times > 0]
        if failure:
            return self._failure(failure, code, turn["raised"], unawaited)
        if unawaited:
            return Continue(str(self.output), _missing_await(unawaited[0]))
        if box.abandoned:
            self.output.write(f"\n[Calls cancelled, since the code ended without waiting for them: {box.abandoned}]")
        try:
            if turn["returned"]:
                return Return(await THREADS.run(self._values.outward, value))
        except TypeError as error:
            return Continue(str(self.output), error)
        return Continue(str(self.output))

    def _failure(self, failure: Any, code: str, raised: object, unawaited: list[str]) -> ExecResult:
        error = failure.exception()
        lines = code.split("\n")
        if isinstance(error, Exception) and repr(error) == repr(raised):
            return Raise(error)
        if unawaited and "coroutine" in str(error):
            error = _missing_await(unawaited[0])
        frames = failure.traceback()
        # The outermost frame is always this turn's. Lines of other turns, and of the prelude, are left out.
        own = [each.line for each in frames if each.filename == frames[0].filename and each.line <= len(lines)]
        note_places(error, ((code, line) for line in own))
        return Continue(str(self.output), error)

    def _cut_short(self, error: Any) -> Exception:
        """The error that tells the model why its turn was stopped and rolled back."""
        repl = self._repl
        inner = error.exception() if hasattr(error, "exception") else error
        if isinstance(error, REPLTimeoutError | SandboxError):
            return type(error)(f"{error} {_ROLLED_BACK}")
        if isinstance(inner, TimeoutError) or getattr(error, "timed_out", False):
            return REPLTimeoutError(f"The code was stopped after computing for {repl.exec_timeout:g} s. {_ROLLED_BACK}")
        if isinstance(inner, MemoryError):
            return MemoryError(f"The code needed more than {repl.max_memory_mb} MB, and was stopped. {_ROLLED_BACK}")
        return SandboxError(f"The sandbox failed ({error}). {_ROLLED_BACK}")

    def _converted(self, variables: Mapping[str, Any]) -> dict[str, tuple[Any, bool]]:
        converted = {}
        for name, value in variables.items():
            try:
                is_async = inspect.iscoroutinefunction(value)
                sent = self._values.token(value) if is_async else self._values.inward(value)
                converted[name] = (sent, is_async)
            except RecursionError:
                raise SandboxError(f"The input {name} contains itself, so it cannot enter the sandbox.") from None
            except TypeError as error:
                raise SandboxError(f"The input {name} cannot be used. {error}") from None
        return {name: each for name, each in converted.items() if _usable(name)}


def _usable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _binding(variables: Mapping[str, tuple[Any, bool]]) -> tuple[str, dict[str, Any]]:
    """Code that binds these names, and its inputs."""
    lines = ["jaz = __Names__()"] if "invoke" in variables else []
    for name, (_, is_async) in variables.items():
        lines.append(f"{name} = __awaitable__(__new__[{name!r}])" if is_async else f"{name} = __new__[{name!r}]")
    if "invoke" in variables and "jaz" not in variables:
        lines.append("jaz.invoke = invoke")
    return "\n".join([*lines, "__new__ = None"]), {"__new__": {name: value for name, (value, _) in variables.items()}}


def _past_limit(error: BaseException) -> bool:
    return isinstance(error, TimeoutError | MemoryError) and "limit exceeded" in str(error)


def _missing_await(name: str) -> MissingAwaitError:
    return MissingAwaitError(f"{name} was called without `await`, so that call did not run. Write `await {name}(...)`.")


def _return_type(kind: object, max_failures: int | None = None) -> dict[str, Any]:
    """Plain data stands for the hook, so that no object of ours is within the code's reach."""
    type_from(kind)
    return {_RETURN_TYPE: kind, "max_failures": max_failures}


def _hook(given: object) -> object:
    if isinstance(given, dict) and _RETURN_TYPE in given:
        return ReturnType(type_from(given[_RETURN_TYPE]), max_failures=given.get("max_failures"))
    return given
