"""Runs a command inside bubblewrap: it sees the system's programs and the workspace, and has no network."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.workspace.boundary import MAX_SEARCHED_FOR_SECRETS, Boundary, secrets_under

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc")
# Only these are visible. The rest, such as /run and /var, holds other people's files and services' sockets.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/snap")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_TOOLCHAINS = (
    *(".pyenv", ".rustup", ".cargo/bin", ".cargo/registry", ".cargo/git", ".nvm", ".volta", ".bun", ".deno", ".asdf"),
    *(".rbenv", ".sdkman", "go", ".m2/repository", ".local/bin", ".local/lib", ".local/share/uv/python"),
    *(".local/share/uv/tools", ".local/share/pipx", ".local/share/mise", ".local/share/pnpm", ".local/share/fnm"),
    *(".local/share/virtualenvs", ".cache/pypoetry/virtualenvs", ".gitconfig", ".config/git/ignore"),
)
# Git obeys these files if they appear, and a mount can guard only what exists.
_GIT_REDIRECTS = ("commondir", "config.worktree")


def why_no_sandbox() -> str:
    """Why commands cannot be confined here; empty if they can."""
    if sys.platform != "linux":
        return "the sandbox needs Linux or WSL 2"
    program = shutil.which("bwrap")
    return _probe(program) if program else "bubblewrap is not installed"


@functools.cache
def _probe(program: str) -> str:
    try:
        command = [program, "--ro-bind", "/", "/", *_ISOLATION, "true"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.SubprocessError) as error:
        return f"bubblewrap does not start ({error})"
    return f"bubblewrap fails ({one_line(done.stderr.decode(errors='replace'), 120)})" if done.returncode else ""


class Sandbox:
    """Builds the bubblewrap command line for a workspace, and clears away what its mounts leave behind."""

    def __init__(self, boundary: Boundary) -> None:
        self.boundary = boundary
        self.readable: Sequence[str] = ()
        self._temp: Path | None = None
        self._lock = threading.Lock()
        self._commands = 0
        # Empty folders that were made only so that a read-only mount could stand on them.
        self._placeholders: list[Path] = []
        self._must_not_appear: list[Path] = []

    def enter(self, folder: Path) -> list[str]:
        """The words to put before a command. Call `leave` when that command and all that it started have ended."""
        workspace = self.boundary.workspace
        if (secrets := secrets_under(workspace)) is None:
            raise ToolError(
                f"The workspace has over {MAX_SEARCHED_FOR_SECRETS:,} entries, too many to hide its secrets. "
                "Run the command with outside_sandbox=true."
            )
        with self._lock:
            self._temp = self._temp or Path(tempfile.mkdtemp(prefix="bandstand-sandbox-"))
            guarded = list(self._guarded())
            self._commands += 1
        visible = [Path(path) for path in dict.fromkeys(self._visible()) if os.path.exists(path)]
        words = ["bwrap", *_ISOLATION, "--bind", str(self._temp), "/tmp", "--setenv", "TMPDIR", "/tmp"]
        if len(Path.home().parts) > 1:  # A home at / cannot be hidden without hiding everything.
            words += ["--tmpfs", str(Path.home())]
        for path in visible:
            words += ["--ro-bind", str(path), str(path)]
        words += ["--bind", str(workspace), str(workspace), *guarded]
        hidden = [*map(Path, _SYSTEM_SECRETS), *self.boundary.own_folders, *(path.resolve() for path in secrets)]
        for path in dict.fromkeys(hidden):
            if os.path.exists(path) and any(path.is_relative_to(root) for root in (workspace, *visible)):
                words += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", "/dev/null", str(path)]
        return [*words, "--chdir", str(folder), "--"]

    def leave(self) -> None:
        with self._lock:
            self._commands -= 1
            self.sweep()
            if not self._commands:
                for placeholder in self._placeholders:
                    with suppress(OSError):
                        placeholder.rmdir()
                self._placeholders, self._must_not_appear = [], []

    def sweep(self) -> None:
        for path in self._must_not_appear:
            with suppress(OSError):
                path.unlink()

    def close(self) -> None:
        if self._temp:
            shutil.rmtree(self._temp, ignore_errors=True)

    def _visible(self) -> Iterator[str]:
        home = Path.home()
        known = [*_SYSTEM, *(str(home / name) for name in _TOOLCHAINS)]
        yield from known
        yield from (os.path.abspath(os.path.expanduser(path)) for path in self.readable)
        for entry in map(Path, filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep))):
            # A virtual or conda environment needs its libraries too.
            whole = any(os.path.exists(entry.parent / mark) for mark in ("pyvenv.cfg", "conda-meta"))
            path = entry.parent if whole else entry
            covered = any(path.is_relative_to(root) for root in known)
            if not covered and not home.is_relative_to(path) and not self.boundary.workspace.is_relative_to(path):
                yield str(path)
        # A linked worktree's history lives in the main checkout.
        if (pointer := self.boundary.workspace / ".git").is_file():
            history = (pointer.parent / pointer.read_text(errors="replace").removeprefix("gitdir:").strip()).resolve()
            yield from (str(each) for each in (history, *history.parents) if each.name == ".git")

    def _guarded(self) -> Iterator[str]:
        """The mounts that keep a command from changing what git or an agent would run later."""
        git = self.boundary.workspace / ".git"
        read_only = [self.boundary.workspace / ".agents"]
        if git.is_dir() and git not in self._placeholders:
            yield from ("--bind", str(git.resolve()), str(git.resolve()))  # A mount point cannot be moved aside.
            read_only += [git / "hooks", git / "modules", git / "worktrees"]
            redirects = [git / name for name in _GIT_REDIRECTS if git / name not in self._must_not_appear]
            read_only += [path for path in (git / "config", *redirects) if path.exists()]
            self._must_not_appear += [path for path in redirects if not path.exists()]
        else:  # A repository made here would have settings of the command's choosing.
            read_only.append(git)
        for path in read_only:
            if not os.path.lexists(path):
                path.mkdir()
                self._placeholders.append(path)
            if path.exists() and path.resolve().is_relative_to(self.boundary.workspace):
                yield from ("--ro-bind", str(path.resolve()), str(path.resolve()))
