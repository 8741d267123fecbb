"""Noticing that a change has broken a file's syntax, so that the model hears of it before a test does."""

import json
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import PurePath

from bandstand.runtime.base.syntax_trees import parse_python
from bandstand.runtime.base.text import one_line
from bandstand.runtime.tools.likeness import numbered

MAX_CHECKED_CHARACTERS = 1_000_000
# The parser for JSON with comments is slow.
_MAX_COMMENTED_JSON = 50_000
_COMMENTED_JSON = re.compile(r"(^|/)(([tj]sconfig|\.eslintrc|\.?devcontainer|deno)[^/]*|\.vscode/[^/]*)\.json$")
_SOURCE_NAME = "<edited file>"
# Python's parser warns of such things as a stray backslash, which is no news for the user's terminal.
warnings.filterwarnings("ignore", module=_SOURCE_NAME)

# A line, counted from 1, and what is wrong there.
Fault = tuple[int, str] | None


def broken_by_change(name: str, before: str | None, after: str) -> str:
    """Where the new text does not parse. Nothing is said if the old did not either: it may be a dialect."""
    if len(after) > MAX_CHECKED_CHARACTERS or not after.strip():
        return ""
    language, checks = _LANGUAGES.get(PurePath(name).suffix.lower(), ("", ()))
    if _COMMENTED_JSON.search(name) and len(after) <= _MAX_COMMENTED_JSON and _commented_json(after) is None:
        return ""
    try:
        for check in checks:
            if not (fault := check(after)):
                return ""
            if not before or not before.strip() or not check(before):
                line, why = fault
                lines = after.removesuffix("\n").split("\n")
                line = min(line, len(lines))
                shown = numbered(lines, line - 2, line + 1)
                return f"{name} is now not valid {language}, at line {line}: {one_line(why)}. Mend it:\n{shown}"
    except (RecursionError, MemoryError, ValueError):
        pass  # It is too deeply nested to judge, or holds a number too long to read.
    return ""


def _python(text: str) -> Fault:
    try:
        parse_python(text, _SOURCE_NAME)
    except SyntaxError as error:
        return error.lineno or 1, error.msg
    return None


def _json(text: str) -> Fault:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error.lineno, error.msg
    return None


def _commented_json(text: str) -> Fault:
    import json5

    try:
        if len(text) <= _MAX_COMMENTED_JSON:
            json5.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.match(r"<string>:(\d+) (.*)", str(error), re.DOTALL)
        return (int(found[1]), found[2]) if found else (1, str(error))
    return None


def _toml(text: str) -> Fault:
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        why, _, where = str(error).rpartition(" (at ")
        line = re.match(r"line (\d+)", where)
        return int(line[1]) if line else text.count("\n") + 1, why
    return None


def _yaml(text: str) -> Fault:
    import yaml

    try:
        # Parsing alone builds nothing, so a project's own tags, such as `!Ref`, are no fault.
        for _ in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            pass
    except yaml.MarkedYAMLError as error:
        return error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or "it does not parse"
    except yaml.YAMLError as error:
        return 1, str(error)
    return None


# For each language, its parsers from the strictest on. A file is held to the first that accepted it before.
_LANGUAGES: dict[str, tuple[str, tuple[Callable[[str], Fault], ...]]] = {
    **dict.fromkeys((".py", ".pyi"), (f"Python {sys.version_info.major}.{sys.version_info.minor}", (_python,))),
    ".json": ("JSON", (_json, _commented_json)),
    ".toml": ("TOML", (_toml,)),
    **dict.fromkeys((".yaml", ".yml"), ("YAML", (_yaml,))),
}
