"""Signing in and out from the chat."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.exceptions import BandstandError, ConfigError
from bandstand.runtime.features.mcp.server import Server
from bandstand.runtime.features.mcp.spec import ServerSpec
from bandstand.runtime.features.mcp.tokens import TokenFile

if TYPE_CHECKING:
    from bandstand.runtime.features.mcp.oauth import SignIn

_OAUTH = "bandstand.runtime.features.mcp.oauth"


@dataclass(eq=False)
class SignIns:
    """Holds each attempt from the command that starts it to the browser's answer."""

    file: TokenFile
    root: Path
    tasks: Tasks
    restart: Callable[[str], Awaitable[None]]
    # Each attempt, and the task whose result is why it failed.
    _attempts: dict[str, tuple["SignIn", asyncio.Task[str]]] = field(default_factory=dict)

    def access_token(self, spec: ServerSpec) -> str:
        """The stored one, if any. A change in it shows a sign-in or sign-out that was made in another terminal."""
        with suppress(ConfigError):  # Connecting reports it.
            if spec.takes_sign_in and (known := self.file.sign_ins()):
                return str(known.get(spec.expanded(self.root).url, {}).get("access_token", ""))
        return ""

    async def start(self, server: Server) -> str:
        await THREADS.run(import_module, _OAUTH)  # The SDK is slow to import.
        from bandstand.runtime.features.mcp.oauth import SignIn

        await self.cancel(server.name)
        attempt = SignIn(server.spec.expanded(self.root), self.file)
        address = await attempt.start(server.challenge)
        self._attempts[server.name] = attempt, self.tasks.start(self._complete(server.name, attempt))
        return address

    def paste(self, name: str, address: str) -> None:
        attempt, _ = self._attempt(name)
        attempt.paste(address)

    async def wait(self, name: str) -> None:
        _, task = self._attempt(name)
        await asyncio.wait([task])
        if failure := "The sign-in was given up." if task.cancelled() else task.result():
            raise BandstandError(failure)

    async def cancel(self, name: str) -> None:
        if attempt := self._attempts.pop(name, None):
            await cancel_and_wait([attempt[1]])

    async def sign_out(self, spec: ServerSpec) -> str:
        await THREADS.run(import_module, _OAUTH)
        from bandstand.runtime.features.mcp.oauth import sign_out

        return await sign_out(spec.expanded(self.root), self.file)

    def _attempt(self, name: str) -> tuple["SignIn", asyncio.Task[str]]:
        if name not in self._attempts:
            raise BandstandError(f"No sign-in to {name} is under way: use /mcp login {name}.")
        return self._attempts[name]

    async def _complete(self, name: str, attempt: "SignIn") -> str:
        try:
            await attempt.finish()
            await self.restart(name)
        except BandstandError as error:
            return str(error)
        return ""
