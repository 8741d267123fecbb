"""What commands may read outside the workspace: the system's programs, and the user's toolchains."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.confining.careful import names_in, read_line

# Only these are visible. The rest, such as /run and /var, holds other people's files and services' sockets.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/snap"),
    "/home/linuxbrew/.linuxbrew",
)
SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_TOOLCHAINS = (
    *(".pyenv", ".rustup", ".cargo/bin", ".cargo/registry", ".cargo/git", ".nvm", ".volta", ".bun", ".deno", ".asdf"),
    *(".rbenv", ".sdkman", "go", ".m2/repository", ".local/bin", ".local/lib", ".local/share/uv/python"),
    *(".local/share/uv/tools", ".local/share/pipx", ".local/share/mise", ".local/share/pnpm", ".local/share/fnm"),
    *(".local/share/virtualenvs", ".cache/pypoetry/virtualenvs", ".cache/node/corepack", ".cache/ms-playwright"),
)
# The variables that move a toolchain, and the parts of that folder which are needed. Cargo's also holds a token.
_MOVED_TOOLCHAINS = {
    **dict.fromkeys(("RUSTUP_HOME", "GOROOT", "GOMODCACHE", "JAVA_HOME", "PYENV_ROOT", "NVM_DIR"), ("",)),
    "CARGO_HOME": ("bin", "registry", "git"),
    "GOPATH": ("bin", "pkg/mod"),
}
# A folder on PATH that has one of these beside it is part of an installation, and needs the rest.
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "pkg/tool", "lib/node_modules", "lib/rustlib")
_PYTHON_PARTS = ("bin", "lib", "lib64", "include")
_HOOK_NAME = re.compile(r"(pre|post)-[a-z-]+|(prepare-commit|commit|applypatch)-msg|reference-transaction")


def visible_paths(
    boundary: Boundary, chosen: Sequence[str], virtual_environments: Sequence[Path], hooks_path: str
) -> list[Path]:
    """Those that exist, with none inside another. `chosen` are the user's `sandboxReadPaths`."""
    home, workspace = str(Path.home()), boundary.project
    installations = list(_on_path())
    found = [*installations, *_moved_toolchains(), *_git_hooks(hooks_path, boundary)]
    for environment in (*virtual_environments, *installations):
        found += _python_of(str(environment), boundary)
    too_wide = {str(each) for path in (Path(home), workspace) for each in (path, *path.parents)}
    paths = {
        *_SYSTEM,
        *(f"{home}/{name}" for name in _TOOLCHAINS),
        *(os.path.abspath(os.path.expanduser(path)) for path in chosen),
        *(path for path in map(os.path.normpath, found) if path not in too_wide),
    }
    outermost: list[str] = []
    for path in sorted(filter(os.path.exists, paths)):
        if not path.startswith((f"{workspace}/", *(f"{each}/" for each in outermost))):
            outermost.append(path)
    return list(map(Path, outermost))


def _on_path() -> Iterator[str]:
    for entry in filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep)):
        yield entry
        parent = os.path.dirname(entry.rstrip("/"))
        # That folder holds much besides programs, and what they need of it is listed above.
        is_shared = parent == f"{Path.home()}/.local"
        if not is_shared and any(os.path.exists(f"{parent}/{mark}") for mark in _INSTALLATION_MARKS):
            yield parent


def _moved_toolchains() -> Iterator[str]:
    for variable, parts in _MOVED_TOOLCHAINS.items():
        for folder in filter(os.path.isabs, os.environ.get(variable, "").split(os.pathsep)):
            yield from (f"{folder}/{part}" for part in parts)


def _git_hooks(hooks_path: str, boundary: Boundary) -> list[str]:
    """Git passes over a hook that it cannot see, in silence.

    A command may be able to write a setting that names any folder, so only one that holds hooks is given.
    """
    folder = os.path.normpath(boundary.project / os.path.expanduser(hooks_path))
    if not hooks_path or _is_forgeable(Path(folder), boundary):
        return []
    named = (f"{folder}/{name}" for name in names_in(os.path.realpath(folder)) if _HOOK_NAME.fullmatch(name))
    hooks = [hook for hook in named if os.path.isfile(hook) and os.access(hook, os.X_OK)]
    # A manager of dot-files makes each hook a link.
    targets = [os.path.normpath(os.path.join(folder, os.readlink(hook))) for hook in hooks if os.path.islink(hook)]
    return [folder, *(each for each in targets if not _is_forgeable(Path(each), boundary))] if hooks else []


def _python_of(environment: str, boundary: Boundary) -> Iterator[str]:
    """The installation that a virtual environment was made from.

    A command can write an environment that names any folder, so only the parts of a real Python are given.
    """
    if not os.path.exists(settings := f"{environment}/pyvenv.cfg"):
        return
    interpreter = os.path.realpath(f"{environment}/bin/python")
    named = re.findall(r"^home *= *(/[^\0\n]*)$", read_line(Path(settings)), re.MULTILINE)
    for prefix in {os.path.dirname(folder) for folder in (os.path.dirname(interpreter), *named)}:
        if glob.glob("lib*/py*/os.py", root_dir=prefix) and not _is_forgeable(Path(prefix), boundary):
            yield from (f"{prefix}/{part}" for part in _PYTHON_PARTS)


def _is_forgeable(prefix: Path, boundary: Boundary) -> bool:
    """Whether the way to it leads through a place where a command can put a link."""
    writable = (boundary.project, boundary.temp, *boundary.own_folders)
    steps = (Path(os.path.realpath(step)) for step in (prefix, *prefix.parents))
    return any(step.is_relative_to(root) for step in steps for root in writable)
