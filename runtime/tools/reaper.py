"""A process of its own that ends Bandstand's commands if Bandstand dies without doing so.

It reads `+SESSION` and `-SESSION` lines. When its input closes, it ends every session still listed.
"""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress


def members(sessions: Collection[int]) -> list[int]:
    """The live processes of these sessions. A session, unlike a group, also holds what `timeout` or `set -m` start."""
    import psutil

    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) in sessions and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


def signal_all(sessions: Collection[int], number: signal.Signals) -> bool:
    """Signal every process of these sessions, and return whether there was any."""
    pids = members(sessions)
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
    return bool(pids)


def main() -> None:
    sessions: set[int] = set()
    for line in sys.stdin:
        session = int(line[1:])
        if line.startswith("+"):
            sessions.add(session)
        else:
            sessions.discard(session)
    if sessions and signal_all(sessions, signal.SIGTERM):
        time.sleep(0.3)
        for _ in range(50):
            if not signal_all(sessions, signal.SIGKILL):
                break


if __name__ == "__main__":
    main()
