"""Putting back what a command has done to `.agents/`, `.claude/` and the other files that can grant something.

A mount cannot guard what does not exist, and git cannot switch branches under one. So the files are compared with
their last accepted state. That state is on disk, where all Bandstands in the workspace share it and a kill leaves it.
"""

import fcntl
import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bandstand.runtime.base.files import write_whole
from bandstand.runtime.base.home import folder_key
from bandstand.runtime.workspace.confining.careful import Stamp, make_folders, names_in, open_up, read_plain, remove
from bandstand.runtime.workspace.confining.disarming import SET_ASIDE
from bandstand.runtime.workspace.confining.git_folders import git_folder_of
from bandstand.runtime.workspace.confining.provenance import Provenance, Version
from bandstand.runtime.workspace.confining.survey import has_settled
from bandstand.runtime.workspace.granting import GRANTING_STEPS, fits

MAX_KEPT_BYTES = 20_000_000
_STORE = "grants-"
_STATE = "accepted.json"
_MAX_NAMED = 8
_SECONDS_TO_SETTLE = 0.5
# For one running command, the inode of each path that it was given read-only.
ReadOnly = Mapping[str, int]


class Grants:
    """Accepts a change if no command could have made it, or if git made it from the user's own commits."""

    def __init__(self, workspace: Path, shared_folder: Path, running: Callable[[], list[ReadOnly]]) -> None:
        """`running` describes the commands of every Bandstand in the workspace."""
        self._workspace, self._shared, self._running = workspace, shared_folder, running
        self._store = shared_folder / f"{_STORE}{folder_key(workspace)}"
        self._provenance = Provenance(workspace)
        self._versions: dict[str, tuple[Stamp, Version]] = {}
        self._accepted: dict[str, Version] = {}
        self._glimpsed: dict[str, Version] = {}
        self._glimpsed_at = 0.0
        # The files that have had a second name since commands began to run. A write through that gets round a mount.
        self._linked: set[str] = set()
        # An open file keeps its inode's number from passing to another.
        self._held: dict[int, int] = {}

    def inspect(self) -> list[str]:
        """Put back what cannot be accepted, and keep the present state. Returns reports."""
        with self._locked():
            running = self._running()
            saved = self._load()
            if not running:
                self._provenance.commands_begin()
            checks = bool(running) and saved is not None
            before = self._accepted = saved or {}
            now = self._scan(self._roots(follow_new_links=not checks))
            changed = sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))
            doubtful = [name for name in changed if checks and not self._was_read_only(name, running)]
            self._provenance.forget(set(changed) - set(doubtful))
            refused = self._provenance.not_from_git(doubtful, before, now)
            reports = self._put_back(refused, before, now) if refused else []
            for name in refused:
                now.pop(name, None)
            now |= {name: before[name] for name in refused if name in before}
            self._accepted = now
            if now != saved:
                # What an accepted link leads to is accepted with it.
                if fresh := set(self._roots()) - set(self._roots(before)):
                    now |= self._scan(sorted(fresh)) | now
                self._save(now)
            return reports

    def has_changed(self) -> bool:
        """A quick look, for use while commands run. Git moves HEAD after the files, so it is given time to finish."""
        now = self._scan(self._roots())
        if now != self._glimpsed or os.path.lexists(git_folder_of(self._workspace) / "index.lock"):
            self._glimpsed, self._glimpsed_at = now, time.monotonic()
        return now != self._accepted and time.monotonic() - self._glimpsed_at > _SECONDS_TO_SETTLE

    def accept(self, path: Path, content: bytes) -> None:
        """Take this content for the user's, since a file tool wrote it with their approval."""
        if not path.is_relative_to(self._workspace) or not self._store.is_dir():
            return
        name = str(path.relative_to(self._workspace))
        with self._locked():
            if (saved := self._load()) is not None and any(map(Path(name).is_relative_to, self._roots(saved))):
                saved[name] = Version.of(content, os.lstat(path).st_mode)
                self._save(saved)

    def read_only(self) -> dict[str, int]:
        """The real paths that a mount can guard, with their inodes."""
        found = {}
        for root in self._roots():
            path = self._workspace / root
            with suppress(OSError):
                if os.path.realpath(path) == str(path):
                    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                    found[str(path)] = inode = os.fstat(descriptor).st_ino
                    if self._held.setdefault(inode, descriptor) != descriptor:
                        os.close(descriptor)
        return found

    def rest(self) -> None:
        self._provenance.commands_end()
        self._linked.clear()
        while self._held:
            os.close(self._held.popitem()[1])

    def discard(self, own_folder: str) -> None:
        """Remove the copies, unless the project has another sandbox."""
        if self._store.is_dir():
            with self._locked():
                others = set(names_in(self._shared)) - {own_folder}
                if all(name.startswith(_STORE) for name in others):
                    for name in others:
                        remove(self._shared / name)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        descriptor = os.open(self._shared, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _load(self) -> dict[str, Version] | None:
        with suppress(ValueError, KeyError, TypeError):
            state = json.loads(read_plain(self._store / _STATE) or b"")
            return {name: Version(*version) for name, version in state["files"].items()}
        return None

    def _save(self, files: dict[str, Version]) -> None:
        self._store.mkdir(mode=0o700, exist_ok=True)
        kept = set(names_in(self._store))
        for name, version in files.items():
            if version.blob not in kept:
                content = _content(self._workspace / name)
                if content is not None and Version.of(content, version.mode) == version:
                    write_whole(self._store / version.blob, content)
        write_whole(self._store / _STATE, json.dumps({"version": 1, "files": files}).encode())
        for name in kept - {_STATE, *(version.blob for version in files.values())}:
            remove(self._store / name)

    def _roots(self, accepted: Mapping[str, Version] | None = None, *, follow_new_links: bool = False) -> list[str]:
        """The granting paths that exist, and the places in the workspace to which accepted links among them lead.

        A command's own link is not followed, or all that it leads to would seem to be newly planted.
        """
        roots = [root for steps in GRANTING_STEPS for root in self._matching(self._workspace, steps)]
        files = self._scan(roots) if follow_new_links else self._accepted if accepted is None else accepted
        for name in (name for name, version in files.items() if stat.S_ISLNK(version.mode)):
            path = self._workspace / name
            # The kept copy comes first, since a command may have changed the link.
            target = read_plain(self._store / files[name].blob) or _content(path) or b""
            real = Path(os.path.realpath(path.parent / os.fsdecode(target)))
            if real.is_relative_to(self._workspace) and not path.is_relative_to(real):
                roots.append(str(real.relative_to(self._workspace)))
        return [root for root in dict.fromkeys(roots) if ".git" not in root.split("/")]

    def _matching(self, folder: Path, steps: Sequence[str]) -> Iterator[str]:
        for path in (folder / name for name in _listed(folder) if fits(name, steps[0])):
            if len(steps) == 1 or (path.is_symlink() and any(self._matching(path, steps[1:]))):
                yield str(path.relative_to(self._workspace))
            elif not path.is_symlink():
                yield from self._matching(path, steps[1:])

    def _scan(self, roots: list[str]) -> dict[str, Version]:
        found = {}
        pending = [root for root in roots if _is_direct(self._workspace / root)]
        for name in pending:
            path = self._workspace / name
            try:
                status = os.lstat(path)
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                # These hold installed packages, repositories and whole checkouts, and can be vast.
                if path.name not in ("node_modules", "__pycache__", ".git") and name != ".claude/worktrees":
                    pending += [f"{name}/{inner}" for inner in _listed(path)]
                continue
            if status.st_nlink > 1:
                self._linked.add(name)
            stamp = status.st_ino, status.st_ctime_ns, status.st_size
            if name in self._versions and self._versions[name][0] == stamp:
                found[name] = self._versions[name][1]
                continue
            content = _content(path)
            unread = Version(hashlib.sha256(repr(stamp).encode()).hexdigest(), status.st_mode)
            found[name] = unread if content is None else Version.of(content, status.st_mode)
            if has_settled(status.st_ctime_ns):
                self._versions[name] = stamp, found[name]
        return found

    def _was_read_only(self, name: str, running: list[ReadOnly]) -> bool:
        """Removing or replacing a path, from outside, lifts the mounts on it."""
        path = self._workspace / name
        inodes = {}
        for step in (path, *path.parents):
            with suppress(OSError):
                inodes[str(step)] = os.lstat(step).st_ino
        return name not in self._linked and all(inodes.items() & each.items() for each in running)

    def _put_back(self, names: list[str], before: Mapping[str, Version], now: Mapping[str, Version]) -> list[str]:
        places, failures = [], []
        for name in (name for name in names if name in now):
            try:
                places.append(self._set_aside(name))
            except OSError as error:
                failures.append(f"{name} could not be set aside: {error.strerror}. Check it yourself.")
        for name in (name for name in names if name in before):
            try:
                self._restore(name, before[name])
            except OSError as error:
                failures.append(f"{name} could not be put back: {error.strerror}. Check it yourself.")
        listed = ", ".join(names[:_MAX_NAMED]) + (" and more" if len(names) > _MAX_NAMED else "")
        report = f"{listed} changed while a command ran. Such files can grant rights, so the change was taken back"
        report += f" and is in {', '.join(dict.fromkeys(places))}." if places else "."
        return [f"{report} If it is wanted, the user can make it again, or approve it, once commands end.", *failures]

    def _set_aside(self, name: str) -> str:
        """Nothing is deleted, since the user may have made it. Returns the entry of the workspace that now has it."""
        top, slash, rest = name.partition("/")
        place = top + SET_ASIDE
        target = self._workspace / f"{place}{slash}{rest}"
        if os.path.lexists(target) or not _is_direct(target) or (slash and (self._workspace / place).is_file()):
            place = f"{top}.{os.urandom(3).hex()}{SET_ASIDE}"
            target = self._workspace / f"{place}{slash}{rest}"
        open_up(self._workspace)
        make_folders(self._workspace, target.parent.relative_to(self._workspace))
        make_folders(self._workspace, os.path.dirname(name))
        (self._workspace / name).rename(target)
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self._workspace / folder).rmdir()
        return place

    def _restore(self, name: str, version: Version) -> None:
        content = (self._store / version.blob).read_bytes()
        path = make_folders(self._workspace, os.path.dirname(name)) / os.path.basename(name)
        remove(path)
        if stat.S_ISLNK(version.mode):
            path.symlink_to(os.fsdecode(content))
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
                os.fchmod(file.fileno(), stat.S_IMODE(version.mode))


def _is_direct(path: Path) -> bool:
    return os.path.realpath(path.parent) == str(path.parent)


def _listed(folder: Path) -> list[str]:
    """A folder that cannot be listed may still be read from, so it is opened up."""
    if os.path.isdir(folder) and not os.path.islink(folder) and not os.access(folder, os.R_OK | os.X_OK):
        open_up(folder)
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _content(path: Path) -> bytes | None:
    """What git would store for a file or a link."""
    with suppress(OSError):
        if path.is_symlink():
            return os.fsencode(os.readlink(path))
        if path.stat().st_size <= MAX_KEPT_BYTES:
            return read_plain(path)
    return None
