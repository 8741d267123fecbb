"""Textual's terminal driver, mended where it fails a chat."""

import codecs
import os
import select
from collections.abc import Iterable
from itertools import chain

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

from bandstand.app.terminal_output import TerminalOutput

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
        # Only the Linux console sends this for Shift+Tab. Elsewhere it is two keys, pressed in quick succession.
        if sequence == "\x1b\t" and not os.environ.get("TERM", "").startswith("linux"):
            return [events.Key("escape", "\x1b"), events.Key("tab", "\t")]
        try:
            keys = list(super()._sequence_to_key_events(sequence, alt))
        except (ValueError, OverflowError):  # A sequence with an impossible number in it.
            return [events.Key("<ignore>", sequence)]
        is_undecodable_byte = len(sequence) == 1 and "\udc80" <= sequence <= "\udcff"
        return [] if is_undecodable_byte else keys


class ChatDriver(LinuxDriver):
    """Drives the terminal without failing on odd input, or hanging when the terminal closes or stops reading."""

    _output: TerminalOutput | None = None
    _has_terminal = False

    def start_application_mode(self) -> None:
        # Textual calls this for every SIGCONT, and one comes with a hang-up too.
        is_running = self._key_thread and self._key_thread.is_alive()
        if not is_running and not self._app._exit:
            self._has_terminal = True
            super().start_application_mode()  # type: ignore[no-untyped-call]

    def stop_application_mode(self) -> None:
        # A chat that is ended while suspended has given the terminal back, and may not touch it from the background.
        if self._has_terminal:
            self._has_terminal = False
            super().stop_application_mode()

    def write(self, data: str) -> None:
        if not self._output:
            self._output = TerminalOutput(2, repaint=lambda: self._app.call_later(self._app.refresh))
        self._output.write(data)

    def close(self) -> None:
        """Called on suspending as well as on leaving."""
        output, self._output = self._output, None
        if output:
            output.close()
        super().close()

    def run_input_thread(self) -> None:
        """As Textual's, but bytes that are not UTF-8 are dropped, and a closed terminal ends the app."""
        parser = _Parser()
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        while not self.exit_event.is_set():
            text = ""
            if select.select([self.fileno], [], [], 0.05)[0]:
                try:
                    data = os.read(self.fileno, 1 << 16)
                except OSError:
                    data = b""
                if not data:
                    self._app.call_later(self._app.run_action, "terminal_closed")
                    return
                text = decoder.decode(data)
            try:
                for event in chain(parser.feed(text) if text else (), parser.tick()):
                    self.process_message(event)
            except Exception as error:  # Textual would end the app. A parser that has raised cannot go on.
                self._app.call_later(self._app._handle_exception, error)
                parser = _Parser()
