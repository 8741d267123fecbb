"""The time in which no screen is open on a conversation: calling the user back, and ending when there is no work."""

import asyncio
import shlex
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.commands.live import LiveState
from bandstand.runtime.api.goal import GoalRecord
from bandstand.runtime.api.unmerged import unmerged_work
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.notify import send_notification
from bandstand.runtime.base.text import count, money
from bandstand.runtime.engine.engine import Engine
from bandstand.runtime.features.background.endings import LONGEST_WAIT_FOR_COMMANDS_SECONDS
from bandstand.runtime.features.workflows.feature import Workflows

# A state counts once it has lasted this long, since one run often follows another.
SETTLE_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 24 * 3600
NOTIFY_SECONDS = 20
# A process that has been told to end must still save its work before it is given up on.
LAST_CALL_SECONDS = 8


class Absence:
    """Follows a conversation from the screen's leaving until its return, or until the process should end."""

    def __init__(self, engine: Engine, state: Callable[[], LiveState], end: Callable[[], None]) -> None:
        self._engine, self._view = engine, engine.journal.view
        self._state, self._end = state, end
        self._left_at = time.time()
        self._cost_before = self._view.cost
        self._spends_before = len(self._view.spends)
        self._endings: dict[str, up.State] = {}
        self._changed_files: set[str] = set()
        # What the user has been called about. Nobody answers meanwhile, so once for each is enough.
        self._told: set[str] = set()
        self._calls: list[asyncio.Task[None]] = []
        self._has_given_up = False
        self._stirred = asyncio.Event()
        self._watching = engine.tasks.start(self._watch())

    def hear(self, update: up.Update) -> None:
        if isinstance(update, up.RunEnded):
            self._endings[update.agent] = update.state
        elif isinstance(update, up.FilesChanged) and self._engine.team.project.changes.is_here(update.root):
            self._changed_files.update(update.files)
        self.stir()

    def stir(self) -> None:
        """Have the state looked at again."""
        self._stirred.set()

    def finish(self) -> None:
        """Stop following, and put what happened meanwhile in the transcript."""
        self._watching.cancel()
        text = f"While you were away ({_duration(time.time() - self._left_at)}): {self._summary()}."
        self._engine.journal.publish(up.Notice(up.LEAD, text))

    async def cut_short(self, what: str) -> None:
        """Stop the work because the process is ending, and call the user with these words if any was left."""
        self._watching.cancel()
        is_over = self._is_over()
        await self._engine.turns.cut_short()
        if not self._has_given_up:
            self._call(self._ending_words() if is_over else what)
        if self._calls:
            await asyncio.wait(self._calls, timeout=LAST_CALL_SECONDS)

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        before, since = None, loop.time()
        while True:
            self._stirred.clear()
            await asyncio.sleep(SETTLE_SECONDS)
            state = self._state()
            if state != before:
                before, since = state, loop.time()
                continue
            if state == "working":
                # The lead's next turn can be called off without any update, so only a run's end is waited for.
                if any(agent.live for agent in self._engine.team.agents.values()):
                    await self._stirred.wait()
                continue
            patience = self._patience(state)
            if state != "idle":
                self._call_for(state)
            elif self._is_over():
                self._call(self._ending_words())
            if loop.time() >= since + patience:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), since + patience - loop.time())
        self._has_given_up = True
        self._call(self._ending_words() if state == "idle" else "gave up after waiting for 24 hours")
        await asyncio.gather(*map(asyncio.shield, self._calls))
        self._end()

    def _is_over(self) -> bool:
        """Whether the work has reached its end, although it may have left a server running."""
        ended_early = self._endings.get(up.LEAD, up.State.DONE) is not up.State.DONE
        return self._state() == "idle" and bool(not self._view.status.background or ended_early or self._ended_goal())

    def _ended_goal(self) -> GoalRecord | None:
        """The goal, if work on it has ended since the screen left."""
        goal = self._view.lead.facts.goal
        return goal if goal and (goal["ended_at"] or 0) >= self._left_at else None

    def _patience(self, state: LiveState) -> float:
        if state != "idle":
            return LONGEST_WAIT_SECONDS
        return LONGEST_WAIT_FOR_COMMANDS_SECONDS if self._view.status.background else 0

    def _call_for(self, state: LiveState) -> None:
        kinds = {request.kind for request in self._view.requests.values()}
        if "cap" in kinds:
            self._call("reached its spending cap")
        if kinds - {"cap"}:
            self._call("needs you")
        if state == "paused":
            self._call("is paused")

    def _ending_words(self) -> str:
        if self._engine.feature(Workflows).overdue_in_turn == self._engine.team.lead.turn:
            return "was cut off"
        words = {up.State.FAILED: "failed", up.State.CUT_OFF: "was cut off", up.State.STOPPED: "has stopped"}
        return words.get(self._view.lead.state, "is done")

    def _call(self, what: str) -> None:
        if what not in self._told and (addresses := self._engine.library.settings.notify):
            self._told.add(what)
            # The title is left out, since it is the user's first message, which may hold code or a secret.
            come_back = f"bandstand attach {shlex.quote(self._engine.journal.log.id)}"
            body = f"Meanwhile: {self._summary()}.\nCome back with: {come_back}"
            title = f"Bandstand: the work in {self._engine.library.workspace.name} {what}"
            self._calls.append(self._engine.tasks.start(self._send(addresses, title, body)))

    async def _send(self, addresses: list[str], title: str, body: str) -> None:
        try:
            problems = await asyncio.wait_for(THREADS.run(send_notification, addresses, title, body), NOTIFY_SECONDS)
        except TimeoutError:
            problems = [f"The services of the setting notify did not answer within {NOTIFY_SECONDS} s."]
        for problem in problems:
            self._engine.notices.warn_once(problem, passing=False)

    def _summary(self) -> str:
        """It holds only counts, so it can be sent anywhere."""
        view = self._view
        facts = []
        if up.LEAD in self._endings and view.lead.state.ended:
            facts.append("the lead finished" if view.lead.state is up.State.DONE else f"the lead {view.lead.state}")
        if goal := self._ended_goal():
            facts.append(f"goal {goal['state']} after {count(goal['cycles'], 'cycle')}")
        ended = Counter(state for agent, state in self._endings.items() if agent != up.LEAD)
        facts += [f"{count(number, 'subagent')} {state}" for state, number in ended.items()]
        if self._changed_files:
            facts.append(f"{count(len(self._changed_files), 'file')} changed")
        if unmerged := unmerged_work(view):
            facts.append(f"{count(len(unmerged), 'private copy', 'private copies')} to review")
        if view.requests:
            facts.append(f"{count(len(view.requests), 'request')} waiting")
        spends = view.spends[self._spends_before :]
        if any(spent.cost is None for spent in spends):
            facts.append("cost unknown")
        else:
            # Replies that are still streaming count, as they do under the composer. Their estimate may prove too high.
            cost = money(max(0.0, view.cost - self._cost_before))
            is_estimate = view.cost > view.total.cost or any(spent.estimated for spent in spends)
            facts.append(f"about {cost} spent" if is_estimate and not cost.startswith("<") else f"{cost} spent")
        return ", ".join(facts)


def _duration(seconds: float) -> str:
    minutes = int(seconds // 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if minutes else f"{int(seconds)} s"
