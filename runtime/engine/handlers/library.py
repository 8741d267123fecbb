"""The user's agents, personas and skills."""

from collections.abc import Callable

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.library import AgentInfo, Described, LibraryListing, ListLibrary, SaveAgent
from bandstand.runtime.base.home import short_path
from bandstand.runtime.config.agent_editing import AgentEditor
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.engine.feature_list import TOOLBOX


class LibraryHandlers:
    """Lists the library, and saves agents to it.

    It needs no open conversation, so the host also uses one for the agent form of the command line.
    """

    def __init__(self, choices: Choices, reload: Callable[[], object]) -> None:
        self._choices, self._library, self._reload = choices, choices.library, reload
        self._editor = AgentEditor(choices.library, TOOLBOX)

    @handles
    def list_library(self, command: ListLibrary) -> LibraryListing:
        self._reload()
        library, skills = self._library, self._choices.skills.values()
        return LibraryListing(
            agents=[self._editor.describe(agent) for agent in library.agents.values()],
            current_agent=self._choices.agent.id,
            new_agent=self._editor.describe(None),
            personas=[Described(each.name, each.description, each.prompt) for each in library.personas.values()],
            skills=[Described(each.name, each.description, each.body, short_path(each.folder)) for each in skills],
            skipped_skills=library.skipped_skills,
            skill_folders=[short_path(folder) for folder in library.skill_folders],
        )

    @handles
    def save_agent(self, command: SaveAgent) -> AgentInfo:
        saved = self._editor.save(command.agent)
        self._reload()
        return self._editor.describe(saved)
