"""The Shell tools."""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from bandstand.runtime.api.updates import ToolProgress
from bandstand.runtime.approvals.shell_rules import only_reads
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.tools.confined import ConfinedCommand
from bandstand.runtime.tools.context import ToolContext, Workbench
from bandstand.runtime.tools.pipes import hidden_failure, watching_the_pipe
from bandstand.runtime.tools.processes import Job, readable
from bandstand.runtime.tools.tool import Action, tool

# Linux refuses a single argument of 128 KB.
MAX_COMMAND_BYTES = 120_000
LIVE_OUTPUT_SECONDS = 0.08
LIVE_OUTPUT_BYTES = 4000

# Nothing may wait for a person: there is no terminal to answer on.
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "false"),
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
}
# These change how bash reads a command, so what runs could differ from what was approved.
_SHELL_SETTINGS = ("BASH_ENV", "ENV", "BASH_FUNC_", "BASHOPTS", "SHELLOPTS", "CDPATH", "GLOBIGNORE")

_BACKGROUND_ADVICE = "A message tells you when it ends. read_command_output reads it or waits; stop_command stops it."

Seconds = Annotated[float, Field(gt=0)]


@tool(Risk.COMMAND, parallel=lambda arguments: only_reads(str(arguments.get("command", ""))))
async def execute_command(
    context: ToolContext, command: str, timeout: Seconds = 120, background: bool = False, outside_sandbox: bool = False
) -> Action:
    """Run a bash command in the current folder, with no input or terminal. Each call is a new shell.

    Args:
        timeout: Seconds.
        background: Return at once, for servers and long jobs.
        outside_sandbox: Ask to run unconfined, if the sandbox blocked it.
    """
    if not command.strip() or "\0" in command:
        raise ToolError("The command is empty, or holds a NUL character.")
    if len(command.encode("utf-8", "replace")) > MAX_COMMAND_BYTES:
        raise ToolError("The command is longer than the limit of 120 KB. Write it to a file, and run that.")
    bench = context.bench
    folder = context.bench.folder
    available = context.bench.workspace.sandbox_in_force()
    is_reachable = bench.boundary.contains(folder) or folder.is_relative_to(bench.boundary.temp)
    sandbox = available if is_reachable and not outside_sandbox else None
    reads_only = only_reads(command)

    def keep_partial(output: str) -> None:
        context.partial = output

    async def perform() -> ToolResult:
        confined = None
        if sandbox:
            confined = ConfinedCommand(bench, sandbox, only_reads=reads_only)
            job = await confined.start(*shell_for(bench, command, folder), folder, background=background)
        else:
            job = await start_command(bench, command, folder)
        job.call_id, job.command = context.call_id, command
        if background:
            return _left_running(bench, job, f"Started in the background as {job.id}. {_BACKGROUND_ADVICE}")
        job.can_be_released = not context.from_code  # Code would take half of the output for the whole.
        result = await finish_command(bench, job, context.call_id, timeout, keep_partial)
        if confined:
            result = await confined.explained(job, result)
        if job.id in bench.processes.jobs and not (job.in_background or job.ended.is_set()):
            job.outlived_shell = True
            bench.processes.leave_running(job)
        return result

    action = "run a command outside the sandbox" if available and not sandbox else "run a command"
    intent = Intent(
        Risk.COMMAND,
        action,
        changes_anything=not reads_only,
        command=command,
        folder=folder,
        sandboxed=bool(sandbox),
    )
    return Action(intent, perform)


@tool(Risk.READ)
async def read_command_output(context: ToolContext, id: str, wait: float = 0) -> ToolResult:
    """Read a background command's new output.

    Args:
        wait: Seconds to wait for its end.
    """
    job = _own_job(context, id)
    with suppress(TimeoutError):
        await asyncio.wait_for(job.ended.wait(), max(wait, 0.001))
    if not job.ended.is_set():
        state = "still running"
    else:
        state = "stopped" if job.was_stopped else f"exit code {job.exit_code}"
    return await _news_of(job, state)


@tool(Risk.READ, parallel=False)
async def stop_command(context: ToolContext, id: str) -> ToolResult:
    """Stop a background command."""
    job = _own_job(context, id)
    await job.terminate()
    return await _news_of(job, "stopped")


