"""What a sandbox must put right even if Bandstand is killed. The reaper then runs this file as a program."""

import json
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from bandstand.runtime.base.disk import unless_in_use
from bandstand.runtime.base.files import write_whole
from bandstand.runtime.workspace.confining.guard import Cover, Guard
from bandstand.runtime.workspace.confining.survey import Survey

_RECORD = "running.json"


def record(folder: Path, workspace: Path, temp: Path, covers: Iterable[Cover]) -> None:
    """`folder` is the sandbox's own, which it holds `in_use` while it lives."""
    state = {"workspace": str(workspace), "temp": str(temp), "covers": [asdict(cover) for cover in covers]}
    write_whole(folder / _RECORD, json.dumps(state).encode())


def clear_abandoned(parent: Path) -> list[str]:
    """Finish the work of those sandboxes of one workspace whose Bandstand has gone. Returns reports."""
    reports = []
    for path in parent.glob(f"*/{_RECORD}"):
        with suppress(OSError, ValueError), unless_in_use(path.parent) as is_abandoned:
            if not is_abandoned:
                continue
            state = json.loads(path.read_bytes())
            workspace = Path(state["workspace"])
            guard = Guard(workspace)
            try:
                checkouts = Survey(workspace).take().checkouts
                reports += guard.inspect(checkouts, [Cover(**cover) for cover in state["covers"]])
            finally:
                guard.close()
            shutil.rmtree(state["temp"], ignore_errors=True)
            shutil.rmtree(path.parent)
    return reports


if __name__ == "__main__":
    clear_abandoned(Path(sys.argv[1]))
