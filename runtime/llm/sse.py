"""Server-sent events."""

from codecs import BOM_UTF8

from bandstand.runtime.llm.errors import APIError

MAX_EVENT_BYTES = 32_000_000


class EventReader:
    """Turns bytes, cut anywhere, into the data of whole events."""

    def __init__(self) -> None:
        self._open_line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False
        self._first_line = True

    def feed(self, received: bytes) -> list[bytes]:
        if not received:
            return []
        # When a CRLF is cut between two reads, the CR has already ended the line.
        completes_crlf = self._after_cr and received.startswith(b"\n")
        self._after_cr = received.endswith(b"\r")
        if completes_crlf:
            received = received[1:]
        if b"\r" in received:
            received = received.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = received.split(b"\n")
        if lines and self._open_line:
            lines[0] = bytes(self._open_line) + lines[0]
            self._open_line.clear()
        self._open_line += rest
        events = []
        if lines and self._first_line:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            self._first_line = False
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:").removeprefix(b" "))
                self._size += len(line)
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data = []
                self._size = 0
        if self._size + len(self._open_line) > MAX_EVENT_BYTES:
            raise APIError("The server sent an event larger than the limit of 32 MB.")
        return events

    def close(self) -> list[bytes]:
        """The last event, where a server leaves out the blank line after it."""
        self._after_cr = False
        return self.feed(b"\n\n")
