"""Builds one reply from chat completion chunks, whichever backend they came from."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from bandstand.runtime.base.text import one_line
from bandstand.runtime.llm.errors import BROKEN_ENDINGS, APIError, BadRequestError
from bandstand.runtime.llm.messages import CLAUDE_BLOCKS, OPENAI_ITEMS, ToolCall, new_id, text_tokens
from bandstand.runtime.llm.responses import LLMResponse, Usage

Chunk = Mapping[str, Any]

MAX_REPLY_CHARACTERS = 8_000_000
# litellm carries Gemini's signature inside the id, in base64, so that form is left alone.
_LEGAL_ID = re.compile(r"[\w-]{1,64}|[\w-]+__thought__\S+", re.ASCII)
_LONGEST_NAME = 64
_ILLEGAL_IN_NAME = re.compile(r"[^\w-]", re.ASCII)
# What litellm must be given back: Gemini's signatures, and the order of the items in a Responses API reply.
_REPLAYED_KEYS = ("thought_signatures", "openai_responses_replay", "phase")
_IN_CONTENT = "reasoning_in_content"
_CUT_OFF = ("model_length", "max_tokens")
_THINK, _END_THINK = "<think>", "</think>"
# A tag in backticks, or in the middle of a line, is being written about.
_LONE_END_OF_THOUGHT = re.compile(r"(?<!`)</think>[ \t]*\n\s*|^[ \t]*</think>\s*", re.MULTILINE)
# xAI states a call's cost in "ticks".
_TICKS_A_DOLLAR = 10**10
_CALL_KEYS = {"index", "id", "type", "function"}


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _mappings(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _count(value: object) -> int:
    return value if isinstance(value, int) and 0 < value < 10**10 else 0


def _dollars(value: object) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < 1e6 else None


@dataclass
class _Call:
    """A tool call as far as its fragments have arrived."""

    index: object
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    provider_fields: dict[str, Any] = field(default_factory=dict)

    def is_whole(self) -> bool:
        try:
            json.loads("".join(self.arguments))
        except (ValueError, RecursionError):
            return False
        return True


class _ThinkTags:
    """Parts the reasoning from the answer in a text that starts with `<think>`, however the chunks cut the tags."""

    def __init__(self) -> None:
        self.done = False
        # What may be the start of a tag.
        self.held = ""
        self._state: Literal["before", "inside", "after"] = "before"

    def feed(self, text: str) -> tuple[str, str]:
        """The answer and the reasoning that this text adds."""
        text = self.held + text
        self.held = ""
        reasoning = ""
        if self._state == "before":
            if text.lstrip().startswith(_THINK):
                text = text.lstrip().removeprefix(_THINK).lstrip()
                self._state = "inside"
            elif _THINK.startswith(text.lstrip()):
                self.held = text
                return "", ""
        if self._state == "inside":
            reasoning, end, text = text.partition(_END_THINK)
            if end:
                self._state = "after"
            elif "<" in reasoning:
                tail = reasoning[reasoning.rindex("<") :]
                if _END_THINK.startswith(tail):
                    reasoning = reasoning.removesuffix(tail)
                    self.held = tail
        if self._state == "after":
            text = text.lstrip()
        self.done = bool(text)
        return text, reasoning

    @property
    def unsaid(self) -> str:
        """Text that was held back as the possible start of a tag, and is the answer if nothing follows."""
        return self.held if self._state == "before" else ""


class Assembler:
    """Joins chunks into a reply. Besides the fields of chat completions, a delta may have these:

    - `anthropic_content` or `openai_output`: the provider's own items, to be kept for the next request.
    - `answer_starts_at`: how many characters of the text are commentary.
    - `stop_detail`: the provider's words on why the reply ended.
    """

    def __init__(self, *, may_tag_reasoning: bool = False) -> None:
        self._may_tag_reasoning = may_tag_reasoning
        self._tags = _ThinkTags()
        self._answer_starts_at = 0
        self._stop_detail = ""
        self.started = False
        self.finish_reason = ""
        self.characters = 0
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_key = ""
        self._calls: list[_Call] = []
        self._blocks: dict[str, list[dict[str, Any]]] = {}
        self._specific: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._tokens: dict[str, list[Any]] = {}

    def feed(self, chunk: Chunk) -> tuple[str, str]:
        """Take a chunk, and return the text and the reasoning that it adds."""
        self.started = True
        if usage := chunk.get("usage"):
            self._usage.update((key, value) for key, value in _mapping(usage).items() if value is not None)
        choices = _mappings(chunk.get("choices"))
        if not choices:
            return "", ""
        choice = choices[0]
        if finish := _text(choice.get("finish_reason")):
            if finish in BROKEN_ENDINGS:
                raise APIError(f"The server gave up on the reply ({finish}).")
            self.finish_reason = "length" if finish in _CUT_OFF else finish
        if choice.get("logprobs") or "token_ids" in choice or "prompt_token_ids" in chunk:
            self._take_tokens(chunk, choice)
        delta = _mapping(choice.get("delta"))
        if isinstance(delta.get("content"), list):
            delta = _flattened(delta)
        text = _text(delta.get("content")) or _text(delta.get("refusal"))
        reasoning = ""
        if len(delta) > 1 or not text:  # Most chunks hold only text, and skip this.
            reasoning = self._take_rest(delta)
        if text and not self._tags.done:
            text, tagged = self._tags.feed(text)
            if tagged:
                reasoning += self._take_reasoning(_IN_CONTENT, tagged)
        if text:
            self._content.append(text)
        self.characters += len(text) + len(reasoning)
        if self.characters > MAX_REPLY_CHARACTERS:
            raise BadRequestError("The reply passed the limit of 8 million characters: set maxOutputTokens.")
        return text, reasoning

    @property
    def calling(self) -> str:
        """The tool whose call is being written."""
        return self._calls[-1].name if self._calls else ""

    def _take_rest(self, delta: Mapping[str, Any]) -> str:
        for fragment in _mappings(delta.get("tool_calls")):
            self._take_call(fragment)
        for key in ("thinking_blocks", "reasoning_details", "reasoning_items"):
            for block in _mappings(delta.get(key)):
                merge_block(self._blocks.setdefault(key, []), block)
        self._blocks.update((key, _mappings(delta[key])) for key in (CLAUDE_BLOCKS, OPENAI_ITEMS) if key in delta)
        self._answer_starts_at = _count(delta.get("answer_starts_at")) or self._answer_starts_at
        self._stop_detail = _text(delta.get("stop_detail")) or self._stop_detail
        specific = _mapping(delta.get("provider_specific_fields"))
        self._specific.update((key, specific[key]) for key in _REPLAYED_KEYS if specific.get(key))
        for key in ("reasoning_content", "reasoning", _IN_CONTENT):
            if reasoning := _text(delta.get(key)):
                return self._take_reasoning(key, reasoning)
        return ""

    def _take_reasoning(self, key: str, reasoning: str) -> str:
        self._reasoning_key = key
        self._reasoning.append(reasoning)
        return reasoning

    def _take_call(self, fragment: Mapping[str, Any]) -> None:
        function = _mapping(fragment.get("function"))
        index, call_id, name = fragment.get("index"), _text(fragment.get("id")), _text(function.get("name"))
        call = self._continued_call(index, call_id, name)
        if not call:
            call = _Call(index, call_id)
            self._calls.append(call)
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        arguments = function.get("arguments")
        if arguments is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
            self.characters += len(call.arguments[-1])
        call.provider_fields.update((key, value) for key, value in fragment.items() if key not in _CALL_KEYS and value)

    def _continued_call(self, index: object, call_id: str, name: str) -> _Call | None:
        """Indexes and ids are both unreliable: some servers put every call at 0, or repeat one id."""
        candidates = [call for call in self._calls if index is None or call.index == index]
        if call_id:
            same = [call for call in candidates if call.id == call_id]
            # Some servers invent a new id for each fragment; a fragment without a name starts nothing.
            candidates = same or [call for call in candidates if not call.id or not name]
        if not candidates:
            return None
        call = candidates[-1]
        starts_another = name and call.name and (call.is_whole() or (name != call.name and call.arguments == [""]))
        return None if starts_another else call

    def _take_tokens(self, chunk: Chunk, choice: Mapping[str, Any]) -> None:
        entries = _mappings(_mapping(choice.get("logprobs")).get("content"))
        ids = choice.get("token_ids") or [entry["id"] for entry in entries if "id" in entry]
        found = {
            "prompt_token_ids": chunk.get("prompt_token_ids") or choice.get("prompt_token_ids"),
            "completion_token_ids": ids,
            "logprobs": [entry.get("logprob") for entry in entries],
        }
        for key, values in found.items():
            if values and isinstance(values, list):
                self._tokens.setdefault(key, []).extend(values)

    def response(self, prompt_estimate: int, used_ids: Collection[str] = ()) -> LLMResponse:
        """The reply so far, unpriced. Ids in `used_ids` are replaced, since providers demand distinct ones."""
        content, reasoning = "".join(self._content) + self._tags.unsaid, "".join(self._reasoning)
        taken = set(used_ids)
        calls = tuple(_finish_call(call, taken) for call in self._calls)
        fields: dict[str, Any] = {key: blocks for key, blocks in self._blocks.items() if blocks}
        if "thinking_blocks" in fields:
            # The index only tells fragments apart; Anthropic's own blocks have none.
            blocks = fields["thinking_blocks"]
            fields["thinking_blocks"] = [{k: v for k, v in block.items() if k != "index"} for block in blocks]
        if reasoning and not fields and self._reasoning_key != _IN_CONTENT:
            fields[self._reasoning_key] = reasoning
        if self._specific:
            fields["provider_specific_fields"] = self._specific
        written = content + reasoning + "".join(call.name + "".join(call.arguments) for call in self._calls)
        # Some chat templates write the opening tag themselves, so the reply has only the closing one.
        end = _LONE_END_OF_THOUGHT.search(content) if self._may_tag_reasoning and not reasoning else None
        if end and _THINK not in content[: end.start()]:
            reasoning, content = content[: end.start()], content[end.end() :]
        if end or self._reasoning_key == _IN_CONTENT:
            reasoning = reasoning.strip()
        answer_starts_at = self._answer_starts_at if content[self._answer_starts_at :].strip() else 0
        return LLMResponse(
            content=content[answer_starts_at:],
            commentary=content[:answer_starts_at],
            stop_detail=self._stop_detail,
            reasoning=reasoning,
            tool_calls=calls,
            finish_reason=self.finish_reason,
            usage=self.usage(prompt_estimate, text_tokens(written)),
            cost=self._reported_cost(),
            provider_fields=fields,
            tokens=self._tokens,
        )

    def _reported_cost(self) -> float | None:
        if isinstance(ticks := self._usage.get("cost_in_usd_ticks"), int):
            return _dollars(ticks / _TICKS_A_DOLLAR)
        cost = _dollars(self._usage.get("cost"))
        if cost is None or not self._usage.get("is_byok"):
            return cost
        # With the user's own provider key, OpenRouter's `cost` is only its fee.
        upstream = _dollars(_mapping(self._usage.get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream

    def usage(self, prompt_estimate: int, completion_estimate: int) -> Usage:
        """The server's counts so far, with the estimates for what it has not counted."""
        usage = self._usage
        details = _mapping(usage.get("prompt_tokens_details"))
        prompt, completion = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
        if prompt:  # xAI and Gemini bill reasoning as output, but count it only in the total.
            completion = max(completion, _count(usage.get("total_tokens")) - prompt)
        estimated = not prompt or not self.finish_reason or bool(usage.get("estimated"))
        written = details.get("cache_creation_tokens") or details.get("cache_write_tokens")
        return Usage(
            prompt_tokens=prompt or prompt_estimate,
            completion_tokens=max(completion, completion_estimate) if estimated else completion,
            cache_read_tokens=_count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
            cache_write_tokens=_count(usage.get("cache_creation_input_tokens") or written),
            estimated=estimated,
        )


