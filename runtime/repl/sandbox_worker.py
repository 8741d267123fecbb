"""The Monty process that runs one turn, and the answers to what it asks of the host."""

import asyncio
import inspect
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self, TypeVar

import pydantic_monty as monty

from bandstand.runtime.base.executor import THREADS, blocking
from bandstand.runtime.base.text import count, well_formed
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.core.loop import current_run
from bandstand.runtime.exceptions import FatalError, REPLTimeoutError, SandboxError
from bandstand.runtime.repl.base import Output
from bandstand.runtime.repl.sandbox_source import HOST_CALL
from bandstand.runtime.repl.sandbox_values import Values

T = TypeVar("T")


class Worker:
    """Runs one turn in a Monty process, and carries out the calls that the code makes to the host.

    Each worker has a pool of its own, so that no turn waits for a process that its parent holds.
    It uses Monty's blocking interface on a thread: the async one can abort the interpreter as it exits.
    """

    def __init__(self, values: Values, output: Output, seconds: float | None, memory: int, max_calls: int) -> None:
        self._values = values
        self._output = output
        self._seconds = seconds
        self._memory = memory
        self._max_calls = max_calls
        self._thread = ThreadPoolExecutor(1, "bandstand-sandbox")
        self._stack = ExitStack()
        self._session: monty.MontySession
        self._pid: int | None = None
        self._pending: dict[int, asyncio.Task[Any]] = {}
        self._calls = 0
        self._slept = 0.0
        self._sleeps_until = 0.0
        # How many calls were still under way when the code ended.
        self.abandoned = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        closing = self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closing))

    async def start(self, state: bytes | None) -> None:
        def start() -> None:
            # Monty's own limit on calls is set out of reach, because `_answer` counts them and gives a clearer error.
            limits = monty.ResourceLimits(
                max_feed_duration_secs=self._seconds, max_memory=self._memory, max_suspensions=1 << 31
            )
            pool = self._stack.enter_context(monty.Monty(min_processes=0, max_processes=1))
            self._session = self._stack.enter_context(pool.checkout(limits=limits))
            self._pid = self._session.worker_pid
            if state:
                self._session.load_session(state)

        try:
            await self._step(start)
        except (OSError, RuntimeError, monty.MontyError) as error:
            raise SandboxError(f"The sandbox could not start ({error}). Reinstall pydantic-monty.") from error

    async def evaluate(self, code: str, inputs: dict[str, Any] | None = None) -> Any:
        """Run code of Bandstand's own, which makes no calls to the host."""
        return await self._step(partial(self._session.feed_run, code, inputs=inputs, print_callback=self._print))

    async def dump(self) -> bytes:
        return await self._step(self._session.dump)

    async def run(self, code: str) -> Any:
        try:
            snapshot: Any = await self._step(partial(self._session.feed_start, code, print_callback=self._print))
            while not isinstance(snapshot, monty.MontyComplete):
                snapshot = await self._step(await self._answer(snapshot))
            self.abandoned = sum(not task.done() for task in self._pending.values())
            return await self._step(lambda: snapshot.output)
        finally:
            await cancel_and_wait(self._pending.values())

    async def _step(self, function: Callable[[], T]) -> T:
        """Run a blocking step on the worker's thread. Cancelling it kills the Monty process."""
        step = self._thread.submit(function)
        try:
            return await asyncio.wrap_future(step)
        except asyncio.CancelledError:
            if step.running() and self._pid:
                with suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
            raise

    def _print(self, stream: str, text: str) -> None:
        self._output.write(text)

    async def _answer(self, snapshot: Any) -> Callable[[], Any]:
        """How to resume code that has stopped to ask for something."""
        if isinstance(snapshot, monty.FutureSnapshot):
            return partial(snapshot.resume, await self._settled(snapshot.pending_call_ids))
        if isinstance(snapshot, monty.NameLookupSnapshot):
            if not snapshot.object_id:
                return snapshot.resume
            found = await self._outcome(blocking(self._fetch, snapshot.object_id, snapshot.variable_name))
            return partial(snapshot.resume, value=found["return_value"]) if "return_value" in found else snapshot.resume
        if self._calls + 1 > self._max_calls:
            raise SandboxError(f"The code was stopped after {count(self._max_calls, 'call')} out of the sandbox.")
        self._calls += 1
        if not snapshot.is_os_function:
            return partial(snapshot.resume, await self._call(snapshot))
        if snapshot.function_name == "system.async_sleep":
            sleeping = asyncio.sleep(self._charge_sleep(snapshot.args[0]), *snapshot.args[1:])
            return partial(snapshot.resume, self._start_future(snapshot, sleeping))
        if snapshot.function_name == "system.sleep":
            await asyncio.sleep(self._charge_sleep(snapshot.args[0]))
            return partial(snapshot.resume, {"return_value": None})
        # Whatever else it asks of the system, such as a file or the environment, is refused.
        refuse: Callable[[], Any] = snapshot.resume_not_handled
        return refuse

    def _fetch(self, key: Any, name: str) -> Any:
        return self._values.inward(self._values.member(key, name))

    async def _call(self, snapshot: monty.FunctionSnapshot) -> dict[str, Any]:
        values = self._values
        name = str(snapshot.function_name)
        args, kwargs = snapshot.args, snapshot.kwargs

        async def call() -> Any:
            nonlocal name, args, kwargs
            if name == HOST_CALL:
                name, args, kwargs = args
            if not snapshot.object_id and name not in values.functions:
                raise NameError(f"name '{name}' is not defined")
            function = (
                await blocking(values.member, snapshot.object_id, name)
                if snapshot.object_id
                else values.functions[name]
            )
            args, kwargs = await THREADS.run(values.outward, (args, kwargs))
            bound = partial(function, *args, **kwargs)
            return bound() if inspect.iscoroutinefunction(function) else await blocking(self._inward_of, bound)

        answer = await self._outcome(call())
        returned = answer.get("return_value")
        return self._start_future(snapshot, returned) if inspect.isawaitable(returned) else answer

    def _inward_of(self, function: Callable[[], Any]) -> Any:
        value = function()
        return value if inspect.isawaitable(value) else self._values.inward(value)

    def _start_future(self, snapshot: monty.FunctionSnapshot, work: Any) -> dict[str, Any]:
        """Start async work, and tell Monty that its result will come when the code awaits it."""
        self._pending[snapshot.call_id] = asyncio.ensure_future(work)
        return {"future": ...}

    async def _settled(self, awaited: list[int]) -> dict[int, Any]:
        if lost := [key for key in awaited if key not in self._pending]:
            return {key: _thrown(RuntimeError("This call was cancelled when an earlier turn ended.")) for key in lost}
        await asyncio.wait([self._pending[key] for key in awaited], return_when=asyncio.FIRST_COMPLETED)

        async def result(task: "asyncio.Task[Any]") -> Any:
            return self._values.inward(task.result())

        done = [key for key in awaited if self._pending[key].done()]
        return {key: await self._outcome(result(self._pending.pop(key))) for key in done}

    async def _outcome(self, work: Any) -> dict[str, Any]:
        try:
            return {"return_value": await work}
        except Exception as error:
            if isinstance(error, FatalError) or ((run := current_run.get()) and error is run.dispatcher.abort):
                raise  # Code must not be able to catch a hook's Abort.
            return _thrown(error)

    def _charge_sleep(self, seconds: float) -> float:
        """Monty's clock stands still during a sleep, so sleeping has an allowance of its own."""
        now = time.monotonic()
        self._slept += max(0.0, now + seconds - max(now, self._sleeps_until))
        self._sleeps_until = max(self._sleeps_until, now + seconds)
        if self._seconds and self._slept > self._seconds:
            raise REPLTimeoutError(f"The code was stopped, since it would sleep for more than {self._seconds:g} s.")
        return seconds


def _thrown(error: Exception) -> dict[str, Any]:
    """The sandbox knows only built-in errors, so any other arrives as its nearest built-in base, and says its name."""
    base = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins" and kind is not ExceptionGroup)
    if base is type(error):
        return {"exception": error if str(error) == well_formed(str(error)) else RuntimeError(well_formed(str(error)))}
    message = well_formed(f"{type(error).__name__}: {error}")
    plain = base in (Exception, BaseExceptionGroup) or issubclass(base, UnicodeError)
    return {"exception": RuntimeError(message) if plain else base(message)}
