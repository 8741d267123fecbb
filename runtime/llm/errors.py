"""Failures of a model call, sorted by whether trying again can help."""

import re
import time
from typing import ClassVar

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import one_line, suggestion
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.llm.providers import key_variable, provider_of


class LLMError(BandstandError):
    retryable: ClassVar[bool] = False

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(redact(message) or type(self).__name__)
        self.retry_after = retry_after


class AuthenticationError(LLMError):
    """The key is missing or refused."""


class PermissionDeniedError(LLMError):
    """The account may not do this, or has no credit."""


class NotFoundError(LLMError):
    """The model or the address does not exist."""


class BadRequestError(LLMError):
    """The server rejects the request as it stands."""


class ContextWindowExceededError(BadRequestError):
    """The prompt is larger than the model's window."""


class ServerUnreachableError(LLMError):
    """Nothing listens at the address."""


class APIError(LLMError):
    """The server failed."""

    retryable = True


class RateLimitError(APIError):
    """The server asks for a pause."""


class APIConnectionError(APIError):
    """The connection broke, or the reply ended early."""


class APITimeoutError(APIError):
    """The server fell silent."""


# Finish reasons that stand for a failure, which another attempt may not meet.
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
_BAD_KEY = re.compile(r"(incorrect|invalid|valid) api.key|api.key not valid", re.IGNORECASE)
_WAIT = re.compile(r"(?:retry|try again) in (?:(\d+)m)?(\d+(?:\.\d+)?)s", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient_quota|exceeded your current quota|credit balance", re.IGNORECASE)


def error_for_status(status: int, detail: str, model: str, retry_after: str | None = None) -> LLMError:
    """The one place where an HTTP failure becomes a sentence with a remedy."""
    provider, said = provider_of(model), one_line(detail, 300).rstrip(".") or "no reason given"
    wait = _seconds(retry_after)
    if hint := _WAIT.search(detail):
        wait = 60 * float(hint[1] or 0) + float(hint[2]) if wait is None else wait
    if status == 401 or (status == 400 and _BAD_KEY.search(detail)):
        return AuthenticationError(
            f"{provider} refused the key ({said}): set {key_variable(provider)}, or use /login in the chat."
        )
    # Gemini words a passing rate limit as OpenAI words an empty account, but adds when to come back.
    if status in (402, 403) or (_NO_CREDIT.search(detail) and not hint):
        return PermissionDeniedError(f"{provider} denied the request ({said}): check the account's access and credit.")
    if status == 404 or (status < 500 and _NO_SUCH_MODEL.search(detail)):
        from bandstand.runtime.llm.catalog import models_of

        near = suggestion(model, (name for name in models_of(provider) if name != model))
        return NotFoundError(f"The server does not know {model} ({said}): name another with --model or /model.{near}")
    if status == 429:
        return RateLimitError(f"{provider} is rate limiting ({said}).", retry_after=wait)
    if status == 413 or _OVERFLOW.search(detail):
        return ContextWindowExceededError(
            f"The conversation is too long for {model} ({said}): use /compact, /new or a larger model."
        )
    if status >= 500 or status in (408, 409):
        return APIError(f"{provider} failed with status {status} ({said}).", retry_after=wait)
    return BadRequestError(f"{provider} rejected the request ({said}).")


def unreachable(address: str) -> ServerUnreachableError:
    return ServerUnreachableError(f"Nothing answers at {address}: start the server, or correct --api-base.")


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
