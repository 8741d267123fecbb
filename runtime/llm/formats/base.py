"""What a wire format is given, and what it must provide."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.llm.assembly import Chunk
from bandstand.runtime.llm.catalog import ModelInfo
from bandstand.runtime.llm.messages import Wire

Json = dict[str, Any]


@frozen
class Call:
    """One model call in neutral terms: messages and options as chat completions would have them."""

    model: str
    info: ModelInfo
    address: str
    api_key: str | None
    messages: Wire
    # The format may change these freely: they are a copy.
    options: Json
    # The optional features that this server has refused before. See `UnsupportedFeatureError`.
    refused: Collection[str]


@frozen
class Request:
    """What is posted."""

    url: str
    headers: dict[str, str]
    body: Json


class Reader(Protocol):
    """Turns the parts of one reply into chat completion chunks, which the `Assembler` joins."""

    def event(self, event: Json) -> Sequence[Chunk]:
        """The chunks for one event of a stream."""

    def whole(self, body: Json) -> Sequence[Chunk]:
        """The chunks for a reply that was not streamed."""


@frozen
class WireFormat:
    """One way of talking to a model over HTTP."""

    request: Callable[[Call], Request]
    # It is given the model's name, for its error messages.
    reader: Callable[[str], Reader]
    # The litellm options to which it gives the same effect as litellm does. None means that it passes all on.
    options: frozenset[str] | None = None


def delta(finish_reason: str | None = None, **fields: Any) -> Json:
    """A chunk that adds these fields to the reply."""
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


def call_delta(index: int, *, call_id: str = "", name: str = "", arguments: str = "") -> Json:
    """A chunk that starts a tool call, or adds to its arguments."""
    return delta(tool_calls=[{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}])


def image_url(part: Mapping[str, Any]) -> str:
    image = part["image_url"]
    return str(image if isinstance(image, str) else image["url"])


def bearer(api_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}
