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
        skip, self._after_cr = self._after_cr and received.startswith(b"\n"), received.endswith(b"\r")
        if skip:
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
            lines[0], self._first_line = lines[0].removeprefix(BOM_UTF8), False
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
                self._size += len(line)
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data, self._size = [], 0
        if self._size + len(self._open_line) > MAX_EVENT_BYTES:
            raise APIError("The server sent an event larger than the limit of 32 MB.")
        return events

    def close(self) -> list[bytes]:
        """The last event, where a server leaves out the blank line after it."""
        self._after_cr = False
        return self.feed(b"\n\n")
