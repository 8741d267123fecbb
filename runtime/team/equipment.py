"""What each agent works with: its model, its persona and its tools."""

from collections.abc import Collection, Iterable
from types import ModuleType

from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.personas import Persona
from bandstand.runtime.config.toolbox import Toolbox
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.providers import provider_of
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.tools.tool import Tool, tools_of


class ToolSource:
    """Something that has tools: by default, its methods that are marked with `@tool`."""

    def tools(self) -> Iterable[Tool]:
        """Those of its tools that can work now. It is called before each model call."""
        return tools_of(self)

    def offered(self, agent: Agent, tools: list[Tool]) -> list[Tool]:
        """Of all the tools that an agent may use, those whose definitions go to the model."""
        return tools


class ModuleTools(ToolSource):
    """The tools that are plain functions of these modules."""

    def __init__(self, *modules: ModuleType) -> None:
        self._tools = [tool for module in modules for tool in tools_of(module)]

    def tools(self) -> Iterable[Tool]:
        return self._tools


class Equipment:
    """Works out any agent's model, persona and tools. A child never has more tools than its parent."""

    def __init__(self, choices: Choices, toolbox: Toolbox, notices: Notices) -> None:
        self.toolbox = toolbox
        self.sources: list[ToolSource] = []
        self._choices = choices
        self._notices = notices

    def model(self, agent: Agent) -> str:
        """The agent's own model, or the lead's if the lead has switched to another provider.

        A switch forgets the address of the earlier provider, so a child cannot stay there.
        """
        lead_model = self._choices.model
        if agent.spec and provider_of(agent.spec.model) == provider_of(lead_model):
            return agent.spec.model
        return lead_model

    def llm(self, agent: Agent) -> BaseLLM:
        """The backend that the agent's run is using or, at rest, that its next will use."""
        return agent.run.config.llm if agent.run else self._choices.llm(self.model(agent))

    def persona(self, agent: Agent) -> Persona:
        named = (each.spec.persona for each in agent.lineage() if each.spec and each.spec.persona)
        return self._choices.library.persona(next(named, self._choices.persona))

    def working_tools(self) -> dict[str, Tool]:
        """Every tool that can work in this conversation, in a fixed order."""
        tools = {tool.name: tool for source in self.sources for tool in source.tools()}
        return {name: tools[name] for name in dict.fromkeys([*self.toolbox.built_in, *tools]) if name in tools}

    def tool_names(self, agent: Agent, existing: Collection[str] | None = None) -> list[str]:
        existing = self.working_tools() if existing is None else existing
        if agent.parent and agent.spec:
            persona = self.persona(agent) if agent.spec.persona else None
            names = self.toolbox.child_tools(self.tool_names(agent.parent, existing), agent.spec.tools, persona)
        else:
            names = self.toolbox.lead_tools(existing, self._choices.agent, self.persona(agent))
        if agent.depth >= self._choices.library.settings.max_subagent_depth:
            return self.toolbox.without_delegation(names, keep_board=bool(agent.parent))
        return names

    def tools(self, agent: Agent) -> list[Tool]:
        existing = self.working_tools()
        return [existing[name] for name in self.tool_names(agent, existing)]

    def offered(self, agent: Agent) -> list[Tool]:
        if agent.run and (llm := agent.run.config.llm).info.tools is False:
            self._notices.warn_once(f"{llm.model} cannot call tools, so it can only talk. /model lists others.")
            return []
        tools = self.tools(agent)
        for source in self.sources:
            tools = source.offered(agent, tools)
        return tools
