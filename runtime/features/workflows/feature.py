"""Following a workflow's run, the same in the chat, in `workflow run` and in the background."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict, dataclass, replace

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.goal import is_finished
from bandstand.runtime.api.options import Options
from bandstand.runtime.api.state import Facts, Status
from bandstand.runtime.api.updates import RunEnded, State
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.base.text import one_line
from bandstand.runtime.config.library import Library
from bandstand.runtime.exceptions import BandstandError, BudgetExhaustedError
from bandstand.runtime.features.background import endings
from bandstand.runtime.features.background.endings import LONGEST_WAIT_FOR_COMMANDS_SECONDS
from bandstand.runtime.features.feature import Feature, Requester, Turn
from bandstand.runtime.features.goals.commands import SetGoal
from bandstand.runtime.features.workflows.catalogue import Catalogue, duration
from bandstand.runtime.features.workflows.commands import (
    BeginWorkflow,
    Launch,
    ListWorkflows,
    PrepareWorkflow,
    RunWorkflow,
    TrustWorkflow,
    WithoutWorkflow,
    WorkflowListing,
)
from bandstand.runtime.features.workflows.history import History, WorkflowRun
from bandstand.runtime.llm.messages import new_id, user_message
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.presence import Presence
from bandstand.runtime.team.team import Team

# A subagent's end gives the lead another turn after a moment, so the run is over only after this much quiet.
SETTLE_SECONDS = 0.5
TIME_LIMIT = "the workflow's time limit"


@dataclass
class _Going:
    """The run that this conversation is on."""

    history: History
    run: WorkflowRun
    # The lead's turn before it began.
    turn_before: int
    # Why it is being stopped, once its time is up.
    overdue: str = ""
    # No agent is at work, but the end of a background command will give the lead more to do.
    is_unfinished: bool = False
    # How the lead's turn ended before that wait. A turn of the user's own may follow it.
    last_answer: RunEnded | None = None


@dataclass(eq=False)
class Workflows(Feature):
    """Holds a run's lock, keeps it to its time, and records how it ended. It comes after the goals, to enclose them."""

    library: Library
    team: Team
    presence: Presence
    notices: Notices
    tasks: Tasks
    status: Callable[[], Status]
    request: Requester

    def __post_init__(self) -> None:
        self._going: _Going | None = None
        # What the chat opened this conversation for, if that was a workflow.
        self._launch: Launch | None = None
        # The lead's latest turn when a run's time was up. That turn itself may have ended well.
        self.overdue_in_turn: int | None = None

    async def start(self, stack: AsyncExitStack) -> None:
        stack.callback(self._end)

    async def conduct(self, agent: Agent, turn: Turn) -> str:
        try:
            return await turn()
        except asyncio.CancelledError:
            if self._going and not agent.parent and agent.stopped_by == TIME_LIMIT:
                raise BudgetExhaustedError(self._going.overdue) from None  # It is cut off, as at any other limit.
            raise

    @handles
    async def list_workflows(self, command: ListWorkflows) -> WorkflowListing:
        return await THREADS.run(_listing, self.library)

    @handles
    def trust(self, command: TrustWorkflow) -> None:
        Catalogue(self.library).trust(command.name, command.digest)

    @handles
    def prepare(self, command: PrepareWorkflow) -> Launch:
        catalogue = Catalogue(self.library)
        workflow = catalogue.get(command.name)
        catalogue.require_trust(workflow, workflow.policy, workflow.until)
        catalogue.history(workflow.name).refuse_if_running()
        return catalogue.launch(workflow, command.options)

    @handles
    def without_workflow(self, command: WithoutWorkflow) -> Options:
        options = command.options
        if not self._launch:
            return options
        chosen, base = asdict(self._launch.options), asdict(self._launch.base)
        return replace(options, **{name: base[name] for name in chosen if getattr(options, name) == chosen[name]})

    @handles
    async def run(self, command: RunWorkflow) -> None:
        launch, policy_before = command.launch, self.status().policy
        following = self._begin(BeginWorkflow(launch.name, new_id(), limit_ms=launch.limit_ms))
        self._launch, policy = launch, launch.options.approval_policy

        async def restore_policy() -> None:
            await asyncio.wait([following])
            if policy_before and self.status().policy == policy != policy_before:
                await self.request(SetPolicy(policy_before))

        self.tasks.start(restore_policy())
        try:
            for warning in launch.warnings:
                self.notices.warn_once(warning)
            if policy:
                await self.request(SetPolicy(policy))
            if launch.until:
                await self.request(SetGoal(launch.prompt, launch.until, start=False))
            # `Send` would attach any file that the prompt names with an @, and the user did not type this prompt.
            self.team.send(self.team.lead, user_message(launch.prompt))
        except BandstandError:
            following.cancel()
            self._end()
            raise

    @handles
    def begin(self, command: BeginWorkflow) -> None:
        self._begin(command)

    def _begin(self, command: BeginWorkflow) -> asyncio.Task[None]:
        lead = self.team.lead
        if self._going or lead.live:
            raise BandstandError("The agent is working. Wait for it, or interrupt it with Esc.")
        history = History(self.library.home, self.library.workspace, command.name)
        run = WorkflowRun(
            id=command.run_id,
            scheduled=command.scheduled,
            conversation=self.status().conversation,
            cost_before=self._cost(),
        )
        history.begin(run)
        self._going = _Going(history, run, lead.turn)
        lead.update_state(Facts(title=lead.facts.title or f"Workflow {command.name}"))
        return self.tasks.start(self._follow(self._going, command.limit_ms))

    async def _follow(self, going: _Going, limit_ms: int | None) -> None:
        team = self.team
        await team.changed.until(lambda: team.lead.turn > going.turn_before)
        seconds = limit_ms and limit_ms / 1000
        try:
            async with asyncio.timeout(seconds):
                await self._until_quiet(going)
        except TimeoutError:
            going.is_unfinished = self._commands_may_bring_a_turn()
            if seconds and (self._is_at_work() or going.is_unfinished):
                going.overdue = f"Stopped after {duration(seconds)}: raise maxDurationMs, or --timeout."
                self.overdue_in_turn = team.lead.turn
                if not team.lead.live:
                    self.notices.warn_once(going.overdue, passing=False)
                await team.stop_all(TIME_LIMIT)
            for job in endings.awaited(team):
                team.lead.bench.processes.stop(job)
        self._end()

    async def _until_quiet(self, going: _Going) -> None:
        changed = self.team.changed
        while True:
            await changed.until(lambda: not self._is_at_work())
            if not self.presence.children_outlive_turn or not await self._wait_for_commands(going):
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.until(self._is_at_work), SETTLE_SECONDS)
            if not self._is_at_work():
                return

    async def _wait_for_commands(self, going: _Going) -> bool:
        """Returns whether the run may go on. A server must not keep its lock and its policy for good."""
        team, lead = self.team, self.team.lead
        if not self._commands_may_bring_a_turn():
            return True
        heard, going.last_answer = len(lead.history.messages), lead.ending
        going.is_unfinished = True
        try:
            async with asyncio.timeout(LONGEST_WAIT_FOR_COMMANDS_SECONDS):
                await team.changed.until(lambda: self._is_at_work() or not endings.awaited(team))
        except TimeoutError:
            goes_on = False
        else:  # A turn that the user begins is their own.
            goes_on = not any(message.get("source") == "user" for message in lead.history.messages[heard:])
        going.is_unfinished = False
        return goes_on

    def _commands_may_bring_a_turn(self) -> bool:
        """They bring none after a stop, a failure or a limit, and none that the run needs once its goal is met."""
        if (goal := self.team.lead.facts.goal) and is_finished(goal):
            return False
        has_answered = self.team.state(self.team.lead) is State.DONE
        return self.presence.children_outlive_turn and has_answered and bool(endings.awaited(self.team))

    def _is_at_work(self) -> bool:
        return any(agent.live for agent in self.team.agents.values())

    def _cost(self) -> float:
        return sum(agent.total.cost for agent in self.team.agents.values())

    def _end(self) -> None:
        going, self._going = self._going, None
        if not going:
            return
        result, reason = self._result(going)
        ending = WorkflowRun(
            id=going.run.id,
            result=result,
            reason=one_line(reason, 500),
            cost=round(self._cost() - going.run.cost_before, 8),
            unpriced=any(agent.total.unpriced for agent in self.team.agents.values()),
        )
        try:
            going.history.end(ending)
        except BandstandError as error:
            self.notices.warn_once(f"The run is missing from the workflow's history. {error}")

    def _result(self, going: _Going) -> tuple[str, str]:
        lead = self.team.lead
        if going.overdue:
            return State.CUT_OFF.value, going.overdue
        if going.is_unfinished:
            return "cut short", "It ended while a background command was running."
        if lead.turn == going.turn_before or not (last := lead.ending or going.last_answer):
            return State.FAILED.value, "It ended before its prompt was sent."
        # The lead may have answered while its subagents worked on, and the conversation have ended under them.
        ended = [agent.ending for agent in self.team.agents.values() if agent.ending and agent.turn > going.turn_before]
        ending = next((each for each in ended if each.cut_short), last)
        return ("cut short" if ending.cut_short else ending.state.value), ending.reason


def _listing(library: Library) -> WorkflowListing:
    catalogue = Catalogue(library)
    skipped = [
        each.skipped if each.skipped.startswith(short_path(each.path)) else f"{short_path(each.path)}: {each.skipped}"
        for each in catalogue.sources
        if each.skipped
    ]
    return WorkflowListing([catalogue.describe(each) for each in catalogue.workflows.values()], skipped)
