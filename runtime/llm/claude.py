"""Claude's rules on thinking and caching, whichever backend reaches it."""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from bandstand.runtime.llm.catalog import ModelInfo
from bandstand.runtime.llm.errors import BLOCK_BINDING
from bandstand.runtime.llm.messages import CLAUDE_BLOCKS, Wire, text_of

Json = dict[str, Any]

THINKING_BLOCKS = ("thinking", "redacted_thinking")
# litellm adds fields of its own to a thinking block, and the API refuses any that it does not know.
_THINKING_FIELDS = ("type", "thinking", "signature", "data")
REPLAYED_BLOCKS = (*THINKING_BLOCKS, "text", "tool_use")
# The API demands an output limit. This one is for a model that the catalog does not know.
FALLBACK_OUTPUT_TOKENS = 32_000
# Older models take a number of tokens in place of an effort. These are the numbers that litellm uses.
_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16_384}
_RECENT = re.compile(r"claude-[a-z]+-([5-9]|latest)")


def is_claude(model: str) -> bool:
    return "claude" in model.lower()


def traits(model: str, info: ModelInfo) -> ModelInfo:
    """A Claude that is newer than the catalog is taken to behave as the newest ones in it do."""
    if info.adaptive_thinking or not _RECENT.search(model):
        return info
    return replace(info, reasoning=True, adaptive_thinking=True, thinks_unasked=True, sampling=False, thinking_off=None)


def with_thinking(model: str, info: ModelInfo, options: Json, refused: Collection[str]) -> Json:
    """The options with an output limit, and with `reasoning_effort` and `thinking` as this model takes them."""
    info = traits(model, info)
    options = dict(options)
    limit = options.pop("max_completion_tokens", None) or options.get("max_tokens")
    options["max_tokens"] = limit or info.max_output or FALLBACK_OUTPUT_TOKENS
    effort = options.pop("reasoning_effort", None)
    given = options.pop("thinking", None) or {}
    if isinstance(effort, dict):
        effort = effort.get("effort")
    if info.reasoning is False:
        return options
    if given.get("type") in ("disabled", "between_tools") or (not given and effort in ("none", "disable")):
        if info.thinking_off:
            return options | {"thinking": {"type": info.thinking_off}}
        given, effort = {}, "low"  # This model cannot stop thinking.
    if not (given or effort or info.thinks_unasked):
        return options
    effort = effort if effort in _BUDGETS else None
    if not info.adaptive_thinking or (given.get("type") == "enabled" and info.thinking_budget):
        budget = _fitting_budget(given.get("budget_tokens") or _BUDGETS[effort or "medium"], options["max_tokens"])
        return options | {"thinking": {**given, "type": "enabled", "budget_tokens": budget}} if budget else options
    if budget := given.get("budget_tokens"):
        effort = _effort_for(budget)
    if effort:
        options["output_config"] = {
            "effort": "low" if effort == "minimal" else effort,
            **options.get("output_config", {}),
        }
    # Without `display`, the thinking and the notes between calls arrive empty.
    thinking: Json = {"display": "summarized"} if info.thinks_unasked or not given else {}
    if info.thinks_unasked and BLOCK_BINDING not in refused:
        # Thinking is bound to all that came before it. After a compaction or an edit to the instructions, this has
        # the server drop the stale blocks, where it would otherwise refuse the request.
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    thinking |= {key: value for key, value in given.items() if key != "budget_tokens"}
    return options | {"thinking": {**thinking, "type": "adaptive"}}


def _effort_for(budget: int) -> str:
    if budget >= _BUDGETS["high"]:
        return "high"
    return "medium" if budget >= _BUDGETS["medium"] else "low"


def _fitting_budget(wanted: int, max_tokens: int) -> int | None:
    """A budget must be below the output limit, which a spending cap may have lowered."""
    fitting = [budget for budget in (wanted, *_BUDGETS.values()) if budget <= wanted and budget < max_tokens]
    return max(fitting, default=None)


def thinking_is_off(model: str, options: Json) -> bool:
    """With thinking off the server cannot be told to drop stale blocks, so none may be sent."""
    return is_claude(model) and options.get("thinking", {}).get("type") not in ("adaptive", "enabled")


def without_thinking(messages: Wire) -> Wire:
    return [
        {key: value for key, value in message.items() if key not in (CLAUDE_BLOCKS, "thinking_blocks")}
        for message in messages
    ]


def reply_blocks(message: Json) -> list[Json]:
    """A reply as Claude's blocks, in the order in which it wrote them."""
    text = text_of(message["content"])
    calls = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": json.loads(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", [])
    ]
    blocks = message.get(CLAUDE_BLOCKS, [])
    said = "".join(block["text"] for block in blocks if block["type"] == "text")
    if said.strip() != text.strip() or sum(block["type"] == "tool_use" for block in blocks) != len(calls):
        # The reply came from another provider, was saved without its order, or was changed by a hook.
        thoughts = [block for block in blocks or message.get("thinking_blocks", []) if block["type"] in THINKING_BLOCKS]
        blocks = [*thoughts, {"type": "text", "text": text}, *({"type": "tool_use"} for _ in calls)]
    remaining = iter(calls)
    ordered = [next(remaining) if block["type"] == "tool_use" else block for block in blocks if _is_acceptable(block)]
    while ordered and ordered[-1]["type"] in THINKING_BLOCKS:  # The API refuses a reply that ends in thought.
        ordered.pop()
    return [
        {key: block[key] for key in block if key in _THINKING_FIELDS} if block["type"] in THINKING_BLOCKS else block
        for block in ordered
    ]


def _is_acceptable(block: Json) -> bool:
    """The API refuses blank text, and thinking that was cut off before it was signed."""
    if block["type"] == "text":
        return bool(block["text"].strip())
    return block["type"] != "thinking" or bool(block.get("signature"))


def with_cache_breakpoints(model: str, messages: Wire, *, on_tool_results: bool = False) -> Wire:
    """Claude caches only up to marked messages: the system prompt, the previous call's end and this call's end.

    OpenRouter wants each mark on a part of the content. litellm would nest such a mark inside a tool's result, where
    Anthropic does not allow one, so `on_tool_results` puts those on the message itself.
    """
    if not is_claude(model) or not messages:
        return messages
    last_reply = max((at for at, message in enumerate(messages) if message["role"] == "assistant"), default=1)
    marked = list(messages)
    mark = {"cache_control": {"type": "ephemeral"}}
    for at in {0, last_reply - 1, len(messages) - 1}:
        content = marked[at].get("content") if at >= 0 else None
        if content and on_tool_results and marked[at]["role"] == "tool":
            marked[at] = marked[at] | mark
        elif content:
            *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
            marked[at] = {**marked[at], "content": [*parts, last | mark]}
    return marked
