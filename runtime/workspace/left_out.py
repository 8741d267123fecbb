"""What a private copy's agents have made that git ignores, and that no merge will therefore bring back."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bandstand.runtime.base.disk import remove_tree
from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.workspace.borrowing import CACHES
from bandstand.runtime.workspace.boundary import PACKAGE_FOLDERS

# A folder with more new files or bytes than these is taken for a build, which can be made again.
MAX_KEPT_FILES = 2000
MAX_KEPT_BYTES = 100_000_000
_CACHE_NAME = re.compile(r"\.(git|hypothesis|gradle|turbo|vite|coverage\..+|.*cache)|.+\.(py[co]|tsbuildinfo)")
_INSTALLED_NAME = re.compile(r"vendor|bower_components|Pods|\.bundle|.+\.egg-info")
_INSTALLED_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


@dataclass
class Made:
    """Ignored things that agents have made, by their paths in the project."""

    # Anything that has changed on disk since this time is theirs, and so is what the copy was never given.
    since: float
    was_given: Callable[[str], bool]
    # Packages and builds, as folders. The check needs them, and they can be made again.
    installed: list[str] = field(default_factory=list)
    # Anything else may be the only copy of some work. Each path has the file that holds it.
    files: dict[str, Path] = field(default_factory=dict)

    def add(self, name: str, path: Path, *, lent_from: Path | None = None) -> None:
        """Sort what has been written at or below a path. `lent_from` is the project, if the path is an overlay's."""
        files, installed = dict[str, Path](), list[str]()
        pending, size = [(name, path)], 0
        while pending:
            inner, place = pending.pop()
            if _is_cache(place.name):
                continue
            with suppress(OSError):
                if place.is_symlink() or place.is_file():
                    if self._is_theirs(inner, place):
                        files[inner], size = place, size + place.lstat().st_size
                elif _is_installed(place) or (lent_from and _is_installed(lent_from / inner)):
                    installed += [inner] if self._holds_theirs(inner, place) else []
                else:
                    pending += [(f"{inner}/{entry}", place / entry) for entry in os.listdir(place)]
            if len(files) > MAX_KEPT_FILES or (size > MAX_KEPT_BYTES and len(files) > 1):
                files, installed = {}, [name]
                break
        self.files |= files
        self.installed += installed

    def keep_in(self, folder: Path) -> None:
        """Make a folder hold just the files. They are linked where they can be, which takes no more of the disk."""
        remove_tree(folder)
        for name, source in self.files.items():
            make_private_folder((folder / name).parent)
            try:
                os.link(source, folder / name, follow_symlinks=False)
            except (OSError, NotImplementedError):
                with suppress(FileNotFoundError, PermissionError):
                    shutil.copy2(source, folder / name, follow_symlinks=False)

    def _is_theirs(self, name: str, path: Path) -> bool:
        return os.lstat(path).st_ctime > self.since or not self.was_given(name)

    def _holds_theirs(self, name: str, folder: Path) -> bool:
        if not self.was_given(name):
            return any(_files_in(folder))
        return any(os.lstat(path).st_ctime > self.since for path in _files_in(folder))


def outermost(names: Iterable[str]) -> list[str]:
    """Git may list a folder, with a final slash, and things in it too."""
    found: list[str] = []
    for name in sorted(names):
        if not (found and found[-1].endswith("/") and name.startswith(found[-1])):
            found.append(name)
    return [name.rstrip("/") for name in found]


def _is_cache(name: str) -> bool:
    return name in CACHES or bool(_CACHE_NAME.fullmatch(name))


def _is_installed(folder: Path) -> bool:
    is_named_so = folder.name in PACKAGE_FOLDERS or bool(_INSTALLED_NAME.fullmatch(folder.name))
    return is_named_so or any(os.path.lexists(folder / mark) for mark in _INSTALLED_MARKS)


def _files_in(folder: Path) -> Iterator[str]:
    """Those that are no caches."""
    for above, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not _is_cache(name)]
        yield from (f"{above}/{name}" for name in files if not _is_cache(name))
