"""A scripted model server on loopback. It speaks the formats in `support.formats`, and is as strict as a provider."""

import asyncio
import itertools
import json
import math
import threading
import time
from dataclasses import replace

from aiohttp import web

from support.formats import gemini
from support.formats.base import Framing, Refusal, shown_tokens
from support.formats.chat import ChatCompletions, openai_violation
from support.formats.messages import Messages
from support.formats.ollama import Ollama
from support.formats.request import Request, text_of, tokens
from support.formats.responses import Responses
from support.rate_limit import RateLimit
from support.script import WAIT, Reply, as_reply, by_task, call, cast, held, sh, spawn

__all__ = [
    "FORMATS",
    "WAIT",
    "Reply",
    "Request",
    "ScriptedServer",
    "by_task",
    "call",
    "cast",
    "held",
    "openai_violation",
    "sh",
    "spawn",
    "text_of",
    "tokens",
]

# The formats that the `speak` fixture can choose, which are those of the direct backend.
FORMATS = ("chat", "messages", "responses")
# Seconds between updates of a request's token count while the model thinks.
THOUGHT_TICK = 0.01


class ScriptedServer:
    """Answers each request with `respond(request)`, and keeps it in `requests`.

    A request that breaks a provider's rule is refused, and the reason is kept in `violations`.
    """

    def __init__(self, port=0):
        self.requests, self.violations = [], []
        self.models, self.window = ["scripted"], None
        self.respond = lambda request: "ok"
        # Counts a prompt, given its messages and tools as JSON.
        self.count_tokens = tokens
        self.check_types = True
        self.active = self.most_active = self.throttled = 0
        self.routes = {}
        self._limit = None
        numbers = itertools.count(1)
        self._gemini = gemini.Gemini(numbers)
        self._formats = {
            "/v1/chat/completions": ChatCompletions(numbers),
            "/v1/messages": Messages(numbers),
            "/v1/responses": Responses(numbers),
            "/api/chat": Ollama(numbers),
        }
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

    def limit(self, **settings):
        """Replace the rate limit with a RateLimit of these settings, or lift it if there are none.

        A request that it refuses never reaches the script or `requests`, and is counted in `throttled`.
        """
        self._limit = RateLimit(**settings) if settings else None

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
        wire = self._gemini if gemini.PATH.fullmatch(http.path) else self._formats.get(http.path)
        if not wire:
            return web.json_response({"error": {"message": "no such route"}}, status=404)
        body = await http.json()
        request = Request(body, dict(http.headers), http.path, body.get("model", ""), bool(body.get("stream")))
        try:
            return await self._answer(http, wire, request)
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            self.violations.append(problem := f"The request is malformed: {error!r}")
            return web.json_response(wire.error(Refusal(problem)), status=400)
        finally:
            request.ended = time.monotonic()

    async def _answer(self, http, wire, request):
        wire.read(request)
        request.prompt_tokens = self.count_tokens(json.dumps([request.messages, request.body.get("tools", "")]))
        headers = {}
        if limit := self._limit:
            allowance = limit.admit(request.prompt_tokens, self.active)
            if limit.headers:
                headers |= wire.limit_headers(allowance)
            if allowance.retry_in is not None:
                headers["retry-after"] = str(math.ceil(allowance.retry_in))
            if allowance.exceeded:
                self.throttled += 1
                return web.json_response(wire.limit_error(request, allowance), status=429, headers=headers)
        self.requests.append(request)
        try:
            reply = self._reply_to(wire, request)
            headers |= reply.headers
            if reply.status != 200:
                raise Refusal(reply.error, reply.status)
        except Refusal as refusal:
            return web.json_response(wire.error(refusal), status=refusal.status, headers=headers)
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            send = _stream if request.streams else _send_whole
            return await send(http, wire, request, reply, headers)
        except (asyncio.CancelledError, ConnectionError):
            request.closed = not request.finished
            return web.Response()
        finally:
            self.active -= 1

    def _reply_to(self, wire, request):
        try:
            if self.check_types:
                wire.check_types(request)
            wire.check(request)
        except Refusal as refusal:
            self.violations.append(refusal.message)
            raise
        if self.window and request.prompt_tokens > self.window:
            raise wire.overflow(request, self.window)
        try:
            reply = as_reply(self.respond(request))
        except Exception as error:
            self.violations.append(f"the script failed: {error!r}")
            raise Refusal(repr(error)) from error
        return _cut_to(reply, request.max_tokens) if request.max_tokens else reply


def _cut_to(reply, limit):
    """The output limit covers hidden thought first, and then the text."""
    if reply.hidden >= limit:
        seconds = reply.think_seconds * limit / reply.hidden
        unsaid = {"text": "", "commentary": "", "reasoning": "", "calls": []}
        return replace(reply, hidden=limit, think_seconds=seconds, finish="length", **unsaid)
    room = limit - reply.hidden
    if tokens(reply.text) > room:
        return replace(reply, text=reply.text[: room * 4], finish="length", calls=[])
    return reply


async def _think(request, reply, send_keep_alive=None):
    """Stay silent for the reply's time of thought, while its hidden tokens add up."""
    start, kept_alive = time.monotonic(), 0.0
    while (passed := time.monotonic() - start) < reply.think_seconds:
        request.completion_tokens = int(reply.hidden * passed / reply.think_seconds)
        if send_keep_alive and reply.keep_alive and passed - kept_alive >= reply.keep_alive:
            kept_alive = passed
            await send_keep_alive()
        await asyncio.sleep(min(THOUGHT_TICK, reply.think_seconds - passed))
    request.completion_tokens = reply.hidden


async def _send_whole(http, wire, request, reply, headers):
    await _think(request, reply)
    if reply.break_in_thought:
        http.transport.close()
        return web.Response()
    request.completion_tokens += shown_tokens(reply)
    request.finished = True
    if reply.raw:
        return web.Response(body=reply.raw, content_type="application/json", headers=headers)
    return web.json_response(wire.whole(request, reply), headers=headers)


def _chunks(events):
    framing = b""
    for event in events:
        if isinstance(event, Framing):
            framing += event
        else:
            yield framing + event
            framing = b""


async def _stream(http, wire, request, reply, headers):
    opening, *chunks = [b"", reply.raw] if reply.raw else _chunks(wire.stream(request, reply))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"} | headers)
    await response.prepare(http)
    if reply.think_seconds or reply.break_in_thought:
        await response.write(opening)
    else:
        chunks[0] = opening + chunks[0]
    await _think(request, reply, lambda: response.write(wire.keep_alive))
    if reply.break_in_thought:
        http.transport.close()
        return response
    start, shown = time.monotonic(), shown_tokens(reply)
    for number, chunk in enumerate(chunks[: reply.drop_after]):
        while reply.hold and number == reply.hold_after and not reply.hold.is_set():
            await asyncio.sleep(0.005)
        if reply.pace:
            await asyncio.sleep(max(0, start + number * reply.pace - time.monotonic()))
        request.completion_tokens = reply.hidden + shown * min(number + 2, len(chunks)) // len(chunks)
        request.finished = number >= len(chunks) - 1
        await response.write(chunk)
    return response
