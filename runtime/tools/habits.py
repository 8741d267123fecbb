"""What models have learnt from the tools of other programs, and what it means here.

None of this is in a schema, where it would be paid for in every request.
"""

import re
import shlex
import sys
from collections.abc import Callable, Mapping
from typing import Any

Arguments = dict[str, Any]

# For each parameter, the other names that it goes by. All are in lower case, without separators.
OTHER_NAMES = {
    name: frozenset(others.split())
    for name, others in {
        "path": "filepath filename file absolutepath targetfile dir directory dirpath folder targetdirectory",
        "old": "oldstring oldstr oldtext",
        "new": "newstring newstr newtext",
        "content": "contents text filetext",
        "patch": "input patchtext diff",
        "offset": "startline",
        "pattern": "regex query globpattern",
        "glob": "include includepattern filepattern",
        "ignorecase": "i caseinsensitive",
        "literal": "fixedstrings",
        "context": "contextlines",
        "command": "cmd",
        "background": "runinbackground isbackground",
        "timeout": "timeoutseconds",
        "id": "bashid shellid jobid commandid resultid",
        "text": "content title step task message description",
        "todos": "plan items tasks",
        "task": "prompt",
        "persona": "subagenttype agenttype role",
        "agentid": "id agent",
        "agentids": "agentid ids id agents",
        "choices": "options",
        "url": "uri link",
        "name": "skill",
        "body": "content text description",
    }.items()
}
# For each built-in tool, the names of other programs' tools that do the same. They are spelled as above.
OTHER_TOOLS = {
    name: frozenset(others.split())
    for name, others in {
        "read_file": "read viewfile",
        "ls": "list listdir listdirectory",
        "find": "glob",
        "grep": "grepsearch",
        "write_file": "write",
        "edit_file": "edit multiedit strreplace",
        "execute_command": "bash shell shellcommand execcommand runcommand runshellcommand runterminalcmd",
        "read_command_output": "bashoutput",
        "stop_command": "killshell killbash",
        "manage_todos": "todowrite updateplan",
        "load_skill": "skill",
    }.items()
}
# These do a like job in another way: `Task` waits for its answer, for one. The model is shown the call to make.
SIMILAR_TOOLS = {
    "task": "spawn_subagent",
    "agent": "spawn_subagent",
    "question": "ask_user_question",
    "strreplaceeditor": "edit_file",
    "strreplacebasededittool": "edit_file",
    "applypatch": "edit_file",
}
# Values of a choice, by the other words for them.
OTHER_VALUES = {"completed": "done", "complete": "done", "todo": "pending", "notstarted": "pending", "stop": "cancel"}
# Arguments that only explain a call.
REMARKS = frozenset({"description", "explanation", "justification", "reason"})
# An empty `new` deletes text, and an empty `tools` makes a subagent that can only think.
EMPTY_IS_A_VALUE: dict[str, object] = {"new": "", "tools": []}

_FILE_TYPES = {
    "python": "py",
    "rust": "rs",
    "ruby": "rb",
    "markdown": "md",
    "js": "{js,jsx,mjs,cjs,vue}",
    "ts": "{ts,tsx,mts,cts}",
    "c": "{c,h}",
    "cpp": "{cpp,cc,cxx,hpp,hh,h}",
    "yaml": "{yaml,yml}",
    **{name: name for name in ("py", "go", "java", "json", "toml", "md", "html", "css", "php", "swift", "sql", "sh")},
}


def translated(tool: str, arguments: Arguments) -> Arguments:
    """A built-in tool's arguments, with those that need more than a new name put in its own terms."""
    arguments = dict(arguments)
    if translate := _TRANSLATIONS.get(tool):
        translate(arguments)
    return arguments


def from_other_tool(name: str, arguments: Mapping[str, Any]) -> Arguments:
    """The arguments of a call to another program's tool, where one of them has our name but another meaning."""
    arguments = dict(arguments)
    timeout = arguments.get("timeout")
    # Those programs count milliseconds. A small number is from a model that went by our schema.
    if name == "execute_command" and isinstance(timeout, int | float) and timeout >= 1000:
        _rename(arguments, {"timeout": "timeout_ms"})
    return arguments


