"""What the user's typing becomes: a message with the files and the skill that it names, or a command of their own."""

import asyncio
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import head_and_tail, suggestion
from bandstand.runtime.exceptions import BandstandError, ToolError
from bandstand.runtime.llm.messages import ChatMessage, new_id, user_message
from bandstand.runtime.session.feature import Attachment
from bandstand.runtime.subagents.agent import Agent
from bandstand.runtime.tools.context import Workbench
from bandstand.runtime.tools.files import read_text
from bandstand.runtime.tools.shell import finish_command, start_command
from bandstand.runtime.updates import LEAD, Notice, OwnCommand

if TYPE_CHECKING:
    from bandstand.runtime.session.session import Session

MAX_MESSAGE_CHARACTERS = 2_000_000
MAX_MENTIONED_CHARACTERS = 60_000
MAX_MENTIONS = 30
# Each word is taken whole and then trimmed, since a pattern that looked ahead would take minutes on a long paste.
_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]{1,1000})")?(\S*)')
_LINES = re.compile(r":(\d{1,9})(?:-(\d{1,9}))?$")
_LONGEST_MENTION = 1000


class _Mention(NamedTuple):
    typed: str
    path: Path
    first: str | None
    last: str | None


def check_message(text: str) -> None:
    if not text.strip():
        raise BandstandError("The message is empty.")
    if len(text) > MAX_MESSAGE_CHARACTERS:
        raise BandstandError("The message is over the limit of 2 million characters. Save it to a file, and name that.")


async def compose(session: "Session", agent: Agent, text: str, *, mentions: bool) -> ChatMessage:
    check_message(text)
    found = [await _expansion(session, text)] if text.startswith("/") else []
    named, misses = await THREADS.run(_mentions, agent.bench, text) if mentions and "@" in text else ([], [])
    attached = []
    for miss in misses:
        session.publish(Notice(agent.id, miss, "warning", passing=True))
    for number, mention in enumerate(named):
        try:
            if number == MAX_MENTIONS:
                raise BandstandError(f"Nor was any after it: the limit is {MAX_MENTIONS} files a message.")
            found.append(await _mentioned(session, agent, mention))
            attached.append(mention.typed[1:])
        except (BandstandError, OSError) as error:
            session.publish(Notice(agent.id, f"{mention.typed} was not attached. {error}", "warning", passing=True))
    message = user_message(text)
    if attachments := list(dict.fromkeys(filter(None, found))):
        message["content"] = "\n\n".join([text, *(redact(each.text) for each in attachments)])
        message["display"] = {"text": text, "attached": attached}
    if images := [image for each in attachments for image in each.images]:
        message["images"] = images
    if any(each.untrusted for each in attachments):
        agent.note(untrusted=True)
    return message


async def _expansion(session: "Session", text: str) -> Attachment | None:
    word, *rest = text.split(maxsplit=1)
    if skill := session.runs.skills().get(word[1:]):
        return Attachment(await THREADS.run(skill.text))
    for feature in session.features:
        if attachment := await feature.expand(word[1:], "".join(rest)):
            return attachment
    return None


def _mentions(bench: Workbench, text: str) -> tuple[list[_Mention], list[str]]:
    """Those that name something real, up to one past the limit; and a warning for each that nearly does."""
    found, misses = [], []
    for number, (quoted, word) in enumerate(dict.fromkeys(_MENTION.findall(text))):
        if len(rest := word.rstrip(".,;:!?)")) > _LONGEST_MENTION or "\0" in quoted + rest:
            continue
        lines = _LINES.search(rest)
        bare = rest[: lines.start()] if lines else rest
        if bool(quoted) == bool(bare):
            continue
        if os.path.exists(path := bench.locate(quoted or bare)):
            found.append(_Mention(f"@{quoted}{rest}", path, *(lines.groups() if lines else (None, None))))
        elif number < 10 and (hint := _nearly(path)):
            misses.append(f"@{quoted}{rest} was not attached: there is no such file.{hint}")
        if len(found) > MAX_MENTIONS:
            break
    return found, misses


def _nearly(path: Path) -> str:
    """Only a close miss is worth a word: most other words after an @ are decorators and handles."""
    try:
        return suggestion(path.name, os.listdir(path.parent)[:2000], cutoff=0.85)
    except OSError:
        return ""


async def _mentioned(session: "Session", agent: Agent, mention: _Mention) -> Attachment:
    for feature in session.features:
        if attachment := await feature.attach(agent, mention.path):
            return attachment
    return Attachment(await THREADS.run(_file_text, agent.bench, mention.path, mention.first, mention.last))


def _file_text(bench: Workbench, path: Path, first: str | None, last: str | None) -> str:
    if path.is_dir():
        names = sorted(entry.name + "/" * entry.is_dir() for entry in path.iterdir())
        return f'<folder path="{bench.show(path)}">\n{head_and_tail(chr(10).join(names), 8000)}\n</folder>'
    text, lines = read_text(path)[0].replace("\r\n", "\n"), ""
    if first:
        start, end = sorted((max(int(first), 1), max(int(last or first), 1)))
        text, lines = "\n".join(text.split("\n")[start - 1 : end]), f' lines="{start}-{end}"'
        if not text:
            raise ToolError("Those lines are empty, or past the end of the file.")
    text = head_and_tail(text, MAX_MENTIONED_CHARACTERS, "; use read_file for them")
    return f'<file path="{bench.show(path)}"{lines}>\n{text.rstrip(chr(10))}\n</file>'


async def run_own_command(session: "Session", command: str) -> None:
    """The user's `!command`. It asks nothing, and the lead reads its output with the next message."""
    lead, call_id, partial = session.team.lead, f"own_{new_id()}", list[str]()
    session.publish(OwnCommand(LEAD, call_id, command))
    output, display = "", {"status": "interrupted"}
    try:
        job = await start_command(lead.bench, command, lead.bench.folder)
        result = await finish_command(lead.bench, job, call_id, None, partial.append)
        output, display = result.text, {"status": "error" if result.is_error else "ok", **result.display}
    except (OSError, ValueError) as error:
        output, display = f"The command could not start: {error}", {"status": "error"}
    except asyncio.CancelledError:
        output = "".join(partial) + "\n[interrupted]"
        raise
    finally:
        output = redact(head_and_tail(output, 20_000))
        text = f"[Bandstand] The user ran a command themselves.\n$ {command}\n{output}"
        message = user_message(text, "runtime", **display, command=command, output=output, call_id=call_id)
        session.publish(OwnCommand(LEAD, call_id, command, output, display))
        if lead.live:
            session.team.tell(lead, message)
        else:
            lead.history.append(message)
