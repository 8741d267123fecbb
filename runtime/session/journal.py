"""Every update passes here: first to the disk, then to the listeners."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.store.ledger import CallsInFlight, Entry, read_in_flight, record_spend
from bandstand.runtime.store.listing import summary_of
from bandstand.runtime.store.log import ConversationLog
from bandstand.runtime.updates import LEAD, MessageAdded, Notice, Spent, StatusChanged, Update

RETRY_SECONDS = 2.0

Listener = Callable[[Update], None]


class Journal:
    def __init__(self, log: ConversationLog, tell: Listener) -> None:
        self.log, self.tell = log, tell
        # Why the latest records are not on disk; empty when they are.
        self.problem = ""
        # A conversation in which nothing was said leaves nothing behind.
        self._begun = log.exists
        self._spends: list[Entry] = []
        self.in_flight = CallsInFlight(log.home, log.folder.name)
        self._retry: asyncio.TimerHandle | None = None
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def publish(self, update: Update) -> None:
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.publish, update)
            return
        if update.saved and not (isinstance(update, Notice) and update.passing):
            self.log.add(update)
            self._begun |= isinstance(update, MessageAdded)
            self.save()
        self.tell(update)

    def record(self, entry: Entry) -> None:
        self._spends.append(entry)
        self.publish(entry.spent)

    def settle_lost_calls(self, saved: Sequence[Update]) -> list[Spent]:
        """Save, and return, the estimates for the calls that were in flight when the process was killed."""
        settled = {update.call for update in saved if isinstance(update, Spent)}
        lost = [entry for entry in read_in_flight(self.in_flight.path) if entry.spent.call not in settled]
        for entry in lost:
            self._spends.append(entry)
            self.log.add(entry.spent)
        self.save()
        self.in_flight.write()
        return [entry.spent for entry in lost]

    def save(self) -> None:
        if not self._begun:
            return
        problem = ""
        try:
            self.log.flush()
            while self._spends:
                record_spend(self.log.home, self._spends[0])
                del self._spends[0]
        except (OSError, StoreError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            if self._retry:
                self._retry.cancel()
            self._retry = self._loop.call_later(RETRY_SECONDS, self.save)
        if problem != self.problem:
            self.problem = problem
            self.tell(StatusChanged(LEAD, {"unsaved": problem}))

    def close(self) -> None:
        self.save()
        if self._retry:
            self._retry.cancel()
        with suppress(OSError):
            summary_of(str(self.log.folder))
        self.log.close()
