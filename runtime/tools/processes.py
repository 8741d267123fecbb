"""Commands as processes: started without a terminal, read with bounded memory, and never left behind."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.hang_ups import hang_ups_heard
from bandstand.runtime.base.text import plain_output
from bandstand.runtime.hooks.results import ToolResult
from bandstand.runtime.tools import reaper

KEPT_HEAD_BYTES = 4_000_000
KEPT_TAIL_BYTES = 1_000_000
SECONDS_BEFORE_KILL = 1.5
SECONDS_OF_KILLING = 2
MAX_REMEMBERED_JOBS = 50
# A launcher waits for one line on stdin before it runs the command. That line is sent once the reaper knows of the
# process, so that no command can outlive a crash. Unless it is piped, the command then has no input.
_LAUNCHER = ("/bin/sh", "-c", 'read _ && exec "$@" </dev/null', "sh")
_PIPED_LAUNCHER = ("/bin/sh", "-c", 'read _ && exec "$@"', "sh")


class Output:
    """The start and the end of what a command printed."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = KEPT_HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (extra := len(self._tail) - KEPT_TAIL_BYTES) > 0:
            del self._tail[:extra]
            self._dropped += extra

    def text(self) -> str:
        gap = f"\n[… {self._dropped:,} bytes were not kept: the limit is 5 MB …]\n".encode() if self._dropped else b""
        return readable(self._head + gap + self._tail)


def readable(data: bytes | bytearray) -> str:
    return plain_output(data.decode("utf-8", "backslashreplace")).replace("\0", "\\x00")


class Job:
    """One command, with everything that it starts."""

    def __init__(self, job_id: str, owner: str, process: "subprocess.Popen[bytes]", pipe: int) -> None:
        self.id = job_id
        self.owner = owner
        self.session = process.pid
        self.stdin, self.stdout = process.stdin, process.stdout
        self.exit_code: int | None = None
        self.shell_exited, self.ended = asyncio.Event(), asyncio.Event()
        self.on_output: Callable[[bytes], None] | None = None
        # Adds to a result what its output does not say, such as why the sandbox made it fail.
        self.annotate: Callable[[ToolResult], ToolResult] = lambda result: result
        # It finishes when the job has ended, and what follows that, such as the sandbox's inspection, is over.
        self.following: asyncio.Task[None] | None = None
        self.stopping: asyncio.Task[None] | None = None
        self.started_at = time.time()
        self.was_stopped = False
        # The call that started it and what that asked for, if an agent did.
        self.call_id = self.command = ""
        # While its call waits for it, the user may end the wait, and leave it running, by setting `released`.
        self.can_be_released = False
        self.released = asyncio.Event()
        # Its call has returned, and it is still running.
        self.in_background = False
        # Its call waited for the shell, so what went on in the background was only what the shell had started.
        self.outlived_shell = False
        # It has ended in the background, and no agent has been told.
        self.end_is_news = False
        self._process = process
        self._pipe = pipe
        self._output = Output()
        os.set_blocking(pipe, False)
        asyncio.get_running_loop().add_reader(pipe, self._read)

    def take_output(self) -> str:
        """What was printed since the last call."""
        # Drain the pipe, but only so far: a process in the background may never stop writing.
        for _ in range(16):
            if not self._read():
                break
        output, self._output = self._output, Output()
        return output.text()

    def unread_output(self) -> str:
        """What `take_output` would return, left in place."""
        return self._output.text()

    def still_running(self) -> list[str]:
        import psutil

        if self.ended.is_set():
            return []
        names = []
        for pid in reaper.members([self.session]):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.name() != "bwrap":  # That is the sandbox itself.
                    names.append(" ".join(process.cmdline()) or process.name())
        return names

    async def watch(self) -> None:
        try:
            self.exit_code = await THREADS.run(self._process.wait)
            self.shell_exited.set()
            pause = 0.01
            while not self.ended.is_set() and reaper.members([self.session]):
                pause = min(pause * 2, 5)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.ended.wait(), pause)
        finally:
            while self._read() and not self.ended.is_set():
                await asyncio.sleep(0)
            self._close_pipe()
            self.ended.set()

    async def terminate(self) -> None:
        self.was_stopped |= not self.ended.is_set()
        deadline = asyncio.get_running_loop().time() + SECONDS_BEFORE_KILL
        alive = not self.ended.is_set() and reaper.signal_all([self.session], signal.SIGTERM)
        while alive and (now := asyncio.get_running_loop().time()) < deadline + SECONDS_OF_KILLING:
            await asyncio.sleep(0.02)
            if now >= deadline:
                alive = reaper.signal_all([self.session], signal.SIGKILL)
            else:
                alive = bool(reaper.members([self.session]))
        self.ended.set()

    def _read(self) -> bool:
        try:
            data = os.read(self._pipe, 1 << 16) if self._pipe >= 0 else b""
        except BlockingIOError:
            return False
        if not data:
            self._close_pipe()
            return False
        self._output.add(data)
        if self.on_output:
            self.on_output(data)
        return True

    def _close_pipe(self) -> None:
        if self._pipe >= 0:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = -1


