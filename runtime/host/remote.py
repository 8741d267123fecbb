"""A client whose runtime lives in another process."""

import itertools
import logging
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from bandstand.runtime.api.client import Client, News, Parted
from bandstand.runtime.api.command import Command, Reply
from bandstand.runtime.api.commands.live import Detach, LiveConversation, Quit
from bandstand.runtime.api.updates import LEAD
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.host import sockets

log = logging.getLogger(__name__)
# How long the other process may take to let a screen in, and to stop.
PATIENCE_SECONDS = 15


class AttachedElsewhereError(BandstandError):
    """Another terminal has the conversation, and taking it over was not asked for."""


class NoLongerLiveError(BandstandError):
    """The conversation ended between being found and being attached to."""


class SocketClient(Client):
    """Speaks to a `Door`. One thread reads and another writes, so the screen never waits for the other process."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._listener: Callable[[Sequence[News]], None] = lambda news: None
        self._numbers = itertools.count(1)
        self._waiting: dict[int, tuple[Command[Any], Future[Any]]] = {}
        self._outgoing: SimpleQueue[tuple[int, Command[Any]] | None] = SimpleQueue()
        self._serving, self._parted = threading.Event(), threading.Event()

    @classmethod
    def attach(cls, live: LiveConversation, *, take_over: bool = False) -> Self:
        """Become the conversation's one screen."""
        live.require_attachable()
        connection = None
        try:
            connection = sockets.connect(Path(live.socket), PATIENCE_SECONDS)
            sockets.read_line(connection)
            connection.sendall(sockets.line_of({"do": "attach", "conversationId": live.id, "takeOver": take_over}))
            refusal = sockets.read_line(connection).get("refused", "ended")
        except TimeoutError:
            refusal = "silent"
        except OSError:
            refusal = "ended"
        if connection and not refusal:
            connection.settimeout(None)
            return cls(connection)
        if connection:
            connection.close()
        raise _refused(live.id, refusal)

    def listen(self, listener: Callable[[Sequence[News]], None]) -> None:
        self._listener = listener

    def send(self, command: Command[Reply]) -> Future[Reply]:
        reply: Future[Reply] = Future()
        number = next(self._numbers)
        self._waiting[number] = command, reply
        self._outgoing.put((number, command))
        if self._parted.is_set():
            reply.cancel()
        return reply

    def serve(self) -> None:
        self._serving.set()
        threading.Thread(target=self._write, name="bandstand-commands", daemon=True).start()
        try:
            with suppress(OSError):
                self._read()
            if not self._parted.is_set():
                self._listener([Parted(LEAD, "lost")])
        finally:
            self._parted.set()
            self._outgoing.put(None)
            self._connection.close()
            for _, reply in list(self._waiting.values()):
                reply.cancel()

    def stop(self) -> None:
        self.send(Quit())
        if self._serving.is_set():
            self._parted.wait(PATIENCE_SECONDS)

    def shut_down(self) -> None:
        """Only this screen is ending, so to the work it is as if the terminal had closed."""
        self.send(Detach(hung_up=True))

    def _write(self) -> None:
        from bandstand.runtime.api import wire

        while item := self._outgoing.get():
            number, command = item
            try:
                self._connection.sendall(b"%d %b\n" % (number, wire.encode_command(command).encode()))
            except OSError:
                return

    def _read(self) -> None:
        """Returns once the last news has come, or the other process has gone."""
        from bandstand.runtime.api import wire

        pieces: list[bytes] = []
        while not self._parted.is_set() and (data := self._connection.recv(1 << 20)):
            pieces.append(data)
            if b"\n" not in data:
                continue
            *lines, rest = b"".join(pieces).split(b"\n")
            pieces = [rest]
            batch: list[News] = []
            for line in lines:
                label, _, text = line.decode(errors="replace").partition(" ")
                if label.isdecimal() and (sent := self._waiting.pop(int(label), None)):
                    self._pass_on(batch)
                    batch = []
                    command, reply = sent
                    _settle(reply, partial(wire.decode_reply, command, text))
                    continue
                try:
                    batch.append(wire.decode_news(text))
                except BandstandError:
                    log.exception("Some news could not be read")
            self._pass_on(batch)

    def _pass_on(self, batch: list[News]) -> None:
        if batch:
            self._listener(batch)
        if any(isinstance(news, Parted) for news in batch):
            self._parted.set()


def _settle(reply: Future[Any], outcome: Callable[[], object]) -> None:
    if reply.set_running_or_notify_cancel():
        try:
            reply.set_result(outcome())
        except Exception as error:
            reply.set_exception(error)


def _refused(conversation_id: str, refusal: object) -> BandstandError:
    if refusal == "taken":
        return AttachedElsewhereError(f'"{conversation_id}" is open in another terminal.')
    if refusal == "agent":
        return BandstandError("What Bandstand or its agents started cannot attach: use a terminal of your own.")
    if refusal == "silent":
        return BandstandError(f'The process of "{conversation_id}" does not answer. `bandstand stop` ends it.')
    return NoLongerLiveError(f'"{conversation_id}" has just ended.')
