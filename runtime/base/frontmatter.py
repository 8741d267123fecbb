"""Markdown files that open with a block of YAML, as loosely as people write it."""

import re
import textwrap
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bandstand.runtime.base.files import read_document
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import ConfigError

_BLOCK = re.compile(r"\A(\s*)---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""["']?([A-Za-z_][\w-]*)["']?[ \t]*:(?!//)""")
# People write `description: Use for: C# notes` and `argument-hint: [a] [b]`, which YAML refuses or cuts short.
_PROSE_KEYS = ("name", "description", "argument-hint", "when_to_use")
_MAX_REFERENCES = 10
_BLANKS = " \t"
_BLOCK_SIGN = re.compile(r"[|>][+\d-]{0,2}[ \t]*(?:\n|$)")
# Names with commas between them, which YAML too would read as text.
_PLAIN_NAMES = re.compile(r"(?!(?i:true|false|yes|no|on|off|null)$)[A-Za-z][\w./, -]*")
_SIMPLY_QUOTED = re.compile(r""""([^"\\]*)"|'([^']*)'""")


def read_with_frontmatter(
    path: Path, needed: Collection[str] | None = None, *, verbatim: Collection[str] = ()
) -> tuple[dict[str, Any], str]:
    """The fields and the text below them.

    If `needed` is given, in lower case, keys are returned in lower case, and any other field stays the text that it
    was written as. A slip in one of those then costs nothing, and most files need no YAML parser, which is slow.
    Those that are also `verbatim` stay text too, but may not appear twice.
    """
    text = read_document(path)
    if not (block := _BLOCK.match(text)):
        if text.lstrip().startswith("---"):
            raise ConfigError(f"{short_path(path)}, line 1: the block that opens with --- has no closing ---.")
        return {}, text.strip()
    first_line = 2 + block[1].count("\n")  # The YAML starts after any blank lines and the opening ---.
    fields: dict[str, Any] = {}
    for offset, written, value in _entries(textwrap.dedent(block[2])):
        key, line = written if needed is None else written.lower(), first_line + offset
        if not key:  # It is a comment, or the whole block is one {mapping}.
            if any(each.strip() and not each.lstrip().startswith("#") for each in value.split("\n")):
                whole = parse_yaml(block[2], path, first_line)
                fields = {name if needed is None else name.lower(): each for name, each in whole.items()}
                break
        elif key.lower() in _PROSE_KEYS:
            fields.setdefault(key, _prose(value, path))
        elif needed is not None and key not in needed:
            fields[key] = value.strip()
        elif key in fields:  # The later would win silently, which could drop a list of denials.
            raise ConfigError(f"{short_path(path)}, line {line}: `{written}` appears twice. Keep one.")
        else:
            fields[key] = value.strip() if key in verbatim else _value(value, path, line)
    return fields, text[block.end() :].strip()


def _entries(block: str) -> Iterator[tuple[int, str, str]]:
    """Each key at the margin, with its line and all that follows it up to the next. The first has no key."""
    start, key, lines = 0, "", list[str]()
    examples_end = block.count("\n", 0, max(block.rfind("</example>"), 0))
    in_example = False
    for number, line in enumerate(block.split("\n")):
        # A description's examples have lines such as `user: "…"`, which are not keys.
        if not in_example and (found := _KEY.match(line)):
            yield start, key, "\n".join(lines)
            start, key, lines = number, found[1], [line[found.end() :]]
        elif not (key.lower() in _PROSE_KEYS and line.startswith("#")):
            lines.append(line)
        if "example>" in line:
            in_example = line.rfind("<example>") > line.rfind("</example>") and number < examples_end
    yield start, key, "\n".join(lines)


def _prose(value: str, path: Path) -> str:
    value = value.strip()
    if sign := _BLOCK_SIGN.match(value):
        value = value[sign.end() :]
    elif quoted := _SIMPLY_QUOTED.fullmatch(value):
        value = quoted[1] or quoted[2] or ""
    elif value.startswith(("'", '"')):
        with suppress(ConfigError):
            value = str(parse_yaml(f"text: {value}", path)["text"])
    return " ".join(value.split())


def _value(value: str, path: Path, line: int) -> Any:
    word = value.strip()
    if word in ("true", "false"):
        return word == "true"
    if _PLAIN_NAMES.fullmatch(word):
        return word
    if word.startswith("*") and "\n" not in word:  # YAML would take `tools: *` or a cron line for a reference.
        return word
    return parse_yaml(f"value: {value.lstrip(_BLANKS).rstrip()}\n", path, line)["value"]


def parse_yaml(source: str, path: Path, first_line: int = 1) -> dict[str, Any]:
    import yaml

    source = re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), source, flags=re.MULTILINE)
    try:
        # A few lines of references can stand for gigabytes, and a cloned repository's files are read unasked.
        if "&" in source and sum(isinstance(each, yaml.AliasEvent) for each in yaml.parse(source)) > _MAX_REFERENCES:
            raise ValueError(f"it has more than {_MAX_REFERENCES} references")
        fields = yaml.safe_load(source) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = first_line + (mark.line if mark else 0)
        problem = getattr(error, "problem", None) or str(error).split("\n")[0]
        raise ConfigError(f"{short_path(path)}, line {line}: {problem}. Correct the YAML there.") from error
    if not isinstance(fields, dict):
        raise ConfigError(f"{short_path(path)}, line {first_line}: expected lines of the form `key: value`.")
    return {str(key): value for key, value in fields.items()}
