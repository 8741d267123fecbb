"""An MCP server made with the SDK, on streamable HTTP at a loopback port."""

import asyncio
import socket
import threading
import warnings

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

from support.driving import wait_until


class HttpServer:
    """With `older`, it knows only the protocol that has sessions, and refuses an unknown one with that status."""

    def __init__(self, *, token=None, older=0):
        self.token, self.older, self.port = token, older, 0
        self.headers, self.cancelled = [], threading.Event()
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        options = {"log_config": None, "timeout_graceful_shutdown": 0.01, "interface": "asgi3", "ws": "none"}
        self._server = uvicorn.Server(uvicorn.Config(self._app(), **options))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started)

    def close(self):
        self._server.should_exit = True
        self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def make(self):
        return MCPServer("sdk", log_level="WARNING")

    def _app(self):
        mcp = self.make()

        @mcp.tool()
        async def add(a: int, b: int, context: Context) -> int:
            """Add two numbers."""
            with warnings.catch_warnings(action="ignore"):
                await context.info("adding")
            return a + b

        @mcp.tool()
        async def slow(context: Context) -> str:
            await context.report_progress(1, 4, "tuning")
            try:
                await asyncio.Event().wait()
            finally:
                self.cancelled.set()

        @mcp.tool()
        async def grow(context: Context) -> str:
            mcp.add_tool(lambda: "here", name="grown")
            await (context.session.send_tool_list_changed() if self.older else context.notify_tools_changed())
            return "grew"

        inner, sessions = mcp.streamable_http_app(), {None}

        async def app(scope, receive, send):
            headers = {name.decode(): value.decode() for name, value in scope.get("headers", [])}
            self.headers.append(headers)
            if scope["type"] == "http" and self.token and headers.get("authorization") != f"Bearer {self.token}":
                return await Response(status_code=401)(scope, receive, send)
            if self.older and headers.get("mcp-method") == "server/discover":
                return await Response(status_code=400)(scope, receive, send)
            if headers.get("mcp-session-id") not in sessions:
                return await Response(status_code=self.older)(scope, receive, send)

            async def watch(message):
                sessions.update(
                    value.decode() for name, value in message.get("headers", []) if name == b"mcp-session-id"
                )
                await send(message)

            return await inner(scope, receive, watch)

        return app
