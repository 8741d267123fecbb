"""Keeping commands from destroying history, and from changing what git or an agent would run later."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bandstand.runtime.base.home import short_path
from bandstand.runtime.workspace.confining.disarming import CONTROLS, SET_ASIDE, disarm, set_aside
from bandstand.runtime.workspace.confining.git_folders import GitFolders, find_git_folders
from bandstand.runtime.workspace.confining.history import History
from bandstand.runtime.workspace.confining.placeholder import held_in_place


@dataclass
class Cover:
    """What the mounts of one command guard. Whatever else it could write is checked afterwards."""

    # The read-only controls of each of git's folders. A folder goes by its inode, since its parent can be renamed.
    controls: dict[str, list[str]] = field(default_factory=dict)
    # No mount can hold a link in place, so these are put back.
    links: dict[str, str] = field(default_factory=dict)


class Guard:
    """Gives the mounts that protect a workspace's repositories and `.agents/`, and mends what mounts cannot protect."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._checkouts: list[Path] = []
        self._histories: dict[Path, History] = {}
        # The folders whose history could not be kept, and which commands therefore may not write.
        self._unkept: set[Path] = set()
        self._placeholder: ExitStack | None = None
        self.folders = GitFolders()

    def inspect(self, checkouts: list[Path], covers: Iterable[Cover]) -> list[str]:
        """Put right what the commands with these covers have done, and keep the present state. Returns reports."""
        if not self._placeholder:
            self._placeholder = ExitStack()
            self._placeholder.enter_context(held_in_place(self._workspace / ".agents"))
        covers = list(covers)
        planted = [path for cover in covers for path in _put_links_back(cover)]
        self._checkouts = checkouts
        self.folders = find_git_folders(self._workspace, checkouts)
        reports = []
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
        return [*reports, *self._update_histories()]

    def mounts(self) -> tuple[list[str], Cover]:
        """Bubblewrap's words for the state that `inspect` last found."""
        cover = Cover()
        writable: list[Path] = []
        read_only = [*self.folders.foreign, *self._unkept]
        for folder in read_only:
            cover.controls[_identity(folder)] = list(CONTROLS)
        pointers = [each / ".git" for each in self._checkouts]
        entries = [self._workspace / ".agents", *(path for path in pointers if not path.is_dir())]
        cover.links = {str(path): os.readlink(path) for path in pointers if path.is_symlink()}
        for folder in self.folders.writable:
            if folder in self._unkept:
                continue
            if not os.path.lexists(folder / "commondir") and not os.path.lexists(folder / "hooks"):
                (folder / "hooks").mkdir(exist_ok=True)
            present = [name for name in CONTROLS if os.path.lexists(folder / name)]
            cover.controls[_identity(folder)] = present
            # A mount point cannot be moved aside or removed.
            inner = [folder / name for name in ("worktrees", "modules")]
            writable += [folder, *(path for path in inner if path.is_dir() and not path.is_symlink())]
            entries += [self._histories[folder].keep, folder / "gitdir", *(folder / name for name in present)]
        reachable = [self._workspace, *self.folders.writable]
        for path in entries:
            if path.is_symlink():
                cover.links[str(path)] = os.readlink(path)
            if os.path.exists(path) and any(map((real := path.resolve()).is_relative_to, reachable)):
                read_only.append(real)
        modes = dict.fromkeys(writable, "--bind") | dict.fromkeys(read_only, "--ro-bind")
        return [word for path in sorted(modes) for word in (modes[path], str(path), str(path))], cover

    def rest(self) -> None:
        """No command runs any longer."""
        for history in self._histories.values():
            history.release()
        if self._placeholder:
            self._placeholder.close()
            self._placeholder = None

    def close(self) -> None:
        self.rest()
        for history in self._histories.values():
            with suppress(OSError):
                history.discard()

    def _update_histories(self) -> list[str]:
        reports = []
        unkept = set()
        for folder in self._histories.keys() - set(self.folders.writable):
            self._histories.pop(folder).release()
        for folder in self.folders.writable:
            history = self._histories.setdefault(folder, History(folder))
            try:
                reports += [f"In {self._show(folder)}, {report}." for report in history.update()]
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
