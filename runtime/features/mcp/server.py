"""A server's life: connecting, listing what it offers, reconnecting, and ending."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from bandstand.runtime.api.updates import LEAD
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import describe_error, one_line
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.features.mcp.launch import launch_facts
from bandstand.runtime.features.mcp.schemas import Definition, UnusableToolError, mend_tool
from bandstand.runtime.features.mcp.spec import ServerSpec
from bandstand.runtime.features.mcp.tokens import TokenFile
from bandstand.runtime.features.mcp.wire import Log, NotDeliveredError, ServerError, Wire
from bandstand.runtime.tools.processes import Processes

if TYPE_CHECKING:
    from mcp.client.oauth import Challenge

    from bandstand.runtime.features.mcp.client import Connection

T = TypeVar("T")
State = Literal["stopped", "connecting", "ready", "reconnecting", "failed"]
# Answers a server's question, given the server's name, the agent whose call it belongs to, and the request.
Asker = Callable[[str, str, dict[str, Any]], Coroutine[Any, Any, dict[str, Any]]]

# The wait before each attempt to reconnect. The attempts start over once it serves a request or stays up for a while.
RECONNECT_WAITS = (0.0, 0.5, 2.0, 5.0)
STEADY_SECONDS = 30
SECONDS_TO_STOP = 2.5
# A server that announces changes without end must not keep the loop busy.
SECONDS_BETWEEN_LISTINGS = 0.2


class Server:
    """Keeps one MCP server connected, reconnecting when it drops, and holds what it last listed."""

    def __init__(
        self,
        name: str,
        spec: ServerSpec,
        workspace: Path,
        processes: Processes,
        on_change: Callable[["Server"], None] = lambda server: None,
        *,
        tokens: TokenFile | None = None,
        ask: Asker | None = None,
    ) -> None:
        self.name = name
        self.spec = spec
        self.log = Log()
        self.state: State = "stopped"
        # When it entered that state, and what last went wrong.
        self.since, self.cause = time.monotonic(), ""
        self.definitions: list[Definition] = []
        # For each tool that cannot be offered, the reason.
        self.dropped: dict[str, str] = {}
        self.prompts: list[dict[str, Any]] = []
        self.instructions = ""
        self.has_resources = self.has_worked = False
        self.changed = Signal()
        self._workspace = workspace
        self._processes = processes
        self._on_change = on_change
        self._tokens = tokens
        self._ask = ask
        self._wire = Wire(self.log, name)
        # The time limit of each request under way, with the agent that made it.
        self._calls: dict[asyncio.Timeout, str] = {}
        # Each open question, with the calls that it may belong to.
        self._questions: dict[asyncio.Task[dict[str, Any]], set[asyncio.Timeout]] = {}
        self._connection: Connection | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def usable(self) -> bool:
        """Whether its tools are offered. They stay while it reconnects, so that the prompt does not change."""
        return self.state in ("ready", "reconnecting")

    @property
    def wants_sign_in(self) -> bool:
        return self._wire.wants_sign_in

    @property
    def shown_state(self) -> str:
        return "needs sign-in" if self.state == "failed" and self.wants_sign_in else self.state

    @property
    def challenge(self) -> "Challenge | None":
        """How it last asked for a sign-in."""
        return self._wire.challenge

    def start(self) -> None:
        if self.state in ("stopped", "failed"):
            self._set_state("connecting")
            self._task = asyncio.create_task(self._stay_connected())

    async def stop(self) -> None:
        task, self._task = self._task, None
        if self._connection:
            self._connection.wire.lose("It was stopped.")
        self._set_state("stopped")
        while task and not task.done():
            task.cancel()  # A second cancellation cuts short a shutdown that the server does not answer.
            await asyncio.wait([task], timeout=SECONDS_TO_STOP)

    async def request(
        self, request: Callable[["Connection", Callable[[], None]], Awaitable[T]], agent: str = LEAD
    ) -> T:
        """Make a request once it is connected. The function given to `request` starts its time limit again."""
        try:
            return await self._request_once(request, agent)
        except NotDeliveredError:
            return await self._request_once(request, agent)

    async def _request_once(self, request: Callable[["Connection", Callable[[], None]], Awaitable[T]], agent: str) -> T:
        await self.changed.until(lambda: self.state in ("stopped", "failed") or self._open_connection())
        if not (connection := self._open_connection()):
            raise ServerError(f"It is not running, so nothing was sent. {self.cause}".strip())
        seconds = self.spec.call_timeout
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._calls[limit] = agent
                self._restart_clock(limit)
                result = await request(connection, lambda: self._restart_clock(limit))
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
            if self.wants_sign_in:
                self._on_change(self)
            if connection.wire.lost:
                raise ServerError(f"{error} That was during this request, so its effect is unknown.") from error
            raise
        finally:
            del self._calls[limit]
            # A server of the older protocol may leave its question open when its call ends.
            for question, calls in self._questions.items():
                if limit in calls and calls.isdisjoint(self._calls):
                    question.cancel()

    def _restart_clock(self, limit: asyncio.Timeout) -> None:
        """A call's time does not run while the server waits for the user."""
        if limit in self._calls and not limit.expired():
            is_asking = any(limit in calls for calls in self._questions.values())
            limit.reschedule(None if is_asking else asyncio.get_running_loop().time() + self.spec.call_timeout)

    async def _put_question(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self._ask
        # The older protocol does not say to which call a question belongs.
        callers = set(self._calls.values())
        question = asyncio.create_task(self._ask(self.name, callers.pop() if len(callers) == 1 else LEAD, request))
        self._questions[question] = set(self._calls)
        try:
            for limit in self._calls:
                self._restart_clock(limit)
            await asyncio.wait([question])
            return {"action": "cancel"} if question.cancelled() else question.result()
        finally:
            question.cancel()
            del self._questions[question]
            for limit in self._calls:
                self._restart_clock(limit)

    def _open_connection(self) -> "Connection | None":
        return self._connection if self._connection and not self._connection.wire.lost else None

    def _set_state(self, state: State, cause: str = "") -> None:
        self.state = state
        self.since = time.monotonic()
        self.cause = cause
        self._on_change(self)
        self.changed.notify()

    async def _stay_connected(self) -> None:
        task = asyncio.current_task()
        reconnects = 0
        probe = True
        while True:
            wire = self._wire = Wire(self.log, self.name)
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
                reconnects = 0
            if (
                self.state == "connecting"
                or (wire.wants_sign_in and not wire.lost)
                or reconnects == len(RECONNECT_WAITS)
            ):
                self._set_state("failed", cause)
                return
            self._set_state("reconnecting", cause)
            await asyncio.sleep(RECONNECT_WAITS[reconnects])
            reconnects += 1

    async def _connect(self, wire: Wire, *, probe: bool) -> None:
        """Connect and serve, returning when the connection is lost."""
        spec = self.spec.expanded(self._workspace)
        if spec.command:
            launch_facts(spec, self._workspace)  # A missing program is reported without loading the SDK.
        # The SDK is slow to import, so a thread loads it first, and the event loop is not held up.
        await THREADS.run(import_module, "bandstand.runtime.features.mcp.client")
        from bandstand.runtime.features.mcp.client import connect

        ask = self._put_question if self._ask else None
        try:
            async with (
                asyncio.timeout(spec.startup_timeout) as limit,
                connect(
                    spec, self._workspace, self._processes, wire, probe=probe, tokens=self._tokens, ask=ask
                ) as connection,
            ):
                await self._read_lists(connection)
                limit.reschedule(None)
                await self._serve(connection)
        except TimeoutError:
            raise ServerError(
                f'It did not answer within {spec.startup_timeout:g} s: see its log, or raise "startupTimeout".'
            ) from None

    async def _serve(self, connection: "Connection") -> None:
        wire = connection.wire
        self._connection = connection
        self.has_worked = True
        try:
            self._set_state("ready")
            while True:
                await wire.changed.until(lambda: wire.lost or wire.outdated)
                if wire.lost:
                    return
                wire.outdated = False
                try:
                    async with asyncio.timeout(self.spec.startup_timeout):
                        await self._read_lists(connection)
                except (ServerError, TimeoutError) as error:
                    self.log.note(f"[Bandstand] Its changed lists could not be read. {describe_error(error)}")
                self._on_change(self)
                await asyncio.sleep(SECONDS_BETWEEN_LISTINGS)
        finally:
            if self._connection is connection:
                self._connection = None

    async def _read_lists(self, connection: "Connection") -> None:
        listed = [tool for tool in await connection.tools() if self.spec.offers(tool["name"])]
        definitions, dropped = await THREADS.run(_mended, listed)
        try:
            self.prompts = await connection.prompts()
        except ServerError as error:
            self.log.note(f"[Bandstand] Its prompts could not be listed. {error}")
        self.definitions = definitions
        self.dropped = dropped
        self.has_resources = connection.has_resources
        self.instructions = connection.instructions


def _mended(listed: list[dict[str, Any]]) -> tuple[list[Definition], dict[str, str]]:
    """The usable tools, and why each other was dropped. Sorting keeps the prompt the same in any listed order."""
    definitions, dropped = [], {}
    for tool in sorted(listed, key=lambda tool: tool["name"]):
        try:
            definitions.append(mend_tool(tool))
        except UnusableToolError as error:
            dropped[one_line(tool["name"], 100)] = str(error)
    return definitions, dropped
