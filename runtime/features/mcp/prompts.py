"""A server's prompts, as slash commands."""

import re
import shlex
from typing import Any

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.mcp.content import Content
from bandstand.runtime.features.mcp.server import Server
from bandstand.runtime.features.mcp.wire import ServerError


@frozen
class Prompt:
    """A prompt that a server lists, which is fetched with the arguments that the user types after its command."""

    server: Server
    command: str
    listed: dict[str, Any]

    @property
    def _parameters(self) -> dict[str, bool]:
        """Whether each parameter is required, by its name."""
        return {each["name"]: bool(each.get("required")) for each in self.listed.get("arguments") or []}

    @property
    def usage(self) -> str:
        return " ".join(f"<{name}>" if required else f"[{name}]" for name, required in self._parameters.items())

    @property
    def summary(self) -> str:
        return one_line(f"{self.usage} {self.listed.get('description') or self.listed.get('title') or ''}")

    async def fetch(self, typed: str) -> Content:
        arguments = self._arguments(typed.strip())
        try:
            reply = await self.server.request(lambda connection, _: connection.prompt(self.listed["name"], arguments))
        except ServerError as error:
            raise BandstandError(f"The MCP server {self.server.name} did not give the prompt. {error}") from error
        content = Content()
        with_roles = any(message["role"] != "user" for message in reply["messages"])
        for message in reply["messages"]:
            if with_roles:
                content.texts.append(f"[{message['role']}]")
            content.add(message["content"])
        return content

    def _arguments(self, typed: str) -> dict[str, str]:
        """Values go by `name=value` or by position, and the last one takes the words that are left."""
        names = list(self._parameters)
        if len(names) == 1 and typed and not re.match(rf"{re.escape(names[0])}=|[\"']", typed):
            return {names[0]: typed}
        try:
            words = shlex.split(typed)
        except ValueError:  # A quote is left open, as it is by an apostrophe in ordinary text.
            words = typed.split()
        named: dict[str, str] = {}
        values: list[str] = []
        for word in words:
            name, sign, value = word.partition("=")
            if sign and name in names:
                named[name] = value
            else:
                values.append(word)
        free = [name for name in names if name not in named]
        if free and len(values) > len(free):
            last = len(free) - 1
            values = [*values[:last], " ".join(values[last:])]
        given = named | dict(zip(free, values, strict=False))
        if missing := [name for name, required in self._parameters.items() if required and name not in given]:
            raise BandstandError(f"The prompt needs {', '.join(missing)}: write /{self.command} {self.usage}.")
        return given
