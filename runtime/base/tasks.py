"""Work that runs beside the agents."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from bandstand.runtime.base.waiting import cancel_and_wait

log = logging.getLogger(__name__)


class Tasks:
    """Keeps background tasks alive, logs their failures, and ends them together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self) -> None:
        await cancel_and_wait(self._running)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Background work failed", exc_info=error)
