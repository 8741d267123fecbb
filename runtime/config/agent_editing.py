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
        # Each switch's description and tools, by its name. A tool that writes has a switch apart from its group's.
        self._switches: dict[str, tuple[str, list[str]]] = {}
        for group in toolbox.declared:
            if group.about:
                self._switches[group.name] = group.about, [name for name in group.tools if name not in _WRITING_TOOLS]
            self._switches |= {name: (_WRITING_TOOLS[name], [name]) for name in group.tools if name in _WRITING_TOOLS}
        self._switches["mcp_*"] = "the tools of your MCP servers", ["mcp_*"]

    def describe(self, agent: AgentFile | None) -> AgentInfo:
        """The form's fields for an agent or, given None, the values that a new agent starts from."""
        data = self._file_data(agent)
        shown = agent or AgentFile.model_validate({"id": "new", **data})
        switches = [
            ToolSwitch(name, about, self._is_on(data["config"], name)) for name, (about, _) in self._switches.items()
        ]
        return AgentInfo(
            id=agent.id if agent else "",
            name=shown.name,
            description=shown.description,
            persona=shown.config.persona,
            model=shown.config.llm.route or "",
            tools=switches,
        )

    def save(self, edited: AgentInfo) -> AgentFile:
        library = self._library
        existing = library.agent(edited.id) if edited.id else None
        before = self.describe(existing)
        data = self._file_data(existing)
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
            if switch.name in self._switches and switch.is_on != self._is_on(config, switch.name):
                self._set_switch(config, switch)
        data["id"] = existing.id if existing else self._free_id(edited.name)
        return save_agent(library.agent_paths.get(data["id"]) or agent_path(library.home, data["id"]), data)

    def _file_data(self, agent: AgentFile | None) -> dict[str, Any]:
        if not agent:
            return {"config": {"persona": "coder", "tools": ["mcp_*"]}}
        return {"config": {}, **agent.model_dump(by_alias=True, exclude_unset=True)}

    def _free_id(self, name: str) -> str:
        stem = id_from_name(name) or "agent"
        library = self._library
        # The stem is shortened so that the number fits within the 64 characters of an id.
        ids = (stem if number == 1 else f"{stem[:60]}-{number}" for number in range(1, 10_000))
        return next(each for each in ids if each not in library.agents and not agent_path(library.home, each).exists())

    def _is_on(self, config: dict[str, Any], switch: str) -> bool:
        toolbox = self._toolbox
        granted, denied = toolbox.matcher(config.get("tools", [])), toolbox.matcher(config.get("deniedTools", []))
        _, members = self._switches[switch]
        return any((tool in toolbox.bundle or granted(tool)) and not denied(tool) for tool in members)

    def _set_switch(self, config: dict[str, Any], switch: ToolSwitch) -> None:
        """Take the switch's tools off both lists, then list them only if they would otherwise be set wrongly."""
        _, members = self._switches[switch.name]
        for key in ("tools", "deniedTools"):
            config[key] = [each for each in self._toolbox.expanded(config.get(key, [])) if each not in members]
        if self._is_on(config, switch.name) != switch.is_on:
            config["tools" if switch.is_on else "deniedTools"] += members
