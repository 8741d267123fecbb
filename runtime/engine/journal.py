"""Every update passes here: first to the disk, then to the listeners."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from bandstand.runtime.api.state import Status
from bandstand.runtime.api.updates import LEAD, MessageAdded, Notice, OwnCommand, Spent, StatusChanged, Update
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.store.ledger import CallsInFlight, Charge, read_in_flight, record_spend
from bandstand.runtime.store.listing import summary_of
from bandstand.runtime.store.log import ConversationLog

RETRY_SECONDS = 2.0

Listener = Callable[[Update], None]


class Journal:
    """Saves each update that lasts, keeps the view from which snapshots are made, and passes the update on."""

    def __init__(self, log: ConversationLog, listener: Listener) -> None:
        self.log, self._listener = log, listener
        self.view = ConversationView()
        # The parts of the engine that are folded from the saved updates.
        self.keepers: list[Listener] = []
        # Why the latest records are not on disk; empty when they are.
        self.problem = ""
        # The same for a conversation that was left before this one was opened.
        self._earlier_problem = ""
        # A conversation in which nothing was said leaves nothing behind.
        self._begun = log.exists
        self._spends: list[Charge] = []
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
        elif isinstance(update, OwnCommand) and not self._begun:
            # Its message comes only at its end. Saving takes the lock, by which `ps`, `stop` and `attach` find it.
            self._begun = True
            self.save()
        self.tell(update)

    def tell(self, update: Update) -> None:
        """Pass an update on without saving it, as when the log is replayed. Call it on the conversation's loop."""
        if update.saved:
            for keep in self.keepers:
                keep(update)
        try:
            self.view.apply(update)
        except Exception:  # A fault in the view must not stop the agents.
            logging.getLogger(__name__).exception("An update could not be shown")
        self._listener(update)

    def record(self, entry: Charge) -> None:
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
            self._show_problem()

    def show_earlier_problem(self, problem: str) -> None:
        """Have the status say that a conversation which has been left is not saved or, with "", that it is."""
        if problem != self._earlier_problem:
            self._earlier_problem = problem
            self._show_problem()

    def _show_problem(self) -> None:
        earlier = f"{self._earlier_problem}, in an earlier conversation" if self._earlier_problem else ""
        self.tell(StatusChanged(LEAD, dict(Status(unsaved=self.problem or earlier))))

    def close(self) -> None:
        self.save()
        if self._retry:
            self._retry.cancel()
        with suppress(OSError):
            summary_of(str(self.log.folder))
        self.log.close()
