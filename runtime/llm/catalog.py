"""Prices, windows and abilities, from the table that litellm ships. The table is read without importing litellm."""

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bandstand.runtime.llm.providers import LOCAL_SERVERS, is_cloud_model, is_local, name_at_provider, provider_of
from bandstand.runtime.llm.responses import Usage

_PRICE_KEYS = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)
_UNIT_PRICE_KEYS = (
    "output_cost_per_image",
    "input_cost_per_image",
    "input_cost_per_character",
    "output_cost_per_video_per_second",
    "output_cost_per_second",
)
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_TIER = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars for one token."""

    input: float
    output: float
    cache_read: float
    cache_write: float


FREE = Price(0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """A model's prices, limits and abilities. None means unknown."""

    price: Price | None = None
    # Dearer prices, each for prompts above a number of tokens, in rising order.
    tiers: tuple[tuple[int, Price], ...] = ()
    window: int | None = None
    max_output: int | None = None
    tools: bool | None = None
    vision: bool | None = None
    reasoning: bool | None = None
    # The reasoning efforts that it accepts, where the table says.
    efforts: tuple[str, ...] = ()
    # It reasons although no effort is named.
    thinks_unasked: bool = False
    # The rest describe Claude. Adaptive thinking takes an effort, where older models take a budget of tokens.
    adaptive_thinking: bool = False
    thinking_budget: bool = True
    # The type of `thinking` that turns it off, or None for a model that cannot stop.
    thinking_off: str | None = "disabled"
    # Whether it takes `temperature` and the like, and whether it can be made to call a tool.
    sampling: bool = True
    forced_tools: bool = True
    mode: str = "chat"
    # Dollars for one image, character or second, where the model is not priced by tokens.
    unit_price: float | None = None

    def price_at(self, prompt_tokens: int) -> Price | None:
        return next((price for above, price in reversed(self.tiers) if prompt_tokens > above), self.price)

    def cost(self, usage: Usage) -> float | None:
        if not (price := self.price_at(usage.prompt_tokens)):
            return None
        fresh = max(0, usage.prompt_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        return (
            fresh * price.input
            + usage.cache_read_tokens * price.cache_read
            + usage.cache_write_tokens * price.cache_write
            + usage.completion_tokens * price.output
        )

    def cache_saving(self, usage: Usage) -> float:
        uncached = self.cost(replace(usage, cache_read_tokens=0, cache_write_tokens=0))
        return (uncached or 0.0) - (self.cost(usage) or 0.0)


def model_info(model: str, api_base: str | None = None, stated: Mapping[str, Any] | None = None) -> ModelInfo:
    """The table's entry, overridden by what the settings state. A local model without a price is free."""
    provider, stated = provider_of(model), stated or {}
    info = _listed(model) or ModelInfo()
    if is_cloud_model(model):  # The table calls these free.
        info = replace(info, price=None)
    elif not info.price and (provider in LOCAL_SERVERS or is_local(api_base)):
        info = replace(info, price=FREE)
    if "inputCostPerMillion" in stated:
        keys = ("inputCostPerMillion", "outputCostPerMillion", "cacheReadCostPerMillion", "cacheWriteCostPerMillion")
        info = replace(info, tiers=(), price=_price([stated[key] / 1e6 if key in stated else None for key in keys]))
    return replace(
        info,
        window=stated.get("contextWindow", info.window),
        max_output=stated.get("maxOutputTokens", info.max_output),
        tools=stated.get("supportsTools", info.tools),
        vision=stated.get("supportsVision", info.vision),
        unit_price=stated.get("costPerUnit", info.unit_price),
    )


def models_of(provider: str) -> dict[str, ModelInfo]:
    """The provider's chat models, by `provider/name`."""
    return {
        name: info
        for name, info in _table().items()
        if name.startswith(f"{provider}/") and info.mode in ("chat", "responses") and "ft:" not in name
    }


@functools.cache
def _listed(model: str) -> ModelInfo | None:
    provider, name = provider_of(model), name_at_provider(model)
    if provider == "bedrock":  # These name the route, not the model.
        name = name.removeprefix("converse/").removeprefix("invoke/")
    keys = [f"{provider}/{name}"]
    if provider not in LOCAL_SERVERS:
        # A gateway passes on the maker's price: `openai/claude-…` at a proxy, `openrouter/anthropic/claude-…`.
        keys += [f"{maker}{each}" for each in (name, name.replace(".", "-")) for maker in ("", "anthropic/", "gemini/")]
    source = _source()
    return next((info for key in dict.fromkeys(keys) if "/" in key and (info := _find(source, key))), None)


def _source() -> str:
    spec = find_spec("litellm")
    if not spec or not spec.origin:
        return "{}"
    source = Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_text(encoding="utf-8")
    return source if '": {' in source[:1000] else json.dumps(json.loads(source))  # `_find` relies on this spacing.


def _find(source: str, key: str) -> ModelInfo | None:
    """One model's entry. Parsing all the others would hold the first call up by a tenth of a second."""
    provider, _, bare = key.partition("/")
    for name in (key, bare) if "/" not in bare else (key,):
        label = f"{json.dumps(name)}: "
        if (at := source.find(label + "{")) >= 0:
            entry, _ = json.JSONDecoder(object_hook=_entry).raw_decode(source, at + len(label))
            if isinstance(entry, tuple) and (name == key or entry[0] == provider):
                info: ModelInfo = entry[1]
                return info
    return None


@functools.cache
def _table() -> dict[str, ModelInfo]:
    # Shrinking each entry as it is parsed saves memory, and lets other threads run meanwhile.
    entries = json.loads(_source(), object_hook=_entry)
    listed = {name: entry for name, entry in entries.items() if isinstance(entry, tuple)}
    bare = {f"{provider}/{name}": info for name, (provider, info) in listed.items() if "/" not in name}
    return bare | {name: info for name, (_, info) in listed.items() if "/" in name}


def _entry(entry: dict[str, Any]) -> Any:
    """A JSON object hook. A model's entry becomes its provider and `ModelInfo`; other objects stay as they are."""
    provider = entry.get("litellm_provider")
    if not isinstance(provider, str):
        return entry
    # The table names some providers by their route, as in `bedrock_converse` and `vertex_ai-language-models`.
    provider = "bedrock" if provider == "bedrock_converse" else provider.partition("-")[0]
    tiers = [
        (int(match[2]) * 1000, price)
        for key in entry
        if key.endswith("k_tokens") and (match := _TIER.fullmatch(key))
        if (price := _price([entry.get(name + match[1], entry.get(name)) for name in _PRICE_KEYS]))
    ]
    # Some entries list ranges of prompt sizes instead.
    ranges = [
        (int(each["range"][0]), price)
        for each in entry.get("tiered_pricing") or []
        if "range" in each and (price := _price([each.get(name) for name in _PRICE_KEYS]))
    ]
    efforts = entry.get("reasoning_effort_levels") or []
    if not efforts and entry.get("supports_none_reasoning_effort") is False:
        lowest = "low" if entry.get("supports_minimal_reasoning_effort") is False else "minimal"
        efforts = EFFORTS[EFFORTS.index(lowest) :]
    return provider, ModelInfo(
        price=_price([entry.get(key) for key in _PRICE_KEYS]) or next((price for _, price in ranges), None),
        tiers=tuple(sorted(tiers or ranges[1:], key=lambda tier: tier[0])),
        window=_whole(entry.get("max_input_tokens")),
        max_output=_whole(entry.get("max_output_tokens")),
        tools=entry.get("supports_function_calling"),
        vision=entry.get("supports_vision", False),
        reasoning=entry.get("supports_reasoning", False),
        efforts=tuple(effort for effort in EFFORTS if effort in efforts),
        thinks_unasked=_thinks_unasked(entry),
        adaptive_thinking=bool(entry.get("supports_adaptive_thinking")),
        thinking_budget=bool(entry.get("supports_legacy_thinking") or not entry.get("supports_adaptive_thinking")),
        thinking_off=_thinking_off(entry),
        sampling=entry.get("supports_sampling_params", True),
        forced_tools=entry.get("supports_forced_tool_use", True),
        mode=entry.get("mode", "chat"),
        unit_price=next((entry[key] for key in _UNIT_PRICE_KEYS if entry.get(key)), None),
    )


def _thinks_unasked(entry: dict[str, Any]) -> bool:
    if entry.get("thinking_always_on") or entry.get("thinking_on_by_default"):
        return True
    is_openai = entry["litellm_provider"] in ("openai", "azure")
    return is_openai and bool(entry.get("supports_reasoning")) and entry.get("default_reasoning_effort") != "none"


def _thinking_off(entry: dict[str, Any]) -> str | None:
    if entry.get("supports_between_tools_thinking"):
        return "between_tools"
    return None if entry.get("thinking_always_on") else "disabled"


def _price(rates: list[Any]) -> Price | None:
    fresh, output, read, write = rates
    if not isinstance(fresh, int | float) or not isinstance(output, int | float):
        return None
    # The table writes 0 where a provider has no separate charge for filling its cache.
    return Price(fresh, output, fresh if read is None else read, write or fresh)


def _whole(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and value > 0 else None
