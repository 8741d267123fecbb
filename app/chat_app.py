"""The chat's App: it starts the runtime, opens conversations, and ends both cleanly."""

import asyncio
import gc
import logging
import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

from textual.worker import WorkerFailed

from bandstand.app.collector import resume_collections
from bandstand.app.command_list import find_command
from bandstand.app.logs import log_file
from bandstand.app.opening import Opening
from bandstand.app.screens.chat import ChatOwner, ChatScreen
from bandstand.app.screens.find import FindField
from bandstand.runtime.api.client import Client, News, Open, Target
from bandstand.runtime.api.commands.live import AwaitCopyChoice, Detach, Quit
from bandstand.runtime.api.options import Options
from bandstand.runtime.api.updates import LEAD, DraftReturned
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import describe_error
from bandstand.widgets.agent_list import AgentList
from bandstand.widgets.card import Card
from bandstand.widgets.composer import Composer
from bandstand.widgets.drawing.markdown import prepare_markdown
from bandstand.widgets.editor import Editor
from bandstand.widgets.transcript import Transcript

log = logging.getLogger(__name__)
# The Markdown parser is loaded in the background after this delay, so that it does not slow the first message.
LOAD_AHEAD_AFTER_SECONDS = 0.5


class ChatApp(ChatOwner, inherit_bindings=False):
    """What a slash command is given. `Application` adds the commands themselves."""

    KEY_OWNERS = (ChatScreen, Composer, AgentList, Card, Transcript, FindField, Editor)

    def __init__(
        self, client: Client, target: Target, *, prompt: str = "", first_command: str = "", home: Home | None = None
    ) -> None:
        super().__init__(client, home or target.home)
        # `launched` stays as the command line gave it, while `target` follows the open conversation.
        self.launched = target
        self.target = target
        self.chat = ChatScreen(self)
        # Why the chat could not open, to print once the terminal is restored.
        self.failure = ""
        # What this terminal opens next, in a new process, once this screen has closed.
        self.onward: Opening | None = None
        self._exit_status: int | None = None
        self._has_left = False
        # The command that the prompt was probably a slip for.
        self.meant = ""
        self._prompt = prompt
        self._first_command = first_command
        self._has_drawn = False

    def get_default_screen(self) -> ChatScreen:
        return self.chat

    def on_mount(self) -> None:
        opening = self.client.send(Open(self.target))
        # The runtime starts after the first frame, which its imports would otherwise delay.
        self.call_after_refresh(self._start, opening)
        loop = asyncio.get_running_loop()
        # Only the main thread may handle signals, and a test may run the app on another.
        with suppress(ValueError, RuntimeError):
            # This has signals wake the loop. SIGHUP is not the loop's, which would restore its default on closing.
            loop.add_signal_handler(signal.SIGTERM, lambda: None)
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, partial(self._on_signal, loop))

    def _on_signal(self, loop: asyncio.AbstractEventLoop, number: int, frame: object) -> None:
        """Tell the runtime without the event loop, which stands still while the user's editor is open."""
        self.chat.left_at = min(self.chat.left_at, time.time())
        if number == signal.SIGTERM:
            self.client.shut_down()
        else:
            self.client.send(Detach(hung_up=True) if number == signal.SIGHUP else Quit())
        if self._exit_status is None:
            self._exit_status = 128 + number
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self.leave, 128 + number)

    def action_terminal_closed(self) -> None:
        self._on_signal(asyncio.get_running_loop(), signal.SIGHUP, None)

    def _start(self, opening: Future[None]) -> None:
        self._has_drawn = True
        self.start_client()
        self.spawn(self._first_conversation(opening))

    async def _first_conversation(self, opening: Future[None]) -> None:
        try:
            await self.reply_to(opening)
        except Exception as error:
            self.report(error)
            self.failure = describe_error(error)
            self.exit(return_code=1)
            return
        gc.freeze()  # What exists by the end of launch need never be scanned.
        resume_collections()
        self.chat.opened()
        self.set_timer(LOAD_AHEAD_AFTER_SECONDS, threading.Thread(target=prepare_markdown, daemon=True).start)
        if self._first_command:
            self.run_typed(self._first_command)
        elif self.meant:
            self.chat.composer.set_draft(self._prompt)
            self.notify(
                f"Did you mean: {self.meant}? Nothing was sent; Enter sends the word.", severity="warning", timeout=60
            )
        elif not self.view.status.model:
            self.chat.composer.set_draft(self._prompt or self.chat.composer.text)
            self.run_typed("/setup")
        elif self._prompt:
            await self._send_prompt()

    async def _send_prompt(self) -> None:
        prompt = self._prompt
        first, *rest = prompt.split(maxsplit=1) or [""]
        command = find_command(first[1:]) if prompt.startswith("/") else None
        if not await self.request(AwaitCopyChoice(prompt)):
            self.show_news([DraftReturned(LEAD, prompt)])
        elif command and (command.arguments or not rest):  # `/new route` is a task, since `/new` takes no words.
            self.run_typed(prompt)
        else:
            self.chat.send(prompt)

    async def open(self, conversation_id: str | None) -> None:
        await self.switch_to(await self.target_for(conversation_id))

    async def target_for(self, conversation_id: str | None) -> Target:
        """A saved conversation or, with None, a new one that keeps the present choices."""
        from bandstand.runtime.api.commands.choices import GetOptions
        from bandstand.runtime.features.workflows.commands import WithoutWorkflow

        options = self.launched.options
        if conversation_id is None and not self.target.is_tour:
            options = await self.request(GetOptions())
        elif conversation_id:
            options = Options(max_cost=options.max_cost)
        policy = options.approval_policy if self.target.is_tour else self.view.status.policy
        options = replace(options, approval_policy=policy)
        if self.view.status.conversation:
            options = await self.request(WithoutWorkflow(options))
        return replace(self.launched, options=options, id=conversation_id)

    async def switch_to(self, target: Target) -> None:
        await self.request(Open(target))
        self.target = target
        self.chat.view_agent(self.view.lead)  # This redraws the header, which depends on the target.

    def show_news(self, news: Sequence[News]) -> None:
        self.chat.take(news)
        if self.parted and not self._has_left:
            if self.parted.how == "lost":
                self.failure = "The conversation's process has ended unexpectedly. What it had saved is kept."
            self.leave(1 if self.failure else 0)

    def editor_for(self, key: str | None) -> Editor | None:
        # An unbound key means that the user has begun a message. The focus moves to the composer, so that the
        # letters that follow do not trigger the focused widget's bindings.
        stray = self.screen is self.chat and not isinstance(self.focused, Editor)
        if stray and key not in self.chat.active_bindings:
            self.chat.action_focus_composer()
        return super().editor_for(key)

    def _handle_exception(self, error: Exception) -> None:
        """Textual brings faults in layout, timers and workers here. It would end the app, and the agents with it."""
        if self._has_drawn:
            self.report(error.error if isinstance(error, WorkerFailed) else error)
        else:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        # Textual would print a traceback with every local variable, keys among them.
        log.error("The chat ended unexpectedly", exc_info=error)
        self.faults.append(describe_error(error))
        self.failure = f"The chat ended unexpectedly ({self.faults[-1]}). Details: {short_path(log_file(self.home))}"
        self.client.shut_down()
        self.leave(1)

    def leave(self, status: int = 0) -> None:
        """Close the screen. The first reason for leaving gives the exit status."""
        if not self._has_left:
            self._has_left = True
            self.chat.attention.restore()
            self.exit(return_code=self._exit_status or status)

    async def on_unmount(self) -> None:
        self.chat.closing()
        await self.stop_client()
