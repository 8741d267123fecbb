"""Runs a command inside bubblewrap: it sees the system's programs and the workspace, and has no network."""

import os
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.base.disk import in_use
from bandstand.runtime.base.home import folder_key
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.confining import loopback, remains
from bandstand.runtime.workspace.confining.bubblewrap import why_no_sandbox
from bandstand.runtime.workspace.confining.guard import Cover, Errand, Guard
from bandstand.runtime.workspace.confining.hindrances import Sight
from bandstand.runtime.workspace.confining.homes import PrivateHome
from bandstand.runtime.workspace.confining.layout import Layout, Mounts
from bandstand.runtime.workspace.confining.mounting import CopyMounts, Placing
from bandstand.runtime.workspace.confining.survey import MAX_FOLDERS, Findings, Survey

__all__ = ["CommandSettings", "Sandbox", "Visit", "why_no_sandbox"]

_TMP = Path("/tmp")
_ORDINARY = Errand()


@dataclass
class CommandSettings:
    """What the user has chosen about commands. A project shares these with its private copies."""

    policy: PolicyName = "low-risk"
    # More folders for the sandbox to show.
    readable: Sequence[str] = ()
    # Variables that commands may see although they look like secrets.
    passed_variables: Sequence[str] = ()
    check_seconds: float = 1800


@dataclass(eq=False)
class Visit:
    """One command's stay in the sandbox."""

    # The words to put before the command.
    words: list[str]
    cover: Cover
    sight: Sight
    home: PrivateHome
    held: ExitStack
    # What was put right while it ran, for its agent to read.
    reports: list[str] = field(default_factory=list)