async def _awaiting(step: Callable[[], Awaitable[object]]) -> None:
    await step()


class Processes:
    """All the commands of one conversation."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        # Each is called when a job goes to the background, and again when it ends there.
        self.watchers: list[Callable[[Job], None]] = []
        self._started = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._reaper: subprocess.Popen[bytes] | None = None

    def start(
        self,
        owner: str,
        words: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        when_ended: Callable[[], Awaitable[object]] | None = None,
        *,
        piped: bool = False,
    ) -> Job:
        """With `piped`, the job's `stdin` and `stdout` are the caller's to use and close, and its output is stderr."""
        reading, writing = os.pipe()
        try:
            with hang_ups_heard():
                process = subprocess.Popen(
                    [*(_PIPED_LAUNCHER if piped else _LAUNCHER), *words],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE if piped else writing,
                    stderr=writing,
                    start_new_session=True,
                )
        except BaseException:
            os.close(reading)
            if when_ended:
                self._in_background(_awaiting(when_ended))
            raise
        finally:
            os.close(writing)
        self._tell_reaper(f"+{process.pid}")
        assert process.stdin
        with suppress(OSError):
            os.write(process.stdin.fileno(), b"\n")
        if not piped:
            process.stdin.close()
        self._started += 1
        job = Job(f"c{self._started}", owner, process, reading)
        self.jobs[job.id] = job
        for old in [each for each in self.jobs.values() if each.ended.is_set()][:-MAX_REMEMBERED_JOBS]:
            del self.jobs[old.id]
        job.following = self._in_background(self._follow(job, when_ended))
        return job

    def leave_running(self, job: Job) -> None:
        """Note that a job, which has not ended, goes on without the call that started it."""
        job.in_background = True
        self._tell_watchers(job)

    def run_after_a_kill(self, words: Sequence[str]) -> None:
        """Have the reaper run this, once it has ended the commands, if Bandstand dies before `close`."""
        self._tell_reaper(f"!{json.dumps(list(words))}")

    def stop(self, job: Job) -> None:
        """Send TERM now and KILL shortly, without waiting."""
        job.stopping = self._in_background(job.terminate())

    async def stopped(self, owner: str) -> None:
        """Wait until those of an agent's commands that have been told to stop have done so."""
        if stopping := [job.stopping for job in self.jobs.values() if job.owner == owner and job.stopping]:
            await asyncio.wait(stopping)

    def stop_all(self, owner: str | None = None) -> None:
        for job in self.jobs.values():
            if owner in (None, job.owner) and not job.ended.is_set():
                self.stop(job)

    async def close(self) -> None:
        self.stop_all()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=SECONDS_BEFORE_KILL + 3)
        if self._reaper and self._reaper.stdin:
            with suppress(OSError):
                self._reaper.stdin.write(b"\n")
            with suppress(OSError):
                self._reaper.stdin.close()
            await THREADS.run(self._reaper.wait)
            self._reaper = None

    async def _follow(self, job: Job, when_ended: Callable[[], Awaitable[object]] | None) -> None:
        await job.watch()
        self._tell_reaper(f"-{job.session}")
        try:
            if when_ended:
                await when_ended()
        finally:
            if job.in_background:
                job.in_background, job.end_is_news = False, True
                self._tell_watchers(job)

    def _tell_watchers(self, job: Job) -> None:
        for watcher in self.watchers:
            watcher(job)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _tell_reaper(self, line: str) -> None:
        if not self._reaper or self._reaper.poll() is not None:
            self._reaper = subprocess.Popen(
                [sys.executable, "-P", reaper.__file__],
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        assert self._reaper.stdin
        with suppress(OSError):
            self._reaper.stdin.write(f"{line}\n".encode())
