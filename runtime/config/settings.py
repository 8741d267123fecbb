"""Reading, checking and saving `config.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic.alias_generators import to_camel

from bandstand.runtime.api.options import PolicyName, Reasoning
from bandstand.runtime.base.files import read_document, read_json_object, write_document, write_json
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.json_edit import has_comments, with_key
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.exceptions import ConfigError

FORMAT_VERSION = 1

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[int, Field(ge=1)]


class FileModel(BaseModel):
    """Part of a file that people edit: keys in camelCase, unknown ones kept."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, extra="allow", frozen=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    def unknown_keys(self, prefix: str = "") -> list[str]:
        """A warning for each key that nothing reads."""
        declared = type(self).model_fields
        known = [each.alias or name for name, each in declared.items()]
        extra = (key for key in self.model_extra or {} if key != "$schema")
        found = [f'The key "{prefix}{key}" is unknown.{suggestion(key, known)}' for key in extra]
        for name, each in declared.items():
            value = getattr(self, name)
            parts = value if isinstance(value, dict) else {"": value}
            for key, part in parts.items():
                if isinstance(part, FileModel):
                    inner = f"{each.alias}.{key}" if key else each.alias
                    found += part.unknown_keys(f"{prefix}{inner}.")
        return found


class Versioned(FileModel):
    """The top level of a file, which is refused if its format is newer than this program reads."""

    version: int = FORMAT_VERSION

    @field_validator("version")
    @classmethod
    def _not_newer(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError("a newer Bandstand wrote this file, so upgrade to read it")
        return version


class ModelSettings(FileModel):
    """What the user states about one model under `models`: its prices, limits, abilities and options."""

    api: Literal["chat", "messages", "responses"] | None = None
    input_cost_per_million: Dollars | None = None
    output_cost_per_million: Dollars | None = None
    cache_read_cost_per_million: Dollars | None = None
    cache_write_cost_per_million: Dollars | None = None
    cost_per_unit: Dollars | None = None
    context_window: Positive | None = None
    max_output_tokens: Positive | None = None
    supports_tools: bool | None = None
    supports_vision: bool | None = None
    options: dict[str, Any] = {}

    @model_validator(mode="after")
    def _both_prices(self) -> Self:
        if (self.input_cost_per_million is None) != (self.output_cost_per_million is None):
            raise ValueError("give both inputCostPerMillion and outputCostPerMillion")
        return self


class HookSetting(FileModel):
    """An entry of `hooks` in its long form: the path of a class, and the arguments to make it with."""

    path: str
    args: dict[str, Any] = {}


class Settings(Versioned):
    """The user's defaults for every conversation, as `config.json` holds them."""

    model: str | None = None
    api_base: str | None = None
    backend: str = "auto"
    agent: str | None = None
    reasoning: Reasoning | None = None
    approval_policy: PolicyName = "low-risk"
    auto_approved_commands: list[str] = []
    max_cost_usd: Dollars | None = Field(default=None, alias="maxCostUSD")
    max_iterations: Positive = 100
    max_subagent_iterations: Positive = 30
    max_live_subagents: Positive = 10
    max_subagent_depth: Annotated[int, Field(ge=0)] = 3
    isolate_subagents: bool = False
    check_timeout: Annotated[float, Field(gt=0)] = 1800
    idle_timeout: Annotated[float, Field(gt=0)] = 300
    max_retries: Annotated[int, Field(ge=0)] = 4
    theme: str | None = None
    keymap: dict[str, str] = {}
    pass_env: list[str] = []
    sandbox_read_paths: list[str] = []
    models: dict[str, ModelSettings] = {}
    search_provider: str | None = None
    notifications: bool = True
    notify: list[str] = []
    on_hangup: Literal["auto", "continue", "pause", "stop"] = "auto"
    read_other_tools: bool = True
    plugins: list[str] = []
    hooks: list[str | HookSetting] = []

    def stated_for(self, model: str) -> dict[str, Any]:
        """A model's entry in `models`, with its keys spelt as they are in the file."""
        return self.models[model].model_dump(by_alias=True, exclude_none=True) if model in self.models else {}


Model = TypeVar("Model", bound=FileModel)


def validated(kind: type[Model], data: Mapping[str, Any], path: Path) -> Model:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        keys = [str(key) for key in first["loc"]]
        problem = first["msg"].removeprefix("Value error, ")
        given = "" if first["type"] in ("missing", "value_error") else f", not {first['input']!r:.60}"
        place = f"{short_path(path)}{_line_of(path, keys)}: "
        if keys:
            place += f"{'.'.join(keys)}: "
        raise ConfigError(f"{place}{problem[:1].lower()}{problem[1:]}{given}.") from None


def _line_of(path: Path, keys: list[str]) -> str:
    """The words ", line N" for a nested key, found by searching for each key after the one before it."""
    text = read_document(path) if path.is_file() else ""
    at = -1
    for key in keys:
        places = [text.find(form, max(at, 0)) for form in (f'"{key}"', f"{key}:")]
        at = min((place for place in places if place >= 0), default=at)
    if at < 0:
        return ""
    line = text.count("\n", 0, at) + 1
    return f", line {line}"


def load_settings(home: Home) -> Settings:
    return validated(Settings, read_json_object(home.config_file), home.config_file)


def save_settings(home: Home, **changes: object) -> None:
    """Set keys, or with None remove them. A file that does not parse is left as it is."""
    path = home.config_file
    data = {"version": FORMAT_VERSION, **read_json_object(path), **changes}
    data = {key: value for key, value in data.items() if value is not None}
    validated(Settings, data, path)
    text = read_document(path) if path.exists() else ""
    if not has_comments(text):
        write_json(path, data)
        return
    for key, value in changes.items():  # Writing the data out again would drop the comments.
        text = with_key(text, key, value)
    write_document(path, text.encode())
