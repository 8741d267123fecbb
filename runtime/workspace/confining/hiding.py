"""Hiding a workspace's likely secrets from commands, in such a way that git still works."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from bandstand.runtime.workspace.confining.careful import Stamp, ask_git, fields, read_plain, stamp
from bandstand.runtime.workspace.confining.git_folders import git_folder_of
from bandstand.runtime.workspace.confining.survey import Findings, has_settled

_SHA1_DIGITS = 40


@dataclass
class Hidden:
    """How each likely secret is treated. One that is as git has it is left alone, since git would show it anyway."""

    # Git does not track these, and they cannot be read.
    untracked: list[Path] = field(default_factory=list)
    # These have changed, and git's version is shown in the place of each.
    stand_ins: dict[Path, bytes] = field(default_factory=dict)
    # Lines for an ignore file, so that `git add -A` passes over what it cannot read.
    ignore_lines: list[str] = field(default_factory=list)


class Hiding:
    """Asks git again only when a secret or an index has changed."""

    def __init__(self) -> None:
        self._known: dict[Path | None, tuple[object, Hidden]] = {}

    def decide(self, found: Findings) -> Hidden:
        by_checkout: dict[Path | None, list[Path]] = {}
        nearest_first = sorted(found.checkouts, reverse=True)
        for named in found.secrets:
            if os.path.isfile(named) or not os.path.islink(named):
                path = named.resolve()
                by_checkout.setdefault(next(filter(path.is_relative_to, nearest_first), None), []).append(path)
        hidden = Hidden()
        for checkout, paths in by_checkout.items():
            part = self._in_checkout(checkout, paths) if checkout else Hidden(paths)
            hidden.untracked += part.untracked
            hidden.stand_ins |= part.stand_ins
            hidden.ignore_lines += part.ignore_lines
        return hidden

    def _in_checkout(self, checkout: Path, paths: list[Path]) -> Hidden:
        files = {path: _files_of(path) for path in paths}
        watched = [git_folder_of(checkout) / "index", *paths, *(file for each in files.values() for file in each)]
        stamps: dict[Path, Stamp | None] = {path: stamp(path) for path in watched}
        if checkout in self._known and self._known[checkout][0] == stamps:
            return self._known[checkout][1]
        is_settled = all(has_settled(each[1]) for each in stamps.values() if each)
        tracked = _tracked(checkout, paths)
        hidden = Hidden()
        for path, inner in files.items():
            if tracked.keys().isdisjoint(inner):
                hidden.untracked.append(path)
                continue
            for file in inner:
                if file not in tracked:
                    hidden.untracked.append(file)
                elif not _has_content(file, tracked[file]):
                    hidden.stand_ins[file] = ask_git(checkout, "cat-file", "blob", tracked[file]) or b""
        for path in hidden.untracked:
            pattern = re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(path.relative_to(checkout)))
            hidden.ignore_lines.append("/" + pattern.replace("\n", "?"))
        self._known[checkout] = stamps if is_settled else None, hidden
        return hidden


def _files_of(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return [file for file in files if not os.path.islink(file)]


def _tracked(checkout: Path, paths: list[Path]) -> dict[Path, str]:
    """The id of the blob that the index has for each file."""
    names = [str(path.relative_to(checkout)) for path in paths]
    entries = fields(ask_git(checkout, "--literal-pathspecs", "ls-files", "--stage", "-z", "--", *names))
    return {checkout / entry.partition("\t")[2]: entry.split(" ")[1] for entry in entries}


def _has_content(file: Path, blob: str) -> bool:
    """The content itself is compared, since a command can forge what the index says of a file's size and times."""
    if (data := read_plain(file)) is None:
        return False
    algorithm = "sha1" if len(blob) == _SHA1_DIGITS else "sha256"
    forms = (data, data.replace(b"\r\n", b"\n"))
    return any(hashlib.new(algorithm, b"blob %d\0%b" % (len(form), form)).hexdigest() == blob for form in forms)
