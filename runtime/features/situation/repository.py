"""What git says of a repository. Asking runs no program that its settings name, and writes nothing in it."""

import os
from pathlib import Path

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import printable
from bandstand.runtime.workspace.confining.careful import ask_git, fields

MAX_STATUS_LINES = 10
RECENT_COMMITS = 3
MAX_LINE_CHARACTERS = 100
CLEAN = "clean"


def describe_repository(root: Path) -> dict[str, str]:
    """The branch, the short status and the latest commits, by topic. What git cannot tell is left out. This blocks."""
    if not os.path.lexists(root / ".git"):  # A repository above a private copy is none of the project's.
        return {"Git branch": "none; this is not a repository"}
    if (branch := ask_git(root, "branch", "--show-current")) is None:
        return {}
    found = {"Git branch": "".join(_lines(branch)) or "none; HEAD is detached"}
    if (changed := _status(root)) is not None:
        more = [f"… and {len(changed) - MAX_STATUS_LINES:,} more"] if len(changed) > MAX_STATUS_LINES else []
        found["Git status"] = _listed([*changed[:MAX_STATUS_LINES], *more]) or CLEAN
    # Showing a signature would run the program that `gpg.program` names.
    log = ask_git(root, "log", f"-{RECENT_COMMITS}", "--no-show-signature", "--no-color", "--format=%h %s", "--")
    return found | {"Recent commits": _listed(_lines(log or b"")) or "none"}


def _status(root: Path) -> list[str] | None:
    # To compare a file, git passes it through its filter, which is a program. So each filter is switched off by name.
    if (keys := ask_git(root, "config", "-z", "--list", "--name-only")) is None:
        return None
    filters = [key for key in fields(keys) if key.startswith("filter.")]
    if any("=" in key for key in filters):  # `-c` cannot name such a key.
        return None
    settings = ["core.quotePath=false", "core.hooksPath=/dev/null", *(f"{key}=" for key in filters)]
    options = [f"--work-tree={root}", *(word for setting in settings for word in ("-c", setting))]
    # A submodule has settings of its own, so git must not look inside one.
    output = ask_git(root, *options, "status", "--porcelain", "--no-renames", "-unormal", "--ignore-submodules=all")
    return None if output is None else _lines(output)


def _lines(output: bytes) -> list[str]:
    return [line for line in output.decode("utf-8", "replace").split("\n") if line]


def _listed(lines: list[str]) -> str:
    return "".join(f"\n  {_shortened(printable(redact(line)))}" for line in lines)


def _shortened(line: str) -> str:
    return line if len(line) <= MAX_LINE_CHARACTERS else f"{line[: MAX_LINE_CHARACTERS - 1]}…"


def paths_in(status: str) -> dict[str, str]:
    """The two letters for each path in the text of a status. A folder keeps its final slash."""
    lines = (line.removeprefix("  ") for line in status.split("\n")[1:])
    return {line[3:].strip('"'): line[:2] for line in lines if not line.startswith("…")}
