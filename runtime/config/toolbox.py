"""Which tools an agent has: the bundle that its persona permits, plus `tools`, minus `deniedTools`."""

from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.config.agent_file import AgentFile
from bandstand.runtime.config.personas import Persona

DELEGATION, SHELL = "Delegation", "Shell"
_BOARD = ("post_to_blackboard", "read_blackboard")


@frozen
class ToolGroup:
    """Tools that an agent's file or a persona can name together. Groups of one name are joined."""

    name: str
    tools: tuple[str, ...]
    # "bundle": unless the persona narrows them. "named": only if the agent's file lists them. "always": unless denied.
    granted: Literal["bundle", "named", "always"] = "bundle"
    # What the agent form says of it. A group without these words has no switch there.
    about: str = ""


class Toolbox:
    """The names of the built-in tools, and the rules by which names and patterns choose among all tools."""

    def __init__(self, groups: Iterable[ToolGroup]) -> None:
        self.declared = tuple(groups)
        self.groups: dict[str, tuple[str, ...]] = {}
        for group in self.declared:
            self.groups[group.name] = (*self.groups.get(group.name, ()), *group.tools)
        self.built_in = tuple(name for names in self.groups.values() for name in names)
        self.bundle = frozenset(name for group in self.declared if group.granted == "bundle" for name in group.tools)
        self._always = [group.name for group in self.declared if group.granted == "always"]
        # A pattern that matches the first tool of one of these groups matches the rest of that group too.
        self._comes_with = {name: self.groups[key][0] for key in (DELEGATION, SHELL) for name in self.groups[key]}

    def matcher(self, patterns: Iterable[str]) -> Callable[[str], bool]:
        """A test for tool names, from names, patterns and names of groups."""
        expanded = tuple(self.expanded(patterns))
        return lambda name: _matches(name, self._comes_with.get(name, name), expanded)

    def expanded(self, patterns: Iterable[str]) -> list[str]:
        return [each for pattern in patterns for each in self.groups.get(pattern, (pattern,))]

    def lead_tools(self, existing: Iterable[str], agent: AgentFile, persona: Persona) -> list[str]:
        permitted = self.matcher(["*"] if persona.tools is None else persona.tools)
        granted = self.matcher([*agent.config.tools, *self._always])
        denied = self.matcher(agent.config.denied_tools)
        return [
            name
            for name in existing
            if ((name in self.bundle and permitted(name)) or granted(name)) and not denied(name)
        ]

    def child_tools(self, parents: Iterable[str], asked: Iterable[str] | None, persona: Persona | None) -> list[str]:
        """Never more than the parent's. A child keeps the board and `retrieve_tool_result` if its parent has them."""
        wanted = self.matcher(["*"] if asked is None else [*asked, *_BOARD, "retrieve_tool_result"])
        permitted = self.matcher(["*"] if not persona or persona.tools is None else persona.tools)
        return [name for name in parents if wanted(name) and (name not in self.bundle or permitted(name))]

    def without_delegation(self, names: Iterable[str], *, keep_board: bool) -> list[str]:
        return [name for name in names if name not in self.groups[DELEGATION] or (keep_board and name in _BOARD)]

    def unknown_tool_names(self, agent: AgentFile, external: Collection[str] | None = None) -> list[str]:
        """A warning for each name that matches no tool. MCP names are checked only if `external` is given."""
        known = [*self.built_in, *(external or ())]
        warnings = []
        for key, patterns in (("tools", agent.config.tools), ("deniedTools", agent.config.denied_tools)):
            for pattern in patterns:
                cannot_check = pattern.startswith("mcp_") and (external is None or pattern == "mcp_*")
                if not cannot_check and not any(map(self.matcher([pattern]), known)):
                    effect = "denies nothing" if key == "deniedTools" else "grants nothing"
                    hint = suggestion(pattern, known)
                    warnings.append(
                        f'The agent {agent.id} lists "{pattern}" in {key}, which is no tool and {effect}.{hint}'
                    )
        return warnings


@lru_cache(maxsize=8192)
def _matches(name: str, comes_with: str, patterns: tuple[str, ...]) -> bool:
    """Cached, since every tool is tested several times for each model call of each agent."""
    return any(fnmatchcase(name, pattern) or fnmatchcase(comes_with, pattern) for pattern in patterns)
