"""Choosing a model, and giving Bandstand a way to reach one."""

import asyncio
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bandstand.app.commands import REASONING_LEVELS
from bandstand.app.screens.dialogs import Confirm, Picker, Prompt
from bandstand.app.shell import Shell
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import short_number, suggestion
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.llm import providers
from bandstand.runtime.llm.catalog import ModelInfo, model_info, models_of
from bandstand.runtime.llm.direct import DirectLLM
from bandstand.runtime.llm.discovery import local_models
from bandstand.runtime.llm.providers import LOCAL_SERVERS, PROVIDERS, key_variable, provider_of
from bandstand.runtime.session.session import Session
from bandstand.runtime.settings import load_settings
from bandstand.widgets.choices import Choice

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp


def _model_choices(home: Home, served: Iterable[str]) -> list[Choice]:
    stated, with_keys = load_settings(home).models, providers.providers_with_keys(home)

    def choice(name: str, info: ModelInfo, reach: str) -> Choice:
        price = info.price and (
            f"${info.price.input * 1e6:.2f} / ${info.price.output * 1e6:.2f}" if info.price.output else "free"
        )
        return Choice(
            name,
            name,
            note=f"{price or 'no price':>17} {short_number(info.window) if info.window else '':>5}  {reach:<6}",
        )

    own = {
        name: stated[name].model_dump(by_alias=True, exclude_none=True) if name in stated else {}
        for name in (*served, *stated)
    }
    choices = {name: choice(name, model_info(name, stated=facts), "ready") for name, facts in own.items()}
    for provider in sorted(PROVIDERS, key=lambda name: name not in with_keys):
        listed = {name: info for name, info in models_of(provider).items() if info.tools}
        for name in sorted(listed, key=lambda name: (name != PROVIDERS[provider].default_model, name)):
            choices.setdefault(name, choice(name, listed[name], "key" if provider in with_keys else "no key"))
    return list(choices.values())


async def pick_model(app: Shell, served: list[str], current: str | None, query: str = "") -> str | None:
    picker = Picker(
        "Model",
        await asyncio.to_thread(_model_choices, app.home, served),
        text="Dollars for a million tokens in and out, then the window. For any other, type provider/model.",
        start=current,
        query=query,
        as_typed=lambda text: (
            Choice(text, text, note="as typed") if "/" in text.strip("/") and " " not in text else None
        ),
    )
    picked = await app.dialog(picker)
    return picked.value if picked else None


async def _served(session: Session) -> list[str]:
    try:
        own = [session.choices.model, *await session.choices.llm().served_models()]
    except BandstandError:
        own = []
    return [*own, *await local_models()]


async def model(app: "ChatApp", name: str) -> None:
    if app.target.llm:
        raise BandstandError("The tour has only its scripted model. Quit, and run `bandstand` for a real one.")
    served = await app.inside(_served)
    chosen = name if "/" in name else await pick_model(app, served, app.view.status.get("model"), name)
    if not chosen or not await _is_meant(app, chosen, served):
        return
    provider = provider_of(chosen)
    elsewhere = await app.inside(lambda session: session.choices.address_if_chosen(chosen))
    lacks_key = provider in PROVIDERS and not elsewhere and not providers.find_key(provider, app.home)
    if not lacks_key or await _ask_for_key(app, provider):
        await _use(app, chosen)


async def _is_meant(app: "ChatApp", name: str, served: list[str]) -> bool:
    """A typo would otherwise become the default for every later launch."""
    known = [each.value for each in await asyncio.to_thread(_model_choices, app.home, served)]
    if name in known or f"{name}:latest" in known or model_info(name).window:
        return True
    text = f"Neither the catalog nor a server of yours lists it.{suggestion(name, known)}"
    return bool(await app.dialog(Confirm(f"Use {name}?", text, "use it")))


async def _use(app: "ChatApp", name: str, address: str | None = None) -> None:
    """Switch to a model, and remember it for next time, with the address that it is reached at."""
    await app.ask(lambda conversation: conversation.choose(model=name, **({"api_base": address} if address else {})))
    await app.inside(lambda session: session.save_settings(model=name, apiBase=session.choices.api_base(name)))
    await app.inside(Session.warm_up)
    app.notify(f"Using {name}{' from the next turn' * (not app.view.lead.state.ended)}; it is also the default now.")


