"""An agent's file as the agent form sees it, and the form's changes written back."""

from typing import Any

from bandstand.runtime.api.commands.library import AgentInfo, ToolSwitch
from bandstand.runtime.config.agent_file import AgentFile, agent_path, id_from_name, save_agent, with_model
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.toolbox import Toolbox

_WRITING_TOOLS = {"write_file": "create and replace files", "edit_file": "edit files"}


class AgentEditor:
    """Reads and writes only the fields that the form has. All else in a file stays as it is."""

    def __init__(self, library: Library, toolbox: Toolbox) -> None:
        self._library, self._toolbox = library, toolbox
        # Each switch's words and tools. The tools that write have switches apart from the rest of their group.
        self._switches: dict[str, tuple[str, list[str]]] = {}
        for group in toolbox.declared:
            if group.about:
                self._switches[group.name] = group.about, [name for name in group.tools if name not in _WRITING_TOOLS]
            self._switches |= {name: (_WRITING_TOOLS[name], [name]) for name in group.tools if name in _WRITING_TOOLS}
        self._switches["mcp_*"] = "the tools of your MCP servers", ["mcp_*"]

    def describe(self, agent: AgentFile | None) -> AgentInfo:
        """With None, what a new agent starts from."""
        data = self._data(agent)
        shown = agent or AgentFile.model_validate({"id": "new", **data})
        switches = [
            ToolSwitch(name, about, self._has(data["config"], name)) for name, (about, _) in self._switches.items()
        ]
        model = shown.config.llm.route or ""
        return AgentInfo(
            agent.id if agent else "", shown.name, shown.description, shown.config.persona, model, switches
        )

    def save(self, edited: AgentInfo) -> AgentFile:
        library = self._library
        existing = library.agent(edited.id) if edited.id else None
        before, data = self.describe(existing), self._data(existing)
        config = data["config"]
        if edited.name != before.name:
            data["name"] = edited.name
        if edited.description != before.description:
            data["description"] = edited.description
        if edited.persona != before.persona:
            config["persona"] = edited.persona
        if edited.model and edited.model != before.model:
            config["llm"] = with_model(config.get("llm", {}), edited.model)
        for switch in edited.tools:
            if switch.name in self._switches and switch.is_on != self._has(config, switch.name):
                self._switch(config, switch)
        data["id"] = existing.id if existing else self._free_id(edited.name)
        return save_agent(library.agent_paths.get(data["id"]) or agent_path(library.home, data["id"]), data)

    def _data(self, agent: AgentFile | None) -> dict[str, Any]:
        if not agent:
            return {"config": {"persona": "coder", "tools": ["mcp_*"]}}
        return {"config": {}, **agent.model_dump(by_alias=True, exclude_unset=True)}

    def _free_id(self, name: str) -> str:
        stem, library = id_from_name(name) or "agent", self._library
        ids = (stem if number == 1 else f"{stem[:60]}-{number}" for number in range(1, 10_000))
        return next(each for each in ids if each not in library.agents and not agent_path(library.home, each).exists())

    def _has(self, config: dict[str, Any], switch: str) -> bool:
        toolbox = self._toolbox
        granted, denied = toolbox.matcher(config.get("tools", [])), toolbox.matcher(config.get("deniedTools", []))
        return any((tool in toolbox.bundle or granted(tool)) and not denied(tool) for tool in self._switches[switch][1])

    def _switch(self, config: dict[str, Any], switch: ToolSwitch) -> None:
        members = self._switches[switch.name][1]
        for key in ("tools", "deniedTools"):
            config[key] = [each for each in self._toolbox.expanded(config.get(key, [])) if each not in members]
        if self._has(config, switch.name) != switch.is_on:
            config["tools" if switch.is_on else "deniedTools"] += members
