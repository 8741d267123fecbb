"""Joins the screen to the runtime, whose loop lives on another thread."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from bandstand.runtime.base.home import Home
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.options import Options
from bandstand.runtime.updates import DraftReturned, Update
from bandstand.runtime.view import ConversationView

if TYPE_CHECKING:
    from bandstand.runtime.conversation import Conversation
    from bandstand.runtime.llm.base import BaseLLM

T = TypeVar("T")
BATCHES_A_SECOND = 20


@dataclass(frozen=True)
class Target:
    """Which conversation to open, and how."""

    home: Home
    folder: Path
    options: Options = field(default_factory=Options)
    id: str | None = None
    # The tour's scripted model.
    llm: "BaseLLM | None" = None


@dataclass
class Feed:
    """One conversation's updates on their way to the screen."""

    view: ConversationView = field(default_factory=ConversationView)
    pending: deque[Update] = field(default_factory=deque)

    def drain(self) -> Iterator[Update]:
        for _ in range(len(self.pending)):
            self.view.apply(update := self.pending.popleft())
            yield update


class Bridge:
    def __init__(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        self._loop = asyncio.new_event_loop()
        self._conversation: Conversation | None = None
        self._switching, self._stop = asyncio.Lock(), asyncio.Event()
        self._woken_at, self._wake_due = 0.0, False
        self._serving, self._ended = threading.Event(), threading.Event()

    def serve(self) -> None:
        """The runtime's thread. It returns after `stop`, with every agent and process ended."""
        self._serving.set()
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        finally:
            self._ended.set()

    async def _serve(self) -> None:
        await self._stop.wait()
        async with self._switching:
            if self._conversation:
                await self._conversation.__aexit__(None, None, None)

    def stop(self, seconds: float = 15) -> None:
        if not self._ended.is_set():
            self._loop.call_soon_threadsafe(self._stop.set)
            if self._serving.is_set():
                self._ended.wait(seconds)

    def open(self, target: Target) -> Future[Feed]:
        """Open a conversation, and only then close the one before, so that a failure loses nothing."""

        async def switch() -> Feed:
            async with self._switching:
                from bandstand.runtime.conversation import Conversation

                feed, opened = Feed(), False

                def listen(update: Update) -> None:
                    if opened or isinstance(update, DraftReturned):
                        feed.pending.append(update)
                        self._wake_soon()
                    else:  # The saved part is folded here, away from the keyboard's thread.
                        feed.view.apply(update)

                conversation = Conversation(
                    target.options, id=target.id, folder=target.folder, home=target.home, attended=True, llm=target.llm
                )
                conversation.subscribe(listen)
                await conversation.__aenter__()
                opened, before, self._conversation = True, self._conversation, conversation
                if before:
                    await before.__aexit__(None, None, None)
                return feed

        return asyncio.run_coroutine_threadsafe(switch(), self._loop)

    def do(self, action: "Callable[[Conversation], Future[T]]") -> Future[T]:
        """Act on the open conversation. Actions keep their order, and wait while one is being opened."""

        async def act() -> T:
            async with self._switching:
                if not self._conversation:
                    raise BandstandError("No conversation is open.")
                future = action(self._conversation)
            return await asyncio.wrap_future(future)

        return asyncio.run_coroutine_threadsafe(act(), self._loop)

    def _wake_soon(self) -> None:
        if not self._wake_due:
            self._wake_due = True
            self._loop.call_at(self._woken_at + 1 / BATCHES_A_SECOND, self._wake_now)

    def _wake_now(self) -> None:
        self._wake_due, self._woken_at = False, self._loop.time()
        self._wake()
