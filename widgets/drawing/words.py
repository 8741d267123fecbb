"""Tool calls in the words that a person would use: what was done, to what, and how it went."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bandstand.runtime.api.entries import GOAL_CHECK, arguments_of, patched_files
from bandstand.runtime.api.view import OWN_COMMAND, AgentView, Entry, State
from bandstand.runtime.base.text import count, one_line, plain_output


class Verb(NamedTuple):
    """What a tool does: before it starts, while it runs, and afterwards."""

    planned: str
    running: str
    done: str
    # The arguments that say what it acts on, in the order in which they are tried.
    about: Sequence[str] = ()


def _verb(forms: str, rest: str = "", *about: str) -> Verb:
    planned, running, done = (f"{form} {rest}".strip() for form in forms.split())
    return Verb(planned, running, done, about)


_READ, _RUN, _LIST = "Read Reading Read", "Run Running Ran", "List Listing Listed"
_SEARCH, _EDIT, _STOP = "Search Searching Searched", "Edit Editing Edited", "Stop Stopping Stopped"
_START, _UPDATE = "Start Starting Started", "Update Updating Updated"
_PATH = ("path", "file_path")
VERBS = {
    "read_file": _verb(_READ, "", *_PATH),
    "ls": _verb(_LIST, "", *_PATH),
    "find": _verb("Look Looking Looked", "for", "pattern"),
    "grep": _verb(_SEARCH, "for", "pattern"),
    "cd": _verb("Move Moving Moved", "to", *_PATH),
    "write_file": _verb("Write Writing Wrote", "", *_PATH),
    "edit_file": _verb(_EDIT, "", *_PATH),
    "apply_patch": _verb(_EDIT),
    "execute_command": _verb(_RUN, "", "command", "cmd"),
    OWN_COMMAND: Verb("You run", "You are running", "You ran", ["command"]),
    GOAL_CHECK: _verb("Check Checking Checked", "with", "command"),
    "propose_check": _verb("Propose Proposing Proposed", "the check", "command"),
    "report_blocked": _verb("Report Reporting Reported", "being blocked:", "reason"),
    "read_command_output": _verb("Check Checking Checked", "on command", "id"),
    "stop_command": _verb(_STOP, "command", "id"),
    "spawn_subagent": _verb(_START, "", "name", "task"),
    "map_subagents": _verb(_START, "subagents", "name", "task"),
    "wait_subagents": _verb("Wait Waiting Waited", "for subagents"),
    "list_subagents": _verb("Check Checking Checked", "on the team"),
    "steer_subagent": _verb("Steer Steering Steered", "", "agentId"),
    "diff_subagent": _verb(_READ, "the changes of", "agentId"),
    "merge_subagent": _verb("Merge Merging Merged", "", "agentId"),
    "post_to_blackboard": _verb("Tell Telling Told", "the team:", "text"),
    "read_blackboard": _verb(_READ, "the team's posts"),
    "retrieve_tool_result": _verb(_READ, "more of a long result"),
    "load_skill": _verb("Load Loading Loaded", "the skill", "name"),
    "manage_todos": _verb(_UPDATE, "the todos"),
    "ask_user_question": _verb("Ask Asking Asked", "", "question"),
    "web_fetch": _verb("Fetch Fetching Fetched", "", "url"),
    "web_search": _verb(_SEARCH, "the web for", "query"),
    "run_code": _verb(_RUN, "Python", "code"),
    "view_memory": _verb(_READ, "its memory"),
    "manage_memory": _verb(_UPDATE, "its memory", "text", "old"),
    "read_notes": _verb(_READ, "notes", "collection", "tag"),
    "write_note": _verb("Share Sharing Shared", "a note", "title"),
    "analyze_media": _verb("Examine Examining Examined", "", *_PATH),
    "generate_media": _verb("Make Making Made", "", "path", "prompt"),
}
_STEERING = {
    "message": _verb("Message Messaging Messaged", "", "agentId"),
    "pause": _verb("Pause Pausing Paused", "", "agentId"),
    "resume": _verb("Resume Resuming Resumed", "", "agentId"),
    "cancel": _verb(_STOP, "", "agentId"),
    "discard": _verb("Discard Discarding Discarded", "the changes of", "agentId"),
}
COMMANDS = ("execute_command", OWN_COMMAND, GOAL_CHECK)
_CHANGE_OF_FOLDER = re.compile(r"""cd +("[^"]+"|'[^']+'|[^\s;&|]+) *(?:&&|;) *(?=\S)""")
# Lines that Bandstand adds to a command's output, for the model.
_NOTES = ("[exit code", "[It ran in a", "[timed out", "[still running", "[interrupted]")
_VERDICT = re.compile(r"\b(pass(ed)?|fail(ed|ures?)?|errors?|warnings?|ok|success\w*|built|done|finished)\b", re.I)
_FAILURE = re.compile(r"\b[1-9]\d* (failed|failing|errors?)\b|^FAILED\b")


class Naming(NamedTuple):
    """What shortens a call's words: the folders that go without saying, and the agents that ids stand for."""

    folders: Sequence[str] = ()
    agents: Mapping[str, AgentView] = {}

    def within(self, agent: AgentView) -> "Naming":
        own = agent.facts.folder or (agent.spec.folder if agent.spec else "")
        return self._replace(folders=[own, *self.folders]) if own else self

    def short(self, text: str) -> str:
        """Text in which paths start from the project, or from `~`."""
        if "/" not in text:
            return text
        homes = [(folder, "") for folder in self.folders] + [(os.path.expanduser("~"), "~/")]
        for folder, start in homes:
            if len(folder) > 1 and folder in text:
                alone = rf"(?<![\w./~-]){re.escape(folder)}"
                text = re.sub(rf"{alone}/(?=[\w.*\[])", start, text)
                text = re.sub(rf"{alone}(?=/?($|[\s\"';]))", start[:-1] or ".", text)
        return text

    def command(self, command: str) -> str:
        """A command on one line, without a first step into the folder where it already is."""
        command = self.short(one_line(command, 600))
        step = _CHANGE_OF_FOLDER.match(command)
        return command[step.end() :] if step and step[1].strip("\"'") in (".", "./") else command


