"""The form that creates or edits an agent: a list of its fields, each opening a dialog of its own."""

from dataclasses import replace

from bandstand.app.client_app import ClientApp
from bandstand.app.screens.model_picker import pick_model
from bandstand.app.screens.picker import Picker
from bandstand.app.screens.prompt import Prompt
from bandstand.runtime.api.client import Client
from bandstand.runtime.api.commands.library import AgentInfo, LibraryListing, ListLibrary, SaveAgent, ToolSwitch
from bandstand.runtime.api.commands.models import ListModels
from bandstand.runtime.base.home import Home
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.choices import Choice


async def agent_form(app: ClientApp, library: LibraryListing, agent: AgentInfo) -> AgentInfo | None:
    """Returns the saved agent, or None if the user backed out."""
    is_new = not agent.id
    title = "New agent" if is_new else f"Edit {agent.title}"
    field = "name" if is_new else ""
    while field != "save":
        agent = await _edited(app, library, agent, field)
        if is_new and not agent.name:
            return None
        off = [switch.name for switch in agent.tools if not switch.is_on]
        choices = [
            Choice("name", "Name", agent.title),
            Choice("description", "Description", agent.description or "none"),
            Choice("persona", "Persona", agent.persona),
            Choice("model", "Model", agent.model or "your default"),
            Choice("tools", "Tools", f"all but {', '.join(off)}" if off else "all"),
            Choice("save", "Save", "write its file"),
        ]
        start = "description" if field == "name" else field
        if not (picked := await app.dialog(Picker(title, choices, start=start))):
            return None
        field = picked.value
    return await app.request(SaveAgent(agent))


async def _edited(app: ClientApp, library: LibraryListing, agent: AgentInfo, field: str) -> AgentInfo:
    match field:
        case "name":
            typed = await app.dialog(Prompt("The agent's name", value=agent.name))
            return agent if typed is None else replace(agent, name=typed)
        case "description":
            typed = await app.dialog(Prompt("The agent's description", value=agent.description))
            return agent if typed is None else replace(agent, description=typed)
        case "persona":
            choices = [Choice(each.name, each.name, each.description) for each in library.personas]
            picked = await app.dialog(Picker("Persona", choices, start=agent.persona))
            return replace(agent, persona=picked.value) if picked else agent
        case "model":
            models = await app.request(ListModels())
            chosen = await pick_model(app, models, current=None)
            return replace(agent, model=chosen or agent.model)
        case "tools":
            return replace(agent, tools=await _switched(app, agent.tools))
    return agent


async def _switched(app: ClientApp, switches: list[ToolSwitch]) -> list[ToolSwitch]:
    last = None
    while True:
        choices = [Choice(each.name, f"{'on ' if each.is_on else 'off'}  {each.name}", each.about) for each in switches]
        if not (picked := await app.dialog(Picker("Tools", choices, start=last, verb="switch on or off"))):
            return switches
        last = picked.value
        switches = [replace(each, is_on=not each.is_on) if each.name == last else each for each in switches]


class FormApp(ClientApp, inherit_bindings=False):
    """The form alone, for the command line. It opens no conversation."""

    def __init__(self, client: Client, home: Home, agent_id: str) -> None:
        super().__init__(client, home)
        self._agent_id = agent_id
        self.saved: AgentInfo | None = None
        self.failure: BandstandError | None = None

    def on_mount(self) -> None:
        self.start_client()
        self.run_worker(self._fill_in())

    async def on_unmount(self) -> None:
        await self.stop_client()

    async def _fill_in(self) -> None:
        try:
            library = await self.request(ListLibrary())
            agent = next((each for each in library.agents if each.id == self._agent_id), library.new_agent)
            self.saved = await agent_form(self, library, agent)
        except BandstandError as error:
            self.failure = error
        self.exit()
