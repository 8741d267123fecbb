"""Which agent, model and limits apply: a flag beats the agent's file, which beats `config.json`."""

import inspect
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from bandstand.runtime.api.options import Options
from bandstand.runtime.config.agent_file import AgentFile, ModelChoice
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.skills import Skill
from bandstand.runtime.exceptions import ConfigError, NoModelError
from bandstand.runtime.llm.base import BACKENDS, BUILT_IN_TAGS, BaseLLM
from bandstand.runtime.llm.direct import DirectLLM, honours
from bandstand.runtime.llm.litellm_backend import LiteLLM
from bandstand.runtime.llm.providers import (
    OWN_ADDRESSES,
    PROVIDERS,
    default_address,
    default_api,
    find_key,
    name_at_provider,
    provider_of,
    providers_with_keys,
)
from bandstand.runtime.llm.remote import RemoteLLM

_DIRECT_PROVIDERS = ("anthropic", "openai", "llamacpp", "lm_studio", "hosted_vllm", "openrouter")


class Choices:
    """Resolves each setting of a conversation from its flags and files, and makes the backends for its models."""

    def __init__(self, library: Library, options: Options, llm: BaseLLM | None = None) -> None:
        self.library, self.options = library, options
        # A backend that the caller made, used for every agent.
        self.given = llm
        self.agent: AgentFile = library.agent(options.agent or library.settings.agent)
        self._backends: dict[str, BaseLLM] = {}
        self._remembered_first_model = ""

    def refresh(self) -> None:
        """Take up edits to the agent's file. If the file is gone, its last version holds."""
        self.agent = self.library.agents.get(self.agent.id, self.agent)

    def choose(self, **changes: Any) -> None:
        known = [each.name for each in fields(Options)]
        if unknown := [name for name in changes if name not in known]:
            raise ConfigError(f'There is no option "{unknown[0]}". Choose from: {", ".join(known)}.')
        options = overlaid(self._options_tied_to_model() if "model" in changes else self.options, changes)
        agent = self.library.agent(options.agent) if "agent" in changes else self.agent
        self.library.persona(options.persona or agent.config.persona)
        self.options, self.agent = options, agent

    @property
    def model(self) -> str:
        named = self.options.model or self.agent.config.llm.route or self.library.settings.model
        if self.given:
            return self.given.model
        if named:
            return self.qualified(named)
        if with_keys := providers_with_keys(self.library.home):
            return PROVIDERS[with_keys[0]].default_model
        raise NoModelError(
            "No model is set up: set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY, "
            "or name a local model with --model ollama/NAME."
        )

    @property
    def _first_model(self) -> str:
        """The model in use when this was first read. An address that a file gives without a model belongs to it."""
        self._remembered_first_model = self._remembered_first_model or self.model
        return self._remembered_first_model

    def qualified(self, model: str) -> str:
        own_backend = (self.options.backend or self.library.settings.backend) not in BUILT_IN_TAGS
        return model if "/" in model or own_backend else f"{provider_of(model)}/{model}"

    @property
    def persona(self) -> str:
        return self.options.persona or self.agent.config.persona

    @property
    def skills(self) -> dict[str, Skill]:
        """Those of the library that the agent's file lets it use."""
        return skills_of(self.agent, self.library.skills)

    @property
    def slash_commands(self) -> dict[str, str]:
        """The skills and commands that the user can invoke, each with a line on it."""
        skills = (skill for skill in self.skills.values() if skill.for_user)
        return {skill.name: f"{skill.argument_hint} {skill.description[:200]}".strip() for skill in skills}

    @property
    def reasoning(self) -> str | None:
        return self.options.reasoning or self.agent.config.llm.reasoning or self.library.settings.reasoning

    @property
    def max_iterations(self) -> int:
        return self.options.max_iterations or self.agent.config.max_iterations or self.library.settings.max_iterations

    @property
    def max_cost(self) -> float | None:
        caps = (self.options.max_cost, self.agent.config.max_cost_usd, self.library.settings.max_cost_usd)
        cap = next((cap for cap in caps if cap is not None), None)
        return None if cap == float("inf") else cap

    def api_base(self, model: str) -> str | None:
        """An address holds only for the provider that it was given with, so that no key goes to another's server."""
        settings, chosen = self.library.settings, self.agent.config.llm
        provider = provider_of(model)
        if self.options.api_base and provider == provider_of(self.model):
            return self.options.api_base
        for address, its_model in ((chosen.api_base, chosen.route), (settings.api_base, settings.model)):
            if address and provider == provider_of(its_model or self._first_model):
                return address
        return None

    def address_if_chosen(self, model: str) -> str | None:
        """Where a model would be reached, if that is not its provider's own service."""
        trial = Choices(self.library, overlaid(self._options_tied_to_model(), {"model": model}))
        trial._remembered_first_model = self._remembered_first_model
        provider = provider_of(model)
        if address := trial.api_base(model):
            return address
        return default_address(provider) if provider in OWN_ADDRESSES else None

    def _options_tied_to_model(self) -> Options:
        """The options with their address tied to the present model, so that it cannot follow to another provider."""
        try:
            return replace(self.options, model=self.model, api_base=self.api_base(self.model))
        except NoModelError:
            return self.options

    def llm(
        self, model: str = "", *, companion: bool = False, role: ModelChoice | None = None, **given: Any
    ) -> BaseLLM:
        """The backend for a model, the lead's by default. It is made again only when its settings change.

        What a subagent's `role` says of the address, the reasoning and the window beats the conversation's choices.
        """
        model = model or self.model
        if self.given and model == self.given.model:
            return self.given
        settings = self.library.settings
        address = (role and role.api_base) or self.api_base(model)
        reasoning = (role and role.reasoning) or self.reasoning
        window = (role and role.max_context_tokens) or self.agent.config.llm.max_context_tokens
        stated = settings.stated_for(model)
        backend = LiteLLM if companion else self._backend(model, address, stated)
        request = {"reasoning_effort": reasoning} if reasoning and not companion else {}
        common = {
            "model": model,
            "model_settings": stated,
            "idle_timeout": settings.idle_timeout,
            "retry_max_attempts": settings.max_retries + 1,
            "max_context_tokens": None if companion else window,
        }
        if address:
            request["api_base"] = address
        own = {**request, **stated.pop("options", {}), **given}
        if issubclass(backend, RemoteLLM):
            own.setdefault("api_key", find_key(provider_of(model), self.library.home))
        key = repr((backend, common, own))
        if key not in self._backends:
            self._backends[key] = construct(backend, common, own)
        return self._backends[key]

    def _backend(self, model: str, address: str | None, stated: dict[str, Any]) -> type[BaseLLM]:
        tag = self.options.backend or self.library.settings.backend
        if tag == "auto":
            tag = "direct" if _direct_serves(model, address, stated) else "litellm"
        if tag not in BACKENDS:
            raise ConfigError(f'There is no backend "{tag}": use {", ".join(["auto", *BACKENDS])}, or a plugin\'s tag.')
        return BACKENDS[tag]


