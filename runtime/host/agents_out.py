"""Telling the user's terminal from an agent's command, which must never answer its own approvals.

The sandbox hides the sockets. This stands in the way of what runs outside it: an approved command, or an MCP server.
"""

import os
from contextlib import suppress

from bandstand.runtime.base.home import Home
from bandstand.runtime.host import sockets

# Everything that a chat starts inherits its process id under this name, even after leaving its parent.
STARTED_BY = "BANDSTAND_PID"


def mark_what_this_process_starts() -> None:
    os.environ[STARTED_BY] = str(os.getpid())


def was_started_by_bandstand(pid: int | None, home: Home) -> bool:
    """Whether a process comes from any that holds one of this user's conversations. An unknown one may."""
    import psutil

    if pid is None:
        return True
    hosts = {sockets.pid_in_name(path): path for path in sockets.socket_paths(home)}
    try:
        process = psutil.Process(pid)
        ancestors = process.parents()
    except psutil.Error:
        return True
    starters = {each.pid for each in ancestors}
    for each in (process, *ancestors):
        with suppress(psutil.Error, OSError, ValueError):
            starters.add(int(each.environ().get(STARTED_BY, "")))
    for starter in starters & hosts.keys():
        # A socket that a crash left names a number that the user's own shell may have by now.
        with suppress(OSError), sockets.connect(hosts[starter], seconds=1):
            return True
    return False
