"""The MCP services that a caller named: finding them, and keeping them up for one run."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.mcp.config import read_server_files
from bandstand.runtime.features.mcp.consent import Consent
from bandstand.runtime.features.mcp.server import Server
from bandstand.runtime.features.mcp.spec import ServerSpec, is_address
from bandstand.runtime.features.mcp.tokens import TokenFile
from bandstand.runtime.features.mcp.tools import McpTool, server_tools
from bandstand.runtime.features.mcp.wire import ServerError
from bandstand.runtime.tools.processes import Processes


def find_services(
    names: Sequence[str], overrides: Mapping[str, str], home: Home, workspace: Path
) -> dict[str, ServerSpec]:
    return {name: _at_address(name, overrides) or _in_files(name, home, workspace) for name in names}


def _url_variable(name: str) -> str:
    return re.sub(r"\W", "_", name).upper() + "_URL"


def _at_address(name: str, overrides: Mapping[str, str]) -> ServerSpec | None:
    """The service at the address that an override or an environment variable gives, if either does.

    It gets none of the headers in `mcp.json`, because the keys in them were meant for another address.
    """
    if name not in overrides and not os.environ.get(_url_variable(name), "").strip():
        return None
    source = f'url_overrides["{name}"]' if name in overrides else _url_variable(name)
    url = str(overrides[name] if name in overrides else os.environ[source]).strip()
    if not is_address(url):
        raise ConfigError(f"{source} must be a whole address, such as https://example.com/mcp.")
    return ServerSpec(url=url)


def _in_files(name: str, home: Home, workspace: Path) -> ServerSpec:
    files = read_server_files(home, workspace)
    entries = Consent(home, workspace).entries(files)
    if not (entry := entries.get(name)):
        problems = "".join(f" {problem}" for file in files for problem in file.problems)
        raise ConfigError(
            f'There is no MCP service "{name}": give its address in url_overrides or {_url_variable(name)}, '
            f"or add it with `bandstand mcp add`.{suggestion(name, entries)}{problems}"
        )
    if entry.held == "not trusted":
        raise ConfigError(
            f'The MCP service "{name}" comes from {short_path(entry.path)}, which is not trusted as it stands: '
            "review it with `bandstand mcp trust`."
        )
    if entry.held:
        remedy = f'remove "disabled" in {short_path(entry.path)}' if entry.spec.disabled else f"use /mcp enable {name}"
        raise ConfigError(f'The MCP service "{name}" is disabled: {remedy}.')
    return entry.spec


@asynccontextmanager
async def connected(
    specs: Mapping[str, ServerSpec], home: Home, workspace: Path
) -> AsyncIterator[Callable[[], list[McpTool]]]:
    """Start the services, and yield a function that lists their current tools.

    The caller asked for each service by name, so one that fails to start is an error.
    """
    processes = Processes()
    changed = Signal()
    tools: dict[str, list[McpTool]] = {name: [] for name in specs}

    def refresh_tools(server: Server) -> None:
        tools[server.name] = server_tools(server, specs)
        changed.notify()

    def failed() -> Server | None:
        return next((server for server in servers if server.state == "failed"), None)

    tokens = TokenFile(home)
    servers = [Server(name, spec, workspace, processes, refresh_tools, tokens=tokens) for name, spec in specs.items()]
    try:
        for server in servers:
            server.start()
        await changed.until(lambda: failed() or all(server.usable for server in servers))
        if broken := failed():
            raise ServerError(f"The MCP service {broken.name} ({broken.spec.target}) failed. {broken.cause}")
        yield lambda: [tool for each in tools.values() for tool in each]
    finally:
        try:
            await asyncio.gather(*(server.stop() for server in servers))
        finally:
            await processes.close()
