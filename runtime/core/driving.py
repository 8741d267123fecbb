"""Running a coroutine for a caller that is not async. The caller's own thread does the blocking work."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, ParamSpec, TypeVar

from bandstand.runtime.base.executor import THREADS, Executor, current_executor

P = ParamSpec("P")
T = TypeVar("T")

# Waits are short because an exception sent from another thread, such as a timeout, arrives only between them.
_LONGEST_WAIT = 0.05

# The event loop of the run that started the current blocking work. A nested run joins it, to share its connections.
enclosing_loop = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("enclosing_loop", default=None)
_this_thread = threading.local()


def drive(make: Callable[[], Awaitable[T]]) -> T:
    """Await `make()` on a loop in another thread, while this thread runs whatever it passes to `blocking`.

    Ctrl+C cancels it and waits for its clean-up; a second Ctrl+C does not wait.
    """
    if not hasattr(_this_thread, "executor"):
        _this_thread.executor = _CallingThread()
    executor: _CallingThread = _this_thread.executor
    driven = _Driven(make, executor)
    with executor.serving(driven.cancel):
        try:
            driven.start()
            executor.serve_until(driven.over)
        except BaseException:
            driven.cancel()
            executor.serve_until(driven.over)
            raise
    return driven.result()


class _CallingThread(Executor):
    """An executor that runs its jobs on the thread that called `drive`.

    Nested calls on a thread share its one queue, so an outer run's jobs are still served while an inner run waits.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        # How to cancel each run that this thread serves, with the innermost last.
        self._cancels: list[Callable[[], None]] = []
        self._interrupt: KeyboardInterrupt | None = None

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        def watched() -> T:
            try:
                return function(*args, **kwargs)
            except KeyboardInterrupt as interrupt:
                if getattr(_this_thread, "executor", None) is self:
                    self._interrupt = interrupt
                    # The run starts to clean up as soon as this job ends, so a later cancel would interrupt that.
                    self._cancels[-1]()
                raise

        return await super().run(watched)

    def start(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._cancels:
                self._jobs.put(job)
            else:
                THREADS.start(job)

    def wake(self) -> None:
        self._jobs.put(lambda: None)

    @contextmanager
    def serving(self, cancel: Callable[[], None]) -> Iterator[None]:
        """Queue jobs for this thread during the block. Any that are left at the end go to worker threads."""
        with self._lock:
            self._cancels.append(cancel)
        try:
            yield
        finally:
            with self._lock:
                self._cancels.pop()
                while not self._cancels and not self._jobs.empty():
                    THREADS.start(self._jobs.get())

    def serve_until(self, over: Callable[[], bool]) -> None:
        while not over():
            with suppress(queue.Empty):
                self._jobs.get(timeout=_LONGEST_WAIT)()
            interrupt, self._interrupt = self._interrupt, None
            if interrupt:
                raise interrupt


class _Driven(Generic[T]):
    """One coroutine that runs on the enclosing run's loop or, if there is none to join, on a loop of its own."""

    def __init__(self, make: Callable[[], Awaitable[T]], executor: _CallingThread) -> None:
        self._make, self._executor = make, executor
        self._context = contextvars.copy_context()
        self._joined_loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[Any] | None = None
        self._started = self._cancelled = self._over = False
        self._error: BaseException | None = asyncio.CancelledError()
        self._value: T

    def start(self) -> None:
        loop = enclosing_loop.get()
        if loop and loop.is_running() and loop is not _running_loop():
            self._joined_loop = loop
            loop.call_soon_threadsafe(self._start_on_loop, loop, context=self._context)
        else:
            threading.Thread(
                target=self._context.run, args=(self._run_on_own_loop,), name="bandstand-loop", daemon=True
            ).start()
        self._started = True

    def cancel(self) -> None:
        self._cancelled = True
        if task := self._task:
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(cancel_once, task)

    def over(self) -> bool:
        return self._over or not self._started or bool(self._joined_loop and self._joined_loop.is_closed())

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._value

    def _start_on_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.create_task(self._main()).add_done_callback(self._end)

    def _run_on_own_loop(self) -> None:
        try:
            asyncio.run(self._main())
        finally:
            self._end()

    def _end(self, _: object = None) -> None:
        self._over = True
        self._executor.wake()

    async def _main(self) -> None:
        self._task = asyncio.current_task()
        if self._cancelled:
            return
        current_executor.set(self._executor)
        enclosing_loop.set(asyncio.get_running_loop())
        try:
            self._value = await self._make()
            self._error = None
        except BaseException as error:
            self._error = error


def cancel_once(task: "asyncio.Task[Any]") -> None:
    """Cancel a task, unless it is already being cancelled: a second request would interrupt its clean-up."""
    if not task.cancelling():
        task.cancel()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
