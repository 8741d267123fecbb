"""What every wire format provides, and the helpers that they share."""

import json
import re
from abc import ABC, abstractmethod

from support.formats.request import text_of, tokens


class Refusal(Exception):
    """A request breaks one of the provider's rules."""

    def __init__(self, message, status=400, code=None):
        super().__init__(message)
        self.message, self.status, self.code = message, status, code


class Framing(bytes):
    """An event with no content of its own. It is sent with the next chunk, so chunks count alike in every format."""


class Format(ABC):
    """One provider's API. An instance remembers what it has said, so that it can check what comes back."""

    keep_alive = b": keep-alive\n\n"

    def __init__(self, numbers):
        # One counter serves all the formats of a server, so that no two calls share an id.
        self._numbers = numbers

    @abstractmethod
    def read(self, request):
        """Fill in the request's messages, tools and max_tokens."""

    def check_types(self, request):  # noqa: B027
        """Raise a Refusal if the vendor's SDK would not send this request."""

    def check(self, request):  # noqa: B027
        """Raise a Refusal if the request breaks one of the provider's rules."""

    @abstractmethod
    def whole(self, request, reply):
        """The body of a reply that is not streamed."""

    @abstractmethod
    def stream(self, request, reply):
        """Yield the opening event, which may be empty, and then the rest of the events."""

    def error(self, refusal):
        kind = "invalid_request_error"
        return {"error": {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}}

    def overflow(self, request, window):
        return Refusal(f"This model's maximum context length is {window} tokens.")

    def limit_headers(self, allowance):
        headers = {"x-ratelimit-limit-requests": "10000", "x-ratelimit-remaining-requests": "9999"}
        headers["x-ratelimit-reset-requests"] = "6ms"
        if allowance.tokens is not None:
            headers["x-ratelimit-limit-tokens"] = str(allowance.tokens)
            headers["x-ratelimit-remaining-tokens"] = str(allowance.remaining)
            headers["x-ratelimit-reset-tokens"] = _duration(allowance.full_in)
        return headers

    def limit_error(self, request, allowance):
        where = f"for {request.model} in organization org-test on"
        kind = "tokens"
        if allowance.exceeded == "at_once":
            kind, message = "requests", f"Rate limit reached {where} concurrent requests."
        elif request.prompt_tokens > allowance.tokens:
            message = (
                f"Request too large {where} tokens per min (TPM): Limit {allowance.tokens}, Requested "
                f"{request.prompt_tokens}. The input or output tokens must be reduced in order to run successfully."
            )
        else:
            message = (
                f"Rate limit reached {where} tokens per min (TPM): Limit {allowance.tokens}, "
                f"Used {allowance.tokens - allowance.remaining}, Requested {request.prompt_tokens}."
            )
        if allowance.retry_in is not None:
            message += f" Please try again in {_duration(allowance.retry_in)}."
        return {"error": {"message": message, "type": kind, "param": None, "code": "rate_limit_exceeded"}}

    def call_id(self):
        return f"call_{next(self._numbers)}"


def _duration(seconds):
    """OpenAI writes durations as 120ms, 1.5s or 1m0s."""
    if seconds < 1:
        return f"{round(seconds * 1000)}ms"
    minutes, rest = divmod(round(seconds, 3), 60)
    return f"{minutes:.0f}m{rest:g}s" if minutes else f"{rest:g}s"


def data_event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def named_event(kind, **data):
    return f"event: {kind}\n".encode() + data_event({"type": kind, **data})


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def argument_pieces(arguments, reply):
    return pieces(arguments, max(reply.size, len(arguments) // 5))


def parsed_arguments(arguments):
    """A script may give broken arguments, which a format that sends objects cannot carry."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def shown_tokens(reply):
    calls = "".join(name + arguments for name, arguments in reply.calls)
    return tokens(reply.commentary + reply.text + reply.reasoning + calls)


def counts(request, reply):
    """The prompt and completion tokens to report, or None if the script gave usage in the format's own terms."""
    if not reply.usage:
        return request.prompt_tokens, shown_tokens(reply) + reply.hidden
    if "prompt_tokens" in reply.usage:
        return reply.usage["prompt_tokens"], reply.usage["completion_tokens"]
    return None


def chat_content(parts):
    """Chat completions give plain text as a string, and anything else as a list of parts."""
    return text_of(parts) if all(part["type"] == "text" for part in parts) else parts


def chat_call(key, name, arguments):
    return {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_picture(url):
    return {"type": "image_url", "image_url": {"url": url}}


def add_user_part(messages, part):
    """Where roles must alternate, a client joins the user's messages. Each text starts one again here."""
    if part["type"] == "text":
        messages.append({"role": "user", "content": part["text"]})
    elif not messages or messages[-1]["role"] != "user":
        messages.append({"role": "user", "content": [part]})
    else:
        earlier = messages[-1]["content"]
        if isinstance(earlier, str):
            earlier = [{"type": "text", "text": earlier}]
        messages[-1]["content"] = [*earlier, part]


def check_tool_names(names):
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names):
        raise Refusal("a tool's name is repeated or illegal")


def check_unicode(value):
    if re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False)):
        raise Refusal("The request body is not valid JSON: it has a lone surrogate")
