"""Keeping a repository's history where commands cannot remove it, and putting it back.

A commit needs git's folder to be writable, and what can be written can be deleted. So a folder inside it, which
commands can only read, holds a hard link to every object and a copy of the refs, their logs and the index.
"""

import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bandstand.runtime.workspace.confining import refs
from bandstand.runtime.workspace.confining.careful import (
    Stamp,
    ask_git,
    make_folders,
    names_in,
    read_plain,
    remove,
    stamp,
    write_plain,
)
from bandstand.runtime.workspace.confining.survey import has_settled

KEEP_FOLDER = "bandstand-keep"
# Only something that empties git's folder removes this file, and `git init` does not make it again.
CANARY = "bandstand-canary"
# Its log holds what deleted branches, tags and stashes stood at. It is not under `refs/`, so `--all` leaves it out.
DROPPED = "DROPPED_HEAD"

_SINGLE_FILES = ("HEAD", DROPPED, "shallow", "info/exclude", "info/sparse-checkout", "objects/info/alternates")
_TREES = ("refs", "logs", "reftable")
_SAVED_REFS = "refs.json"
# The keep is flat: an object's path, with this in place of each slash, is its name there.
_SLASH = "+"
_OBJECT = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/\w+-[0-9a-f]+\.(pack|idx|promisor|mtimes))")
_SECONDS_FOR_GIT_TO_FINISH = 0.05


