"""The linked worktrees that commands make."""

import os
from collections.abc import Collection
from pathlib import Path

from bandstand.runtime.base.home import short_path
from bandstand.runtime.workspace.confining.careful import read_line, remove
from bandstand.runtime.workspace.confining.git_folders import checkout_of_worktree


class MadeWorktrees:
    """No mount holds these in place, so commands can remove them again. Each goes by its folder within git's."""

    def __init__(self, workspace: Path, temp: Path) -> None:
        self._workspace, self._temp = workspace, temp
        self.folders: set[Path] = set()

    def update(self, present: Collection[Path], new: Collection[Path]) -> list[str]:
        """Take in those that are `new` since the running commands began. Returns reports."""
        reports = []
        self.folders &= set(present)
        for folder in new:
            if folder.parent.name != "worktrees" or not read_line(folder / "gitdir"):
                continue
            checkout = checkout_of_worktree(folder)
            if checkout.is_relative_to(self._workspace) or self._is_in_temp(checkout):
                self.folders.add(folder)
            elif not os.path.lexists(checkout) and not os.path.lexists(folder / "locked"):
                head = read_line(folder / "HEAD").replace("ref: refs/heads/", "branch ")
                remove(folder)
                reports.append(
                    f"The worktree {short_path(checkout)} was outside the workspace, where the sandbox cannot write. "
                    f"Its files are gone from there, and its entry is removed; what was committed in it is at "
                    f"{head[:200]}. Make worktrees inside the workspace, or in /tmp."
                )
        # Settings may be the user's, and only a mount can tell theirs from a command's.
        self.folders = {folder for folder in self.folders if not os.path.lexists(folder / "config.worktree")}
        return reports

    def close(self) -> None:
        """Those in the sandbox's `/tmp` go with it."""
        for folder in self.folders:
            checkout = checkout_of_worktree(folder)
            if os.path.realpath(folder) == str(folder) and self._is_in_temp(checkout) and not checkout.exists():
                remove(folder)

    def _is_in_temp(self, checkout: Path) -> bool:
        return checkout.is_relative_to("/tmp") and os.path.isfile(self._temp / checkout.relative_to("/tmp") / ".git")
