"""A network of one interface, which a workspace's commands share with each other and not with the machine."""

import os
import shutil
import subprocess
from contextlib import ExitStack, suppress

from bandstand.runtime.workspace.confining.bubblewrap import ISOLATION

_WHOLE_SYSTEM = ("--ro-bind", "/", "/")


def start_of_command(stack: ExitStack) -> list[str]:
    """The words that start bubblewrap in a new shared network, which lasts until `stack` closes.

    Where that cannot be had, the words give each command a loopback of its own.
    """
    if nsenter := shutil.which("nsenter"):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            user, network = _new_namespaces(stack)
            joining = [nsenter, "--preserve-credentials", f"--user={user}", f"--net={network}"]
            words = [*joining, "bwrap", *ISOLATION, "--share-net"]
            trial = [*joining, "bwrap", *_WHOLE_SYSTEM, *ISOLATION, "--share-net", "true"]
            subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
            return words
    return ["bwrap", *ISOLATION]


def _new_namespaces(stack: ExitStack) -> list[str]:
    """An open descriptor keeps a namespace alive, so no process has to stay behind for it."""
    maker = ["bwrap", "--unshare-user", "--unshare-net", *_WHOLE_SYSTEM, "/bin/sh", "-c", "echo $$; read _"]
    paths = []
    with subprocess.Popen(maker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        pid = int(process.stdout.readline())
        for kind in ("user", "net"):
            descriptor = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
            stack.callback(os.close, descriptor)
            paths.append(f"/proc/{os.getpid()}/fd/{descriptor}")
    return paths
