"""Messages, interrupts and answers."""

import asyncio
from functools import partial
from typing import Any

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.turns import AnswerRequest, Compact, Interrupt, Retry, RunCommand, Send, TakeBack
from bandstand.runtime.api.updates import USER
from bandstand.runtime.engine.composing import Composing
from bandstand.runtime.engine.own_commands import run_own_command
from bandstand.runtime.engine.runs import Runs
from bandstand.runtime.engine.turns import Turns
from bandstand.runtime.features.feature import Services


class TurnHandlers:
    """Passes what the user says to the agent, the turn or the request that it is meant for."""

    def __init__(self, services: Services, turns: Turns, runs: Runs, composing: Composing) -> None:
        self._team, self._requests, self._tasks = services.team, services.requests, services.tasks
        self._turns, self._runs, self._composing = turns, runs, composing
        self._sending = asyncio.Lock()
        self._own_commands: set[asyncio.Task[Any]] = set()

    @handles
    async def send(self, command: Send) -> None:
        async with self._sending:  # Attaching files takes time, and messages must keep their order.
            agent = self._team.find(command.to)
            message = await self._composing.message(agent, command.text)
            if agent.parent:
                self._team.directed(agent, USER, "messaged", command.text)
            self._turns.send(agent, message)

    @handles
    def take_back(self, command: TakeBack) -> None:
        self._turns.take_back(self._team.find(command.agent))

    @handles
    def interrupt(self, command: Interrupt) -> None:
        for task in self._own_commands:
            task.cancel()
        if not self._own_commands:
            self._turns.interrupt()

    @handles
    def retry(self, command: Retry) -> None:
        self._turns.retry()

    @handles
    def compact(self, command: Compact) -> None:
        self._turns.begin([], partial(self._runs.compact, focus=command.focus))

    @handles
    def run_command(self, command: RunCommand) -> None:
        task = self._tasks.start(run_own_command(self._team, command.command))
        self._own_commands.add(task)
        task.add_done_callback(self._own_commands.discard)

    @handles
    def answer(self, command: AnswerRequest) -> None:
        self._requests.answer(command.request_id, command.answer)
