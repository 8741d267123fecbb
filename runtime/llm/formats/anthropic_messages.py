"""Anthropic's Messages API."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from bandstand.runtime.llm import claude, errors
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.dialects import in_dialect
from bandstand.runtime.llm.formats.base import (
    Call,
    Json,
    Request,
    WireFormat,
    bearer,
    call_delta,
    delta,
    image_url,
)
from bandstand.runtime.llm.messages import CLAUDE_BLOCKS, Wire, parts_of, text_of
from bandstand.runtime.llm.providers import name_at_provider

API_VERSION = "2023-06-01"
_SAMPLING = ("temperature", "top_p", "top_k")
# The API has nothing like these, and litellm drops them too.
_DROPPED = ("seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "top_logprobs", "n")
_TRANSLATED = ("stop", "user", "tool_choice", "parallel_tool_calls", "max_completion_tokens", "reasoning_effort")
_UNCHANGED = ("max_tokens", "stream", "thinking", "output_config", "stop_sequences", "inference_geo")
_FINISH_REASONS = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


def request(call: Call) -> Request:
    options = _translated(claude.with_thinking(call.model, call.info, call.options, call.refused), call)
    messages = in_dialect(call.model, call.messages)
    if claude.thinking_is_off(call.model, options):
        messages = claude.without_thinking(messages)
    body: Json = {"model": name_at_provider(call.model), "stream": True, **options, "messages": _turns(messages)}
    system = [block for each in messages if each["role"] == "system" for block in _blocks(each["content"])]
    if system:
        body["system"] = system
    _mark_for_cache(body)
    root = call.address.removesuffix("/messages").removesuffix("/v1")
    return Request(f"{root}/v1/messages", _headers(call.api_key, body), body)


def _headers(api_key: str | None, body: Json) -> dict[str, str]:
    headers = {"anthropic-version": API_VERSION}
    betas = []
    if not api_key:  # Gateways hand out tokens in place of keys.
        headers |= bearer(os.environ.get("ANTHROPIC_AUTH_TOKEN"))
    elif api_key.startswith("sk-ant-oat"):
        headers |= bearer(api_key)
        betas.append("oauth-2025-04-20")
    else:
        headers["x-api-key"] = api_key
    thinking = body.get("thinking", {})
    if "block_binding" in thinking:
        betas.append("thinking-binding-controls-2026-08-01")
    if thinking.get("display") == "updates":
        betas.append("thinking-display-updates-2026-08-18")
    if betas:
        headers["anthropic-beta"] = ",".join(betas)
    return headers


def _translated(options: Json, call: Call) -> Json:
    """Chat completions options under this API's names."""
    dropped = _DROPPED if claude.traits(call.model, call.info).sampling else (*_DROPPED, *_SAMPLING)
    options = {name: value for name, value in options.items() if name not in dropped}
    if stop := options.pop("stop", None):
        options["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if user := options.pop("user", None):
        options["metadata"] = {"user_id": user}
    choice = _tool_choice(options.pop("tool_choice", None), options.pop("parallel_tool_calls", True), call)
    if tools := options.pop("tools", None):
        options["tools"] = [_tool(each) for each in tools]
        if choice:
            options["tool_choice"] = choice
    return options


def _tool(tool: Json) -> Json:
    if not (function := tool.get("function")):  # It is already in this API's own form.
        return tool
    described = {"description": function["description"]} if function.get("description") else {}
    return {"name": function["name"], **described, "input_schema": {"type": "object", **function.get("parameters", {})}}


def _tool_choice(choice: Any, parallel: bool, call: Call) -> Json | None:
    match choice:
        case None if parallel:
            return None
        case "none":
            return {"type": "none"}
        case "required":
            chosen = {"type": "any"}
        case {"function": {"name": name}}:
            chosen = {"type": "tool", "name": name}
        case dict():
            chosen = choice
        case _:
            chosen = {"type": "auto"}
    if chosen.get("type") in ("any", "tool") and not call.info.forced_tools:
        chosen = {"type": "auto"}
    return chosen if parallel else {**chosen, "disable_parallel_tool_use": True}


def _turns(messages: Wire) -> list[Json]:
    """Roles must alternate, and tool results count as the user's."""
    turns: list[Json] = []
    for message in messages:
        if message["role"] == "system":
            continue
        if message["role"] == "assistant":
            role, blocks = "assistant", claude.reply_blocks(message)
        elif message["role"] == "tool":
            result = {"tool_use_id": message["tool_call_id"], "content": text_of(message["content"])}
            role, blocks = "user", [{"type": "tool_result", **result}]
        else:
            role, blocks = "user", _blocks(message["content"])
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(content: Any) -> list[Json]:
    return [_image(image_url(part)) if part["type"] == "image_url" else dict(part) for part in parts_of(content)]


def _image(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _mark_for_cache(body: Json) -> None:
    """Claude caches only up to marked blocks: the system prompt, the previous call's end and this call's end."""
    user_turns = [turn["content"] for turn in body["messages"] if turn["role"] == "user"]
    for blocks in (body.get("system"), *user_turns[-2:]):
        if blocks:
            blocks[-1].setdefault("cache_control", {"type": "ephemeral"})


class MessagesReader:
    """Reads one reply. It keeps the blocks in their order, because Claude checks that they come back so."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._blocks: dict[int, Json] = {}
        # The pieces of each block's text, which are joined once, at the end.
        self._pieces: dict[int, list[str]] = {}
        self._usage: dict[str, int] = {}

    def event(self, event: Json) -> Sequence[Chunk]:
        match event.get("type"):
            case "content_block_delta":
                return self._add(event["index"], event["delta"])
            case "content_block_start":
                return self._start(event["index"], event["content_block"])
            case "message_start":
                return [{"usage": self._counted(event["message"].get("usage"))}]
            case "message_delta":
                return [self._end(event["delta"], event.get("usage"))]
        if event.get("error"):
            raise errors.error_in_stream(event, self._model)
        return ()

    def whole(self, body: Json) -> Sequence[Chunk]:
        if body.get("error"):
            raise errors.error_in_stream(body, self._model)
        chunks = [chunk for index, block in enumerate(body["content"]) for chunk in self._start(index, block)]
        return [*chunks, self._end({**body, "stop_reason": body.get("stop_reason") or "end_turn"}, body.get("usage"))]

    def _start(self, index: int, block: Json) -> list[Chunk]:
        kind = block["type"]
        if kind == "tool_use":
            # Its id, name and input are kept once, in the neutral message. This only marks its place.
            self._blocks[index] = {"type": kind}
            arguments = json.dumps(block["input"]) if block.get("input") else ""
            return [call_delta(index, call_id=block.get("id", ""), name=block["name"], arguments=arguments)]
        follows_thought = any(each["type"] == "thinking" and self._pieces[at] for at, each in self._blocks.items())
        self._blocks[index], self._pieces[index] = dict(block), []
        chunks: list[Chunk] = [delta(reasoning_content="\n\n")] if kind == "thinking" and follows_thought else []
        if kind in ("text", "thinking") and block.get(kind):
            chunks += self._add(index, {"type": f"{kind}_delta", kind: block[kind]})
        return chunks

    def _add(self, index: int, piece: Json) -> list[Chunk]:
        match piece["type"]:
            case "text_delta":
                self._pieces[index].append(piece["text"])
                return [delta(content=piece["text"])]
            case "thinking_delta" if piece["thinking"]:
                self._pieces[index].append(piece["thinking"])
                return [delta(reasoning_content=piece["thinking"])]
            case "input_json_delta" if self._blocks[index]["type"] == "tool_use":
                return [call_delta(index, arguments=piece["partial_json"])]
            case "signature_delta":
                self._blocks[index]["signature"] = piece["signature"]
        return []

    def _end(self, ending: Json, usage: Mapping[str, Any] | None) -> Chunk:
        if not (reason := ending.get("stop_reason")):
            return {"usage": self._counted(usage)}
        blocks = []
        for index, block in self._blocks.items():
            if block["type"] in ("text", "thinking"):
                block[block["type"]] = "".join(self._pieces[index])
            if block["type"] in claude.REPLAYED_BLOCKS:
                blocks.append(block)
        fields = {CLAUDE_BLOCKS: blocks, "stop_detail": (ending.get("stop_details") or {}).get("explanation")}
        return delta(_FINISH_REASONS.get(reason, "stop"), **fields) | {"usage": self._counted(usage)}

    def _counted(self, reported: Mapping[str, Any] | None) -> Json:
        """The usage so far. Anthropic's `input_tokens` leaves out what the cache gave or took."""
        usage = self._usage
        usage.update((name, value) for name, value in (reported or {}).items() if isinstance(value, int))
        read, written = usage.get("cache_read_input_tokens", 0), usage.get("cache_creation_input_tokens", 0)
        return {
            "prompt_tokens": usage.get("input_tokens", 0) + read + written,
            "completion_tokens": usage.get("output_tokens", 0),
            "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        }


FORMAT = WireFormat(request, MessagesReader, frozenset({*_SAMPLING, *_DROPPED, *_TRANSLATED, *_UNCHANGED}))
