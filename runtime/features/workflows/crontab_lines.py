"""Bandstand's lines in the user's crontab. Every other line is kept byte for byte."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
from crontab import CronItem, CronTab
from filelock import FileLock

from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home, folder_key
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError

# Debian's cron takes no longer command.
MAX_COMMAND_BYTES = 990
_EVERY_MINUTE = "* * * * *"
_OURS = re.compile(r" # bandstand:([0-9a-f]{16}):(\S+)\s*$")
_DAEMONS = ("cron", "crond", "cronie", "fcron")


@frozen
class CronLine:
    """One of our lines. The user may have edited its times, or made it a comment."""

    project_key: str
    name: str
    times: str
    enabled: bool

    def is_for(self, project: Path, name: str) -> bool:
        return self.project_key == folder_key(project) and self.name.casefold() == name.casefold()


class NoCrontabError(BandstandError):
    """Cron is not installed."""


def our_lines() -> list[CronLine]:
    return [ours for line in _read() if (ours := _parse(line))]


def install(home: Home, project: Path, name: str, times: str, command: str) -> None:
    """Give a workflow its line, in the place of any that it had."""
    # A line break would end the line, and crons differ on what a backslash means.
    if re.search(r"[\n\r\\]", command):
        raise BandstandError("Cron cannot take a path with a backslash or a line break in it. Rename that folder.")
    # The library escapes each %, which cron takes for a line break. It would also shorten the times, and
    # `1-31` does not mean to cron what `*` does, so those are written as they were given.
    job = CronItem(command, comment=f"bandstand:{folder_key(project)}:{name}")
    rest = os.fsencode(job.render().removeprefix(_EVERY_MINUTE))
    if len(rest) > MAX_COMMAND_BYTES:
        raise BandstandError(f"The paths make a line longer than cron's {MAX_COMMAND_BYTES} bytes. Shorten them.")
    _replace(home, project, name, times.encode() + rest + b"\n")


def remove(home: Home, project: Path, name: str) -> bool:
    """Returns whether there was a line."""
    return _replace(home, project, name, b"")


def is_cron_running() -> bool:
    if sys.platform == "darwin":  # launchd starts cron as soon as there is a crontab.
        return True
    processes = psutil.process_iter(["name", "status"])
    return any(each.info["name"] in _DAEMONS and each.info["status"] != psutil.STATUS_ZOMBIE for each in processes)


def _replace(home: Home, project: Path, name: str, new: bytes) -> bool:
    """The library's own `write` is not used: it rewrites the user's lines, and drops some of their variables."""
    make_private_folder(home.data / "workflows")
    with FileLock(home.data / "workflows" / "crontab.lock", mode=0o600):
        lines = _read()
        old = [at for at, line in enumerate(lines) if (ours := _parse(line)) and ours.is_for(project, name)]
        kept = [line for at, line in enumerate(lines) if at not in old]
        kept.insert(old[0] if old else len(kept), new)
        if (old or new) and (done := _crontab("-", b"".join(kept))).returncode:
            raise BandstandError(f"crontab refused the change: {_complaint(done)}")
    return bool(old)


def _parse(line: bytes) -> CronLine | None:
    text = os.fsdecode(line).strip()
    if not (tag := _OURS.search(text)):
        return None
    words = text.lstrip("# ").split()
    times = " ".join(words[: 1 if words[0].startswith("@") else 5])
    return CronLine(tag[1], tag[2], times, CronItem.from_line(text, cron=CronTab()).is_enabled())


def _read() -> list[bytes]:
    done = _crontab("-l")
    # After any other failure, writing would replace lines that were never read.
    if done.returncode and not re.search(rb"no crontab for|can't open .*No such file", done.stderr):
        raise BandstandError(f"Cannot read your crontab: {_complaint(done)}")
    return [line + b"\n" for line in done.stdout.removesuffix(b"\n").split(b"\n")] if done.stdout else []


def _crontab(argument: str, table: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    in_english = os.environ | {"LC_ALL": "C"}
    try:
        return subprocess.run(["crontab", argument], input=table, capture_output=True, env=in_english, check=False)
    except FileNotFoundError:
        raise NoCrontabError("Cron is not installed. On Debian or Ubuntu: sudo apt install cron") from None
    except OSError as error:
        raise BandstandError(f"Cannot run crontab: {error.strerror}.") from error


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return one_line(os.fsdecode(done.stderr)) or f"it ended with status {done.returncode}."
