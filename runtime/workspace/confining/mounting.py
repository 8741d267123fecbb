"""Putting a private copy at the project's own path, in bubblewrap's words.

An installed project, a virtual environment and a brief all hold absolute paths. With the copy there, they lead into it.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.workspace.boundary import PACKAGE_FOLDERS, Boundary
from bandstand.runtime.workspace.confining.bubblewrap import has_overlays
from bandstand.runtime.workspace.confining.survey import Findings, Survey

# The folder beside a copy's files that holds a link to each object store which its repositories borrow from.
OBJECT_LINKS = "objects"


@frozen
class Placing:
    """The mounts that one command needs in order to work in a copy."""

    files: list[str]
    # The copy covers the project's repository, so its objects are mounted where the links to them were.
    objects: list[str]


class CopyMounts:
    """Gives each command of one copy its mounts. Any thread may call it."""

    def __init__(self, boundary: Boundary) -> None:
        self._boundary, self._folder = boundary, boundary.workspace.parent
        self._surveys: dict[str, Survey] = {}
        self._slots: set[int] = set()
        self._lock = threading.Lock()

    @contextmanager
    def placing(self) -> Iterator[Placing]:
        """Keep this open while the command runs, since no two overlays may use one work folder at a time."""
        with self._lock:
            slot = next(number for number in itertools.count() if number not in self._slots)
            self._slots.add(slot)
        try:
            yield Placing(self._files(self._folder / "work" / str(slot)), self._objects())
        finally:
            self._slots.discard(slot)

    def with_borrowed(self, found: Findings) -> Findings:
        """Add the secrets and the virtual environments of the borrowed folders, which the copy itself lacks."""
        for name in self._boundary.borrowed:
            if Path(name).name not in PACKAGE_FOLDERS and (folder := self._boundary.project / name).is_dir():
                inner = self._surveys.setdefault(name, Survey(folder)).take()
                found.secrets += inner.secrets
                found.virtual_environments += inner.virtual_environments
                found.complete &= inner.complete
        return found

    def _files(self, work: Path) -> list[str]:
        boundary = self._boundary
        words = ["--bind", str(boundary.workspace), str(boundary.project)]
        for number, name in enumerate(sorted(boundary.borrowed)):
            source, place = boundary.project / name, boundary.workspace / name
            # The user may have removed it since, or the agent may have moved the folder above it.
            if not (source.exists() and place.exists() and place.resolve() == place):
                continue
            if source.is_dir() and has_overlays(self._folder.parent.parent):
                own_folders = [boundary.overlay / name, work / str(number)]
                for folder in own_folders:
                    folder.mkdir(parents=True, exist_ok=True)
                words += ["--overlay-src", str(source), "--overlay", *map(str, own_folders), str(source)]
            else:
                words += ["--ro-bind", str(source), str(source)]
        return words

    def _objects(self) -> list[str]:
        links = self._folder / OBJECT_LINKS
        mounts = [("--ro-bind-try", str(link.readlink()), str(link)) for link in sorted(links.glob("*/*"))]
        return ["--tmpfs", str(links), *itertools.chain(*mounts)] if mounts else []
