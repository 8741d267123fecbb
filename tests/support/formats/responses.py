"""OpenAI's Responses."""

import itertools
import json
import re
import uuid

from support.formats import sdk_types
from support.formats.base import (
    Format,
    Framing,
    Refusal,
    argument_pieces,
    chat_call,
    chat_content,
    chat_picture,
    check_tool_names,
    check_unicode,
    counts,
    named_event,
    pieces,
)
from support.formats.request import text_of

INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
EMPTY_VALUES = {"object": {}, "array": [], "string": "", "integer": 0, "number": 0, "boolean": False}


class Responses(Format):
    """POST /v1/responses."""

    keep_alive = named_event("keepalive", sequence_number=0)

    def __init__(self, numbers):
        super().__init__(numbers)
        # By an item's id: the encrypted content of reasoning, and the id of the reasoning that led to another item.
        self._sealed, self._reasoning_before = {}, {}
        self._stored = set()
        # A message's phases, by its id and also by (what it answered, its text), since the id may be left out.
        self._phases = {}

    def read(self, request):
        body = request.body
        request.tools = [tool.get("name", tool["type"]) for tool in body.get("tools") or []]
        request.max_tokens = body.get("max_output_tokens")
        if body.get("instructions"):
            request.messages.append({"role": "system", "content": body["instructions"]})
        for item in _items(body):
            _add_as_chat(request.messages, item)

    def check_types(self, request):
        items = [_with_defaults(item) for item in _items(request.body)]
        sdk_types.validate(request.body | {"input": items}, sdk_types.openai_request())

    def check(self, request):
        if request.max_tokens is not None and request.max_tokens < 16:
            raise Refusal(
                "Invalid 'max_output_tokens': integer below minimum value. "
                f"Expected a value >= 16, but got {request.max_tokens} instead.",
                code="integer_below_min_value",
            )
        items = _items(request.body)
        check_tool_names(request.tools)
        check_unicode(request.body)
        _check_pairs(items)
        self._check_reasoning(items)
        self._check_phases(items)

    def _check_reasoning(self, items):
        seen = set()
        for item, following in itertools.zip_longest(items, items[1:], fillvalue={}):
            key = item.get("id")
            if key and key in seen:
                raise Refusal(f"Duplicate item found with id {key}. Remove duplicate items from your input.")
            seen.add(key)
            if _kind(item) == "reasoning":
                self._check_seal(item)
                if _kind(following) not in ("reasoning", "function_call") and following.get("role") != "assistant":
                    raise Refusal(f"Item '{key}' of type 'reasoning' was provided without its required following item.")
            elif (needed := self._reasoning_before.get(key)) and needed not in seen:
                raise Refusal(
                    f"Item '{key}' of type '{_kind(item)}' was provided without its required 'reasoning' item: "
                    f"'{needed}'."
                )

    def _check_seal(self, item):
        key, sealed = item["id"], item.get("encrypted_content")
        if sealed and sealed != self._sealed.get(key):
            raise Refusal(
                f"The encrypted content for item {key} could not be verified. "
                "Reason: Encrypted content could not be decrypted or parsed.",
                code="invalid_encrypted_content",
            )
        if not sealed and key not in self._stored:
            raise Refusal(
                f"Item with id '{key}' not found. Items are not persisted when `store` is set to false. "
                "Try again with `store` set to true, or remove this item from your input.",
                status=404,
            )

    def _check_phases(self, items):
        answered = ""
        for index, item in enumerate(items):
            if item.get("role") == "assistant":
                phases = self._phases.get(item.get("id") or (answered, text_of(item["content"])))
                if phases and item.get("phase") not in phases:
                    raise Refusal(f"input[{index}].phase: the message must come back with its phase, {min(phases)}.")
            elif item.get("role") or _kind(item) == "function_call_output":
                answered = text_of(item.get("content") or item.get("output"))

    def overflow(self, request, window):
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return Refusal(message, code="context_length_exceeded")

    def whole(self, request, reply):
        output = list(self._output(request, reply))
        self._remember(request, output)
        reason = INCOMPLETE_REASONS.get(reply.finish)
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 1,
            "model": request.model,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": _usage(request, reply),
        }

    def _output(self, request, reply):
        settings = request.body.get("reasoning") or {}
        reasons = re.match(r"gpt-[5-9]|o\d", request.model) and settings.get("effort") != "none"
        if reasons or reply.reasoning or reply.hidden:
            item = {"type": "reasoning", "id": _new_id("rs"), "summary": []}
            if reply.reasoning and settings.get("summary"):
                item["summary"] = [{"type": "summary_text", "text": reply.reasoning}]
            if "reasoning.encrypted_content" in (request.body.get("include") or []):
                item["encrypted_content"] = reply.signature or _new_id("sealed")
            yield item
        if reply.commentary:
            yield _message(reply.commentary, "commentary")
        if reply.text:
            yield _message(reply.text, "commentary" if reply.calls else "final_answer")
        tools = {tool.get("name"): tool for tool in request.body.get("tools") or []}
        for name, arguments in reply.calls:
            if name in tools and tools[name].get("strict") is not False:
                arguments = _filled_in(arguments, tools[name].get("parameters") or {})
            head = {"type": "function_call", "id": _new_id("fc"), "status": "completed"}
            yield head | {"call_id": self.call_id(), "name": name, "arguments": arguments}

    def _remember(self, request, output):
        reasoning = None
        for item in output:
            if item["type"] == "reasoning":
                reasoning = item["id"]
                self._sealed[reasoning] = item.get("encrypted_content")
                if request.stored:
                    self._stored.add(reasoning)
            else:
                self._reasoning_before[item["id"]] = reasoning
            if item["type"] == "message":
                for key in (item["id"], (request.last, text_of(item["content"]))):
                    self._phases.setdefault(key, set()).add(item["phase"])

    def stream(self, request, reply):
        numbers = itertools.count()

        def event(kind, **data):
            return named_event(f"response.{kind}", sequence_number=next(numbers), **data)

        whole = self.whole(request, reply)
        begun = whole | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        yield event("created", response=begun) + event("in_progress", response=begun)
        for index, item in enumerate(whole["output"]):
            yield from _item_events(event, index, item, reply)
        yield b""  # The end of the last item is a chunk of its own.
        yield event(whole["status"], response=whole)


