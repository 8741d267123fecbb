"""Reading files as editors save them, and writing them whole or not at all."""

import json
import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from bandstand.runtime.base.decoding import to_text
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import ConfigError

MAX_SETTINGS_BYTES = 1_000_000


def decode_document(data: bytes) -> str:
    """Text as an editor saved it, with LF line ends."""
    return to_text(data).replace("\r\n", "\n").replace("\r", "\n")


def read_start(path: Path, limit: int) -> bytes:
    """Up to `limit` bytes of a regular file. A FIFO or a device is refused without blocking."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISREG(mode):
            raise OSError(0, "Is a folder" if stat.S_ISDIR(mode) else "Not a regular file", str(path))
        with open(descriptor, "rb", closefd=False) as file:
            # `read` allocates all that it is asked for, so a large limit is lowered to near the file's size.
            return file.read(min(limit, max(os.fstat(descriptor).st_size + 1, 1 << 20)))
    finally:
        os.close(descriptor)


def read_document(path: Path) -> str:
    try:
        data = read_start(path, MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {short_path(path)}: {error.strerror}.") from error
    if len(data) > MAX_SETTINGS_BYTES:
        raise ConfigError(f"{short_path(path)} is larger than the limit of 1 MB. Shorten it.")
    return decode_document(data)


def read_json_object(path: Path) -> dict[str, Any]:
    """A JSON object, with comments and trailing commas allowed. A missing or blank file is an empty one."""
    if not os.path.lexists(path) or not (text := read_document(path)).strip():
        return {}
    try:
        value = _parse_json(text)
    except (ValueError, RecursionError) as error:
        problem = re.sub(r"^<string>:(\d+) ", r"line \1: ", str(error))
        raise ConfigError(f"{short_path(path)}, {problem}. Correct the JSON there.") from error
    if not isinstance(value, dict):
        raise ConfigError(f"{short_path(path)} must hold one JSON object, between {{ and }}.")
    return value


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError:
        import json5

        return json5.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: Any) -> dict[str, Any]:
    # Of two equal keys the later would win silently, which could drop a list of things that the user has denied.
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key}" appears twice')
        found[key] = value
    return found


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def write_whole(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Replace a file's content in one step. Its mode and any links to it survive."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    if before and before.st_nlink > 1:
        path.write_bytes(data)  # Renaming would part the file from its hard links.
        return
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.bandstand-tmp")

    def fill(file: BinaryIO) -> None:
        if before and mode is None:
            os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
        if before and os.geteuid() == 0:
            os.fchown(file.fileno(), before.st_uid, before.st_gid)
        file.write(data)

    try:
        if not _create_when_whole(draft, mode or 0o666, fill):
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666), "wb") as file:
                fill(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _create_when_whole(path: Path, mode: int, fill: Callable[[BinaryIO], None]) -> bool:
    """Where the system allows, a new file gets its name only once it is whole, so a kill leaves no part of it."""
    if sys.platform == "linux":
        with suppress(OSError), open(os.open(path.parent, os.O_WRONLY | os.O_TMPFILE, mode), "wb") as file:
            fill(file)
            file.flush()
            # Python follows the link in /proc only when it is given a descriptor as well.
            os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
            return True
    return False


def json_bytes(value: object, *, indent: int | None = None) -> bytes:
    """JSON as UTF-8 with a final newline. A lone surrogate becomes its JSON escape, and so reloads."""
    separators = None if indent else (",", ":")
    text = json.dumps(value, ensure_ascii=False, indent=indent, separators=separators)
    return text.encode("utf-8", "backslashreplace") + b"\n"


def write_json(path: Path, value: object, *, private: bool = False) -> None:
    write_document(path, json_bytes(value, indent=2), private=private)


def write_document(path: Path, data: bytes, *, private: bool = False) -> None:
    try:
        make_private_folder(path.parent)
        write_whole(path, data, mode=0o600 if private else None)
    except OSError as error:
        raise ConfigError(f"Cannot write {short_path(path)}: {error.strerror}.") from error
