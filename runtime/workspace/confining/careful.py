"""Reading and writing, from outside the sandbox, in places where a command may have left links as traps."""

import os
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

# A repository's settings can name programs, and a partial clone fetches what it lacks.
_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit", "-c", "protocol.allow=never")

Stamp = tuple[int, int, int]


def ask_git(folder: Path, *arguments: str, given: bytes = b"") -> bytes | None:
    """What git prints, or None if it fails."""
    try:
        return subprocess.run(
            [*_GIT, *arguments],
            cwd=folder,
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"},
            input=given,
            capture_output=True,
            timeout=30,
            check=True,
        ).stdout
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def fields(output: bytes | None) -> list[str]:
    """The parts of what git prints when it is given `-z`."""
    return os.fsdecode(output or b"").split("\0")[:-1]


def stamp(path: str | Path) -> Stamp | None:
    """Something that changes whenever the file does."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def names_in(folder: str | Path) -> list[str]:
    """Nothing, if the folder is missing or is a link."""
    try:
        return [] if os.path.islink(folder) else os.listdir(folder)
    except OSError:
        return []


def read_plain(path: str | Path) -> bytes | None:
    """A regular file's content. Anything else, a link included, counts as missing."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file.read()
    return None


def read_line(path: Path) -> str:
    return os.fsdecode(read_plain(path) or b"").strip()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def open_up(folder: Path) -> None:
    """Undo a change of mode that would keep Bandstand out of one of the user's folders."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        with suppress(OSError):
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)


def make_folders(top: Path, relative: str | Path) -> Path:
    """Make each step down from `top` a real folder, whatever stands in its place."""
    for name in Path(relative).parts:
        top /= name
        if top.is_symlink() or not top.is_dir():
            top.unlink(missing_ok=True)
            top.mkdir()
        open_up(top)
    return top


def write_plain(top: Path, relative: str, data: bytes) -> None:
    """Replace a file in one step, following no link below `top`."""
    folder = make_folders(top, os.path.dirname(relative))
    draft = folder / f"bandstand-{os.urandom(4).hex()}.lock"  # Git passes over files with this ending.
    with draft.open("xb") as file:
        file.write(data)
    if (top / relative).is_dir():
        remove(top / relative)
    draft.replace(top / relative)