async def reasoning(app: "ChatApp", level: str) -> None:
    if not level:
        choices = [Choice(each, each, "the provider's own choice" * (each == "default")) for each in REASONING_LEVELS]
        picked = await app.dialog(Picker("Reasoning", choices, start=app.view.status.get("reasoning") or "default"))
        level = picked.value if picked else ""
    if level and level not in REASONING_LEVELS:
        raise BandstandError(f'"{level}" is not a level. Choose from: {", ".join(REASONING_LEVELS)}.')
    if level:
        await app.ask(lambda conversation: conversation.choose(reasoning=None if level == "default" else level))
        app.notify(f"Reasoning: {level}.")


async def login(app: "ChatApp", provider: str) -> None:
    if not provider:
        have = providers.providers_with_keys(app.home)
        choices = [
            Choice(name, each.title, key_variable(name), "has a key" * (name in have))
            for name, each in PROVIDERS.items()
        ]
        picker = Picker(
            "Whose key?",
            choices,
            as_typed=lambda text: Choice(text.lower(), text, "another provider") if text.isidentifier() else None,
        )
        provider = picked.value if (picked := await app.dialog(picker)) else ""
    if provider and not (provider.isidentifier() and len(provider) < 30):
        raise BandstandError("Give the provider's name, such as /login openai. The key is asked for next, unseen.")
    if provider and await _ask_for_key(app, provider.lower()):
        await app.inside(lambda session: session.reload())


async def _ask_for_key(app: "ChatApp", provider: str) -> bool:
    text = f"It is kept in {short_path(app.home.credentials_file)}, which only you can read."
    title = f"Paste your {PROVIDERS[provider].title if provider in PROVIDERS else provider} key"
    if not (key := (await app.dialog(Prompt(title, text=text, secret=True)) or "").strip("\"'")):
        return False
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise BandstandError("That is not a key: it has spaces or unusual characters. Copy it again.")
    providers.save_key(app.home, provider, key)
    overridden = f" {key_variable(provider)} is set too, and comes first." * bool(
        os.environ.get(key_variable(provider))
    )
    app.notify(f"Saved the key.{overridden}")
    return True


async def setup(app: "ChatApp", _: str) -> None:
    """The first run: whatever is at hand becomes a working model, with no file to edit."""
    if app.target.llm:
        await app.open(None)
    local = await app.inside(lambda session: local_models())
    choices = [Choice(name, name, f"running in {LOCAL_SERVERS[provider_of(name)].title}", "free") for name in local]
    choices += [
        Choice("key", "Paste a key", ", ".join(each.title for each in PROVIDERS.values())),
        Choice("address", "Enter a server's address", "any that speaks OpenAI chat completions"),
        Choice("again", "Look again", "after starting Ollama, llama.cpp or LM Studio"),
        Choice("tour", "Take the tour", "scripted; needs no key or network"),
    ]
    text = "Bandstand needs a model." + " No local server is running." * (not local)
    if not (picked := await app.dialog(Picker("Welcome to Bandstand", choices, text=text))):
        return
    if picked.value == "tour":
        from bandstand.app.tour import start_tour

        await start_tour(app)
        return
    if picked.value in local:
        await _use(app, picked.value)
    elif picked.value == "address":
        await _use_address(app)
    elif picked.value == "key":
        await login(app, "")
    if picked.value == "again" or not app.view.status.get("model"):
        await setup(app, "")


async def _use_address(app: "ChatApp") -> None:
    if not (address := await app.dialog(Prompt("The server's address", text="Such as http://127.0.0.1:8080/v1"))):
        return
    address = (address if "://" in address else f"http://{address}").rstrip("/")
    for base in dict.fromkeys([address, address.removesuffix("/v1") + "/v1"]):
        # A prefix of its own, so that a key for OpenAI is never sent to this server.
        if served := await DirectLLM("hosted_vllm/any", api_base=base).served_models():
            if picked := await app.dialog(Picker("Model", [Choice(name, name) for name in served])):
                await _use(app, picked.value, base)
            return
    raise BandstandError(
        f"{address} lists no models. If it needs a key, give one with /login hosted_vllm; then /setup."
    )
