"""What particular models insist on, whichever backend reaches them."""

import hashlib
import re
from typing import Any

from bandstand.runtime.llm.catalog import EFFORTS, ModelInfo

Wire = list[dict[str, Any]]

_MISTRAL = re.compile(r"mi[sx]tral|(dev|magi|code|mini)stral|pixtral", re.IGNORECASE)
# The tokens that litellm sets aside for each effort, where Claude wants a number.
_THINKING_BUDGETS = {"high": 4096, "medium": 2048, "low": 1024}


def in_dialect(model: str, messages: Wire) -> Wire:
    if _MISTRAL.search(model):
        return _for_mistral(messages)
    if "gemini" in model.lower():
        return messages
    # litellm carries Gemini's signature inside a call's id, which no other provider may see or would accept.
    ids = (call["id"] for message in messages for call in message.get("tool_calls") or [])
    return _renamed(messages, {each: each.partition("__thought__")[0] for each in ids if "__thought__" in each})


def _for_mistral(messages: Wire) -> Wire:
    """An id is nine letters or digits, and the user may not speak straight after a tool."""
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


def with_cache_breakpoints(model: str, messages: Wire) -> Wire:
    """Claude caches only up to marked messages: the system prompt, the previous call's end and this call's end."""
    if "claude" not in model or not messages:
        return messages
    last_reply = max((at for at, message in enumerate(messages) if message["role"] == "assistant"), default=1)
    marked = list(messages)
    for at in {0, last_reply - 1, len(messages) - 1}:
        content = marked[at].get("content") if at >= 0 else None
        if content:
            *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
            marked[at] = {**marked[at], "content": [*parts, {**last, "cache_control": {"type": "ephemeral"}}]}
    return marked


def nearest_effort(wanted: Any, model: str, info: ModelInfo, max_tokens: int | None) -> Any:
    """The reasoning effort closest to the one wanted that the model accepts."""
    wanted = "none" if wanted == "disable" else wanted
    if wanted not in EFFORTS:
        return wanted
    offered = info.efforts or (("low", "medium", "high") if "gpt-oss" in model else EFFORTS)
    if "claude" in model and not info.adaptive_thinking and max_tokens and wanted in _THINKING_BUDGETS:
        # The budget must be below the output limit, which a spending cap may have lowered.
        offered = ("none", *(effort for effort, budget in _THINKING_BUDGETS.items() if budget < max_tokens))
    if wanted != "none":
        offered = tuple(effort for effort in offered if effort != "none") or offered
    return min(offered, key=lambda effort: abs(EFFORTS.index(effort) - EFFORTS.index(wanted) - 0.1))
