"""Whether bubblewrap works here, and what to do if it does not."""

import functools
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.base.text import one_line

ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc")
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_BLOCKED_BY_APPARMOR = "AppArmor blocks bubblewrap"
_APPARMOR_REMEDY = """\
To let bubblewrap make the namespaces that it needs, give it an AppArmor profile:

sudo tee /etc/apparmor.d/bwrap <<'END'
abi <abi/4.0>,
profile bwrap {program} flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser -r /etc/apparmor.d/bwrap"""


def why_no_sandbox() -> str:
    """Why commands cannot be confined here; empty if they can."""
    if sys.platform != "linux":
        return "the sandbox needs Linux or WSL 2"
    program = shutil.which("bwrap")
    return _probe(program) if program else "bubblewrap is not installed"


def remedy() -> str:
    """What the user can run to mend what `why_no_sandbox` names, where that is known."""
    if why_no_sandbox() != _BLOCKED_BY_APPARMOR:
        return ""
    return _APPARMOR_REMEDY.format(program=Path(shutil.which("bwrap") or "").resolve())


@functools.cache
def has_overlays(folder: Path) -> bool:
    """Whether an overlay can keep its writes in this folder. That needs bubblewrap 0.11, and a file system that can."""
    with suppress(OSError, subprocess.SubprocessError), tempfile.TemporaryDirectory(prefix=".", dir=folder) as trial:
        lower, upper, work = (tempfile.mkdtemp(dir=trial) for _ in range(3))
        overlay = ["--overlay-src", lower, "--overlay", upper, work, lower]
        command = ["bwrap", "--ro-bind", "/", "/", *ISOLATION, *overlay, "mkdir", f"{lower}/made"]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
        return True
    return False


@functools.cache
def _probe(program: str) -> str:
    try:
        command = [program, "--ro-bind", "/", "/", *ISOLATION, "true"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.SubprocessError) as error:
        return f"bubblewrap does not start ({error})"
    if not done.returncode:
        return ""
    complaint = done.stderr.decode(errors="replace")
    with suppress(OSError):
        if APPARMOR_SWITCH.read_text().strip() == "1" and ("uid map" in complaint or "RTM_NEW" in complaint):
            return _BLOCKED_BY_APPARMOR
    return f"bubblewrap fails ({one_line(complaint, 120)})"
