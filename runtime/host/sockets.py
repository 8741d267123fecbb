"""The sockets of live conversations: where they are, what is first said on them, and who is at the other end.

Each process listens on one socket. It greets every caller with a line of JSON, and reads one line in return:
`{"do": "attach"}`, `{"do": "stop"}` or `{"do": "look"}`. The greeting's fields and `stop` must stay as they are in
every later release, so that it can list and stop an older process. What follows `attach` is free to change.
"""

import functools
import json
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bandstand.runtime.base.home import Home

# Raise it when commands or news change in a way that an older screen or runtime would misread.
PROTOCOL = 1
# The system's limit is 104 bytes on macOS, and 108 on Linux.
_LONGEST_ADDRESS = 100
# After `attach`, each line begins with the number of the command that it is or answers, or with this.
NEWS = b"news"
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2


def socket_folder(home: Home) -> Path:
    """It is among Bandstand's own folders, which the sandbox hides."""
    return home.data / "live"


def new_socket_path(home: Home) -> Path:
    """No name is used twice, so a dead process's socket is never in the way."""
    return socket_folder(home) / f"{os.getpid()}-{os.urandom(4).hex()}.sock"


def socket_paths(home: Home) -> list[Path]:
    return [path for path in socket_folder(home).glob("*-*.sock") if path.name.partition("-")[0].isdecimal()]


def pid_in_name(path: Path) -> int:
    return int(path.name.partition("-")[0])


@functools.cache
def release() -> str:
    # The folder's name holds the version, and importing importlib.metadata would take a sixth of the time of `ps`.
    for place in sys.path:
        if len(found := list(Path(place).glob("bandstand-*.dist-info"))) == 1:
            return found[0].stem.removeprefix("bandstand-")
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("bandstand")
    except PackageNotFoundError:
        return "unknown"


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """A name for the socket that the system accepts, however long its path is."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="bandstand-", dir="/tmp") as folder:
        os.symlink(path.parent, f"{folder}/live")
        yield f"{folder}/live/{path.name}"


def connect(path: Path, seconds: float) -> socket.socket:
    """Call a socket of this user's. Each later read or write waits for at most `seconds`."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        if path.lstat().st_uid != os.getuid():
            raise PermissionError(f"{path} is another user's")
        connection.settimeout(seconds)
        with short_address(path) as address:
            connection.connect(address)
    except BaseException:
        connection.close()
        raise
    return connection


def line_of(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


def parse_line(line: bytes) -> dict[str, Any]:
    """An empty object, for anything that is no JSON object."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def read_line(connection: socket.socket, limit: int = 1 << 16) -> dict[str, Any]:
    """Read one object, and nothing of what follows it."""
    line = b""
    while not line.endswith(b"\n") and len(line) < limit and (ahead := connection.recv(4096, socket.MSG_PEEK)):
        line += connection.recv(ahead.find(b"\n") + 1 or len(ahead))
    return parse_line(line)


def peer_pid(connection: Any) -> int | None:
    """The process at the other end, as the system knows it. None for one that is out of sight, as in a container."""
    try:
        if sys.platform == "linux":
            pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        else:
            pid = connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    except OSError:
        return None
    return int(pid) or None
