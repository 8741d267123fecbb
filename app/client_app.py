"""An app that speaks to the runtime: it sends commands, and folds the news into a view."""

import asyncio
import threading
from collections import deque
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, cast

from textual.message import Message
from textual.worker import WorkType

from bandstand.app.base_app import BaseApp
from bandstand.runtime.api.client import Client, News, Parted
from bandstand.runtime.api.command import Command, Reply
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.updates import LEAD, DraftReturned
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.base.home import Home


class ClientApp(BaseApp, inherit_bindings=False):
    """All that it knows of the runtime is the `Client`, which gives and takes only data."""

    class NewsArrived(Message):
        """Posted from the client's thread when `unread` has grown."""

    def __init__(self, client: Client, home: Home) -> None:
        super().__init__(home)
        self.client = client
        self.view = ConversationView()
        # The runtime's last news, once it has come.
        self.parted: Parted | None = None
        self.unread: deque[News] = deque()
        self._not_yet_started: set[Coroutine[Any, Any, object]] = set()
        client.listen(self._receive)

    def start_client(self) -> None:
        def serve() -> None:
            try:
                self.client.serve()
            except Exception as error:
                self.call_later(self.give_up, error)

        # It is no worker of Textual's, which would wait for it: after a detach it outlives the app.
        threading.Thread(target=serve, name="runtime", daemon=True).start()

    def give_up(self, error: Exception) -> None:
        """End the app, after a fault that leaves it without a screen or without a runtime."""
        raise NotImplementedError

    async def stop_client(self) -> None:
        """Call it on unmounting."""
        await asyncio.to_thread(self.client.stop)
        for work in self._not_yet_started:  # Python would log a warning for each.
            work.close()
        list(self._read_news())  # The view must hold the last updates, which the farewell reports.

    def show_news(self, news: Sequence[News]) -> None:
        """Called once the news has been applied to the view, for a subclass to draw it."""

    def do(self, command: Command[Any], unsent: str = "") -> None:
        """Send a command without waiting. If it fails, `unsent` returns to the composer."""

        def finished(future: Future[Any]) -> None:
            if not future.cancelled() and (error := future.exception()):
                self.call_later(self.report, error)
                self.call_later(self.show_news, [DraftReturned(LEAD, unsent)] if unsent else [])

        self.client.send(command).add_done_callback(finished)

    async def request(self, command: Command[Reply]) -> Reply:
        """Send a command, and wait until the view shows its result."""
        return await self.reply_to(self.client.send(command))

    async def reply_to(self, sent: Future[Reply]) -> Reply:
        reply = await asyncio.wrap_future(sent)
        self.on_client_app_news_arrived()
        return reply

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Run a dialog or other slow work without holding up the keys. Its errors show in one line."""

        async def guarded() -> None:
            self._not_yet_started.remove(work)
            try:
                await work
            except Exception as error:
                self.report(error)

        self._not_yet_started.add(work)
        self.run_worker(cast("WorkType[None]", guarded), exit_on_error=False)

    def on_client_app_news_arrived(self) -> None:
        try:
            if news := list(self._read_news()):
                self.show_news(news)
        except Exception as error:
            self.report(error)

    def _receive(self, batch: Sequence[News]) -> None:
        self.unread.extend(batch)
        self.post_message(self.NewsArrived())

    def _read_news(self) -> Iterator[News]:
        for _ in range(len(self.unread)):
            news = self.unread.popleft()
            if isinstance(news, Snapshot):
                self.view = news.into_view()
            elif isinstance(news, Parted):
                self.parted = news
            else:
                try:
                    self.view.apply(news)
                except Exception as error:  # The updates after it must still be shown.
                    self.report(error)
            yield news
