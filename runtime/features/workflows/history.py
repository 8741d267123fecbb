"""The runs of one workflow in one project, and the lock that keeps them from overlapping."""

import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bandstand.runtime.base import jsonl
from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.home import Home, folder_key, short_path
from bandstand.runtime.base.records import Record
from bandstand.runtime.base.text import money
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.store.listing import summary_of
from bandstand.runtime.store.log import folder_of

# When there are twice as many, the older half is dropped.
RUNS_KEPT = 1000
# Whoever reads the history holds the lock for a moment, to see whether it is free.
_LOCK_SECONDS = 0.5


class WorkflowRun(Record):
    """One run. Each line of the file holds its id and the fields that changed. The names are a stored format."""

    id: str = ""
    scheduled: bool = False
    started: float = 0.0
    ended: float = 0.0
    # "running", "skipped", "cut short", or the state in which the lead ended.
    result: str = ""
    reason: str = ""
    conversation: str = ""
    # It is unknown if some model has no price.
    cost: float = 0.0
    unpriced: bool = False
    # What the conversation had cost before the run.
    cost_before: float = 0.0
    declined: int = 0

    @property
    def known_cost(self) -> float | None:
        return None if self.unpriced else self.cost

    @property
    def when(self) -> str:
        return f"{datetime.fromtimestamp(self.started):%Y-%m-%d %H:%M}"

    @property
    def in_brief(self) -> str:
        return f"{self.result}, {money(self.known_cost)}, {self.when}"


class History:
    """Appends to a workflow's file of runs, and reads it. The system drops the lock when its process dies."""

    def __init__(self, home: Home, project: Path, name: str) -> None:
        self._home, self.project, self.name = home, project, name
        stem = home.data / "workflows" / folder_key(project) / name.casefold()
        self.path = Path(f"{stem}.jsonl")
        # Where cron puts what a scheduled run writes to stderr.
        self.log = Path(f"{stem}.log")
        self._lock = FileLock(f"{stem}.lock", mode=0o600, thread_local=False)

    @classmethod
    def all_in(cls, home: Home, project: Path | None) -> Iterator["History"]:
        """Those of one project or, with None, of all. A workflow's history outlasts its file."""
        for path in sorted((home.data / "workflows").glob(f"{folder_key(project) if project else '*'}/*.jsonl")):
            header = jsonl.read(path).header
            yield cls(home, project or Path(str(header.get("project"))), str(header.get("workflow", path.stem)))

    def begin(self, run: WorkflowRun) -> None:
        """Take the lock and record the start. If the last run is still going, record that this one is skipped."""
        run = run.updated(WorkflowRun(started=time.time(), result="running"))
        if not self._acquire(_LOCK_SECONDS):
            reason = self._overlap()
            self.add(run.updated(WorkflowRun(result="skipped", reason=reason, ended=run.started, conversation="")))
            raise BandstandError(reason)
        try:
            self._trim()
            self.add(run)
        except BaseException:
            self._lock.release()
            raise

    def end(self, run: WorkflowRun) -> None:
        try:
            self.add(run.updated(WorkflowRun(ended=time.time())))
        finally:
            self._lock.release()

    def add(self, run: WorkflowRun) -> None:
        self._append(self.path, [run])

    def refuse_if_running(self) -> None:
        if self._is_running():
            raise BandstandError(self._overlap())

    def runs(self) -> list[WorkflowRun]:
        """The oldest first. One that has recorded no end costs what its conversation has cost so far."""
        is_running = self._is_running()
        runs = self._stored()
        begun = [run for run in runs if run.result != "skipped" and run.conversation]
        live = begun[-1] if begun and is_running else None
        return [self._unended(run, is_live=run is live) if run.result == "running" else run for run in runs]

    def unmerged(self, run: WorkflowRun) -> int:
        """How many private copies of its conversation wait for review now."""
        summary = summary_of(str(folder_of(self._home, run.conversation))) if run.conversation else None
        return summary.unmerged if summary else 0

    def _unended(self, run: WorkflowRun, *, is_live: bool) -> WorkflowRun:
        if summary := summary_of(str(folder_of(self._home, run.conversation))):
            cost = max(0.0, (summary.cost or 0.0) - run.cost_before)
            run = run.updated(WorkflowRun(cost=cost, unpriced=summary.cost is None))
        return run if is_live else run.updated(WorkflowRun(result="cut short", reason="Its process was killed."))

    def _stored(self) -> list[WorkflowRun]:
        fields: dict[str, dict[str, Any]] = {}
        for record in jsonl.read(self.path).records if self.path.exists() else ():
            line = WorkflowRun.read(record)
            fields.setdefault(line.id, {}).update(line)
        return [run for run in map(WorkflowRun.read, fields.values()) if 0 < run.started < 1e11]

    def _trim(self) -> None:
        if len(runs := self._stored()) >= 2 * RUNS_KEPT:
            draft = self.path.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            self._append(draft, runs[-RUNS_KEPT:])
            draft.replace(self.path)

    def _append(self, path: Path, runs: list[WorkflowRun]) -> None:
        lines = b"".join(jsonl.encode(dict(run)) for run in runs)
        try:
            jsonl.append(path, lines, "workflow-runs", {"workflow": self.name, "project": str(self.project)})
        except OSError as error:
            raise StoreError(f"Cannot write {short_path(path)}: {error.strerror}.") from error

    def _overlap(self) -> str:
        going = [run.conversation for run in self._stored() if run.result == "running"]
        where = f", as the conversation {going[-1]}" if going else ""
        return f"The last run of {self.name} is still going{where}. Runs never overlap: wait for it, or stop it."

    def _is_running(self) -> bool:
        if self._lock.is_locked or not self.path.exists():
            return self._lock.is_locked
        if is_free := self._acquire(0):
            self._lock.release()
        return not is_free

    def _acquire(self, seconds: float) -> bool:
        try:
            make_private_folder(self.path.parent)
            self._lock.acquire(seconds)
        except Timeout:
            return False
        except OSError as error:
            raise StoreError(f"Cannot write in {short_path(self.path.parent)}: {error.strerror}.") from error
        return True
