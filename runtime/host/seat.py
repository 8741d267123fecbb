"""Where a front end gets its news."""

import asyncio
from abc import ABC, abstractmethod

from bandstand.runtime.api.client import News

BATCHES_A_SECOND = 20


class Seat(ABC):
    """Gathers one front end's news into batches. Use it on the runtime's loop."""

    def __init__(self) -> None:
        self._batch: list[News] = []
        self._passed_on_at = 0.0
        self._batch_due: asyncio.TimerHandle | None = None

    @abstractmethod
    def deliver(self, batch: list[News]) -> None:
        """Hand a batch to the front end, without waiting for it."""

    def tell(self, news: News) -> None:
        self._batch.append(news)
        if not self._batch_due:
            when = self._passed_on_at + 1 / BATCHES_A_SECOND
            self._batch_due = asyncio.get_running_loop().call_at(when, self.pass_on)

    def pass_on(self) -> None:
        if self._batch_due:
            self._batch_due.cancel()
        self._batch_due = None
        batch, self._batch = self._batch, []
        if batch:
            self._passed_on_at = asyncio.get_running_loop().time()
            self.deliver(batch)
