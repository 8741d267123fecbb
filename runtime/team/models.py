"""Which models a child may use."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from bandstand.runtime.base.text import one_line
from bandstand.runtime.config.agent_file import with_our_provider
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.roles import Role
from bandstand.runtime.config.settings import ModelSettings
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.catalog import model_info, models_of
from bandstand.runtime.llm.providers import LOCAL_SERVERS, PROVIDERS, default_address, find_key, provider_of

_FAMILIES = ("sonnet", "opus", "haiku", "fable")


class RoleModel(NamedTuple):
    """The model that a role gets and, if that is not the one that it names, why."""

    model: str
    why_not: str = ""


async def allowed_model(parent: BaseLLM, wanted: str, stated: Mapping[str, ModelSettings]) -> str:
    """The full name of a model that the parent's provider lists and that can call tools."""
    provider = parent.provider
    if not wanted or parent.model in (wanted, f"{provider}/{wanted}"):
        return parent.model
    able = await _able_models(parent, stated)
    if found := _among(able, wanted, parent):
        return found
    choices = one_line(", ".join(sorted(name.partition("/")[2] for name in able)), 4000) or parent.model
    raise ToolError(f'"{wanted}" is not a model of {provider} that can call tools. These would do: {choices}.')


async def role_model(parent: BaseLLM, role: Role, choices: Choices) -> RoleModel:
    """A role written for another tool may name a model that is out of reach here. It then runs on its parent's."""
    if role.agent:
        return RoleModel(own_route(role, choices) or parent.model)
    wanted = with_our_provider(role.model.removesuffix("[1m]"))
    if not wanted or parent.model in (wanted, f"{parent.provider}/{wanted}"):
        return RoleModel(parent.model)
    route = own_route(role, choices)
    if route and "/" in wanted and provider_of(route) == parent.provider:
        return RoleModel(route)
    if found := _among(await _able_models(parent, choices.library.settings.models), wanted, parent):
        return RoleModel(found)
    if route and provider_of(route) != parent.provider:
        provider = provider_of(route)
        if _is_set_up(route, choices):
            return RoleModel(route)
        return RoleModel(parent.model, f"{provider} has no key here (/login adds one)")
    if not role.is_own and "/" in wanted and provider_of(wanted) != parent.provider:
        return RoleModel(parent.model, "only a role in your own folders may name another provider")
    return RoleModel(parent.model, f"{parent.provider} does not list it")


def own_route(role: Role, choices: Choices) -> str:
    """The provider and model that a role of the user's own names. A family such as `sonnet` names no provider."""
    if not role.is_own or not role.model:
        return ""
    if role.agent:
        return choices.qualified(role.model)
    wanted = with_our_provider(role.model.removesuffix("[1m]"))
    if "/" in wanted:
        return wanted
    return f"{provider_of(wanted)}/{wanted}" if re.match(r"claude-|gpt-|o\d|codex-", wanted) else ""


def _is_set_up(model: str, choices: Choices) -> bool:
    provider = provider_of(model)
    if provider in LOCAL_SERVERS or model in choices.library.settings.models or choices.api_base(model):
        return True
    has_own_address = provider != "openrouter" and provider in PROVIDERS and default_address(provider)
    return bool(has_own_address or find_key(provider, choices.library.home))


async def _able_models(parent: BaseLLM, stated: Mapping[str, ModelSettings]) -> list[str]:
    # A server's own list does not say which models can call tools, so only those known not to are left out.
    served = [name for name in await parent.served_models() if _may_call_tools(name)]
    listed = served or [name for name, info in models_of(parent.provider).items() if info.tools]
    listed += [name for name in stated if provider_of(name) == parent.provider]
    return [name for name in dict.fromkeys(listed) if name not in stated or stated[name].supports_tools is not False]


def _among(able: list[str], wanted: str, parent: BaseLLM) -> str | None:
    """A model by its name or, for one of Claude's families, the parent's if it is of it and otherwise the newest."""
    if found := next((name for name in (wanted, f"{parent.provider}/{wanted}") if name in able), None):
        return found
    if (family := wanted.lower()) not in _FAMILIES:
        return None
    members = [name for name in (parent.model, *able) if "claude" in name and family in name and ":" not in name]
    return parent.model if parent.model in members else max(members, key=_version, default=None)


def _version(name: str) -> tuple[list[int], int]:
    """Of two names for one version, the shorter has no date or region."""
    return [int(number) for number in re.findall(r"(?<!\d)\d{1,2}(?!\d)", name.partition("claude")[2])], -len(name)


def _may_call_tools(name: str) -> bool:
    info = model_info(name)
    return info.tools is not False and info.mode in ("chat", "responses")
