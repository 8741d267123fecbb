"""Listing a folder's files the way git sees them."""

import functools
import os
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bandstand.runtime.base.files import decode_document, read_start
from bandstand.runtime.base.home import repository_root

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_FILES = 500_000
_MAX_GITIGNORE_BYTES = 1 << 20
# `git ls-files -t` tags a file that is deleted with R, and one that a sparse checkout leaves out with S.
_ABSENT_TAGS = ("R", "S")
_UNTRACKED_TAG = "?"
_SUBMODULE_MODE = "160000"


class _IgnoreFile(NamedTuple):
    """The patterns of one `.gitignore`, and how to make a walked path relative to its folder."""

    spec: "GitIgnoreSpec"
    # For a file above the walk's top: the way down from its folder to the top.
    add_prefix: str = ""
    # For a file below the top: the way down from the top to its folder.
    remove_prefix: str = ""


def list_files(folder: Path, limit: int = MAX_FILES) -> list[str]:
    """Relative paths of the files that `.gitignore` leaves in. Links to folders are listed, not followed."""
    listed = _from_git(folder, limit) if repository_root(folder) else None
    return listed[:limit] if listed else list(islice(_walk(folder), limit))


def every_file(folder: Path, limit: int = MAX_FILES) -> list[str]:
    """As `list_files`, but ignored files too, the shallowest first."""
    found: list[str] = []
    pending = deque([""])
    while pending and len(found) < limit:
        prefix = pending.popleft()
        with suppress(OSError), os.scandir(folder / prefix) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    found.append(prefix + entry.name)
                elif entry.name != ".git":
                    pending.append(f"{prefix}{entry.name}/")
    return found[:limit]


def _from_git(folder: Path, limit: int) -> list[str] | None:
    # A repository's own settings can name programs to run, so those that this command would use are turned off.
    command = ["git", "-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit", "ls-files", "-z"]

    def paths(*flags: str) -> list[str]:
        done = subprocess.run([*command, *flags], cwd=folder, capture_output=True, check=True, timeout=60)
        return os.fsdecode(done.stdout).split("\0")[:-1]

    try:
        entries = paths("--stage", "--others", "--deleted", "--cached", "-t", "--exclude-standard")
    except (OSError, subprocess.SubprocessError):
        return None
    files: dict[str, None] = {}

    # The index may name a file in a folder that has since become a link, and so leads anywhere.
    @functools.cache
    def has_no_links(inner: str) -> bool:
        above, _, name = inner.rpartition("/")
        return not inner or (name != ".." and has_no_links(above) and not os.path.islink(f"{folder}/{inner}"))

    for entry in entries:
        # An entry is "? PATH" for an untracked file, and "TAG MODE HASH STAGE<tab>PATH" for any other.
        tag, _, rest = entry.partition(" ")
        is_tracked = tag != _UNTRACKED_TAG
        path = rest.partition("\t")[2] if is_tracked else rest
        if tag in _ABSENT_TAGS or not has_no_links(path.rpartition("/")[0]):
            files.pop(path, None)
        elif path.endswith("/") or (is_tracked and rest.startswith(_SUBMODULE_MODE)):
            if has_no_links(path.rstrip("/")) and (inner := folder / path).resolve() != folder.resolve():
                files.update((f"{path.rstrip('/')}/{each}", None) for each in _inner_files(inner, limit))
        else:
            files[path] = None
    return list(files)


def _inner_files(folder: Path, limit: int) -> list[str]:
    return list_files(folder, limit) if os.path.lexists(folder / ".git") else []


def _walk(top: Path) -> Iterator[str]:
    root = repository_root(top) or top
    above = [each for each in reversed(top.parents) if each.is_relative_to(root)]
    inherited = [
        _IgnoreFile(spec, add_prefix=f"{top.relative_to(each)}/") for each in above if (spec := _ignore_rules(each))
    ]
    # A folder that is itself ignored was asked for by name, so the patterns above it are set aside.
    pending = [("", [] if _ignored("", inherited) else inherited)]
    while pending:
        prefix, rules = pending.pop()
        if spec := _ignore_rules(top / prefix):
            rules = [*rules, _IgnoreFile(spec, remove_prefix=prefix)]
        try:
            entries = sorted(os.scandir(top / prefix), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            path = prefix + entry.name + ("/" if entry.is_dir(follow_symlinks=False) else "")
            if entry.name == ".git" or _ignored(path, rules):
                continue
            if path.endswith("/"):
                pending.append((path, rules))
            else:
                yield path


def _ignored(path: str, rules: list[_IgnoreFile]) -> bool:
    for file in reversed(rules):
        relative = file.add_prefix + path.removeprefix(file.remove_prefix)
        if (verdict := file.spec.check_file(relative).include) is not None:
            return verdict
    return False


def _ignore_rules(folder: Path) -> "GitIgnoreSpec | None":
    from pathspec import GitIgnoreSpec

    try:
        text = decode_document(read_start(folder / ".gitignore", _MAX_GITIGNORE_BYTES))
        return GitIgnoreSpec.from_lines(text.splitlines())
    except (OSError, ValueError):
        return None
