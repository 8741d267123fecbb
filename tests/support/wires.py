"""Streams written event by event in providers' formats, as routes of the scripted server."""

import json

from aiohttp import web


def sse(*events):
    return b"".join(f"data: {json.dumps(event)}\n\n".encode() for event in events)


def serve(server, paths, *streams):
    """Answer at these paths with each stream in turn; the last repeats. Returns the list that collects the bodies."""
    bodies = []

    async def handle(http):
        bodies.append(await http.json())
        return web.Response(body=streams[min(len(bodies), len(streams)) - 1], content_type="text/event-stream")

    server.routes |= dict.fromkeys(paths, handle)
    return bodies


def refuse(server, paths, status, body):
    async def handle(http):
        return web.json_response(body, status=status)

    server.routes |= dict.fromkeys(paths, handle)


def chat_completion(*deltas, finish="stop", **last):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    events = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    end = head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]} | last
    return sse(*events, end) + b"data: [DONE]\n\n"


def gemini_paths(model):
    name = model.partition("/")[2]
    return [f"{prefix}/models/{name}:streamGenerateContent" for prefix in ("", "/v1", "/v1beta", "/v1alpha")]


def gemini(*parts, finish="STOP"):
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "candidatesTokenCount": 20}
    usage |= {"thoughtsTokenCount": 300, "totalTokenCount": 1320}
    events = [{"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]} for part in parts]
    if finish:
        events[-1]["candidates"][0]["finishReason"] = finish
        events[-1]["usageMetadata"] = usage
    return sse(*events)


def thought(key, *summaries):
    parts = [{"type": "summary_text", "text": text} for text in summaries]
    return {"type": "reasoning", "id": key, "summary": parts, "encrypted_content": f"sealed-{key}"}


def function_call(key, name, **arguments):
    return {
        "type": "function_call",
        "id": f"fc_{key}",
        "call_id": key,
        "name": name,
        "arguments": json.dumps(arguments),
    }


def output_text(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}


def responses(*items, end="completed", **facts):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [{"type": "response.created", "response": head | {"status": "in_progress"}}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {key: type(item[key])() for key in ("arguments", "content", "summary") if key in item}
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        for at, part in enumerate(item.get("summary", [])):
            kind = "response.reasoning_summary_text.delta"
            events.append({"type": kind, "summary_index": at, "delta": part["text"], **place})
        for part in item.get("content", []):
            events.append({"type": "response.output_text.delta", "content_index": 0, "delta": part["text"], **place})
        if "arguments" in item:
            events.append({"type": "response.function_call_arguments.delta", "delta": item["arguments"], **place})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 600}, "output_tokens": 320}
    usage |= {"output_tokens_details": {"reasoning_tokens": 300}, "total_tokens": 1320}
    if end:
        whole = head | {"status": end, "output": list(items), "usage": usage} | facts
        events.append({"type": f"response.{end}", "response": whole})
    return sse(*(event | {"sequence_number": at} for at, event in enumerate(events)))
