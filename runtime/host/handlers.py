"""The commands that a host carries out itself, since they need no open conversation."""

import asyncio
import os
from functools import cached_property

from bandstand.runtime.api.client import Target
from bandstand.runtime.api.command import Handlers, handlers_of, handles
from bandstand.runtime.api.commands.choices import Reload, SaveSettings, SaveTheme
from bandstand.runtime.api.commands.conversations import (
    CopyConversation,
    DeleteConversation,
    ListConversations,
    PrepareTour,
    Summary,
    Tour,
)
from bandstand.runtime.api.commands.models import (
    FindServedModels,
    ListProviders,
    ProviderInfo,
    SaveKey,
    ServedModel,
)
from bandstand.runtime.api.options import Options
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home, workspace_of
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.settings import save_settings
from bandstand.runtime.conversation import Conversation
from bandstand.runtime.engine.handlers.library import LibraryHandlers
from bandstand.runtime.engine.handlers.models import ModelHandlers
from bandstand.runtime.host import tour
from bandstand.runtime.llm import providers
from bandstand.runtime.llm.direct import DirectLLM
from bandstand.runtime.llm.discovery import local_models
from bandstand.runtime.store.listing import delete_conversation, list_conversations
from bandstand.runtime.store.log import ConversationLog, new_conversation_id


class HostHandlers:
    """Lists, copies and deletes conversations, and keeps the user's keys and theme."""

    def __init__(self, launched: Target, own_home: Home) -> None:
        self._launched, self._own_home = launched, own_home
        # The open conversation, which must hear of a new key or theme.
        self.conversation: Conversation | None = None
        self.in_tour = False

    @cached_property
    def without_conversation(self) -> Handlers:
        library = Library(self._own_home, workspace_of(self._launched.folder))
        choices = Choices(library, Options(agent="default"))
        return handlers_of(LibraryHandlers(choices, library.reload), ModelHandlers(choices))

    @handles
    async def list_conversations(self, command: ListConversations) -> list[Summary]:
        return await THREADS.run(list_conversations, self._launched.home)

    @handles
    async def delete_conversation(self, command: DeleteConversation) -> None:
        await THREADS.run(delete_conversation, self._launched.home, command.id)

    @handles
    async def copy_conversation(self, command: CopyConversation) -> str:
        copy_id = new_conversation_id()
        await THREADS.run(ConversationLog(self._launched.home, command.id, self._launched.folder).copy_to, copy_id)
        return copy_id

    @handles
    def prepare_tour(self, command: PrepareTour) -> Tour:
        return tour.prepare_tour()

    @handles
    async def save_theme(self, command: SaveTheme) -> None:
        if self.conversation and not self.in_tour:
            await asyncio.wrap_future(self.conversation.request(SaveSettings({"theme": command.name})))
        else:
            save_settings(self._own_home, theme=command.name)

    @handles
    async def find_served_models(self, command: FindServedModels) -> list[ServedModel]:
        if not command.address:
            names = await local_models()
            return [ServedModel(name, providers.LOCAL_SERVERS[providers.provider_of(name)].title) for name in names]
        # The provider is not "openai", so that a key for OpenAI is never sent to this server.
        names = await DirectLLM("hosted_vllm/any", api_base=command.address).served_models()
        return [ServedModel(name, command.address) for name in names]

    @handles
    def list_providers(self, command: ListProviders) -> list[ProviderInfo]:
        with_keys = providers.providers_with_keys(self._own_home)
        return [
            ProviderInfo(name, provider.title, providers.key_variable(name), name in with_keys)
            for name, provider in providers.PROVIDERS.items()
        ]

    @handles
    async def save_key(self, command: SaveKey) -> str:
        providers.save_key(self._own_home, command.provider, command.key)
        if self.conversation:
            await asyncio.wrap_future(self.conversation.request(Reload()))
        variable = providers.key_variable(command.provider)
        return variable if os.environ.get(variable) else ""
