"""What a backend learns of a call besides its chunks: the response's headers, and signs of life."""

import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar


class CallWatch:
    """Tells the loop how one attempt is going. The loop sets it, and the built-in backends report to it."""

    def __init__(self, on_headers: Callable[[Mapping[str, str]], None] = lambda headers: None) -> None:
        self.sent_at = self.heard_at = time.monotonic()
        # The server has taken the request, so it may be at work, and billing, although no chunk has come.
        self.accepted = False
        self._on_headers = on_headers

    def answered(self, status: int, headers: Mapping[str, str]) -> None:
        self.accepted = status == 200
        self._on_headers({name.lower(): value for name, value in headers.items()})
        self.heard()

    def heard(self) -> None:
        """Any bytes count, since providers send keep-alives while a model thinks in silence."""
        self.heard_at = time.monotonic()


_current = ContextVar[CallWatch | None]("call_watch", default=None)
set_watch, reset_watch = _current.set, _current.reset


def current_watch() -> CallWatch:
    """The watch of the call that is being made. Outside the loop, it is one that nobody reads."""
    return _current.get() or CallWatch()