def verb_for(name: str, values: Mapping[str, Any]) -> Verb:
    if name == "steer_subagent":
        return _STEERING.get(str(values.get("action")), VERBS[name])
    return VERBS.get(name) or _verb("Use Using Used", tool_title(name), *values)


def tool_title(name: str) -> str:
    return name.removeprefix("mcp_").replace("_", " ")


def verb_and_subject(entry: Entry, naming: Naming) -> tuple[str, str]:
    values = arguments_of(entry)
    verb = verb_for(entry.name, values)
    if entry.status in ("running", "interrupted"):
        words = verb.running
    elif entry.status == "pending":
        words = verb.planned
    elif entry.status in ("denied", "skipped"):
        words = f"Did not {_lower(verb.planned)}"
    elif entry.status == "error" and entry.name not in (*COMMANDS, "run_code"):
        words = f"Could not {_lower(verb.planned)}"
    else:
        words = verb.done
    return words, _subject(entry.name, verb, values, naming)


def _subject(name: str, verb: Verb, values: Mapping[str, Any], naming: Naming) -> str:
    key = next((key for key in verb.about if values.get(key) and isinstance(values[key], str)), "")
    text = str(values[key]) if key else ""
    if name in COMMANDS:
        return naming.command(text)
    if name == "apply_patch":
        files = patched_files(values)
        return naming.short(", ".join(files)) if 0 < len(files) <= 3 else count(len(files), "file")
    if key == "agentId":
        child = naming.agents.get(text)
        message = values.get("message")
        return one_line((child.name if child else text) + (f": {message}" if message else ""))
    if key == "pattern":
        place = naming.short(one_line(str(values.get("path") or ".")))
        return f'"{one_line(text)}"' + ("" if place in (".", "./") else f" in {place}")
    text = naming.short(one_line(text, 600))
    return "this folder" if name == "ls" and text in ("", ".", "./") else text


def _lower(words: str) -> str:
    return words[:1].lower() + words[1:]


def printed_lines(entry: Entry) -> list[str]:
    """The end of a call's output, without the notes that are meant for the model."""
    lines = plain_output(entry.text[-8000:]).strip("\n").split("\n")
    return [line for line in lines if line.strip(" \t=-_─") and not line.startswith(_NOTES)]


def has_failed(entry: Entry) -> bool:
    """Also true of a command that ended well only because a later step, such as `|| true`, hid its failure."""
    if entry.status != "ok" or entry.name not in COMMANDS:
        return entry.status == "error"
    command = str(arguments_of(entry).get("command", ""))
    return bool(re.search(r"[|;]", command)) and any(_FAILURE.search(line) for line in printed_lines(entry)[-2:])


def result_of(entry: Entry) -> str:
    """How a call went, in a few words."""
    summary = entry.display.summary
    if entry.status == "background":
        return "running in the background"
    if entry.name == "merge_subagent":  # The row has said what was merged, and whose it was.
        summary = re.sub(r"^Merged (.+?) from \S+\.", r"\1.", summary).rstrip(".")
    if entry.status == "denied" and entry.decision:
        return entry.decision
    if entry.name in COMMANDS and entry.status == "error" and summary.startswith("exit "):
        verdicts = [line for line in printed_lines(entry)[-1:] if _FAILURE.search(line)]
        return one_line(verdicts[0].strip("=-─ \t")) if verdicts and summary.endswith("pipe") else summary
    if entry.name in COMMANDS and entry.status == "ok" and re.fullmatch(r"[\d,]+ lines?", summary):
        # A command's last line is often its verdict.
        lines = printed_lines(entry)
        if lines and (len(lines) == 1 or _VERDICT.search(lines[-1])):
            return one_line(lines[-1].strip("=-─ \t") or lines[-1])
    return one_line(summary or (entry.status if entry.status in ("denied", "skipped", "interrupted") else ""))


def doing(agent: AgentView, naming: Naming) -> str:
    """What an agent is at, to follow its name or its state."""
    if agent.state is State.WAITING:
        live = sum(not child.state.ended for child in agent.children)
        return f"waiting for {count(live, 'subagent') if live else 'subagents'}"
    naming = naming.within(agent)
    if agent.state is State.NEEDS_YOU:
        return naming.command(agent.activity)
    if agent.state is not State.RUNNING:
        return agent.activity
    name, _, rest = agent.activity.partition(" ")
    name = "execute_command" if name == "$" else name
    if name == "preparing" and rest:
        return (
            _lower(verb_for(rest, {}).running).removesuffix(" for").removesuffix(" to").removesuffix(" of").rstrip(":")
            + "…"
        )
    calls = [entry for entry in agent.open_calls.values() if entry.name == name and entry.status == "running"]
    if calls:
        return _lower(" ".join(verb_and_subject(calls[-1], naming))).strip()
    if name in VERBS or "_" in name:
        verb = verb_for(name, {})
        return f"{_lower(verb.running)} {naming.command(rest) if verb.about else ''}".strip()
    return agent.activity or "starting"
