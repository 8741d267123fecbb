"""A crontab that is only a file, and the means to write and run workflows."""

import json
import os
import re
import subprocess
from pathlib import Path

from support.terminal import BANDSTAND

_CRONTAB = """#!/bin/sh
if [ -e "$0.broken" ]; then echo "you are not allowed to use this program" >&2; exit 1; fi
case $1 in
-l) cat "$0.table" 2>/dev/null || { echo "no crontab for you" >&2; exit 1; } ;;
-) cat > "$0.table" ;;
*) exit 2 ;;
esac
"""


def stand_in_for_crontab(folder, monkeypatch):
    """Put a `crontab` first on the PATH, and return the file that it keeps its table in."""
    folder.mkdir()
    (folder / "crontab").write_text(_CRONTAB)
    (folder / "crontab").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder / "crontab.table"


def save_workflow(name, fields="", prompt="Tidy up.", within=".agents/workflows"):
    path = Path(within, name, "WORKFLOW.md").absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"---\n{fields}\n---\n{prompt}\n")
    return path


def workflow(*arguments, input=""):
    """The exit status, stdout and stderr of `bandstand workflow`."""
    done = subprocess.run([BANDSTAND, "workflow", *arguments], input=input, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout) if "--json" in arguments else done.stdout, done.stderr


def fire(line):
    """Run a line as cron does: up to the first bare %, in the home folder, and with next to no environment."""
    command = re.split(r"(?<!\\)%", line.split(maxsplit=5)[5])[0].replace("\\%", "%")
    environment = {"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin"}
    return subprocess.run(
        ["/bin/sh", "-c", command], input=b"", env=environment, cwd=Path.home(), check=False
    ).returncode
