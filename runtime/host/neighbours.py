"""The other live conversations, as far as they concern this one."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from bandstand.runtime.api.commands.live import LiveConversation
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.host import live, sockets
from bandstand.runtime.host.door import Door

# Changes within this time are told together.
GATHER_SECONDS = 0.3
# One that waits for the user is looked at this often, since it would not tell of its own crash.
LOOK_AGAIN_SECONDS = 5.0


class Neighbours:
    """Tells the others when this conversation's requests change, and looks at them when they tell the same.

    Nothing is polled while nobody waits.
    """

    def __init__(self, home: Home, door: Door, show: Callable[[list[str]], None]) -> None:
        """`show` is given the titles of those that wait for the user."""
        self._home, self._door, self._show = home, door, show
        self._tasks = Tasks()
        self._looking: asyncio.Task[None] | None = None
        self._will_tell = False

    async def listed(self) -> list[LiveConversation]:
        if set(sockets.socket_paths(self._home)) <= {self._door.path}:
            return []
        return await THREADS.run(live.list_listening, self._home, but=self._door.path)

    def look(self) -> None:
        self.stop_looking()
        self._looking = self._tasks.start(self._look())

    def stop_looking(self) -> None:
        if self._looking:
            self._looking.cancel()

    def tell(self) -> None:
        if not self._will_tell:
            self._will_tell = True
            self._tasks.start(self._tell())

    async def close(self) -> None:
        await self._tasks.close()
        if self._will_tell:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._tell_now(), GATHER_SECONDS)

    async def _look(self) -> None:
        while True:
            waiting = [each.title or each.id for each in await self.listed() if each.state == "needs you"]
            self._show(waiting)
            if not waiting:
                return
            await asyncio.sleep(LOOK_AGAIN_SECONDS)

    async def _tell(self) -> None:
        await asyncio.sleep(GATHER_SECONDS)
        await self._tell_now()

    async def _tell_now(self) -> None:
        self._will_tell = False
        await THREADS.run(live.tell_others_to_look, self._home, but=self._door.path)
