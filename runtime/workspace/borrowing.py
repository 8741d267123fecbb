"""Giving a private copy what no checkpoint holds: the project's ignored, very large and empty things."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.base.decoding import is_binary
from bandstand.runtime.base.disk import remove_tree
from bandstand.runtime.base.files import write_whole
from bandstand.runtime.base.walk import every_file
from bandstand.runtime.workspace.boundary import PACKAGE_FOLDERS, Boundary, looks_secret
from bandstand.runtime.workspace.versions import VersionStore

# Each costs every command a mount.
MAX_BORROWED = 300
# Ignored files are copied while they are small and few, so that the agent's commands can rewrite them.
MAX_COPIED_BYTES = 1_000_000
MAX_COPIED_FILES = 2000
# A build often removes its output first, which a mount does not allow. So output is copied too, up to this in all.
MAX_OUTPUT_BYTES = 50_000_000
_OUTPUT_FOLDERS = frozenset({"dist", "build", "out", "bin", "lib", "coverage"})
INCLUDE_FILE = ".worktreeinclude"
# Tools remake these as they need them, and the project's would describe other files.
CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".coverage", ".DS_Store"})
_LEVELS_OF_A_BUILD = 3
# The files of a virtual environment that hold absolute paths.
_HOLD_PATHS = ("bin/*", *(f"lib/*/site-packages/{name}" for name in ("*.pth", "*.egg-link", "_*editable*.py")))
_PYTHON_SHEBANG = re.compile(rb"\A#!(/\S*/bin/python[\d.]*)\n")
_SHELL_START = b"#!/bin/sh\n'''exec' \"%b\" \"$0\" \"$@\"\n' '''\n"
_CLONE = ("cp", "-Rpc") if sys.platform == "darwin" else ("cp", "-a", "--reflink=always")
_COPY = ("cp", "-Rpc") if sys.platform == "darwin" else ("cp", "-a", "--reflink=auto")


def placeholder(name: str) -> bytes:
    """What lies under the mount of a borrowed file. It tells which file that is, should its folder be moved."""
    return b"The project's " + os.fsencode(name) + b" is mounted here for commands.\n"


def lend(project: VersionStore, copy: Boundary, too_large: Collection[str]) -> set[str]:
    """Copy the small things, and return their paths. For the others, add to `copy.borrowed` and make a place."""
    borrowed, copied, room = copy.borrowed, set[str](), MAX_OUTPUT_BYTES
    # The nearer a thing is to the top, the likelier it is to be a project's dependencies.
    for name in sorted(_unstored(project, copy, too_large), key=lambda name: name.count("/")):
        source, place = project.workspace / name, copy.workspace / name
        with suppress(FileNotFoundError, PermissionError):
            if source.is_symlink():
                place.symlink_to(source.readlink())
                copied.add(name)
            elif source.is_file() and source.stat().st_size <= MAX_COPIED_BYTES and len(copied) < MAX_COPIED_FILES:
                shutil.copy2(source, place)
                copied.add(name)
            elif (size := _size_as_output(source)) is not None and size <= room and _copied(source, place):
                room -= size
                copied.add(name)
            elif (source.is_dir() or source.is_file()) and len(borrowed) < MAX_BORROWED and not looks_secret(name):
                if source.is_dir():
                    place.mkdir()
                else:
                    place.write_bytes(placeholder(name))
                borrowed.add(name)
    return copied


def _size_as_output(path: Path) -> int | None:
    """The bytes of a built program, or of a build's folder. None for anything else, or for very many files."""
    if path.is_file():
        return path.stat().st_size if os.access(path, os.X_OK) else None
    if path.name not in _OUTPUT_FOLDERS or len(names := every_file(path, MAX_COPIED_FILES + 1)) > MAX_COPIED_FILES:
        return None
    return sum((path / name).lstat().st_size for name in names)


def _copied(source: Path, place: Path) -> bool:
    if failed := subprocess.run([*_COPY, str(source), str(place)], capture_output=True, check=False).returncode:
        remove_tree(place)
    return not failed


