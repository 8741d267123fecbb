"""Messages, in the chat completions shape, and the rules that keep a history acceptable to providers."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Required

from typing_extensions import TypedDict

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.text import well_formed

Role = Literal["system", "user", "assistant", "tool"]
# Who wrote a message in the user's role: the person, the agent's parent, or Bandstand itself.
Source = Literal["user", "parent", "runtime"]

UNKNOWN_EFFECT = "Interrupted: no result was recorded, so the call's effect is unknown. Check before repeating it."
TOKENS_PER_IMAGE = 1500
MOST_TOKENS_PER_IMAGE = 5000
_BYTES_PER_TOKEN = 3.5

# Messages as a backend receives them.
Wire = list[dict[str, Any]]
# The provider fields that hold a reply as its provider sent it, in order. Only that provider's own format reads them.
CLAUDE_BLOCKS = "anthropic_content"
OPENAI_ITEMS = "openai_output"


class FunctionCall(TypedDict):
    """The name of the tool to call, and its arguments as JSON text."""

    name: str
    arguments: str


class ToolCall(TypedDict, total=False):
    """A model's request to run one tool. The result refers to it by its id."""

    id: Required[str]
    type: Required[Literal["function"]]
    function: Required[FunctionCall]
    provider_fields: dict[str, Any]
    # Why the call cannot run. Its arguments are then `{}`, so that history stays valid JSON.
    problem: str


class ChatMessage(TypedDict, total=False):
    """One message of a history: the fields of chat completions, and what Bandstand keeps beside them."""

    role: Required[Role]
    content: Required[str]
    tool_calls: list[ToolCall]
    tool_call_id: str
    # The rest is ours, and is never sent as it stands.
    id: str
    source: Source
    reasoning: str
    # What the model said on its way to the answer in `content`.
    commentary: str
    images: list[str]
    provider: str
    provider_fields: dict[str, Any]
    # The stored form of a `Display`.
    display: dict[str, Any]


def new_id() -> str:
    return os.urandom(5).hex()


def user_message(text: str, source: Source = "user", display: Display | None = None) -> ChatMessage:
    message: ChatMessage = {"role": "user", "content": text, "id": new_id(), "source": source}
    if display:
        message["display"] = dict(display)
    return message


def stand_in_result(call: ToolCall, text: str = UNKNOWN_EFFECT) -> ChatMessage:
    return {"role": "tool", "tool_call_id": call["id"], "content": text, "display": dict(Display(status="interrupted"))}


def groups(messages: Iterable[ChatMessage]) -> Iterator[list[ChatMessage]]:
    """Messages that must stay together: a reply with the results of its calls."""
    group: list[ChatMessage] = []
    for message in messages:
        if group and message["role"] != "tool":
            yield group
            group = []
        group.append(message)
    if group:
        yield group


def unanswered_calls(messages: Sequence[ChatMessage]) -> list[ToolCall]:
    """The calls of the last reply that have no result yet."""
    answered = set()
    for message in reversed(messages):
        if message["role"] != "tool":
            return [call for call in message.get("tool_calls", []) if call["id"] not in answered]
        answered.add(message.get("tool_call_id"))
    return []


def _mended(messages: Iterable[ChatMessage]) -> Iterator[ChatMessage]:
    """One result for each call, in the calls' order, and no empty message."""
    for first, *rest in groups(messages):
        calls = first.get("tool_calls", [])
        content = first["content"]
        said = content.strip() if isinstance(content, str) else content
        if first["role"] == "tool" or not (calls or said or first.get("images")):
            continue
        yield first
        by_id = {result.get("tool_call_id"): result for result in reversed(rest)}
        results = [by_id.get(call["id"]) or stand_in_result(call) for call in calls]
        yield from results
        # Chat completions allows images only in the user's role.
        if images := [image for result in results for image in result.get("images", [])]:
            yield {"role": "user", "content": "Images from the tool results above:", "images": images}


