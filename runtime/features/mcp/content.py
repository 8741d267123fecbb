"""What a server returns, as text and images for a model."""

import base64
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bandstand.runtime.base.decoding import to_text
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.media import MAX_SHOWN_BYTES, SHOWABLE_TYPES, media_type
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.hooks.results import ToolResult

MAX_IMAGES = 8


@dataclass
class Content:
    """The blocks of one reply, gathered into text and data URLs."""

    texts: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, blocks: Iterable[dict[str, Any]]) -> "Content":
        content = cls()
        for block in blocks:
            content.add(block)
        return content

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def add(self, block: dict[str, Any]) -> None:
        """Take a block of content, or a resource's contents."""
        if block.get("type") == "resource":
            self.texts.append(f"[The resource {block['resource']['uri']}]")
            self.add(block["resource"])
        elif block.get("type") == "resource_link":
            self.texts.append(f"[A resource that can be read] {describe_resource(block)}")
        elif block.get("text") is not None:
            self.texts.append(block["text"])
        else:
            self.texts.append(self._binary(block.get("data") or block.get("blob") or "", block.get("mimeType") or ""))

    def _binary(self, encoded: str, label: str) -> str:
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            return f"[Left out: {one_line(label) or 'data'} that is not valid base64]"
        # The label is not believed, since a provider refuses a mislabelled image, and would on every later turn.
        if (kind := media_type(data)) in SHOWABLE_TYPES:
            if len(data) > MAX_SHOWN_BYTES or len(self.images) == MAX_IMAGES:
                return f"[Left out: an image. The limit is {MAX_IMAGES} images of {MAX_SHOWN_BYTES / 1e6:g} MB each]"
            self.images.append(f"data:{kind};base64,{base64.b64encode(data).decode()}")
            return f"[Image {len(self.images)}: {kind}]"
        if label.startswith("text/") or label.endswith(("json", "xml", "yaml")):
            with suppress(UnicodeDecodeError):
                return to_text(data, "strict")
        return f"[Left out: {count(len(data), 'byte')} of {one_line(label) or 'binary data'}, which cannot be shown]"

    def as_result(self, *, is_error: bool = False, value: Any = None) -> ToolResult:
        display = Display(summary=count(len(self.images), "image")) if self.images else Display()
        return ToolResult(self.text, is_error, display, tuple(self.images), untrusted=True, value=value)


def describe_resource(resource: dict[str, Any]) -> str:
    facts = (resource.get(key) for key in ("name", "mimeType", "description"))
    address = resource.get("uri") or f"{resource.get('uriTemplate')} (a template)"
    return " · ".join([address, *(one_line(fact) for fact in facts if fact)])


def call_result(reply: dict[str, Any]) -> ToolResult:
    content, structured = Content.of(reply["content"]), reply.get("structuredContent")
    if structured is not None and not _repeats(reply["content"], content.texts, structured):
        content.texts.append(json.dumps(structured, ensure_ascii=False))
    return content.as_result(is_error=bool(reply.get("isError")), value=structured)


def _repeats(blocks: list[dict[str, Any]], texts: list[str], structured: object) -> bool:
    """Most servers send a structured result as text too, and the model should not pay for it twice."""
    # Servers wrap a lone value under a name of their choice, such as `result` or `content`.
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    if texts in forms or "\n".join(texts) in forms or blocks in forms:
        return bool(texts)
    for text in texts:
        with suppress(ValueError, RecursionError):
            if text in forms or json.loads(text) in forms:
                return True
    return False
