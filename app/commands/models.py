"""Choosing a model, and giving Bandstand a way to reach one."""

from bandstand.app.chat_app import ChatApp
from bandstand.app.command_list import REASONING_LEVELS
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.model_picker import pick_model
from bandstand.app.screens.picker import Picker
from bandstand.app.screens.prompt import Prompt
from bandstand.runtime.api.commands.choices import Choose
from bandstand.runtime.api.commands.conversations import PrepareTour
from bandstand.runtime.api.commands.models import (
    CheckModel,
    FindServedModels,
    ListModels,
    ListProviders,
    SaveKey,
    UseModel,
)
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.choices import Choice


async def model(app: ChatApp, name: str) -> None:
    if app.target.is_tour:
        raise BandstandError("The tour has only its scripted model. Quit, and run `bandstand` for a real one.")
    models = await app.request(ListModels())
    chosen = name if "/" in name else await pick_model(app, models, app.view.status.model, name)
    if not chosen:
        return
    check = await app.request(CheckModel(chosen))
    known = [each.name for each in models]
    if not (check.in_catalog or chosen in known or f"{chosen}:latest" in known):
        # A typo would otherwise become the default for every later launch.
        text = f"Neither the catalog nor a server of yours lists it.{suggestion(chosen, known)}"
        if not await app.dialog(Confirm(f"Use {chosen}?", text, "use it")):
            return
    if not check.needs_key_of or await _ask_for_key(app, check.needs_key_of):
        await _use(app, chosen)


async def _use(app: ChatApp, name: str, address: str | None = None) -> None:
    await app.request(UseModel(name, address))
    when = "" if app.view.lead.state.ended else " from the next turn"
    app.notify(f"Using {name}{when}; it is also the default now.")


async def reasoning(app: ChatApp, level: str) -> None:
    if not level:
        choices = [
            Choice(each, each, "the provider's own choice" if each == "default" else "") for each in REASONING_LEVELS
        ]
        picked = await app.dialog(Picker("Reasoning", choices, start=app.view.status.reasoning or "default"))
        level = picked.value if picked else ""
    if level and level not in REASONING_LEVELS:
        raise BandstandError(f'"{level}" is not a level. Choose from: {", ".join(REASONING_LEVELS)}.')
    if level:
        await app.request(Choose({"reasoning": None if level == "default" else level}))
        app.notify(f"Reasoning: {level}.")


async def login(app: ChatApp, provider: str) -> None:
    if not provider:
        choices = [
            Choice(each.name, each.title, each.key_variable, "has a key" if each.has_key else "")
            for each in await app.request(ListProviders())
        ]
        picker = Picker(
            "Whose key?",
            choices,
            as_typed=lambda text: Choice(text.lower(), text, "another provider") if text.isidentifier() else None,
        )
        picked = await app.dialog(picker)
        provider = picked.value if picked else ""
    if provider and not (provider.isidentifier() and len(provider) < 30):
        raise BandstandError("Give the provider's name, such as /login openai. The key is asked for next, unseen.")
    if provider:
        await _ask_for_key(app, provider.lower())


async def _ask_for_key(app: ChatApp, provider: str) -> bool:
    titles = {each.name: each.title for each in await app.request(ListProviders())}
    text = f"It is kept in {short_path(app.home.credentials_file)}, which only you can read."
    typed = await app.dialog(Prompt(f"Paste your {titles.get(provider, provider)} key", text=text, secret=True))
    if not (key := (typed or "").strip("\"'")):
        return False
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise BandstandError("That is not a key: it has spaces or unusual characters. Copy it again.")
    variable = await app.request(SaveKey(provider, key))
    app.notify(f"Saved the key. {variable} is set too, and comes first." if variable else "Saved the key.")
    return True


async def setup(app: ChatApp, _: str) -> None:
    """Lead a new user to a working model through a local server, a key or an address, with no file to edit."""
    if app.target.is_tour:
        await app.open(None)
    local = await app.request(FindServedModels())
    providers = await app.request(ListProviders())
    choices = [Choice(each.name, each.name, f"running in {each.server}", "free") for each in local]
    choices += [
        Choice("key", "Paste a key", ", ".join(each.title for each in providers)),
        Choice("address", "Enter a server's address", "any that speaks OpenAI chat completions"),
        Choice("again", "Look again", "after starting Ollama, llama.cpp or LM Studio"),
        Choice("tour", "Take the tour", "scripted; needs no key or network"),
    ]
    text = "Bandstand needs a model." if local else "Bandstand needs a model. No local server is running."
    if not (picked := await app.dialog(Picker("Welcome to Bandstand", choices, text=text))):
        return
    if picked.value == "tour":
        tour = await app.request(PrepareTour())
        await app.switch_to(tour.target)
        app.chat.send(tour.prompt)
        return
    if picked.value == "address":
        await _use_address(app)
    elif picked.value == "key":
        await login(app, "")
    elif picked.value != "again":
        await _use(app, picked.value)
    if picked.value == "again" or not app.view.status.model:
        await setup(app, "")


async def _use_address(app: ChatApp) -> None:
    if not (address := await app.dialog(Prompt("The server's address", text="Such as http://127.0.0.1:8080/v1"))):
        return
    address = (address if "://" in address else f"http://{address}").rstrip("/")
    for base in dict.fromkeys([address, address.removesuffix("/v1") + "/v1"]):
        if served := await app.request(FindServedModels(base)):
            if picked := await app.dialog(Picker("Model", [Choice(each.name, each.name) for each in served])):
                await _use(app, picked.value, base)
            return
    raise BandstandError(
        f"{address} lists no models. If it needs a key, give one with /login hosted_vllm; then /setup."
    )
