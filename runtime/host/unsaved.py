"""Conversations that were left while their latest records could not be written."""

import asyncio

from bandstand.runtime.engine import journal
from bandstand.runtime.engine.journal import Journal
from bandstand.runtime.exceptions import StoreError


class Unsaved:
    """Keeps trying to save them, and has the open conversation's status say so until it succeeds."""

    def __init__(self) -> None:
        self._left: list[Journal] = []
        self._open: Journal | None = None
        self._retry: asyncio.TimerHandle | None = None

    def switched_to(self, opened: Journal) -> None:
        """Call it once the conversation before has been closed."""
        if self._open and self._open.problem:
            self._left.append(self._open)
        self._open = opened
        self._try_again()

    def require_saved(self, conversation_id: str | None) -> None:
        """Opening a conversation whose records still wait would put them out of order."""
        self._try_again()
        for each in self._left:
            if each.log.id == conversation_id:
                raise StoreError(f"That conversation is not saved yet ({each.problem}). Mend that, and try again.")

    def close(self) -> None:
        self._try_again()
        if self._retry:
            self._retry.cancel()
        for each in self._left:
            each.close()

    def _try_again(self) -> None:
        for each in self._left:
            each.save()  # This takes the log's lock again, which keeps other processes out meanwhile.
            if not each.problem:
                each.close()
        self._left = [each for each in self._left if each.problem]
        if self._open:
            self._open.show_earlier_problem(self._left[0].problem if self._left else "")
        if self._retry:
            self._retry.cancel()
        if self._left:
            self._retry = asyncio.get_running_loop().call_later(journal.RETRY_SECONDS, self._try_again)
