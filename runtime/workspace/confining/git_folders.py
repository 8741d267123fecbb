"""Where the repositories of a workspace keep their history, hooks and settings."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from bandstand.runtime.workspace.confining.careful import names_in, read_line
from bandstand.runtime.workspace.confining.history import KEEP_FOLDER


@dataclass
class GitFolders:
    """Git's own folders: each `.git`, and those of linked worktrees and submodules. All are real paths."""

    # Commands may commit to these. A folder comes before those inside it.
    writable: list[Path] = field(default_factory=list)
    # Commands may only read these, which belong to checkouts that are not in the workspace.
    foreign: list[Path] = field(default_factory=list)


def find_git_folders(workspace: Path, checkouts: list[Path]) -> GitFolders:
    outside = _outside_folders(workspace)
    reachable = [workspace, *outside]
    pending = [*outside, *map(git_folder_of, checkouts)]
    writable: set[Path] = set()
    # Go looks upwards for a `.git` folder, and fails if a submodule's outer one is there but is no repository.
    foreign = {above for folder in outside[:1] for above in folder.parents if above.name == ".git"}
    while pending:
        folder = pending.pop()
        if folder in writable or not any(map(folder.is_relative_to, reachable)) or not _is_git_folder(folder):
            continue
        writable.add(folder)
        pending.append(common_folder_of(folder))
        if folder.is_relative_to(workspace) or folder.is_relative_to(outside[-1]):
            pending += _submodule_folders(folder / "modules")
        elif names_in(folder / "modules"):
            foreign.add(folder / "modules")
        for name in names_in(folder / "worktrees"):
            inner = folder / "worktrees" / name
            if checkout_of_worktree(inner).is_relative_to(workspace):
                pending.append(_real(inner))
            elif not inner.is_symlink():
                foreign.add(inner)
    return GitFolders(sorted(writable), sorted(foreign - writable))


def git_folder_of(checkout: Path) -> Path:
    entry = _real(checkout / ".git")
    if os.path.isdir(entry):
        return entry
    return _real(checkout / read_line(entry).removeprefix("gitdir:").strip())


def common_folder_of(folder: Path) -> Path:
    """A linked worktree keeps only its HEAD and index itself, and shares the rest."""
    return _real(folder / read_line(folder / "commondir"))


def _outside_folders(workspace: Path) -> list[Path]:
    """The shared folder, then its own, of a workspace that is a linked worktree or a submodule.

    A command can write a `.git` file that names any repository, so the repository must name the workspace in return.
    """
    folder = git_folder_of(workspace)
    if folder.is_relative_to(workspace):
        return []
    setting = re.search(r'^\s*worktree\s*=\s*"?(.+?)"?$', read_line(folder / "config"), re.MULTILINE)
    checkout = _real(folder / setting[1]) if setting else checkout_of_worktree(folder)
    return [common_folder_of(folder), folder] if checkout == workspace else []


def checkout_of_worktree(folder: Path) -> Path:
    pointer = read_line(folder / "gitdir")
    return _real((folder / pointer).parent) if pointer else Path("/")


def _submodule_folders(folder: Path) -> list[Path]:
    """A submodule's name may hold slashes, so its folder can be at any depth."""
    found = []
    for name in names_in(folder):
        inner = folder / name
        found += [_real(inner)] if _is_git_folder(inner) else _submodule_folders(inner)
    return found


def _is_git_folder(folder: Path) -> bool:
    if folder.name == ".git":
        return os.path.isdir(folder)
    has_store = os.path.lexists(folder / "objects") or os.path.lexists(folder / "commondir")
    return os.path.lexists(folder / KEEP_FOLDER) or (has_store and os.path.lexists(folder / "HEAD"))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(str(path).replace("\0", "")))
