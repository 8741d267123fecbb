"""The user's agents, personas and skills."""

from bandstand.runtime.api.command import Command
from bandstand.runtime.base.frozen import frozen


@frozen
class ToolSwitch:
    """A tool, or a group of them, that the agent form can turn on or off."""

    name: str
    about: str
    is_on: bool


@frozen
class AgentInfo:
    """The part of an agent's file that the chat shows and edits. A new agent has no id yet."""

    id: str
    name: str
    description: str
    persona: str
    # Empty for the user's default.
    model: str
    tools: list[ToolSwitch]

    @property
    def title(self) -> str:
        return self.name or self.id


@frozen
class Described:
    """A persona or a skill."""

    name: str
    description: str
    text: str
    folder: str = ""


@frozen
class LibraryListing:
    """All that the user can choose from."""

    agents: list[AgentInfo]
    current_agent: str
    # What the form for a new agent starts from.
    new_agent: AgentInfo
    personas: list[Described]
    # Those that the current agent may use, and for each that did not load, why.
    skills: list[Described]
    skipped_skills: dict[str, str]
    skill_folders: list[str]


class ListLibrary(Command[LibraryListing]):
    """Read the files again, and list what they hold."""


class SaveAgent(Command[AgentInfo]):
    """Write an agent's file. All in it that `AgentInfo` does not hold stays as it is."""

    agent: AgentInfo
