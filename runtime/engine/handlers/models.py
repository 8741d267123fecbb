"""Finding models."""

from dataclasses import dataclass
from typing import Literal

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.models import CheckModel, ListModels, ModelCheck, ModelListing
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.llm.catalog import ModelInfo, model_info, models_of
from bandstand.runtime.llm.discovery import local_models
from bandstand.runtime.llm.providers import PROVIDERS, find_key, provider_of, providers_with_keys


@dataclass
class ModelHandlers:
    """Lists the models that the user could choose, and checks one before a switch.

    It needs no open conversation, so the host also uses one for the agent form of the command line.
    """

    choices: Choices

    @handles
    async def list_models(self, command: ListModels) -> list[ModelListing]:
        try:
            own = [self.choices.model, *await self.choices.llm().served_models()]
        except BandstandError:
            own = []
        return await THREADS.run(self._listings, [*own, *await local_models()])

    @handles
    async def check_model(self, command: CheckModel) -> ModelCheck:
        name, provider = command.name, provider_of(command.name)
        at_provider = provider in PROVIDERS and not self.choices.address_if_chosen(name)
        lacks_key = at_provider and not find_key(provider, self.choices.library.home)
        info = await THREADS.run(model_info, name)
        return ModelCheck(in_catalog=bool(info.window), needs_key_of=provider if lacks_key else "")

    def _listings(self, served: list[str]) -> list[ModelListing]:
        settings, with_keys = self.choices.library.settings, providers_with_keys(self.choices.library.home)
        listings = {
            name: _listing(name, model_info(name, stated=settings.stated_for(name)), "ready")
            for name in (*served, *settings.models)
        }
        for provider in sorted(PROVIDERS, key=lambda name: name not in with_keys):
            listed = {name: info for name, info in models_of(provider).items() if info.tools}
            for name in sorted(listed, key=lambda name: (name != PROVIDERS[provider].default_model, name)):
                listings.setdefault(name, _listing(name, listed[name], "key" if provider in with_keys else "no key"))
        return list(listings.values())


def _listing(name: str, info: ModelInfo, reach: Literal["ready", "key", "no key"]) -> ModelListing:
    prices = (info.price.input * 1e6, info.price.output * 1e6) if info.price else None
    return ModelListing(name, prices, info.window, reach)
