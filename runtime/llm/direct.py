"""A small client for servers that speak OpenAI chat completions."""

import json
import re
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from bandstand.runtime.llm import errors
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.base import register_llm
from bandstand.runtime.llm.dialects import in_dialect, nearest_effort, with_cache_breakpoints
from bandstand.runtime.llm.http import proxy_for, session
from bandstand.runtime.llm.providers import is_local, is_openai, name_at_provider
from bandstand.runtime.llm.remote import RemoteLLM
from bandstand.runtime.llm.sse import EventReader

if TYPE_CHECKING:
    from aiohttp import ClientResponse

OPENAI_ADDRESS = "https://api.openai.com/v1"
_decode = json.JSONDecoder().decode


@register_llm("direct")
class DirectLLM(RemoteLLM):
    async def stream(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> AsyncGenerator[Chunk]:
        self.require_key()
        address = self.api_base or (OPENAI_ADDRESS if self.provider == "openai" else None)
        if not address or self.provider == "ollama":
            raise errors.BadRequestError(
                f"The direct backend cannot reach {self.provider}: use --backend litellm, "
                "or openai/MODEL with the --api-base of a chat completions server."
            )
        client = await session()
        import aiohttp

        url = f"{address}/chat/completions"
        headers = {"Authorization": f"Bearer {key}"} if (key := self.api_key) else {}
        headers |= kwargs.pop("extra_headers", {})
        body = self._body(address, model, messages, kwargs)
        try:
            async with client.post(url, json=body, headers=headers, proxy=proxy_for(url)) as reply:
                if reply.status != 200 or reply.content_type in ("application/json", "text/html"):
                    yield await _whole_reply(reply, model)
                    return
                reader = EventReader()
                while received := await reply.content.readany():
                    for event in reader.feed(received):
                        if event == b"[DONE]":
                            return
                        yield _chunk(event, model)
                for event in reader.close():
                    if event != b"[DONE]":
                        yield _chunk(event, model)
        except aiohttp.ClientSSLError as error:
            raise errors.ServerUnreachableError(
                f"The secure connection to {address} failed ({error}): set SSL_CERT_FILE if it uses your own authority."
            ) from error
        except aiohttp.InvalidURL as error:
            raise errors.BadRequestError(f"{address} is not an address: give one like http://host:8080/v1.") from error
        except aiohttp.ClientConnectorError as error:
            if is_local(address):
                raise errors.unreachable(address) from error
            raise errors.APIConnectionError(f"Cannot reach {address}: check the network and --api-base.") from error
        except (aiohttp.ClientError, ConnectionError) as error:
            raise errors.ended_early() from error

    def _body(self, address: str, model: str, messages: list[dict[str, Any]], options: dict[str, Any]) -> object:
        messages = in_dialect(model, messages)
        if self.provider == "openrouter":
            messages = with_cache_breakpoints(model, messages)
        if effort := options.pop("reasoning_effort", None):
            effort = nearest_effort(effort, model, self.info, options.get("max_tokens"))
            options |= (
                {"reasoning": {"effort": effort}} if self.provider == "openrouter" else {"reasoning_effort": effort}
            )
        # OpenAI's reasoning models refuse the older name; most other servers know only that one.
        if "max_tokens" in options and (is_openai(address) or ".azure.com" in address):
            options["max_completion_tokens"] = options.pop("max_tokens")
        options |= options.pop("extra_body", {})
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if options.pop("stream", True) else {}
        return {"model": name_at_provider(model), "messages": messages, **streaming, **options}


def _chunk(event: bytes, model: str) -> Chunk:
    try:
        chunk = _decode(event.decode("utf-8", "replace")) if event.strip() else {}
    except (ValueError, RecursionError) as error:
        raise errors.APIError("The server sent a chunk that is not JSON.") from error
    if not isinstance(chunk, dict):
        raise errors.APIError("The server sent a chunk that is not a JSON object.")
    if failure := chunk.get("error"):
        code = failure.get("code") if isinstance(failure, dict) else None
        status = int(str(code)) if re.fullmatch("[45][0-9][0-9]", str(code)) else 500
        raise errors.error_for_status(status, _detail(chunk), model)
    return chunk


async def _whole_reply(reply: "ClientResponse", model: str) -> Chunk:
    """An error, or the answer of a server that does not stream."""
    body = await reply.read()
    if reply.status != 200:
        try:
            detail = _detail(json.loads(body))
        except (ValueError, RecursionError):
            detail = body[:300].decode("utf-8", "replace")
        raise errors.error_for_status(reply.status, detail, model, reply.headers.get("Retry-After"))
    if reply.content_type == "text/html":
        raise errors.BadRequestError(f"{reply.url} is a web page, not a model: --api-base usually ends in /v1.")
    whole = _chunk(body, model)
    match whole.get("choices"):
        case [dict(choice), *_]:
            ending = choice.get("finish_reason") or "stop"
            return {**whole, "choices": [{**choice, "delta": choice.get("message"), "finish_reason": ending}]}
    return whole


def _detail(body: object) -> str:
    match body:
        case {"metadata": {"raw": str(raw)}} if raw:  # OpenRouter's own message is only "Provider returned error".
            try:
                return _detail(json.loads(raw))
            except (ValueError, RecursionError):
                return raw
        case dict() if inner := body.get("error") or body.get("message") or body.get("detail"):
            return _detail(inner)
        case [{"error": inner}]:  # Gemini's chat completions route.
            return _detail(inner)
    return str(body)
