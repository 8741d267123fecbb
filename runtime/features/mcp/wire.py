"""What is known of a connection, apart from its messages."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools.processes import readable

if TYPE_CHECKING:
    from mcp.client.oauth import Challenge

KEPT_LOG_BYTES = 64_000


class ServerError(ToolError):
    """An MCP server cannot be used, or refused a request."""


class NotDeliveredError(ServerError):
    """The request never reached the server, so it is safe to send again."""


class Log:
    """The end of what a server wrote to stderr or logged, with what happened to it."""

    def __init__(self) -> None:
        self._data, self._cut = bytearray(), False

    def add(self, data: bytes) -> None:
        self._data += data
        self._cut |= len(self._data) > KEPT_LOG_BYTES
        del self._data[:-KEPT_LOG_BYTES]

    def note(self, text: str) -> None:
        fresh_line = b"\n" if self._data and not self._data.endswith(b"\n") else b""
        self.add(fresh_line + text.encode("utf-8", "backslashreplace") + b"\n")

    def lines(self) -> list[str]:
        lines = redact(readable(self._data)).split("\n")
        if self._cut:
            # The first line may begin in the middle of a key, which `redact` would not have recognised.
            del lines[0]
        return [line for line in lines if line.strip()]


@dataclass
class Wire:
    """One connection's state, as its transport sees it."""

    log: Log
    # The server's name, for messages.
    name: str = ""
    changed: Signal = field(default_factory=Signal)
    # Why it ended, as a sentence.
    lost: str = ""
    # The server said that its tools or prompts have changed.
    outdated: bool = False
    has_served: bool = False
    # The status of the last HTTP request, if that was refused.
    refusal: int = 0
    # The server refused the session, as it does after a restart.
    forgotten: bool = False
    # The server wants a sign-in, and the challenge with which it said so.
    wants_sign_in: bool = False
    challenge: "Challenge | None" = None

    def outdate(self) -> None:
        self.outdated = True
        self.changed.notify()

    def lose(self, why: str) -> None:
        self.lost = self.lost or why
        self.changed.notify()
