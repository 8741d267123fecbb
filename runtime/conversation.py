"""The Python face of a conversation's commands."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.client import News
from bandstand.runtime.api.command import Command, Reply
from bandstand.runtime.api.commands import approvals, changes, choices, conversations, team, turns
from bandstand.runtime.api.commands.turns import Answer
from bandstand.runtime.api.options import Options, PolicyName
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.updates import LEAD, State
from bandstand.runtime.api.view import Total
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.engine.engine import Engine
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.features.mcp import commands as mcp
from bandstand.runtime.hooks.base import Hook, ambient_hooks
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.http import shared_connections
from bandstand.runtime.store.log import ConversationLog, new_conversation_id
from bandstand.runtime.team.presence import Presence

T = TypeVar("T")


@frozen
class TurnResult:
    """How a turn ended."""

    state: State
    # The answer, or what had been written when the turn ended early.
    answer: str
    error: str
    # The turn's spend, children included.
    total: Total
    tool_calls: list[dict[str, str]]

    @property
    def ok(self) -> bool:
        return self.state is State.DONE


class Conversation:
    """A tree of agents with one budget, one queue of approvals and one log.

    Open it with `async with`. Its plain methods may then be called from any thread, and return futures. Each sends
    the command of its name, whose docstring says more. `attended` says that someone will answer its `Asked` updates;
    otherwise gated calls are declined.
    """

    def __init__(
        self,
        options: Options | None = None,
        *,
        id: str | None = None,
        folder: str | Path = ".",
        home: Home | None = None,
        attended: bool = False,
        hooks: Sequence[Hook] = (),
        llm: BaseLLM | None = None,
    ) -> None:
        self.id = new_conversation_id() if id is None else id
        self.folder = Path(folder).resolve()
        self._log = ConversationLog(home or Home.find(), self.id, self.folder)
        self._options = options or Options()
        self._named = id is not None
        self.presence = Presence.of(attended=attended)
        self._hooks, self._llm = hooks, llm
        self._listeners: list[Callable[[up.Update], None]] = []
        self._loop: asyncio.AbstractEventLoop | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.callback(self._log.close)
            if self._named:
                try:
                    self._log.lock()
                except OSError as error:
                    raise StoreError(f"Cannot open {error.filename}: {error.strerror}.") from error
            saved = await THREADS.run(lambda: list(self._log.read()))
            await stack.enter_async_context(shared_connections())
            self._engine = Engine(
                self._log,
                saved,
                options=self._options,
                folder=self.folder,
                listener=self._tell,
                presence=self.presence,
                llm=self._llm,
            )
            await self._engine.start(ambient_hooks.get(), self._hooks, stack)
            self._stack, self._loop = stack.pop_all(), asyncio.get_running_loop()
        return self

    async def __aexit__(self, *error: Any) -> None:
        """Stop every agent and process, and finish saving."""
        self._loop = None
        await self._stack.__aexit__(*error)

    def subscribe(self, listener: Callable[[up.Update], None]) -> None:
        """Have every update passed to `listener`, on the conversation's loop. Opening first replays the saved ones."""
        self._listeners.append(listener)

    def join(self, listener: Callable[[News], None]) -> Future[None]:
        """Have `listener` passed a `Snapshot` of the open conversation, and then every later update."""

        def join(engine: Engine) -> None:
            listener(Snapshot.of(engine.journal.view))
            self.subscribe(listener)

        return self.call(join)

    def leave(self, listener: Callable[[up.Update], None]) -> Future[None]:
        """End what `subscribe` or `join` began."""

        def leave(engine: Engine) -> None:
            self._listeners = [each for each in self._listeners if each != listener]

        return self.call(leave)

    def request(self, command: Command[Reply]) -> Future[Reply]:
        """Send a command that concerns this conversation. Those that need none, such as `SaveKey`, are a host's."""
        return self.call(lambda engine: engine.handle(command))

    async def ask(self, prompt: str) -> TurnResult:
        """Send a message, and wait until the lead and all its children have finished."""
        engine, seen = self._engine, list[up.Update]()

        def keep(update: up.Update) -> None:
            if isinstance(update, up.Spent | up.MessageAdded):
                seen.append(update)

        def is_over() -> bool:
            return engine.turns.idle or not (self.presence.children_outlive_turn or engine.team.lead.live)

        self._listeners.append(keep)
        try:
            await asyncio.wrap_future(self.send(prompt))
            await engine.team.changed.until(is_over)
            await engine.team.stop_all("the end of the run")
        except asyncio.CancelledError:
            await engine.team.stop_all()
            raise
        finally:
            self._listeners.remove(keep)
        ending = engine.team.lead.ending
        assert ending
        return TurnResult(ending.state, ending.answer, ending.reason, *summarise(seen))

    def send(self, text: str, to: str = LEAD) -> Future[None]:
        return self.request(turns.Send(text, to))

    def take_back(self, agent: str = LEAD) -> Future[None]:
        return self.request(turns.TakeBack(agent))

    def interrupt(self) -> Future[None]:
        return self.request(turns.Interrupt())

    def retry(self) -> Future[None]:
        return self.request(turns.Retry())

    def compact(self, focus: str = "") -> Future[None]:
        return self.request(turns.Compact(focus))

    def run_command(self, command: str) -> Future[None]:
        return self.request(turns.RunCommand(command))

    def answer(self, request_id: str, answer: Answer) -> Future[None]:
        return self.request(turns.AnswerRequest(request_id, answer))

    def pause(self, agent: str) -> Future[None]:
        return self.request(team.Pause(agent))

    def resume(self, agent: str) -> Future[None]:
        return self.request(team.Resume(agent))

    def stop(self, agent: str) -> Future[None]:
        return self.request(team.Stop(agent))

    def carry_on(self, agent: str) -> Future[None]:
        return self.request(team.CarryOn(agent))

    def list_jobs(self) -> Future[list[team.JobInfo]]:
        return self.request(team.ListJobs())

    def stop_job(self, id: str) -> Future[None]:
        return self.request(team.StopJob(id))

    def set_policy(self, policy: PolicyName) -> Future[None]:
        return self.request(approvals.SetPolicy(policy))

    def list_rules(self) -> Future[list[approvals.RuleInfo]]:
        return self.request(approvals.ListRules())

    def revoke_rule(self, rule: approvals.RuleInfo) -> Future[None]:
        return self.request(approvals.RevokeRule(rule))

    def choose(self, **options: Any) -> Future[None]:
        return self.request(choices.Choose(options))

    def report_context(self, agent: str = LEAD) -> Future[choices.ContextReport]:
        return self.request(choices.ReportContext(agent))

    def list_turns(self) -> Future[list[changes.TurnInfo]]:
        return self.request(changes.ListTurns())

    def diff(self) -> Future[changes.Changes]:
        return self.request(changes.Diff())

    def preview_undo(self, turn: str = "") -> Future[changes.Changes]:
        return self.request(changes.PreviewUndo(turn))

    def undo(
        self, turn: str = "", *, files: list[changes.ChangedFile] | None = None, conversation: bool = True
    ) -> Future[None]:
        return self.request(changes.Undo(turn, files, conversation))

    def redo(self, *, files: list[changes.ChangedFile] | None = None) -> Future[None]:
        return self.request(changes.Redo(files))

    def list_mcp_servers(self) -> Future[list[mcp.McpServerInfo]]:
        return self.request(mcp.ListMcpServers())

    def restart_mcp_server(self, name: str) -> Future[None]:
        return self.request(mcp.RestartMcpServer(name))

    def disable_mcp_server(self, name: str) -> Future[None]:
        return self.request(mcp.DisableMcpServer(name))

    def rename(self, title: str) -> Future[None]:
        return self.request(conversations.Rename(title))

    def fork(self) -> Future[str]:
        return self.request(conversations.Fork())

    def call(self, function: Callable[[Engine], Awaitable[T] | T]) -> Future[T]:
        """Run a function on the conversation's loop. `Engine` is internal, and may change between releases."""
        if not self._loop:
            closed = Future[T]()
            closed.set_exception(BandstandError("The conversation is not open."))
            return closed

        async def run() -> T:
            value = function(self._engine)
            return await value if inspect.isawaitable(value) else value

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def _tell(self, update: up.Update) -> None:
        for listener in self._listeners:
            try:
                listener(update)
            except Exception:
                logging.getLogger(__name__).exception("A listener failed")


def summarise(updates: Sequence[up.Update]) -> tuple[Total, list[dict[str, str]]]:
    """The whole tree's spend, and the lead's tool calls."""
    messages = [update.message for update in updates if isinstance(update, up.MessageAdded) and update.agent == LEAD]
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    made = [
        {"id": call["id"], "name": call["function"]["name"], "arguments": call["function"]["arguments"]}
        for call in calls
    ]
    return Total.of(update for update in updates if isinstance(update, up.Spent)), made
