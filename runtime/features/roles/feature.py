"""Tells the model which roles there are, and holds each agent to its role and to other tools' rules."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bandstand.runtime.config.library import Library
from bandstand.runtime.config.limits import Restriction
from bandstand.runtime.config.permissions import find_permissions
from bandstand.runtime.config.roles import list_roles
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.features.roles.holding import Holding
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Intent
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import Action, Tool


class Roles(Feature):
    """The list of roles changes only when their files do, so that providers' caches keep hitting."""

    def __init__(self, library: Library, equipment: Equipment, notices: Notices) -> None:
        self._library, self._equipment, self._notices = library, equipment, notices
        self._from_settings: dict[Path, Restriction] = {}
        # That of each agent's latest run, by the agent's id.
        self._holding: dict[str, Holding] = {}
        self._listed: object = None
        self._listing = ""

    def offered(self, agent: Agent, tools: list[Tool]) -> list[Tool]:
        if self._listed is not self._library.roles:
            self._listed, self._listing = self._library.roles, list_roles(self._library.roles.values())
        return [_WithRoles(tool, self._listing) if tool.name == "spawn_subagent" else tool for tool in tools]

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        self._read_settings()
        # An ancestor's limits hold too, or a role could hand the work to a child that has none.
        of_roles = [role.restriction for role in self._equipment.roles(agent)]
        restrictions = [each for each in (*self._from_settings.values(), *of_roles) if each]
        holding = self._holding[agent.id] = Holding(agent, self._equipment.toolbox, lambda: restrictions)
        limits_reading = any(limit.subject == "read" for each in restrictions for limit in (*each.denials, *each.asks))
        agent.bench.withholds = holding.withholds if limits_reading else None
        return [holding] if restrictions else []

    def caution(self, agent: Agent, tool: str, intent: Intent) -> str:
        return self._holding[agent.id].caution(tool, intent)

    def _read_settings(self) -> None:
        """A file that breaks keeps its last good rules, so that a slip while editing it lifts no denial."""
        before, self._from_settings = self._from_settings, {}
        for file in find_permissions(self._library.workspace) if self._library.settings.read_other_tools else ():
            path = file.source.path
            if file.restriction is not None:
                self._from_settings[path] = file.restriction
            elif path in before:
                self._from_settings[path] = before[path]
                self._notices.warn_once(f"{file.source.skipped} Its last good deny and ask rules hold.")
            else:
                self._notices.warn_once(f"{file.source.skipped} Until then, its deny and ask rules do not apply.")


class _WithRoles(Tool):
    """A tool whose `persona` parameter lists the roles."""

    def __init__(self, tool: Tool, listing: str) -> None:
        self._tool = tool
        self.name, self.description, self.risk = tool.name, tool.description, tool.risk
        properties = tool.parameters["properties"]
        persona = {**properties["persona"], "description": f"A role:\n{listing}"}
        self.parameters = {**tool.parameters, "properties": {**properties, "persona": persona}}

    def understand(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return self._tool.understand(arguments)

    def independent(self, arguments: Mapping[str, Any]) -> bool:
        return self._tool.independent(arguments)

    async def prepare(self, context: ToolContext, arguments: Mapping[str, Any]) -> Action:
        return await self._tool.prepare(context, arguments)
