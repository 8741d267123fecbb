"""Failures of a model call, sorted by whether trying again can help."""

import json
import re
import time
from collections.abc import Mapping
from typing import Any, ClassVar

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import one_line, suggestion
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.llm.catalog import models_of
from bandstand.runtime.llm.providers import key_variable, provider_of

# A server that asks for a longer pause than this, in seconds, is not waited for.
LONGEST_RETRY_WAIT = 3600.0
# Features that Bandstand adds to a request on its own, and leaves out once a server has refused them.
BLOCK_BINDING = "block binding"
REASONING_SUMMARY = "reasoning summary"
NO_REASONING = "no reasoning"


class LLMError(BandstandError):
    """A model call failed. `retry_after` is the pause that the server asked for, in seconds.

    `status_code` and `llm_provider` are set when a server answered with an error.
    """

    retryable: ClassVar[bool] = False

    def __init__(
        self,
        message: str = "",
        status_code: int | None = None,
        llm_provider: str | None = None,
        *,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(redact(message) or type(self).__name__)
        self.retry_after = retry_after
        self.status_code = status_code
        self.llm_provider = llm_provider


class AuthenticationError(LLMError):
    """The key is missing or refused."""


class PermissionDeniedError(LLMError):
    """The account may not do this, or has no credit."""


class NotFoundError(LLMError):
    """The model or the address does not exist."""


class BadRequestError(LLMError):
    """The server rejects the request as it stands."""


UnsupportedParamsError = BadRequestError


class ContentPolicyViolationError(BadRequestError):
    """The provider's content filter refuses the prompt."""


class ContextWindowExceededError(BadRequestError):
    """The prompt is larger than the model's window."""


class RequestTooLargeError(ContextWindowExceededError):
    """The prompt and the output limit together pass what the account may use in a minute."""

    def __init__(self, message: str, tokens_a_minute: int) -> None:
        super().__init__(message)
        self.tokens_a_minute = tokens_a_minute


class StaleReasoningError(BadRequestError):
    """The server refuses the signed or encrypted reasoning of earlier replies."""


class UnsupportedFeatureError(BadRequestError):
    """The server refuses a feature that the request can do without."""

    def __init__(self, message: str, feature: str) -> None:
        super().__init__(message)
        self.feature = feature


class ServerUnreachableError(LLMError):
    """Nothing listens at the address."""


class APIError(LLMError):
    """The server failed."""

    retryable = True


class RateLimitError(APIError):
    """The server asks for a pause. `tokens_a_minute` is the limit on prompts, if its words name one."""

    def __init__(
        self,
        message: str = "",
        status_code: int | None = None,
        llm_provider: str | None = None,
        *,
        retry_after: float | None = None,
        tokens_a_minute: int = 0,
    ) -> None:
        super().__init__(message, status_code, llm_provider, retry_after=retry_after)
        self.tokens_a_minute = tokens_a_minute


class APIConnectionError(APIError):
    """The connection broke, or the reply ended early."""


class APITimeoutError(APIError):
    """The server fell silent."""


# Finish reasons that mean that the reply failed, and that another attempt may succeed.
BROKEN_ENDINGS = frozenset(
    {"error", "ERROR", "abort", "network_error", "insufficient_system_resource"}
    | {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL"}
)

_OVERFLOW = re.compile(
    r"context.{0,20}(length|window|size|limit)|prompt is too long|input is too long|too many (input )?tokens"
    r"|exceeds the maximum number of tokens|maximum prompt length",
    re.IGNORECASE,
)
_NO_SUCH_MODEL = re.compile(r"(invalid|unknown|not a valid) model|model.{0,80}(not exist|not found)", re.IGNORECASE)
_NO_TOOLS = re.compile(r"not support (tool|function)|tools? .{0,20}not supported", re.IGNORECASE)
_FILTERED = re.compile(r"content.(management.)?(policy|filter)|usage polic(y|ies)|safety system", re.IGNORECASE)
_BAD_KEY = re.compile(r"(incorrect|invalid|valid) api.key|api.key not valid", re.IGNORECASE)
_WAIT = re.compile(r"(?:retry|try again) in (?:(\d+)h)?(?:(\d+)m(?!s))?(?:(\d+(?:\.\d+)?)(ms|s))", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"insufficient_quota|exceeded your current quota|credit balance|API usage limits|spend(ing)? (limit|cap)",
    re.IGNORECASE,
)
_NOT_IN_PLAN = re.compile(r"\blimit: 0\b")
_TOO_LARGE = re.compile(r"Request too large.*tokens per min.*?Limit (\d+)", re.IGNORECASE | re.DOTALL)
_INPUT_LIMIT = re.compile(r"(\d[\d,]*) input tokens per minute")
_BAD_TOOL_CALL = re.compile(r"tool_use_failed|tool call validation failed|failed to call a function", re.IGNORECASE)
_STALE_REASONING = re.compile(
    r"invalid .?signature|bound to a different conversation|thinking.{0,80}cannot be modified|expected .?thinking"
    r"|invalid .?data.? in .?redacted_thinking|thought.?signature|encrypted.content.{0,120}(verif|decrypt|pars)"
    r"|invalid_encrypted_content|of type .reasoning. was provided without|required .reasoning. item"
    r"|item with id .rs_\w+. not found",
    re.IGNORECASE,
)
_FEATURES = {
    BLOCK_BINDING: re.compile(r"block_binding|thinking-binding-controls"),
    REASONING_SUMMARY: re.compile(r"reasoning summaries|reasoning\.summary", re.IGNORECASE),
    NO_REASONING: re.compile(
        r"reasoning is mandatory|reasoning.{0,40}cannot be disabled|effort.{0,80}\bnone\b|\bnone\b.{0,40}not supported",
        re.IGNORECASE,
    ),
}
# The status that stands for each kind of error that Anthropic, OpenAI or Groq may send inside a stream.
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 413,
    "request_too_large": 413,
    "authentication_error": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "overloaded_error": 529,
}


def error_for_status(status: int, detail: str, model: str, retry_after: str | None = None) -> LLMError:
    """The one place where an HTTP failure becomes a sentence with a remedy."""
    error = _error_for(status, detail, model, retry_after)
    error.status_code, error.llm_provider = status, provider_of(model)
    return error


def _error_for(status: int, detail: str, model: str, retry_after: str | None) -> LLMError:
    provider = provider_of(model)
    said = one_line(detail, 300).rstrip(".") or "no reason given"
    wait = _seconds(retry_after)
    if (hint := _WAIT.search(detail)) and wait is None:
        hours, minutes, number, unit = hint.groups()
        wait = 3600 * int(hours or 0) + 60 * int(minutes or 0) + float(number) / (1000 if unit == "ms" else 1)
    if status == 401 or (status == 400 and _BAD_KEY.search(detail)):
        return AuthenticationError(
            f"{provider} refused the key ({said}): set {key_variable(provider)}, or use /login in the chat."
        )
    if status == 429 and _NOT_IN_PLAN.search(detail):
        return PermissionDeniedError(
            f"The plan of this {provider} key does not include {model}: turn billing on, or choose another with /model."
        )
    if too_large := _TOO_LARGE.search(detail):
        return request_too_large(provider, int(too_large[1]))
    if status in (400, 404, 422) and (mendable := _mendable(detail, f"{provider} rejected the request ({said}).")):
        return mendable
    if _BAD_TOOL_CALL.search(detail):  # Groq checks the model's calls itself. Another attempt may do better.
        return APIError(f"The model wrote a tool call that {provider} rejected ({said}).")
    # Gemini's words for a rate limit are OpenAI's for an empty account. Only Gemini says when to try again.
    if status in (402, 403) or (_NO_CREDIT.search(detail) and not hint):
        return PermissionDeniedError(f"{provider} denied the request ({said}): check the account's access and credit.")
    if status == 404 or (status < 500 and _NO_SUCH_MODEL.search(detail)):
        near = suggestion(model, (name for name in models_of(provider) if name != model))
        return NotFoundError(f"The server does not know {model} ({said}): name another with --model or /model.{near}")
    if status == 429:
        message = f"{provider} is rate limiting ({said})."
        if wait and wait > LONGEST_RETRY_WAIT:
            message += f" It asks for a wait of {wait / 3600:.1f} hours: go on then, or choose another model."
        named_limit = _INPUT_LIMIT.search(detail)
        tokens_a_minute = int(named_limit[1].replace(",", "")) if named_limit else 0
        return RateLimitError(message, retry_after=wait, tokens_a_minute=tokens_a_minute)
    if status == 413 or _OVERFLOW.search(detail):
        return ContextWindowExceededError(
            f"The conversation is too long for {model} ({said}): use /compact, /new or a larger model."
        )
    if status >= 500 or status in (408, 409):
        return APIError(f"{provider} failed with status {status} ({said}).", retry_after=wait)
    if _NO_TOOLS.search(detail):
        return BadRequestError(
            f"{model} cannot call tools ({said}): choose another with /model or, to talk without tools, set "
            '"supportsTools": false for it under "models" in config.json.'
        )
    kind = ContentPolicyViolationError if _FILTERED.search(detail) else BadRequestError
    return kind(f"{provider} rejected the request ({said}).")


def _mendable(detail: str, message: str) -> LLMError | None:
    """The error for a refusal that a changed request can avoid, or None."""
    # Stale reasoning comes first, because its refusal recommends block binding by name.
    if _STALE_REASONING.search(detail):
        return StaleReasoningError(message)
    feature = next((feature for feature, words in _FEATURES.items() if words.search(detail)), None)
    return UnsupportedFeatureError(message, feature) if feature else None


def error_in_stream(event: Mapping[str, Any], model: str) -> LLMError:
    """An error that came after status 200, and so names its kind in its body."""
    failure = event["error"] if isinstance(event.get("error"), dict) else event
    code, kind = str(failure.get("code")), str(failure.get("type"))
    status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else _STATUS_OF_KIND.get(code, _STATUS_OF_KIND.get(kind))
    detail = detail_of(event)
    if code == "tool_use_failed" and not _BAD_TOOL_CALL.search(detail):
        detail = f"{code}: {detail}"
    return error_for_status(status or 500, detail, model)


def detail_of(body: object) -> str:
    """The provider's own sentence in the body of an error."""
    match body:
        case {"metadata": {"raw": str(raw)}} if raw:  # OpenRouter's own message is only "Provider returned error".
            try:
                return detail_of(json.loads(raw))
            except (ValueError, RecursionError):
                return raw
        case dict() if inner := body.get("error") or body.get("message") or body.get("detail"):
            return detail_of(inner)
        case [{"error": inner}]:  # Gemini's chat completions route.
            return detail_of(inner)
    return str(body)


def request_too_large(provider: str, tokens_a_minute: int) -> RequestTooLargeError:
    return RequestTooLargeError(
        f"{provider} allows this key {tokens_a_minute:,} tokens a minute, which is less than one request needs: "
        "use /compact, an agent with fewer tools, or a plan with a higher limit.",
        tokens_a_minute,
    )


def unreachable(address: str) -> ServerUnreachableError:
    return ServerUnreachableError(f"Nothing answers at {address}: start the server, or correct --api-base.")


def out_of_files() -> APIConnectionError:
    return APIConnectionError("Too many files are open to connect: raise ulimit -n, or lower maxLiveSubagents.")


def ended_early() -> APIConnectionError:
    return APIConnectionError("The reply ended before it was complete.")


def _seconds(retry_after: str | None) -> float | None:
    if not retry_after:
        return None
    if re.fullmatch(r"\d+(\.\d*)?", retry_after.strip()):
        return float(retry_after)
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return None
