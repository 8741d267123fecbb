"""The places to which a repository's settings send git for its hooks, or for more settings."""

import functools
import os
import re
from pathlib import Path

from bandstand.runtime.workspace.confining.careful import ask_git, fields, read_plain
from bandstand.runtime.workspace.confining.git_folders import common_folder_of, git_folder_of
from bandstand.runtime.workspace.confining.git_settings import user_files

_INCLUDE = re.compile(r"include\.path|includeif\..*\.path")
# Links can make a file include itself under ever longer names.
_MAX_INCLUDES = 100


def named_controls(checkout: Path) -> tuple[list[Path], list[Path]]:
    """The folders of hooks, and the included files, even if missing or under a condition that does not hold yet."""
    folder = git_folder_of(checkout)
    hooks: list[Path] = []
    included: list[Path] = []
    pending = [*user_files(), common_folder_of(folder) / "config", folder / "config.worktree"]
    for file in pending:
        for key, value in _paths_in(read_plain(os.path.realpath(file)) or b""):
            is_hooks = key == "core.hookspath"
            path = Path(os.path.normpath((checkout if is_hooks else file.parent) / os.path.expanduser(value)))
            if is_hooks:
                hooks.append(path)
            elif path not in included and len(included) < _MAX_INCLUDES:
                included.append(path)
                pending.append(path)
    return hooks, included


@functools.lru_cache(256)
def _paths_in(settings: bytes) -> list[tuple[str, str]]:
    if not re.search(rb"hookspath|include", settings, re.IGNORECASE):
        return []
    listed = ask_git(Path("/"), "config", "--file", "-", "--no-includes", "-z", "--list", given=settings)
    entries = (entry.partition("\n") for entry in fields(listed))
    return [(key, value) for key, _, value in entries if value and (key == "core.hookspath" or _INCLUDE.fullmatch(key))]