class Sandbox:
    """Confines a workspace's commands. It looks the workspace over before each, and again when each has ended.

    Its methods block, and any thread may call them.
    """

    def __init__(self, boundary: Boundary, settings: CommandSettings, copy_mounts: CopyMounts | None = None) -> None:
        self.boundary = boundary
        self._settings, self._copy_mounts = settings, copy_mounts
        self._survey = Survey(boundary.workspace)
        # Every sandbox of this workspace has a folder here, with what must be put right if Bandstand is killed.
        self._all_folders = boundary.home.data / "sandboxes" / folder_key(boundary.project)
        self._folder = self._all_folders / boundary.temp.name
        self._guard = Guard(boundary.workspace, boundary.project, self._folder, boundary.temp)
        self._caches = boundary.home.data / "caches" / folder_key(boundary.project)
        self._layout = Layout(boundary, self._folder, self._caches)
        self._lock = threading.Lock()
        self._held = ExitStack()
        self._start: list[str] = []
        self._visits: list[Visit] = []
        self._unreported: list[str] = []
        # Commands that begin or end together share one look: any that starts after their request will do.
        self._looks_started = self._latest_good_look = 0
        self._found = Findings()
        self._prepared: dict[Errand, tuple[Mounts, Cover]] = {}

    @property
    def after_a_kill(self) -> list[str]:
        """The command that puts things right if Bandstand cannot."""
        return [sys.executable, "-P", "-m", remains.__name__, str(self._all_folders)]

    def enter(self, folder: Path, errand: Errand = _ORDINARY, command: str = "") -> Visit:
        """Call `leave` when the command, and all that it started, have ended."""
        asked_after = self._looks_started
        with self._lock, ExitStack() as held:
            try:
                self._open()
                self._look(asked_after)
                if self._copy_mounts:
                    mounts, cover = self._prepare(held.enter_context(self._copy_mounts.placing()), errand)
                else:
                    in_place = Placing(["--bind", *[str(self.boundary.workspace)] * 2], objects=[])
                    mounts, cover = self._prepared.get(errand) or self._prepare(in_place, errand)
                    self._prepared[errand] = mounts, cover
                home = PrivateHome.make(self.boundary.home.data / "homes", command)
                own_folders = self._layout.own_folders(home.folder)
                words = [*self._start, *own_folders, *mounts.words, "--chdir", str(self.inside(folder)), "--"]
                start, has_mounts = self.boundary.in_project(folder), bool(self.boundary.borrowed)
                sight = Sight(start, mounts.visible, mounts.secrets, self.boundary.temp, has_mounts)
                visit = Visit(words, cover, sight, home, held.pop_all())
                self._record([*self._visits, visit])
                self._visits.append(visit)
                return visit
            finally:
                self._rest_if_idle()

    def inspect(self, visit: Visit) -> None:
        """Put right what the commands that are still running have done so far, once this one's shell has exited."""
        asked_after = self._looks_started
        with self._lock:
            if self._visits:
                self._look(asked_after)
            self._report(visit.home.look(), [visit])

    def patrol(self) -> None:
        """Inspect, but only if a file that can grant something has changed. That is quick to tell."""
        with self._lock:
            if self._visits and self._guard.grants.has_changed():
                self._look(self._looks_started)

    @contextmanager
    def approved_write(self, path: Path, content: bytes) -> Iterator[None]:
        """What a file tool writes within this is not taken for a running command's work."""
        if not self._visits or not self.boundary.is_protected(path):
            yield
            return
        with self._lock:
            yield
            self._guard.grants.accept(path, content)

    def leave(self, visit: Visit) -> None:
        asked_after = self._looks_started
        with self._lock:
            if visit not in self._visits:
                return
            try:
                self._look(asked_after)
            finally:
                self._visits.remove(visit)
                self._report(visit.home.close(), [visit])
                visit.held.close()
                self._rest_if_idle()
            with suppress(OSError):
                self._record(self._visits)

    def take_reports(self) -> list[str]:
        """What has been put right since the last call, for the user to read. This does not block."""
        return [self._unreported.pop(0) for _ in range(len(self._unreported))]

    def close(self) -> None:
        for visit in list(self._visits):
            self.leave(visit)
        with self._lock:
            self._guard.close()
            shutil.rmtree(self.boundary.temp, ignore_errors=True)
            shutil.rmtree(self._folder, ignore_errors=True)
            self._held.close()
            self._start = []

    def outside(self, path: Path) -> Path:
        """Where the file really is that a command would find at this absolute path."""
        plain = Path(os.path.normpath(path))
        chosen = (Path(os.path.abspath(os.path.expanduser(each))) for each in self._settings.readable)
        as_they_are = [self.boundary.project, self.boundary.temp, Path.home(), *self.boundary.own_folders, *chosen]
        if not plain.is_relative_to(_TMP) or any(map(plain.is_relative_to, as_they_are)):
            return path
        self.boundary.temp.mkdir(mode=0o700, exist_ok=True)
        return self.boundary.temp / plain.relative_to(_TMP)

    def inside(self, path: Path) -> Path:
        """The path by which a command knows a real file."""
        if path.is_relative_to(self.boundary.temp):
            return _TMP / path.relative_to(self.boundary.temp)
        return self.boundary.in_project(path)

    def _open(self) -> None:
        self.boundary.temp.mkdir(mode=0o700, exist_ok=True)
        if not self._start:
            self._unreported += remains.clear_abandoned(self._all_folders)
            self._held.enter_context(in_use(self._folder))
            self._held.enter_context(in_use(self._caches))
            self._start = loopback.start_of_command(self._held)

    def _look(self, asked_after: int) -> None:
        if self._latest_good_look > asked_after:
            return
        self._looks_started += 1
        self._found, self._prepared = self._survey.take(), {}
        if self._copy_mounts:
            self._found = self._copy_mounts.with_borrowed(self._found)
        reports = self._guard.inspect(self._found.checkouts, [visit.cover for visit in self._visits])
        self._report(reports, self._visits)
        self._latest_good_look = self._looks_started

    def _report(self, reports: list[str], visits: list[Visit]) -> None:
        self._unreported += reports
        for visit in visits:
            visit.reports += reports

    def _prepare(self, placing: Placing, errand: Errand) -> tuple[Mounts, Cover]:
        if not self._found.complete:
            raise ToolError(
                f"The workspace has over {MAX_FOLDERS:,} folders, too many to hide its secrets. "
                "Run the command with outside_sandbox=true."
            )
        guarding, cover = self._guard.mounts(errand)
        git_folders = self._guard.folders.writable
        return self._layout.mounts(self._found, self._settings.readable, guarding, git_folders, placing), cover

    def _record(self, visits: list[Visit]) -> None:
        remains.record(self._folder, self.boundary, [each.cover for each in visits], [each.home for each in visits])

    def _rest_if_idle(self) -> None:
        if not self._visits:
            self._guard.rest()
            self._latest_good_look = 0  # The guard has let go of what that look took hold of.