def inherit(source: VersionStore, lent: Boundary, copy: Boundary, withheld: Collection[str]) -> set[str]:
    """Copy what another copy's agents have installed or built, except for the `withheld`, and return the paths."""
    if lent.overlay.is_dir():
        subprocess.run([*_COPY, str(lent.overlay), str(copy.overlay)], capture_output=True, check=False)
    names = {name for name in _unstored(source, copy, ()) if name not in lent.borrowed and name not in withheld}
    for name in names:
        command = [*_COPY, str(source.workspace / name), str(copy.workspace / name)]
        subprocess.run(command, capture_output=True, check=False)
    return names


def clone_or_include(project: VersionStore, copy: Boundary, too_large: Collection[str]) -> set[str]:
    """Without mounts: clone it all where the file system can share blocks, or else copy what the project lists."""
    names = list(_unstored(project, copy, too_large))
    for name in names:
        command = [*_CLONE, str(project.workspace / name), str(copy.workspace / name)]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            remove_tree(copy.workspace / name)
            break
    else:
        return set(names)
    if (listing := project.workspace / INCLUDE_FILE).is_file():
        for name in project.names("ls-files", "-z", "--others", "--ignored", f"--exclude-from={listing}"):
            source, place = project.workspace / name, copy.workspace / name
            if not name.endswith("/") and not os.path.lexists(place) and not copy.is_own(source):
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, place, follow_symlinks=False)
    return set(names)


def repoint(copy: Boundary, given: Collection[str], old_roots: Sequence[Path]) -> None:
    """Without mounts, a copied virtual environment would run, import and install into the one that it came from."""
    roots = re.compile(rb"(%b)(?![\w.-])" % b"|".join(re.escape(bytes(root)) for root in old_roots))
    for environment in (copy.workspace / name for name in given):
        is_own = environment.resolve() == environment and (environment / "pyvenv.cfg").is_file()
        for path in (path for pattern in _HOLD_PATHS if is_own for path in environment.glob(pattern)):
            if path.resolve() == path and path.is_file() and not is_binary(content := path.read_bytes()):
                # A first line cannot hold a path with a space, as the data folder's has on macOS.
                content = _PYTHON_SHEBANG.sub(lambda found: _SHELL_START % found[1], content)
                write_whole(path, roots.sub(lambda found: bytes(copy.workspace), content))


def last_change_in(project: Path, borrowed: Collection[str]) -> float:
    """When an entry last came or went near the top of these folders, except in those that hold packages."""
    latest, folders = 0.0, [str(project / name) for name in borrowed]
    for _ in range(_LEVELS_OF_A_BUILD):
        inner = []
        for folder in folders:
            if os.path.basename(folder) not in PACKAGE_FOLDERS:
                with suppress(OSError), os.scandir(folder) as entries:
                    latest = max(latest, os.stat(folder).st_mtime)
                    inner += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        folders = inner
    return latest


def _unstored(project: VersionStore, copy: Boundary, too_large: Collection[str]) -> Iterator[str]:
    """The outermost ignored or too large things that the copy lacks. It makes the folders that are merely empty."""
    pending = project.names("ls-files", "-z", "--others", "--directory")
    while pending := [name for name in pending if _is_wanted(name.rstrip("/"), project, copy)]:
        # A folder that only happens to hold ignored files is no ignored folder: the agent may add source to it.
        probes = {name: f"./{name}a-new-file" if name.endswith("/") else f"./{name}" for name in pending}
        question = ("--no-literal-pathspecs", "check-ignore", "--no-index", "-z", "--stdin")
        ignored = set(project.names(*question, given="\0".join([*probes.values(), ""]), may_say_no=True))
        pending = []
        for name, probe in probes.items():
            if probe in ignored or name in too_large:
                if not os.path.lexists(copy.workspace / name):
                    yield name.rstrip("/")
            elif name.endswith("/"):
                with suppress(FileExistsError, FileNotFoundError, PermissionError):
                    (copy.workspace / name).mkdir(exist_ok=True)
                    pending += [name + _as_git_lists(entry) for entry in os.scandir(project.workspace / name)]


def _is_wanted(name: str, project: VersionStore, copy: Boundary) -> bool:
    above = (copy.workspace / name).parent
    has_place = above.is_dir() and above.resolve() == above
    holds_own = any(own.is_relative_to(project.workspace / name) for own in copy.own_folders)
    return has_place and not holds_own and Path(name).name not in (".git", *CACHES)


def _as_git_lists(entry: os.DirEntry[str]) -> str:
    return f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name
