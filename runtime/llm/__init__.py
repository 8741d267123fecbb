"""Backends, messages and prices."""

from bandstand.runtime.llm.base import BaseLLM, register_llm
from bandstand.runtime.llm.direct import DirectLLM
from bandstand.runtime.llm.errors import (
    APIConnectionError,
    APIError,
    APITimeoutError,
    AuthenticationError,
    BadRequestError,
    ContextWindowExceededError,
    LLMError,
    NotFoundError,
    PermissionDeniedError,
    RateLimitError,
    ServerUnreachableError,
)
from bandstand.runtime.llm.litellm_backend import LiteLLM
from bandstand.runtime.llm.messages import ChatMessage
from bandstand.runtime.llm.responses import Choice, CompletionResponse, LLMResponse, Message, Usage

__all__ = [
    "APIConnectionError",
    "APIError",
    "APITimeoutError",
    "AuthenticationError",
    "BadRequestError",
    "BaseLLM",
    "ChatMessage",
    "Choice",
    "CompletionResponse",
    "ContextWindowExceededError",
    "DirectLLM",
    "LLMError",
    "LLMResponse",
    "LiteLLM",
    "Message",
    "NotFoundError",
    "PermissionDeniedError",
    "RateLimitError",
    "ServerUnreachableError",
    "Usage",
    "register_llm",
]
