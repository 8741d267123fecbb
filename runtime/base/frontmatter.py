"""Markdown files that open with a block of YAML."""

import re
from pathlib import Path
from typing import Any

from bandstand.runtime.base.files import read_document
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import ConfigError

_BLOCK = re.compile(r"\A(\s*)---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_LOOSE_VALUE = re.compile(r"^(name|description):[ \t]+([^\s\"'|>].*(?:\n[ \t]+\S.*)*)", re.MULTILINE)


def read_with_frontmatter(path: Path) -> tuple[dict[str, Any], str]:
    text = read_document(path)
    if not (block := _BLOCK.match(text)):
        if text.lstrip().startswith("---"):
            raise ConfigError(f"{short_path(path)}, line 1: the block that opens with --- has no closing ---.")
        return {}, text.strip()
    # People write `description: Use for: C# notes`, which strict YAML refuses or cuts short.
    source = _LOOSE_VALUE.sub(_with_quoted_value, block[2])
    first_line = 2 + block[1].count("\n")  # The YAML starts after any blank lines and the opening ---.
    return parse_yaml(source, path, first_line), text[block.end() :].strip()


def _with_quoted_value(line: re.Match[str]) -> str:
    key, value = line.groups()
    escaped = value.strip().replace("'", "''")
    return f"{key}: '{escaped}'"


def parse_yaml(source: str, path: Path, first_line: int = 1) -> dict[str, Any]:
    import yaml

    try:
        fields = yaml.safe_load(re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), source, flags=re.MULTILINE)) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = first_line + (mark.line if mark else 0)
        problem = getattr(error, "problem", None) or str(error).split("\n")[0]
        raise ConfigError(f"{short_path(path)}, line {line}: {problem}. Correct the YAML there.") from error
    if not isinstance(fields, dict):
        raise ConfigError(f"{short_path(path)}, line {first_line}: expected lines of the form `key: value`.")
    return {str(key): value for key, value in fields.items()}
