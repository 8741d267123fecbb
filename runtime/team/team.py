"""The tree of agents: starting, pausing, messaging and stopping them, and knowing the state of each."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from pathlib import Path
from typing import Any

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import (
    LEAD,
    USER,
    AgentAdded,
    Directed,
    Direction,
    RunEnded,
    RunStarted,
    State,
    StateChanged,
)
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.text import describe_error, one_line
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.exceptions import BandstandError, BudgetExhaustedError, ToolError
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.reports import work_so_far
from bandstand.runtime.team.slots import Slots
from bandstand.runtime.tools.context import Workbench
from bandstand.runtime.workspace.private_copy import PrivateCopy

log = logging.getLogger(__name__)

# What stops an agent when nobody does, and the reason that its ending then gives.
SHUTDOWN = "the end of Bandstand"
CUT_SHORT = "Cut short: Bandstand ended while this was running."

Work = Callable[[Agent], Coroutine[Any, Any, str]]


class Team:
    """Owns every agent's task. It decides who may go on, and publishes each agent's state as it changes."""

    # What an agent does in a turn. The engine sets it before any agent starts.
    work: Work
    # Gives any agent a message, as the user's are given. The engine sets it too.
    send: Callable[[Agent, ChatMessage], None]

    def __init__(self, bench: Workbench, requests: Requests) -> None:
        self.lead = Agent(LEAD, "lead", bench)
        self.project = bench.workspace
        self.agents = {LEAD: self.lead}
        self.slots = Slots(1)
        self.changed = Signal()
        self.on_ended: Callable[[Agent], None] = lambda agent: None
        # Told just before the lead takes up a turn that ended early, at the user's wish.
        self.on_retry: list[Callable[[], None]] = []
        # Told just before everyone is stopped because the user will not raise the cap.
        self.on_stopped_at_cap: list[Callable[[], None]] = []
        # Everyone is held, as at the spending cap.
        self.frozen = False
        # Why everyone is held until the user is back; empty if they are not.
        self.held = ""
        self._requests = requests
        self._publish = bench.publish
        # A run must not inherit the context of the tool call that happened to start it.
        self._context = contextvars.copy_context()
        requests.on_change = lambda agent: self.show(self.agents[agent])

    def add(self, spec: AgentAdded) -> Agent:
        parent = self.agents.get(spec.parent, self.lead)
        folder = parent.bench.boundary.in_copy(Path(spec.folder)) if spec.folder else parent.bench.folder
        bench = replace(parent.bench, agent=spec.agent, folder=folder)
        child = Agent(id=spec.agent, name=spec.name, bench=bench, parent=parent, spec=spec, turn=spec.turn)
        if spec.isolation:
            child.copy = PrivateCopy(self.project, child.id)
        self.agents[spec.agent] = child
        parent.children.append(child)
        return child

    def find(self, key: str) -> Agent:
        """An agent by its id or its name."""
        if agent := self.agents.get(key) or next((each for each in self.agents.values() if each.name == key), None):
            return agent
        raise BandstandError(f'There is no agent "{key}" in this conversation.')

    def child_of(self, parent: Agent, key: str) -> Agent:
        """One of an agent's own subagents. A descendant whose parent has ended reports to the nearest ancestor."""
        for each in parent.subtree():
            is_own = each.parent is parent or (each is not parent and self.recipient(each) is parent)
            if is_own and key in (each.id, each.name):
                return each
        known = one_line(", ".join(f"{child.id} ({child.name})" for child in parent.children), 600) or "none"
        raise ToolError(f'You have no subagent "{key}". Yours: {known}.')

    def directed(self, agent: Agent, by: str, action: Direction, text: str = "") -> None:
        """Record what was done to an agent or its copy. Those above it hear of what the user does."""
        self._publish(Directed(agent.id, by, action, text))
        if by == USER:
            whom = f"{agent.name} ({agent.id})" if agent.parent else "your private copy"
            if agent.parent and action in ("merged", "sent back", "discarded", "brought back"):
                whom = f"the work of {whom}"
            news = f"The user {action} {whom}: {one_line(text, 1000)}" if text else f"The user {action} {whom}."
            for hearer in dict.fromkeys([self.recipient(agent), self.lead]):
                hearer.hear(news)

    def next_id(self) -> str:
        numbers = [int(key[1:]) for key in self.agents if key[1:].isdigit()]
        return f"a{max(numbers, default=0) + 1}"

    def live_children(self) -> list[Agent]:
        return [agent for agent in self.agents.values() if agent.live and agent.parent]

    def start(self, agent: Agent, work: Work | None = None) -> None:
        if agent.parent and agent.uncollected and agent.ending and agent.ending.state is State.DONE:
            agent.update_state(Facts(earlier=[*agent.facts.earlier, agent.ending.answer]))
        if agent.uncollected and agent.ending:
            # Restarting discards the ending that would have reported unread guidance, so that guidance is queued again.
            agent.set_inbox([*agent.inbox, *(user_message(text, "parent") for text in agent.ending.undelivered)])
        agent.reset_for_new_run()
        if agent.parent:
            agent.update_state(Facts(collected=False))
            if not self.pause_reason(agent):
                self.slots.request(agent.id, first=False)
        else:
            agent.seconds = 0.0
        self._publish(RunStarted(agent.id, agent.turn))
        agent.task = asyncio.create_task((work or self.work)(agent), name=agent.id, context=self._context.copy())
        agent.task.add_done_callback(lambda task: self._end(agent, task))
        self._reconsider(agent)

    def tell(self, agent: Agent, message: ChatMessage) -> None:
        """Give an agent a message. One that has ended starts again."""
        if agent.live:
            agent.set_inbox([*agent.inbox, message])
            self.changed.notify()
        else:
            agent.history.append(message)
            self.start(agent)

    def carry_on(self, agent: Agent) -> None:
        """Continue a stopped, cut-off or failed child from where it was."""
        if not agent.live and agent.ending and agent.ending.state is not State.DONE:
            what = "Bandstand ended" if agent.ending.cut_short else "You were stopped"
            self.tell(agent, user_message(f"{what} before you finished. Continue your task.", "runtime"))

    def pause(self, agent: Agent, by: str = USER) -> None:
        """Hold an agent and its descendants before their next model call or tool call."""
        if agent.live and agent.paused_by != USER:
            agent.paused_by = by
            self._reconsider(*agent.subtree())

    def resume(self, agent: Agent) -> None:
        agent.paused_by = ""
        self._reconsider(*agent.subtree())

    def resize(self, max_live: int) -> None:
        if max_live != self.slots.size:
            self.slots.size = max_live
            self._reconsider()

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        self._reconsider(*self.agents.values())

    def hold(self, reason: str) -> None:
        """Pause everyone, those who start later too, or with "" let them go on."""
        self.held = reason
        self._reconsider(*self.agents.values())

    def stop(self, agent: Agent, by: str = USER) -> None:
        """End an agent's run, its processes and its descendants. The lead's children and processes go on."""
        for each in agent.subtree() if agent.parent else [agent]:
            if each.task and not each.stopped_by:
                each.stopped_by = by
                each.task.cancel()
            if each.parent:
                each.bench.processes.stop_all(each.id)

    async def stop_all(self, by: str = USER) -> None:
        while live := [agent for agent in self.agents.values() if agent.live]:
            for agent in live:
                self.stop(agent, by)
            await self.changed.until(lambda: not any(agent.live and agent.stopped_by for agent in self.agents.values()))

    def pause_reason(self, agent: Agent) -> str:
        """Why an agent may not go on, in words; empty if it may."""
        if self.frozen:
            return "at the spending cap"
        if self.held:
            return self.held
        paused = next((each for each in agent.lineage() if each.paused_by), None)
        if not paused:
            return ""
        return f"by {paused.paused_by}" if paused is agent else f"with {paused.name}"

    async def ready(self, agent: Agent) -> None:
        """The checkpoint before each model call and tool call: wait until not paused, and in possession of a slot."""
        if self._may_go(agent):
            return
        agent.parked += 1
        try:
            self._reconsider(agent)
            await self.changed.until(lambda: self._may_go(agent))
        finally:
            agent.parked -= 1
            self.show(agent)

    async def wait(self, agent: Agent, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Wait for children without holding a slot, which they may need."""
        agent.waiting += 1
        try:
            self._reconsider(agent)
            async with asyncio.timeout(timeout):
                await self.changed.until(condition)
        except TimeoutError:
            pass
        finally:
            agent.waiting -= 1
            self.show(agent)

    def rest(self, agent: Agent) -> None:
        """Give back the slot that an agent took for a tool call, if its code is still waiting for children."""
        if agent.waiting:
            self._reconsider(agent)

    def recipient(self, agent: Agent) -> Agent:
        """Who gets a child's result: its parent or, if that has ended, the nearest ancestor still at work."""
        return next((each for each in agent.lineage() if each is not agent and each.live), self.lead)

    def uncollected(self, agent: Agent) -> list[Agent]:
        """The children whose results wait for an agent."""
        return [
            each for each in agent.subtree() if each is not agent and each.uncollected and self.recipient(each) is agent
        ]

    def state(self, agent: Agent) -> State:
        if not agent.live:
            return agent.ending.state if agent.ending else State.DONE
        if self._requests.waiting_for(agent.id):
            return State.NEEDS_YOU
        slotless = bool(agent.parent) and agent.id not in self.slots.holders
        if self.pause_reason(agent):
            return State.PAUSED if agent.parked or agent.waiting or slotless else State.PAUSING
        if agent.rate_limited:
            return State.RATE_LIMITED
        if agent.waiting:
            return State.WAITING
        return State.QUEUED if agent.id in self.slots.line else State.RUNNING

    def show(self, agent: Agent, activity: str | None = None) -> None:
        """Publish an agent's state, if it has changed."""
        if activity is not None:
            agent.activity = activity
        if not agent.live:
            return
        state, words = self.state(agent), agent.activity
        if request := self._requests.waiting_for(agent.id):
            words = one_line(request.body if request.body_kind == "command" else request.subject or request.title)
        elif state in (State.PAUSED, State.PAUSING):
            words = self.pause_reason(agent)
        elif state is State.QUEUED and agent.spec:
            words = one_line(agent.spec.task)
        now = StateChanged(agent.id, state, activity=words, iteration=agent.run.iteration + 1 if agent.run else 0)
        last = agent.shown
        if not last or (last.state, last.activity, last.iteration) != (now.state, now.activity, now.iteration):
            self._add_working_time(agent, now.at)
            agent.shown = now
            self._publish(now)

    def _add_working_time(self, agent: Agent, now: float) -> None:
        if agent.shown and agent.shown.state not in (State.QUEUED, State.PAUSED):
            agent.seconds += now - agent.shown.at

    def _may_go(self, agent: Agent) -> bool:
        return not self.pause_reason(agent) and (not agent.parent or agent.id in self.slots.holders)

    def _reconsider(self, *agents: Agent) -> None:
        """After a change, release and grant slots, publish the new states, and wake whatever waits on them."""
        for agent in agents:
            held = agent.live and self.pause_reason(agent)
            if held and agent.run:
                agent.run.nudge()
            idle = agent.parked or agent.id in self.slots.line
            if not agent.live or (held and idle) or (agent.waiting and not agent.parked):
                self.slots.release(agent.id)
            elif agent.parent and agent.parked and not held:
                self.slots.request(agent.id, first=bool(agent.run and agent.run.iteration))
        for agent in (*agents, *(self.agents[key] for key in self.slots.grant())):
            self.show(agent)
        self.changed.notify()

    def _end(self, agent: Agent, task: "asyncio.Task[str]") -> None:
        state, answer, reason = _outcome(agent, task)
        if state is State.DONE:  # A stop that arrived after the answer had no effect.
            agent.stopped_by = ""
        for child in agent.children if agent.parent else []:
            if child.live:
                self.stop(child, agent.stopped_by or agent.name)
            elif child.ending and child.ending.state is not State.DONE:
                # Only a finished answer is passed on to an ancestor, so this child's result is dropped.
                child.update_state(Facts(collected=True))
        if state is not State.DONE and agent.parent:
            agent.bench.processes.stop_all(agent.id)
        self._add_working_time(agent, time.time())
        unread = [message["content"] for message in agent.inbox if message.get("source") == "parent"]
        iterations = agent.run.iteration if agent.run else 0
        ending = RunEnded(
            agent.id,
            state,
            answer=answer,
            reason=reason,
            iterations=iterations,
            seconds=agent.seconds,
            undelivered=unread,
            by_user=agent.stopped_by == USER,
            cut_short=agent.stopped_by == SHUTDOWN,
        )
        agent.end_run(ending)
        self._publish(ending)
        # A descendant stopped along with its parent is part of that parent's report.
        parent = agent.parent
        if agent.stopped_by and parent and parent.parent and (parent.stopped_by or not parent.live):
            agent.update_state(Facts(collected=True))
        self._reconsider(*agent.subtree())
        self.on_ended(agent)


def _outcome(agent: Agent, task: "asyncio.Task[str]") -> tuple[State, str, str]:
    """The state, the answer and the reason with which an agent's task ended."""
    if task.cancelled():
        if agent.stopped_by == SHUTDOWN:
            reason = CUT_SHORT
        elif not agent.parent:
            reason = "Interrupted."
        elif agent.stopped_by:
            reason = f"Stopped by {agent.stopped_by}."
        else:
            reason = "Stopped."
        return State.STOPPED, work_so_far(agent), reason
    if not (error := task.exception()):
        return State.DONE, task.result(), ""
    errors = error.exceptions if isinstance(error, BaseExceptionGroup) else [error]
    if not all(isinstance(each, BandstandError) for each in errors):
        log.error("A run failed unexpectedly", exc_info=error)
    limited = all(isinstance(each, BudgetExhaustedError) for each in errors)
    state = State.CUT_OFF if limited else State.FAILED
    return state, work_so_far(agent), describe_error(error)
