"""One turn of code on a thread of this process: its clock, how it is stopped, and where its prints go."""

import asyncio
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from bandstand.runtime.base.executor import blocking
from bandstand.runtime.core.driving import cancel_once, drive
from bandstand.runtime.exceptions import FatalError, RecursionLimitError
from bandstand.runtime.repl.base import Output

T = TypeVar("T")

# Code that swallows its interruption is interrupted again after this long.
_INTERRUPT_EVERY_SECONDS = 0.1
_MAX_INTERRUPTIONS = 10
# A nested run is refused when fewer stack frames than this are left.
_SPARE_FRAMES = 150

current_execution: ContextVar["Execution | None"] = ContextVar("current_execution", default=None)


class Stop(BaseException):
    """Ends code whose time is up, or whose run was cancelled."""


class Execution:
    """Runs one turn's code, and interrupts it when its time is up or its run is cancelled."""

    def __init__(self, seconds: float | None, output: Output) -> None:
        self.output = output
        self.stopped = False
        self._seconds_left = float("inf") if seconds is None else seconds
        # It is infinite before the code starts, and while a nested run has paused the clock.
        self._deadline = float("inf")
        self._lock = threading.RLock()
        # The id of the code's thread, set only while that thread is in the code itself and so may be interrupted.
        self._thread: int | None = None
        self._pauses = 0
        self._tasks: set[asyncio.Task[Any]] = set()
        self.over = False

    async def run(self, function: Callable[[], T]) -> T | BaseException:
        """What `function` returns or raises, on the run's executor. `stopped` then tells whether it was cut short."""
        job = asyncio.ensure_future(blocking(self._guarded, function))
        try:
            await self._watch(job)
        except asyncio.CancelledError:
            self.stopped = True
            await self._watch(job)
            raise
        finally:
            self.over = True
            abandoned = job.cancel()
        return Stop() if abandoned else job.result()

    def check(self) -> None:
        if not self.over and time.monotonic() >= self._deadline:
            self.stopped = True
        if self.stopped:
            raise Stop

    def wait(self, make: Callable[[], Awaitable[T]]) -> T:
        """Await something for the code. Its thread does other runs' work meanwhile, so it must not be interrupted."""

        async def watched() -> T:
            task = asyncio.current_task()
            assert task
            self._tasks.add(task)
            try:
                if self.stopped:
                    raise asyncio.CancelledError
                return await make()
            finally:
                self._tasks.discard(task)

        own = self._thread == threading.get_ident()
        try:
            if own:
                self._leave()
            return drive(watched)
        finally:
            if own:
                self._thread = threading.get_ident()
            self.check()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock during the block. Several blocks may overlap."""
        with self._lock:
            if not self._pauses:
                self._seconds_left = self._deadline - time.monotonic()
                self._deadline = float("inf")
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._deadline = time.monotonic() + self._seconds_left

    async def _watch(self, job: "asyncio.Future[Any]") -> None:
        """Wait for the code, interrupting it once it should stop.

        Code that is stuck in a C call is abandoned after a few tries. It ends as soon as that call returns.
        """
        attempts = 0
        while not job.done() and attempts < _MAX_INTERRUPTIONS:
            if self.stopped or time.monotonic() >= self._deadline:
                self.stopped = True
                attempts += 1
                self._interrupt()
            await asyncio.wait([job], timeout=_INTERRUPT_EVERY_SECONDS)

    def _guarded(self, function: Callable[[], T]) -> T | BaseException:
        current_execution.set(self)
        with _routed_streams(), _wakeable():
            try:
                try:
                    self._deadline = time.monotonic() + self._seconds_left
                    self._thread = threading.get_ident()
                    self.check()
                    return function()
                finally:
                    self._leave()
            except BaseException as error:
                self._leave()  # The interruption may have cut the call above short.
                if isinstance(error, KeyboardInterrupt):
                    raise
                return error

    def _leave(self) -> None:
        """Mark the thread as outside the code, and withdraw any interruption that has not arrived."""
        with self._lock:
            self._thread = None
            if self.stopped:
                _raise_in(threading.get_ident(), None)

    def _interrupt(self) -> None:
        for task in list(self._tasks):
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(cancel_once, task)
        with self._lock:
            if self._thread:
                _raise_in(self._thread, Stop)
                if self._thread == threading.main_thread().ident:
                    signal.pthread_kill(self._thread, signal.SIGURG)


def check() -> None:
    """Called by compiled code wherever it could outlast an interruption."""
    if execution := current_execution.get():
        if isinstance(handled := sys.exception(), KeyboardInterrupt | FatalError):
            raise handled
        execution.check()


def wait_for(make: Callable[[], Awaitable[T]]) -> T:
    """Await `make()` for a caller that is not async, which may be a run's code."""
    if sum(1 for _ in traceback.walk_stack(None)) > sys.getrecursionlimit() - _SPARE_FRAMES:
        raise RecursionLimitError("Runs are nested as deeply as Python's stack allows. Do this work without invoke.")
    execution = current_execution.get()
    return execution.wait(make) if execution else drive(make)


@contextmanager
def apart_from_caller() -> Iterator[None]:
    """For a nested run: pause the calling code's clock, and keep what hooks print out of that code's output."""
    if not (parent := current_execution.get()):
        yield
        return
    token = current_execution.set(None)
    try:
        with parent.paused():
            yield
    finally:
        current_execution.reset(token)


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    """Raise an error at a thread's next instruction, or with None withdraw one that has not arrived."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error) if error else None)


@contextmanager
def _wakeable() -> Iterator[None]:
    """Let SIGURG wake the main thread from a `sleep`, which nothing but a signal can end.

    SIGURG is ignored by default, so one that arrives after the block does no harm.
    """
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGURG) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGURG, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGURG, signal.SIG_DFL)


class _Routed:
    """Stands in for stdout or stderr. What a turn writes goes to that turn, and the rest passes through."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        execution = current_execution.get()
        target = execution.output if execution and not execution.over else self.stream
        return target.write(text) if target else len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


_routing_lock = threading.Lock()
_routed_turns = 0
# These references keep stand-ins alive after they are removed from `sys`. On another thread, print() may still be
# using one without holding a reference of its own.
_stand_ins: deque[_Routed] = deque(maxlen=32)


@contextmanager
def _routed_streams() -> Iterator[None]:
    global _routed_turns
    with _routing_lock:
        _routed_turns += 1
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if not isinstance(stream, _Routed):
                stand_in = next((each for each in _stand_ins if each.stream is stream), None)
                if not stand_in:
                    stand_in = _Routed(stream)
                    _stand_ins.append(stand_in)
                setattr(sys, name, stand_in)
    try:
        yield
    finally:
        with _routing_lock:
            _routed_turns -= 1
            for name in ("stdout", "stderr"):
                stream = getattr(sys, name)
                if not _routed_turns and isinstance(stream, _Routed):
                    setattr(sys, name, stream.stream)
