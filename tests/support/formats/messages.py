"""Anthropic's Messages."""

import json
import uuid
from datetime import UTC, datetime, timedelta

from support.formats import claude_rules as rules
from support.formats import sdk_types
from support.formats.base import (
    Format,
    Framing,
    Refusal,
    add_user_part,
    argument_pieces,
    chat_call,
    chat_content,
    chat_picture,
    check_tool_names,
    check_unicode,
    counts,
    named_event,
    parsed_arguments,
    pieces,
)
from support.formats.request import text_of

STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Messages(Format):
    """POST /v1/messages."""

    keep_alive = named_event("ping")

    def __init__(self, numbers):
        super().__init__(numbers)
        self._signatures = rules.Signatures()

    def read(self, request):
        body = request.body
        request.tools = [tool["name"] for tool in body.get("tools") or []]
        request.max_tokens = body.get("max_tokens")
        if body.get("system"):
            request.messages.append({"role": "system", "content": text_of(body["system"])})
        for message in body["messages"]:
            _add_as_chat(request.messages, message["role"], rules.blocks_of(message.get("content")))

    def check_types(self, request):
        # The SDK has dropped the sampling settings, which older models still take.
        body = {key: value for key, value in request.body.items() if key not in rules.SAMPLING}
        for name in ("betas", "user_profile_id", "workspace_id"):
            if name in body:  # The SDK sends these parameters as headers.
                raise Refusal(f"{name}: Extra inputs are not permitted")
        sdk_types.validate(body, sdk_types.anthropic_request())

    def check(self, request):
        rules.check_headers(request)
        rules.check_settings(request)
        rules.check_history(request.body)
        rules.check_cache_marks(request.body)
        rules.check_pictures(request.body)
        check_tool_names(request.tools)
        check_unicode(request.body)
        request.dropped = len(self._signatures.check(request))

    def error(self, refusal):
        error = {"type": ERROR_TYPES.get(refusal.status, "api_error"), "message": refusal.message}
        return {"type": "error", "error": error, "request_id": "req_test"}

    def overflow(self, request, window):
        return Refusal(f"prompt is too long: {request.prompt_tokens} tokens > {window} maximum")

    def limit_headers(self, allowance):
        limits = {"requests": (10_000, 9_999, 0)}
        if allowance.tokens is not None:
            limits["input-tokens"] = limits["tokens"] = (allowance.tokens, allowance.remaining, allowance.full_in)
        headers = {}
        for name, (limit, remaining, full_in) in limits.items():
            # The time is written in whole seconds, rounded up.
            reset = datetime.now(UTC) + timedelta(seconds=full_in + 1)
            headers[f"anthropic-ratelimit-{name}-limit"] = str(limit)
            headers[f"anthropic-ratelimit-{name}-remaining"] = str(remaining)
            headers[f"anthropic-ratelimit-{name}-reset"] = reset.strftime("%Y-%m-%dT%H:%M:%SZ")
        return headers

    def limit_error(self, request, allowance):
        if allowance.exceeded == "at_once":
            message = "Number of concurrent connections has exceeded your rate limit. Please try again later."
        else:
            message = (
                f"This request would exceed the rate limit for your organization of {allowance.tokens:,} input tokens "
                "per minute. Reduce the prompt length or the maximum tokens requested, or try again later."
            )
        return self.error(Refusal(message, status=429))

    def whole(self, request, reply):
        finish = reply.finish or ("tool_calls" if reply.calls else "stop")
        usage = reply.usage
        if counted := counts(request, reply):
            usage = {"input_tokens": counted[0], "output_tokens": counted[1]}
        blocks = list(self._blocks(request, reply))
        self._signatures.remember(request, blocks)
        head = {"id": "m", "type": "message", "role": "assistant", "model": request.model, "stop_sequence": None}
        return head | {"content": blocks, "stop_reason": STOP_REASONS.get(finish, finish), "usage": usage}

    def _blocks(self, request, reply):
        settings = request.body.get("thinking") or {}
        unasked = rules.binds_thinking(request.model)
        shown = not unasked or settings.get("display") not in (None, "omitted")
        # With between_tools, the model's only thinking is its notes before calls.
        thinks_first = unasked and (settings.get("type") != "between_tools" or reply.calls)
        if thinks_first or reply.reasoning or reply.hidden:
            yield _thinking(reply.reasoning if shown else "", reply.signature)
        if reply.text:
            yield {"type": "text", "text": reply.text}
        for index, (name, arguments) in enumerate(reply.calls):
            if unasked and index > 0:
                yield _thinking("")
            yield {"type": "tool_use", "id": self.call_id(), "name": name, "input": parsed_arguments(arguments)}

    def stream(self, request, reply):
        whole = self.whole(request, reply)
        opening = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield named_event("message_start", message=whole | opening)
        arguments = (arguments for _, arguments in reply.calls)
        for index, block in enumerate(whole["content"]):
            yield from _block_events(index, block, reply, arguments)
        yield b""  # The end of the last block is a chunk of its own.
        delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        usage = {"output_tokens": whole["usage"]["output_tokens"]}
        yield named_event("message_delta", delta=delta, usage=usage) + named_event("message_stop")


def _thinking(text, signature=""):
    return {"type": "thinking", "thinking": text, "signature": signature or f"signed{uuid.uuid4().hex}"}


def _block_events(index, block, reply, arguments):
    def start(**empty):
        return named_event("content_block_start", index=index, content_block=block | empty)

    def delta(kind, **data):
        return named_event("content_block_delta", index=index, delta={"type": kind, **data})

    if block["type"] == "thinking":
        yield Framing(start(thinking="", signature=""))
        yield from (delta("thinking_delta", thinking=piece) for piece in pieces(block["thinking"], reply.size))
        yield Framing(delta("signature_delta", signature=block["signature"]))
    elif block["type"] == "text":
        yield Framing(start(text=""))
        yield from (delta("text_delta", text=piece) for piece in pieces(block["text"], reply.size))
    else:
        yield start(input={})
        yield from (delta("input_json_delta", partial_json=piece) for piece in argument_pieces(next(arguments), reply))
    yield Framing(named_event("content_block_stop", index=index))


def _chat_part(block):
    if block["type"] == "image":
        source = block["source"]
        return chat_picture(source.get("url") or f"data:{source['media_type']};base64,{source['data']}")
    return {key: value for key, value in block.items() if key != "cache_control"}


def _add_as_chat(messages, role, blocks):
    if role != "user":
        message = {"role": role, "content": text_of([block for block in blocks if block["type"] == "text"])}
        if uses := [block for block in blocks if block["type"] == "tool_use"]:
            message["tool_calls"] = [chat_call(use["id"], use["name"], json.dumps(use["input"])) for use in uses]
        messages.append(message)
        return
    for block in blocks:
        if block["type"] == "tool_result":
            content = chat_content([_chat_part(inner) for inner in rules.blocks_of(block.get("content"))])
            messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": content})
        else:
            add_user_part(messages, _chat_part(block))
