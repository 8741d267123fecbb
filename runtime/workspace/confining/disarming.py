"""Taking out of a repository whatever a command has put there for git to run later."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from bandstand.runtime.workspace.confining.careful import ask_git, fields, names_in, open_up, read_plain, write_plain
from bandstand.runtime.workspace.confining.git_folders import common_folder_of
from bandstand.runtime.workspace.confining.git_settings import settings_text

# The entries of git's folder that decide what git runs.
CONTROLS = ("hooks", "config", "config.worktree", "commondir")
SET_ASIDE = ".from-sandbox"
_HARMLESS_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode|autocrlf"
    r"|eol|sparsecheckout(cone)?)|extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)"
    r"|(user|author|committer)\.(name|email)|init\.defaultbranch|(commit|tag)\.gpgsign|pull\.(rebase|ff)|gc\.auto"
    r"|index\.sparse|lfs\.repositoryformatversion"
    r"|branch\..+\.(remote|merge|rebase)|remote\..+\.(url|pushurl|fetch|tagopt|mirror)|submodule\.(.+\.)?(url|active)"
)


def disarm(folder: Path, guarded: Collection[str], workspace: Path) -> list[Path]:
    """Deal with the controls that a command could write, since they were not `guarded`. Returns those set aside."""
    found: list[Path] = []
    open_up(folder)
    for name in CONTROLS:
        path = folder / name
        if name in guarded or not os.path.lexists(path):
            continue
        if path.is_symlink():
            found.append(set_aside(path))
        elif name == "hooks":
            open_up(path)
            # Git runs a hook by its exact name, and none has a dot.
            found += [set_aside(path / hook) for hook in names_in(path) if "." not in hook]
        elif name == "commondir":
            if folder.parent.name != "worktrees" or common_folder_of(folder) != folder.parent.parent:
                found.append(set_aside(path))
        elif (harmless := _harmless_part(path, workspace)) is not None:
            found.append(set_aside(path))
            write_plain(folder, name, harmless)
    return found


def set_aside(path: Path) -> Path:
    """Nothing is deleted, since the user may have made it while the command ran."""
    target = path.with_name(path.name + SET_ASIDE)
    if os.path.lexists(target):
        target = path.with_name(f"{path.name}.{os.urandom(3).hex()}{SET_ASIDE}")
    open_up(path.parent)
    path.rename(target)
    return path


def _harmless_part(path: Path, workspace: Path) -> bytes | None:
    """A settings file without the entries that might name a program, or None if it has no such entries."""
    if read_plain(path) is None:
        return b""
    listed = ask_git(Path("/"), "config", "--file", str(path), "--no-includes", "-z", "--list")

    def is_harmless(entry: str) -> bool:
        key, _, value = entry.partition("\n")
        if key == "core.worktree":
            return Path(os.path.realpath(path.parent / value)).is_relative_to(workspace)
        return bool(_HARMLESS_SETTING.fullmatch(key))

    harmless = list(filter(is_harmless, fields(listed)))
    return None if listed is not None and harmless == fields(listed) else settings_text(harmless)
