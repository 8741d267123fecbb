"""The one object that a front end drives."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from bandstand.runtime import updates as up
from bandstand.runtime.approvals.requests import Answer
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.hooks.base import Hook, ambient_hooks
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.http import shared_connections
from bandstand.runtime.options import Options, PolicyName
from bandstand.runtime.session.context import CompactNow
from bandstand.runtime.session.messages import compose, run_own_command
from bandstand.runtime.session.session import Session
from bandstand.runtime.store.log import ConversationLog, new_conversation_id
from bandstand.runtime.subagents.agent import Agent
from bandstand.runtime.updates import LEAD, State
from bandstand.runtime.view import Total

T = TypeVar("T")


@dataclass(frozen=True)
class TurnResult:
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

    Open it with `async with`. Its plain methods may then be called from any thread, and return futures.
    `attended` says that someone will answer its `Asked` updates; otherwise gated calls are declined.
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
        self._options, self._named, self._attended = options or Options(), id is not None, attended
        self._hooks, self._llm = hooks, llm
        self._listeners: list[Callable[[up.Update], None]] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._own_commands: set[asyncio.Task[Any]] = set()

    def subscribe(self, listener: Callable[[up.Update], None]) -> None:
        """Have every update passed to `listener`, on the conversation's loop. Opening first replays the saved ones."""
        self._listeners.append(listener)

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
            given = self._log, saved, self._options, self.folder, self._tell
            self._session = Session(*given, attended=self._attended, hooks=ambient_hooks.get(), llm=self._llm)
            await self._session.start(self._hooks, stack)
            self._stack, self._sending, self._loop = stack.pop_all(), asyncio.Lock(), asyncio.get_running_loop()
        return self

    async def __aexit__(self, *error: Any) -> None:
        """Stop every agent and process, and finish saving."""
        self._loop = None
        await self._stack.__aexit__(*error)

    async def ask(self, prompt: str) -> TurnResult:
        """Send a message, and wait until the lead and all its children have finished."""
        session, seen = self._session, list[up.Update]()

        def keep(update: up.Update) -> None:
            if isinstance(update, up.Spent | up.MessageAdded):
                seen.append(update)

        self._listeners.append(keep)
        try:
            await asyncio.wrap_future(self.send(prompt))
            await session.team.changed.until(
                lambda: session.turns.idle or not (self._attended or session.team.lead.live)
            )
            await session.team.stop_all("the end of the run")
        except asyncio.CancelledError:
            await session.team.stop_all()
            raise
        finally:
            self._listeners.remove(keep)
        ending = session.team.lead.ending
        assert ending
        return TurnResult(ending.state, ending.answer, ending.reason, *summarise(seen))

    def send(self, text: str, to: str = LEAD) -> Future[None]:
        """Message an agent. While it works the message is queued, and read before its next model call."""

        async def send(session: Session) -> None:
            async with self._sending:  # Attaching files takes time, and messages must keep their order.
                agent = self._agent(to)
                session.turns.send(agent, await compose(session, agent, text, mentions=self._attended))

        return self.call(send)

    def take_back(self, agent: str = LEAD) -> Future[None]:
        """Return the last queued message, as a `DraftReturned` update."""
        return self.call(lambda session: session.turns.take_back(self._agent(agent)))

    def interrupt(self) -> Future[None]:
        """End the lead's turn, or the user's own command. Children go on."""

        def interrupt(session: Session) -> None:
            for task in self._own_commands:
                task.cancel()
            if not self._own_commands:
                session.turns.interrupt()

        return self.call(interrupt)

    def retry(self) -> Future[None]:
        """Continue the lead's turn after a failure, a limit or an interrupt."""
        return self.call(lambda session: session.turns.retry())

    def pause(self, agent: str) -> Future[None]:
        return self.call(lambda session: session.team.pause(self._agent(agent)))

    def resume(self, agent: str) -> Future[None]:
        return self.call(lambda session: session.team.resume(self._agent(agent)))

    def stop(self, agent: str) -> Future[None]:
        return self.call(lambda session: session.team.stop(self._agent(agent)))

    def carry_on(self, agent: str) -> Future[None]:
        """Continue a stopped, cut-off or failed child."""

        def carry_on(session: Session) -> None:
            if not (child := self._agent(agent)).live:
                session.runs.renew_cap(child)
                session.team.carry_on(child)

        return self.call(carry_on)

    def answer(self, request_id: str, answer: Answer) -> Future[None]:
        return self.call(lambda session: session.requests.answer(request_id, answer))

    def set_policy(self, policy: PolicyName) -> Future[None]:
        return self.call(lambda session: session.set_policy(policy))

    def choose(self, **options: Any) -> Future[None]:
        """Change any of `Options` but the policy, such as `model` or `max_cost`. A model applies from the next turn."""
        return self.call(lambda session: session.choose(**options))

    def rename(self, title: str) -> Future[None]:
        return self.call(lambda session: session.team.lead.note(title=one_line(title)))

    def compact(self, focus: str = "") -> Future[None]:
        def compact(session: Session) -> None:
            async def work(agent: Agent) -> str:
                return str(await session.runs.build(agent, [CompactNow(session.team, agent, focus)]).execute())

            session.turns.begin([], work)

        return self.call(compact)

    def run_command(self, command: str) -> Future[None]:
        """Run a shell command as the user. The lead sees its output."""

        def start(session: Session) -> None:
            self._own_commands.add(task := session.background(run_own_command(session, command)))
            task.add_done_callback(self._own_commands.discard)

        return self.call(start)

    def fork(self) -> Future[str]:
        """Copy the conversation as it stands, and return the copy's id."""

        def fork(session: Session) -> str:
            if not self._log.exists:
                raise BandstandError("There is nothing to fork yet.")
            self._log.copy_to(copy := new_conversation_id())
            return copy

        return self.call(fork)

    def call(self, function: Callable[[Session], Awaitable[T] | T]) -> Future[T]:
        """Run a function on the conversation's loop. `Session` is internal, and may change between releases."""
        if not self._loop:
            closed = Future[T]()
            closed.set_exception(BandstandError("The conversation is not open."))
            return closed

        async def run() -> T:
            value = function(self._session)
            return await value if inspect.isawaitable(value) else value

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def _agent(self, key: str) -> Agent:
        agents = self._session.team.agents
        if agent := agents.get(key) or next((each for each in agents.values() if each.name == key), None):
            return agent
        raise BandstandError(f'There is no agent "{key}" in this conversation.')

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
