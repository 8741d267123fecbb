"""Which paths need the user's say, whatever tool or command touches them."""

import os
import re
from dataclasses import field
from functools import cached_property
from pathlib import Path

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.workspace.granting import can_grant

SECRET_FILE = re.compile(
    r"\.env(?!.*\.(example|sample|template|dist|defaults)$)([._-].*)?|.+\.env|\.envrc|\.dev\.vars"
    r"|id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*|.+\.(pem|key|p12|pfx|jks|keystore|ppk|kdbx|tfstate|tfvars)"
    r"|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|git-credentials)"
    r"|\.?(credentials|secrets?)\.(json|toml|ya?ml|txt|ini)|credentials|service[-_]account.*\.json",
    re.IGNORECASE | re.DOTALL,
)
SECRET_FOLDERS = frozenset({".ssh", ".aws", ".gnupg", ".kube", ".azure"})
# Installed packages hold many certificates and test keys, and none of the user's.
PACKAGE_FOLDERS = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
_HARMLESS_DEVICES = frozenset({Path("/dev/null")})
MAX_SEARCHED_FOR_SECRETS = 300_000


def looks_secret(path: str | Path) -> bool:
    *folders, name = str(path).lower().split("/")
    return bool(SECRET_FILE.fullmatch(name)) or not SECRET_FOLDERS.isdisjoint([*folders, name])


def secrets_under(folder: Path) -> list[Path] | None:
    """The likely secrets in a folder, or None if it is too large to search."""
    found = []
    pending = [str(folder)]
    seen = 0
    while pending:
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:
            continue
        seen += len(entries)
        if seen > MAX_SEARCHED_FOR_SECRETS:
            return None
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if SECRET_FILE.fullmatch(entry.name) and entry.is_file():
                    found.append(Path(entry.path))
            elif entry.name.lower() in SECRET_FOLDERS:
                found.append(Path(entry.path))
            elif entry.name not in PACKAGE_FOLDERS:
                pending.append(entry.path)
    return found


def _decides_later_runs(path: Path) -> bool:
    return ".git" in map(str.lower, path.parts) or can_grant(path.parts)


def real_paths(path: Path) -> tuple[Path, ...]:
    """Where a path leads and, if it is a link whose own name is sensitive, the link too."""
    real, named = Path(os.path.realpath(path)), Path(os.path.abspath(path))
    sensitive = looks_secret(named) or _decides_later_runs(named)
    return (real, named) if named != real and sensitive else (real,)


@frozen
class Boundary:
    """Tells which paths lie outside a workspace, may hold secrets, or can change what runs later."""

    workspace: Path
    home: Home
    # For a private copy: the project's root, and the paths in it, such as `.venv`, that are lent and not copied.
    original: Path | None = None
    borrowed: set[str] = field(default_factory=set, compare=False)

    @property
    def project(self) -> Path:
        return self.original or self.workspace

    @property
    def overlay(self) -> Path:
        """Where a copy keeps what its commands write in borrowed folders."""
        return self.workspace.parent / "overlay"

    def contains(self, path: Path) -> bool:
        return self._relative(path) is not None

    def in_project(self, path: Path) -> Path:
        """The path by which agents, commands and rules know a real file, which in a copy is the project's."""
        relative = self._relative(path) if self.original else None
        return path if relative is None else self.project / relative

    def in_copy(self, path: Path) -> Path:
        """The reverse of `in_project`."""
        if not self.original or not path.is_relative_to(self.original) or path.is_relative_to(self.workspace):
            return path
        relative = path.relative_to(self.original)
        if not self._is_borrowed(relative):
            return self.workspace / relative
        written = self.overlay / relative
        if any((self.overlay / each).is_char_device() for each in (relative, *relative.parents)):
            return self.workspace / relative  # An overlay marks what was deleted so, and nothing is at this path.
        return written if os.path.isfile(written) or (os.path.isdir(written) and not os.path.isdir(path)) else path

    @cached_property
    def own_folders(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys((self.home.settings.resolve(), self.home.data.resolve())))

    @cached_property
    def temp(self) -> Path:
        """The folder that sandboxed commands know as `/tmp`. The sandbox makes it when it is first needed."""
        # `tempfile` tries a write to choose its folder, and a full disk must not keep a conversation from opening.
        chosen = os.environ.get("TMPDIR", "")
        parent = chosen if os.path.isdir(chosen) else "/tmp"
        return Path(parent).resolve() / f"bandstand-sandbox-{os.urandom(8).hex()}"

    def is_scratch(self, path: Path) -> bool:
        """Whether it is an ordinary file in the sandbox's `/tmp`, which the file tools treat like the workspace."""
        return path.is_relative_to(self.temp) and not self.is_sensitive(path)

    def is_own(self, path: Path) -> bool:
        if self.original and self.contains(path):  # Copies lie in the data folder.
            return False
        return any(path.is_relative_to(folder) for folder in self.own_folders)

    def is_sensitive(self, path: Path) -> bool:
        return looks_secret(self._inside(path)) or self.is_own(path)

    def sensitive_among(self, paths: list[str]) -> list[str]:
        """The paths that `is_sensitive` holds for. They stay strings, since making many `Path`s is slow."""
        own, inside = tuple(f"{folder}/" for folder in self.own_folders), f"{self.workspace}/"
        if self.original:
            return [
                path
                for path in paths
                if (looks_secret(path[len(inside) :]) if path.startswith(inside) else self.is_sensitive(Path(path)))
            ]
        return [path for path in paths if path.startswith(own) or looks_secret(path.removeprefix(inside))]

    def is_protected(self, path: Path) -> bool:
        return _decides_later_runs(self._inside(path)) or self.is_own(path)

    def why_not_read(self, path: Path) -> str:
        """Why reading needs approval; empty if it does not."""
        if self.is_own(path):
            return "it holds Bandstand's own settings"
        if self.is_sensitive(path):
            return "it may hold secrets"
        if not self.contains(path) and path not in _HARMLESS_DEVICES:
            return "it is outside the workspace"
        return ""

    def why_not_write(self, path: Path) -> str:
        if self.is_protected(path) and not self.is_own(path):
            return "files there can change what runs later"
        return self.why_not_read(path)

    def _inside(self, path: Path) -> Path:
        return self._relative(path) or path

    def _relative(self, path: Path) -> Path | None:
        if path.is_relative_to(self.workspace):
            return path.relative_to(self.workspace)
        for root in (self.overlay, self.project) if self.borrowed else ():
            if path.is_relative_to(root) and self._is_borrowed(relative := path.relative_to(root)):
                return relative
        return None

    def _is_borrowed(self, relative: Path) -> bool:
        return any(str(each) in self.borrowed for each in (relative, *relative.parents))
