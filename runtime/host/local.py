"""A client whose runtime lives on another thread of the same process."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

from bandstand.runtime.api.client import Client, News, Target
from bandstand.runtime.api.command import Command, Reply
from bandstand.runtime.base.home import Home

if TYPE_CHECKING:
    from bandstand.runtime.host.host import Host

BATCHES_A_SECOND = 20
# How long stopping may take before the process goes on to exit without it.
STOP_SECONDS = 15


class LocalClient(Client):
    """Runs a `Host` on an event loop of its own. The runtime is imported there, after the screen's first frame."""

    def __init__(self, launched: Target, own_home: Home | None = None) -> None:
        """`own_home` is the user's, where it differs from the first conversation's, as in the tour."""
        self._launched, self._own_home = launched, own_home or launched.home
        self._loop = asyncio.new_event_loop()
        self._host: Host
        self._listener: Callable[[Sequence[News]], None] = lambda news: None
        self._batch: list[News] = []
        self._passed_on_at = 0.0
        self._batch_due: asyncio.TimerHandle | None = None
        self._stop = asyncio.Event()
        self._sending = threading.Lock()
        self._takes_commands = True
        self._serving, self._ended = threading.Event(), threading.Event()

    def listen(self, listener: Callable[[Sequence[News]], None]) -> None:
        self._listener = listener

    def send(self, command: Command[Reply]) -> Future[Reply]:
        with self._sending:
            if self._takes_commands:
                return asyncio.run_coroutine_threadsafe(self._carry_out(command), self._loop)
        # A key can still arrive after a signal has stopped the runtime. Nobody is left to be told of an error.
        too_late: Future[Reply] = Future()
        too_late.cancel()
        return too_late

    def serve(self) -> None:
        self._serving.set()
        try:
            from bandstand.runtime.host.host import Host

            self._host = Host(self._launched, self._own_home, self._add_to_batch)
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        finally:
            self._ended.set()

    def stop(self) -> None:
        if not self._ended.is_set():
            with suppress(RuntimeError):  # An earlier stop has just closed the loop.
                self._loop.call_soon_threadsafe(self._stop.set)
            if self._serving.is_set():
                self._ended.wait(STOP_SECONDS)

    async def _serve(self) -> None:
        await self._stop.wait()
        with self._sending:
            self._takes_commands = False
        await asyncio.sleep(0)  # The commands that were sent just now start first.
        try:
            await self._host.close()
        finally:
            self._pass_on()

    async def _carry_out(self, command: Command[Reply]) -> Reply:
        try:
            return await self._host.handle(command)
        finally:
            self._pass_on()

    def _add_to_batch(self, news: News) -> None:
        self._batch.append(news)
        if not self._batch_due:
            self._batch_due = self._loop.call_at(self._passed_on_at + 1 / BATCHES_A_SECOND, self._pass_on)

    def _pass_on(self) -> None:
        if self._batch_due:
            self._batch_due.cancel()
        self._batch_due = None
        batch, self._batch = self._batch, []
        if batch:
            self._passed_on_at = self._loop.time()
            self._listener(batch)
