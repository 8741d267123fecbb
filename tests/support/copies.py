"""Driving a lead and subagents with private copies, one order at a time."""

from collections import defaultdict, deque

from bandstand.runtime.api.commands.review import Pick, ReadReview
from support.script import WAIT, call, spawn


def put(path, content):
    return call("write_file", path=path, content=content)


def edit(path, old, new):
    return call("edit_file", path=path, old=old, new=new)


def merge(name, **more):
    return call("merge_subagent", agentId=name, **more)


def isolated(name, **more):
    return spawn(name, isolation="worktree", **more)


def pick(file, hunks=None):
    return Pick(file.path, file.then, file.now, hunks)


class Crew:
    """Each agent makes the calls that are queued for it, and answers "done" when there are none."""

    def __init__(self, start, server, project):
        self._start, self._project = start, project
        self.queued, self.requests = defaultdict(deque), defaultdict(list)
        self.chat = None
        server.respond = self._respond

    def _respond(self, request):
        name = request.task.split("\n")[0] if request.is_child else "lead"
        self.requests[name].append(request)
        reply = self.queued[name].popleft() if self.queued[name] else "done"
        return reply(request) if callable(reply) else reply

    async def open(self, **options):
        self.chat = await self._start(**{"approval_policy": "high-risk"} | options)
        return self.chat

    async def quit(self):
        await self.chat.__aexit__(None, None, None)

    def queue(self, name, *replies):
        self.queued[name].extend(replies)

    async def lead(self, *replies):
        """Has the lead do this in one turn, and returns the result of its last call."""
        self.queue("lead", *replies)
        await (self.chat or await self.open()).say("go")
        await self.chat.idle()
        return self.results("lead")[-1] if replies else None

    async def child(self, name, *replies):
        """Has a new child do this in a private copy, and returns the results of its calls."""
        self.queue(name, *replies)
        await self.lead(isolated(name), WAIT)
        return self.results(name)

    def results(self, name):
        return [message["content"] for message in self.agent(name).history.messages if message["role"] == "tool"]

    def heard(self, name):
        return "\n".join(each["content"] for each in self.agent(name).history.messages if each["role"] == "user")

    def agent(self, name):
        return self.chat.engine.team.find(name)

    def record(self, name):
        return self.agent(name).facts.copy

    def folder(self, name):
        return self.agent(name).copy.workspace.root

    async def do(self, command):
        return await self.chat.do(self.chat.request(command))

    async def files(self, name):
        return {file.path: file for file in (await self.do(ReadReview(name))).files}

    def text(self, path):
        return (self._project / path).read_text()
