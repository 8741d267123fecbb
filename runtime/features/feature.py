"""The way that an ability, such as MCP or the web, joins a conversation."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

from bandstand.runtime.api.command import Command
from bandstand.runtime.api.state import Status
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.approvals.rules import ProjectFile
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.core.loop import Run
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Intent
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.copies import Copies
from bandstand.runtime.team.equipment import Equipment, ToolSource
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.presence import Presence
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.tool import Tool

Requester = Callable[[Command[Any]], Awaitable[Any]]
# Does one turn of an agent, and gives its answer.
Turn = Callable[[], Awaitable[str]]


@frozen
class Services:
    """What a feature may ask for, by giving a parameter of its constructor one of these names."""

    home: Home
    # The root of the project, and what the user has decided about it.
    project_root: Path
    project_file: ProjectFile
    presence: Presence
    library: Library
    choices: Choices
    team: Team
    copies: Copies
    equipment: Equipment
    policy: Policy
    requests: Requests
    notices: Notices
    tasks: Tasks
    # Takes up edits to the user's files.
    reload: Callable[[], None]
    # The status as it stands, with the policy and the check.
    status: Callable[[], Status]
    # Carries out a command, as a front end's would be.
    request: Requester


@frozen
class Attachment:
    """What is added to the user's message."""

    text: str
    # As data URLs.
    images: tuple[str, ...] = ()
    untrusted: bool = False


class Feature(ToolSource):
    """One is made for each conversation. A subclass overrides only what it needs.

    Its methods marked with `@tool` are its tools, and those marked with `@handles` carry out its commands. What it
    must remember of an agent is a `Record`, kept with `Agent.update_state`.
    """

    # The names of its tools, and which agents get them.
    group: ClassVar[ToolGroup | None] = None

    def __init_subclass__(cls) -> None:
        for name, member in vars(cls).items():
            if isinstance(member, Tool) and name not in (cls.group.tools if cls.group else ()):
                raise TypeError(f"No agent would get the tool {name}: name it in {cls.__name__}.group.")

    @classmethod
    def create(cls, services: Services) -> Self:
        return cls(**{name: getattr(services, name) for name in inspect.signature(cls).parameters})

    async def start(self, stack: AsyncExitStack) -> None:
        """Called as the conversation opens, so it must be quick. `stack` closes after the agents have stopped."""

    async def conduct(self, agent: Agent, turn: Turn) -> str:
        """Await an agent's turn. A feature may act on its end, or follow it with more while the agent stays at work."""
        return await turn()

    async def before_run(self, agent: Agent) -> None:
        """Wait for whatever an agent's turn needs."""

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        """Its hooks for one run. They come after the user's, and before the budget and the gate."""
        return ()

    def caution(self, agent: Agent, tool: str, intent: Intent) -> str:
        """Why the gate must ask the user about this call, whatever the policy. Empty if it need not."""
        return ""

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        """Its parts of the system prompt, by the title under which /context shows each."""
        return {}

    def adjust(self, agent: Agent, run: Run) -> None:
        """Change a run that has been put together, just before it starts."""

    def pinned(self, agent: Agent) -> dict[str, str]:
        """What must survive a compaction word for word, by title."""
        return {}

    async def expand(self, command: str, argument: str) -> Attachment | None:
        """What `/command argument` brings into a message, if the command is this feature's."""
        return None

    async def attach(self, agent: Agent, path: Path) -> Attachment | None:
        """What `@path` brings into a message, if this feature knows that kind of file."""
        return None
