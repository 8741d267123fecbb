"""Which tool a model means by a name."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools.arguments import spelling, usage
from bandstand.runtime.tools.habits import OTHER_TOOLS, SIMILAR_TOOLS
from bandstand.runtime.tools.tool import FunctionTool, Tool


def meant_tool(name: str, tools: Mapping[str, Tool]) -> Tool | None:
    """The tool of that name, or else the one built-in tool of the agent's that goes by it elsewhere."""
    if name in tools:
        return tools[name]
    # OpenAI's models put their namespace in front, and its dot has by now become an underscore.
    spelled = spelling(name).removeprefix("functions")
    found = [
        tool
        for tool in tools.values()
        if isinstance(tool, FunctionTool) and spelled in (spelling(tool.name), *OTHER_TOOLS.get(tool.name, ()))
    ]
    return found[0] if len(found) == 1 else None


def no_such_tool(name: str, tools: Mapping[str, Tool], offered: Iterable[Tool]) -> ToolError:
    """A refusal that shows how to call the nearest tool or, if none is near, lists those that are offered."""
    near = [SIMILAR_TOOLS.get(spelling(name), ""), *get_close_matches(name, list(tools), n=1, cutoff=0.7)]
    hint = f"Your tools: {', '.join(tool.name for tool in offered) or 'none'}."
    if tool := next((tools[each] for each in near if each in tools), None):
        hint = f'Did you mean "{tool.name}"? {usage(tool.name, tool.parameters, ("old", "new"))}.'
    return ToolError(f'You have no tool "{name}". {hint}')
