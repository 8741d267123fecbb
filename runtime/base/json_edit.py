"""Changing one key of a JSON file that a person wrote, and keeping their comments and layout."""

import json
import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}\[\]:,]|[^\s{}\[\]:,/"']+""", re.DOTALL
)


def with_key(text: str, key: str, value: object) -> str:
    """`text`, which must be a valid object, with a top-level key set or, for None, removed."""
    written = json.dumps(value, ensure_ascii=False)
    for name, start, value_start, value_end, end in _members(text):
        if name == key and value is None:
            return re.sub(r"\n[ \t]*\Z", "", text[:start]) + text[end:]
        if name == key:
            return text[:value_start] + written + text[value_end:]
    if value is None:
        return text
    at = next(token.end() for token in _TOKEN.finditer(text) if token[0] == "{")
    return f"{text[:at]}\n  {json.dumps(key)}: {written},{text[at:]}"


def with_inner_key(text: str, outer: str, key: str, value: object) -> str:
    """The same, for a key of the object that the top-level key `outer` holds."""
    start, end = next((start, end) for name, _, start, end, _ in _members(text) if name == outer)
    inner = text[start:end] if text[start] == "{" else "{}"
    return text[:start] + with_key(inner, key, value) + text[end:]


def has_comments(text: str) -> bool:
    return any(token[0].startswith("/") for token in _TOKEN.finditer(text))


def _members(text: str) -> Iterator[tuple[str, int, int, int, int]]:
    """Each key, where it starts, where its value starts and ends, and where its comma ends."""
    depth, member = 0, list[re.Match[str]]()
    for token in _TOKEN.finditer(text):
        if token[0].startswith("/"):
            continue
        if depth == 1 and token[0] in (",", "}") and member:
            end = token.end() if token[0] == "," else member[-1].end()
            yield member[0][0].strip("\"'"), member[0].start(), member[2].start(), member[-1].end(), end
            member = []
        elif depth:
            member.append(token)
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
