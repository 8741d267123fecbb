"""The way that an optional ability, such as MCP or the web, joins a conversation."""

from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bandstand.runtime.subagents.agent import Agent
from bandstand.runtime.tools.tool import Tool

if TYPE_CHECKING:
    from bandstand.runtime.session.session import Session


@dataclass(frozen=True)
class Attachment:
    """What is added to the user's message."""

    text: str
    # As data URLs.
    images: tuple[str, ...] = ()
    untrusted: bool = False


class Feature:
    def __init__(self, session: "Session") -> None:
        self.session = session

    async def start(self, stack: AsyncExitStack) -> None:
        """Called as the conversation opens, so it must be quick. `stack` closes after the agents have stopped."""

    async def before_run(self, agent: Agent) -> None:
        """Wait for whatever an agent's turn needs."""

    def tools(self) -> Iterable[Tool]:
        """Those of its tools that can work now. Called before each model call."""
        return ()

    def offered(self, agent: Agent, tools: list[Tool]) -> list[Tool]:
        """Of the tools that an agent may use, those whose definitions go to the model."""
        return tools

    async def expand(self, command: str, argument: str) -> Attachment | None:
        """What `/command argument` brings into a message, if the command is this feature's."""
        return None

    async def attach(self, agent: Agent, path: Path) -> Attachment | None:
        """What `@path` brings into a message, if this feature knows that kind of file."""
        return None
