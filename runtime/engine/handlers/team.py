"""Pausing, stopping and continuing agents, and stopping their commands."""

from dataclasses import dataclass

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.team import (
    CarryOn,
    JobInfo,
    ListJobs,
    Pause,
    Resume,
    Stop,
    StopEveryone,
    StopJob,
    StopSubagents,
    TogglePause,
    TogglePauseAll,
)
from bandstand.runtime.api.updates import USER
from bandstand.runtime.engine.runs import Runs
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.team import Team


@dataclass
class TeamHandlers:
    """Directs the team as the user."""

    team: Team
    runs: Runs

    @handles
    def pause(self, command: Pause) -> None:
        self._pause(self.team.find(command.agent))

    @handles
    def resume(self, command: Resume) -> None:
        self._resume(self.team.find(command.agent))

    @handles
    def toggle_pause(self, command: TogglePause) -> None:
        agent = self.team.find(command.agent)
        if agent.paused_by:
            self._resume(agent)
        elif above := next((each for each in agent.lineage() if each.paused_by), None):
            raise BandstandError(f"{agent.name} is paused with {above.name}. Resume that one.")
        else:
            self._pause(agent)

    @handles
    def toggle_pause_all(self, command: TogglePauseAll) -> None:
        team, live = self.team, self.team.live_children()
        going = [agent for agent in live if not any(each.paused_by for each in agent.lineage())]
        if not going:
            for agent in live:
                self._resume(agent)
        # Those in line are paused first, so that none starts in the slot that another frees.
        for agent in sorted(going, key=lambda each: each.id in team.slots.holders):
            self._pause(agent)

    @handles
    def stop(self, command: Stop) -> None:
        self._stop(self.team.find(command.agent))

    @handles
    def stop_subagents(self, command: StopSubagents) -> None:
        for child in self.team.lead.children:
            self._stop(child)

    @handles
    async def stop_everyone(self, command: StopEveryone) -> None:
        self.stop_subagents(StopSubagents())
        await self.team.stop_all()

    @handles
    def carry_on(self, command: CarryOn) -> None:
        if not (child := self.team.find(command.agent)).live:
            self.runs.renew_cap(child)
            self.team.carry_on(child)
            if child.live and child.parent:
                self.team.directed(child, USER, "resumed")

    @handles
    def list_jobs(self, command: ListJobs) -> list[JobInfo]:
        return [
            JobInfo(job.id, self.team.agents[job.owner].name, processes)
            for job in self.team.lead.bench.processes.jobs.values()
            if (processes := job.still_running())
        ]

    @handles
    async def stop_job(self, command: StopJob) -> None:
        if not (job := self.team.lead.bench.processes.jobs.get(command.id)):
            raise BandstandError(f'No command "{command.id}" is running. List the jobs again.')
        await job.terminate()

    def _pause(self, agent: Agent) -> None:
        if agent.parent and agent.live and agent.paused_by != USER:
            self.team.directed(agent, USER, "paused")
        self.team.pause(agent)

    def _resume(self, agent: Agent) -> None:
        if agent.parent and agent.paused_by:
            self.team.directed(agent, USER, "resumed")
        self.team.resume(agent)

    def _stop(self, agent: Agent) -> None:
        if agent.parent and agent.live and not agent.stopped_by:
            self.team.directed(agent, USER, "stopped")
        self.team.stop(agent)
