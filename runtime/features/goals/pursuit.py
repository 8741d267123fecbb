"""The cycles of a goal: a turn of the lead, then the check, and again.

All of it happens inside the lead's one task. So the lead counts as working throughout, and Esc stops a check as it
stops a model call.
"""

import asyncio
import time
from typing import Any, cast

from bandstand.runtime.api.entries import GOAL_CHECK
from bandstand.runtime.api.goal import GoalRecord, GoalState, cost_of, is_finished, is_working
from bandstand.runtime.api.state import CheckResult, Facts
from bandstand.runtime.api.updates import LEAD, Notice, OwnCommand
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.records import Record
from bandstand.runtime.base.text import describe_error, one_line
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.exceptions import (
    BudgetExhaustedError,
    BudgetPoolExhaustedError,
    EmptyAnswerError,
    IterationLimitExhaustedError,
    OutputLimitError,
)
from bandstand.runtime.features.background import endings
from bandstand.runtime.features.background.endings import LONGEST_WAIT_FOR_COMMANDS_SECONDS
from bandstand.runtime.features.feature import Turn
from bandstand.runtime.features.goals import words
from bandstand.runtime.features.goals.progress import Progress, verdict_in
from bandstand.runtime.llm.messages import new_id, user_message
from bandstand.runtime.team import reports
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.check import run_check
from bandstand.runtime.tools.context import result_limit

MAX_IDLE_CYCLES = 3
# A lead that ends every turn by starting more subagents or commands would otherwise never come to a limit.
MAX_DELIVERIES_A_CYCLE = 10


class GoalNotMetError(BudgetExhaustedError):
    """Ends the lead's turn as cut off, so that no title, script or notification takes the work for done."""


class Stopped(Record):
    """Saved with the lead."""

    # The turn in which work on the goal last stopped short.
    goal_turn: int = 0


