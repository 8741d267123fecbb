"""A runtime with no terminal: one that was detached, or that `run --detach` started."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from bandstand.app.cli.tables import warn
from bandstand.app.collector import resume_collections
from bandstand.app.supervisor import let_go_of_terminal
from bandstand.runtime.api.client import News, Open, Target
from bandstand.runtime.api.command import Command
from bandstand.runtime.api.commands.live import Detach
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.base.parentage import mark_what_this_process_starts
from bandstand.runtime.base.text import describe_error, printable
from bandstand.runtime.exceptions import BandstandError, NoModelError
from bandstand.runtime.host.live import at_work_in, list_listening
from bandstand.runtime.host.local import LocalClient
from bandstand.runtime.store.listing import summary_of
from bandstand.runtime.store.log import folder_of

# The first byte of what the background process reports.
_STARTED, _FAILED = "+", "-"


def timed_out(timeout_ms: int) -> str:
    return f"Stopped after {timeout_ms} ms: raise --timeout, and go on with --continue."


def work_until_done(client: LocalClient, timeout_ms: int | None = None) -> None:
    """Keep the process alive until the runtime ends, and end that on a signal or after `timeout_ms`."""
    client.listen(lambda news: None)
    resume_collections()
    signal.signal(signal.SIGHUP, lambda *_: None)  # An ignored signal would be ignored by the agents' commands too.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: client.shut_down())
    if timeout_ms and not client.wait_until_ended(timeout_ms / 1000):
        client.shut_down(timed_out(timeout_ms))
    client.wait_until_ended()


def start_detached(target: Target, commands: Sequence[Command[Any]], timeout_ms: int | None = None) -> str:
    """Open a conversation in a new process, send it these commands, and return its id once it is at work.

    Call it before any thread has started.
    """
    target = _apart_if_wanted(target)
    reading, writing = os.pipe()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    if os.fork():
        os.close(writing)
        with open(reading, encoding="utf-8", errors="surrogateescape") as pipe:
            report = pipe.read()
        if report.startswith(_STARTED):
            return report[1:]
        raise BandstandError(report[1:] or "The background process ended before it had begun the work.")
    try:
        os.close(reading)
        let_go_of_terminal()
        mark_what_this_process_starts(target.home)
        client = LocalClient(target, has_screen=False)
        with open(writing, "w", encoding="utf-8", errors="surrogateescape") as pipe:
            pipe.write(_begin(client, target, commands))
    except BrokenPipeError:  # The user interrupted the wait, and will not know of this work.
        client.shut_down()
        client.wait_until_ended()
    else:
        work_until_done(client, timeout_ms)
    finally:
        os._exit(0)  # The callers above belong to the other process.


def _apart_if_wanted(target: Target) -> Target:
    """Where another conversation is at work on the same files, a person is offered a copy, and a script is warned."""
    others = [each for each in list_listening(target.home) if each.id != target.id]
    if target.options.worktree or not (other := at_work_in(target.folder, others)):
        return target
    shared = f"{printable(other.id)} is at work on these same files."
    is_new = not (target.id and summary_of(str(folder_of(target.home, target.id))))
    if not (is_new and _someone_can_answer()):
        warn(f"{shared} --worktree gives a task a private copy.")
    elif click.confirm(f"{shared} Do this task in a private copy?", default=True):
        return replace(target, options=replace(target.options, worktree=True))
    return target


def _someone_can_answer() -> bool:
    """A job in the shell's background would be suspended for reading the terminal."""
    try:
        return all(map(os.isatty, (0, 1, 2))) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _begin(client: LocalClient, target: Target, commands: Sequence[Command[Any]]) -> str:
    snapshots: list[Snapshot] = []

    def keep_snapshot(batch: Sequence[News]) -> None:
        snapshots.extend(news for news in batch if isinstance(news, Snapshot))

    client.listen(keep_snapshot)
    threading.Thread(target=client.serve, name="runtime", daemon=True).start()
    try:
        client.send(Open(target)).result()
        status = snapshots[0].status
        if not status.model:
            raise NoModelError("No model is set up: give --model, or run `bandstand` and choose one.")
        for command in (*commands, Detach()):
            client.send(command).result()
    except Exception as error:
        client.stop()
        return _FAILED + describe_error(error)
    return _STARTED + status.conversation
