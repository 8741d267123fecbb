"""OpenAI's chat completions, which most other servers speak too."""

import json
import re

from support.formats.base import Format, Refusal, argument_pieces, chat_call, counts, data_event, pieces
from support.formats.request import text_of


def openai_violation(body):
    awaited, seen = [], set()
    for message in body["messages"]:
        if extra := set(message) & {"id", "display", "source", "provider", "provider_fields", "images"}:
            return f"unknown fields {extra}"
        if message["role"] == "tool":
            if message["tool_call_id"] not in awaited:
                return "a tool result answers no call"
            awaited.remove(message["tool_call_id"])
        elif awaited:
            return f"calls without results: {awaited}"
        if not message.get("tool_calls") and not text_of(message.get("content")).strip():
            return "an empty message"
        for each in message.get("tool_calls") or []:
            if not each["id"] or each["id"] in seen or set(each) & {"problem", "provider_fields"}:
                return "a call's id is missing or repeated"
            seen.add(each["id"])
            awaited.append(each["id"])
            try:
                if not isinstance(json.loads(each["function"]["arguments"]), dict):
                    return "arguments are not an object"
            except ValueError:
                return "arguments are not JSON"
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names):
        return "a tool's name is repeated or illegal"
    if re.search("[\ud800-\udfff]", json.dumps(body["messages"], ensure_ascii=False)):
        return "a lone surrogate"
    if awaited or body["messages"][-1]["role"] in ("assistant", "system"):
        return "the last message must be the user's or a tool's"
    return None


class ChatCompletions(Format):
    """POST /v1/chat/completions."""

    def read(self, request):
        body = request.body
        request.messages = body["messages"]
        request.tools = [tool["function"]["name"] for tool in body.get("tools") or []]
        request.max_tokens = body.get("max_tokens") or body.get("max_completion_tokens")

    def check(self, request):
        if violation := openai_violation(request.body):
            raise Refusal(violation)

    def whole(self, request, reply):
        message = {"role": "assistant", "content": reply.text}
        if reply.calls:
            message["tool_calls"] = [chat_call(self.call_id(), name, arguments) for name, arguments in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": _finish(reply)}
        return {"id": "c", "object": "chat.completion", "choices": [choice], "usage": _usage(request, reply)}

    def stream(self, request, reply):
        def event(choices, **more):
            head = {"id": "c", "object": "chat.completion.chunk", "model": request.model}
            return data_event(head | {"choices": choices} | more)

        def choice(delta, finish=None):
            return [{"index": 0, "delta": delta, "finish_reason": finish}]

        yield event(choice({"role": "assistant", "content": ""})) if reply.think_seconds else b""
        for delta in reply.deltas or self._deltas(reply):
            yield event(choice(delta))
        usage = {"usage": _usage(request, reply)}
        yield event(choice({}, _finish(reply)), **(usage if reply.usage_at == "last" else {}))
        yield (event([], **usage) if reply.usage_at == "own" else b"") + b"data: [DONE]\n\n"

    def _deltas(self, reply):
        for piece in pieces(reply.reasoning, reply.size):
            yield {"reasoning_content": piece}
        for piece in pieces(reply.text, reply.size):
            yield {"content": piece}
        for index, (name, arguments) in enumerate(reply.calls):
            yield {"tool_calls": [{"index": index} | chat_call(self.call_id(), name, "")]}
            for piece in argument_pieces(arguments, reply):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _finish(reply):
    return reply.finish or ("tool_calls" if reply.calls else "stop")


def _usage(request, reply):
    if reply.usage:
        return reply.usage
    prompt, completion = counts(request, reply)
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    if reply.hidden:
        usage["completion_tokens_details"] = {"reasoning_tokens": reply.hidden}
    return usage