def _item_events(event, index, item, reply):
    def added(**empty):
        begun = {key: value for key, value in item.items() if key != "encrypted_content"}
        return event("output_item.added", output_index=index, item=begun | empty)

    place = {"output_index": index, "item_id": item["id"]}
    if item["type"] == "reasoning":
        yield Framing(added(summary=[]))
        place["summary_index"] = 0
        for part in item["summary"]:
            yield Framing(event("reasoning_summary_part.added", part=part | {"text": ""}, **place))
            for piece in pieces(part["text"], reply.size):
                yield event("reasoning_summary_text.delta", delta=piece, **place)
            yield Framing(event("reasoning_summary_text.done", text=part["text"], **place))
            yield Framing(event("reasoning_summary_part.done", part=part, **place))
    elif item["type"] == "message":
        (part,) = item["content"]
        place["content_index"] = 0
        yield Framing(added(content=[], status="in_progress"))
        yield Framing(event("content_part.added", part=part | {"text": ""}, **place))
        for piece in pieces(part["text"], reply.size):
            yield event("output_text.delta", delta=piece, logprobs=[], **place)
        yield Framing(event("output_text.done", text=part["text"], logprobs=[], **place))
        yield Framing(event("content_part.done", part=part, **place))
    else:
        yield added(arguments="", status="in_progress")
        for piece in argument_pieces(item["arguments"], reply):
            yield event("function_call_arguments.delta", delta=piece, **place)
        yield Framing(event("function_call_arguments.done", name=item["name"], arguments=item["arguments"], **place))
    yield Framing(event("output_item.done", output_index=index, item=item))


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _message(text, phase):
    head = {"type": "message", "id": _new_id("msg"), "role": "assistant", "status": "completed", "phase": phase}
    return head | {"content": [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]}


def _usage(request, reply):
    if reply.usage_at == "nowhere":
        return None
    if not (counted := counts(request, reply)):
        return reply.usage
    return {
        "input_tokens": counted[0],
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": counted[1],
        "output_tokens_details": {"reasoning_tokens": reply.hidden},
        "total_tokens": sum(counted),
    }


def _filled_in(arguments, schema):
    """Under a strict schema the model must give every argument, so it makes up the ones that it does not need."""
    try:
        given = json.loads(arguments)
    except ValueError:
        return arguments
    missing = {name: _empty_value(each) for name, each in schema.get("properties", {}).items() if name not in given}
    return json.dumps(given | missing)


def _empty_value(schema):
    if "anyOf" in schema:
        return _empty_value(schema["anyOf"][0])
    if "enum" in schema:
        return schema["enum"][0]
    kind = schema.get("type", "object")
    return EMPTY_VALUES.get(kind[0] if isinstance(kind, list) else kind)


def _items(body):
    return [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]


def _kind(item):
    return item.get("type", "message")


def _with_defaults(item):
    """The API takes an assistant's text without the id, status and annotations that the SDK's type requires."""
    if item.get("role") != "assistant" or isinstance(item["content"], str):
        return item
    content = [{"annotations": []} | part if part["type"] == "output_text" else part for part in item["content"]]
    for part in content:
        if part["type"] not in ("output_text", "refusal"):
            raise Refusal(f"Invalid value: '{part['type']}'. Supported values are: 'output_text' and 'refusal'.")
    return {"type": "message", "id": "msg", "status": "completed"} | item | {"content": content}


def _check_pairs(items):
    awaited = []
    for item in items:
        if _kind(item) == "function_call":
            awaited.append(item["call_id"])
        elif _kind(item) == "function_call_output":
            if item["call_id"] not in awaited:
                raise Refusal(f"No tool call found for function call output with call_id {item['call_id']}.")
            awaited.remove(item["call_id"])
    if awaited:
        raise Refusal(f"No tool output found for function call {awaited[0]}.")


def _chat_content(content):
    if isinstance(content, str):
        return content
    parts = []
    for part in content:
        if part["type"] == "input_image":
            parts.append(chat_picture(part.get("image_url")))
        else:
            parts.append({"type": "text", "text": part["text"]} if "text" in part else part)
    return chat_content(parts)


def _add_as_chat(messages, item):
    kind = _kind(item)
    if kind == "function_call_output":
        messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _chat_content(item["output"])})
    elif kind == "message" and item["role"] != "assistant":
        role = "user" if item["role"] == "user" else "system"
        messages.append({"role": role, "content": _chat_content(item["content"])})
    elif kind in ("message", "function_call"):
        # All the items of one reply make one message.
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        if kind == "message":
            messages[-1]["content"] += text_of(item["content"])
        else:
            called = chat_call(item["call_id"], item["name"], item["arguments"])
            messages[-1].setdefault("tool_calls", []).append(called)
