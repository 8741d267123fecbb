"""Folders that `bandstand clean` may empty: their size, and whether a conversation is using them."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bandstand.runtime.base.files import make_private_folder

LOCK_NAME = "in-use"
_BLOCK_BYTES = 512


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    """Any number may use a folder at once. This waits while it is being cleaned, and a kill lets go of it."""
    make_private_folder(folder)
    with (folder / LOCK_NAME).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


@contextmanager
def unless_in_use(folder: Path) -> Iterator[bool]:
    """Gives whether nobody is using the folder. If so, nobody can start to until the block ends."""
    with (folder / LOCK_NAME).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_free = False
        else:
            is_free = True
        yield is_free


def size_of(folder: Path) -> int:
    """The bytes that its files take on the disk."""
    total = 0
    for inner, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{inner}/{name}").st_blocks * _BLOCK_BYTES
    return total


def remove_tree(path: Path) -> None:
    """Delete a file, or a folder with all in it, as far as that is possible."""
    if path.is_symlink() or not path.is_dir():
        with suppress(OSError):
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    # Go's module cache and an overlay's work folder are closed even to their owner.
    for folder, inner, _ in os.walk(path):
        for each in (folder, *(f"{folder}/{name}" for name in inner)):
            with suppress(OSError):
                if not os.path.islink(each):
                    os.chmod(each, 0o700)
    shutil.rmtree(path, ignore_errors=True)