def _rename(arguments: Arguments, names: dict[str, str]) -> None:
    for other, name in names.items():
        if other in arguments and name not in arguments:
            arguments[name] = arguments.pop(other)


def _grep(arguments: Arguments) -> None:
    _rename(arguments, {"-A": "after", "-B": "before", "-C": "context", "-F": "literal", "-l": "files_only"})
    _rename(arguments, {"head_limit": "limit", "max_results": "limit"})
    arguments.pop("-n", None)  # Lines always have their numbers.
    if arguments.get("multiline") is False:
        del arguments["multiline"]
    if isinstance(arguments.get("case_sensitive"), bool) and "ignore_case" not in arguments:
        arguments["ignore_case"] = not arguments.pop("case_sensitive")
    modes = {"content": {}, "files_with_matches": {"files_only": True}, "count": {"counts": True}}
    if str(arguments.get("output_mode")) in modes:
        arguments.update(modes[arguments.pop("output_mode")])
    if str(arguments.get("type")) in _FILE_TYPES and "glob" not in arguments:
        arguments["glob"] = f"*.{_FILE_TYPES[arguments.pop('type')]}"


def _find(arguments: Arguments) -> None:
    _rename(arguments, {"glob": "pattern", "name": "pattern"})


def _read_file(arguments: Arguments) -> None:
    match arguments.get("view_range"):
        case [int(start), int(end)] if not arguments.keys() & {"offset", "limit", "end_line"}:
            del arguments["view_range"]
            arguments |= {"offset": start} if end == -1 else {"offset": start, "end_line": end}
    first, last = arguments.get("offset", 1), arguments.get("end_line")
    if isinstance(first, int) and isinstance(last, int) and last >= max(first, 1) and "limit" not in arguments:
        arguments["limit"] = arguments.pop("end_line") - max(first, 1) + 1


def _execute_command(arguments: Arguments) -> None:
    match arguments.get("command"):
        case ["bash" | "sh" | "/bin/bash" | "/bin/sh", "-c" | "-lc", str(script)]:
            arguments["command"] = script
        case [str(), *_] as words if all(isinstance(word, str) for word in words) and _is_one_command(words):
            arguments["command"] = shlex.join(words)
    milliseconds = arguments.get("timeout_ms")
    if isinstance(milliseconds, int | float) and 0 < milliseconds < sys.maxsize and "timeout" not in arguments:
        arguments["timeout"] = arguments.pop("timeout_ms") / 1000
    _rename(arguments, {"cwd": "workdir", "working_directory": "workdir"})
    command, folder = arguments.get("command"), arguments.get("workdir")
    if isinstance(command, str) and command.strip() and isinstance(folder, str) and not folder.startswith(("-", "~")):
        del arguments["workdir"]
        if folder != ".":
            # No part of the command may run in the wrong folder if `cd` fails.
            is_one_chain = not any(
                sign in command.replace("&&", "").replace(">&", "") for sign in (";", "\n", "&", "||")
            )
            arguments["command"] = f"cd {shlex.quote(folder)} && " + (command if is_one_chain else f"{{\n{command}\n}}")


def _is_one_command(words: list[str]) -> bool:
    """Whether a list is one program's words. With spaces in it, only a flag shows that it is no list of commands."""
    quoted = [word for word in words if shlex.quote(word) != word]
    has_operator = any(re.fullmatch(r"\d?[|&;<>]+\S*", word) for word in quoted)
    has_flag = any(word.startswith("-") for word in words)
    return not quoted or (has_flag and not has_operator and words[0] not in quoted)


def _spawn_subagent(arguments: Arguments) -> None:
    if arguments.get("run_in_background") is True:  # It always does.
        del arguments["run_in_background"]
    if arguments.get("isolation") in ("none", "shared", False):
        del arguments["isolation"]


def _steer_subagent(arguments: Arguments) -> None:
    if arguments.get("message") and not arguments.get("action"):
        arguments["action"] = "message"


_TRANSLATIONS: dict[str, Callable[[Arguments], None]] = {
    "grep": _grep,
    "find": _find,
    "read_file": _read_file,
    "execute_command": _execute_command,
    "spawn_subagent": _spawn_subagent,
    "map_subagents": _spawn_subagent,
    "steer_subagent": _steer_subagent,
}