async def _news_of(job: Job, state: str) -> ToolResult:
    if job.ended.is_set() and job.following:
        await asyncio.wait([job.following])
        job.end_is_news = False
    text = f"{job.take_output().rstrip()}\n[{state}]".lstrip("\n")
    return job.annotate(ToolResult(text, display=Display(summary=state)))


def _left_running(bench: Workbench, job: Job, text: str) -> ToolResult:
    bench.processes.leave_running(job)
    return ToolResult(text, display=Display(summary=f"in the background as {job.id}"))


def _own_job(context: ToolContext, job_id: str) -> Job:
    jobs = {job.id: job for job in context.bench.processes.jobs.values() if job.owner == context.bench.agent}
    if job_id not in jobs:
        raise ToolError(f'You have no background command "{job_id}". Yours: {", ".join(jobs) or "none"}.')
    return jobs[job_id]


def shell_for(bench: Workbench, command: str, folder: Path) -> tuple[list[str], dict[str, str]]:
    """The words and the environment that run a command."""
    inherited = {
        name: value
        for name, value in bench.workspace.environment().items()
        if name not in _SHELL_SETTINGS and not name.startswith("BASH_FUNC_")
    }
    words = [shutil.which("bash") or "/bin/sh", "-c", watching_the_pipe(command)]
    environment = {**inherited, **_UNATTENDED, "PWD": str(folder)}
    return words, environment


async def start_command(bench: Workbench, command: str, folder: Path) -> Job:
    """Start it outside the sandbox."""
    words, environment = shell_for(bench, command, folder)
    held = AsyncExitStack()
    mounting = held.enter_context(bench.workspace.outside_sandbox(folder))
    return bench.processes.start(bench.agent, [*mounting, *words], folder, environment, held.aclose)


async def finish_command(
    bench: Workbench, job: Job, call_id: str, timeout: float | None, keep_partial: Callable[[str], None]
) -> ToolResult:
    """Wait for the shell to exit, showing its output as it comes."""
    job.on_output = live = _LiveOutput(lambda text: bench.publish(ToolProgress(bench.agent, call_id, text)))
    notes = []
    try:
        await asyncio.wait_for(_exit_or_release(job), timeout)
        if not job.shell_exited.is_set():
            note = f"[The user sent it to the background as {job.id}, so go on. {_BACKGROUND_ADVICE}]"
            return _left_running(bench, job, f"{job.take_output().rstrip()}\n{note}".lstrip("\n"))
        summary = f"exit {job.exit_code}" if job.exit_code else ""
        if job.exit_code:
            notes.append(f"[exit code {job.exit_code}]")
    except TimeoutError:
        job.can_be_released = False
        summary = f"timed out after {timeout:g} s"
        notes.append(f"[{summary} and was stopped; raise timeout, or use background]")
        await job.terminate()
    except asyncio.CancelledError:
        bench.processes.stop(job)
        keep_partial(job.take_output())
        raise
    finally:
        job.on_output, job.can_be_released = None, False
        live.close()
    output = job.take_output().rstrip("\n")
    failed = bool(summary)
    if survivors := job.still_running():
        notes.append(f"[still running in the background as {job.id}: {one_line('; '.join(survivors))}]")
        summary = summary or f"{count(len(survivors), 'process', 'processes')} still running"
    else:
        bench.processes.jobs.pop(job.id, None)
    if not summary:
        summary = count(output.count("\n") + 1, "line") if output else "no output"
    display = Display(summary=summary)
    if not failed and (hidden := hidden_failure(output)):
        display = Display(summary=hidden, status="error")
    return ToolResult("\n".join(filter(None, [output, *notes])), is_error=failed, display=display)


async def _exit_or_release(job: Job) -> None:
    waits = [asyncio.create_task(event.wait()) for event in (job.shell_exited, job.released)]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


class _LiveOutput:
    """Passes on the latest output a few times a second, however fast it comes."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._pending = show, b""
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, data: bytes) -> None:
        self._pending = (self._pending + data[-LIVE_OUTPUT_BYTES:])[-LIVE_OUTPUT_BYTES:]
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(LIVE_OUTPUT_SECONDS, self._flush)

    def _flush(self) -> None:
        pending = self._pending
        self._pending = b""
        self._timer = None
        self._show(readable(pending))

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
