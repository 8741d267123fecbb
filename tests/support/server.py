"""A scripted model server on loopback. It speaks OpenAI's, Anthropic's and Ollama's formats, and is as strict about
history as a provider."""

import asyncio
import json
import re
import threading
from dataclasses import dataclass, field

from aiohttp import web


def call(name, /, **arguments):
    return name, json.dumps(arguments)


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    signature: str = ""
    finish: str | None = None
    # Where usage goes: "own" chunk, the "last" content chunk, or "nowhere".
    usage_at: str = "own"
    usage: dict | None = None
    # Characters a chunk, and seconds between chunks.
    size: int = 12
    pace: float = 0.0
    # The stream stands still, after `hold_after` chunks, until this threading.Event is set.
    hold: threading.Event | None = None
    hold_after: int = 0
    # The stream closes after this many chunks, without a finish reason.
    drop_after: int | None = None
    status: int = 200
    error: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    # Exact deltas, or exact bytes, in place of all the above.
    deltas: list | None = None
    raw: bytes | None = None


@dataclass
class Request:
    body: dict
    headers: dict
    path: str
    # The client went away before the end.
    closed: bool = False
    finished: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def system(self):
        first = self.messages[0]
        return text_of(self.body.get("system") or (first["content"] if first["role"] == "system" else ""))

    @property
    def task(self):
        """The first thing that this agent was told."""
        return next(text_of(message["content"]) for message in self.messages if message["role"] == "user")

    @property
    def last(self):
        return text_of(self.messages[-1]["content"])

    @property
    def step(self):
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self):
        return [text_of(message["content"]) for message in self.messages if message["role"] == "tool"]

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def is_child(self):
        return "You are a subagent" in self.system

    @property
    def is_summary(self):
        return "handover note" in self.system

    @property
    def max_tokens(self):
        return self.body.get("max_tokens") or self.body.get("max_completion_tokens")

    def says(self, text):
        return any(text in text_of(message.get("content")) for message in self.messages)


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text") or text_of(part.get("content")) for part in content)
    return content or ""


