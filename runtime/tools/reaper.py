"""A process of its own that ends Bandstand's commands if Bandstand dies without doing so.

It reads `+SESSION` and `-SESSION` lines. When its input closes, it ends every session still listed, and then
runs each command that it was given as a `!JSON` line. An empty line withdraws those commands.
"""

import json
import os
import signal
import subprocess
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
    last_commands: set[str] = set()
    for line in sys.stdin:
        if line.startswith("+"):
            sessions.add(int(line[1:]))
        elif line.startswith("-"):
            sessions.discard(int(line[1:]))
        elif line.startswith("!"):
            last_commands.add(line[1:])
        else:
            last_commands.clear()
    if sessions and signal_all(sessions, signal.SIGTERM):
        time.sleep(0.3)
        for _ in range(50):
            if not signal_all(sessions, signal.SIGKILL):
                break
    for command in last_commands:
        with suppress(OSError):
            subprocess.run(json.loads(command), check=False)


if __name__ == "__main__":
    main()