def for_wire(messages: Iterable[ChatMessage], provider: str, *, vision: bool = True) -> list[dict[str, Any]]:
    """What is sent: a valid history, with provider fields only for the provider that issued them."""
    wire: list[dict[str, Any]] = []
    for message in _mended(messages):
        sent = _wire_message(message, own=message.get("provider") == provider, vision=vision)
        last = wire[-1] if wire else {}
        # Some chat templates insist that roles alternate.
        both_from_user = sent["role"] == last.get("role") == "user"
        if both_from_user and isinstance(last["content"], str) and isinstance(sent["content"], str):
            last["content"] += "\n\n" + sent["content"]
        else:
            wire.append(sent)
    return wire


def parts_of(content: str | Sequence[Mapping[str, Any]] | None) -> list[Mapping[str, Any]]:
    """A message's content as a list of parts, whichever way it was written."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content.strip() else []
    return list(content or [])


def text_of(content: str | Sequence[Mapping[str, Any]] | None) -> str:
    return "".join(part.get("text", "") for part in parts_of(content))


def without_native_items(messages: Wire) -> Wire:
    """For a route that would pass the fields of `direct`'s own formats on to a server that does not know them."""
    native = {CLAUDE_BLOCKS, OPENAI_ITEMS}
    return [
        message if native.isdisjoint(message) else {key: message[key] for key in message if key not in native}
        for message in messages
    ]


def _wire_message(message: ChatMessage, *, own: bool, vision: bool) -> dict[str, Any]:
    content: Any = message["content"]
    if isinstance(content, str):
        content = well_formed(content) if content.strip() else None
    if message["role"] == "tool":
        return {"role": "tool", "tool_call_id": message["tool_call_id"], "content": content or "(no output)"}
    if images := message.get("images"):
        if vision:
            parts = [{"type": "image_url", "image_url": {"url": image}} for image in images]
            content = [{"type": "text", "text": content or "(image)"}, *parts]
        else:
            content = f"{content or ''}\n[An image is left out: this model cannot see.]"
    if "commentary" in message and isinstance(content, str):
        content = well_formed(message["commentary"]) + content
    sent = {"role": message["role"], "content": content}
    if own:
        for key, value in message.get("provider_fields", {}).items():
            sent[key] = well_formed(value) if isinstance(value, str) else value
    if calls := message.get("tool_calls"):
        sent["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["function"]["name"], "arguments": well_formed(call["function"]["arguments"])},
                **(call.get("provider_fields", {}) if own else {}),
            }
            for call in calls
        ]
    return sent


def text_tokens(text: str) -> int:
    """A rough count without a tokenizer. Counting bytes keeps it fair to scripts other than Latin."""
    return math.ceil(_size(text) / _BYTES_PER_TOKEN)


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))


def message_tokens(message: ChatMessage) -> int:
    """An estimate. The fixed amounts stand for the markup around a message and around each call."""
    calls = (call["function"] for call in message.get("tool_calls", []))
    return (
        4
        + text_tokens(str(message["content"]))
        + sum(8 + text_tokens(call["name"] + call["arguments"]) for call in calls)
        + (text_tokens(message.get("reasoning", "")) if "provider_fields" in message else 0)
        + TOKENS_PER_IMAGE * len(message.get("images", []))
    )


def most_tokens(message: ChatMessage) -> int:
    """An upper bound of a token for each byte. Digits, base64 and rare characters come close to it."""
    calls = (call["function"] for call in message.get("tool_calls", []))
    return (
        8
        + _size(str(message["content"]))
        + sum(16 + _size(call["name"] + call["arguments"]) for call in calls)
        + _size(str(message.get("provider_fields", "")))
        + MOST_TOKENS_PER_IMAGE * len(message.get("images", []))
    )


def prompt_tokens(messages: Iterable[ChatMessage], tools: Sequence[Mapping[str, Any]] = ()) -> int:
    return sum(map(message_tokens, messages)) + (text_tokens(json.dumps(tools)) if tools else 0)
