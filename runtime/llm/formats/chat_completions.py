"""OpenAI's chat completions, which most other servers speak too. Chunks are already in this format."""

from collections.abc import Sequence

from bandstand.runtime.llm import errors
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.claude import with_cache_breakpoints
from bandstand.runtime.llm.dialects import cache_headers, in_dialect, nearest_effort
from bandstand.runtime.llm.formats.base import Call, Json, Request, WireFormat, bearer
from bandstand.runtime.llm.messages import without_native_items
from bandstand.runtime.llm.providers import is_openai, name_at_provider, provider_of


def request(call: Call) -> Request:
    options, on_openrouter = call.options, provider_of(call.model) == "openrouter"
    messages = in_dialect(call.model, without_native_items(call.messages))
    if on_openrouter:
        messages = with_cache_breakpoints(call.model, messages)
    if effort := options.pop("reasoning_effort", None):
        effort = nearest_effort(effort, call.model, call.info, call.refused)
        options |= {"reasoning": {"effort": effort}} if on_openrouter else {"reasoning_effort": effort}
    # OpenAI's reasoning models refuse the older name; most other servers know only that one.
    if "max_tokens" in options and (is_openai(call.address) or ".azure.com" in call.address):
        options["max_completion_tokens"] = options.pop("max_tokens")
    body: Json = {"model": name_at_provider(call.model), "messages": messages}
    if options.pop("stream", True):
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    headers = bearer(call.api_key) | cache_headers(call.model, messages)
    return Request(f"{call.address}/chat/completions", headers, body | options)


class ChatReader:
    """Passes chunks on, and raises the errors that some servers send among them."""

    def __init__(self, model: str) -> None:
        self._model = model

    def event(self, event: Json) -> Sequence[Chunk]:
        if event.get("error"):
            raise errors.error_in_stream(event, self._model)
        return (event,)

    def whole(self, body: Json) -> Sequence[Chunk]:
        match body.get("choices"):
            case [dict(choice), *_]:
                ending = choice.get("finish_reason") or "stop"
                body = {**body, "choices": [{**choice, "delta": choice.get("message"), "finish_reason": ending}]}
        return self.event(body)


FORMAT = WireFormat(request, ChatReader)
