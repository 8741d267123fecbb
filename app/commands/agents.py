"""Agents, personas and skills."""

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import markdown
from bandstand.app.screens.agent_form import agent_form
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.app.skill_names import typed_as
from bandstand.runtime.api.commands.choices import Choose
from bandstand.runtime.api.commands.library import ListLibrary
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.choices import Choice


async def _switch(app: ChatApp, **choice: str) -> None:
    if app.view.busy:  # Subagents take their tools from the lead, so a switch would change them mid-run.
        raise BandstandError("Agents are working. Switch once they have finished, or stop them.")
    await app.request(Choose(choice))


async def agent(app: ChatApp, name: str) -> None:
    library = await app.request(ListLibrary())
    if not name:
        agents = {each.id: each for each in library.agents}
        choices = [Choice(each.id, each.title, each.description, each.model) for each in library.agents]
        choices.append(Choice("", "New agent…"))
        picker = Picker("Agent", choices, start=library.current_agent, verb="switch", other="edit")
        if not (picked := await app.dialog(picker)):
            return
        if not picked.value:
            await create(app, "")
            return
        if picked.other:
            await agent_form(app, library, agents[picked.value])
            return
        name = picked.value
    await _switch(app, agent=name)


async def create(app: ChatApp, _: str) -> None:
    library = await app.request(ListLibrary())
    if made := await agent_form(app, library, library.new_agent):
        app.notify(f"Created {made.title}. Switch to it with /agent {made.id}.")


async def persona(app: ChatApp, name: str) -> None:
    personas = {each.name: each for each in (await app.request(ListLibrary())).personas}
    if not name:
        choices = [Choice(each.name, each.name, each.description) for each in personas.values()]
        picker = Picker(
            "Persona", choices, start=app.view.status.persona, preview=lambda choice: personas[choice.value].text
        )
        picked = await app.dialog(picker)
        name = picked.value if picked else ""
    if name:
        await _switch(app, persona=name)
        app.notify(f"Persona: {app.view.status.persona}.")


async def skills(app: ChatApp, _: str) -> None:
    library = await app.request(ListLibrary())
    visible = {each.name: each for each in library.skills}
    if not visible and not library.skipped_skills:
        folders = ", ".join(library.skill_folders)
        raise BandstandError(f"There are no skills. Put a folder with a SKILL.md in any of: {folders}.")
    choices = [Choice(each.name, each.name, each.description) for each in library.skills]
    choices += [Choice("", name, why, "skipped") for name, why in library.skipped_skills.items()]
    picker = Picker("Skills", choices, verb="read", preview=lambda each: each.detail)
    if (picked := await app.dialog(picker)) and (skill := visible.get(picked.value)):
        pager = Pager(skill.name, markdown(skill.text), text=skill.folder, actions={"enter": "use it"})
        if await app.dialog(pager):
            app.chat.composer.set_text(f"{typed_as(skill.name)} ")
