"""Keeping commands from destroying history, and from changing what git or an agent would run later."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from bandstand.runtime.base.home import short_path
from bandstand.runtime.workspace.confining.careful import read_plain
from bandstand.runtime.workspace.confining.disarming import CONTROLS, SET_ASIDE, disarm, set_aside
from bandstand.runtime.workspace.confining.git_folders import GitFolders, find_git_folders, git_folder_of
from bandstand.runtime.workspace.confining.grants import Grants, ReadOnly
from bandstand.runtime.workspace.confining.history import History
from bandstand.runtime.workspace.confining.named_controls import named_controls
from bandstand.runtime.workspace.confining.worktrees import MadeWorktrees

# The file, in each sandbox's own folder, that has the covers of its running commands.
RECORD = "running.json"


class Errand(NamedTuple):
    """What a command seems to be for. It decides whether a write fails at once or is taken back, never if it stays."""

    runs_git: bool = False
    background: bool = False

    @classmethod
    def of(cls, command: str, *, background: bool) -> Self:
        return cls(bool(re.search(r"(?<![\w.-])git\s", command)), background)


@dataclass
class Cover:
    """What the mounts of one command guard. Whatever else it could write is checked afterwards."""

    # The read-only controls of each of git's folders. A folder goes by its inode, since its parent can be renamed.
    controls: dict[str, list[str]] = field(default_factory=dict)
    # No mount can hold a link in place, so these are put back.
    links: dict[str, str] = field(default_factory=dict)
    # The inode of each read-only path among those that can grant something.
    grants: dict[str, int] = field(default_factory=dict)
    # It is a server or the like, so a branch that goes meanwhile is the user's doing.
    is_bystander: bool = False


class Guard:
    """Gives the mounts that protect a workspace's repositories and granting files, and mends what mounts cannot."""

    def __init__(self, workspace: Path, project: Path, own_folder: Path, temp: Path) -> None:
        """Commands see the workspace at `project`. The folders of its other sandboxes are beside `own_folder`."""
        self._workspace, self._own_folder = workspace, own_folder
        self.grants = Grants(workspace, own_folder.parent, self._running_anywhere)
        self._made = MadeWorktrees(project, temp)
        self._checkouts: list[Path] = []
        self._histories: dict[Path, History] = {}
        # The folders whose history could not be kept, and which commands therefore may not write.
        self._unkept: set[Path] = set()
        # Those whose folder has been moved or removed.
        self._departed: list[History] = []
        self.folders = GitFolders()

    def inspect(self, checkouts: list[Path], covers: Iterable[Cover]) -> list[str]:
        """Put right what the commands with these covers have done, and keep the present state. Returns reports."""
        covers = list(covers)
        planted = [path for cover in covers for path in _put_links_back(cover)]
        self._checkouts = checkouts
        self.folders = find_git_folders(self._workspace, checkouts)
        reports = self._update_worktrees(covers)
        for folder in (*self.folders.writable, *self.folders.foreign) if covers else ():
            try:
                identity = _identity(folder)
                guarded = [name for name in CONTROLS if all(name in each.controls.get(identity, ()) for each in covers)]
                planted += disarm(folder, guarded, self._workspace)
            except OSError as error:
                reports.append(f"{self._show(folder)} could not be checked for new hooks: {error.strerror}.")
        if planted:
            reports.append(
                f"What git or an agent would run later cannot be set from the sandbox, so these now end in "
                f"{SET_ASIDE}: {', '.join(map(self._show, planted))}."
            )
        reports += self._update_histories(tell_of_dropped=not all(each.is_bystander for each in covers))
        try:
            return [*reports, *self.grants.inspect()]
        except OSError as error:
            if not covers:  # No command may start without a state to compare with.
                raise
            return [*reports, f"The files that can grant rights could not be checked: {error.strerror}."]

    def mounts(self, errand: Errand) -> tuple[list[str], Cover]:
        """Bubblewrap's words for the state that `inspect` last found."""
        cover = Cover(is_bystander=errand.background and not errand.runs_git)
        # Git must be free to check these files out. For other commands, a mount lets the user's own edits stand.
        if errand.background or not errand.runs_git:
            cover.grants = self.grants.read_only()
        writable: list[Path] = []
        read_only = [folder for folder in (*self.folders.foreign, *self._unkept) if folder not in self._made.folders]
        for folder in read_only:
            cover.controls[_identity(folder)] = list(CONTROLS)
        pointers = [each / ".git" for each in self._checkouts if git_folder_of(each) not in self._made.folders]
        entries = [*map(Path, cover.grants), *(path for path in pointers if not path.is_dir())]
        cover.links = {str(path): os.readlink(path) for path in pointers if path.is_symlink()}
        for folder in self.folders.writable:
            if folder in self._unkept or folder in self._made.folders:
                continue
            if not os.path.lexists(folder / "commondir") and not os.path.lexists(folder / "hooks"):
                (folder / "hooks").mkdir(exist_ok=True)
            present = [name for name in CONTROLS if os.path.lexists(folder / name)]
            cover.controls[_identity(folder)] = present
            # A mount point cannot be moved aside or removed.
            inner = [folder / name for name in ("worktrees", "modules")]
            writable += [folder, *(path for path in inner if path.is_dir() and not path.is_symlink())]
            entries += [self._histories[folder].keep, folder / "gitdir", *(folder / name for name in present)]
        named = self._named_controls(writable)
        # A folder on the way to one could be moved aside, with the mount in it.
        on_the_way = [above for path in named for above in path.parents if any(map(above.is_relative_to, writable))]
        entries += [*named, *filter(Path.is_symlink, on_the_way)]
        reachable = [self._workspace, *self.folders.writable]
        for path in entries:
            if path.is_symlink():
                cover.links[str(path)] = os.readlink(path)
            if os.path.exists(path) and any(map((real := path.resolve()).is_relative_to, reachable)):
                read_only.append(real)
        for above in on_the_way:
            if above.is_dir() and above.resolve() == above and not any(map(above.is_relative_to, read_only)):
                writable.append(above)
        modes = dict.fromkeys(writable, "--bind") | dict.fromkeys(read_only, "--ro-bind")
        return [word for path in sorted(modes) for word in (modes[path], str(path), str(path))], cover

    def rest(self) -> None:
        """No command runs any longer."""
        for history in (*self._histories.values(), *self._departed):
            history.release()
        self.grants.rest()

    def close(self) -> None:
        if self._own_folder.is_dir():
            self.rest()
        for history in (*self._histories.values(), *self._departed):
            with suppress(OSError):
                history.discard()
        with suppress(OSError):
            self._made.close()
        with suppress(OSError):
            self.grants.discard(self._own_folder.name)

    def _named_controls(self, folders: list[Path]) -> list[Path]:
        """Those within these folders of git's. A missing one is made, empty, since a mount needs something to hold."""
        found = []
        for checkout in self._checkouts:
            hooks, included = named_controls(checkout)
            for path in (*hooks, *included):
                real = Path(os.path.realpath(path))
                found += [each for each in (path, real) if any(map(each.is_relative_to, folders))]
                if real in found and not os.path.lexists(real):
                    with suppress(OSError):
                        (real if path in hooks else real.parent).mkdir(parents=True, exist_ok=True)
                        real.touch()
        return found

    def _running_anywhere(self) -> list[ReadOnly]:
        running = []
        for path in self._own_folder.parent.glob(f"*/{RECORD}"):
            with suppress(ValueError):
                record = json.loads(read_plain(path) or b"")
                if record["workspace"] == str(self._workspace):
                    running += [cover.get("grants", {}) for cover in record["covers"]]
        return running

    def _update_worktrees(self, covers: list[Cover]) -> list[str]:
        present = [*self.folders.writable, *self.folders.foreign]
        known = {identity for cover in covers for identity in cover.controls}
        reports = []
        with suppress(OSError):
            new = [folder for folder in present if covers and _identity(folder) not in known]
            reports = self._made.update(present, [each for each in new if each != git_folder_of(self._workspace)])
        self.folders.foreign = list(filter(os.path.isdir, self.folders.foreign))
        return reports

    def _update_histories(self, *, tell_of_dropped: bool) -> list[str]:
        reports = []
        unkept = set()
        kept = [folder for folder in self.folders.writable if folder not in self._made.folders]
        for folder, history in list(self._histories.items()):
            if folder not in kept or history.has_moved():
                self._departed.append(self._histories.pop(folder))
        for folder in kept:
            history = self._histories.setdefault(folder, History(folder))
            try:
                found = history.update(tell_of_dropped=tell_of_dropped)
                reports += [f"In {self._show(folder)}, {report}." for report in found]
            except OSError as error:
                unkept.add(folder)
                if folder not in self._unkept:
                    reason = error.strerror or "it has moved"
                    reports.append(f"{self._show(folder)} cannot be kept safe ({reason}), so commands only read it.")
        self._unkept = unkept
        return reports

    def _show(self, path: Path) -> str:
        return short_path(path, self._workspace)


def _identity(folder: Path) -> str:
    """The device is left out, since its number can change when the machine restarts."""
    return str(folder.stat().st_ino)


def _put_links_back(cover: Cover) -> list[Path]:
    """Returns the paths at which something else had to be set aside."""
    replaced = []
    for name, target in cover.links.items():
        path = Path(name)
        with suppress(OSError):
            if path.parent.resolve() != path.parent or (path.is_symlink() and os.readlink(path) == target):
                continue
            if os.path.lexists(path):
                replaced.append(set_aside(path))
            path.symlink_to(target)
    return replaced
