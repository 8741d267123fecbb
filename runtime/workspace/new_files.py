"""Finding the files that a checkpoint lacks, without reading every folder each time."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress

from bandstand.runtime.base.walk import list_files
from bandstand.runtime.workspace.versions import VersionStore, folders_above

# Git compares every entry with every path that it is given, so with more than these it is quicker to give it none.
_MOST_PATHS = 200
_SECOND = 1_000_000_000
_LONGEST_CLOCK_TICK = 20_000_000


def may_change_unnoticed(ctime_ns: int, *, to_the_second: bool = False) -> bool:
    """Whether another change, made right now, could leave this time as it is. Some file systems count in seconds."""
    coarse = to_the_second or ctime_ns % _SECOND == 0
    return time.time_ns() - ctime_ns < (2 * _SECOND if coarse else _LONGEST_CLOCK_TICK)


class NewFiles:
    """Watches the folders that hold stored files. A folder's ctime changes whenever it gains an entry."""

    def __init__(self, store: VersionStore) -> None:
        self._store = store
        # Each watched folder's ctime when it was last read, or None if it must be read. A parent precedes its children.
        self.read_at: dict[str, int | None] = {"": None}
        # Folders that are not ignored but hold no stored file. They are few, and are searched every time.
        self._unwatched: list[str] = []
        # The permissions of the watched folders, where they are unusual.
        self.permissions: dict[str, int] = {}

    def watch(self, names: Iterable[str]) -> None:
        """These files are stored now."""
        for name in names:
            if name.rpartition("/")[0] not in self.read_at:
                for folder in folders_above(name):
                    self.read_at.setdefault(folder, None)
                self.permissions |= self._store.unusual_folders([name])

    def find(self, limit: int, *, everywhere: bool) -> list[str]:
        """The files that are neither stored nor ignored. Look `everywhere` once the rules for ignoring have changed."""
        candidates = list(self._unwatched)
        for folder in self._changed_folders():
            with suppress(OSError):
                names = os.listdir(self._store.workspace / folder)
                inside = (os.path.join(folder, name) for name in names if name != ".git")
                candidates += [name for name in inside if name not in self.read_at]
        if not candidates and not everywhere:
            return []
        found = self._not_stored([] if everywhere else candidates, "--directory")
        self._unwatched = [name for name in found if name.endswith("/")]
        files = [name for name in found if not name.endswith("/")]
        for name in self._not_stored(self._unwatched) if self._unwatched else []:
            if name.endswith("/"):  # Git does not enter a nested repository until one of its files is stored.
                files += [name + inner for inner in list_files(self._store.workspace / name, limit)]
            else:
                files.append(name)
        return files

    def _not_stored(self, within: list[str], *flags: str) -> list[str]:
        paths = within if len(within) <= _MOST_PATHS else []
        return self._store.names("ls-files", "-z", "--others", "--exclude-standard", *flags, "--", *paths)

    def _changed_folders(self) -> list[str]:
        """It also stops watching those that have gone, or have become a link or a file."""
        changed, root = [], f"{self._store.workspace}/"
        for folder, read_at in list(self.read_at.items()):
            try:
                status = os.lstat(root + folder)
            except OSError:
                status = None
            if not status or not stat.S_ISDIR(status.st_mode) or folder.rpartition("/")[0] not in self.read_at:
                del self.read_at[folder]
                self.permissions.pop(folder, None)
            elif status.st_ctime_ns != read_at:
                changed.append(folder)
                self.read_at[folder] = None if may_change_unnoticed(status.st_ctime_ns) else status.st_ctime_ns
                self.permissions.pop(folder, None)
                if folder and (permissions := self._store.unusual_permissions(status.st_mode)) is not None:
                    self.permissions[folder] = permissions
        return changed