def _flattened(delta: Mapping[str, Any]) -> Mapping[str, Any]:
    """Mistral's reasoning models send content as a list of parts."""
    parts = _mappings(delta["content"])
    thoughts = [each for part in parts for each in _mappings(part.get("thinking"))]
    text = "".join(_text(part.get("text")) for part in parts)
    thinking = "".join(_text(thought.get("text")) for thought in thoughts)
    return {**delta, "content": text, _IN_CONTENT: thinking}


def merge_block(blocks: list[dict[str, Any]], fragment: dict[str, Any]) -> None:
    """Join the fragments of a reasoning block. A signature closes its block."""
    last = blocks[-1] if blocks else {}
    same = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    texts = [key for key in ("thinking", "text", "summary") if isinstance(last.get(key), str)]
    if not same or not texts or last.get("signature"):
        blocks.append(dict(fragment))
        return
    joined = {key: last[key] + _text(fragment.get(key)) for key in texts}
    last.update({key: value for key, value in fragment.items() if value is not None}, **joined)


def _finish_call(call: _Call, taken: set[str]) -> ToolCall:
    call_id = call.id if _LEGAL_ID.fullmatch(call.id) and call.id not in taken else f"call_{new_id()}"
    taken.add(call_id)
    arguments = _unquoted("".join(call.arguments).strip() or "{}")
    name = _ILLEGAL_IN_NAME.sub("_", call.name)[:_LONGEST_NAME] or "unnamed"
    finished: ToolCall = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    if call.provider_fields:
        finished["provider_fields"] = call.provider_fields
    if problem := problem_with_arguments(arguments):
        finished["function"]["arguments"] = "{}"
        finished["problem"] = f"{problem}, so nothing ran. Send the call again. Received: {one_line(arguments)}"
    return finished


def _unquoted(arguments: str) -> str:
    """Some models and servers encode the arguments twice, as a JSON string that holds the object."""
    if arguments.startswith('"'):
        with suppress(ValueError):
            if not problem_with_arguments(inner := json.loads(arguments)):
                return str(inner)
    return arguments


def problem_with_arguments(arguments: str) -> str:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        value = json.loads(arguments, parse_constant=refuse)
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return "The arguments hold a lone surrogate, which is only half of a character"
    except (ValueError, RecursionError) as error:
        return f"The arguments are cut off or are not valid JSON ({error})"
    return "" if isinstance(value, dict) else "The arguments must be one JSON object"
