"""A server's tools and resources, as tools of ours."""

import json
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from bandstand.runtime.api.updates import ToolProgress
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import one_line
from bandstand.runtime.features.mcp.content import Content, call_result, describe_resource
from bandstand.runtime.features.mcp.naming import hashed, public_name
from bandstand.runtime.features.mcp.schemas import Definition
from bandstand.runtime.features.mcp.server import Server
from bandstand.runtime.features.mcp.wire import ServerError
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.llm.messages import text_tokens
from bandstand.runtime.tools.arguments import require_arguments
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import Action, Tool

if TYPE_CHECKING:
    from bandstand.runtime.features.mcp.client import Connection


class McpTool(Tool):
    """A tool whose calls are sent to an MCP server."""

    risk = Risk.EXTERNAL

    def __init__(self, server: Server, definition: Definition, name: str) -> None:
        self.server, self.definition, self.name = server, definition, name
        self.description, self.parameters = definition.description, definition.parameters
        # A local server may write to the workspace, unless it says otherwise.
        self._changes_files = bool(server.spec.command) and not definition.read_only

    @cached_property
    def tokens(self) -> int:
        return text_tokens(json.dumps(self.schema))

    def independent(self, arguments: Mapping[str, Any]) -> bool:
        return self.definition.read_only

    async def prepare(self, context: ToolContext, arguments: Mapping[str, Any]) -> Action:
        require_arguments(self.name, self.parameters, arguments)
        given = {self.definition.renamed.get(name, name): value for name, value in arguments.items()}

        async def perform() -> ToolResult:
            try:
                return await self.server.request(partial(self._request, context, given), context.bench.agent)
            except ServerError as error:
                text = f"The call to the MCP server {self.server.name} failed. {error}"
                return ToolResult(text, is_error=True, untrusted=True)

        return Action(Intent(self.risk, f"use {self.name}", changes_anything=self._changes_files), perform)

    async def _request(
        self, context: ToolContext, arguments: dict[str, Any], connection: "Connection", heard: Callable[[], None]
    ) -> ToolResult:
        def progress(text: str) -> None:
            heard()
            context.partial = one_line(redact(text))
            context.bench.publish(ToolProgress(context.bench.agent, context.call_id, context.partial + "\n"))

        return call_result(await connection.call(self.definition.name, arguments, progress))


class _ListResources(McpTool):
    """The tool that lists a server's resources, which MCP does not offer as a tool itself."""

    async def _request(
        self, context: ToolContext, arguments: dict[str, Any], connection: "Connection", heard: Callable[[], None]
    ) -> ToolResult:
        resources = await connection.resources()
        return Content([*map(describe_resource, resources)] or ["It has no resources."]).as_result(value=resources)


class _ReadResource(McpTool):
    """The tool that fetches one of a server's resources by its URI."""

    async def _request(
        self, context: ToolContext, arguments: dict[str, Any], connection: "Connection", heard: Callable[[], None]
    ) -> ToolResult:
        return Content.of((await connection.read(str(arguments["uri"])))["contents"]).as_result()


def server_tools(server: Server, servers: Collection[str]) -> list[McpTool]:
    """A server's tools. Each server gets its own resource tools, so that a pattern for the server covers them."""
    tools = {}
    for definition in server.definitions:
        name = public_name(server.name, definition.name, servers)
        tools[name] = McpTool(server, definition, name)
    if not server.has_resources:
        return list(tools.values())
    uri = {"uri": {"type": "string", "description": "As listed, or a template filled in."}}
    for kind, action, words, properties in (
        (_ListResources, "list_resources", "List the resources and resource templates", {}),
        (_ReadResource, "read_resource", "Read a resource", uri),
    ):
        name = public_name(server.name, action, servers)
        if name in tools:
            name = hashed(name, server.name, action, "ours")
        definition = Definition(
            name=action,
            description=f"{words} of the MCP server {server.name}.",
            parameters={"type": "object", "properties": properties, "required": list(properties)},
            renamed={},
            read_only=True,
        )
        tools[name] = kind(server, definition, name)
    return list(tools.values())
