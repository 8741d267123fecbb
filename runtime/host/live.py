"""Finding and stopping live conversations. One is live for exactly as long as a process holds its lock.

`bandstand ps` must be quick, so this imports little.
"""

import fcntl
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from bandstand.runtime.api.commands.live import LiveConversation, LiveState
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home, workspace_of
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.host import sockets

# How long all the processes together may take to greet.
GREETING_SECONDS = 2.0
# One that takes longer than this may have been suspended, and is then not waited for.
_USUAL_GREETING_SECONDS = 0.05
# A process that has not ended this long after each way of asking is asked more firmly.
STOP_SECONDS = 10.0


@frozen
class _Greeted:
    """A process that listens. Its greeting is empty if it gave none."""

    path: Path
    pid: int | None
    greeting: dict[str, Any]


def list_live(home: Home) -> list[LiveConversation]:
    """Every live conversation, those that need the user first. Some take no screen, such as a plain `run`."""
    processes = _greet_all(home)
    found = {each.greeting["lock"]: live for each in processes if (live := _described(home, each))}
    # A chat also takes other conversations' locks for a moment, as when it deletes one.
    answering = {each.pid for each in processes if each.greeting}
    silent = {each.pid for each in processes if not each.greeting}
    for name in _locked_folders(home):
        live = None if name in found else _from_disk(home, name, silent)
        if live and (live.pid is None or live.pid not in answering):
            found[name] = live
    if all(each.pid for each in found.values()):  # Otherwise another machine may be using this folder too.
        _remove_dead_sockets(home, processes)
    return sorted(found.values(), key=lambda each: (each.state != "needs you", each.id))


def list_listening(home: Home, *, but: Path | None = None) -> list[LiveConversation]:
    """Only those whose process answers on its socket. This looks at no other conversation's lock."""
    return [live for each in _greet_all(home, but) if (live := _described(home, each))]


def at_work_in(folder: Path, found: list[LiveConversation]) -> LiveConversation | None:
    """One that may change the files of this folder's project."""
    project = workspace_of(folder)
    sharing = (each for each in found if each.state != "idle" and not each.in_private_copy)
    return next((each for each in sharing if workspace_of(Path(each.folder)) == project), None)


def tell_others_to_look(home: Home, *, but: Path | None) -> None:
    """Have every other chat list the live conversations again."""
    for path in sockets.socket_paths(home):
        if path != but:
            with suppress(OSError), sockets.connect(path, GREETING_SECONDS) as connection:
                if _greeting(connection, sockets.peer_pid(connection), time.monotonic() + GREETING_SECONDS):
                    connection.sendall(sockets.line_of({"do": "look"}))


def _greet_all(home: Home, but: Path | None = None) -> list[_Greeted]:
    connections = {}
    for path in sockets.socket_paths(home):
        if path != but:
            with suppress(OSError):
                connections[path] = sockets.connect(path, _USUAL_GREETING_SECONDS)
    deadline = time.monotonic() + GREETING_SECONDS
    processes = []
    for path, connection in connections.items():
        with connection:
            pid = sockets.peer_pid(connection)
            processes.append(_Greeted(path, pid, _greeting(connection, pid, deadline)))
    return processes


def _greeting(connection: socket.socket, pid: int | None, deadline: float) -> dict[str, Any]:
    connection.settimeout(_USUAL_GREETING_SECONDS)
    while True:
        try:
            return sockets.read_line(connection)
        except TimeoutError:
            if time.monotonic() > deadline or _is_suspended(pid):
                return {}
        except OSError:
            return {}


def _described(home: Home, process: _Greeted) -> LiveConversation | None:
    greeting = process.greeting
    if not isinstance(name := greeting.get("lock"), str) or not _is_locked(f"{home.conversations}/{name}/lock"):
        return None
    conversation_id = str(greeting.get("conversationId"))
    problem = ""
    if (greeting.get("protocol"), greeting.get("release")) != (sockets.PROTOCOL, sockets.release()):
        problem = (
            f"It runs in another version of Bandstand ({greeting.get('release')}, protocol {greeting.get('protocol')}) "
            f"than this one ({sockets.release()}, protocol {sockets.PROTOCOL})."
        )
    cost = greeting.get("costUSD")
    return LiveConversation(
        id=conversation_id,
        title=str(greeting.get("title", "")),
        folder=str(greeting.get("folder", "")),
        state=greeting["state"] if greeting.get("state") in get_args(LiveState) else "working",
        cost=cost if isinstance(cost, int | float) else None,
        pid=process.pid,
        attached=bool(greeting.get("attached")),
        in_private_copy=bool(greeting.get("worktree")),
        socket=str(process.path),
        problem=problem,
    )


