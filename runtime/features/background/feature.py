"""Shows the user which commands run in the background, and tells agents when theirs end."""

from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.state import BackgroundCommand, Status
from bandstand.runtime.api.updates import LEAD, StatusChanged
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.background import endings
from bandstand.runtime.features.background.commands import SendToBackground
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.llm.messages import ChatMessage
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.presence import Presence
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.processes import Job


class Background(Feature):
    """Follows the commands that outlast their calls. `Turns` decides whether an end gives the lead a turn."""

    def __init__(self, team: Team, presence: Presence) -> None:
        self._team, self._presence = team, presence
        self._processes, self._publish = team.lead.bench.processes, team.lead.bench.publish
        self._processes.watchers.append(self._changed)

    async def start(self, stack: AsyncExitStack) -> None:
        stack.callback(self._leave_word)

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        gets_another_turn = self._presence.children_outlive_turn and not agent.parent
        if gets_another_turn or "execute_command" not in tool_names:
            return {}
        return {"Commands": "Your final reply ends your work: first wait for any background command that matters."}

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        return [_CommandNews(self._team, agent)]

    def pinned(self, agent: Agent) -> dict[str, str]:
        own = [f"- {each['id']}: {each['command']}" for each in self._running() if each["agent"] == agent.id]
        return {"Your background commands": "\n".join(own)}

    @handles
    def send_to_background(self, command: SendToBackground) -> list[str]:
        agent = self._team.find(command.agent)
        jobs = [job for job in self._processes.jobs.values() if job.owner == agent.id and job.can_be_released]
        if not jobs:
            raise BandstandError("The agent is not waiting for a command that could go on in the background.")
        for job in jobs:
            job.released.set()
        return [job.id for job in jobs]

    def _running(self) -> list[BackgroundCommand]:
        return [
            BackgroundCommand(
                id=job.id,
                agent=job.owner,
                call_id=job.call_id,
                command=one_line(redact(job.command)),
                since=job.started_at,
            )
            for job in self._processes.jobs.values()
            if job.in_background
        ]

    def _changed(self, job: Job) -> None:
        if not job.in_background:
            self._publish(endings.row_update(job))
        self._publish(StatusChanged(LEAD, dict(Status(background=self._running()))))
        self._team.changed.notify()

    def _leave_word(self) -> None:
        """Closing stops every command. A resumed agent must not believe that its server is still up."""
        for agent in self._team.agents.values():
            for message in endings.take_news(self._team, agent):
                agent.history.append(message)


@dataclass(eq=False)
class _CommandNews(Hook):
    """Tells an agent at work, before its next model call, of commands that have ended."""

    sees_side_calls = False

    team: Team
    agent: Agent
    # The message that the current query was given for each command.
    _offered: dict[Job, ChatMessage] = field(default_factory=dict)

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        team, agent = self.team, self.agent
        self._offered = {job: endings.message(team, agent, job) for job in endings.unheard(team, agent)}
        return [fx.AddMessages(list(self._offered.values()), persistent=True)] if self._offered else None

    async def on_llm_query_exit(self, event: ev.LLMQueryExit) -> None:
        # Another hook may have ended the query before the messages were added. Those ends are then still news.
        for job, message in self._offered.items():
            if message["id"] in self.agent.history.by_id:
                job.end_is_news = False
