"""The blocks of a transcript."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.text import one_line

OWN_COMMAND = "!"
# A goal's check shows as a command of the user's, but under this name, with which its call's id begins.
GOAL_CHECK = "check:"
NOTHING_TO_DISPLAY = Display()
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)

Kind = Literal["user", "parent", "runtime", "reply", "reasoning", "tool", "notice"]


@dataclass(eq=False, slots=True)
class Entry:
    """One block of a transcript. `version` rises with each change."""

    kind: Kind
    text: str = ""
    id: str = ""
    # A tool's: pending, running, background, ok, error, denied, skipped or interrupted. A notice's level.
    # "open" while streaming.
    status: str = ""
    name: str = ""
    arguments: str = ""
    display: Display = field(default_factory=lambda: NOTHING_TO_DISPLAY)
    decision: str = ""
    nested: bool = False
    version: int = 0
    # The ids of the subagents that were started here.
    started: tuple[str, ...] = ()
    # When it first appeared.
    at: float = 0.0

    def copy(self) -> "Entry":
        # A snapshot copies thousands of these, and this is several times as quick as `copy.copy`.
        return Entry(
            self.kind,
            self.text,
            self.id,
            self.status,
            self.name,
            self.arguments,
            self.display,
            self.decision,
            self.nested,
            self.version,
            self.started,
            self.at,
        )

    @property
    def subject(self) -> str:
        return call_subject(self.name, self.arguments)

    @property
    def routine(self) -> bool:
        """A call from code that went well, asked nothing and changed no file."""
        return self.nested and self.status == "ok" and not self.decision and not self.display.diff


def arguments_of(entry: Entry) -> dict[str, Any]:
    """A call's arguments, or none if the model wrote something else than an object."""
    try:
        values = json.loads(entry.arguments)
    except (ValueError, RecursionError):
        return {}
    return values if isinstance(values, dict) else {}


def patched_files(values: Mapping[str, object]) -> list[str]:
    """The files that a call of apply_patch names."""
    return [path for text in values.values() if isinstance(text, str) for path in _PATCHED_FILE.findall(text)]


def call_subject(name: str, arguments: str) -> str:
    """The part of a call's arguments that says the most, on one line."""
    try:
        values = json.loads(arguments)
    except ValueError:
        return ""
    if not isinstance(values, dict):
        return ""
    if name in ("grep", "find") and "pattern" in values:
        return one_line(f'"{values["pattern"]}" {values.get("path", "")}')
    if name == "apply_patch":
        return one_line(", ".join(patched_files(values)))
    if name == "steer_subagent":
        return one_line(" ".join(str(values[key]) for key in ("action", "agentId", "message") if key in values))
    preferred = (values.get(key) for key in ("command", "cmd", "path", "file_path", "name", "url", "query", "title"))
    return one_line(next((value for value in (*preferred, *values.values()) if value and isinstance(value, str)), ""))
