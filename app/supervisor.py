"""The process that the shell waits for. It forks the chat, so that the chat can stay while the prompt comes back.

It starts no thread, so it can fork again for another conversation. What it loads stays in memory beside the chat's own
copy, so it does without even `socket`, `threading` and `typing`, which together take a megabyte.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import termios
import time
from contextlib import suppress
from functools import cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_HEARD = (*_PASSED_ON, signal.SIGTSTP, signal.SIGCHLD)
# A signal to the whole job has reached the child too, which is given this long to act on it.
_GROUP_SIGNAL_SECONDS = 0.1
# This turns off the mouse, focus and paste reports and the keyboard protocol, and shows the cursor and first screen.
_PLAIN_TERMINAL = b"\x1b[?1000;1003;1004;1006;1015;1016;2004;2048l\x1b[?7h\x1b[<u\x1b[?1049l\x1b[?25h"


class Supervisor:
    """The child's line to the parent. If the parent is killed outright, the child dies with it."""

    def __init__(self, from_parent: int, to_parent: int, handed_over: bytes) -> None:
        import threading

        # What the child before this one left for it; empty for the first.
        self.handed_over = handed_over
        self._from_parent, self._to_parent = from_parent, to_parent
        self._has_left = False
        threading.Thread(target=self._die_with_parent, name="supervisor", daemon=True).start()

    def leave(self, status: int, hand_over: bytes = b"") -> None:
        """Give up the terminal. The parent exits with `status` or, given something to hand over, forks a new child."""
        let_go_of_terminal()
        self._has_left = True
        with suppress(OSError), open(self._to_parent, "wb") as line:
            line.write(bytes([status]) + hand_over)

    def _die_with_parent(self) -> None:
        os.read(self._from_parent, 1)  # The parent writes nothing, so this returns when its end closes.
        if not self._has_left:
            os.kill(os.getpid(), signal.SIGKILL)


def let_go_of_terminal() -> None:
    """Start a session of its own, and close the standard streams, which a shell or `ssh` would wait for."""
    for number in (signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH):
        signal.signal(number, signal.SIG_DFL)
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    if nowhere > 2:
        os.close(nowhere)


@cache
def fork_chat() -> Supervisor:
    """Returns only in a child, once for each conversation that is opened in this terminal. A child forks no more."""
    modes = termios.tcgetattr(0)
    handed_over = b""
    while True:
        (from_parent, to_child), (from_child, to_parent) = os.pipe(), os.pipe()
        # A signal that comes now waits until each process is ready for it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HEARD)
        if not (child := os.fork()):
            _close(to_child, from_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return Supervisor(from_parent, to_parent, handed_over)
        _close(from_parent, to_parent)
        handed_over = _supervise(child, from_child, modes)
        _close(to_child, from_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _supervise(child: int, line: int, modes: list[Any]) -> bytes:
    """Returns what the child hands over to the next. If there is to be none, it exits as the child does."""
    signals, wake_up = os.pipe()
    os.set_blocking(wake_up, False)
    signal.set_wakeup_fd(wake_up)
    handlers = {number: signal.signal(number, lambda *_: None) for number in _HEARD}
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HEARD)
    message = b""
    watched = [line, signals]
    try:
        while True:
            if line in select.select(watched, [], [])[0]:
                # The child writes only as it leaves, so this ends at once.
                message = b"".join(iter(lambda: os.read(line, 1 << 16), b""))
                watched.remove(line)
                if message:
                    break
                _follow(child, modes, 0)
            else:
                for number in os.read(signals, 64):
                    _pass_on(number, child)
                if not select.select([line], [], [], 0)[0]:  # Its last words come before its exit.
                    _follow(child, modes, os.WNOHANG)
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, _HEARD)
        signal.set_wakeup_fd(-1)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        _close(signals, wake_up)
    if len(message) == 1:
        os._exit(message[0])
    return message[1:]


def _pass_on(number: int, child: int) -> None:
    if number in _PASSED_ON:
        os.kill(child, number)
    elif number == signal.SIGTSTP:
        time.sleep(_GROUP_SIGNAL_SECONDS)
        os.kill(child, number)  # If the child has stopped by now, continuing it discards this.


def _follow(child: int, modes: list[Any], flags: int) -> None:
    """Stop when the child stops, so that the shell sees a suspended job, and exit when it exits."""
    while True:
        # Any other is a child that was detached earlier, and has now ended.
        pid, status = os.waitpid(-1, flags | os.WUNTRACED)
        if not pid:
            return
        while pid == child and not os.WIFCONTINUED(status):
            if not os.WIFSTOPPED(status):
                _exit_as(status, modes)
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(_GROUP_SIGNAL_SECONDS)
            pid, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if not pid:  # Only this process was continued.
                os.kill(child, signal.SIGCONT)


def _exit_as(status: int, modes: list[Any]) -> NoReturn:
    if not os.WIFSIGNALED(status):
        os._exit(os.WEXITSTATUS(status))
    # The child had no chance to put the terminal back.
    with suppress(OSError, termios.error):
        if termios.tcgetattr(0) != modes:
            termios.tcsetattr(0, termios.TCSANOW, modes)
            if select.select([], [sys.stderr], [], 0)[1]:
                os.write(2, _PLAIN_TERMINAL)
    number = os.WTERMSIG(status)
    if number in _PASSED_ON or number == signal.SIGKILL:
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    os._exit(128 + number)
