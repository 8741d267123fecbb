"""What a model call returns."""

from dataclasses import dataclass, field
from typing import Any

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.llm.messages import ChatMessage, ToolCall


@frozen
class Usage:
    """Token counts. `prompt_tokens` includes those read from and written to the cache."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = False

    def __post_init__(self) -> None:
        if not self.total_tokens:
            object.__setattr__(self, "total_tokens", self.prompt_tokens + self.completion_tokens)


@frozen
class LLMResponse:
    """One reply of a model, with its usage and its cost, in the same form from every backend."""

    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str = "stop"
    usage: Usage = Usage()
    cost: float | None = None
    model: str = ""
    # The backend's `issuer`, to which alone `provider_fields` are sent again.
    provider: str = ""
    provider_fields: dict[str, Any] = field(default_factory=dict)
    # Token ids and log-probabilities, when the server was asked for them and reports them.
    tokens: dict[str, list[Any]] = field(default_factory=dict)
    # The reply stopped at a hook's LimitOutput, not at the model's own limit.
    rationed: bool = False
    # What the model said on its way to the answer, where the provider tells the two apart.
    commentary: str = ""
    # The provider's own words on why it ended the reply.
    stop_detail: str = ""

    @property
    def prompt_tokens(self) -> int:
        return self.usage.prompt_tokens

    @property
    def completion_tokens(self) -> int:
        return self.usage.completion_tokens

    @property
    def cached_tokens(self) -> int:
        return self.usage.cache_read_tokens

    @property
    def cost_usd(self) -> float | None:
        return self.cost

    def as_message(self) -> ChatMessage:
        message: ChatMessage = {"role": "assistant", "content": self.content, "provider": self.provider}
        if self.tool_calls:
            message["tool_calls"] = list(self.tool_calls)
        if self.reasoning:
            message["reasoning"] = self.reasoning
        if self.commentary:
            message["commentary"] = self.commentary
        if self.provider_fields:
            message["provider_fields"] = self.provider_fields
        return message


@dataclass
class Message:
    """The text and the tool calls of one `Choice`."""

    role: str
    content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


@dataclass
class Choice:
    """One candidate reply in a `CompletionResponse`. Only the first is used."""

    message: Message
    finish_reason: str | None = None
    index: int = 0


@dataclass
class CompletionResponse:
    """A reply as a custom backend received it, for `BaseLLM.finalize`."""

    choices: list[Choice]
    usage: Usage | None = None
    model: str = ""
