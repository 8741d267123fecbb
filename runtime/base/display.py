"""What people are shown of a message or a tool's result, as opposed to what the model reads."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from bandstand.runtime.base.records import Record

# It opens the paragraph of a system prompt that describes the agent's surroundings.
SITUATION_HEADING = "As things stood when you began (a message tells you of any change):"


class Display(Record):
    """It is stored as the `display` of a message. Hooks and listeners see it as a plain dict."""

    # One line that stands for the whole while it is folded.
    summary: str = ""
    # How a call ended: ok, error, denied, skipped or interrupted.
    status: str = ""
    # The tool that ran, where the model called it by another program's name.
    tool: str = ""
    diff: str = ""
    sandboxed: bool = False
    untrusted: bool = False
    # What the user typed, where files or a skill were added to it, and the names of those files.
    text: str | None = None
    attached: Sequence[str] = ()
    # A reply that the user cut short.
    interrupted: bool = False
    # For a summary: how many messages it replaced.
    compacted: int = 0
    # For a command that the user ran themselves.
    command: str | None = None
    output: str = ""
    call_id: str = ""
    # For a line that stands for many alike calls from code: how many.
    calls: int = 0
    # The message tells an agent of things that the screen has shown already.
    news: bool = False
    # For a message that tells an agent of changes in its surroundings: the new facts, by topic.
    told: Mapping[str, str] = MappingProxyType({})


def display_of(message: Mapping[str, Any]) -> Display:
    return Display.read(message.get("display"))
