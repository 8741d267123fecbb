"""Driving a real Conversation from a test."""

import asyncio
import time

import psutil

from bandstand.runtime import Answer, Conversation
from bandstand.runtime.api.updates import LEAD
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.features.mcp.feature import Mcp


async def until(condition, seconds=60, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(pause)
    return value


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def pid_in(path):
    """The process id that a command wrote to a file, once it is all there."""
    return path.exists() and path.read_text().endswith("\n") and int(path.read_text())


class Driven(Conversation):
    """A conversation together with what a front end would see of it."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.view, self.updates = ConversationView(), []
        self.subscribe(self.view.apply)
        self.subscribe(self.updates.append)

    @property
    def engine(self):
        return self._engine

    @property
    def mcp(self):
        return self._engine.feature(Mcp)

    def child(self, name):
        return next((agent for agent in self.view.agents.values() if agent.name == name and agent.id != LEAD), None)

    def state(self, name):
        return (child := self.child(name)) and child.state

    def of(self, kind):
        return [update for update in self.updates if isinstance(update, kind)]

    def notices(self, agent=LEAD):
        return "\n".join(entry.text for entry in self.view.agents[agent].entries if entry.kind == "notice")

    async def do(self, future):
        return await asyncio.wrap_future(future)

    async def say(self, text, to=LEAD):
        await self.do(self.send(text, to))

    async def reaches(self, name, state):
        await until(lambda: self.state(name) == state)
        return self.child(name)

    async def asked(self):
        return await until(lambda: next(iter(self.view.requests.values()), None))

    async def reply(self, yes=True, **more):
        request = await self.asked()
        self.answer(request.id, Answer(yes, **more))
        await until(lambda: request.id not in self.view.requests)
        return request

    async def idle(self):
        await until(lambda: self.engine.turns.idle)

    async def lead_idle(self):
        await until(lambda: self.view.lead.state.ended)
