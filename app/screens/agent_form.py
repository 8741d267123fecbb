"""The form that creates or edits an agent: a list of its fields, each opening a dialog of its own."""

from copy import deepcopy
from typing import Any

from bandstand.app.commands.models import pick_model
from bandstand.app.screens.dialogs import Picker, Prompt
from bandstand.app.shell import Shell
from bandstand.runtime.agents.agent_file import AgentFile, agent_path, id_from_name, save_agent, with_model
from bandstand.runtime.agents.library import Library
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.llm.discovery import local_models
from bandstand.runtime.session.toolbox import BUNDLE, GROUPS, matcher
from bandstand.widgets.choices import Choice

_ABOUT = {
    "Files": "read and search files",
    "write_file": "create and replace files",
    "edit_file": "edit files",
    "Shell": "run commands",
    "Delegation": "start and manage subagents",
    "Web": "fetch pages and search",
    "Code": "run Python in a sandbox",
    "Memory": "remember across conversations",
    "Notes": "read and write shared notes",
    "mcp_*": "the tools of your MCP servers",
}


async def agent_form(app: Shell, library: Library, agent: AgentFile | None) -> AgentFile | None:
    """Returns the saved agent, or None if the user backed out."""
    fresh = {"config": {"persona": "coder", "tools": ["mcp_*"]}}
    data: dict[str, Any] = deepcopy(agent.model_dump(by_alias=True, exclude_unset=True) if agent else fresh)
    config, field = data.setdefault("config", {}), "" if agent else "name"
    while field != "save":
        await _edit(app, library, data, field)
        if not agent and not data.get("name"):
            return None
        shown = AgentFile.model_validate({"id": "new", **data})
        off = [name for name in _ABOUT if not _has(config, name)]
        choices = [
            Choice("name", "Name", shown.title),
            Choice("description", "Description", shown.description or "none"),
            Choice("persona", "Persona", shown.config.persona),
            Choice("model", "Model", shown.config.llm.route or "your default"),
            Choice("tools", "Tools", f"all but {', '.join(off)}" if off else "all"),
            Choice("save", "Save", "write its file"),
        ]
        title = f"Edit {agent.title}" if agent else "New agent"
        if not (picked := await app.dialog(Picker(title, choices, start="description" if field == "name" else field))):
            return None
        field = picked.value
    if not agent:
        stem = id_from_name(data["name"]) or "agent"
        ids = (stem if number == 1 else f"{stem[:60]}-{number}" for number in range(1, 10_000))
        data["id"] = next(
            each for each in ids if each not in library.agents and not agent_path(app.home, each).exists()
        )
    return save_agent(library.agent_paths.get(data["id"]) or agent_path(app.home, data["id"]), data)


async def _edit(app: Shell, library: Library, data: dict[str, Any], field: str) -> None:
    config = data["config"]
    if field in ("name", "description"):
        typed = await app.dialog(Prompt(f"The agent's {field}", value=data.get(field, "")))
        data |= {} if typed is None else {field: typed}
    elif field == "persona":
        choices = [Choice(each.name, each.name, each.description) for each in library.personas.values()]
        if picked := await app.dialog(Picker("Persona", choices, start=config.get("persona"))):
            config["persona"] = picked.value
    elif field == "model":
        if model := await pick_model(app, await local_models(), None):
            config["llm"] = with_model(config.get("llm", {}), model)
    elif field == "tools":
        last = None
        while True:
            choices = [
                Choice(name, f"{'on ' if _has(config, name) else 'off'}  {name}", about)
                for name, about in _ABOUT.items()
            ]
            if not (picked := await app.dialog(Picker("Tools", choices, start=last, verb="switch on or off"))):
                return
            _switch(config, last := picked.value)


def _members(name: str) -> tuple[str, ...]:
    return GROUPS["Files"][:5] if name == "Files" else GROUPS.get(name, (name,))


def _has(config: dict[str, Any], name: str) -> bool:
    granted, denied = matcher(config.get("tools", [])), matcher(config.get("deniedTools", []))
    return any((tool in BUNDLE or granted(tool)) and not denied(tool) for tool in _members(name))


def _switch(config: dict[str, Any], name: str) -> None:
    members, turning_on = _members(name), not _has(config, name)
    for key in ("tools", "deniedTools"):
        listed = [each for entry in config.get(key, []) for each in GROUPS.get(entry, (entry,))]
        config[key] = [each for each in listed if each not in members]
    if _has(config, name) != turning_on:
        config["tools" if turning_on else "deniedTools"] += members


class FormApp(Shell, inherit_bindings=False):
    """The form alone, for the command line."""

    def __init__(self, library: Library, agent: AgentFile | None) -> None:
        super().__init__(library.home)
        self._library, self._agent = library, agent
        self.saved: AgentFile | None = None
        self.failure: BandstandError | None = None

    def on_mount(self) -> None:
        self.run_worker(self._fill_in())

    async def _fill_in(self) -> None:
        try:
            self.saved = await agent_form(self, self._library, self._agent)
        except BandstandError as error:
            self.failure = error
        self.exit()
