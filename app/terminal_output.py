"""Writing to the terminal without ever waiting for it."""

import os
import re
import select
import threading
from collections.abc import Callable
from queue import SimpleQueue

# Frames are left out while more writes than this are waiting.
LONGEST_QUEUE = 30
# On closing, a terminal that takes nothing for this long is given up on.
PATIENCE_SECONDS = 3.0
_PIECE_BYTES = 4096
# A frame begins by placing the cursor. Other writes set modes or the title, and are never left out.
_FRAME = re.compile(r"\x1b\[\d+;\d+H")


class TerminalOutput:
    """Writes on a thread of its own. Textual's writer holds up the app, and so its signals, once its queue is full.

    After frames have been left out, `repaint` is called on that thread as soon as the terminal has caught up.
    """

    def __init__(self, descriptor: int, repaint: Callable[[], object]) -> None:
        self._descriptor = descriptor
        self._repaint = repaint
        self._queue: SimpleQueue[str | None] = SimpleQueue()
        self._frames_were_lost = False
        self._bytes_written = 0
        self._thread = threading.Thread(target=self._run, name="terminal-output", daemon=True)
        self._thread.start()

    def write(self, text: str) -> None:
        if self._queue.qsize() > LONGEST_QUEUE and _FRAME.match(text):
            self._frames_were_lost = True
            text = ""  # It still wakes the thread, which may have emptied the queue just now.
        self._queue.put(text)

    def close(self) -> None:
        """Wait until all is written, for as long as the terminal keeps reading."""
        self._queue.put(None)
        written_before = -1
        while self._thread.is_alive() and self._bytes_written != written_before:
            written_before = self._bytes_written
            self._thread.join(PATIENCE_SECONDS)

    def _run(self) -> None:
        while True:
            texts = [self._queue.get()]
            texts += [self._queue.get() for _ in range(self._queue.qsize())]
            # It is always UTF-8, which a terminal shows whatever the locale claims.
            self._send("".join(filter(None, texts)).encode("utf-8", "replace"))
            if None in texts:
                return
            if self._frames_were_lost:
                self._frames_were_lost = False
                self._repaint()

    def _send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                written = os.write(self._descriptor, rest[:_PIECE_BYTES])
            except BlockingIOError:  # Another program has left the terminal in non-blocking mode.
                select.select([], [self._descriptor], [])
                continue
            except OSError:  # The terminal has hung up, which the input thread notices.
                return
            self._bytes_written += written
            rest = rest[written:]
