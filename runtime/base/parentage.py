"""Marking the processes that Bandstand starts, so that none of them can attach to a conversation."""

import os

from bandstand.runtime.base.home import Home

# All that Bandstand starts inherits `PID:DATA_FOLDER` under this name, and keeps it even after leaving its parent.
STARTED_BY = "BANDSTAND_PARENT"


def mark_what_this_process_starts(home: Home) -> None:
    os.environ[STARTED_BY] = f"{os.getpid()}:{home.data}"
