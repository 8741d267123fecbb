"""Tells the model which roles there are, and holds each subagent to the limits of its role."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bandstand.runtime.approvals import programs
from bandstand.runtime.approvals.shell_syntax import parse
from bandstand.runtime.base.home import short_path
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.roles import Role, Subject, list_roles
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import SupplyToolResult
from bandstand.runtime.hooks.results import Intent, ToolResult
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import Action, Tool


class Roles(Feature):
    """The list of roles changes only when their files do, so that providers' caches keep hitting."""

    def __init__(self, library: Library, equipment: Equipment) -> None:
        self._library, self._equipment = library, equipment
        self._listed: object = None
        self._listing = ""

    def offered(self, agent: Agent, tools: list[Tool]) -> list[Tool]:
        if self._listed is not self._library.roles:
            self._listed, self._listing = self._library.roles, list_roles(self._library.roles.values())
        return [_WithRoles(tool, self._listing) if tool.name == "spawn_subagent" else tool for tool in tools]

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        # An ancestor's limits hold too, or a role could hand the work to a child that has none.
        roles = [role for role in self._equipment.roles(agent) if role.limits or role.only_reads]
        return [_RoleLimits(roles, agent)] if roles else []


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


@dataclass(eq=False)
class _RoleLimits(Hook):
    """Refuses the commands and paths that a role's file rules out. Whatever it lets by still passes the gate."""

    sees_side_calls = False

    roles: Sequence[Role]
    agent: Agent

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> Effects:
        for role in self.roles:
            if why := _objection(role, event.intent, self.agent.workspace.root):
                text = f"Not run: the role {role.name} {why}. Do what you can without it, and report that."
                return [SupplyToolResult(ToolResult.refusal(text))]
        return None


def _objection(role: Role, intent: Intent, root: Path) -> str:
    if role.only_reads and (intent.changes_anything or intent.writes):
        return "may only read"
    for subject, forms in _subjects(intent, root):
        limits = [limit for limit in role.limits if limit.subject == subject]
        if not forms and any(limit.denies for limit in limits):
            return "is limited to certain commands, and this line is too involved to check"
        if (last := next((each for each in reversed(limits) if any(map(each.matches, forms))), None)) and last.denies:
            allowed = ", ".join(limit.pattern for limit in limits if not limit.denies and limit.pattern != "*")
            verb = "run" if subject == "command" else subject
            return f"may not {verb} {forms[0]}" + (f", only: {allowed}" if allowed and last.pattern == "*" else "")
    return ""


def _subjects(intent: Intent, root: Path) -> Iterator[tuple[Subject, list[str]]]:
    """Each thing that a call touches, in the forms that a pattern may name it by. It has none if it is unknown."""
    if intent.command:
        script = parse(intent.command)
        if script.problem:
            yield "command", []
        for simple in script.commands:
            words = [word.text for word in simple.words]
            words = words[programs.unwrap(words)[0] :]  # `timeout 5 git push` is `git push`.
            yield "command", [] if None in words[:2] else [" ".join(word or "" for word in words)]
    for path in intent.writes:
        yield "edit", [short_path(path, root), str(path)]
    for path in intent.reads:
        yield "read", [short_path(path, root), str(path)]
