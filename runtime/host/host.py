"""The runtime's side of a client: one open conversation at a time, and the commands that need none."""

import asyncio
import inspect
import os
from collections.abc import Callable
from functools import cached_property

from bandstand.runtime.api.client import News, Open, Target
from bandstand.runtime.api.command import Command, Handlers, Reply, handlers_of, handles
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
from bandstand.runtime.api.updates import DraftReturned, Update
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home, workspace_of
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.settings import save_settings
from bandstand.runtime.conversation import Conversation
from bandstand.runtime.engine.handlers.library import LibraryHandlers
from bandstand.runtime.engine.handlers.models import ModelHandlers
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.host import tour
from bandstand.runtime.host.unsaved import Unsaved
from bandstand.runtime.llm import providers
from bandstand.runtime.llm.direct import DirectLLM
from bandstand.runtime.llm.discovery import local_models
from bandstand.runtime.store.listing import delete_conversation, list_conversations
from bandstand.runtime.store.log import ConversationLog, new_conversation_id


class Host:
    """Carries out its own commands, and passes the rest to the open conversation."""

    def __init__(self, launched: Target, own_home: Home, tell: Callable[[News], None]) -> None:
        self._launched, self._own_home, self._tell = launched, own_home, tell
        self._conversation: Conversation | None = None
        self._in_tour = False
        self._unsaved = Unsaved()
        self._switching = asyncio.Lock()
        self._handlers = handlers_of(self)

    async def handle(self, command: Command[Reply]) -> Reply:
        """Commands start in their order, and wait while a conversation is being opened."""
        async with self._switching:
            if isinstance(command, Open):
                await self._open(command.target)
                return None  # type: ignore[return-value]
            if handler := self._handlers.get(type(command)):
                outcome = handler(command)
            elif self._conversation:
                outcome = asyncio.wrap_future(self._conversation.request(command))
            elif handler := self._without_conversation.get(type(command)):
                outcome = handler(command)
            else:
                raise BandstandError("No conversation is open.")
        reply: Reply = await outcome if inspect.isawaitable(outcome) else outcome
        return reply

    async def close(self) -> None:
        async with self._switching:
            try:
                self._unsaved.close()
                if self._conversation:
                    await self._conversation.__aexit__(None, None, None)
            finally:
                tour.remove_scratch_folders()

    async def _open(self, target: Target) -> None:
        self._unsaved.require_saved(target.id)
        llm = tour.scripted_model() if target.is_tour else None
        opened = Conversation(
            target.options, id=target.id, folder=target.folder, home=target.home, attended=True, llm=llm
        )
        # Messages that a crash left queued come back while it opens. They are no part of a snapshot.
        drafts: list[Update] = []

        def keep_drafts(update: Update) -> None:
            if isinstance(update, DraftReturned):
                drafts.append(update)

        opened.subscribe(keep_drafts)
        await opened.__aenter__()
        before = self._conversation
        self._conversation = opened
        self._in_tour = target.is_tour
        if before:
            await asyncio.wrap_future(before.leave(self._tell))
        await asyncio.wrap_future(opened.leave(keep_drafts))
        await asyncio.wrap_future(opened.join(self._tell))
        for draft in drafts:
            self._tell(draft)
        if before:
            await before.__aexit__(None, None, None)
        await asyncio.wrap_future(opened.call(lambda engine: self._unsaved.switched_to(engine.journal)))

    @cached_property
    def _without_conversation(self) -> Handlers:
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
        if self._conversation and not self._in_tour:
            await asyncio.wrap_future(self._conversation.request(SaveSettings({"theme": command.name})))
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
        if self._conversation:
            await asyncio.wrap_future(self._conversation.request(Reload()))
        variable = providers.key_variable(command.provider)
        return variable if os.environ.get(variable) else ""
