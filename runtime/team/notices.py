"""Telling the user of things that no agent said."""

from collections.abc import Callable

from bandstand.runtime.api.updates import LEAD, Notice, Update


class Notices:
    """Publishes updates, and remembers which warnings have been given since the conversation was opened."""

    def __init__(self, publish: Callable[[Update], None]) -> None:
        self.publish = publish
        self._given: set[str] = set()

    def warn_once(self, text: str, *, passing: bool = True) -> None:
        """Publish a warning unless it has been given. A `passing` one is not saved with the conversation."""
        if text not in self._given:
            self._given.add(text)
            self.publish(Notice(LEAD, text, "warning", passing=passing))
