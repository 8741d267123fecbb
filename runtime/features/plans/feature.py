"""Plan mode. The lead's answer is the plan, which goes on a card for the user to edit, send back or accept."""

import asyncio
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.commands.turns import Answer, Send
from bandstand.runtime.api.goal import is_working
from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import LEAD, Asked, Notice
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.records import Record
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.feature import Feature, Requester, Turn
from bandstand.runtime.features.goals.commands import PauseGoal, SetGoal
from bandstand.runtime.features.plans.commands import AcceptPlan, EditPlan, ForgetPlan, ReadPlan, SetPlanMode
from bandstand.runtime.features.plans.guard import PlanGuard, briefing
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.team import Team

# An accepted plan stays in the window for good, so it must leave room for the work.
MAX_PLAN_CHARACTERS = 50_000


class SavedPlans(Record):
    """Saved with the lead."""

    # The plan that waits for the user, and whether they have edited it.
    plan_proposed: str = ""
    plan_edited: bool = False
    plan_accepted: str = ""


@dataclass(eq=False)
class Plans(Feature):
    """Holds the whole tree to reading while plan mode is on, and keeps the plan that comes of it."""

    team: Team
    equipment: Equipment
    choices: Choices
    policy: Policy
    requests: Requests
    tasks: Tasks
    request: Requester

    # The plan's request, and the task that waits for its answer. The lead's turn is over by then.
    _card: tuple[Asked, asyncio.Task[Any]] | None = field(default=None, init=False)

    @property
    def _saved(self) -> SavedPlans:
        return self.team.lead.state_of(SavedPlans)

    async def start(self, stack: AsyncExitStack) -> None:
        asked_for = bool(self.choices.options.plan)
        if asked_for:  # The option only starts plan mode. Left standing, it would start it again on every resume.
            self.choices.choose(plan=False)
        # With nobody to accept a plan, a run that did not ask for plan mode could never leave it.
        self._switch(asked_for or (self.team.lead.facts.planning and self.requests.can_answer))
        self._show_card()

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        return [PlanGuard(agent, self.team.lead, self.equipment)]

    def pinned(self, agent: Agent) -> dict[str, str]:
        return {
            "The plan that the user accepted": agent.state_of(SavedPlans).plan_accepted,
            "Plan mode": briefing(agent) if self.team.lead.facts.planning else "",
        }

    async def conduct(self, agent: Agent, turn: Turn) -> str:
        if agent.parent:
            return await turn()
        self._drop_proposal()  # A new message sends a waiting plan back.
        answer = await turn()
        # An answer given while subagents still study the project is no plan yet. Their results bring another turn.
        if agent.facts.planning and not self.team.live_children() and not self.team.uncollected(agent):
            agent.update_state(SavedPlans(plan_proposed=answer.strip()))
            self._show_card()
        return answer

    @handles
    async def set_plan_mode(self, command: SetPlanMode) -> None:
        lead = self.team.lead
        if command.on == lead.facts.planning:
            return
        self._switch(command.on)
        if not command.on:
            return
        for request in self.requests.waiting():
            if request.kind == "approval":
                self.requests.answer(request.id, Answer(False, "plan mode has begun"))
        if is_working(lead.facts.goal):
            turn = lead.task
            await self.request(PauseGoal())
            if turn:  # Its end stops the check, or the command that the lead was waiting for.
                await asyncio.wait([turn])
        if running := sum(not (job.ended.is_set() or job.stopping) for job in lead.bench.processes.jobs.values()):
            text = f"Plan mode does not stop what already runs: {count(running, 'command')}. /jobs can."
            lead.bench.publish(Notice(LEAD, text, "warning"))

    @handles
    def edit_plan(self, command: EditPlan) -> None:
        self._waiting_plan()
        if not (plan := command.plan.strip()):
            raise BandstandError("The edited plan is empty, so the plan stays as it was.")
        if plan != self._saved.plan_proposed:
            self.team.lead.update_state(SavedPlans(plan_proposed=plan, plan_edited=True))
            self._show_card()

    @handles
    async def accept_plan(self, command: AcceptPlan) -> None:
        if self._waiting_plan().id != command.request_id:
            raise BandstandError("The plan has changed since it was shown. Read it again.")
        lead, plan = self.team.lead, self._saved.plan_proposed
        if len(plan) > MAX_PLAN_CHARACTERS:
            raise BandstandError(f"A plan is limited to {MAX_PLAN_CHARACTERS:,} characters. Edit it, or send it back.")
        if command.policy:
            await self.request(SetPolicy(command.policy))
        lead.update_state(SavedPlans(plan_accepted=plan))
        self._switch(False)
        if command.as_goal:
            heading = one_line(plan.splitlines()[0].strip("#* "), 100)
            await self.request(SetGoal(f"Carry out the plan: {heading}", command.check, start=False))
        await self.request(Send("I accept the plan. Carry it out."))

    @handles
    def read_plan(self, command: ReadPlan) -> str:
        return self._saved.plan_accepted

    @handles
    def forget_plan(self, command: ForgetPlan) -> None:
        self.team.lead.update_state(SavedPlans(plan_accepted=""))

    def _switch(self, on: bool) -> None:
        self.team.lead.update_state(Facts(planning=on))
        self.policy.planning = on
        if not on:
            self._drop_proposal()

    def _waiting_plan(self) -> Asked:
        if not self._card:
            raise BandstandError("No plan waits for you. /plan asks for one.")
        return self._card[0]

    def _drop_proposal(self) -> None:
        lead, saved = self.team.lead, self._saved
        if saved.plan_edited:
            lead.hear(f"The user has edited the plan. Their version replaces yours:\n\n{saved.plan_proposed}")
        lead.update_state(SavedPlans(plan_proposed="", plan_edited=False))
        self._withdraw_card()

    def _withdraw_card(self) -> None:
        if self._card and self._card[1] is not asyncio.current_task():
            self._card[1].cancel()
        self._card = None

    def _show_card(self) -> None:
        self._withdraw_card()
        saved = self._saved
        if saved.plan_proposed and self.requests.can_answer:
            title = "The plan, as you edited it" if saved.plan_edited else "proposes a plan"
            request = Asked(LEAD, new_id(), "plan", title, body=saved.plan_proposed)
            self._card = request, self.tasks.start(self._await_answer(request))

    async def _await_answer(self, request: Asked) -> None:
        answer = await self.requests.put_to_user(request)
        try:
            if answer.yes:
                await self.accept_plan(AcceptPlan(request.id))
            elif answer.text:
                await self.request(Send(answer.text))
            else:
                self._drop_proposal()
                text = "The plan is put aside. Say what should change, or leave plan mode with /plan off."
                self.team.lead.bench.publish(Notice(LEAD, text))
        except BandstandError as error:
            self.team.lead.bench.publish(Notice(LEAD, str(error), "error"))
            self._show_card()
