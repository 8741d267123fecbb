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
from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.confining.guard import RECORD, Cover, Guard
from bandstand.runtime.workspace.confining.homes import PrivateHome
from bandstand.runtime.workspace.confining.survey import Survey


def record(folder: Path, boundary: Boundary, covers: Iterable[Cover], homes: Iterable[PrivateHome]) -> None:
    """`folder` is the sandbox's own, which it holds `in_use` while it lives."""
    places = {"workspace": str(boundary.workspace), "project": str(boundary.project), "temp": str(boundary.temp)}
    state = {**places, "covers": [asdict(cover) for cover in covers], "homes": [asdict(home) for home in homes]}
    write_whole(folder / RECORD, json.dumps(state).encode())


def clear_abandoned(parent: Path) -> list[str]:
    """Finish the work of those sandboxes of one workspace whose Bandstand has gone. Returns reports."""
    reports = []
    for path in parent.glob(f"*/{RECORD}"):
        with suppress(OSError, ValueError), unless_in_use(path.parent) as is_abandoned:
            if not is_abandoned:
                continue
            state = json.loads(path.read_bytes())
            workspace = Path(state["workspace"])
            guard = Guard(workspace, Path(state.get("project", workspace)), path.parent, Path(state["temp"]))
            try:
                checkouts = Survey(workspace).take().checkouts
                reports += guard.inspect(checkouts, [Cover(**cover) for cover in state["covers"]])
            finally:
                guard.close()
            for home in state.get("homes", ()):
                reports += PrivateHome(**home).close()
            shutil.rmtree(state["temp"], ignore_errors=True)
            shutil.rmtree(path.parent)
    return reports


if __name__ == "__main__":
    clear_abandoned(Path(sys.argv[1]))
