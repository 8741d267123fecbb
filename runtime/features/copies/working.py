"""What happens around the calls of an agent: its copy is made when needed, and its changes are counted."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass

from bandstand.runtime.api.state import Facts
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import SupplyToolResult
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.copies import Copies
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.workspace.authorship import SharedChanges
from bandstand.runtime.workspace.sandbox import why_no_sandbox

# Calls that follow each other closely share one count.
_SECONDS_BEFORE_COUNTING = 0.3


class Counting:
    """Keeps the counts of an agent's changed files and lines up to date, without making the agent wait."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._due: dict[Agent, asyncio.TimerHandle] = {}

    def soon(self, agent: Agent) -> None:
        if agent not in self._due:
            self._due[agent] = asyncio.get_running_loop().call_later(
                _SECONDS_BEFORE_COUNTING, lambda: self._copies.steps.in_background(self.now(agent))
            )

    def call_off(self, agent: Agent) -> None:
        if timer := self._due.pop(agent, None):
            timer.cancel()

    async def now(self, agent: Agent) -> None:
        self.call_off(agent)
        if owner := agent.copy_owner:
            await self._copies.refresh(owner)
        await agent.workspace.recorder.settled()
        if self.has_changes(agent):
            tally = await THREADS.run(SharedChanges(agent.workspace, agent.id).tally)
            agent.update_state(Facts(shared_changes=tally))

    @staticmethod
    def has_changes(agent: Agent) -> bool:
        """Whether it is a child that has changed files in a workspace that it shares."""
        shares = agent.parent and not agent.copy and agent.workspace is agent.writes_in
        return bool(shares) and any(change.author == agent.id for change in agent.workspace.changes.recorded)


@dataclass(eq=False)
class Working(Hook):
    """Keeps one agent's work inside its copy, if it has one, and has what it changes counted."""

    guards_work = True
    sees_side_calls = False

    agent: Agent
    copies: Copies
    equipment: Equipment
    counting: Counting
    _has_written: bool = False

    async def on_tool_call_enter(self, event: ev.ToolCallEnter) -> None:
        if not (owner := self.agent.copy_owner):
            return
        # A name that is no tool's may yet be understood as one, so it is treated as the riskiest.
        risk = tool.risk if (tool := self.equipment.working_tools().get(event.name)) else Risk.COMMAND
        if risk not in (Risk.LOW, Risk.EXTERNAL):
            await self.copies.prepare(owner, to_write=risk is not Risk.READ)
        if risk is Risk.COMMAND:
            with suppress(BandstandError):  # The command may be the very one that mends the cause.
                await self.copies.outdate_builds(owner)

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> Effects:
        if self.agent.copy_owner and (why := self._why_it_escapes(event.intent)):
            return [SupplyToolResult(ToolResult(why, is_error=True))]
        self._has_written |= bool(event.intent.writes or event.intent.changes_anything)
        return None

    async def on_tool_call_exit(self, event: ev.ToolCallExit) -> None:
        if self._has_written and isinstance(event.outcome, ev.Completed):
            self._has_written = False
            self.counting.soon(self.agent)

    def _why_it_escapes(self, intent: Intent) -> str:
        boundary = self.agent.writes_in.boundary
        for path in intent.writes:
            is_the_users = path.is_relative_to(boundary.project) or path.is_relative_to(boundary.overlay)
            if is_the_users and not path.is_relative_to(boundary.workspace):
                return (
                    f"{self.agent.bench.show(path)} is ignored by git or very large, so your copy only borrows it and "
                    "a change to it would not be merged. Nothing was written. Say in your report what it needs."
                )
        names_project = re.search(rf"{re.escape(str(boundary.project))}(?![\w.-])", intent.command)
        if names_project and why_no_sandbox():
            return (
                f"Nothing ran: {boundary.project} holds the user's own files. Your commands start in your copy, which "
                "lies elsewhere, so use relative paths."
            )
        return ""
