"""What must be added to litellm's requests and replies to keep Anthropic's and OpenAI's rules."""

from collections.abc import Collection
from typing import Any

from bandstand.runtime.llm.assembly import Chunk, merge_block
from bandstand.runtime.llm.catalog import ModelInfo
from bandstand.runtime.llm.claude import THINKING_BLOCKS, reply_blocks
from bandstand.runtime.llm.errors import REASONING_SUMMARY
from bandstand.runtime.llm.messages import CLAUDE_BLOCKS, Wire
from bandstand.runtime.llm.openai_items import item_text, reply_items

Json = dict[str, Any]


class ReplyOrder:
    """Recovers what litellm's chunks blur: the order of Claude's blocks, and where OpenAI's commentary ends."""

    def __init__(self, *, is_claude: bool) -> None:
        self._is_claude = is_claude
        self._blocks: list[Json] = []

    def noted(self, chunk: Json) -> Chunk:
        choice = chunk["choices"][0]
        delta = choice["delta"]
        if self._is_claude:
            self._note_blocks(delta)
            if choice["finish_reason"]:
                # The index only tells fragments apart. Anthropic's own blocks have none.
                delta[CLAUDE_BLOCKS] = [{key: each[key] for key in each if key != "index"} for each in self._blocks]
        elif replay := delta.get("provider_specific_fields", {}).get("openai_responses_replay"):
            messages = [item for item in replay.get("items", []) if item["type"] == "message"]
            if messages and messages[-1].get("phase") == "final_answer":
                commentary = (item for item in messages if item.get("phase") == "commentary")
                delta["answer_starts_at"] = sum(sum(item["parts"]) for item in commentary)
        return chunk

    def _note_blocks(self, delta: Json) -> None:
        for block in delta.pop("thinking_blocks", None) or []:
            merge_block(self._blocks, block)
        if text := delta.get("content"):
            merge_block(self._blocks, {"type": "text", "text": text})
        for call in delta.get("tool_calls") or []:
            if call.get("function", {}).get("name"):
                self._blocks.append({"type": "tool_use"})


def claude_in_order(messages: Wire) -> Wire:
    """litellm moves a message's thinking to its front, but joins neighbouring messages in their order.

    So a reply is cut into one message for each block that follows a call.
    """
    ordered: Wire = []
    for message in messages:
        if CLAUDE_BLOCKS not in message:
            ordered.append(message)
            continue
        calls = iter(message.get("tool_calls", []))
        piece: Json | None = None
        for block in reply_blocks(message):
            if piece is None or (piece.get("tool_calls") and block["type"] != "tool_use"):
                piece = {"role": "assistant", "content": []}
                ordered.append(piece)
            if block["type"] == "tool_use":
                piece.setdefault("tool_calls", []).append(next(calls))
            else:
                piece["content"].append(block)
                if block["type"] in THINKING_BLOCKS:
                    piece.setdefault("thinking_blocks", []).append(block)
    return ordered


def with_phases(messages: Wire) -> Wire:
    """litellm gives OpenAI a reply's phases only if it noted them itself, so they are noted here for the others."""
    phased: Wire = []
    for message in messages:
        is_reply = message["role"] == "assistant" and "provider_specific_fields" not in message
        said = [item for item in reply_items(message) if item["type"] == "message"] if is_reply else []
        pieces = [
            {"role": "assistant", "content": item_text(item), "provider_specific_fields": {"phase": item.get("phase")}}
            for item in said
        ]
        phased += [*pieces[:-1], message | pieces[-1]] if pieces else [message]
    return phased


def openai_options(options: Json, info: ModelInfo, refused: Collection[str], *, responses: bool) -> Json:
    """Loose schemas, nothing stored, and a summary of the reasoning."""
    if not (responses or info.reasoning):
        return options
    options = {"store": False, **options}
    if tools := options.get("tools"):
        options["tools"] = [
            tool | {"function": {"strict": False, **tool["function"]}} if "function" in tool else tool for tool in tools
        ]
    effort = options.get("reasoning_effort")
    if responses and info.reasoning is not False and effort != "none":
        options["extra_body"] = {"include": ["reasoning.encrypted_content"], **options.get("extra_body", {})}
        if REASONING_SUMMARY not in refused and not isinstance(effort, dict):
            options["reasoning_effort"] = {"summary": "auto"} | ({"effort": effort} if effort else {})
    return options
