"""The `import` and `open` that PythonREPL's code gets. They catch a model's slips, and stop no determined code."""

import builtins
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

Paths = Iterable[str | os.PathLike[str]]


def listed(given: Paths | str | os.PathLike[str] | None) -> list[str]:
    if isinstance(given, str | os.PathLike):
        return [os.fspath(given)]
    return [os.fspath(each) for each in given or ()]


def real(path: str | bytes | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.expanduser(os.fsdecode(path)))


def guarded_import(allowed: Sequence[str], provided: Mapping[str, object]) -> Callable[..., Any]:
    def permits(name: str) -> bool:
        return any(fnmatchcase(name, each) or name.startswith(f"{each}.") for each in allowed)

    def permits_members(name: str, members: Any) -> bool:
        return bool(members) and all(permits(f"{name}.{each}") for each in members)

    def guarded(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if name in provided:
            return provided[name if fromlist else name.partition(".")[0]]
        # C code passes a list when it imports a helper of its own, as `datetime.strptime` does.
        from_c_code = isinstance(fromlist, list)
        if not (from_c_code or permits(name) or permits_members(name, fromlist)):
            raise ImportError(f"Importing {name} is not allowed. Allowed imports: {', '.join(allowed) or 'none'}.")
        return builtins.__import__(name, globals, locals, fromlist, level)

    return guarded


def guarded_open(readable: Sequence[str], writable: Sequence[str]) -> Callable[..., Any]:
    def guarded(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, int):
            raise PermissionError("Opening a file descriptor is not allowed.")
        path = real(file)
        for verb, letters, allowed in (("Reading", "r+", readable), ("Writing", "wax+", writable)):
            inside = any(Path(path).is_relative_to(each) or fnmatchcase(path, each) for each in allowed)
            if set(mode) & set(letters) and not inside:
                raise PermissionError(f"{verb} {path} is not allowed. Allowed paths: {', '.join(allowed) or 'none'}.")
        return open(path, mode, *args, **kwargs)

    return guarded
