"""Backends, messages and prices. Names load when first used, so that the screen can do without the backends."""

from typing import TYPE_CHECKING

from bandstand.runtime.base.lazy import lazy_names

if TYPE_CHECKING:
    from bandstand.runtime.llm.base import BaseLLM as BaseLLM
    from bandstand.runtime.llm.base import register_llm as register_llm
    from bandstand.runtime.llm.direct import DirectLLM as DirectLLM
    from bandstand.runtime.llm.errors import APIConnectionError as APIConnectionError
    from bandstand.runtime.llm.errors import APIError as APIError
    from bandstand.runtime.llm.errors import APITimeoutError as APITimeoutError
    from bandstand.runtime.llm.errors import AuthenticationError as AuthenticationError
    from bandstand.runtime.llm.errors import BadRequestError as BadRequestError
    from bandstand.runtime.llm.errors import ContentPolicyViolationError as ContentPolicyViolationError
    from bandstand.runtime.llm.errors import ContextWindowExceededError as ContextWindowExceededError
    from bandstand.runtime.llm.errors import LLMError as LLMError
    from bandstand.runtime.llm.errors import NotFoundError as NotFoundError
    from bandstand.runtime.llm.errors import PermissionDeniedError as PermissionDeniedError
    from bandstand.runtime.llm.errors import RateLimitError as RateLimitError
    from bandstand.runtime.llm.errors import ServerUnreachableError as ServerUnreachableError
    from bandstand.runtime.llm.errors import UnsupportedParamsError as UnsupportedParamsError
    from bandstand.runtime.llm.litellm_backend import LiteLLM as LiteLLM
    from bandstand.runtime.llm.messages import ChatMessage as ChatMessage
    from bandstand.runtime.llm.responses import Choice as Choice
    from bandstand.runtime.llm.responses import CompletionResponse as CompletionResponse
    from bandstand.runtime.llm.responses import LLMResponse as LLMResponse
    from bandstand.runtime.llm.responses import Message as Message
    from bandstand.runtime.llm.responses import Usage as Usage

_HOMES = {
    "APIConnectionError": ".errors",
    "APIError": ".errors",
    "APITimeoutError": ".errors",
    "AuthenticationError": ".errors",
    "BadRequestError": ".errors",
    "BaseLLM": ".base",
    "ChatMessage": ".messages",
    "Choice": ".responses",
    "CompletionResponse": ".responses",
    "ContentPolicyViolationError": ".errors",
    "ContextWindowExceededError": ".errors",
    "DirectLLM": ".direct",
    "LLMError": ".errors",
    "LLMResponse": ".responses",
    "LiteLLM": ".litellm_backend",
    "Message": ".responses",
    "NotFoundError": ".errors",
    "PermissionDeniedError": ".errors",
    "RateLimitError": ".errors",
    "ServerUnreachableError": ".errors",
    "UnsupportedParamsError": ".errors",
    "Usage": ".responses",
    "register_llm": ".base",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(
    __name__, _HOMES, submodules=("base", "direct", "errors", "litellm_backend", "messages", "responses")
)
