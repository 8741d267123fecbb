"""What each agent works with: its role, its model, its persona and its tools."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from types import ModuleType

from bandstand.runtime.api.updates import AgentAdded
from bandstand.runtime.base.text import one_line, suggestion
from bandstand.runtime.config.agent_file import ModelChoice
from bandstand.runtime.config.choices import Choices, skills_of
from bandstand.runtime.config.limits import deciding
from bandstand.runtime.config.personas import Persona
from bandstand.runtime.config.roles import Role, list_roles
from bandstand.runtime.config.skills import Skill
from bandstand.runtime.config.toolbox import Toolbox
from bandstand.runtime.exceptions import ConfigError, ToolError
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.providers import provider_of
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.models import allowed_model, own_route, role_model
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.tools.tool import Tool, tools_of

# A patch can do all that these can, so an agent has `apply_patch` only together with both.
_WRITING_TOOLS = frozenset({"write_file", "edit_file"})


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
        self._roles_in_use: dict[str, Role] = {}

    def role_named(self, name: str) -> Role:
        """The role that a parent asks for. The error lists those that there are."""
        library = self._choices.library
        try:
            if role := library.role(name):
                return role
        except ConfigError as error:
            raise ToolError(str(error)) from error
        if name.startswith("?"):
            word = name[1:].strip().lower()
            alike = [role for role in library.roles.values() if word in f"{role.name} {role.description}".lower()]
            raise ToolError(f"Nothing was started. The roles that match:\n{list_roles(alike, 12_000) or 'none'}")
        listed = one_line(", ".join(sorted(library.roles)), 4000)
        raise ToolError(f'There is no persona "{name}".{suggestion(name, library.roles)} Choose from: {listed}.')

    async def cast(self, spec: AgentAdded, parent: Agent, wanted_model: str) -> AgentAdded:
        """A request for a child, completed with its model and with what its role says.

        The role's limits can only lower the parent's, and only a role of the user's own leads to another provider.
        """
        llm, stated = self.llm(parent), self._choices.library.settings.models
        if not spec.persona:
            return replace(spec, model=await allowed_model(llm, wanted_model, stated))
        role = self.role_named(spec.persona)
        self._check_tools(role, parent)
        model, why_not = await role_model(llm, role, self._choices)
        is_elsewhere = provider_of(model) != llm.provider or role.llm.api_base
        if wanted_model and is_elsewhere:
            raise ToolError(f"The user has set the model of {role.name}. Leave out `model`.")
        if wanted_model:
            model = await allowed_model(llm, wanted_model, stated)
        elif why_not:
            self._notices.warn_once(f"The role {role.name} runs on {model}, not {role.model}: {why_not}.")
        return replace(
            spec,
            persona=role.name,
            model=model,
            max_iterations=min(spec.max_iterations, role.max_iterations or spec.max_iterations),
            max_cost=min((cap for cap in (spec.max_cost, role.max_cost) if cap is not None), default=None),
            isolation=spec.isolation or role.isolation,
        )

    def _check_tools(self, role: Role, parent: Agent) -> None:
        for warning in role.unknown_tools(self.toolbox):
            self._notices.warn_once(f"In the role {role.name}, {warning}")
        if (listed := role.tools or role.persona.tools) and not any(
            map(self.toolbox.matcher(listed), self.tool_names(parent))
        ):
            raise ToolError(f"The role {role.name} would have no tools: you have none of {', '.join(listed)}.")

    def roles(self, agent: Agent) -> list[Role]:
        """Its own role, if it was given one, and then those of its ancestors."""
        return [self._role(each.spec.persona) for each in agent.lineage() if each.spec and each.spec.persona]

    def _role(self, name: str) -> Role:
        """A child keeps its role if the file goes away, as a project's does when the user changes branch."""
        library = self._choices.library
        if role := library.roles.get(name):
            self._roles_in_use[name] = role
        if name not in self._roles_in_use:
            raise ConfigError(f'The role "{name}" no longer exists. Put its file back, or start another subagent.')
        return self._roles_in_use[name]

    def _naming_provider(self, agent: Agent) -> Role | None:
        """The nearest role, of the user's own, that led a child or its ancestor to the child's provider."""
        for spec in (each.spec for each in agent.lineage() if each.spec and each.spec.persona):
            role = self._role(spec.persona)
            if own_route(role, self._choices) == spec.model:
                return role if agent.spec and provider_of(agent.spec.model) == provider_of(spec.model) else None
        return None

    def model(self, agent: Agent) -> str:
        """The agent's own model, or the lead's if the lead has switched to another provider.

        A switch forgets the address of the earlier provider, so a child cannot stay there unless its role names it.
        """
        lead_model = self._choices.model
        if agent.spec and (provider_of(agent.spec.model) == provider_of(lead_model) or self._naming_provider(agent)):
            return agent.spec.model
        return lead_model

    def llm(self, agent: Agent) -> BaseLLM:
        """The backend that the agent's run is using or, at rest, that its next will use."""
        if agent.run:
            return agent.run.config.llm
        naming = self._naming_provider(agent)
        effort = next((role.effort for role in self.roles(agent) if role.effort), None)
        # The copy is not validated, so a level of the provider's own, such as "max", is passed on.
        choice = (naming.llm if naming else ModelChoice()).model_copy(update={"reasoning": effort})
        return self._choices.llm(self.model(agent), role=choice)

    def persona(self, agent: Agent) -> Persona:
        role = next(iter(self.roles(agent)), None)
        persona = role.persona if role else self._choices.library.persona(self._choices.persona)
        wearer = (role and role.agent) or self._choices.agent
        return persona.worn_by(wearer.title, wearer.description)

    def skills(self, agent: Agent) -> dict[str, Skill]:
        skills = self._choices.skills
        for role in self.roles(agent):
            skills = skills_of(role.agent, skills) if role.agent else skills
            if limits := [each for each in role.limits if each.subject == "skill"]:
                skills = {name: skill for name, skill in skills.items() if not deciding(limits, [name])}
        return skills

    def working_tools(self) -> dict[str, Tool]:
        """Every tool that can work in this conversation, in a fixed order."""
        tools = {tool.name: tool for source in self.sources for tool in source.tools()}
        return {name: tools[name] for name in dict.fromkeys([*self.toolbox.built_in, *tools]) if name in tools}

    def tool_names(self, agent: Agent, existing: Collection[str] | None = None) -> list[str]:
        existing = self.working_tools() if existing is None else existing
        if agent.parent and agent.spec:
            asked = agent.spec.tools
            if asked and "apply_patch" in asked:
                asked = [*asked, *_WRITING_TOOLS]
            names = self.toolbox.child_tools(self.tool_names(agent.parent, existing), asked, None)
            if agent.spec.persona:
                names = self._role(agent.spec.persona).narrow(names, self.toolbox)
        else:
            persona = self._choices.library.persona(self._choices.persona)
            names = Role.of_agent(agent.id, self._choices.agent, persona).narrow(existing, self.toolbox)
        if not _WRITING_TOOLS.issubset(names):
            names = [name for name in names if name != "apply_patch"]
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
