"""A goal's commands and tools. `pursuit.py` runs its cycles."""

import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.turns import Answer, Send
from bandstand.runtime.api.goal import GoalRecord, is_finished
from bandstand.runtime.api.state import Facts, Status
from bandstand.runtime.api.updates import LEAD, Asked, Notice
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.text import count, head_and_tail, one_line
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.exceptions import BandstandError, ToolError
from bandstand.runtime.features.feature import Feature, Requester, Turn
from bandstand.runtime.features.goals import words
from bandstand.runtime.features.goals.commands import ChangeGoal, ClearGoal, PauseGoal, ResumeGoal, SetGoal
from bandstand.runtime.features.goals.pursuit import Pursuit, Stopped
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import Tool, tool

# The goal stays in the window through every compaction, so only this much of a long prompt is kept as its text.
MAX_TEXT_CHARACTERS = 8000
MAX_CHECK_CHARACTERS = 4000


class Goals(Feature):
    """Keeps the lead at work until a command of the user's succeeds. Only the user can say which command that is."""

    group = ToolGroup("Goals", ("propose_check", "report_blocked"), granted="always")

    def __init__(
        self, team: Team, equipment: Equipment, requests: Requests, status: Callable[[], Status], request: Requester
    ) -> None:
        self._team, self._lead, self._requests = team, team.lead, requests
        self._status, self._request = status, request
        self._pursuit = Pursuit(team, equipment, attended=requests.can_answer)
        team.on_retry.append(self._resume_with_its_turn)
        team.on_stopped_at_cap.append(lambda: self._pursuit.stop("at the cap"))

    async def start(self, stack: AsyncExitStack) -> None:
        self._pursuit.stop("paused", "Bandstand ended while it was being worked on.")

    def tools(self) -> Iterable[Tool]:
        # They stay when the goal ends, because each change to the tools empties the provider's cache.
        if not self._lead.facts.goal:
            return []
        return [self.propose_check, self.report_blocked] if self._requests.can_answer else [self.report_blocked]

    def offered(self, agent: Agent, tools: list[Tool]) -> list[Tool]:
        return [each for each in tools if each.name not in self.group.tools] if agent.parent else tools

    def pinned(self, agent: Agent) -> dict[str, str]:
        if not (goal := agent.facts.goal) or is_finished(goal):
            return {}
        terms = self._terms() if self._pursuit.working else "It is paused until the user resumes it."
        return {"The user's goal": f"{goal['text']}\n{terms}"}

    async def conduct(self, agent: Agent, turn: Turn) -> str:
        return await (turn() if agent.parent else self._pursuit.conduct(turn))

    @handles
    async def set_goal(self, command: SetGoal) -> None:
        self._refuse_in_plan_mode()
        if not (text := command.text.strip()):
            raise BandstandError("Say what the goal is, as in: /goal make the failing tests pass")
        check = self._status().check if command.check is None else command.check
        goal = GoalRecord(
            text=head_and_tail(text, MAX_TEXT_CHARACTERS),
            check=_valid_check(check),
            state="paused",
            report="",
            cycles=0,
            max_cycles=_valid_limit(command.max_cycles),
            allowance=command.max_cycles,
            last_result="",
            since=time.time(),
            ended_at=0.0,
            cost=0.0,
            conversation_cost=0.0,
        )
        if command.partial_merges:
            goal["partial_merges"] = True
        elif self._status().check and self._requests.can_answer:
            self._lead.bench.publish(Notice(LEAD, words.CHECK_GUARDS_MERGES))
        self._lead.update_state(Facts(goal=goal))
        self._pursuit.begin()
        self._lead.hear(f"The user's latest message sets a goal. {self._terms()}")
        if command.start:
            await self._send(text)

    @handles
    async def change_goal(self, command: ChangeGoal) -> None:
        goal = self._open_goal()
        check = goal["check"] if command.check is None else _valid_check(command.check)
        if (limit := command.max_cycles) is not None:
            if _valid_limit(limit) <= goal["cycles"]:
                raise BandstandError(f"{count(goal['cycles'], 'cycle')} have ended already, so give a higher limit.")
            self._pursuit.change(max_cycles=limit, allowance=limit)
        if command.partial_merges is not None:
            self._pursuit.change(partial_merges=command.partial_merges)
            if command.partial_merges:
                self._lead.hear("The user now lets work be merged while the project's check fails without it too.")
        if check != goal["check"]:
            self._pursuit.change(check=check, last_result="")
            self._lead.hear(f"The user has changed the goal's check. {self._terms()}")
            self._team.changed.notify()
        if command.partial_merges:  # This answers the card that asks for them.
            await self._requests.release_allowed()

    @handles
    def pause_goal(self, command: PauseGoal) -> None:
        self._open_goal()
        if self._pursuit.working:
            self._pursuit.stop("paused")
            self._team.stop(self._lead)

    @handles
    async def resume_goal(self, command: ResumeGoal) -> None:
        self._open_goal()
        self._refuse_in_plan_mode()
        if self._pursuit.working and self._lead.live:
            raise BandstandError("The goal is being worked on already.")
        self._pursuit.stop("paused")
        self._resume()
        await self._send("Go on with the goal.")

    @handles
    def clear_goal(self, command: ClearGoal) -> None:
        if not (goal := self._lead.facts.goal):
            raise BandstandError("There is no goal to clear.")
        if self._pursuit.working:
            self._team.stop(self._lead)
        self._lead.update_state(Facts(goal=None))
        if not is_finished(goal):
            self._lead.hear("The user has dropped the goal. Do no more for it.")

    @tool(Risk.READ, parallel=False)
    async def propose_check(self, context: ToolContext, command: str) -> ToolResult:
        """Propose the shell command that decides your goal, if it has none. It must exit 0 only once the goal is met.
        It runs at the workspace's root. The user accepts or declines it."""
        goal = self._goal_of(context)
        if goal["check"]:
            raise ToolError(f"The check is `{goal['check']}`, and only the user can change it.")
        if not (command := _valid_check(command)):
            raise ToolError("The command is empty.")
        request = Asked(
            LEAD,
            new_id(),
            "approval",
            "proposes this check for the goal",
            body=command,
            body_kind="command",
            why="it would run unasked after every turn, and decide when the goal is met",
            call_id=context.call_id,
        )
        answer = await self._requests.put_to_user(request, _decision)
        now = self._goal_of(context)
        if answer.yes and now["since"] == goal["since"] and not now["check"]:
            self._pursuit.change(check=command)
        if self._pursuit.goal["check"]:
            return ToolResult(self._terms(), display=Display(summary="the goal has its check"))
        advice = f"Their reason: {answer.text}" if answer.text else "Go on without one."
        return ToolResult(f"The user declined this check. {advice}", display=Display(summary="declined"))

    @tool(Risk.READ, parallel=False)
    async def report_blocked(self, context: ToolContext, reason: str) -> ToolResult:
        """Stop work on your goal, because it cannot be met without the user: say what you need from them.
        Work that is only hard or long is not blocked."""
        self._goal_of(context)
        self._pursuit.blocked_by = one_line(reason, 600) or "It gave no reason."
        text = "The goal stops for the user when this turn ends. End it now, and say how far you came."
        return ToolResult(text, display=Display(summary="blocked"))

    def _resume_with_its_turn(self) -> None:
        """Whoever retries the turn in which the goal stopped wants the goal to go on, and not one unchecked turn."""
        lead, goal = self._lead, self._lead.facts.goal
        stopped_in_it = goal and not is_finished(goal) and lead.state_of(Stopped).goal_turn == lead.turn
        if stopped_in_it and not lead.facts.planning:
            self._resume()

    def _resume(self) -> None:
        goal = self._pursuit.goal
        if goal["cycles"] >= goal["max_cycles"]:
            self._pursuit.change(max_cycles=goal["cycles"] + goal["allowance"])
        self._pursuit.begin()
        self._lead.hear(f"The user has resumed the goal, which is:\n{goal['text']}\n{self._terms()}")

    async def _send(self, message: str) -> None:
        try:
            await self._request(Send(message))
        except BandstandError:
            self._pursuit.stop("paused")
            raise

    def _terms(self) -> str:
        return words.terms(self._pursuit.goal, can_propose=self._requests.can_answer)

    def _open_goal(self) -> GoalRecord:
        goal = self._lead.facts.goal
        if not goal or is_finished(goal):
            state = "The goal has ended" if goal else "There is no goal"
            raise BandstandError(f"{state}. /goal and its text sets one.")
        return goal

    def _goal_of(self, context: ToolContext) -> GoalRecord:
        if context.bench.agent != LEAD or not self._pursuit.working:
            raise ToolError("You are not working on a goal. Say this in your reply instead.")
        return self._pursuit.goal

    def _refuse_in_plan_mode(self) -> None:
        if self._lead.facts.planning:
            raise BandstandError("Plan mode allows no work on a goal. Accept the plan, or leave with /plan off.")


def _valid_check(command: str) -> str:
    if "\0" in command or len(command) > MAX_CHECK_CHARACTERS:
        raise BandstandError(
            f"A check is a command of at most {MAX_CHECK_CHARACTERS:,} characters, none of them NUL. "
            "Put a longer one in a script."
        )
    return command.strip()


def _valid_limit(cycles: int) -> int:
    if cycles < 1:
        raise BandstandError(f"The limit of cycles must be 1 or more, not {cycles}.")
    return cycles


def _decision(answer: Answer) -> str:
    return "accepted by you" if answer.yes else ": ".join(filter(None, ["declined by you", answer.text]))
