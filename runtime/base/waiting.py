"""Waiting for a condition, without polling."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any


def resolve(future: "asyncio.Future[Any]", value: object = None) -> None:
    if not future.done():
        future.set_result(value)


class Signal:
    """Wakes its waiters, on any thread's loop, so that they check their conditions again."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    async def until(self, condition: Callable[[], object]) -> None:
        while True:
            # Enrol first: another thread may notify between the check and the wait.
            waiter = asyncio.get_running_loop().create_future()
            self._waiters[waiter] = None
            try:
                if condition():
                    return
                await waiter
            finally:
                del self._waiters[waiter]

    def notify(self) -> None:
        try:
            here = asyncio.get_running_loop()
        except RuntimeError:
            here = None
        for waiter in list(self._waiters):
            if waiter.get_loop() is here:
                resolve(waiter)
            else:
                with suppress(RuntimeError):  # Its loop has closed.
                    waiter.get_loop().call_soon_threadsafe(resolve, waiter)


async def cancel_and_wait(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    tasks = list(tasks)
    for task in tasks:
        # A second cancellation would cut the task's own clean-up short.
        if not (isinstance(task, asyncio.Task) and task.cancelling()):
            task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
