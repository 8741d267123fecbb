"""Ollama's own chat API, which streams one JSON object a line."""

import json

from support.formats.base import Format, counts, parsed_arguments, pieces


class Ollama(Format):
    """POST /api/chat."""

    # Ollama has no keep-alive.
    keep_alive = b""

    def read(self, request):
        request.messages = request.body["messages"]
        request.tools = [tool["function"]["name"] for tool in request.body.get("tools") or []]
        limit = request.body.get("options", {}).get("num_predict", -1)
        request.max_tokens = limit if limit > 0 else None

    def error(self, refusal):
        return {"error": refusal.message}

    def whole(self, request, reply):
        message = {"content": reply.text, "thinking": reply.reasoning, "tool_calls": _calls(reply)}
        return _part(request, **message) | _end(request, reply)

    def stream(self, request, reply):
        yield b""
        parts = [_part(request, thinking=piece) for piece in pieces(reply.reasoning, reply.size)]
        parts += [_part(request, content=piece) for piece in pieces(reply.text, reply.size)]
        if reply.calls:
            parts.append(_part(request, tool_calls=_calls(reply)))
        parts.append(_part(request) | _end(request, reply))
        for part in parts:
            yield json.dumps(part).encode() + b"\n"


def _part(request, **fields):
    message = {"role": "assistant", "content": ""} | {key: value for key, value in fields.items() if value}
    return {"model": request.model, "created_at": "2026-01-01T00:00:00Z", "message": message, "done": False}


def _calls(reply):
    return [{"function": {"name": name, "arguments": parsed_arguments(arguments)}} for name, arguments in reply.calls]


def _end(request, reply):
    end = {"done": True, "done_reason": reply.finish or "stop"}
    if counted := counts(request, reply):
        return end | {"prompt_eval_count": counted[0], "eval_count": counted[1]}
    return end | reply.usage
