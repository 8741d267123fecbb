"""Keeping the terminal's hang-up from the programs that the runtime starts for itself, such as git.

They share the chat's process group, all of which gets SIGHUP when the terminal closes. A thread's signal mask passes
to the threads and programs that it starts, even those that a library starts.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


def block_hang_ups() -> None:
    """Call it on the runtime's thread. The main thread still gets the signal."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


@contextmanager
def hang_ups_heard() -> Iterator[None]:
    """Start an agent's command in this. It has a session of its own, and `kill -HUP` must work there."""
    before = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
