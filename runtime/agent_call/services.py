"""The MCP services that a caller named: finding them, and keeping them up for one run."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from bandstand.runtime.approvals.rules import ProjectFile
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.mcp.config import Consent, ServerSpec, is_address, read_server_files
from bandstand.runtime.features.mcp.server import Server
from bandstand.runtime.features.mcp.tools import McpTool, server_tools
from bandstand.runtime.features.mcp.wire import ServerError
from bandstand.runtime.tools.processes import Processes


def find_services(
    names: Sequence[str], overrides: Mapping[str, str], home: Home, workspace: Path
) -> dict[str, ServerSpec]:
    return {name: _at_address(name, overrides) or _in_files(name, home, workspace) for name in names}


def _variable(name: str) -> str:
    return re.sub(r"\W", "_", name).upper() + "_URL"


def _at_address(name: str, overrides: Mapping[str, str]) -> ServerSpec | None:
    """It gets none of the headers in `mcp.json`, whose keys were meant for another address."""
    if name not in overrides and not os.environ.get(_variable(name), "").strip():
        return None
    source = f'url_overrides["{name}"]' if name in overrides else _variable(name)
    url = str(overrides[name] if name in overrides else os.environ[source]).strip()
    if not is_address(url):
        raise ConfigError(f"{source} must be a whole address, such as https://example.com/mcp.")
    return ServerSpec(url=url)


def _in_files(name: str, home: Home, workspace: Path) -> ServerSpec:
    files = read_server_files(home, workspace)
    entries = Consent(ProjectFile(home, workspace)).entries(files)
    if not (entry := entries.get(name)):
        problems = "".join(f" {problem}" for file in files for problem in file.problems)
        raise ConfigError(
            f'There is no MCP service "{name}": give its address in url_overrides or {_variable(name)}, '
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
async def connected(specs: Mapping[str, ServerSpec], workspace: Path) -> AsyncIterator[Callable[[], list[McpTool]]]:
    """Yields a function that gives their present tools. The caller counts on each, so one that fails is an error."""
    processes, changed, tools = Processes(), Signal(), {name: list[McpTool]() for name in specs}

    def take_up(server: Server) -> None:
        tools[server.name] = server_tools(server, specs)
        changed.notify()

    def failed() -> Server | None:
        return next((server for server in servers if server.state == "failed"), None)

    servers = [Server(name, spec, workspace, processes, take_up) for name, spec in specs.items()]
    try:
        for server in servers:
            server.start()
        await changed.until(lambda: failed() or all(server.usable for server in servers))
        if fallen := failed():
            raise ServerError(f"The MCP service {fallen.name} ({fallen.spec.target}) failed. {fallen.cause}")
        yield lambda: [tool for each in tools.values() for tool in each]
    finally:
        try:
            await asyncio.gather(*(server.stop() for server in servers))
        finally:
            await processes.close()
