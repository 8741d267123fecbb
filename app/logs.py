"""Unexpected errors and libraries' warnings go to a file, never over the screen."""

import logging
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.secrets import redact

MAX_LOG_BYTES = 2_000_000


def log_file(home: Home) -> Path:
    return home.logs / "bandstand.log"


class _FileHandler(logging.Handler):
    """Opens the file for each record. Records are rare, so most launches never create it."""

    def __init__(self, path: Path) -> None:
        super().__init__(logging.WARNING)
        self._path = path
        self.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            make_private_folder(self._path.parent)
            if self._path.exists() and self._path.stat().st_size > MAX_LOG_BYTES:
                self._path.replace(self._path.with_suffix(".old.log"))
            with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(redact(self.format(record)) + "\n")


def start_logging(home: Home) -> None:
    logging.getLogger().addHandler(_FileHandler(log_file(home)))
    logging.captureWarnings(True)
