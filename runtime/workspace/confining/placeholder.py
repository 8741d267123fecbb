"""A mount can guard only what exists, so a missing folder is made for as long as any sandbox needs it."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def held_in_place(folder: Path) -> Iterator[None]:
    """Removing the folder would lift every sandbox's mount on it, so only the last to leave does that.

    The sticky bit tells a placeholder from the user's own folder, whoever made it and however they ended.
    """
    descriptor = _lock(folder)
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if (mode := os.fstat(descriptor).st_mode) & stat.S_ISVTX:
                    os.fchmod(descriptor, stat.S_IMODE(mode) & ~stat.S_ISVTX)
                    folder.rmdir()
            os.close(descriptor)


def _lock(folder: Path) -> int | None:
    while True:
        try:
            with suppress(FileExistsError):
                folder.mkdir(0o777 | stat.S_ISVTX)
        except OSError:  # Where Bandstand cannot make it, neither can a command.
            return None
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        except OSError:  # It is a file or a link, which nobody removes.
            return None
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)
