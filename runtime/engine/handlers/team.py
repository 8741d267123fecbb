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
from bandstand.runtime.engine.runs import Runs
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.team.team import Team


@dataclass
class TeamHandlers:
    """Directs the team as the user."""

    team: Team
    runs: Runs

    @handles
    def pause(self, command: Pause) -> None:
        self.team.pause(self.team.find(command.agent))

    @handles
    def resume(self, command: Resume) -> None:
        self.team.resume(self.team.find(command.agent))

    @handles
    def toggle_pause(self, command: TogglePause) -> None:
        agent = self.team.find(command.agent)
        if agent.paused_by:
            self.team.resume(agent)
        elif above := next((each for each in agent.lineage() if each.paused_by), None):
            raise BandstandError(f"{agent.name} is paused with {above.name}. Resume that one.")
        else:
            self.team.pause(agent)

    @handles
    def toggle_pause_all(self, command: TogglePauseAll) -> None:
        team, live = self.team, self.team.live_children()
        going = [agent for agent in live if not any(each.paused_by for each in agent.lineage())]
        if not going:
            for agent in live:
                team.resume(agent)
        # Those in line are paused first, so that none starts in the slot that another frees.
        for agent in sorted(going, key=lambda each: each.id in team.slots.holders):
            team.pause(agent)

    @handles
    def stop(self, command: Stop) -> None:
        self.team.stop(self.team.find(command.agent))

    @handles
    def stop_subagents(self, command: StopSubagents) -> None:
        for child in self.team.lead.children:
            self.team.stop(child)

    @handles
    async def stop_everyone(self, command: StopEveryone) -> None:
        await self.team.stop_all()

    @handles
    def carry_on(self, command: CarryOn) -> None:
        if not (child := self.team.find(command.agent)).live:
            self.runs.renew_cap(child)
            self.team.carry_on(child)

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
