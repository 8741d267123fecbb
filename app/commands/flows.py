"""Dialogs that keys open."""

import asyncio

from bandstand.app.chat_app import ChatApp
from bandstand.app.command_list import COMMANDS
from bandstand.app.commands.plans import accept_plan, edit_plan, read_plan  # noqa: F401 (keys name the first two)
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.app.screens.prompt import Prompt
from bandstand.app.skill_names import typed_as
from bandstand.runtime.base.text import one_line, parse_dollars, revealed
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.card import GUARD_SECONDS, request_parts
from bandstand.widgets.choices import Choice


async def palette(app: ChatApp, _: str) -> None:
    """Every command, and every action that a key has."""
    chat = app.chat
    bindings = app.bindings_by_id
    request = chat.card.request
    choices = [Choice(f"/{each.name}", each.description, note=f"/{each.name}", keywords=each.name) for each in COMMANDS]
    owners = {
        "chat": chat,
        "composer": chat.composer,
        "agents": chat.subagents,
        "card": chat.card,
        "transcript": chat.transcript,
    }
    usable = {
        "agents": bool(app.view.lead.children),
        "card": bool(chat.card.request),
        "transcript": bool(chat.agent.entries),
    }
    for name, (group, binding) in bindings.items():
        owner = name.partition(".")[0]
        wanted = owner == "chat" or name == "composer.history" or (usable.get(owner) and "move" not in binding.action)
        if wanted and binding.description and not name.endswith((".leave", ".palette", ".help")):
            label = binding.description if owner in ("chat", "composer") else f"{group}: {binding.description}"
            choices.append(Choice(name, label, note=app.key_for(name)))
    choices += [Choice(f"{typed_as(name)} ", f"Skill: {name}", text) for name, text in app.view.status.skills.items()]
    if not (picked := await app.dialog(Picker("Commands and actions", choices, verb="run"))):
        return
    if picked.value.endswith(" "):
        chat.composer.set_text(picked.value)
    elif picked.value.startswith("/"):
        chat.submit(picked.value)
    else:
        owner = picked.value.partition(".")[0]
        focus = {"agents": "focus_subagents", "card": "focus_card", "transcript": "browse"}.get(owner)
        if focus and chat.focused is not owners[owner]:
            await chat.run_action(focus)
        if owner == "card" or picked.value in ("chat.approve", "chat.deny"):
            # The card ignores answers for a moment after a dialog, such as this palette, has covered it.
            await asyncio.sleep(GUARD_SECONDS + 0.1)
            if chat.card.request is not request:
                return
        _group, binding = bindings[picked.value]
        await owners[owner].run_action(binding.action)


async def search_history(app: ChatApp, _: str) -> None:
    composer = app.chat.composer
    choices = [Choice(text, one_line(text), keywords=text[:2000]) for text in reversed(composer.earlier)]
    picker = Picker(
        "Earlier messages", choices, query=one_line(composer.text), verb="edit", preview=lambda each: each.value[:2000]
    )
    if picked := await app.dialog(picker):
        composer.set_draft(picked.value)


async def view_request(app: ChatApp, _: str) -> None:
    card = app.chat.card
    if not (request := card.request):
        return
    if request.kind == "plan":
        await read_plan(app, request)
        return
    actions = {"y": "approve", "n": "deny"} if request.kind == "approval" else {}
    asker = app.view.agents[request.agent].name or "The agent"
    title = f"{asker} {request.title}" if request.kind in ("approval", "question") else request.title
    why = f"Asking because {request.why}." if request.why else ""
    text = "\n".join(filter(None, [revealed(request.subject), why]))
    if key := await app.dialog(Pager(title, request_parts(request), text=text, actions=actions)):
        card.answer(card.Decided(request, yes=key == "y"))


async def write_answer(app: ChatApp, _: str) -> None:
    card = app.chat.card
    if not (request := card.request) or request.kind == "confirm":
        return
    title, text = {
        "approval": ("Deny, and say why", "The agent reads your reason."),
        "question": ("Your answer", one_line(request.body, 600)),
        "plan": ("Send the plan back", "Say what should change."),
        "cap": ("The new cap, in dollars", "Or off, for no cap."),
    }[request.kind]
    if not (typed := await app.dialog(Prompt(title, text=text))):
        return
    if request.kind == "cap" and parse_dollars(typed) is None:
        raise BandstandError(f'"{typed}" is not an amount. Write one like 5 or 2.50.')
    card.answer(card.Decided(request, yes=request.kind not in ("approval", "plan"), text=typed))


async def open_link(app: ChatApp, urls: str) -> None:
    if not (links := urls.split()):
        raise BandstandError("This block has no link.")
    picked = await app.dialog(Picker("Open a link", [Choice(url, url) for url in links], verb="open"))
    if picked:
        app.open_url(picked.value)
