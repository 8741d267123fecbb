"""The small backend: one HTTP transport for three wire formats."""

import json
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from bandstand.runtime.base.open_files import is_out_of_files
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.llm import errors
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.base import register_llm
from bandstand.runtime.llm.claude import is_claude
from bandstand.runtime.llm.formats import FORMATS
from bandstand.runtime.llm.formats.base import Call, Json, Request
from bandstand.runtime.llm.http import proxy_for, session
from bandstand.runtime.llm.pictures import with_small_pictures
from bandstand.runtime.llm.providers import OWN_ADDRESSES, default_api, is_local
from bandstand.runtime.llm.remote import RemoteLLM
from bandstand.runtime.llm.sse import EventReader
from bandstand.runtime.llm.watch import current_watch

if TYPE_CHECKING:
    from aiohttp import ClientResponse

# litellm's options that concern the transport. Retries are the loop's, and the formats drop what a model cannot take.
_TRANSPORT_OPTIONS = ("extra_headers", "headers", "extra_body")
_IGNORED_OPTIONS = ("drop_params", "num_retries", "max_retries")
_decode = json.JSONDecoder().decode


def honours(api: str, options: Collection[str]) -> bool:
    """Whether `direct` gives each of these litellm options the effect that litellm would."""
    known = FORMATS[api].options if api in FORMATS else None
    return known is None or known.issuperset(set(options).difference(_TRANSPORT_OPTIONS, _IGNORED_OPTIONS))


@register_llm("direct")
class DirectLLM(RemoteLLM):
    """Speaks chat completions, Anthropic's Messages or OpenAI's Responses, as `api` or the provider decides."""

    async def stream(self, model: str, messages: list[dict[str, Any]], **kwargs: Any) -> AsyncGenerator[Chunk]:
        self.require_key()
        address = self._address()
        api = self.api or default_api(self.provider, address)
        if api not in FORMATS:
            raise ConfigError(f'There is no wire format "{api}": use {", ".join(FORMATS)}.')
        if is_claude(model):
            messages = await with_small_pictures(messages)
        request = self._request(api, address, model, messages, kwargs)
        reader = FORMATS[api].reader(model)
        client = await session()
        watch = current_watch()
        import aiohttp

        try:
            async with client.post(
                request.url, json=request.body, headers=request.headers, proxy=proxy_for(request.url)
            ) as reply:
                watch.answered(reply.status, reply.headers)
                if reply.status != 200 or reply.content_type in ("application/json", "text/html"):
                    for chunk in chunks_in(reader.whole, await _whole_reply(reply, model)):
                        yield chunk
                    return
                events = EventReader()
                ended = False
                while not ended:
                    received = await reply.content.readany()
                    watch.heard()
                    ended = not received
                    for event in events.close() if ended else events.feed(received):
                        if event == b"[DONE]":
                            return
                        for chunk in chunks_in(reader.event, event):
                            yield chunk
        except aiohttp.ClientSSLError as error:
            raise errors.ServerUnreachableError(
                f"The secure connection to {address} failed ({error}): set SSL_CERT_FILE if it uses your own authority."
            ) from error
        except aiohttp.InvalidURL as error:
            raise errors.BadRequestError(f"{address} is not an address: give one like http://host:8080/v1.") from error
        except aiohttp.ClientConnectorError as error:
            if is_out_of_files(error):
                raise errors.out_of_files() from error
            if is_local(address):
                raise errors.unreachable(address) from error
            raise errors.APIConnectionError(f"Cannot reach {address}: check the network and --api-base.") from error
        except (aiohttp.ClientError, ConnectionError) as error:
            raise errors.ended_early() from error

    def _address(self) -> str:
        address = self.api_base or OWN_ADDRESSES.get(self.provider)
        if not address or self.provider == "ollama":
            raise errors.BadRequestError(
                f"The direct backend cannot reach {self.provider}: use --backend litellm, "
                "or openai/MODEL with the --api-base of a chat completions server."
            )
        return address

    def _request(self, api: str, address: str, model: str, messages: list[Json], options: Json) -> Request:
        own = {name: value for name, value in options.items() if name not in (*_TRANSPORT_OPTIONS, *_IGNORED_OPTIONS)}
        call = Call(
            model=model,
            info=self.info,
            address=address,
            api_key=self.api_key,
            messages=messages,
            options=own,
            refused=self.refused,
        )
        request = FORMATS[api].request(call)
        extra = {**(options.get("headers") or {}), **(options.get("extra_headers") or {})}
        replaced = {name.lower(): name for name in extra}
        headers = {name: value for name, value in request.headers.items() if name.lower() not in replaced} | extra
        if (name := replaced.get("anthropic-beta")) and (ours := request.headers.get("anthropic-beta")):
            headers[name] = f"{ours},{extra[name]}"
        return Request(request.url, headers, request.body | (options.get("extra_body") or {}))


def chunks_in(read: Callable[[Json], Sequence[Chunk]], data: bytes) -> Sequence[Chunk]:
    """What a reader makes of one event or one whole reply."""
    try:
        value = _decode(data.decode("utf-8", "replace")) if data.strip() else {}
    except (ValueError, RecursionError) as error:
        raise errors.APIError("The server sent a chunk that is not JSON.") from error
    if not isinstance(value, dict):
        raise errors.APIError("The server sent a chunk that is not a JSON object.")
    try:
        return read(value)
    except (LookupError, TypeError, AttributeError) as error:
        raise errors.APIError(
            'The server\'s reply is not in the expected format: check "api" for this model in config.json.'
        ) from error


async def _whole_reply(reply: "ClientResponse", model: str) -> bytes:
    """The answer of a server that does not stream. An error is raised."""
    body = await reply.read()
    if reply.status != 200:
        try:
            detail = errors.detail_of(json.loads(body))
        except (ValueError, RecursionError):
            detail = body[:300].decode("utf-8", "replace")
        raise errors.error_for_status(reply.status, detail, model, reply.headers.get("Retry-After"))
    if reply.content_type == "text/html":
        raise errors.BadRequestError(f"{reply.url} is a web page, not a model: --api-base usually ends in /v1.")
    return body
