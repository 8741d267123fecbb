"""Finding what the sandbox must treat specially in a workspace, without reading unchanged folders again."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bandstand.runtime.workspace.boundary import PACKAGE_FOLDERS, SECRET_FILE, SECRET_FOLDERS

MAX_FOLDERS = 200_000
_SECOND = 1_000_000_000
_CLOCK_TICK = _SECOND // 50


@dataclass
class Findings:
    """The paths that a survey picked out. If it is not `complete`, there were too many folders."""

    secrets: list[Path] = field(default_factory=list)
    # The folders that hold a `.git`.
    checkouts: list[Path] = field(default_factory=list)
    virtual_environments: list[Path] = field(default_factory=list)
    complete: bool = True


class _Listing(NamedTuple):
    """What matters in one folder, as of its last change."""

    inode: int
    changed: int
    folders: list[str]
    notable: list[str]


class Survey:
    """Adding, removing or renaming an entry changes its folder's ctime, which no command can set back."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._listings: dict[str, _Listing] = {}

    def take(self) -> Findings:
        found = Findings()
        earlier, listings = self._listings, {}
        folders = [self._root]
        for folder in folders:
            listing = earlier.get(folder)
            try:
                status = os.lstat(folder)
                if not listing or listing.changed != status.st_ctime_ns or listing.inode != status.st_ino:
                    if not os.access(folder, os.R_OK | os.X_OK):
                        # It may hold anything, and a command could change its mode again.
                        found.secrets.append(Path(folder))
                        continue
                    listing = _read(folder, status)
            except OSError:
                continue
            listings[folder] = listing
            for name in listing.notable:
                if name == ".git":
                    found.checkouts.append(Path(folder))
                elif name == "pyvenv.cfg":
                    found.virtual_environments.append(Path(folder))
                else:
                    found.secrets.append(Path(folder, name))
            if listing.folders:
                folders += listing.folders
                if len(folders) > MAX_FOLDERS:
                    found.complete = False
                    break
        self._listings = listings
        return found


def _read(folder: str, status: os.stat_result) -> _Listing:
    is_settled = has_settled(status.st_ctime_ns)
    folders, notable = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name in (".git", "pyvenv.cfg"):
                notable.append(name)
            elif not entry.is_dir(follow_symlinks=False):
                if SECRET_FILE.fullmatch(name):
                    notable.append(name)
            elif name.lower() in SECRET_FOLDERS:
                notable.append(name)
            elif name not in PACKAGE_FOLDERS:
                folders.append(entry.path)
    return _Listing(status.st_ino, status.st_ctime_ns if is_settled else -1, folders, notable)


def has_settled(changed_ns: int) -> bool:
    """Whether a further change would get a later time. Some file systems keep only every other second."""
    tick = _CLOCK_TICK if changed_ns % _SECOND else 2 * _SECOND
    return time.time_ns() - changed_ns > tick
