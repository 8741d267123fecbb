"""Work that lies in private copies and has not been merged."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from bandstand.runtime.api.state import CopyRecord, is_unmerged
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.base.home import short_path, workspace_of
from bandstand.runtime.base.text import count, one_line

NAMES_SHOWN = 8


def unmerged_work(view: ConversationView) -> list[dict[str, Any]]:
    """Each agent whose copy holds changes, with the number of changed files, as `run --json` gives them."""
    return [
        {"agentId": agent.id, "name": agent.name or agent.id, "files": copy["files"]}
        for agent in view.agents.values()
        if (copy := agent.facts.copy) and is_unmerged(copy)
    ]


def unmerged_warning(view: ConversationView) -> str:
    """A line that names that work, and says how to get to it; empty if there is none."""
    if not (work := unmerged_work(view)):
        return ""
    names = ", ".join(f"{each['name']} ({count(each['files'], 'file')})" for each in work[:NAMES_SHOWN])
    if len(work) > NAMES_SHOWN:
        names += f" and {len(work) - NAMES_SHOWN} more"
    copy = view.agents[work[0]["agentId"]].facts.copy
    assert copy
    resume = resume_command(view, Path(copy["project"]))
    return f"Not merged yet: {names}. To review it, run `{resume}`, and then /diff."


def not_merged(copy: CopyRecord) -> str:
    """Sentences on the ignored things that a merge of this copy leaves out; empty if there are none."""
    if not (left := copy.get("left_out")):
        return ""
    sentences = []
    if left["files"]:
        names = one_line(", ".join(left["names"][:NAMES_SHOWN]), 300)
        if left["files"] > NAMES_SHOWN:
            names += f" and {left['files'] - NAMES_SHOWN:,} more"
        sentences.append(f"Ignored by git, so not merged: {names} (kept in {short_path(Path(left['kept_in']))}).")
    if left["installed"]:
        sentences.append(f"What it installed or built in {one_line(', '.join(left['installed']), 300)} is not merged.")
    return " ".join(sentences)


def resume_command(view: ConversationView, folder: Path) -> str:
    """What opens the conversation again in that folder's project, from the shell in which Bandstand was started."""
    command = f"bandstand --conversation {shlex.quote(view.status.conversation)}"
    with suppress(OSError):  # The current folder may have been deleted.
        if workspace_of(Path.cwd()) == workspace_of(folder):
            return command
    return f"cd {shlex.quote(str(folder))} && {command}"
