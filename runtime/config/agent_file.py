"""An agent's file: one JSON object that names its model, persona, tools and limits."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from bandstand.runtime.api.options import Reasoning
from bandstand.runtime.base.files import read_json_object, write_json
from bandstand.runtime.base.home import Home
from bandstand.runtime.config.settings import FORMAT_VERSION, Dollars, FileModel, Positive, Versioned, validated
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.llm.providers import name_at_provider, provider_of

CompanionRole = Literal[
    "analyze:image", "analyze:audio", "analyze:video", "generate:image", "generate:audio", "generate:video"
]
_FLAT_KEYS = {
    "llmProvider": "provider",
    "llmModel": "model",
    "maxContextTokens": "maxContextTokens",
    "reasoningEffort": "reasoning",
}
# What Jazz and opencode call the providers that have another name here.
_PROVIDER_NAMES = {"google": "gemini", "lmstudio": "lm_studio", "llama.cpp": "llamacpp", "togetherai": "together_ai"}
_ID = re.compile(r"\w[\w.-]{0,63}")


class ModelChoice(FileModel):
    """The `llm` part of an agent's file: which model it uses, and where that model is reached."""

    provider: str | None = None
    model: str | None = None
    api_base: str | None = None
    max_context_tokens: Positive | None = None
    reasoning: Reasoning | None = None

    @property
    def route(self) -> str | None:
        return with_our_provider(f"{self.provider}/{self.model}") if self.provider and self.model else self.model


class AgentConfig(FileModel):
    """The `config` part of an agent's file: how the agent works, and what it may use and spend."""

    persona: str = "default"
    llm: ModelChoice = Field(default_factory=lambda: ModelChoice())
    tools: list[str] = []
    denied_tools: list[str] = []
    skills: list[str] | None = None
    companions: dict[CompanionRole, str] = {}
    max_cost_usd: Dollars | None = Field(default=None, alias="maxCostUSD")
    max_iterations: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _nest_flat_keys(cls, data: Any) -> Any:
        """Move keys such as `llmModel` into `llm`. A key that `llm` already has wins."""
        if not isinstance(data, dict):
            return data
        llm = data.get("llm") or {}
        if not isinstance(llm, dict):
            return data
        flat = {nested: data[key] for key, nested in _FLAT_KEYS.items() if key in data}
        result = {key: value for key, value in data.items() if key not in _FLAT_KEYS}
        if flat:
            result["llm"] = flat | llm
        return result

    @model_validator(mode="before")
    @classmethod
    def _no_lost_denials(cls, data: Any) -> Any:
        _refuse_stray_denials(data, allowed=("deniedTools", "denied_tools"))
        return data


class AgentFile(Versioned):
    """An agent as the user defined it: the id and name that it is chosen by, and its configuration."""

    id: str
    name: str = ""
    description: str = ""
    config: AgentConfig = Field(default_factory=lambda: AgentConfig())

    @field_validator("id")
    @classmethod
    def _plain_id(cls, value: str) -> str:
        if not _ID.fullmatch(value):
            raise ValueError("use up to 64 letters, digits, dots, dashes and underscores")
        return value

    @model_validator(mode="before")
    @classmethod
    def _no_lost_denials(cls, data: Any) -> Any:
        _refuse_stray_denials(data)
        return data

    def unknown_keys(self, prefix: str = "") -> list[str]:
        """Jazz keeps dates in the file, and a copy of the model's name."""
        copies = ["createdAt", "updatedAt", *(["model"] if self.config.llm.model else [])]
        harmless = tuple(f'The key "{key}" ' for key in copies)
        return [warning for warning in super().unknown_keys(prefix) if not warning.startswith(harmless)]

    @property
    def title(self) -> str:
        return self.name or self.id


def _refuse_stray_denials(data: object, allowed: tuple[str, ...] = ()) -> None:
    """A misspelt or misplaced key is usually only a warning, but this one would quietly grant what it denies."""
    from difflib import get_close_matches

    if not isinstance(data, dict):
        return
    for key in data:
        if key not in allowed and get_close_matches(str(key).lower(), ["deniedtools"], cutoff=0.8):
            raise ValueError(f'"{key}" would be ignored: write "deniedTools", inside "config"')


DEFAULT_AGENT: dict[str, Any] = {
    "id": "default",
    "name": "Bandstand",
    "description": "The built-in agent, for work on code",
    "config": {"persona": "coder", "tools": ["mcp_*"]},
}


def agent_path(home: Home, agent_id: str) -> Path:
    return home.settings / "agents" / f"{agent_id}.json"


def load_agent(path: Path) -> AgentFile:
    if not (data := read_json_object(path)):
        raise ConfigError(f"{path.name} is empty. Delete it, or write it again with `bandstand agent create`.")
    return validated(AgentFile, {"id": path.stem, **data}, path)


def save_agent(path: Path, data: dict[str, Any]) -> AgentFile:
    agent = validated(AgentFile, data, path)
    write_json(path, {"version": FORMAT_VERSION, **agent.model_dump(by_alias=True, exclude_unset=True)})
    return agent


def id_from_name(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")[:64]


def with_our_provider(route: str) -> str:
    provider, slash, name = route.partition("/")
    return f"{_PROVIDER_NAMES.get(provider, provider)}/{name}" if slash else route


def with_model(llm: dict[str, Any], route: str) -> dict[str, Any]:
    """The `llm` part of a file, with another model. The route is stored as its provider and its name."""
    return {**llm, "provider": provider_of(route), "model": name_at_provider(route)}
