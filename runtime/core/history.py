"""The messages that an agent carries from call to call."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from bandstand.runtime.exceptions import InvalidEffectError
from bandstand.runtime.llm.messages import ChatMessage, new_id


class History:
    """A list of messages, each with an id. A subclass that saves them overrides `added` and `replaced`."""

    def __init__(self, messages: Iterable[ChatMessage] = ()) -> None:
        self.messages = [identified(message) for message in messages]
        # Estimates are scaled by how the server's last count compared with ours.
        self.token_ratio = 1.0

    def append(self, message: ChatMessage) -> None:
        message = identified(message)
        self.messages.append(message)
        self.added(message)

    def replace(self, messages: Iterable[ChatMessage]) -> None:
        before, after = self.messages, [identified(message) for message in messages]
        if len(after) >= len(before) and all(old is new for old, new in zip(before, after, strict=False)):
            for message in after[len(before) :]:
                self.append(message)
            return
        self.messages = after
        known = {message["id"] for message in before}
        self.replaced([message for message in after if message["id"] not in known])

    def calibrate(self, counted: int, reported: int) -> None:
        if counted and reported:
            self.token_ratio = min(max(reported / counted, 0.5), 3.0)

    def call_ids(self) -> set[str]:
        return {call["id"] for message in self.messages for call in message.get("tool_calls", [])}

    def added(self, message: ChatMessage) -> None:
        pass

    def replaced(self, new: list[ChatMessage]) -> None:
        pass


def identified(message: Mapping[str, Any]) -> ChatMessage:
    if not isinstance(message, Mapping) or message.get("role") not in ("system", "user", "assistant", "tool"):
        raise InvalidEffectError(f"A message needs a role and content, as in chat completions; got {message!r:.200}.")
    if "id" in message and message.get("content") is not None:
        return cast(ChatMessage, message)
    return cast(ChatMessage, {**message, "content": message.get("content") or "", "id": message.get("id") or new_id()})
