"""Noticing that a file has gone, even an ignored one, of which no checkpoint knows."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bandstand.runtime.workspace.boundary import PACKAGE_FOLDERS
from bandstand.runtime.workspace.new_files import may_change_unnoticed

MAX_IGNORED_FOLDERS = 300
MAX_ENTRIES = 10_000
# Programs mark with these the folders that they can make again.
_CACHE_MARKS = frozenset({"CACHEDIR.TAG", "pyvenv.cfg"})


class _Listing(NamedTuple):
    """One folder's entries, with its ctime, or None if it must be read again."""

    changed: int | None
    files: frozenset[str]
    folders: list[str]


class Listings:
    """The names of a workspace's files. A folder is read again only when it has changed."""

    def __init__(self, workspace: Path, passed_over: tuple[str, ...]) -> None:
        """`passed_over` are folders, each with a closing slash, as all are here."""
        self._root, self._passed_over = f"{workspace}/", passed_over
        self._listings: dict[str, _Listing] = {}

    def refresh(self, ctimes: Mapping[str, int | None]) -> list[str]:
        """Returns the files that have gone since the last call. `ctimes` are of the folders that hold stored files."""
        earlier, listings, gone = self._listings, {}, list[str]()
        folders, room = [""], MAX_IGNORED_FOLDERS
        for folder in folders:
            if folder[:-1] not in ctimes and (room := room - 1) < 0:
                continue
            listing = earlier.get(folder)
            with suppress(OSError):
                changed = ctimes.get(folder[:-1]) or os.lstat(self._root + folder).st_ctime_ns
                if not listing or listing.changed != changed:
                    known, listing = listing.files if listing else frozenset(), self._read(folder, changed)
                    gone += [folder + name for name in known - listing.files]
                listings[folder] = listing
                folders += listing.folders
        for folder in earlier.keys() - listings.keys():
            gone += [folder + name for name in earlier[folder].files]
        self._listings = listings
        # Some have only passed beyond the limits.
        return [name for name in gone if not os.path.lexists(self._root + name)]

    def _read(self, folder: str, changed: int) -> _Listing:
        settled = None if may_change_unnoticed(changed) else changed
        with os.scandir(self._root + folder) as entries:
            is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in islice(entries, MAX_ENTRIES)}
        if folder and not _CACHE_MARKS.isdisjoint(is_folder):
            is_folder = {}
        inner = (f"{folder}{name}/" for name in is_folder if is_folder[name] and name not in PACKAGE_FOLDERS)
        files = frozenset(name for name in is_folder if not is_folder[name] and name != ".git")
        return _Listing(settled, files, [each for each in inner if each not in self._passed_over])
