"""Other programs' names for tools, and lists of names as people write them."""

import re
from pathlib import Path

from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import ConfigError

EDITING = ("write_file", "edit_file", "apply_patch")
_SHELL = ("Shell",)
_DELEGATION = ("Delegation",)
# Claude Code's names and opencode's, in lower case.
_OURS = {
    "read": ("read_file", "ls"),
    "notebookread": ("read_file",),
    "ls": ("ls",),
    "list": ("ls",),
    "glob": ("find", "ls"),
    "grep": ("grep",),
    "write": ("write_file", "apply_patch"),
    "edit": ("edit_file", "apply_patch"),
    "multiedit": ("edit_file", "apply_patch"),
    "patch": ("apply_patch",),
    "bash": _SHELL,
    "shell": _SHELL,
    "bashoutput": ("read_command_output",),
    "killshell": ("stop_command",),
    "killbash": ("stop_command",),
    "webfetch": ("web_fetch",),
    "websearch": ("web_search",),
    "todowrite": ("manage_todos",),
    "task": _DELEGATION,
    "agent": _DELEGATION,
    "subagent": _DELEGATION,
    "skill": ("load_skill",),
    "askuserquestion": ("ask_user_question",),
    "question": ("ask_user_question",),
}
JAZZ_CATEGORIES = {
    "file_management": ("Files",),
    "shell_commands": _SHELL,
    "job_queue": ("read_command_output", "stop_command"),
    "search": ("web_search",),
    "web_fetch": ("web_fetch",),
    "http": ("web_fetch",),
    "skills": ("load_skill",),
    "todo": ("manage_todos",),
    "context": ("retrieve_tool_result",),
    "subagent": _DELEGATION,
    "user_interaction": ("ask_user_question",),
}
# A name, with any brackets after it, which may hold commas and spaces: `Bash(git diff:*)`.
_ENTRY = re.compile(r"[^\s,()]+(?:\((?:[^()]|\([^()]*\))*\))?")


def our_names(name: str) -> tuple[str, ...]:
    """The tools, groups or patterns that a name stands for. One that is not known stays as it is."""
    if name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        return (re.sub(r"[^\w*-]", "_", f"mcp_{server}_{tool or '*'}"),)
    return _OURS.get(name.lower(), (name,))


def denied_names(name: str) -> tuple[str, ...]:
    """`ls` comes with Read and with Glob, so denying one of them does not take it away."""
    names = our_names(name)
    return tuple(each for each in names if each != "ls") or names


def split_scope(entry: str) -> tuple[str, str]:
    """`Bash(npm test:*)` as `Bash` and `npm test *`. A scope that covers everything is empty."""
    name, _, scope = entry.partition("(")
    scope = re.sub(r":\*$", " *", scope.removesuffix(")")).strip()
    return name.strip(), "" if scope in ("*", "**") else scope


def listed_names(value: object, key: str, path: Path) -> tuple[str, ...] | None:
    """A list, or one line with commas or spaces between the names. None if the field is left out or blank."""
    if value is None or value == "":
        return None
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in items):
        raise ConfigError(f"{short_path(path)}: `{key}` must be a list of names, such as [read_file, grep].")
    return tuple(name for each in items for name in _ENTRY.findall(str(each)))
