"""The messages that an agent carries from call to call."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from bandstand.runtime.exceptions import InvalidEffectError
from bandstand.runtime.llm.messages import ChatMessage, most_tokens, new_id
from bandstand.runtime.llm.responses import Usage


class History:
    """A list of messages, each with an id. A subclass that saves them overrides `added` and `replaced`."""

    def __init__(self, messages: Iterable[ChatMessage] = ()) -> None:
        self.messages = [identified(message) for message in messages]
        # Estimates are scaled by how the server's last count compared with ours.
        self.token_ratio = 1.0
        # The server's last count, of a prompt and its reply.
        self.counted_tokens = 0
        # The prompt's part of that count.
        self.counted_prompt_tokens = 0
        # The list of messages that it counted, and that list's length then, since messages are appended in place.
        self._counted_list: list[ChatMessage] = []
        self._counted_length = 0

    def append(self, message: ChatMessage) -> None:
        message = identified(message)
        self.messages.append(message)
        self.added(message)

    def replace(self, messages: Iterable[ChatMessage]) -> None:
        before = self.messages
        after = [identified(message) for message in messages]
        if len(after) >= len(before) and all(old is new for old, new in zip(before, after, strict=False)):
            for message in after[len(before) :]:
                self.append(message)
            return
        self.messages = after
        known = {message["id"]: message for message in before}
        self.replaced([message for message in after if known.get(message["id"]) != message])

    def calibrate(self, counted: int, reported: int) -> None:
        if counted and reported:
            self.token_ratio = min(max(reported / counted, 0.5), 3.0)

    def note_count(self, usage: Usage) -> None:
        """Record the server's token count for the history as it stands."""
        self.counted_tokens = usage.total_tokens
        self.counted_prompt_tokens = usage.prompt_tokens
        self._counted_list = self.messages
        self._counted_length = len(self.messages)

    def most_tokens(self, messages: Sequence[ChatMessage], *, fixed: int) -> int:
        """An upper bound on a prompt's tokens. `fixed` is the estimate for its system prompt and tools."""
        counted_ids = {message["id"] for message in self._counted_list[: self._counted_length]}
        counted = sum(most_tokens(message) for message in messages if message.get("id") in counted_ids)
        fresh = sum(most_tokens(message) for message in messages if message.get("id") not in counted_ids)
        # The count is too high if a compaction has since dropped some of what it covered.
        return min(self.counted_tokens or fixed, fixed + counted) + fresh

    def call_ids(self) -> set[str]:
        return {call["id"] for message in self.messages for call in message.get("tool_calls", [])}

    def added(self, message: ChatMessage) -> None:
        """Called after a message is appended."""

    def replaced(self, new: list[ChatMessage]) -> None:
        """Called after the list is replaced. `new` holds the messages that were added or changed."""


def identified(message: Mapping[str, Any]) -> ChatMessage:
    """The message with an id and content: the same object if it has both, and otherwise a copy."""
    if not isinstance(message, Mapping) or message.get("role") not in ("system", "user", "assistant", "tool"):
        raise InvalidEffectError(f"A message needs a role and content, as in chat completions; got {message!r:.200}.")
    if "id" in message and message.get("content") is not None:
        return cast(ChatMessage, message)
    return cast(ChatMessage, {**message, "content": message.get("content") or "", "id": message.get("id") or new_id()})