class Pursuit:
    """Keeps the goal's record, and decides after each of the lead's turns whether another follows."""

    def __init__(self, team: Team, equipment: Equipment, *, attended: bool) -> None:
        self._team, self._lead, self._equipment, self._attended = team, team.lead, equipment, attended
        self._progress = Progress(self._lead, 0)
        self._deliveries = 0
        # The ids of the background commands that are older than the goal, or have outlasted a wait for them.
        self._servers: set[str] = set()
        # Why the lead cannot go on, if it has said so in this cycle.
        self.blocked_by = ""

    @property
    def goal(self) -> GoalRecord:
        assert self._lead.facts.goal
        return self._lead.facts.goal

    @property
    def working(self) -> bool:
        return is_working(self._lead.facts.goal)

    def change(self, **changes: Any) -> None:
        self._lead.update_state(Facts(goal=cast(GoalRecord, {**self.goal, **changes})))

    def begin(self) -> None:
        """Start or resume work on the goal."""
        self.change(state="working", report="", conversation_cost=self._conversation_cost())
        self._progress = Progress(self._lead, self.goal["since"])
        self._deliveries, self.blocked_by = 0, ""
        if not self.goal["cycles"]:
            self._servers.update(job.id for job in endings.awaited(self._team))

    def end(self, state: GoalState, reason: str = "") -> str:
        """Stop work on the goal, and return the report for the user."""
        total = self._conversation_cost()
        goal = self.goal.copy()
        goal.update({"state": state, "cost": cost_of(goal, total), "conversation_cost": total, "ended_at": time.time()})
        goal["report"] = words.ending(goal, self._lead, reason, attended=self._attended)
        self._lead.update_state(Facts(goal=goal))
        if not is_finished(goal):
            self._lead.update_state(Stopped(goal_turn=self._lead.turn))
            self._lead.hear("Work on the goal is paused. Until the user resumes it, do only what they ask.")
        return goal["report"]

    def stop(self, state: GoalState, reason: str = "") -> None:
        """End the work from outside its cycles, if it is going on, and tell the user."""
        if self.working:
            self._lead.bench.publish(Notice(LEAD, self.end(state, reason), "info" if state == "paused" else "warning"))

    async def conduct(self, turn: Turn) -> str:
        try:
            while True:
                try:
                    answer, answered = await turn(), True
                except (IterationLimitExhaustedError, OutputLimitError, EmptyAnswerError):  # These end only the turn.
                    if not self.working:
                        raise
                    answer, answered = "", False
                if not self.working or await self._is_over(answered):
                    return answer
        except asyncio.CancelledError:
            self.stop("paused")
            raise
        except BudgetPoolExhaustedError:
            self.stop("at the cap")
            raise
        except Exception:
            self.stop("failed")
            raise

    async def _is_over(self, answered: bool) -> bool:
        """Take the goal from the end of one turn to its own end, or to the start of the next turn."""
        team, lead = self._team, self._lead
        if not self.blocked_by:
            await team.wait(lead, lambda: not team.live_children() or lead.queued_texts())
            if self._deliver_results() and answered and self._deliveries <= MAX_DELIVERIES_A_CYCLE:
                return False
        await team.ready(lead)
        if lead.queued_texts():  # The user's messages go first, and may hold what the lead lacked.
            self.blocked_by = ""
            return False
        if not self.goal["check"]:
            return self._end_cycle(None, answered)
        check = await self._check()
        if not check or (not check["passed"] and await self._wait_for_command(check)):
            return False
        return self._end_cycle(check, answered)

    async def _wait_for_command(self, check: CheckResult) -> bool:
        """A lead that has stopped changing files may be waiting for a build. Returns whether the cycle goes on."""
        team, lead = self._team, self._lead
        if self.blocked_by or self._deliveries >= MAX_DELIVERIES_A_CYCLE or not self._progress.is_at_a_standstill():
            return False
        just_ended = filter(endings.is_worth_a_turn, endings.unheard(team, lead))
        if not (jobs := [*just_ended, *(job for job in endings.awaited(team) if job.id not in self._servers)]):
            return False

        def has_news() -> bool:
            has_ended = not all(job.in_background for job in jobs)
            return has_ended or bool(team.pause_reason(lead)) or self._is_outdated(check["command"])

        self.change(last_result=_in_one_line(check))
        team.show(lead, "waiting for a background command")
        if not self._attended and (running := [job.command for job in jobs if job.in_background]):
            text = f"The check fails, and the goal waits for a background command: {one_line('; '.join(running))}"
            lead.bench.publish(Notice(LEAD, text, "warning", passing=True))
        try:
            async with asyncio.timeout(LONGEST_WAIT_FOR_COMMANDS_SECONDS):
                await team.changed.until(has_news)
        except TimeoutError:
            self._servers.update(job.id for job in jobs)
            return False
        self._deliveries += 1
        return True

    def _is_outdated(self, check: str) -> bool:
        return bool(self._lead.queued_texts()) or not self.working or self.goal["check"] != check

    def _deliver_results(self) -> bool:
        """Hand the lead the results that it has not read. It may have merging to do before a check means anything."""
        lead = self._lead
        if ended := self._team.uncollected(lead):
            text = reports.delivery(lead, ended, result_limit(self._equipment.llm(lead)))
            lead.history.append(user_message(text, "runtime", Display(summary=reports.summary(ended))))
            self._deliveries += 1
        return bool(ended)

    async def _check(self) -> CheckResult | None:
        """Run the check, and show it to the user and the lead. It gives way to a message, or to another check."""
        team, lead, goal = self._team, self._lead, self.goal
        command, call_id = goal["check"], GOAL_CHECK + new_id()
        cycle = f"cycle {goal['cycles'] + 1} of {goal['max_cycles']}"
        lead.bench.publish(OwnCommand(LEAD, call_id, command, display=dict(Display(summary=cycle))))
        team.show(lead, "running the check")
        running = asyncio.create_task(run_check(lead.bench, command, call_id))
        running.add_done_callback(lambda task: team.changed.notify())
        result = None
        try:
            await team.changed.until(lambda: running.done() or self._is_outdated(command))
            if running.done() and self.working and self.goal["check"] == command:
                result = _result_of(running, command)
            return result
        finally:
            self._tell_of_check(command, call_id, cycle, result)
            await cancel_and_wait([running])

    def _tell_of_check(self, command: str, call_id: str, cycle: str, result: CheckResult | None) -> None:
        if not result:
            status, verdict, advice = "interrupted", "stopped", ""
        elif result["passed"]:
            status, verdict, advice = "ok", "passed", "The goal is met."
        else:
            status, verdict, advice = "error", "failed", "The goal is not met yet. Find the cause, and mend it."
            if names := words.unmerged_names(self._lead):
                advice += f" The check cannot see work that is not merged, as is that of: {', '.join(names)}."
        output = result["output"] if result else ""
        text = f"[Bandstand] The goal's check {verdict}, in {cycle}.\n$ {command}\n{output}\n{advice}".strip()
        display = Display(
            status=status, summary=f"{verdict} in {cycle}", command=command, output=output, call_id=call_id
        )
        self._lead.history.append(user_message(text, "runtime", display))

    def _end_cycle(self, check: CheckResult | None, answered: bool) -> bool:
        """Count the cycle. Returns whether the goal has reached its end, and raises if it must stop short of it."""
        self.change(cycles=self.goal["cycles"] + 1, last_result=_in_one_line(check) if check else "")
        self._progress.note_cycle(check["output"] if check else "")
        self._deliveries = 0
        if check and check["passed"]:
            self._finish("met")
            return True
        if self.blocked_by:
            raise GoalNotMetError(self.end("blocked", f"The agent says: {self.blocked_by}"))
        if answered and not check:
            self._finish("unchecked", "It ended on the agent's word, with no check to confirm it.")
            return True
        if self.goal["cycles"] >= self.goal["max_cycles"]:
            raise GoalNotMetError(self.end("out of cycles"))
        if self._progress.idle_cycles >= MAX_IDLE_CYCLES:
            raise GoalNotMetError(self.end("stalled", f"The last {MAX_IDLE_CYCLES} brought nothing new."))
        return False

    def _finish(self, state: GoalState, reason: str = "") -> None:
        doubtful = state == "unchecked" or words.changed_what_judges(self.goal, self._lead)
        self._lead.bench.publish(Notice(LEAD, self.end(state, reason), "warning" if doubtful else "info"))

    def _conversation_cost(self) -> float:
        return sum(agent.total.cost for agent in self._team.agents.values())


def _result_of(finished: asyncio.Task[CheckResult], command: str) -> CheckResult:
    try:
        return finished.result()
    except OSError as error:
        output = f"The check could not start: {describe_error(error)}"
        return CheckResult(command=command, passed=False, output=output, failed_before=False, seconds=0.0)


def _in_one_line(check: CheckResult) -> str:
    return ": ".join(filter(None, ["passed" if check["passed"] else "failed", verdict_in(check["output"])]))
