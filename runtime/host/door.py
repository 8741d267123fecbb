"""The runtime's socket, through which other terminals list, stop and attach to its conversation."""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from bandstand.runtime.api import wire
from bandstand.runtime.api.client import News, Parted
from bandstand.runtime.api.command import Command, Reply
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.updates import DraftReturned
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.host import sockets
from bandstand.runtime.host.agents_out import was_started_by_bandstand
from bandstand.runtime.host.seat import Seat

# A caller that says nothing for this long is hung up on.
SILENCE_SECONDS = 10.0
# This holds the longest message, even if each of its characters needs two escapes.
LONGEST_LINE = 32 << 20
# A screen that leaves more than this unread, as a suspended one does, gets no more news until it has caught up.
MOST_UNREAD_BYTES = 4 << 20
# How long a screen that has been let go is given to read its last news.
PARTING_SECONDS = 2.0


class Indoors(Protocol):
    """What the door needs of the host."""

    def greeting(self) -> dict[str, Any]: ...
    def snapshot(self) -> Snapshot: ...
    def look_at_others(self) -> None: ...
    def stop_from_elsewhere(self) -> None: ...
    async def attach(self, seat: Seat, conversation_id: object, *, take_over: bool) -> str: ...
    async def lose(self, seat: Seat) -> None: ...
    async def handle(self, command: Command[Reply], seat: Seat) -> Reply: ...


class Door:
    """Listens, and serves each caller apart, so that none can hold up the work or another caller."""

    def __init__(self, home: Home, host: Indoors) -> None:
        self._home, self._host = home, host
        self.path: Path | None = None
        # Why it cannot listen; empty if it can.
        self.problem = ""
        self._server: asyncio.Server | None = None
        self._callers = Tasks()
        self._screens: set[_Screen] = set()

    async def open(self) -> None:
        if self._server:
            return
        sockets.release()  # It is read now, since an upgrade may replace what is installed while this runs.
        path = sockets.new_socket_path(self._home)
        listener = socket.socket(socket.AF_UNIX)
        try:
            make_private_folder(path.parent)
            path.parent.chmod(0o700)
            with sockets.short_address(path) as address:
                listener.bind(address)
            path.chmod(0o600)
        except OSError as error:
            listener.close()
            self.problem = f"no socket can be made in {short_path(path.parent)} ({error.strerror or error})"
            return
        self.path, self.problem = path, ""
        self._server = await asyncio.start_unix_server(self._answer, sock=listener, limit=LONGEST_LINE)

    async def close(self) -> None:
        if self._server and self.path:
            self._server.close()
            with suppress(OSError):
                self.path.unlink()
        await asyncio.gather(*(screen.close() for screen in self._screens))
        await self._callers.close()

    def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._callers.start(self._serve(reader, writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            writer.write(sockets.line_of(self._host.greeting()))
            request = sockets.parse_line(await asyncio.wait_for(reader.readline(), SILENCE_SECONDS))
            match request.get("do"):
                case "attach":
                    await self._attach(request, reader, writer)
                case "stop":
                    self._host.stop_from_elsewhere()
                case "look":
                    self._host.look_at_others()
        except (OSError, ValueError):  # It went away, said nothing, or sent a line without end.
            pass
        finally:
            writer.close()

    async def _attach(
        self, request: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        caller = sockets.peer_pid(writer.get_extra_info("socket"))
        if await THREADS.run(was_started_by_bandstand, caller, self._home):
            writer.write(sockets.line_of({"refused": "agent"}))
            return
        screen = _Screen(self._host, reader, writer, self._callers)
        take_over = request.get("takeOver") is True
        refusal = await self._host.attach(screen, request.get("conversationId"), take_over=take_over)
        writer.write(sockets.line_of({"refused": refusal}))  # The first news is not passed on before this.
        if refusal:
            return
        self._screens.add(screen)
        try:
            await screen.take_commands()
        finally:
            await self._host.lose(screen)
            await screen.close()
            self._screens.discard(screen)


class _Screen(Seat):
    """An attached terminal."""

    def __init__(self, host: Indoors, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, tasks: Tasks) -> None:
        super().__init__()
        self._host, self._reader, self._writer, self._tasks = host, reader, writer, tasks
        self._is_behind = False
        self._has_parted = False
        # A snapshot may be of any size, so it does not count as falling behind.
        self._snapshot_bytes = 0

    async def take_commands(self) -> None:
        """Returns when the terminal has gone, or has sent what is no command at all."""
        while (line := await self._reader.readline()).endswith(b"\n"):
            number, _, text = line.partition(b" ")
            if not number.isdigit():
                return
            self._tasks.start(self._carry_out(number, text.decode()))
            if self._unread() > LONGEST_LINE + self._snapshot_bytes:  # It asks, and does not read the replies.
                await self._writer.drain()

    async def close(self) -> None:
        self._writer.close()
        with suppress(OSError):
            await asyncio.wait_for(asyncio.shield(self._writer.wait_closed()), PARTING_SECONDS)
        self._writer.transport.abort()

    def deliver(self, batch: list[News]) -> None:
        if not self._is_behind and self._unread() > MOST_UNREAD_BYTES + self._snapshot_bytes:
            self._is_behind = True
            self._tasks.start(self._catch_up())
        for news in batch:
            # A later snapshot makes up for all that is left out, but for these.
            if not self._is_behind or isinstance(news, DraftReturned | Parted):
                text = wire.encode_news(news)
                self._write(sockets.NEWS, text)
                if isinstance(news, Snapshot):
                    self._snapshot_bytes = len(text)
            if isinstance(news, Parted):
                self._has_parted = True

    async def _catch_up(self) -> None:
        with suppress(OSError):
            await self._writer.drain()
            self.pass_on()
            if not self._has_parted:
                self._is_behind = False
                self.deliver([self._host.snapshot()])

    async def _carry_out(self, number: bytes, text: str) -> None:
        try:
            if self._has_parted:
                raise BandstandError("This terminal no longer has the conversation.")
            reply = wire.encode_reply(await self._host.handle(wire.decode_command(text), self))
        except Exception as error:
            reply = wire.encode_error(error)
        self.pass_on()
        self._write(number, reply)

    def _unread(self) -> int:
        return self._writer.transport.get_write_buffer_size()

    def _write(self, label: bytes, text: str) -> None:
        if not self._writer.is_closing():
            self._writer.write(b"%b %b\n" % (label, text.encode()))
