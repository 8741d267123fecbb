"""The rules that Anthropic applies to a request, with its own error messages."""

import base64
import hashlib
import io
import json
import re
from dataclasses import dataclass

from support.formats.base import Refusal

BINDING_BETA = "thinking-binding-controls-2026-08-01"
SAMPLING = ("temperature", "top_p", "top_k")
THINKING = ("thinking", "redacted_thinking")


def _version(model):
    """(5, 5) for claude-sonnet-5-5. A model that is not Claude counts as older than all of them."""
    found = re.search(r"claude-(?:[a-z]+-)?(\d+)(?:-(\d\d?)\b)?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def binds_thinking(model):
    """These models think unasked, and bind each thinking block to the conversation before it."""
    return _version(model) >= (5, 5)


def takes_sampling(model):
    return _version(model) < (4, 7)


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _placed_blocks(body):
    """Each block of each message with its path, and after a tool result the blocks inside it."""
    for number, message in enumerate(body["messages"]):
        for index, block in enumerate(blocks_of(message.get("content"))):
            path = f"messages.{number}.content.{index}"
            yield path, block
            if block["type"] == "tool_result" and isinstance(block.get("content"), list):
                for inner_index, inner in enumerate(block["content"]):
                    yield f"{path}.content.{inner_index}", inner


def check_headers(request):
    if not request.header("x-api-key") and not request.header("authorization"):
        raise Refusal("x-api-key header is required", status=401)
    if not request.header("anthropic-version"):
        raise Refusal("anthropic-version: header is required")


def check_settings(request):
    body, thinking = request.body, request.body.get("thinking") or {}
    if "max_tokens" not in body:
        raise Refusal("max_tokens: Field required")
    for name in SAMPLING:
        if name in body and not takes_sampling(request.model):
            raise Refusal(f"`{name}` is deprecated for this model.")
    unsupported = ("disabled", "enabled") if binds_thinking(request.model) else ("between_tools",)
    if thinking.get("type") in unsupported:
        raise Refusal(
            f'"thinking.type.{thinking["type"]}" is not supported for this model. '
            'Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
        )
    if "block_binding" in thinking and BINDING_BETA not in re.split(r"\s*,\s*", request.header("anthropic-beta")):
        raise Refusal(f"thinking.{thinking['type']}.block_binding: Extra inputs are not permitted")
    if thinking.get("type") == "enabled":
        if thinking["budget_tokens"] < 1024:
            raise Refusal("thinking.enabled.budget_tokens: Input should be greater than or equal to 1024")
        if thinking["budget_tokens"] >= body["max_tokens"]:
            raise Refusal("`max_tokens` must be greater than `thinking.budget_tokens`.")


def check_history(body):
    awaited, used, role = [], set(), None
    for number, message in enumerate(body["messages"]):
        if message["role"] == "system":
            continue
        if message["role"] == role:
            raise Refusal('messages: roles must alternate between "user" and "assistant"')
        role, blocks = message["role"], blocks_of(message["content"])
        if not blocks:
            raise Refusal(f"messages.{number}: all messages must have non-empty content")
        if blocks[-1]["type"] == "thinking":
            raise Refusal(f"messages.{number}: The final block in an assistant message cannot be `thinking`.")
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if unexpected := set(answered) - set(awaited):
            raise Refusal(f"messages.{number}: unexpected `tool_use_id` found in `tool_result` blocks: {unexpected}")
        results_first = all(block["type"] == "tool_result" for block in blocks[: len(answered)])
        if sorted(answered) != sorted(awaited) or not results_first:
            raise Refusal(
                f"messages.{number - 1}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                + ", ".join(awaited)
            )
        awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for key in awaited:
            if not re.fullmatch(r"[a-zA-Z0-9_-]+", key):
                raise Refusal(f"messages.{number}: tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
            if key in used:
                raise Refusal(f"messages.{number}: `tool_use` ids must be unique")
            used.add(key)
    if role != "user":
        raise Refusal("The conversation must end with a user message.")
    for path, block in _placed_blocks(body):
        if block["type"] == "text" and not block["text"].strip():
            raise Refusal(f"{path}: text content blocks must contain non-whitespace text")


def check_cache_marks(body):
    marked = [(path, block) for path, block in _placed_blocks(body) if block.get("cache_control")]
    for path, _ in marked:
        if path.count(".content.") > 1:
            raise Refusal(
                f"{path}.cache_control: cache_control may not be specified within `tool_result.content`. "
                "Instead, place it directly on `tool_result`"
            )
    others = [body, *blocks_of(body.get("system")), *(body.get("tools") or [])]
    count = len(marked) + sum(bool(each.get("cache_control")) for each in others)
    if count > 4:
        raise Refusal(f"A maximum of 4 blocks with cache_control may be provided. Found {count}.")


def check_pictures(body):
    pictures = [(path, block["source"]) for path, block in _placed_blocks(body) if block["type"] == "image"]
    most, which = (2000, " for many-image requests") if len(pictures) > 20 else (8000, "")
    for path, source in pictures:
        if source["type"] == "base64" and _longest_side(source["data"]) > most:
            raise Refusal(
                f"{path}.image.source.base64.data: At least one of the image dimensions exceed max allowed size"
                f"{which}: {most} pixels"
            )


def _longest_side(data):
    from PIL import Image

    try:
        with Image.open(io.BytesIO(base64.b64decode(data))) as picture:
            return max(picture.size)
    except (OSError, ValueError):
        raise Refusal("Could not process image") from None


def _canonical(block):
    """A block without what may change freely: its cache mark, and whether its text is a string or a block."""
    block = {key: value for key, value in block.items() if key != "cache_control"}
    if block.get("type") == "tool_result":
        block["content"] = [_canonical(inner) for inner in blocks_of(block.get("content"))]
    return block


def _prefixes(body):
    """A digest of all that comes before each message, and last of the whole request. Thinking is no part of it."""
    digest = hashlib.sha256()

    def add(label, blocks):
        kept = [_canonical(block) for block in blocks if block.get("type") not in THINKING]
        digest.update(json.dumps([label, kept], sort_keys=True).encode())

    add("system", blocks_of(body.get("system")))
    add("tools", body.get("tools") or [])
    digests = [digest.hexdigest()]
    for message in body["messages"]:
        add(message["role"], blocks_of(message.get("content")))
        digests.append(digest.hexdigest())
    return digests


def _order(blocks):
    """Blank text is left out, because a client may not send it back."""
    kept = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    return [block.get("signature", block["type"]) for block in kept]


@dataclass
class Signed:
    """What a signature vouches for: the block's text, the conversation before it, and the order of its reply."""

    text: str
    prefix: str
    order: list


class Signatures:
    """The thinking blocks that the server has signed. A script may use one signature in several replies."""

    def __init__(self):
        self._signed = {}

    def remember(self, request, blocks):
        if thoughts := [block for block in blocks if block["type"] == "thinking"]:
            prefix, order = _prefixes(request.body)[-1], _order(blocks)
            for block in thoughts:
                self._signed.setdefault(block["signature"], []).append(Signed(block["thinking"], prefix, order))

    def check(self, request):
        """Refuse altered thinking. Returns the paths of the stale blocks, if the request asks to drop those."""
        messages, prefixes, stale = request.body["messages"], _prefixes(request.body), []
        replies = [number for number, message in enumerate(messages) if message["role"] == "assistant"]
        for number in replies:
            blocks = blocks_of(messages[number]["content"])
            for index, block in enumerate(blocks):
                if block["type"] != "thinking":
                    continue
                path = f"messages.{number}.content.{index}"
                known = [each for each in self._signed.get(block["signature"], []) if each.text == block["thinking"]]
                if not known:
                    raise Refusal(f"{path}: Invalid `signature` in `thinking` block")
                if binds_thinking(request.model) and all(each.prefix != prefixes[number] for each in known):
                    stale.append(path)
                elif number == replies[-1]:
                    _check_order(path, _order(blocks), known)
        binding = (request.body.get("thinking") or {}).get("block_binding") or {}
        if stale and binding.get("prefix_mismatch_behavior") != "drop_block":
            raise Refusal(
                f"{stale[0]}: Invalid `signature` in `thinking` block. The block is bound to a different conversation. "
                'Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
            )
        return stale


def _check_order(path, order, known):
    # A reply that was interrupted comes back without its end.
    if all(each.order[: len(order)] != order for each in known):
        raise Refusal(
            f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
            "These blocks must remain as they were in the original response."
        )
