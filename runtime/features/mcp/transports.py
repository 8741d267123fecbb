"""The ways to reach a server. The SDK's own stdio transport cannot end a server after Bandstand is killed."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.oauth import Challenge
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from bandstand.runtime.base.decoding import to_text
from bandstand.runtime.base.text import one_line, well_formed
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.features.mcp.launch import launch_facts
from bandstand.runtime.features.mcp.spec import ServerSpec
from bandstand.runtime.features.mcp.wire import Log, Wire
from bandstand.runtime.tools.processes import Job, Processes

MAX_MESSAGE_BYTES = 32_000_000
# After its input closes, a server has this long to leave by itself.
SECONDS_TO_LEAVE = 0.5

Streams = tuple[Any, Any]


@asynccontextmanager
async def over_stdio(spec: ServerSpec, workspace: Path, processes: Processes, wire: Wire) -> AsyncIterator[Streams]:
    loop = asyncio.get_running_loop()
    recent = Log()  # This process's output alone; `wire.log` also holds that of earlier connections.
    words, folder, environment = launch_facts(spec, workspace)
    job = processes.start("mcp", words, folder, environment, piped=True)

    def logged(data: bytes) -> None:
        recent.add(data)
        wire.log.add(data)

    job.on_output = logged
    lines = asyncio.StreamReader(limit=MAX_MESSAGE_BYTES)
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](64)
    pipes: list[asyncio.BaseTransport] = []
    tasks: list[asyncio.Task[None]] = []

    async def watch(reading: asyncio.Task[None]) -> None:
        """The end of either the output or the process ends the connection."""
        exiting = asyncio.create_task(job.shell_exited.wait())
        try:
            await asyncio.wait([reading, exiting], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([reading, exiting], timeout=SECONDS_TO_LEAVE)
        finally:
            exiting.cancel()
        job.take_output()
        wire.lose(_how_it_ended(job, recent))
        deliver.close()

    try:
        stdout, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), job.stdout)
        pipes.append(stdout)
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, job.stdin)
        pipes.append(stdin)
        reader = asyncio.create_task(_read(lines, deliver, wire))
        tasks += [reader, asyncio.create_task(_write(to_send, stdin)), asyncio.create_task(watch(reader))]
        yield incoming, outgoing
    finally:
        try:
            outgoing.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(job.shell_exited.wait(), SECONDS_TO_LEAVE)
        finally:
            processes.stop(job)
            for pipe in pipes:
                pipe.close()
            for stream in (deliver, incoming, to_send):
                stream.close()
            await cancel_and_wait(tasks)
        await job.ended.wait()  # Its successor may need the same port or lock.


async def _read(
    lines: asyncio.StreamReader, deliver: MemoryObjectSendStream[SessionMessage | Exception], wire: Wire
) -> None:
    try:
        while line := await lines.readline():
            if message := _parsed(line):
                await deliver.send(message)
            else:  # Many servers print a banner, or log to stdout.
                wire.log.add(line)
                await asyncio.sleep(0)
    except ValueError:
        wire.lose(f"It sent a message over the limit of {MAX_MESSAGE_BYTES // 1_000_000} MB.")
    except (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        pass


def _parsed(line: bytes) -> SessionMessage | None:
    text = to_text(line, "replace").strip()
    if not text.startswith("{"):
        return None
    with suppress(ValueError):
        return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
    # JavaScript writes half an emoji, when it cuts a string, as an escape that the strict parser refuses.
    with suppress(ValueError, RecursionError):
        text = well_formed(json.dumps(json.loads(text), ensure_ascii=False))
        return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
    return None


async def _write(to_send: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport) -> None:
    async for each in to_send:
        if not stdin.is_closing():
            stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
    stdin.close()


def _how_it_ended(job: Job, recent: Log) -> str:
    if job.exit_code is None:
        return "It closed its output."
    how = f"was ended by signal {-job.exit_code}" if job.exit_code < 0 else f"exited with status {job.exit_code}"
    lines = recent.lines()[-30:]
    # Node ends a crash with its own version, some lines below the error.
    last = [line for line in lines if "error" in line.lower() and not line[0].isspace()] or lines
    return f"It {how}: {one_line(last[-1]).rstrip('.')}." if last else f"It {how}."


@asynccontextmanager
async def over_http(spec: ServerSpec, wire: Wire, auth: httpx2.Auth | None) -> AsyncIterator[Streams]:
    async def observe(response: httpx2.Response) -> None:
        if response.request.method == "POST" or spec.older_http:
            wire.refusal = response.status_code if response.is_error else 0
            # The protocol says 404, but servers that follow the TypeScript SDK's example say 400.
            wire.forgotten = wire.refusal in (400, 404) and "mcp-session-id" in response.request.headers
            if spec.takes_sign_in:
                wire.challenge = Challenge.from_response(response, spec.url) or wire.challenge

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        # A call's time is limited by the caller, who also sees its progress.
        timeout = httpx2.Timeout(spec.startup_timeout, read=None)
        return httpx2.AsyncClient(headers=spec.headers, auth=auth, timeout=timeout, event_hooks={"response": [observe]})

    if spec.older_http:
        async with sse_client(spec.url, httpx_client_factory=client) as streams:
            yield streams
        return
    options: dict[str, Any] = {"max_sse_event_size": MAX_MESSAGE_BYTES, "keep_open_on_network_error": True}
    async with client() as http, streamable_http_client(spec.url, http_client=http, **options) as streams:
        yield streams