def _locked_folders(home: Home) -> list[str]:
    try:
        return [entry.name for entry in os.scandir(home.conversations) if _is_locked(f"{entry.path}/lock")]
    except OSError:
        return []


def _is_locked(path: str) -> bool:
    try:
        lock = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError):
        return False
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(lock)
    return False


def _from_disk(home: Home, name: str, silent: set[int | None]) -> LiveConversation | None:
    """What can be said of a conversation whose process does not answer."""
    from bandstand.runtime.store.listing import summary_of

    folder = home.conversations / name
    summary, pid = summary_of(str(folder)), _lock_holder(folder / "lock")
    if not summary or not _is_locked(f"{folder}/lock"):
        return None
    suspended, is_chat = _is_suspended(pid), pid is not None and pid in silent
    if suspended:
        problem = "It is suspended: `fg` in its terminal lets it go on."
    elif is_chat:
        problem = "It does not answer."
    else:
        problem = "It runs in a plain `bandstand run`, a Python program or an older Bandstand, which takes no screen."
    state: LiveState = "paused" if suspended else "working"
    return LiveConversation(
        summary.id, summary.title, summary.folder, state, summary.cost, pid, is_chat and suspended, problem=problem
    )


def _lock_holder(lock: Path) -> int | None:
    """Linux lists who holds each lock. It names the file only by its inode, so the process's files must agree."""
    with suppress(OSError):
        wanted = lock.stat()
        for line in Path("/proc/locks").read_text().splitlines():
            match line.split():
                case [_, "FLOCK", _, "WRITE", pid, place, *_] if place.endswith(f":{wanted.st_ino}"):
                    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
                        with suppress(OSError):
                            if os.path.samestat(descriptor.stat(), wanted):
                                return int(pid)
    return None


def _is_suspended(pid: int | None) -> bool:
    import psutil

    with suppress(psutil.Error):
        return pid is not None and psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


def _remove_dead_sockets(home: Home, processes: list[_Greeted]) -> None:
    for path in set(sockets.socket_paths(home)) - {each.path for each in processes}:
        try:
            os.kill(sockets.pid_in_name(path), 0)
        except ProcessLookupError:
            with suppress(OSError):
                path.unlink()
        except (OSError, OverflowError):
            pass


def stop_live(home: Home, live: LiveConversation) -> None:
    """End a conversation's process, and wait until the conversation can be opened again."""
    lock = _lock_of(home, live.id)
    if live.socket and _ask_to_stop(live) and wait_until_free(home, live.id):
        return
    for number in (signal.SIGTERM, signal.SIGKILL):
        # The process may have ended since it was listed, and its number may be another's by now.
        pid = _lock_holder(Path(lock)) if os.path.exists("/proc/locks") else live.pid
        if not _is_locked(lock):
            return
        if not pid:
            break
        with suppress(OSError):
            os.kill(pid, number)
            os.kill(pid, signal.SIGCONT)
        if wait_until_free(home, live.id):
            return
    raise BandstandError(f'The process that has "{live.id}" open cannot be stopped from here: end it where it runs.')


def _ask_to_stop(live: LiveConversation) -> bool:
    with suppress(OSError), sockets.connect(Path(live.socket), GREETING_SECONDS) as connection:
        if sockets.read_line(connection).get("conversationId") == live.id:
            connection.sendall(sockets.line_of({"do": "stop"}))
            return True
    return False


def wait_until_free(home: Home, conversation_id: str) -> bool:
    """Whether the process that has a conversation lets it go in good time."""
    lock, deadline = _lock_of(home, conversation_id), time.monotonic() + STOP_SECONDS
    while _is_locked(lock):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _lock_of(home: Home, conversation_id: str) -> str:
    from bandstand.runtime.store.log import folder_of

    return f"{folder_of(home, conversation_id)}/lock"
