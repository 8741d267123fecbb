"""Listing a folder's files the way git sees them."""

import functools
import os
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from bandstand.runtime.base.files import decode_document, read_start
from bandstand.runtime.base.home import repository_root

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_FILES = 500_000


def list_files(folder: Path, limit: int = MAX_FILES) -> list[str]:
    """Relative paths of the files that `.gitignore` leaves in. Links to folders are listed, not followed."""
    listed = _from_git(folder, limit) if repository_root(folder) else None
    return list(islice(_walk(folder), limit)) if not listed else listed[:limit]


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
    def plain(inner: str) -> bool:
        above, _, name = inner.rpartition("/")
        return not inner or (name != ".." and plain(above) and not os.path.islink(f"{folder}/{inner}"))

    for entry in entries:
        tag, path = entry[0], entry[2:] if entry[0] == "?" else entry.partition("\t")[2]
        if tag in "RS" or not plain(path.rpartition("/")[0]):
            files.pop(path, None)
        elif path.endswith("/") or (tag != "?" and entry.startswith("160000", 2)):
            if plain(path.rstrip("/")) and (inner := folder / path).resolve() != folder.resolve():
                files.update((f"{path.rstrip('/')}/{each}", None) for each in _inner_files(inner, limit))
        else:
            files[path] = None
    return list(files)


def _inner_files(folder: Path, limit: int) -> list[str]:
    return list_files(folder, limit) if os.path.lexists(folder / ".git") else []


def _walk(top: Path) -> Iterator[str]:
    root = repository_root(top) or top
    above = [each for each in reversed(top.parents) if each.is_relative_to(root)]
    inherited = [(f"{top.relative_to(each)}/", 0, spec) for each in above if (spec := _ignore_rules(each))]
    pending = [("", [] if _ignored("", inherited) else inherited)]
    while pending:
        prefix, rules = pending.pop()
        if spec := _ignore_rules(top / prefix):
            rules = [*rules, ("", len(prefix), spec)]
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


def _ignored(path: str, rules: "list[tuple[str, int, GitIgnoreSpec]]") -> bool:
    for lead, skip, spec in reversed(rules):
        if (verdict := spec.check_file(lead + path[skip:]).include) is not None:
            return verdict
    return False


def _ignore_rules(folder: Path) -> "GitIgnoreSpec | None":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(decode_document(read_start(folder / ".gitignore", 1 << 20)).splitlines())
    except (OSError, ValueError):
        return None
