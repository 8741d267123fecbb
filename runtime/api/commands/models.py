"""Finding models, and giving Bandstand a way to reach them."""

from dataclasses import field
from typing import Literal

from bandstand.runtime.api.command import Command
from bandstand.runtime.base.frozen import frozen


@frozen
class ModelListing:
    """A model that the user might choose."""

    name: str
    # Dollars for a million tokens in and out, if known.
    prices: tuple[float, float] | None
    window: int | None
    # "ready" is for one that a server offers or that the settings describe.
    reach: Literal["ready", "key", "no key"]


class ListModels(Command[list[ModelListing]]):
    """List the models at hand, then the catalog's, those with a key first."""


@frozen
class ModelCheck:
    """What stands in the way of using a model."""

    in_catalog: bool
    # The provider whose key is missing, if one is.
    needs_key_of: str


class CheckModel(Command[ModelCheck]):
    """Look a model up before switching to it."""

    name: str


class UseModel(Command[None]):
    """Switch to a model, and make it the default, with the address that it is reached at."""

    name: str
    address: str | None = None


@frozen
class ServedModel:
    """A model that a running server offers."""

    name: str
    # The server's name, such as Ollama, or the address that was asked about.
    server: str


class FindServedModels(Command[list[ServedModel]]):
    """Ask a chat completions server for its models or, with no address, the local servers at their usual ones."""

    address: str = ""


@frozen
class ProviderInfo:
    """A hosted provider, and whether the user has its key."""

    name: str
    title: str
    key_variable: str
    has_key: bool


class ListProviders(Command[list[ProviderInfo]]):
    """List the providers that have a default model."""


class SaveKey(Command[str]):
    """Keep a provider's key. If an environment variable overrides it, the reply is that variable's name."""

    provider: str
    key: str = field(repr=False)
