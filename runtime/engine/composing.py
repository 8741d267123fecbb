"""What the user's typing becomes: a message with the files and the skill that it names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import Notice
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import head_and_tail, suggestion
from bandstand.runtime.exceptions import BandstandError, ToolError
from bandstand.runtime.features.feature import Attachment, Feature
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.presence import Presence
from bandstand.runtime.tools.context import Workbench
from bandstand.runtime.tools.files import read_text

MAX_MESSAGE_CHARACTERS = 2_000_000
MAX_MENTIONED_CHARACTERS = 60_000
MAX_MENTIONS = 30
# Each word is taken whole and then trimmed, since a pattern that looked ahead would take minutes on a long paste.
# A terminal writes a dragged file's path in quotes, or with a backslash before each space.
_MENTION = re.compile(r"""(?<![^\s(])@(?:"([^"\n]{1,1000})"|'((?:[^'\n]|'\\''){1,1000})'(?!\\))?((?:\\ |\S)*)""")
_LINES = re.compile(r":(\d{1,9})(?:-(\d{1,9}))?$")
_LONGEST_MENTION = 1000
# Looking for a similar name lists a folder, so it is done only for the first few mentions.
_MENTIONS_WITH_HINTS = 10
_MAX_LISTING_CHARACTERS = 8000


class _Mention(NamedTuple):
    """An `@path` in a message that names something real, with the range of lines if it gives one."""

    typed: str
    path: Path
    first: str | None
    last: str | None


def check_message(text: str) -> None:
    if not text.strip():
        raise BandstandError("The message is empty.")
    if len(text) > MAX_MESSAGE_CHARACTERS:
        raise BandstandError("The message is over the limit of 2 million characters. Save it to a file, and name that.")


class Composing:
    """Makes the message that the model reads from the text that the user typed."""

    def __init__(self, features: Sequence[Feature], notices: Notices, presence: Presence) -> None:
        self._features, self._publish, self._presence = features, notices.publish, presence

    async def message(self, agent: Agent, text: str) -> ChatMessage:
        check_message(text)
        found = [await self._expansion(text)] if text.startswith("/") else []
        named: list[_Mention] = []
        if self._presence.has_screen and "@" in text:  # In a script's prompt, an @ is more likely to be just text.
            named, misses = await THREADS.run(_mentions, agent.bench, text)
            for miss in misses:
                self._warn(agent, miss)
        attached = []
        for number, mention in enumerate(named):
            try:
                if number == MAX_MENTIONS:
                    raise BandstandError(f"Nor was any after it: the limit is {MAX_MENTIONS} files a message.")
                found.append(await self._attachment(agent, mention))
                attached.append(mention.typed[1:])
            except (BandstandError, OSError) as error:
                self._warn(agent, f"{mention.typed} was not attached. {error}")
        if not (attachments := list(dict.fromkeys(filter(None, found)))):
            return user_message(text)
        content = "\n\n".join([text, *(redact(each.text) for each in attachments)])
        message = user_message(content, display=Display(text=text, attached=attached))
        if images := [image for each in attachments for image in each.images]:
            message["images"] = images
        if any(each.untrusted for each in attachments):
            agent.update_state(Facts(untrusted=True))
        return message

    async def _expansion(self, text: str) -> Attachment | None:
        word, *rest = text.split(maxsplit=1)
        for feature in self._features:
            if attachment := await feature.expand(word[1:], "".join(rest)):
                return attachment
        return None

    async def _attachment(self, agent: Agent, mention: _Mention) -> Attachment:
        for feature in self._features:
            if attachment := await feature.attach(agent, mention.path):
                return attachment
        return Attachment(await THREADS.run(_file_text, agent.bench, mention.path, mention.first, mention.last))

    def _warn(self, agent: Agent, text: str) -> None:
        self._publish(Notice(agent.id, text, "warning", passing=True))


def _mentions(bench: Workbench, text: str) -> tuple[list[_Mention], list[str]]:
    """The mentions that name something real, up to one past the limit; and a warning for each that nearly does."""
    found, misses = [], []
    for number, (double, single, word) in enumerate(dict.fromkeys(_MENTION.findall(_outside_fences(text)))):
        quoted = double or single.replace("'\\''", "'")
        rest = word.rstrip(".,;:!?)")
        if rest.endswith("\\"):  # An escaped bracket belongs to the name.
            rest = word[: len(rest) + 1]
        if len(rest) > _LONGEST_MENTION or "\0" in quoted + rest:
            continue
        lines = _LINES.search(rest)
        bare = rest[: lines.start()] if lines else rest
        if bool(quoted) == bool(bare):  # A path is either quoted or bare, and this is both or neither.
            continue
        path = bench.locate(quoted or bare)
        if not os.path.exists(path) and (dragged := _as_dragged(quoted or bare)) != (quoted or bare):
            path = bench.locate(dragged)
            quoted, rest = dragged, rest[len(bare) :]
        if os.path.exists(path):
            first, last = lines.groups() if lines else (None, None)
            found.append(_Mention(f"@{quoted}{rest}", path, first, last))
        elif number < _MENTIONS_WITH_HINTS and (hint := _near_miss_hint(path)):
            misses.append(f"@{quoted}{rest} was not attached: there is no such file.{hint}")
        if len(found) > MAX_MENTIONS:
            break
    return found, misses


def _as_dragged(typed: str) -> str:
    """The path that a terminal means by a file's address, or by a name with backslashes before some characters."""
    if typed.startswith("file://"):
        return unquote("/" + typed.removeprefix("file://").partition("/")[2]).replace("\0", "")
    return re.sub(r"\\(.)", r"\1", typed)


def _outside_fences(text: str) -> str:
    """Quoted code attaches nothing: an @ there is a decorator, and an agent may have written it."""
    kept = []
    fence = ""
    for line in text.split("\n"):
        ticks = line[: len(line) - len(line.lstrip("`"))]
        if fence:
            fence = "" if line.rstrip() == ticks and len(ticks) >= len(fence) else fence
        elif len(ticks) >= 3 and "`" not in line[len(ticks) :]:
            fence = ticks
        else:
            kept.append(line)
    return "\n".join(kept)


def _near_miss_hint(path: Path) -> str:
    """Only a close miss is worth a word: most other words after an @ are decorators and handles."""
    try:
        return suggestion(path.name, os.listdir(path.parent)[:2000], cutoff=0.85)
    except OSError:
        return ""


def _file_text(bench: Workbench, path: Path, first: str | None, last: str | None) -> str:
    if path.is_dir():
        names = sorted(f"{entry.name}/" if entry.is_dir() else entry.name for entry in path.iterdir())
        listing = head_and_tail("\n".join(names), _MAX_LISTING_CHARACTERS)
        return f'<folder path="{bench.show(path)}">\n{listing}\n</folder>'
    text = read_text(path)[0].replace("\r\n", "\n")
    lines = ""
    if first:
        start, end = sorted((max(int(first), 1), max(int(last or first), 1)))
        text = "\n".join(text.split("\n")[start - 1 : end])
        lines = f' lines="{start}-{end}"'
        if not text:
            raise ToolError("Those lines are empty, or past the end of the file.")
    text = head_and_tail(text, MAX_MENTIONED_CHARACTERS, "; use read_file for them").rstrip("\n")
    return f'<file path="{bench.show(path)}"{lines}>\n{text}\n</file>'
