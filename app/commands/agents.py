"""Agents, personas and skills."""

from typing import TYPE_CHECKING

from bandstand.app.commands.documents import markdown
from bandstand.app.screens.agent_form import agent_form
from bandstand.app.screens.dialogs import Pager, Picker
from bandstand.runtime.agents.library import Library
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.session.session import Session
from bandstand.widgets.choices import Choice

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp


def _library(session: Session) -> Library:
    session.reload()
    return session.library


async def _switch(app: "ChatApp", **choice: str) -> None:
    if app.view.busy:  # Their tools come from the lead's, and would change under them.
        raise BandstandError("Agents are working. Switch once they have finished, or stop them.")
    await app.ask(lambda conversation: conversation.choose(**choice))
    await app.inside(Session.warm_up)


async def agent(app: "ChatApp", name: str) -> None:
    library = await app.inside(_library)
    if not name:
        current = await app.inside(lambda session: session.choices.agent.id)
        choices = [
            Choice(each.id, each.title, each.description, each.config.llm.route or "")
            for each in library.agents.values()
        ]
        picker = Picker("Agent", [*choices, Choice("", "New agent…")], start=current, verb="switch", other="edit")
        if not (picked := await app.dialog(picker)):
            return
        if not picked.value:
            await create(app, "")
            return
        if picked.other:
            await agent_form(app, library, library.agents[picked.value])
            await app.inside(_library)
            return
        name = picked.value
    await _switch(app, agent=library.agent(name).id)


async def create(app: "ChatApp", _: str) -> None:
    if made := await agent_form(app, await app.inside(_library), None):
        await app.inside(_library)
        app.notify(f"Created {made.title}. Switch to it with /agent {made.id}.")


async def persona(app: "ChatApp", name: str) -> None:
    library = await app.inside(_library)
    if not name:
        choices = [Choice(each.name, each.name, each.description) for each in library.personas.values()]
        picker = Picker(
            "Persona",
            choices,
            start=app.view.status["persona"],
            preview=lambda each: library.personas[each.value].prompt,
        )
        name = picked.value if (picked := await app.dialog(picker)) else ""
    if name:
        await _switch(app, persona=name)
        app.notify(f"Persona: {app.view.status['persona']}.")


async def skills(app: "ChatApp", _: str) -> None:
    library = await app.inside(_library)
    visible = await app.inside(lambda session: session.runs.skills())
    skipped = {path.parent.name: why for path, why in library.problems.items() if path.name.lower() == "skill.md"}
    if not visible and not skipped:
        folders = ", ".join(map(short_path, library.skill_folders))
        raise BandstandError(f"There are no skills. Put a folder with a SKILL.md in any of: {folders}.")
    choices = [Choice(each.name, each.name, each.description) for each in visible.values()]
    choices += [Choice("", name, why, "skipped") for name, why in skipped.items()]
    picker = Picker("Skills", choices, verb="read", preview=lambda each: each.detail)
    if (picked := await app.dialog(picker)) and (skill := visible.get(picked.value)):
        pager = Pager(skill.name, markdown(skill.body), text=short_path(skill.folder), actions={"enter": "use it"})
        if await app.dialog(pager):
            app.chat.composer.set_text(f"/{skill.name} ")
