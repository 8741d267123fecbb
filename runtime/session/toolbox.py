"""Which tools an agent has: the bundle that its persona permits, plus `tools`, minus `deniedTools`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatchcase

from bandstand.runtime.agents.agent_file import AgentFile
from bandstand.runtime.agents.personas import Persona
from bandstand.runtime.base.text import suggestion

GROUPS = {
    "Files": ("read_file", "ls", "find", "grep", "cd", "write_file", "edit_file"),
    "Shell": ("execute_command", "read_command_output", "stop_command"),
    "Delegation": (
        *("spawn_subagent", "map_subagents", "wait_subagents", "list_subagents", "steer_subagent"),
        *("post_to_blackboard", "read_blackboard"),
    ),
    "Context": ("retrieve_tool_result", "load_skill", "manage_todos", "ask_user_question"),
    "Web": ("web_fetch", "web_search"),
    "Code": ("run_code",),
    "Memory": ("view_memory", "manage_memory"),
    "Notes": ("read_notes", "write_note"),
    "Media": ("analyze_media", "generate_media"),
}
BUNDLE = frozenset(
    name for group in ("Files", "Shell", "Delegation", "Context", "Web", "Code") for name in GROUPS[group]
)
BUILT_IN = tuple(name for names in GROUPS.values() for name in names)
# These come and go with another tool.
_COMES_WITH: Mapping[str, str] = {
    **dict.fromkeys(GROUPS["Delegation"][1:], "spawn_subagent"),
    **dict.fromkeys(GROUPS["Shell"][1:], "execute_command"),
}
_BOARD = ("post_to_blackboard", "read_blackboard")


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """A test for tool names, from names, patterns and names of groups."""
    expanded = [each for pattern in patterns for each in GROUPS.get(pattern, (pattern,))]
    return lambda name: any(
        fnmatchcase(name, pattern) or fnmatchcase(_COMES_WITH.get(name, name), pattern) for pattern in expanded
    )


def lead_tools(existing: Iterable[str], agent: AgentFile, persona: Persona) -> list[str]:
    permitted = matcher(["*"] if persona.tools is None else persona.tools)
    granted, denied = matcher([*agent.config.tools, "Media"]), matcher(agent.config.denied_tools)
    return [name for name in existing if ((name in BUNDLE and permitted(name)) or granted(name)) and not denied(name)]


def child_tools(parents: Iterable[str], asked: Iterable[str] | None, persona: Persona | None) -> list[str]:
    """Never more than the parent's. A child keeps the board and `retrieve_tool_result` unless the parent lacks them."""
    wanted = matcher(["*"] if asked is None else [*asked, *_BOARD, "retrieve_tool_result"])
    permitted = matcher(["*"] if not persona or persona.tools is None else persona.tools)
    return [name for name in parents if wanted(name) and (name not in BUNDLE or permitted(name))]


def without_delegation(names: Iterable[str], *, keep_board: bool) -> list[str]:
    return [name for name in names if name not in GROUPS["Delegation"] or (keep_board and name in _BOARD)]


def unknown_tool_names(agent: AgentFile, external: Collection[str] | None = None) -> list[str]:
    """A warning for each name that matches no tool. MCP names are judged only when `external` lists the servers'."""
    known, warnings = [*BUILT_IN, *(external or ())], []
    for key, patterns in (("tools", agent.config.tools), ("deniedTools", agent.config.denied_tools)):
        for pattern in patterns:
            unjudged = pattern.startswith("mcp_") and (external is None or pattern == "mcp_*")
            if not unjudged and not any(map(matcher([pattern]), known)):
                effect = "denies nothing" if key == "deniedTools" else "grants nothing"
                hint = suggestion(pattern, known)
                warnings.append(
                    f'The agent {agent.id} lists "{pattern}" in {key}, which is no tool and {effect}.{hint}'
                )
    return warnings
