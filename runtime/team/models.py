"""Which models a child may use."""

from collections.abc import Mapping

from bandstand.runtime.base.text import one_line
from bandstand.runtime.config.settings import ModelSettings
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.llm.catalog import model_info, models_of
from bandstand.runtime.llm.providers import provider_of


async def allowed_model(parent: BaseLLM, wanted: str, stated: Mapping[str, ModelSettings]) -> str:
    """The full name of a model that the parent's provider lists and that can call tools."""
    provider = parent.provider
    names = (wanted, f"{provider}/{wanted}")
    if not wanted or parent.model in names:
        return parent.model
    # A server's own list does not say which models can call tools, so only those known not to are left out.
    served = [name for name in await parent.served_models() if _may_call_tools(name)]
    listed = served or [name for name, info in models_of(provider).items() if info.tools]
    listed += [name for name in stated if provider_of(name) == provider]
    able = [name for name in dict.fromkeys(listed) if name not in stated or stated[name].supports_tools is not False]
    if found := next((name for name in names if name in able), None):
        return found
    choices = one_line(", ".join(sorted(name.partition("/")[2] for name in able)), 4000) or parent.model
    raise ToolError(f'"{wanted}" is not a model of {provider} that can call tools. These would do: {choices}.')


def _may_call_tools(name: str) -> bool:
    info = model_info(name)
    return info.tools is not False and info.mode in ("chat", "responses")
