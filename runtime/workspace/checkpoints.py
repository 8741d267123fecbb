"""Copies of a workspace's files, in a git store of our own that never touches the user's repository."""

import os
import shutil
import stat
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from bandstand.runtime.base.files import make_private_folder, write_whole
from bandstand.runtime.base.home import Home, folder_key
from bandstand.runtime.base.text import one_line
from bandstand.runtime.base.walk import list_files
from bandstand.runtime.exceptions import StoreError

MAX_FILES = 50_000
MAX_TOTAL_BYTES = 500_000_000
MAX_FILE_BYTES = 20_000_000
# Git's modes for the three kinds of file.
_LINK = "120000"
_EXECUTABLE = "100755"
_PLAIN = "100644"
# Paths are passed to git in batches, because a command line has a limit on its length.
_PATHS_A_COMMAND = 500


@dataclass(frozen=True)
class Checkpoint:
    """The files of a workspace at one moment."""

    # Each file's `mode:hash`, by its path in the workspace.
    files: dict[str, str]
    # By the file system's clock. Whatever existed before has an earlier ctime, and whatever is made later does not.
    taken: int


class TooLargeError(StoreError):
    """The workspace is past the limits for whole checkpoints."""


class CheckpointStore:
    """Keeps versions of a workspace's files, each named by its `mode:hash`, and puts them back."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self.workspace, self._home = workspace, home
        self._folder = home.data / "checkpoints" / folder_key(workspace)

    @staticmethod
    def available() -> bool:
        return bool(shutil.which("git"))

    def snapshot(self, also: Iterable[str] = ()) -> Checkpoint:
        """Store every file that is not ignored. The index remembers which are unchanged, so repeats are cheap."""
        total, names = 0, []
        listed = list_files(self.workspace, MAX_FILES + 1)
        own = tuple(f"{os.path.relpath(each, self.workspace)}/" for each in (self._home.data, self._home.settings))
        for name in dict.fromkeys([*listed, *also]):
            try:
                facts = os.lstat(f"{self.workspace}/{name}")
            except OSError:
                continue
            kept = stat.S_ISLNK(facts.st_mode) or (stat.S_ISREG(facts.st_mode) and facts.st_mode & stat.S_IRUSR)
            if kept and facts.st_size <= MAX_FILE_BYTES and not name.startswith(own):
                names.append(name)
                total += facts.st_size
        if len(listed) > MAX_FILES or total > MAX_TOTAL_BYTES:
            raise TooLargeError(f"The workspace has more than {MAX_FILES:,} files or {MAX_TOTAL_BYTES // 10**6} MB")
        self._create()
        with FileLock(self._folder / "snapshot.lock", timeout=120):
            began = self._file_clock()
            (self._folder / "index.lock").unlink(missing_ok=True)  # Left by a process that was killed.
            self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given="\0".join([*names, ""]))
            entries = os.fsdecode(self._git("ls-files", "--stage", "-z")).split("\0")[:-1]
            # Wait for the clock's next tick, so that `taken` is later than every earlier ctime. A tick lasts some
            # milliseconds, and git has nearly always taken longer than that.
            while (taken := self._file_clock()) == began:
                time.sleep(0.001)
        stored = {}
        for entry in entries:
            details, _, name = entry.partition("\t")
            mode, digest, _stage = details.split()
            stored[name] = f"{mode}:{digest}"
        return Checkpoint({name: stored[name] for name in names if name in stored}, taken)

    def changes(self, before: Checkpoint) -> dict[str, list[str]]:
        after = self.snapshot(also=before.files)
        changed = {}
        for name in before.files.keys() | after.files.keys():
            old, new = before.files.get(name, ""), after.files.get(name, "")
            if old != new and not self._only_listing_changed(name, old, new, before.taken):
                changed[name] = [old, new]
        return changed

    def _file_clock(self) -> int:
        marker = self._folder / "clock"
        marker.touch()
        return marker.stat().st_ctime_ns

    def _only_listing_changed(self, name: str, old: str, new: str, since: int) -> bool:
        """A file that stopped being ignored was not created, and one that outgrew the limit was not deleted."""
        path = self.workspace / name
        with suppress(OSError):
            return (not old and path.lstat().st_ctime_ns < since) or (not new and path.is_file())
        return False

    def keep_all(self, names: Iterable[str]) -> dict[str, str]:
        """Store these files, and return the `mode:hash` of each; empty where there is no file."""
        versions, plain = dict.fromkeys(names, ""), {}
        if versions:
            self._create()
        for name in versions:
            path = self.workspace / name
            if path.is_symlink():
                digest = self._git("hash-object", "-w", "--stdin", given=os.readlink(path))
                versions[name] = f"{_LINK}:{digest.decode().strip()}"
            elif path.is_file():
                plain[name] = _EXECUTABLE if path.stat().st_mode & stat.S_IXUSR else _PLAIN
        for start in range(0, len(plain), _PATHS_A_COMMAND):
            batch = list(plain)[start : start + _PATHS_A_COMMAND]
            digests = self._git("hash-object", "-w", "--no-filters", "--", *batch).decode().split()
            versions |= {name: f"{plain[name]}:{digest}" for name, digest in zip(batch, digests, strict=True)}
        return versions

    def content(self, version: str) -> bytes:
        return self._git("cat-file", "blob", version.partition(":")[2]) if version else b""

    def restore(self, name: str, version: str) -> None:
        path, data = self.workspace / name, self.content(version)
        if path.parent.resolve() != path.parent:
            raise StoreError(f"Cannot restore {name}: a folder above it has become a link.")
        if path.is_symlink() or (path.is_file() and (not version or version.startswith(_LINK))):
            path.unlink()
        if not version:
            for folder in path.parents:
                if folder == self.workspace or not folder.is_relative_to(self.workspace) or not _remove_empty(folder):
                    break
        elif version.startswith(_LINK):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(os.fsdecode(data))
        else:
            write_whole(path, data)
            mode = stat.S_IMODE(path.stat().st_mode)
            is_executable = bool(mode & stat.S_IXUSR)
            if version.startswith(_EXECUTABLE) and not is_executable:
                path.chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
            elif is_executable and not version.startswith(_EXECUTABLE):
                path.chmod(mode & ~0o111)

    def _create(self) -> None:
        attributes = self._folder / "info" / "attributes"
        if attributes.exists():
            return
        make_private_folder(attributes.parent)
        with FileLock(self._folder / "snapshot.lock", timeout=120):
            if not attributes.exists():
                for stale in ("config.lock", "HEAD.lock"):
                    (self._folder / stale).unlink(missing_ok=True)
                self._git("init", "--quiet", "--template=", "--object-format=sha1")
                # Bytes are stored as they are, whatever the project's .gitattributes says.
                write_whole(attributes, b"* -text -filter -ident -working-tree-encoding\n")

    def _git(self, *arguments: str, given: str | bytes = b"") -> bytes:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment |= {"GIT_DIR": str(self._folder), "GIT_WORK_TREE": str(self.workspace)}
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "core.looseCompression=1", "-c", "core.fsync=none", *arguments]
        done = subprocess.run(
            command, input=os.fsencode(given), cwd=self.workspace, env=environment, capture_output=True, check=False
        )
        if done.returncode:
            raise StoreError(f"The checkpoint store failed: {one_line(done.stderr.decode(errors='replace'))}")
        return done.stdout


def _remove_empty(folder: Path) -> bool:
    try:
        folder.rmdir()
    except OSError:
        return False
    return True
