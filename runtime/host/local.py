"""A client whose runtime lives on another thread of the same process."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from bandstand.runtime.api.client import Client, News, Parted, Target
from bandstand.runtime.api.command import Command, Reply
from bandstand.runtime.api.commands.live import Quit
from bandstand.runtime.base.hang_ups import block_hang_ups
from bandstand.runtime.base.home import Home
from bandstand.runtime.host.seat import Seat

if TYPE_CHECKING:
    from bandstand.runtime.host.host import Host

# How long stopping may take before the process goes on to exit without it.
STOP_SECONDS = 15


class LocalClient(Client, Seat):
    """Runs a `Host` on an event loop of its own. The runtime is imported there, after the screen's first frame."""

    def __init__(self, launched: Target, own_home: Home | None = None, *, has_screen: bool = True) -> None:
        """`own_home` is the user's, where it differs from the first conversation's, as in the tour."""
        super().__init__()
        self._launched, self._own_home = launched, own_home or launched.home
        self._has_screen = has_screen
        self._loop = asyncio.new_event_loop()
        self._host: Host
        self._listener: Callable[[Sequence[News]], None] = lambda news: None
        # A signal handler may send while the same thread is sending.
        self._sending = threading.RLock()
        self._takes_commands = True
        self._serving = threading.Event()
        # `stop` has nothing to wait for: the runtime has ended, or goes on without this front end.
        self._settled = threading.Event()
        self._ending, self._ended = threading.Event(), threading.Event()
        self.is_detached = False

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
        block_hang_ups()
        # Importing aiohttp is largely reading certificates, which releases the GIL, so it can overlap other imports.
        threading.Thread(target=import_module, args=["aiohttp"], daemon=True).start()
        try:
            from bandstand.runtime.host.host import Host

            self._host = Host(self._launched, self._own_home, self, has_screen=self._has_screen)
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        finally:
            self._refuse_commands()
            for event in (self._ending, self._ended, self._settled):
                event.set()

    def stop(self) -> None:
        self.send(Quit())
        if self._serving.is_set():
            self._settled.wait(STOP_SECONDS)

    def shut_down(self, overdue: str = "") -> None:
        """End the runtime without waiting, whoever has the conversation. The agents at work are cut short.

        If a time limit is the cause, `overdue` says so to the user.
        """
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: self._host.end(by_user=False, overdue=overdue))

    def wait_until_ended(self, seconds: float | None = None) -> bool:
        """False if the runtime has not begun to end within `seconds`."""
        if not self._ending.wait(seconds):
            return False
        self._ended.wait(STOP_SECONDS)
        return True

    def deliver(self, batch: list[News]) -> None:
        self._listener(batch)
        if isinstance(last := batch[-1], Parted) and last.goes_on:
            self.is_detached = True
            self._settled.set()

    async def _serve(self) -> None:
        try:
            await self._host.ending.wait()
            self._ending.set()
            await self._host.close()
        finally:
            self._refuse_commands()
            await asyncio.sleep(0)  # Commands that were sent just now become tasks, which the runner cancels.
            self.pass_on()

    def _refuse_commands(self) -> None:
        with self._sending:
            self._takes_commands = False

    async def _carry_out(self, command: Command[Reply]) -> Reply:
        try:
            return await self._host.handle(command, self)
        finally:
            self.pass_on()
