"""What the user is offered on coming to a conversation. Each offer is a card, so that one key takes it up."""

import asyncio
from collections.abc import Callable
from typing import Any

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.command import Command
from bandstand.runtime.api.commands.team import CarryOn, Resume, TogglePause, TogglePauseAll
from bandstand.runtime.api.commands.turns import Compact, Retry, Send
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.engine.engine import Engine
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.agent import Agent

NAMES_SHOWN = 8
_CUT_SHORT, _PAUSED, _PRIVATE_COPY = "cut short", "paused", "private copy"


class Offers:
    """Makes the offers of one open conversation, and withdraws each once the user has gone on without it."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._team = engine, engine.team
        self._standing: dict[str, asyncio.Task[Any]] = {}

    def continue_what_was_cut_short(self) -> None:
        if not (agents := self._cut_short()):
            return
        names = ", ".join(agent.name if agent.parent else "the lead" for agent in agents[:NAMES_SHOWN])
        if len(agents) > NAMES_SHOWN:
            names += f" and {len(agents) - NAMES_SHOWN} more"
        title = f"Continue {count(len(agents), 'agent')}?"
        self._offer(_CUT_SHORT, title, f"Cut short when Bandstand ended: {names}.", self._continue_all)

    def go_on_after_hang_up(self) -> None:
        if self._team.held:
            body = "Everyone was paused when the terminal closed, and no work is lost. Answering no stops them."
            self._offer(_PAUSED, "Go on with the work?", body, self._release, self._stop_held)

    def work_in_a_private_copy(self, other_title: str) -> asyncio.Task[bool]:
        """The task gives the answer. It is cancelled if the user goes on without one."""
        title = "Do this task in a private copy?"
        body = (
            f'"{one_line(other_title, 60)}" is at work in this project, and both could change the same files. '
            "A copy's changes land only when you merge them."
        )
        return self._offer(_PRIVATE_COPY, title, body)

    def screen_left(self) -> None:
        self._withdraw(_PAUSED)

    def hear(self, update: up.Update) -> None:
        if isinstance(update, up.RunStarted):
            if update.agent == up.LEAD or not self._cut_short():
                self._withdraw(_CUT_SHORT)
            if self._withdraw(_PRIVATE_COPY):
                text = "Another conversation is at work on these same files. --worktree gives a task a private copy."
                self._engine.notices.warn_once(text)
        elif isinstance(update, up.RunEnded) and self._engine.turns.idle and self._withdraw(_PAUSED):
            self._release()

    def takes_as_going_on(self, command: Command[Any]) -> bool:
        """Whatever sets an agent going also ends a hang-up's pause. Returns whether that is all that it asked for."""
        toggles = isinstance(command, TogglePause | TogglePauseAll)
        if self._team.held and (toggles or isinstance(command, Send | Retry | Compact | Resume | CarryOn)):
            self._withdraw(_PAUSED)
            self._release()
            return toggles
        return False

    def _cut_short(self) -> list[Agent]:
        """Those from before the user's latest message are left out: the lead has been told of them."""
        since = self._engine.journal.view.asked_at
        agents = self._team.agents.values()
        return [agent for agent in agents if agent.ending and agent.ending.cut_short and agent.ending.at >= since]

    def _continue_all(self) -> None:
        agents, turns = self._cut_short(), self._engine.turns
        # The children start first, or the lead would be handed their unfinished work as results.
        for child in agents:
            if child.parent:
                self._engine.runs.renew_cap(child)
                self._team.carry_on(child)
        turns.expect_results()
        if self._team.lead in agents:
            turns.retry()

    def _release(self) -> None:
        self._team.hold("")

    def _stop_held(self) -> None:
        for agent in self._team.agents.values():
            self._team.stop(agent)
        self._release()

    def _offer(
        self,
        name: str,
        title: str,
        body: str,
        yes: Callable[[], object] = lambda: None,
        no: Callable[[], object] = lambda: None,
    ) -> asyncio.Task[bool]:
        async def ask() -> bool:
            answer = await self._engine.requests.put_to_user(up.Asked(up.LEAD, new_id(), "confirm", title, body=body))
            self._standing.pop(name, None)
            if answer.yes:
                yes()
            else:
                no()
            return answer.yes

        if name not in self._standing:
            self._standing[name] = self._engine.tasks.start(ask())
        return self._standing[name]

    def _withdraw(self, name: str) -> bool:
        task = self._standing.pop(name, None)
        return bool(task and task.cancel())
