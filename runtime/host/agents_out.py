"""Telling the user's terminal from an agent's command, which must never answer its own approvals.

The sandbox hides the sockets. This stands in the way of what runs outside it: an approved command, or an MCP server.
"""

from contextlib import suppress

from bandstand.runtime.base.home import Home
from bandstand.runtime.base.parentage import STARTED_BY
from bandstand.runtime.host import sockets


def was_started_by_bandstand(pid: int | None, home: Home) -> bool:
    """Whether a process comes from a Bandstand that is running with this data folder. An unknown one may."""
    import psutil

    if pid is None:
        return True
    try:
        process = psutil.Process(pid)
        ancestors = process.parents()
    except psutil.Error:
        return True
    for each in (process, *ancestors):
        with suppress(psutil.Error, OSError, ValueError):
            starter, _, folder = each.environ().get(STARTED_BY, "").partition(":")
            if folder == str(home.data) and psutil.pid_exists(int(starter)):
                return True
    # A command can clear its variables, so its ancestors are looked for among the processes that listen too.
    numbers = {each.pid for each in ancestors}
    for path in sockets.socket_paths(home):
        if sockets.pid_in_name(path) in numbers:
            # A socket that a crash left names a number that the user's own shell may have by now.
            with suppress(OSError), sockets.connect(path, seconds=1):
                return True
    return False
