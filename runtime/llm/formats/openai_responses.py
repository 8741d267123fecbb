"""OpenAI's Responses API, used without storing anything at OpenAI."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bandstand.runtime.llm import errors
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.dialects import conversation_key, in_dialect, nearest_effort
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
from bandstand.runtime.llm.messages import OPENAI_ITEMS, Wire, parts_of, text_of
from bandstand.runtime.llm.openai_items import item_text, reply_items, to_keep
from bandstand.runtime.llm.providers import is_openai, name_at_provider

# The API refuses a lower output limit.
FEWEST_OUTPUT_TOKENS = 16
_BLANK_LINE = "\n\n"
_SAMPLING = ("temperature", "top_p")
_TRANSLATED = (
    "max_tokens",
    "max_completion_tokens",
    "organization",
    "reasoning_effort",
    "response_format",
    "tool_choice",
    "verbosity",
)
_UNCHANGED = (
    "include",
    "max_output_tokens",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_retention",
    "reasoning",
    "safety_identifier",
    "service_tier",
    "store",
    "stream",
    "text",
    "truncation",
    "user",
)


def request(call: Call) -> Request:
    options, messages = call.options, in_dialect(call.model, call.messages)
    headers = bearer(call.api_key) | _account_headers(options.pop("organization", None), call.address)
    body: Json = {"model": name_at_provider(call.model), "stream": True, "store": False, "input": _items(messages)}
    if instructions := "\n\n".join(text_of(each["content"]) for each in messages if each["role"] == "system"):
        body["instructions"] = instructions
    if is_openai(call.address):
        body["prompt_cache_key"] = conversation_key(messages)
    _translate_reasoning(call, options)
    _translate_output(options)
    _translate_tools(options)
    return Request(f"{call.address.removesuffix('/responses')}/responses", headers, body | options)


def _account_headers(organization: str | None, address: str) -> dict[str, str]:
    """The variables name an account at OpenAI, so no other server is told of them."""
    found = os.environ if is_openai(address) else {}
    named = {
        "OpenAI-Organization": organization or found.get("OPENAI_ORGANIZATION") or found.get("OPENAI_ORG_ID"),
        "OpenAI-Project": found.get("OPENAI_PROJECT_ID"),
    }
    return {header: value for header, value in named.items() if value}


def _translate_reasoning(call: Call, options: Json) -> None:
    wanted = options.pop("reasoning_effort", None)
    reasoning: Json = {}
    if isinstance(wanted, dict):
        reasoning |= wanted
    elif wanted:
        reasoning["effort"] = wanted
    reasoning |= options.pop("reasoning", {})
    if call.info.reasoning is False:
        return
    if "effort" in reasoning:
        reasoning["effort"] = nearest_effort(reasoning["effort"], call.model, call.info, call.refused)
    if reasoning.get("effort") != "none":
        # With nothing stored, only its encrypted form lets the model go on from its own reasoning.
        options["include"] = list(dict.fromkeys([*options.get("include", []), "reasoning.encrypted_content"]))
        reasoning.setdefault("summary", "auto")
        if errors.REASONING_SUMMARY in call.refused:
            del reasoning["summary"]
    thinks = reasoning["effort"] != "none" if "effort" in reasoning else call.info.thinks_unasked
    if thinks and call.info.reasoning:  # These models refuse the sampling options while they reason.
        for name in _SAMPLING:
            options.pop(name, None)
    if reasoning:
        options["reasoning"] = reasoning


def _translate_output(options: Json) -> None:
    for name in ("max_tokens", "max_completion_tokens"):
        if limit := options.pop(name, None):
            options["max_output_tokens"] = max(limit, FEWEST_OUTPUT_TOKENS)
    text = dict(options.pop("text", {}))
    if verbosity := options.pop("verbosity", None):
        text["verbosity"] = verbosity
    if wanted := options.pop("response_format", None):
        text["format"] = {"type": wanted["type"], **wanted.get("json_schema", {})}
    if text:
        options["text"] = text


def _translate_tools(options: Json) -> None:
    tools = options.pop("tools", None)
    choice = options.pop("tool_choice", None)
    if not tools:
        return
    # A schema is strict unless it says otherwise, and the model would then fill in every optional argument.
    options["tools"] = [
        {"type": "function", "strict": False, **tool["function"]} if "function" in tool else tool for tool in tools
    ]
    if isinstance(choice, dict) and "function" in choice:
        options["tool_choice"] = {"type": "function", "name": choice["function"]["name"]}
    elif choice:
        options["tool_choice"] = choice


def _items(messages: Wire) -> list[Json]:
    items: list[Json] = []
    for message in messages:
        if message["role"] == "assistant":
            items += reply_items(message)
        elif message["role"] == "tool":
            output = text_of(message["content"])
            items.append({"type": "function_call_output", "call_id": message["tool_call_id"], "output": output})
        elif message["role"] == "user":
            content = message["content"]
            parts = content if isinstance(content, str) else [_input_part(part) for part in parts_of(content)]
            items.append({"type": "message", "role": "user", "content": parts})
    return items


def _input_part(part: Any) -> Json:
    if part["type"] == "image_url":
        return {"type": "input_image", "image_url": image_url(part), "detail": "auto"}
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else dict(part)


@dataclass
class _Item:
    """One item of a reply, as far as it has arrived."""

    value: Json
    index: int
    # How many characters of its text or arguments have been passed on.
    passed: int = 0


class ResponsesReader:
    """Reads one reply. It keeps the items in their order, to be sent back with the next request."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._items: list[_Item] = []
        self._unfinished: list[_Item] = []
        self._text_length = 0
        self._has_thought = False
        # Where the final answer begins in the text, if commentary came before it.
        self._answer_starts_at = 0

    def event(self, event: Json) -> Sequence[Chunk]:
        match event.get("type"):
            case (
                "response.output_text.delta"
                | "response.refusal.delta"
                | "response.reasoning_summary_text.delta"
                | "response.reasoning_text.delta"
                | "response.function_call_arguments.delta"
            ):
                return self._pass_on(self._written_to(event), event["delta"])
            case "response.reasoning_summary_part.added" if self._has_thought:
                return [delta(reasoning_content=_BLANK_LINE)]
            case "response.output_item.added":
                return self._start(event["item"])
            case "response.output_item.done":
                return self._finish(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                return self.whole(event["response"])
        if event.get("type") == "error" or event.get("error"):
            raise errors.error_in_stream(event, self._model)
        return ()

    def whole(self, body: Json) -> Sequence[Chunk]:
        if body.get("error") or body.get("status") == "failed":
            raise errors.error_in_stream(body, self._model)
        # A stream has had an event for each finished item. A whole reply has had none.
        finished = len(self._items) - len(self._unfinished)
        chunks = [chunk for value in (body.get("output") or [])[finished:] for chunk in self._finish(value)]
        finish = "tool_calls" if any(item.value["type"] == "function_call" for item in self._items) else "stop"
        if body.get("status") == "incomplete":
            filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
            finish = "content_filter" if filtered else "length"
        usage = body.get("usage") or {}
        counted = {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
        }
        fields = {OPENAI_ITEMS: to_keep(item.value for item in self._items), "answer_starts_at": self._answer_starts_at}
        return [*chunks, delta(finish, **fields) | {"usage": usage | counted}]

    def _written_to(self, event: Json) -> _Item:
        """The item that a delta belongs to. Some gateways change an item's id from event to event."""
        named = (item for item in self._unfinished if item.value.get("id") == event.get("item_id"))
        return next(named, self._items[-1])

    def _start(self, value: Json) -> list[Chunk]:
        earlier = [item.value.get("phase") for item in self._items if item.value["type"] == "message"]
        item = _Item(value, len(self._items))
        self._items.append(item)
        self._unfinished.append(item)
        if value["type"] == "function_call":
            return [call_delta(item.index, call_id=value.get("call_id", ""), name=value["name"])]
        if value["type"] != "message" or not self._text_length:
            return []
        self._text_length += len(_BLANK_LINE)
        if value.get("phase") == "final_answer" and set(earlier) == {"commentary"}:
            self._answer_starts_at = self._text_length
        return [delta(content=_BLANK_LINE)]

    def _pass_on(self, item: _Item, text: str) -> list[Chunk]:
        item.passed += len(text)
        match item.value["type"]:
            case "message" if text:
                self._text_length += len(text)
                return [delta(content=text)]
            case "reasoning" if text:
                self._has_thought = True
                return [delta(reasoning_content=text)]
            case "function_call" if text:
                return [call_delta(item.index, arguments=text)]
        return []

    def _finish(self, value: Json) -> list[Chunk]:
        """A finished item holds its whole text, so whatever its deltas left out is passed on here."""
        alike = [item for item in self._unfinished if item.value["type"] == value["type"]]
        chunks = [] if alike else self._start(value)
        same = [item for item in alike if item.value.get("id") == value.get("id")]
        item = (same or alike or self._items[-1:])[0]
        self._unfinished.remove(item)
        item.value = value
        summary = "".join(part.get("text", "") for part in value.get("summary") or [])
        text = value.get("arguments") or summary or item_text(value)
        return chunks + self._pass_on(item, text[item.passed :])


FORMAT = WireFormat(request, ResponsesReader, frozenset({*_SAMPLING, *_TRANSLATED, *_UNCHANGED}))
