"""When definitions would crowd the window, an agent gets one tool that finds and loads the others."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.features.mcp.naming import LOADER
from bandstand.runtime.features.mcp.tools import McpTool
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import Action, Tool

SHARE_OF_WINDOW = 0.1
ASSUMED_WINDOW = 128_000
# OpenAI takes 128 tools, and the built-in ones need their places.
MAX_OFFERED = 90
MAX_FOUND = 5


def room_for_tools(window: int | None) -> int:
    return int((window or ASSUMED_WINDOW) * SHARE_OF_WINDOW)


def fits(tools: Sequence[McpTool], room: int) -> bool:
    return len(tools) <= MAX_OFFERED and sum(tool.tokens for tool in tools) <= room


def on_demand(
    tools: list[Tool], window: int | None, loaded: Callable[[], Sequence[str]], keep: Callable[[list[str]], None]
) -> list[Tool]:
    """The tools to offer. `loaded` and `keep` read and save the names that an agent has loaded."""
    external = [tool for tool in tools if isinstance(tool, McpTool)]
    room = room_for_tools(window)
    if fits(external, room):
        return tools
    loader = Loader(external, room, loaded, keep)
    return [*(tool for tool in tools if not isinstance(tool, McpTool)), loader, *loader.loaded]


class Loader(Tool):
    """The tool with which an agent finds MCP tools and adds them to those that it is offered.

    It is made for one agent, from the tools that the agent may use, and so can reveal no other.
    """

    name = LOADER
    risk = Risk.READ
    parameters: Mapping[str, Any] = {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "Exact tool names, or words for what you need."}},
        "required": ["query"],
    }

    def __init__(
        self,
        tools: Sequence[McpTool],
        room: int,
        loaded: Callable[[], Sequence[str]],
        keep: Callable[[list[str]], None],
    ) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._room = room
        self._loaded = loaded
        self._keep = keep

    @property
    def loaded(self) -> list[McpTool]:
        return [self._tools[name] for name in self._loaded() if name in self._tools]

    @property
    def description(self) -> str:  # type: ignore[override]
        servers = [(name, list(tools)) for name, tools in groupby(self._tools.values(), lambda tool: tool.server.name)]
        # The room is in tokens and a share is in characters, so the lists take under a third of the room.
        share = max(120, self._room // len(servers))
        lines = [
            f"{name} ({count(len(tools), 'tool')}): {one_line(', '.join(tool.name for tool in tools), share)}"
            for name, tools in servers
        ]
        return "\n".join(["Find and load the tools of these MCP servers, so that you can call them.", *lines])

    async def prepare(self, context: ToolContext, arguments: Mapping[str, Any]) -> Action:
        query = arguments.get("query")
        query = " ".join(map(str, query)) if isinstance(query, list) else query
        if not isinstance(query, str) or not query.strip():
            raise ToolError(f"{LOADER} takes a query: tool names, or words for what you need.")

        # It is async so that it runs on the event loop, where an agent's state is changed, and not in a thread.
        async def perform() -> ToolResult:
            return self._load(query[:5000])

        return Action(Intent(self.risk), perform)

    def _load(self, query: str) -> ToolResult:
        named = [self._tools[word] for word in dict.fromkeys(re.findall(r"[\w-]+", query)) if word in self._tools]
        if not (found := named or self._search(query)):
            return ToolResult("No tool matches. Try other words, or a server's name.", display=Display(summary="none"))
        taken = found[: MAX_OFFERED if named else MAX_FOUND]
        while len(taken) > 1 and not fits(taken, self._room):
            taken.pop()
        # New ones go last, so that the prompt's start stays the same. The oldest make room.
        kept = list(dict.fromkeys([*self.loaded, *taken]))
        older = [tool for tool in kept if tool not in taken]
        while older and not fits(kept, self._room):
            kept.remove(older.pop(0))
        self._keep([tool.name for tool in kept])
        lines = ["Loaded, and ready to call:", *(f"{tool.name}: {one_line(tool.description)}" for tool in taken)]
        if others := [tool.name for tool in found if tool not in taken][:30]:
            lines.append(f"These match too, and can be loaded by name: {', '.join(others)}")
        return ToolResult("\n".join(lines), display=Display(summary=count(len(taken), "tool")), untrusted=True)

    def _search(self, query: str) -> list[McpTool]:
        """A rare word counts for more than a common one, and a name for more than a description."""
        scores = dict.fromkeys(self._tools.values(), 0.0)
        texts = {tool: (tool.name.lower(), tool.description.lower()) for tool in scores}
        for word in list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))[:30]:
            stem = word.removesuffix("s") if len(word) > 3 else word
            weights = {tool: _match_weight(stem, name, text) for tool, (name, text) in texts.items()}
            hits = {tool: weight for tool, weight in weights.items() if weight}
            for tool, weight in hits.items():
                scores[tool] += weight / len(hits)
        return sorted((tool for tool in scores if scores[tool]), key=lambda tool: -scores[tool])


def _match_weight(word: str, name: str, description: str) -> int:
    in_name = 3 if word in name else 0
    in_description = 1 if word in description else 0
    return in_name + in_description
