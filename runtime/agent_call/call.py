"""`AgentCall` puts one run of the agent loop together."""

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from bandstand.runtime.agent_call.own_tools import CallsOrHandBack, Handlers, own_tools
from bandstand.runtime.agent_call.result import AgentResult, Recorder
from bandstand.runtime.agent_call.services import connected, find_services
from bandstand.runtime.agent_call.sharing import note_tags, notes_preface, share
from bandstand.runtime.api.options import Options
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home, workspace_of
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.extensions import load_extensions, set_up
from bandstand.runtime.config.library import Library
from bandstand.runtime.core.driving import drive
from bandstand.runtime.core.history import History
from bandstand.runtime.core.loop import Run, current_run
from bandstand.runtime.engine.composing import check_message
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.mcp.loading import on_demand
from bandstand.runtime.features.notes.format import DEFAULT_COLLECTION, draft
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook, ambient_hooks
from bandstand.runtime.hooks.budget import BudgetPool
from bandstand.runtime.hooks.compaction import Compaction
from bandstand.runtime.hooks.limits import IterationLimit
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.http import shared_connections
from bandstand.runtime.llm.messages import user_message
from bandstand.runtime.store.ledger import Accounting
from bandstand.runtime.tools.context import Workbench
from bandstand.runtime.tools.tool import Tool


@dataclass
class AgentCall:
    """One task for a model. It calls the tools of `mcp_services` and `tools` until it has an answer."""

    system: str
    prompt: str
    model: str = "claude-opus-4-8"
    mcp_services: Sequence[str] = field(default_factory=list)
    url_overrides: Mapping[str, str] = field(default_factory=dict, repr=False)
    tools: Sequence[Mapping[str, Any]] = field(default_factory=list)
    max_tokens: int = 4096
    thinking: bool = True
    streaming: bool = True
    api_key: str | None = field(default=None, repr=False)
    read_shared: bool = False
    write_shared: str | None = None
    session_id: str = ""
    collection: str = DEFAULT_COLLECTION
    _: KW_ONLY
    api_base: str | None = None
    handlers: Handlers = field(default_factory=dict)
    hooks: Sequence[Hook] = ()

    def __post_init__(self) -> None:
        self.session_id = self.session_id or os.urandom(4).hex()
        self.mcp_services = self.mcp_services or []
        self.tools = self.tools or []
        self.url_overrides = self.url_overrides or {}
        self.handlers = self.handlers or {}

    def run(self) -> AgentResult:
        """Block until it ends. Plain handlers and hooks run on the calling thread."""
        return drive(self.arun)

    async def arun(self) -> AgentResult:
        self._check()
        own = own_tools(self.tools, self.handlers)
        home = Home.find()
        workspace = workspace_of(Path.cwd())
        library = await THREADS.run(Library, home, workspace)
        specs = await THREADS.run(find_services, self.mcp_services, self.url_overrides, home, workspace)
        result = AgentResult(model=self.model, session_id=self.session_id)
        recorder = Recorder(result)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(shared_connections())
            hooks = [*await THREADS.run(load_extensions, library.settings, home), *self.hooks]
            set_up(hooks, stack)
            llm = await self._llm(library)
            preface = ""
            if self.read_shared:
                preface, recorder.untrusted = await THREADS.run(notes_preface, home, self.collection, llm.info.window)
            served = await stack.enter_async_context(connected(specs, home, workspace))
            protocol = _protocol(lambda: [*own, *served()], llm)
            limit = IterationLimit(library.settings.max_iterations)
            cap = library.settings.max_cost_usd
            pools = [] if cap is None else [BudgetPool(cost_budget=cap)]
            parent = current_run.get()
            value = await Run(
                ev.Config(llm),
                protocol,
                [Compaction(), limit, *ambient_hooks.get(), *hooks, *pools, Accounting(home, "AgentCall"), recorder],
                history=History([user_message(preface + self.prompt)]),
                system=self.system,
                inputs={"task": self.prompt, "session_id": self.session_id},
                name="agent_call",
                depth=parent.depth + 1 if parent else 1,
                parent_invoke_id=parent.invoke_id if parent else None,
            ).execute()
        result.text = value if isinstance(value, str) else json.dumps(value, default=repr)
        result.stop_reason = protocol.stop_reason
        if self.write_shared:
            await THREADS.run(share, home, self.collection, self.write_shared, result, untrusted=recorder.untrusted)
        return result

    def _check(self) -> None:
        """Refuse bad arguments before anything is spent."""
        for name in ("system", "prompt", "model"):
            value = getattr(self, name)
            if not isinstance(value, str):
                raise ConfigError(f"{name} must be text, not {type(value).__name__}.")
        check_message(self.prompt)
        if not self.model.strip():
            raise ConfigError("Name a model, such as claude-opus-4-8 or openai/gpt-5.4.")
        if type(self.max_tokens) is not int or self.max_tokens < 1:
            raise ConfigError(f"max_tokens must be a whole number above 0, not {self.max_tokens!r}.")
        for name, kind, what in (("mcp_services", str, "names"), ("tools", Mapping, "dicts"), ("hooks", Hook, "hooks")):
            given = getattr(self, name)
            if not isinstance(given, list | tuple) or not all(isinstance(each, kind) for each in given):
                raise ConfigError(f"{name} must be a list of {what}.")
        if self.write_shared:  # Drafting an empty note checks its title, tags and collection.
            draft(self.write_shared, "", note_tags(self.session_id), self.collection)

    async def _llm(self, library: Library) -> BaseLLM:
        bare = "/" not in self.model
        model = f"anthropic/{self.model}" if bare else self.model
        # A bare name means Claude, which a plugin's backend in the settings may not reach.
        built_in = library.settings.backend in ("direct", "litellm")
        backend = "auto" if bare and not built_in else None
        options = Options(agent="default", model=model, api_base=self.api_base, backend=backend)
        given: dict[str, Any] = {"max_tokens": self.max_tokens}
        if self.api_key:
            given["api_key"] = self.api_key
        if not self.streaming:
            given["stream"] = False
        llm = Choices(library, options).llm(**given)
        await llm.prepare()
        if llm.provider == "anthropic" or "claude" in model:
            llm.request_defaults.pop("reasoning_effort", None)
            if self.thinking:
                # For a model without adaptive thinking, the backends turn this into a thinking budget.
                llm.request_defaults["thinking"] = {"type": "adaptive"}
        elif not self.thinking and llm.info.reasoning:
            llm.request_defaults["reasoning_effort"] = "disable"
        return llm


def _protocol(tools: Callable[[], list[Tool]], llm: BaseLLM) -> CallsOrHandBack:
    """The protocol for these tools. No call needs approval, because the caller chose every tool."""
    if twice := [name for name, times in Counter(tool.name for tool in tools()).items() if times > 1]:
        raise ConfigError(f'Two tools are named "{twice[0]}": rename the one in `tools`.')
    loaded: list[str] = []

    def keep(names: list[str]) -> None:
        loaded[:] = names

    return CallsOrHandBack(tools, Workbench(), lambda: on_demand(tools(), llm.info.window, lambda: loaded, keep))
