"""Where the user's files are looked for, and what became of each that was found."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import field
from pathlib import Path

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.workspace.boundary import looks_secret

CLAUDE, CODEX, OPENCODE, GEMINI, JAZZ = "Claude Code", "Codex", "opencode", "Gemini CLI", "Jazz"
MAX_DEPTH = 5
MAX_FOLDERS = 5000
_NOT_SEARCHED = frozenset({".git", "node_modules", ".venv", "__pycache__"})
_GRANTING_FIELDS = ("permissionMode", "allowed-tools", "hooks", "mcpServers", "mcp_servers", "approval_policy")


@frozen
class Source:
    """Something that a file defines, and its fate. It is a row of /context and of `doctor`."""

    # A noun that takes an s in the plural, such as "role" or "MCP server".
    kind: str
    name: str
    path: Path
    # The program whose file it is; empty for Bandstand's own.
    tool: str = ""
    # Why it is not in use.
    skipped: str = ""
    # What the user should know although it is in use, such as a field that was ignored.
    notes: tuple[str, ...] = ()


@frozen
class Place:
    """A folder that holds files of one kind."""

    folder: Path
    tool: str = ""
    # The project that it belongs to. Anyone may have written such files, so they are trusted with less.
    project: Path | None = None
    # Where each folder really is. A place is made for one look at the files, so this does not go stale.
    _real: dict[str, str] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def rank(self) -> tuple[bool, bool]:
        """The lower wins a name: our files before another tool's, and then a project's before the user's."""
        return bool(self.tool), not self.project

    def check(self, path: Path) -> None:
        """A cloned repository could link to a private file, which would then be sent to the provider."""
        if not self.project:
            return
        folder = self.real_folder(path)
        # A file that is no link lies where its folder does.
        reals = (os.path.realpath(path), folder) if os.path.islink(path) else (os.path.join(folder, path.name),)
        if not all(_is_content(each, self.project) for each in reals):
            raise ConfigError(f"{short_path(path)} links to a secret, or outside the workspace. Put it in your own.")

    def real_folder(self, path: Path | str) -> str:
        """The folder of a file, with links followed. Following them anew for each file was most of its cost."""
        folder = os.path.dirname(path)
        if folder not in self._real:
            is_plain = folder.startswith(f"{self.folder}/") and not os.path.islink(folder)
            self._real[folder] = (
                f"{self.real_folder(folder)}/{os.path.basename(folder)}" if is_plain else os.path.realpath(folder)
            )
        return self._real[folder]

    def files(self, suffix: str) -> list[Path]:
        """Those with this ending, in subfolders too. A README describes the folder, and is not one of them."""
        found = (entry for entries, _ in self._walk() for entry in entries if entry.name.lower().endswith(suffix))
        return [Path(each.path) for each in found if each.name.lower() != "readme.md" and each.name[0] != "."]

    def marked_by(self, name: str) -> list[Path]:
        """The file of this name in each subfolder that has one. What lies below such a folder belongs to it."""
        found, top = [], str(self.folder)
        for entries, subfolders in self._walk():
            markers = [entry.path for entry in entries if entry.name.lower() == name]
            if markers and os.path.dirname(markers[0]) != top:
                found.append(Path(markers[0]))
                subfolders.clear()
        return found

    def _walk(self) -> Iterator[tuple[list[os.DirEntry[str]], list[str]]]:
        """Each folder's entries and subfolders, the shallowest first. The caller may prune the subfolders.

        Links are followed, since installers make them. The limits end a loop of links, or one to a huge folder.
        """
        pending = deque([(str(self.folder), 0)])
        for _ in range(MAX_FOLDERS):
            if not pending:
                return
            folder, depth = pending.popleft()
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError:
                continue
            subfolders = [each.path for each in entries if each.name not in _NOT_SEARCHED and _is_folder(each)]
            yield entries, subfolders
            if depth < MAX_DEPTH:
                pending += ((each, depth + 1) for each in subfolders)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """The listing already tells, except for a link."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def stays_inside(path: Path, project: Path) -> bool:
    """Whether a path leads to the project's own content: not outside, not to a secret, and not to git's settings."""
    return _is_content(os.path.realpath(path), project)


def _is_content(real: str, project: Path) -> bool:
    real, root = real + "/", os.path.join(project, "")
    inside = real.removeprefix(root)
    return real.startswith(root) and not looks_secret(inside.rstrip("/")) and ".git" not in inside.lower().split("/")


def ignored_grants(fields: Mapping[str, object]) -> list[str]:
    """A note on the fields with which a file would allow or start things by itself."""
    named = [key for key in _GRANTING_FIELDS if fields.get(key.lower()) not in (None, "", [], {})]
    return [f"{', '.join(named)} ignored: a file cannot grant itself anything"] if named else []
