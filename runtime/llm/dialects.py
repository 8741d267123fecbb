"""What particular models insist on, whichever backend reaches them."""

import hashlib
import re
from collections.abc import Collection
from typing import Any

from bandstand.runtime.llm.catalog import EFFORTS, ModelInfo, model_info
from bandstand.runtime.llm.errors import NO_REASONING
from bandstand.runtime.llm.messages import OPENAI_ITEMS, ChatMessage, Wire
from bandstand.runtime.llm.openai_items import plain_items
from bandstand.runtime.llm.providers import name_at_provider, provider_of

_MISTRAL = re.compile(r"mi[sx]tral|(dev|magi|code|mini)stral|pixtral", re.IGNORECASE)
_USUAL_EFFORTS = ("low", "medium", "high")
_EFFORTS_FROM_LOW = EFFORTS[EFFORTS.index("low") :]


def in_dialect(model: str, messages: Wire) -> Wire:
    if _MISTRAL.search(model):
        return _for_mistral(messages)
    if "deepseek" in model.lower() and provider_of(model) in ("deepseek", "openai"):
        # DeepSeek wants the reasoning of every reply that made calls, even if there was none.
        messages = [{"reasoning_content": "", **each} if each.get("tool_calls") else each for each in messages]
    # litellm carries Gemini's signature inside a call's id, which no other provider may see or would accept. A call
    # whose other provider fields are gone is not to be replayed with its signature even to Gemini.
    calls = [call for message in messages for call in message.get("tool_calls") or [] if "__thought__" in call["id"]]
    if "gemini" in model.lower():
        calls = [call for call in calls if "provider_specific_fields" not in call]
    return _renamed(messages, {call["id"]: call["id"].partition("__thought__")[0] for call in calls})


def _for_mistral(messages: Wire) -> Wire:
    """Mistral wants call ids of nine letters or digits, and no user message straight after a tool's result."""
    ids = (call["id"] for message in messages for call in message.get("tool_calls") or [])
    odd = (each for each in ids if not re.fullmatch("[a-zA-Z0-9]{9}", each))
    ordered: Wire = []
    for message in _renamed(messages, {each: hashlib.sha256(each.encode()).hexdigest()[:9] for each in odd}):
        if message["role"] == "user" and ordered and ordered[-1]["role"] == "tool":
            ordered.append({"role": "assistant", "content": "I have the results."})
        ordered.append(message)
    return ordered


def _renamed(messages: Wire, names: dict[str, str]) -> Wire:
    def renamed(message: dict[str, Any]) -> dict[str, Any]:
        if calls := message.get("tool_calls"):
            return message | {"tool_calls": [call | {"id": names.get(call["id"], call["id"])} for call in calls]}
        answers = message.get("tool_call_id", "")
        return message | {"tool_call_id": names[answers]} if answers in names else message

    return list(map(renamed, messages)) if names else messages


def without_reasoning(message: ChatMessage) -> ChatMessage:
    """The message with nothing signed or encrypted. Of a provider's fields only OpenAI's phases are kept."""
    if not message.get("provider"):
        return message
    stripped = message.copy()
    if items := stripped.pop("provider_fields", {}).get(OPENAI_ITEMS):
        stripped["provider_fields"] = {OPENAI_ITEMS: plain_items(items)}
    else:
        stripped["provider"] = ""
    return stripped


def conversation_key(messages: Wire) -> str:
    """A name that all of one agent's calls share, by which a provider sends them to the machine with their cache."""
    return hashlib.sha256(repr(messages[:2]).encode("utf-8", "replace")).hexdigest()[:32]


def cache_headers(model: str, messages: Wire) -> dict[str, str]:
    return {"x-grok-conv-id": conversation_key(messages)} if is_grok(model) else {}


def is_grok(model: str) -> bool:
    return "grok" in model.lower()


def nearest_effort(wanted: Any, model: str, info: ModelInfo, refused: Collection[str] = ()) -> Any:
    """The reasoning effort closest to the one wanted that the model accepts."""
    wanted = "none" if wanted == "disable" else wanted
    if wanted not in EFFORTS:
        return wanted
    offered = info.efforts or _unlisted_efforts(model)
    if wanted != "none":
        offered = tuple(effort for effort in offered if effort != "none") or offered
    elif NO_REASONING in refused:
        offered = tuple(effort for effort in offered if effort not in ("none", "minimal")) or offered
    # The 0.1 breaks a tie between two efforts that are equally near in favour of the higher.
    return min(offered, key=lambda effort: abs(EFFORTS.index(effort) - EFFORTS.index(wanted) - 0.1))


def _unlisted_efforts(model: str) -> tuple[str, ...]:
    """The efforts of a model whose entry in the catalog names none."""
    if "gpt-oss" in model or (is_grok(model) and "grok-4.3" not in model):
        return (*_USUAL_EFFORTS, "xhigh") if is_grok(model) else _USUAL_EFFORTS
    if provider_of(model) == "openrouter":
        at_maker = model_info(name_at_provider(model))
        return at_maker.efforts or (EFFORTS if at_maker.thinking_off == "disabled" else _EFFORTS_FROM_LOW)
    return EFFORTS


def tools_for_gemini(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """litellm would tell Gemini that a list of anything holds only objects, and that an empty choice is null."""

    def mended(schema: Any) -> Any:
        if isinstance(schema, list):
            return [mended(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        schema = {key: mended(value) for key, value in schema.items()}
        if schema.get("type") == "array" and not schema.get("items"):
            schema["items"] = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object")]}
        if isinstance(schema.get("enum"), list) and "" in schema["enum"]:  # Gemini itself refuses an empty choice.
            choices = ", ".join(f'"{choice}"' for choice in schema.pop("enum"))
            schema["description"] = f"{schema.get('description', '')} One of: {choices}.".strip()
        return schema

    return [mended(tool) for tool in tools]
