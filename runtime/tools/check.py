"""Running the user's check: the command that says whether the project works."""

import time
from dataclasses import replace

from bandstand.runtime.api.state import CheckResult
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import head_and_tail
from bandstand.runtime.hooks.results import Intent, Risk
from bandstand.runtime.tools.confined import ConfinedCommand
from bandstand.runtime.tools.context import Workbench
from bandstand.runtime.tools.shell import finish_command, shell_for, start_command
from bandstand.runtime.workspace.workspace import Workspace

MAX_OUTPUT_CHARACTERS = 6000


def check_intent(workspace: Workspace, command: str) -> Intent:
    """What the policy must judge before `run_check`."""
    sandboxed = bool(workspace.sandbox_in_force())
    action = "run the check"
    return Intent(
        Risk.COMMAND, action, changes_anything=True, command=command, folder=workspace.root, sandboxed=sandboxed
    )


async def run_check(bench: Workbench, command: str, call_id: str = "") -> CheckResult:
    """Run it at the root of the bench's workspace, in the sandbox if that is in force. It leaves nothing running.

    Its output shows live on the row of `call_id`.
    """
    workspace, started = bench.workspace, time.monotonic()
    seconds, folder = workspace.settings.check_seconds, workspace.root
    confined = None
    if sandbox := workspace.sandbox_in_force():
        confined = ConfinedCommand(bench, sandbox, only_reads=False, may_leave=False)
        job = await confined.start(*shell_for(bench, command, folder), folder)
    else:
        job = await start_command(bench, command, folder)
    try:
        result = await finish_command(bench, job, call_id, seconds, lambda output: None)
    finally:
        bench.processes.stop(job)
        await bench.processes.stopped(bench.agent)
    if result.shown.summary.startswith("timed out"):  # The usual last line has advice that only a tool call can take.
        note = f"[timed out after {seconds:g} s and was stopped; the user can raise checkTimeout in the settings]"
        result = replace(result, text="\n".join([*result.text.splitlines()[:-1], note]))
    output = (await confined.explained(job, result) if confined and result.is_error else result).text
    return CheckResult(
        command=command,
        passed=not result.is_error,
        output=redact(head_and_tail(output, MAX_OUTPUT_CHARACTERS)),
        failed_before=False,
        seconds=round(time.monotonic() - started, 1),
    )
