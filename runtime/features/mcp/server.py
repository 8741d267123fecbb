"""A server's life: connecting, listing what it offers, coming back after a fall, and ending."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import describe_error, one_line
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.features.mcp.config import ServerSpec
from bandstand.runtime.features.mcp.launch import launch_facts
from bandstand.runtime.features.mcp.schemas import Definition, UnusableToolError, mend_tool
from bandstand.runtime.features.mcp.wire import Log, NotDeliveredError, ServerError, Wire
from bandstand.runtime.tools.processes import Processes

if TYPE_CHECKING:
    from bandstand.runtime.features.mcp.client import Connection

T = TypeVar("T")
State = Literal["stopped", "connecting", "ready", "reconnecting", "failed"]

# The waits before each attempt to come back. Serving a request, or staying up for a while, earns them all again.
RECONNECT_WAITS = (0.0, 0.5, 2.0, 5.0)
STEADY_SECONDS = 30
SECONDS_TO_STOP = 2.5
# A server that announces changes without end must not keep the loop busy.
SECONDS_BETWEEN_LISTINGS = 0.2


class Server:
    def __init__(
        self,
        name: str,
        spec: ServerSpec,
        workspace: Path,
        processes: Processes,
        on_change: Callable[["Server"], None] = lambda server: None,
    ) -> None:
        self.name, self.spec, self.log = name, spec, Log()
        self.state: State = "stopped"
        # When it entered that state, and what last went wrong.
        self.since, self.cause = time.monotonic(), ""
        self.definitions: list[Definition] = []
        # For each tool that cannot be offered, the reason.
        self.dropped: dict[str, str] = {}
        self.prompts: list[dict[str, Any]] = []
        self.has_resources = self.has_worked = False
        self.changed = Signal()
        self._workspace, self._processes, self._on_change = workspace, processes, on_change
        self._connection: Connection | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def usable(self) -> bool:
        """Its tools stay while it comes back, so that the prompt does not change."""
        return self.state in ("ready", "reconnecting")

    def start(self) -> None:
        if self.state in ("stopped", "failed"):
            self._enter("connecting")
            self._task = asyncio.create_task(self._live())

    async def stop(self) -> None:
        task, self._task = self._task, None
        if self._connection:
            self._connection.wire.lose("It was stopped.")
        self._enter("stopped")
        while task and not task.done():
            task.cancel()  # The second time, this cuts short a farewell that the server does not answer.
            await asyncio.wait([task], timeout=SECONDS_TO_STOP)

    async def request(self, request: Callable[["Connection", Callable[[], None]], Awaitable[T]]) -> T:
        """Make a request once it is connected. The function given to `request` starts its time limit again."""
        try:
            return await self._ask(request)
        except NotDeliveredError:
            return await self._ask(request)

    async def _ask(self, request: Callable[["Connection", Callable[[], None]], Awaitable[T]]) -> T:
        await self.changed.until(lambda: self.state in ("stopped", "failed") or self._connected())
        if not (connection := self._connected()):
            raise ServerError(f"It is not running, so nothing was sent. {self.cause}".strip())
        loop, seconds, waiting = asyncio.get_running_loop(), self.spec.call_timeout, True

        def heard() -> None:
            if waiting and not limit.expired():
                limit.reschedule(loop.time() + seconds)

        try:
            async with asyncio.timeout(seconds) as limit:
                result = await request(connection, heard)
            connection.wire.has_served = True
            return result
        except TimeoutError:
            raise ServerError(
                f"It sent nothing for {seconds:g} s, so the request was cancelled and its effect is unknown. "
                'For slow tools, raise "callTimeout" in mcp.json.'
            ) from None
        except NotDeliveredError:
            raise
        except ServerError as error:
            if connection.wire.lost:
                raise ServerError(f"{error} That was during this request, so its effect is unknown.") from error
            raise
        finally:
            waiting = False

    def _connected(self) -> "Connection | None":
        return self._connection if self._connection and not self._connection.wire.lost else None

    def _enter(self, state: State, cause: str = "") -> None:
        self.state, self.since, self.cause = state, time.monotonic(), cause
        self._on_change(self)
        self.changed.notify()

    async def _live(self) -> None:
        task, falls, probe = asyncio.current_task(), 0, True
        while True:
            wire = Wire(self.log)
            try:
                await self._connect(wire, probe=probe)
            except Exception as error:
                cause = redact(describe_error(error))
            else:
                cause = wire.lost
            if task is not self._task:
                return
            self.log.note(f"[Bandstand] {cause}")
            if self.state == "connecting" and probe and wire.lost and self.spec.command:
                probe = False  # Some older servers die of a request that they do not know.
                continue
            if self.state == "ready" and (wire.has_served or time.monotonic() - self.since > STEADY_SECONDS):
                falls = 0
            if self.state == "connecting" or falls == len(RECONNECT_WAITS):
                self._enter("failed", cause)
                return
            self._enter("reconnecting", cause)
            await asyncio.sleep(RECONNECT_WAITS[falls])
            falls += 1

    async def _connect(self, wire: Wire, *, probe: bool) -> None:
        """Returns when the connection is lost."""
        spec = self.spec.expanded()
        if spec.command:
            launch_facts(spec, self._workspace)  # A missing program is reported without loading the SDK.
        await THREADS.run(import_module, "bandstand.runtime.features.mcp.client")
        from bandstand.runtime.features.mcp.client import connect

        try:
            async with (
                asyncio.timeout(spec.startup_timeout) as limit,
                connect(spec, self._workspace, self._processes, wire, probe=probe) as connection,
            ):
                await self._list(connection)
                limit.reschedule(None)
                await self._serve(connection)
        except TimeoutError:
            raise ServerError(
                f'It did not answer within {spec.startup_timeout:g} s: see its log, or raise "startupTimeout".'
            ) from None

    async def _serve(self, connection: "Connection") -> None:
        wire = connection.wire
        self._connection, self.has_worked = connection, True
        try:
            self._enter("ready")
            while True:
                await wire.changed.until(lambda: wire.lost or wire.outdated)
                if wire.lost:
                    return
                wire.outdated = False
                try:
                    async with asyncio.timeout(self.spec.startup_timeout):
                        await self._list(connection)
                except (ServerError, TimeoutError) as error:
                    self.log.note(f"[Bandstand] Its changed lists could not be read. {describe_error(error)}")
                self._on_change(self)
                await asyncio.sleep(SECONDS_BETWEEN_LISTINGS)
        finally:
            if self._connection is connection:
                self._connection = None

    async def _list(self, connection: "Connection") -> None:
        definitions, dropped = await THREADS.run(_mended, await connection.tools())
        try:
            self.prompts = await connection.prompts()
        except ServerError as error:
            self.log.note(f"[Bandstand] Its prompts could not be listed. {error}")
        self.definitions, self.dropped, self.has_resources = definitions, dropped, connection.has_resources


def _mended(listed: list[dict[str, Any]]) -> tuple[list[Definition], dict[str, str]]:
    """Sorted, so that the prompt is the same whatever order the server keeps."""
    definitions, dropped = [], {}
    for tool in sorted(listed, key=lambda tool: tool["name"]):
        try:
            definitions.append(mend_tool(tool))
        except UnusableToolError as error:
            dropped[one_line(tool["name"], 100)] = str(error)
    return definitions, dropped
