"""Running one command in the sandbox, and telling the agent and the user what the sandbox did to it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.api.updates import LEAD, Notice
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.hooks.results import ToolResult
from bandstand.runtime.tools.context import Workbench
from bandstand.runtime.tools.processes import Job
from bandstand.runtime.workspace.confining.guard import Errand
from bandstand.runtime.workspace.sandbox import Sandbox, Visit

# Bubblewrap's own processes outlast the shell by a moment.
_SECONDS_TO_END = 0.25
_SECONDS_BETWEEN_PATROLS = 1
_GENERAL_REMARK = "[It ran in a sandbox: no network, and only the workspace and /tmp. See outside_sandbox.]"


class ConfinedCommand:
    """Enters the sandbox for a command, and leaves it when the command and all that it started have ended."""

    _visit: Visit
    _patrolling: asyncio.Task[None] | None = None

    def __init__(self, bench: Workbench, sandbox: Sandbox, *, only_reads: bool, may_leave: bool = True) -> None:
        """`may_leave` is whether the reader of its result could run it again outside the sandbox."""
        self._bench = bench
        self._sandbox = sandbox
        self._only_reads = only_reads
        self._may_leave = may_leave

    async def start(
        self, words: Sequence[str], environment: Mapping[str, str], folder: Path, *, background: bool = False
    ) -> Job:
        def leave_if_entered(entered: asyncio.Future[Visit]) -> None:
            if not entered.cancelled() and not entered.exception():
                THREADS.start(lambda: self._sandbox.leave(entered.result()))

        errand = Errand.of(words[-1], background=background)
        processes = self._bench.processes
        processes.run_after_a_kill(self._sandbox.after_a_kill)
        entering = asyncio.ensure_future(THREADS.run(self._sandbox.enter, folder, errand, words[-1]))
        try:
            self._visit = await asyncio.shield(entering)
        except asyncio.CancelledError:
            # The thread cannot be stopped, so what it does is undone when it finishes.
            entering.add_done_callback(leave_if_entered)
            raise
        job = processes.start(self._bench.agent, [*self._visit.words, *words], folder, environment, self._leave)
        job.annotate = self._annotate
        self._patrolling = asyncio.create_task(self._patrol())
        return job

    async def explained(self, job: Job, result: ToolResult) -> ToolResult:
        """The result of a command whose shell has exited, once whatever it damaged has been put right."""
        if job.following and not job.still_running():
            await asyncio.wait([job.following], timeout=_SECONDS_TO_END)
        if job.following and job.ended.is_set():
            await asyncio.wait([job.following])
        else:
            await THREADS.run(self._sandbox.inspect, self._visit)
            self._tell_user()
        return self._annotate(result)

    async def _patrol(self) -> None:
        """A server can run for hours, and what it plants must not wait for its end."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_PATROLS)
            with suppress(OSError):
                await THREADS.run(self._sandbox.patrol)
            self._tell_user()

    async def _leave(self) -> None:
        if self._patrolling:
            self._patrolling.cancel()
        await THREADS.run(self._sandbox.leave, self._visit)
        self._tell_user()

    def _tell_user(self) -> None:
        for report in self._sandbox.take_reports():
            self._bench.publish(Notice(LEAD, report, "warning"))

    def _annotate(self, result: ToolResult) -> ToolResult:
        hindrances = self._visit.sight.hindrances(result.text, only_reads=self._only_reads)
        for hindrance in hindrances:
            if hindrance.needs_user:
                self._bench.publish(Notice(self._bench.agent, hindrance.advice, "warning"))
        display = result.shown.updated(Display(sandboxed=True))
        if hindrances:
            causes = ", ".join(each.brief for each in hindrances)
            display = display.updated(Display(summary=f"{display.summary} · sandbox: {causes}"))
        # A worker thread may add a report meanwhile, so they are taken one by one.
        reports = [self._visit.reports.pop(0) for _ in range(len(self._visit.reports))]
        text = result.text
        if told := " ".join([*(each.advice for each in hindrances), *reports]):
            remedy = " If the task needs more, ask with outside_sandbox." if self._may_leave else ""
            text += f"\n[It ran in a sandbox. {told}{remedy}]"
        elif result.is_error and self._may_leave:
            text += f"\n{_GENERAL_REMARK}"
        return ToolResult(text, is_error=result.is_error, display=display)
