"""Changing one key of a JSON file that a person wrote, and keeping their comments and layout."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}\[\]:,]|[^\s{}\[\]:,/"']+""", re.DOTALL
)


class _Member(NamedTuple):
    """Where one key and its value stand in the text of an object."""

    name: str
    start: int
    value_start: int
    value_end: int
    # After the comma, if there is one.
    end: int


def with_key(text: str, key: str, value: object) -> str:
    """`text`, which must be a valid object, with a top-level key set or, for None, removed."""
    written = json.dumps(value, ensure_ascii=False)
    members = list(_members(text))
    for number, member in enumerate(members):
        if member.name == key and value is None:
            return _without(text, member, members[number - 1] if number else None)
        if member.name == key:
            return text[: member.value_start] + written + text[member.value_end :]
    if value is None:
        return text
    at = next(token.end() for token in _TOKEN.finditer(text) if token[0] == "{")
    comma = "," if members else ""
    return f"{text[:at]}\n  {json.dumps(key)}: {written}{comma}{text[at:]}"


def with_inner_key(text: str, outer: str, key: str, value: object) -> str:
    """Like `with_key`, for a key of the object that the top-level key `outer` holds."""
    member = next(each for each in _members(text) if each.name == outer)
    start, end = member.value_start, member.value_end
    inner = text[start:end] if text[start] == "{" else "{}"
    return text[:start] + with_key(inner, key, value) + text[end:]


def has_comments(text: str) -> bool:
    return any(token[0].startswith("/") for token in _TOKEN.finditer(text))


def _without(text: str, member: _Member, previous: _Member | None) -> str:
    before, after = text[: member.start], text[member.end :]
    if previous and member.end == member.value_end:  # The previous member becomes the last, and loses its comma.
        before = before[: previous.end - 1] + before[previous.end :]
    # Its line goes only if nothing follows on it. What did could end up inside a comment on the line above.
    if re.match(r"[ \t]*\r?\n", after):
        before = re.sub(r"\r?\n[ \t]*\Z", "", before)
    return before + after


def _members(text: str) -> Iterator[_Member]:
    depth = 0
    # The tokens of the member that is being read: its key, a colon, and then its value.
    tokens: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text):
        if token[0].startswith("/"):
            continue
        if depth == 1 and token[0] in (",", "}") and tokens:
            key, _colon, *value = tokens
            yield _Member(
                name=key[0].strip("\"'"),
                start=key.start(),
                value_start=value[0].start(),
                value_end=value[-1].end(),
                end=token.end() if token[0] == "," else value[-1].end(),
            )
            tokens = []
        elif depth:
            tokens.append(token)
        if token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
