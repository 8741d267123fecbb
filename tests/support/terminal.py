"""The installed program on a real pseudo-terminal."""

import fcntl
import os
import pty
import select
import shutil
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import pyte

BANDSTAND = str(Path(sys.executable).with_name("bandstand"))
# Gives the program the terminal as its own, as a shell would.
_CLAIM = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execv(sys.argv[1], sys.argv[1:])"
_OWN_TERMINAL = ["setsid", "--ctty"] if shutil.which("setsid") else [sys.executable, "-S", "-c", _CLAIM]


class _Screen(pyte.Screen):
    def select_graphic_rendition(self, *attributes, **private):
        super().select_graphic_rendition(*attributes)


class Terminal:
    def __init__(self, *arguments, program=BANDSTAND, size=(120, 40), emulate=True, environment=None, cwd=None):
        self.master, self.slave = pty.openpty()
        self.screen = _Screen(*size)
        self.stream = pyte.ByteStream(self.screen) if emulate else None
        self.raw = bytearray()
        self.resize(*size)
        self.modes_before = termios.tcgetattr(self.slave)
        variables = {**os.environ, "TERM": "xterm-256color", "COLORTERM": "truecolor", **(environment or {})}
        variables = {name: value for name, value in variables.items() if name not in ("COLUMNS", "LINES")}
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            [*_OWN_TERMINAL, program, *arguments],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            env=variables,
            cwd=cwd,
            start_new_session=_OWN_TERMINAL[0] != "setsid",
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for descriptor in (self.master, self.slave):
            with suppress(OSError):
                os.close(descriptor)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def send(self, data):
        data = data.encode() if isinstance(data, str) else data
        while data:
            data = data[os.write(self.master, data[:1024]) :]
            self.read(0) if data else None

    def read(self, seconds=0.01):
        data = b""
        if select.select([self.master], [], [], seconds)[0]:
            with suppress(OSError):
                data = os.read(self.master, 1 << 20)
        self.raw += data
        if self.stream and data:
            # pyte takes the keyboard protocol's switches for text.
            self.stream.feed(data.replace(b"\x1b[>25u", b"").replace(b"\x1b[<u", b"").replace(b"$p", b"z"))
        return data

    def text(self):
        rows = self.screen.buffer
        return "\n".join("".join(rows[y][x].data for x in range(self.screen.columns)) for y in range(self.screen.lines))

    def until(self, condition, seconds=40):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, (
                f"the condition never held; the screen:\n{self.text()}\n{self.raw[-600:]}"
            )
            self.read()
        return value

    def sees(self, *texts):
        self.until(lambda: all(text in self.text() for text in texts))

    def ready(self):
        self.sees("low-risk")
        return self

    def exit_status(self):
        self.until(lambda: self.process.poll() is not None)
        while self.read(0):
            pass
        return self.process.returncode

    @property
    def restored(self):
        left_screen = self.raw.rfind(b"\x1b[?1049l") > self.raw.rfind(b"\x1b[?1049h")
        return left_screen and termios.tcgetattr(self.slave) == self.modes_before