def skills_of(agent: AgentFile, skills: dict[str, Skill]) -> dict[str, Skill]:
    """An agent's list names the skills that it sees. Commands are the user's, so they are always there."""
    if (wanted := agent.config.skills) is None:
        return skills
    return {
        name: skill
        for name, skill in skills.items()
        if skill.is_command or any(fnmatchcase(name, pattern) for pattern in wanted)
    }


def _direct_serves(model: str, address: str | None, stated: dict[str, Any]) -> bool:
    """Whether `direct` can reach a model, and give each of its options the effect that litellm would."""
    provider = provider_of(model)
    options = stated.get("options", {})
    address = options.get("api_base") or address or default_address(provider)
    api = stated.get("api") or options.get("api")
    if provider not in _DIRECT_PROVIDERS and not (api and address):
        return False
    if name_at_provider(model).startswith("responses/"):  # This is litellm's way of naming the format.
        return False
    return honours(api or default_api(provider, address), options.keys() - _parameter_names(DirectLLM))


def _parameter_names(backend: type[BaseLLM]) -> set[str]:
    """The parameters that a backend's `__init__` names, or passes on to one that does."""
    kinds = backend.__mro__[:-1] if _takes_any_keyword(backend) else (backend,)
    return set(inspect.signature(backend).parameters) | {
        name
        for kind in kinds
        if "__init__" in vars(kind)
        for name, parameter in inspect.signature(vars(kind)["__init__"]).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }


def construct(backend: type[BaseLLM], common: dict[str, Any], own: dict[str, Any]) -> BaseLLM:
    """Give a backend the settings that its `__init__` names. The rest go with each request."""
    named = _parameter_names(backend)
    if "base_url" in named and "api_base" in own and "api_base" not in named:
        own.setdefault("base_url", own.pop("api_base"))
    try:
        llm = backend(**{key: value for key, value in (common | own).items() if key in named})
    except Exception as error:
        raise ConfigError(f"The backend {backend.__name__} could not start ({error!r}). Check its options.") from error
    for key, value in common.items():
        if key not in named:
            setattr(llm, key, value)
    llm.request_defaults |= {key: value for key, value in own.items() if key not in named}
    return llm


def _takes_any_keyword(backend: type[BaseLLM]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(backend).parameters.values())


def overlaid(options: Options, changes: dict[str, Any]) -> Options:
    """Options with changes. A new agent brings its own persona; a new provider drops the old address."""
    if changes.get("agent", options.agent) != options.agent:
        options = replace(options, persona=None)
    model = changes.get("model")
    if model and options.model and provider_of(model) != provider_of(options.model):
        options = replace(options, api_base=None, backend=None)
    return replace(options, **changes)


def remembered(options: Options) -> dict[str, Any]:
    """What a conversation keeps for when it is resumed. The policy is chosen anew each time."""
    kept = {key: value for key, value in asdict(options).items() if value is not None and key != "approval_policy"}
    return {key: "none" if value == float("inf") else value for key, value in kept.items()}


def resumed(saved: Mapping[str, Any], given: Options) -> Options:
    known = {each.name for each in fields(Options)} - {"approval_policy"}
    kept = {key: value for key, value in saved.items() if key in known}
    if kept.get("max_cost") == "none":
        kept["max_cost"] = float("inf")
    return overlaid(Options(**kept), {key: value for key, value in asdict(given).items() if value is not None})
