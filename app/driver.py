"""Textual's terminal driver, mended where its input handling fails a chat."""

import codecs
import io
import os
import select
from collections.abc import Iterable
from contextlib import suppress

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

# Textual reads the first as a plain Enter, and the others as unknown keys.
_KEYS = {
    "\x1b\r": "alt+enter",
    "\x1b[27;2;13~": "shift+enter",
    "\x1b[27;3;13~": "alt+enter",
    "\x1b[27;5;13~": "shift+enter",
    "\x1b[27;2;9~": "shift+tab",
}


class _Parser(XTermParser):
    """Adds the keys that Textual misreads, and drops input that it cannot decode."""

    def _sequence_to_key_events(self, sequence: str, alt: bool = False) -> Iterable[events.Key]:
        if sequence in _KEYS:
            return [events.Key(_KEYS[sequence], None)]
        try:
            keys = list(super()._sequence_to_key_events(sequence, alt))
        except (ValueError, OverflowError):  # A sequence with an impossible number in it.
            return [events.Key("<ignore>", sequence)]
        is_undecodable_byte = len(sequence) == 1 and "\udc80" <= sequence <= "\udcff"
        return [] if is_undecodable_byte else keys


class _Output(io.TextIOWrapper):
    """Ignores failed writes. After a hang-up, one would end Textual's writer thread, and the app would never exit."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()


class ChatDriver(LinuxDriver):
    """Drives the terminal without failing on bytes that are not UTF-8, or hanging when the terminal closes."""

    def start_application_mode(self) -> None:
        # Always UTF-8: a terminal shows it whatever the locale claims.
        self._file = _Output(io.BufferedWriter(io.FileIO(2, "w", closefd=False), 1 << 16), "utf-8", "replace")
        super().start_application_mode()  # type: ignore[no-untyped-call]

    def run_input_thread(self) -> None:
        """As Textual's, but bytes that are not UTF-8 are dropped, and a closed terminal ends the app."""
        parser = _Parser()
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        while not self.exit_event.is_set():
            if select.select([self.fileno], [], [], 0.05)[0]:
                try:
                    data = os.read(self.fileno, 1 << 16)
                except OSError:
                    data = b""
                if not data:
                    self._app.call_later(self._app.exit)
                    return
                if text := decoder.decode(data):
                    for event in parser.feed(text):
                        self.process_message(event)
            for event in parser.tick():
                self.process_message(event)
