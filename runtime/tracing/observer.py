"""What the hooks that only watch share: they never end a run, and never show a key."""

import logging
import os
import threading
from pathlib import Path

from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.previews import clipped, preview
from bandstand.runtime.base.secrets import redact, remember_secret
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Continue, ExecResult, Raise

log = logging.getLogger(__name__)


class Observer(Hook):
    """The base of hooks that only watch. Their own failures are kept in `error`, and never end a run.

    One may be in use from several threads at once: `open` comes before its first use and `close` after its last.
    """

    def __init__(self) -> None:
        # The latest failure of the hook itself.
        self.error: Exception | None = None
        self._lock = threading.RLock()
        self._users = 0

    def open(self) -> None:
        """Acquire what the hook writes to. Unlike the other methods it may raise, since nothing has been spent yet."""

    def observe(self, event: ev.Event) -> None:
        raise NotImplementedError

    def close(self, exc: BaseException | None) -> None:
        pass

    def setup(self) -> None:
        for name, value in os.environ.items():
            if name.endswith("_API_KEY"):  # A custom backend reads its key without telling us.
                remember_secret(value)
        with self._lock:
            if not self._users:
                self.open()
            self._users += 1

    def teardown(self, exc: BaseException | None = None) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)
            try:
                if not self._users:
                    self.close(exc)
            except Exception as error:
                self.failed(error)

    async def on_any(self, event: ev.Event) -> None:
        try:
            with self._lock:
                self.observe(event)
        except Exception as error:
            self.failed(error)

    def failed(self, error: Exception) -> None:
        if not self.error:  # A full disk would fail again at every event.
            log.warning("%s failed, and the run goes on. %s", type(self).__name__, redact(describe_error(error)))
        self.error = error


def ready_to_write(path: Path) -> None:
    """Make the file's folder, and refuse a path that cannot be written, without touching the file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():
            raise OSError(0, "Is a folder" if path.is_dir() else "Not a regular file")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise OSError(0, "Permission denied")
    except OSError as error:
        raise ConfigError(f"Cannot write {short_path(path)}: {error.strerror}. Name another file.") from error


def error_text(error: BaseException) -> str:
    return redact(describe_error(error)) if isinstance(error, Exception) else "Interrupted."


def exec_text(result: ExecResult, limit: int) -> str:
    if isinstance(result, Continue):
        parts = [result.output, error_text(result.exception) if result.exception else ""]
        return clipped("\n".join(filter(None, parts)), limit)
    if isinstance(result, Raise):
        return f"Raised {error_text(result.exception)}"
    return f"Returned {preview(result.value, limit)}"
