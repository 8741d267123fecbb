"""The chat's App: it starts the runtime, opens conversations, and ends both cleanly."""

import asyncio
import gc
import logging
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, overload

from textual.message import Message

from bandstand.app.bridge import Bridge, Feed, Target
from bandstand.app.logs import log_file
from bandstand.app.screens.chat import ChatScreen
from bandstand.app.shell import Shell
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.options import Options
from bandstand.runtime.updates import LEAD, DraftReturned
from bandstand.runtime.view import ConversationView
from bandstand.widgets.drawing.markdown import prepare_markdown
from bandstand.widgets.editor import Editor

if TYPE_CHECKING:
    from bandstand.runtime.conversation import Conversation
    from bandstand.runtime.session.session import Session

T = TypeVar("T")
log = logging.getLogger(__name__)
# Markdown's parser is loaded ahead of need; any sooner, it would compete with a first message on its way.
LOAD_AHEAD_AFTER_SECONDS = 0.5


class ChatApp(Shell, inherit_bindings=False):
    class Updated(Message):
        pass

    def __init__(self, target: Target, *, prompt: str = "", first_command: str = "", home: Home | None = None) -> None:
        super().__init__(home or target.home)
        # As given on the command line, and as open now.
        self.launched = self.target = target
        self.feed = Feed()
        self.bridge = Bridge(lambda: self.post_message(self.Updated()))
        self.chat = ChatScreen(self)
        # Why the chat could not open, to print once the terminal is restored.
        self.failure = ""
        self.cleanups: list[Callable[[], None]] = []
        self._prompt, self._first_command = prompt, first_command

    @property
    def view(self) -> ConversationView:
        return self.feed.view

    def get_default_screen(self) -> ChatScreen:
        return self.chat

    def on_mount(self) -> None:
        opening = self.bridge.open(self.target)
        # The runtime's imports would delay the first frame.
        self.call_after_refresh(self._start, opening)
        with suppress(ValueError, RuntimeError):  # Only the main thread may, and a test's is not always.
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, self.leave, 128 + number)

    def _start(self, opening: Future[Feed]) -> None:
        self.run_worker(self.bridge.serve, "runtime", thread=True)
        self.spawn(self._first_conversation(opening))
        # Much of this import is reading certificates, which leaves the interpreter to the runtime's own imports.
        threading.Thread(target=import_module, args=["aiohttp"], daemon=True).start()

    async def _first_conversation(self, opening: Future[Feed]) -> None:
        try:
            self._adopt(await asyncio.wrap_future(opening))
        except Exception as error:
            self.report(error)
            self.failure = describe_error(error)
            self.exit(return_code=1)
            return
        gc.freeze()
        gc.set_threshold(5000)  # Drawing makes many small objects, and few cycles.
        gc.enable()
        self.chat.opened()
        self.set_timer(LOAD_AHEAD_AFTER_SECONDS, threading.Thread(target=prepare_markdown, daemon=True).start)
        if self._first_command:
            self.chat.submit(self._first_command)
        elif not self.view.status.get("model"):
            self.chat.composer.set_draft(self._prompt or self.chat.composer.text)
            self.chat.submit("/setup")
        elif self._prompt:
            self.chat.send(self._prompt)

    async def open(self, conversation_id: str | None, target: Target | None = None) -> None:
        """Switch to a saved conversation or, with None, a new one that keeps the present choices."""
        if not target:
            options = self.launched.options
            if conversation_id is None and not self.target.llm:
                options = await self.inside(lambda session: session.choices.options)
            elif conversation_id:
                options = Options(max_cost=options.max_cost)
            policy = options.approval_policy if self.target.llm else self.view.status.get("policy")
            target = replace(self.launched, options=replace(options, approval_policy=policy), id=conversation_id)
        feed = await asyncio.wrap_future(self.bridge.open(target))
        self.target = target
        self._adopt(feed)

    def _adopt(self, feed: Feed) -> None:
        self.feed = feed
        self.on_chat_app_updated()
        self.chat.view_agent(feed.view.lead)

    def on_chat_app_updated(self) -> None:
        try:
            self.chat.take(self.feed.drain())
        except Exception as error:
            self.report(error)

    def editor_for(self, key: str | None) -> Editor | None:
        # A key that the focused part has no use for begins a sentence, whose next letters must not act as commands.
        stray = self.screen is self.chat and not isinstance(self.focused, Editor)
        if stray and key not in self.chat.active_bindings:
            self.chat.action_focus_composer()
        return super().editor_for(key)

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Run a dialog or other slow work without holding up the keys. Its errors show in one line."""

        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                self.report(error)

        self.run_worker(guarded(), exit_on_error=False)

    def do(self, action: "Callable[[Conversation], Future[Any]]", unsent: str = "") -> None:
        """Act on the conversation without waiting. If that fails, `unsent` returns to the composer."""

        def finished(future: Future[Any]) -> None:
            if not future.cancelled() and (error := future.exception()):
                self.call_later(self.report, error)
                self.call_later(self.chat.take, [DraftReturned(LEAD, unsent)] if unsent else [])

        self.bridge.do(action).add_done_callback(finished)

    async def ask(self, action: "Callable[[Conversation], Future[T]]") -> T:
        """Act on the conversation, and wait until the view shows the result."""
        result = await asyncio.wrap_future(self.bridge.do(action))
        self.on_chat_app_updated()
        return result

    @overload
    async def inside(self, function: "Callable[[Session], Coroutine[Any, Any, T]]") -> T: ...
    @overload
    async def inside(self, function: "Callable[[Session], T]") -> T: ...
    async def inside(self, function: "Callable[[Session], Any]") -> Any:
        """Run a function of the session on the runtime's loop."""
        return await self.ask(lambda conversation: conversation.call(function))

    def _handle_exception(self, error: Exception) -> None:
        # Textual would print a traceback with every local variable, keys among them.
        log.error("The chat ended unexpectedly", exc_info=error)
        self.faults.append(describe_error(error))
        self.failure = f"The chat ended unexpectedly ({self.faults[-1]}). Details: {short_path(log_file(self.home))}"
        self.leave(1)

    def leave(self, status: int = 0) -> None:
        self.chat.attention.restore()
        self.exit(return_code=status)

    async def on_unmount(self) -> None:
        # Textual waits for its thread workers, so the runtime must be told to end.
        self.chat.closing()
        await asyncio.to_thread(self.bridge.stop)
        list(self.feed.drain())
        for cleanup in self.cleanups:
            with suppress(BandstandError, OSError):
                cleanup()
