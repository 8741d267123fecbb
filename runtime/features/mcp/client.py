"""One connection, through the SDK. Results leave as plain data, and failures as `ServerError`."""

import asyncio
import json
import logging
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import BaseModel, ValidationError

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import describe_error, one_line, well_formed
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.mcp.oauth import explain, stored_auth
from bandstand.runtime.features.mcp.spec import ServerSpec
from bandstand.runtime.features.mcp.tokens import TokenFile
from bandstand.runtime.features.mcp.transports import over_http, over_stdio
from bandstand.runtime.features.mcp.wire import NotDeliveredError, ServerError, Wire
from bandstand.runtime.tools.processes import Processes

MAX_PAGES = 200
MAX_LISTED = 5000
SECONDS_BEFORE_LISTENING_AGAIN = 10.0

Data = dict[str, Any]

# With no handler at all, Python would print the SDK's tracebacks to stderr.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


@asynccontextmanager
async def connect(
    spec: ServerSpec,
    workspace: Path,
    processes: Processes,
    wire: Wire,
    *,
    probe: bool,
    tokens: TokenFile | None,
    ask: Callable[[Data], Awaitable[Data]] | None,
) -> AsyncIterator["Connection"]:
    """With `probe`, the newest protocol is tried before the older handshake. `ask` answers the server's questions."""

    async def hear(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | types.PromptListChangedNotification):
            wire.outdate()
        elif isinstance(message, types.LoggingMessageNotification):
            wire.log.note(f"{message.params.level}: {message.params.data}")

    async def list_roots(context: object) -> types.ListRootsResult:
        root = {"uri": workspace.absolute().as_uri(), "name": well_formed(workspace.name)}
        return types.ListRootsResult.model_validate({"roots": [root]})

    async def elicit(context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        assert ask
        answer = json.dumps(await ask(_as_data(params)), ensure_ascii=False)
        return types.ElicitResult.model_validate_json(well_formed(answer))

    auth = None
    if tokens and spec.takes_sign_in:
        try:
            auth = stored_auth(spec, tokens)
        except ConfigError as error:  # A damaged file must not stop the servers that need no sign-in.
            wire.log.note(f"[Bandstand] {error}")
    client = Client(
        over_stdio(spec, workspace, processes, wire) if spec.command else over_http(spec, wire, auth),
        mode="auto" if probe else "legacy",
        client_info=types.Implementation(name="bandstand", version=_own_version()),
        message_handler=hear,
        list_roots_callback=list_roots,
        elicitation_callback=elicit if ask else None,
        log_level="info",  # The newest protocol sends no log unless asked.
        middleware=[_tolerate_faulty_tools],
        # A result that misses its own schema is still worth reading, and the call has had its effect.
        validate_tool_results=False,
        cache=None,
    )
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(client)
        except Exception as error:
            raise ServerError(_explain(error, wire)) from error
        stack.push_async_callback(cancel_and_wait, [asyncio.create_task(_subscribe(client, wire))])
        yield Connection(client, wire)


def _own_version() -> str:
    try:
        return version("bandstand")
    except PackageNotFoundError:
        return "0"


async def _subscribe(client: Client, wire: Wire) -> None:
    """The newest protocol tells of changed lists only when asked. Older ones tell anyway, and refuse this."""
    again = False
    while True:
        try:
            async with client.listen(tools_list_changed=True, prompts_list_changed=True) as changes:
                if not (changes.honored.tools_list_changed or changes.honored.prompts_list_changed):
                    return
                if again:  # The lists may have changed while nothing was listening.
                    wire.outdate()
                async for _ in changes:
                    wire.outdate()
        except (SubscriptionLost, ConnectionClosedError):
            pass
        except (MCPError, OAuthError, RuntimeError):
            return
        again = True
        await asyncio.sleep(SECONDS_BEFORE_LISTENING_AGAIN)


async def _tolerate_faulty_tools(message: Any, call_next: Callable[[Any], Awaitable[Data]]) -> Data:
    """Replace each listed tool with a valid outline that carries the original in `_meta`.

    The SDK would otherwise refuse a whole page of tools because one is faulty.
    """
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    outlines = []
    for tool in result["tools"]:
        if isinstance(tool, dict) and isinstance(tool.get("name"), str) and tool["name"]:
            schema = tool.get("inputSchema")
            given = schema.get("properties") if isinstance(schema, dict) else None
            # The SDK reads these to learn which arguments also go in headers.
            parts = {k: v for k, v in given.items() if isinstance(v, dict)} if isinstance(given, dict) else {}
            outline = {"type": "object", "properties": parts}
            outlines.append({"name": tool["name"], "inputSchema": outline, "_meta": {"listed": tool}})
    return result | {"tools": outlines}


class Connection:
    """The requests that can be made of a connected server, with its long lists fetched page by page."""

    def __init__(self, client: Client, wire: Wire) -> None:
        self._client, self.wire = client, wire
        self._abilities = client.server_capabilities
        self.has_resources = self._abilities.resources is not None
        self.instructions = redact(well_formed(client.instructions or "")).strip()

    async def tools(self) -> list[Data]:
        try:
            return [tool.meta["listed"] for tool in await self._pages(self._client.list_tools, "tools")]
        except ServerError:
            # Some servers have tools without saying so, which is why each is asked.
            if self._abilities.tools is None and not self.wire.lost:
                return []
            raise

    async def prompts(self) -> list[Data]:
        if self._abilities.prompts is None:
            return []
        return list(map(_as_data, await self._pages(self._client.list_prompts, "prompts")))

    async def resources(self) -> list[Data]:
        found = await self._pages(self._client.list_resources, "resources")
        with suppress(ServerError):  # Templates are optional.
            found += await self._pages(self._client.list_resource_templates, "resource_templates")
        return list(map(_as_data, found))

    async def call(self, name: str, arguments: Data, tell: Callable[[str], None]) -> Data:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            amount = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            tell(f"{amount} {message}" if message else amount)

        sendable = json.loads(well_formed(json.dumps(arguments, ensure_ascii=False, default=str)))
        return _as_data(await self._await_reply(self._client.call_tool(name, sendable, progress_callback=report)))

    async def read(self, uri: str) -> Data:
        return _as_data(await self._await_reply(self._client.read_resource(well_formed(uri))))

    async def prompt(self, name: str, arguments: dict[str, str]) -> Data:
        sendable = {key: well_formed(value) for key, value in arguments.items()}
        return _as_data(await self._await_reply(self._client.get_prompt(name, sendable)))

    async def _pages(self, fetch: Callable[..., Awaitable[Any]], key: str) -> list[Any]:
        found: dict[str, Any] = {}
        cursor = None
        seen: set[str] = set()
        for _ in range(MAX_PAGES):
            page = await self._await_reply(fetch(cursor=cursor))
            for each in getattr(page, key):
                found.setdefault(str(getattr(each, "uri", each.name)), each)
            if not (cursor := page.next_cursor):
                break
            if cursor in seen or len(found) >= MAX_LISTED or len(seen) == MAX_PAGES - 1:
                self.wire.log.note(f"Its list of {key} does not end, so the first {len(found):,} are used.")
                break
            seen.add(cursor)
        return list(found.values())[:MAX_LISTED]

    async def _await_reply(self, request: Awaitable[Any]) -> Any:
        try:
            return await request
        except Exception as error:
            why = _explain(error, self.wire)
            wire = self.wire
            refused = isinstance(error, SessionNotFoundError) or (wire.forgotten and type(error) is MCPError)
            # A failed GET is the SDK's attempt to resume a reply, so that request did arrive.
            cause = error.__cause__
            if refused or (isinstance(cause, httpx2.ConnectError) and cause.request.method == "POST"):
                wire.lose(why)
                raise NotDeliveredError(why) from error
            if isinstance(error, ConnectionClosedError):
                wire.lose(why)
            raise ServerError(why) from error


def _as_data(result: BaseModel) -> Data:
    return result.model_dump(by_alias=True, mode="json")


def _why_sign_in(error: BaseException) -> str:
    if not isinstance(error, AuthorizationRequiredError):
        return 'It needs a sign-in (HTTP 401), or else a token under "headers"'
    return "It needs more access than you granted" if error.reason == "insufficient_scope" else "Its sign-in has ended"


def _explain(error: BaseException, wire: Wire) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if wire.lost:
        return wire.lost
    if isinstance(error, OAuthError) and not isinstance(error, AuthorizationRequiredError):
        return f"Its sign-in could not be renewed. {explain(error)}"
    if isinstance(error, AuthorizationRequiredError) or (wire.refusal == 401 and wire.challenge):
        wire.wants_sign_in = True
        return f"{_why_sign_in(error)}: use /mcp login {wire.name}, or `bandstand mcp login {shlex.quote(wire.name)}`."
    if wire.refusal in (401, 403):
        return f'It refused access (HTTP {wire.refusal}): give a valid token under "headers" in mcp.json.'
    said = redact(one_line(str(error), 2000)).rstrip(".")
    if wire.refusal:
        remedy = ": check its address" if wire.refusal in (404, 405) else ""
        detail = f" ({said})" if isinstance(error, MCPError) else ""
        return f"It answered HTTP {wire.refusal}{detail}{remedy}."
    cause = error.__cause__ if isinstance(error, MCPError) else error
    if isinstance(cause, httpx2.RequestError):
        return f"The connection failed ({redact(describe_error(cause))}): check that it runs, and its address."
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"Its reply is not valid MCP ({one_line('.'.join(map(str, first['loc'])))}: {first['msg']})."
    if isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED:
        return f"It answered: {said}. The user must first visit a page: {redact(one_line(str(error.data), 2000))}"
    if isinstance(error, ConnectionClosedError):
        return "The connection closed."
    return f"It answered: {said}." if isinstance(error, MCPError) else redact(describe_error(error))
