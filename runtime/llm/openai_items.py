"""The items of a reply from OpenAI's Responses API, and how they go back, whichever backend is used."""

from collections.abc import Iterable, Mapping
from typing import Any

from bandstand.runtime.llm.messages import OPENAI_ITEMS, text_of

Json = dict[str, Any]


def reply_items(message: Json) -> list[Json]:
    """A reply as items: its own, in their order, if they still say what the message says."""
    text = text_of(message["content"])
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]} for call in message.get("tool_calls", [])
    ]
    items = message.get(OPENAI_ITEMS) or _saved_by_litellm(message, text)
    said = "".join(item_text(item) for item in items if item["type"] == "message")
    # White space does not count, because a blank line is put between a reply's messages.
    same_text = "".join(said.split()) == "".join(text.split())
    if not same_text or sum(item["type"] == "function_call" for item in items) != len(calls):
        # The reply came from another provider, was interrupted, or was changed by a hook.
        return [text_item(text, "commentary" if calls else "final_answer"), *calls] if text else calls
    remaining = iter(calls)
    return [item | next(remaining) if item["type"] == "function_call" else item for item in items]


def _saved_by_litellm(message: Json, text: str) -> list[Json]:
    """litellm keeps a reply's reasoning in one list, and the order of its items in another."""
    thoughts = [{"type": "reasoning", "summary": [], **_sendable(each)} for each in message.get("reasoning_items", [])]
    specific = message.get("provider_specific_fields", {})
    order = specific.get("openai_responses_replay", {}).get("items")
    if not order:
        said = [text_item(text, specific.get("phase"))] if text and (thoughts or specific) else []
        calls = [{"type": "function_call"} for _ in message.get("tool_calls", [])]
        return [*filter(can_be_replayed, thoughts), *said, *calls]
    items = []
    for entry in order:
        if entry["type"] == "message":
            length = sum(entry["parts"])
            items.append(text_item(text[:length], entry.get("phase")))
            text = text[length:]
        elif entry["type"] == "function_call":
            items.append({"type": "function_call"})
        elif entry["type"] == "reasoning":
            items += filter(can_be_replayed, thoughts[entry["index"] : entry["index"] + 1])
    return items


def _sendable(item: Mapping[str, Any]) -> Json:
    return {key: value for key, value in item.items() if value is not None}


def to_keep(items: Iterable[Json]) -> list[Json]:
    """What is stored of a reply's items. A call's id, name and arguments are kept once, in the neutral message."""
    kept = [_sendable(item) for item in items if item["type"] in ("reasoning", "message", "function_call")]
    while kept and kept[-1]["type"] == "reasoning":  # The API refuses reasoning that led to nothing.
        kept.pop()
    if not all(map(can_be_replayed, kept)):
        return plain_items(kept)
    return [{key: item[key] for key in item if key not in ("call_id", "name", "arguments")} for item in kept]


def can_be_replayed(item: Json) -> bool:
    """Nothing is stored at the server, so reasoning that comes back as a bare id would be refused."""
    return item["type"] != "reasoning" or bool(item.get("encrypted_content") or item.get("content"))


def plain_items(items: Iterable[Mapping[str, Any]]) -> list[Json]:
    """OpenAI's items without reasoning, and so without ids: an item that has its id must follow its reasoning."""
    return [
        text_item(item_text(item), item.get("phase")) if item["type"] == "message" else {"type": item["type"]}
        for item in items
        if item["type"] != "reasoning"
    ]


def text_item(text: str, phase: str | None) -> Json:
    return {"type": "message", "role": "assistant", "content": text} | ({"phase": phase} if phase else {})


def item_text(item: Mapping[str, Any]) -> str:
    content = item.get("content") or []
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)
