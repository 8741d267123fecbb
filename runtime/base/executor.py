"""Where blocking work runs. Context variables go with it."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Executor:
    """Gives each job a daemon thread: nesting cannot exhaust a pool, and a stuck job cannot block quitting."""

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        future: Future[tuple[Any, BaseException | None]] = Future()
        context = contextvars.copy_context()
        context.run(current_executor.set, self)

        def job() -> None:
            if future.set_running_or_notify_cancel():
                # Errors travel as values: asyncio cannot carry StopIteration or SystemExit in a future.
                outcome: tuple[Any, BaseException | None]
                try:
                    outcome = context.run(function, *args, **kwargs), None
                except BaseException as error:
                    outcome = None, error
                future.set_result(outcome)  # Outside the try: a Ctrl+C that lands in here must not set it twice.

        self.start(job)
        value, error = await asyncio.wrap_future(future)
        if isinstance(error, KeyboardInterrupt):
            raise asyncio.CancelledError from error
        if isinstance(error, SystemExit | StopIteration):
            raise RuntimeError(f"{type(error).__name__} was raised: {error}") from error
        if error:
            raise error
        result: T = value
        return result

    def start(self, job: Callable[[], None]) -> None:
        threading.Thread(target=job, name="bandstand-worker", daemon=True).start()


THREADS = Executor()
current_executor = contextvars.ContextVar("current_executor", default=THREADS)


async def blocking(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `function` on the executor of the current run."""
    return await current_executor.get().run(function, *args, **kwargs)