def tokens(text):
    return -(-len(text) // 4)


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


def anthropic_violation(body, signed):
    awaited, role = set(), None
    for message in body["messages"]:
        if message["role"] == role:
            return "roles must alternate"
        role, content = message["role"], message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            return "an empty block"
        if {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"} != awaited:
            return "tool_use and tool_result do not pair up"
        awaited = {block["id"] for block in blocks if block["type"] == "tool_use"}
        for block in blocks:
            if block["type"] == "thinking" and (
                signed.get(block.get("signature")) != block["thinking"]
                or set(block) != {"type", "thinking", "signature"}
            ):
                return "a thinking block was changed"
    if json.dumps(body).count('"cache_control"') > 4:
        return "too many cache breakpoints"
    return "the last message must be the user's" if role != "user" else None


class ScriptedServer:
    def __init__(self, port=0):
        self.requests, self.violations, self.signed = [], [], {}
        self.models, self.window = ["scripted"], None
        self.respond = lambda request: "ok"
        self.active = self.most_active = 0
        self.routes = {}
        self._calls = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._start(port), self._loop).result()
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"

    def script(self, *replies):
        """Answer with these in turn. Each is text, a call, a list of calls or a Reply."""
        queue = list(replies)
        self.respond = lambda request: queue.pop(0) if queue else Reply(status=400, error="the script has run out")

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self, port):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=1024).start()
        return self._runner.addresses[0][1]

    async def _handle(self, http):
        if http.path in self.routes:
            return await self.routes[http.path](http)
        if http.path == "/v1/models":
            return web.json_response({"data": [{"id": name} for name in self.models]})
        if http.path == "/api/show":
            return web.json_response({"model_info": {"llama.context_length": 131072}, "template": "tools"})
        if http.path not in ("/v1/chat/completions", "/v1/messages", "/api/chat"):
            return web.json_response({"error": {"message": "no such route"}}, status=404)
        request = Request(await http.json(), dict(http.headers), http.path)
        request.prompt_tokens = tokens(json.dumps([request.messages, request.body.get("tools", "")]))
        self.requests.append(request)
        reply = self._reply_to(request)
        if reply.status != 200:
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": reply.error}}
            return web.json_response(error, status=reply.status, headers=reply.headers)
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            return await self._send(http, request, reply)
        except (asyncio.CancelledError, ConnectionError):
            request.closed = not request.finished
            return web.Response()
        finally:
            self.active -= 1

    def _reply_to(self, request):
        violation = None
        if request.path == "/v1/messages":
            violation = anthropic_violation(request.body, self.signed)
        elif request.path != "/api/chat":
            violation = openai_violation(request.body)
        if violation:
            self.violations.append(violation)
            return Reply(status=400, error=violation)
        if self.window and request.prompt_tokens > self.window:
            return Reply(status=400, error=f"This model's maximum context length is {self.window} tokens.")
        try:
            reply = self.respond(request)
        except Exception as error:
            self.violations.append(f"the script failed: {error!r}")
            return Reply(status=400, error=repr(error))
        if isinstance(reply, str | tuple | list):
            reply = (
                Reply(reply) if isinstance(reply, str) else Reply(calls=[reply] if isinstance(reply, tuple) else reply)
            )
        if request.max_tokens and tokens(reply.text) > request.max_tokens:
            reply = Reply(
                **{**vars(reply), "text": reply.text[: request.max_tokens * 4], "finish": "length", "calls": []}
            )
        return reply

    async def _send(self, http, request, reply):
        writers = {"/v1/messages": self._anthropic, "/api/chat": self._ollama}
        events = [reply.raw] if reply.raw else list(writers.get(request.path, self._openai)(request, reply))
        if not request.body.get("stream"):
            request.finished = True
            return web.json_response(self._whole(request, reply))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        start = self._loop.time()
        for number, event in enumerate(events[: reply.drop_after]):
            while reply.hold and number == reply.hold_after and not reply.hold.is_set():
                await asyncio.sleep(0.005)
            if reply.pace:
                await asyncio.sleep(max(0, start + number * reply.pace - self._loop.time()))
            request.completion_tokens = self._written(reply) * min(number + 2, len(events)) // len(events)
            request.finished = number >= len(events) - 1
            await response.write(event)
        return response

    def _written(self, reply):
        return tokens(reply.text + reply.reasoning + "".join(name + arguments for name, arguments in reply.calls))

    def _pieces(self, text, reply):
        return [text[at : at + reply.size] for at in range(0, len(text), reply.size)]

    def _call_id(self):
        self._calls += 1
        return f"call_{self._calls}"

    def _openai_usage(self, request, reply):
        return reply.usage or {"prompt_tokens": request.prompt_tokens, "completion_tokens": self._written(reply)}

    def _openai(self, request, reply):
        def event(choices, **more):
            chunk = {"id": "c", "object": "chat.completion.chunk", "model": request.body["model"], "choices": choices}
            return f"data: {json.dumps(chunk | more)}\n\n".encode()

        deltas = [{"reasoning_content": piece} for piece in self._pieces(reply.reasoning, reply)]
        deltas += [{"content": piece} for piece in self._pieces(reply.text, reply)]
        for index, (name, arguments) in enumerate(reply.calls):
            opening = {"index": index, "id": self._call_id(), "type": "function"}
            deltas.append({"tool_calls": [opening | {"function": {"name": name, "arguments": ""}}]})
            pieces = self._pieces(arguments, Reply(size=max(reply.size, len(arguments) // 5)))
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
        for delta in reply.deltas or deltas:
            yield event([{"index": 0, "delta": delta, "finish_reason": None}])
        usage = {"usage": self._openai_usage(request, reply)}
        finish = reply.finish or ("tool_calls" if reply.calls else "stop")
        yield event([{"index": 0, "delta": {}, "finish_reason": finish}], **(usage if reply.usage_at == "last" else {}))
        yield (event([], **usage) if reply.usage_at == "own" else b"") + b"data: [DONE]\n\n"

    def _anthropic_blocks(self, reply):
        if reply.reasoning:
            self.signed[reply.signature or "sig"] = reply.reasoning
            yield {"type": "thinking", "thinking": reply.reasoning, "signature": reply.signature or "sig"}
        if reply.text:
            yield {"type": "text", "text": reply.text}
        for name, arguments in reply.calls:
            yield {"type": "tool_use", "id": self._call_id(), "name": name, "input": json.loads(arguments)}

    def _anthropic_message(self, request, reply):
        usage = reply.usage or {"input_tokens": request.prompt_tokens, "output_tokens": self._written(reply)}
        stop = "max_tokens" if reply.finish == "length" else "tool_use" if reply.calls else "end_turn"
        head = {"id": "m", "type": "message", "role": "assistant", "model": request.body["model"]}
        return head | {"content": list(self._anthropic_blocks(reply)), "stop_reason": stop, "usage": usage}

    def _anthropic(self, request, reply):
        def event(kind, **data):
            return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n".encode()

        whole = self._anthropic_message(request, reply)
        opening = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield event("message_start", message=whole | opening)
        for index, block in enumerate(whole["content"]):
            key = {"tool_use": "input"}.get(block["type"], block["type"])
            empty = {key: {} if key == "input" else ""} | ({"signature": ""} if key == "thinking" else {})
            yield event("content_block_start", index=index, content_block=block | empty)
            kind, name = ("input_json_delta", "partial_json") if key == "input" else (f"{key}_delta", key)
            for piece in self._pieces(json.dumps(block[key]) if key == "input" else block[key], reply):
                yield event("content_block_delta", index=index, delta={"type": kind, name: piece})
            if key == "thinking":
                delta = {"type": "signature_delta", "signature": block["signature"]}
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        usage = {"output_tokens": whole["usage"]["output_tokens"]}
        yield event("message_delta", delta={"stop_reason": whole["stop_reason"]}, usage=usage) + event("message_stop")

    def _ollama(self, request, reply):
        head = {"model": request.body["model"], "created_at": "2026-01-01T00:00:00Z"}
        for piece in self._pieces(reply.text, reply):
            yield (
                json.dumps(head | {"message": {"role": "assistant", "content": piece}, "done": False}).encode() + b"\n"
            )
        counts = {"prompt_eval_count": request.prompt_tokens, "eval_count": self._written(reply)}
        end = {"message": {"role": "assistant", "content": ""}, "done": True, "done_reason": "stop"}
        yield json.dumps(head | end | counts).encode() + b"\n"

    def _whole(self, request, reply):
        if request.path == "/v1/messages":
            return self._anthropic_message(request, reply)
        calls = [
            {"id": self._call_id(), "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments in reply.calls
        ]
        message = {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": reply.finish or "stop"}
        return {
            "id": "c",
            "object": "chat.completion",
            "choices": [choice],
            "usage": self._openai_usage(request, reply),
        }


def spawn(name, **more):
    """A child whose task is its name."""
    return call("spawn_subagent", task=name, name=name, **more)


WAIT = call("wait_subagents")


def cast(lead, **children):
    """A script for a team: for the lead, and for each child by its task, a list of replies or a function.

    The last reply of a list repeats.
    """

    def respond(request):
        part = children.get(request.task.split("\n")[0], children.get("others")) if request.is_child else lead
        reply = part if callable(part) else part[min(request.step, len(part) - 1)]
        return reply(request) if callable(reply) else reply

    return respond


def held(text="held answer", **more):
    """A reply that waits until its `hold` is set."""
    return Reply(text, hold=threading.Event(), **more)


def by_task(**runs):
    """A script for runs that write code: for each by its task, a list of replies or a function."""

    def respond(request):
        named = re.search(r"`task` \(str\):\n(\w+)", request.task)
        part = runs[named[1] if named else request.task.split()[0]]
        assert request.step < 20, f"the run does not end: {request.last}"
        reply = part if callable(part) else part[min(request.step, len(part) - 1)]
        return reply(request) if callable(reply) else reply

    return respond