class History:
    """The keep of one of git's folders. Any number of Bandstands may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.keep = folder / KEEP_FOLDER
        self._mark: BinaryIO | None = None
        self._is_up_to_date = False
        # The folder is held open, so that the keep can be found and removed wherever it is moved.
        self._descriptor: int | None = None
        # The branches whose settings git could not change: each one's new name, or None if it was deleted.
        self._unsettled: list[tuple[str, str | None]] = []
        self._forget()

    def _forget(self) -> None:
        self._contents: dict[str, tuple[Stamp | None, bytes]] = {}
        self._object_folders: dict[str, Stamp | None] = {}
        self._kept: dict[str, set[str]] = {}
        self._saved: refs.Files = {}
        self._keep_stamp: Stamp | None = None

    def update(self, *, tell_of_dropped: bool = True) -> list[str]:
        """Mend what commands have damaged, keep the present state, and count as in use. Returns what to report."""
        if not self._is_up_to_date:
            self._forget()
        self._is_up_to_date = False
        with self._locked():
            if self._descriptor is None:
                self._descriptor = os.open(self.folder, os.O_PATH)
            if stamp(self.keep) != self._keep_stamp:
                self._load()
            # While no command runs, whatever happens to the repository is the user's own doing.
            commands_ran = bool(names_in(self.keep / "marks"))
            lost_objects = self._keep_objects(put_back=commands_ran)
            files = self._read_files()
            reports: list[str] = []
            if commands_ran and files != self._saved:
                self._unsettled += refs.departed_branches(self._saved, files)
                files, reports = self._mend(files, tell_of_dropped=tell_of_dropped)
            if lost_objects and not reports:
                reports = ["objects were removed, and Bandstand has put them back"]
            self._save(files)
            self._take_mark()
            self._keep_stamp = stamp(self.keep)
        self._is_up_to_date = True
        return reports

    def release(self) -> None:
        """None of this sandbox's commands runs any longer."""
        if self._mark:
            if self._is_up_to_date:  # Otherwise the mark stays, so that the repair is tried again.
                with suppress(OSError):
                    os.unlink(_place_of(self._mark.fileno()))
            self._mark.close()
            self._mark = None
        if self._unsettled:
            with suppress(OSError), self._locked():
                # Git replaces the settings file, which would lift the mount on it for a command that still runs.
                if not names_in(self.keep / "marks"):
                    self._settle_branches()

    def has_moved(self) -> bool:
        return self._descriptor is not None and _place_of(self._descriptor) != self.folder

    def discard(self) -> None:
        """Remove the keep, unless another sandbox's commands depend on it."""
        self.release()
        if self._descriptor is not None:
            self.folder = _place_of(self._descriptor)
            self.keep = self.folder / KEEP_FOLDER
            os.close(self._descriptor)
            self._descriptor = None
        if self.keep.is_dir():
            with self._locked():
                if not names_in(self.keep / "marks"):
                    remove(self.folder / CANARY)
                    remove(self.keep)

    def _settle_branches(self) -> None:
        """Finish `git branch -m` and `-d`, which cannot write the settings from the sandbox."""
        present = refs.values(self._read_files())
        for old, new in self._unsettled:
            if f"refs/heads/{old}" not in present and read_plain(self.folder / "config"):
                change = ["--rename-section", f"branch.{old}", f"branch.{new}"]
                change = change if new else ["--remove-section", f"branch.{old}"]
                ask_git(Path("/"), "config", "--file", str(self.folder / "config"), *change)
        self._unsettled = []

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if os.path.realpath(self.folder) != str(self.folder):
            raise FileNotFoundError(self.folder)
        while True:
            descriptor = os.open(make_folders(self.folder, KEEP_FOLDER), os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if os.fstat(descriptor).st_nlink:  # Otherwise it was discarded during the wait.
                    yield
                    return
            finally:
                os.close(descriptor)

    def _take_mark(self) -> None:
        """A mark says that a sandbox has commands running. One that is not locked was left by a kill."""
        marks = make_folders(self.keep, "marks")
        for name in names_in(marks):
            with suppress(OSError), open(os.open(marks / name, os.O_RDONLY | os.O_NONBLOCK), "rb") as mark:
                fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (marks / name).unlink()
        if not self._mark:
            self._mark = (marks / os.urandom(6).hex()).open("xb")
            fcntl.flock(self._mark, fcntl.LOCK_EX)

    def _load(self) -> None:
        """A repository that a command made may come with a forged keep, so every name in it is checked."""
        self._forget()
        for name in names_in(self.keep):
            if _OBJECT.fullmatch(path := name.replace(_SLASH, "/")):
                self._kept.setdefault(os.path.dirname(path), set()).add(path)
        with suppress(ValueError, AttributeError):
            saved = json.loads(read_plain(self.keep / _SAVED_REFS) or b"{}")
            self._saved = {name: text.encode("latin-1") for name, text in saved.items() if _is_saved(name)}

    def _keep_objects(self, *, put_back: bool) -> bool:
        """Returns whether any that the history needs had to be put back. Git itself removes those it has packed."""
        packed = False
        missing: list[str] = []
        names = names_in(self.folder / "objects")
        for inner in {*self._kept, *(f"objects/{name}" for name in names)}:
            now = stamp(f"{self.folder}/{inner}")
            if now and now == self._object_folders.get(inner):
                continue
            self._object_folders[inner] = now if now and has_settled(now[1]) else None
            listed = names_in(self.folder / inner) if names else []
            present = {path for name in listed if _OBJECT.fullmatch(path := f"{inner}/{name}")}
            kept = self._kept.setdefault(inner, set())
            for path in present - kept:
                with suppress(FileNotFoundError):
                    _link(f"{self.folder}/{path}", f"{self.keep}/{path.replace('/', _SLASH)}")
                    kept.add(path)
                    packed |= inner == "objects/pack"
            for path in kept - present:
                if put_back:
                    missing.append(path)
                else:
                    (self.keep / path.replace("/", _SLASH)).unlink(missing_ok=True)
                    kept.remove(path)
        lost = bool(missing) and not packed and not self._is_whole()
        for path in missing:
            make_folders(self.folder, os.path.dirname(path))
            _link(self.keep / path.replace("/", _SLASH), self.folder / path)
        return lost

    def _is_whole(self) -> bool:
        walk = ("rev-list", "--quiet", "--objects", "--all", "--indexed-objects", "--missing=allow-promisor")
        return ask_git(Path("/"), f"--git-dir={self.folder}", *walk) is not None

    def _read_files(self) -> refs.Files:
        # Git packs a ref before it removes the ref's own file, so the packed ones are read last.
        singles = [name for name in _SINGLE_FILES if not self._is_behind_link(name)]
        contents = {}
        for name in (*self._files_under(_TREES), *singles, CANARY, "packed-refs"):
            path = f"{self.folder}/{name}"
            if not (now := stamp(path)):
                continue
            if name in self._contents and self._contents[name][0] == now:
                contents[name] = self._contents[name]
            elif (data := read_plain(path)) is not None:
                contents[name] = now if has_settled(now[1]) else None, data
        self._contents = contents
        return {name: data for name, (_, data) in contents.items()}

    def _is_behind_link(self, name: str) -> bool:
        return any(os.path.islink(f"{self.folder}/{name[: slash.start()]}") for slash in re.finditer("/", name))

    def _files_under(self, tops: tuple[str, ...]) -> Iterator[str]:
        pending = [top for top in tops if not os.path.islink(f"{self.folder}/{top}")]
        for inner in pending:
            with suppress(OSError), os.scandir(f"{self.folder}/{inner}") as entries:
                for entry in entries:
                    name = f"{inner}/{entry.name}"
                    if not entry.is_dir(follow_symlinks=False):
                        if not name.endswith(".lock"):
                            yield name
                    elif name != "logs/refs/remotes":  # There can be thousands, and they hold nobody's own work.
                        pending.append(name)

    def _mend(self, files: refs.Files, *, tell_of_dropped: bool) -> tuple[refs.Files, list[str]]:
        if self._damaged(files):
            # Git may be half-way through a change, which looks the same for a moment.
            time.sleep(_SECONDS_FOR_GIT_TO_FINISH)
            files = self._read_files()
        if not (damaged := self._damaged(files)):
            reports = self._note_dropped(self._saved, files)
            return self._read_files(), reports if tell_of_dropped else []
        mended = {**files, **{name: self._saved[name] for name in damaged}}
        if CANARY in damaged:
            # What a new repository has put in the place of a packed ref would hide it.
            for name in (refs.values(self._saved).keys() & files.keys()) - self._saved.keys():
                remove(self.folder / name)
                del mended[name]
        for name in damaged:
            write_plain(self.folder, name, self._saved[name])
        if not (self.folder / "commondir").exists():
            for name in ("refs", "objects"):
                if not (self.folder / name).is_dir():
                    make_folders(self.folder, name)
        if (self.keep / "index").exists() and (CANARY in damaged or not (self.folder / "index").exists()):
            _link(self.keep / "index", self.folder / "index")
        # The damage may still be going on, so what is saved is what was put back, and not what is there now.
        return mended, ["the repository was damaged, and Bandstand has put back its history, branches and stashes"]

    def _damaged(self, files: refs.Files) -> list[str]:
        log = self._saved.get("logs/HEAD")
        log_goes_on = bool(log) and files.get("logs/HEAD", b"").startswith(log or b"")
        if CANARY in self._saved and CANARY not in files and not log_goes_on:
            return list(self._saved)
        if damaged := refs.damaged_files(self._saved, files):
            # Something other than git has been here, so whatever else has gone was not meant to either.
            old, new = refs.values(self._saved), refs.values(files)
            gone = self._saved.keys() - files.keys() - {CANARY}
            damaged += [name for name in gone if name not in old or old[name] != new.get(name)]
        return damaged

    def _note_dropped(self, before: refs.Files, now: refs.Files) -> list[str]:
        """Deleting with git is taken as meant, but what was deleted stays within reach."""
        old, new = refs.named_commits(before), refs.named_commits(now)
        still_named = set(new.values())
        dropped = {name: commit for name, commit in old.items() if name not in new and commit not in still_named}
        if not dropped:
            return []
        log = now.get(f"logs/{DROPPED}", b"")
        for name, commit in dropped.items():
            line = f"{'0' * len(commit)} {commit} Bandstand <> {int(time.time())} +0000\t{name}\n"
            log += line.encode(errors="replace")
        write_plain(self.folder, f"logs/{DROPPED}", log)
        write_plain(self.folder, DROPPED, f"{commit}\n".encode())
        # Every `git stash pop` drops one stash, which is not worth a word.
        if len(dropped) == 1 and name.startswith("stash"):
            return []
        return [f"{', '.join(dropped)} went while a command ran; `git reflog {DROPPED}` lists the commits"]

    def _save(self, files: refs.Files) -> None:
        if CANARY not in files:
            files = {**files, CANARY: b"Bandstand's sandbox notices by this file that the folder was emptied.\n"}
            write_plain(self.folder, CANARY, files[CANARY])
        if files != self._saved:
            texts = {name: data.decode("latin-1") for name, data in files.items()}
            write_plain(self.keep, _SAVED_REFS, json.dumps(texts).encode())
            self._saved = files
        # Git replaces the index and never writes into it, so a link is as good as a copy.
        if (index := stamp(self.folder / "index")) and index != stamp(self.keep / "index"):
            with suppress(FileNotFoundError):
                _link(self.folder / "index", self.keep / "index")


def _place_of(descriptor: int) -> Path:
    return Path(os.readlink(f"/proc/self/fd/{descriptor}"))


def _is_saved(name: str) -> bool:
    in_tree = name.partition("/")[0] in _TREES and ".." not in name.split("/") and "\0" not in name
    return in_tree or name in (*_SINGLE_FILES, CANARY, "packed-refs")


def _link(source: str | Path, target: str | Path) -> None:
    """Give a file a second name, or copy it where the file system has no hard links."""
    try:
        os.link(source, target, follow_symlinks=False)
    except FileExistsError:
        remove(Path(target))
        _link(source, target)
    except FileNotFoundError:
        raise
    except OSError:
        if os.path.isfile(source):
            shutil.copy2(source, target, follow_symlinks=False)
