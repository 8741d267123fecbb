"""The file system and the variables that a command is given, in bubblewrap's words."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.confining.git_settings import UserSettings
from bandstand.runtime.workspace.confining.hiding import Hidden, Hiding
from bandstand.runtime.workspace.confining.mounting import Placing
from bandstand.runtime.workspace.confining.survey import Findings
from bandstand.runtime.workspace.confining.visible import SYSTEM_SECRETS, visible_paths

# The folders of the home that last from one conversation to the next, and their names among the workspace's caches.
_CACHES = {".cache": "cache", ".npm": "npm"}
# These name places that commands cannot reach. Without them, programs use the usual ones, which are provided.
_UNSET = (
    *("XDG_CACHE_HOME", "GOCACHE", "GOTMPDIR", "UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "NPM_CONFIG_CACHE"),
    *("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"),
    "XDG_RUNTIME_DIR",
)
# Where commands find the files that are made for them.
_PROVIDED = "/run/bandstand"


@frozen
class Mounts:
    """The words for one command, and what they let it see."""

    words: list[str]
    visible: list[Path]
    secrets: list[Path]


class Layout:
    """Orders the mounts, of which each later one covers those before it."""

    def __init__(self, boundary: Boundary, own_folder: Path, caches: Path) -> None:
        self._boundary, self._caches = boundary, caches
        self._provided = own_folder / "provided"
        self._hiding = Hiding()
        self._git = UserSettings(boundary.project)

    def own_folders(self, private_home: str) -> list[str]:
        """The words that come before those of `mounts`: one command's `/tmp` and its home."""
        words = ["--bind", str(self._boundary.temp), "/tmp", "--setenv", "TMPDIR", "/tmp"]
        home = Path.home()
        if len(home.parts) > 1:  # A home at / cannot be hidden without hiding everything.
            words += ["--bind", private_home, str(home)]
        for name, stored_as in _CACHES.items():
            (self._caches / stored_as).mkdir(exist_ok=True)
            words += ["--bind", str(self._caches / stored_as), str(home / name)]
        return words

    def mounts(
        self, found: Findings, chosen: Sequence[str], guarding: list[str], git_folders: list[Path], placing: Placing
    ) -> Mounts:
        """`guarding` is in threes: a kind of mount, a real path, and that path again."""
        project, in_project = self._boundary.project, self._boundary.in_project
        hidden = self._hiding.decide(found)
        self._git.refresh()
        visible = visible_paths(self._boundary, chosen, found.virtual_environments, self._git.hooks_path)
        words = [word for path in visible for word in ("--ro-bind", str(path), str(path))]
        visible += [project, *map(in_project, git_folders)]
        words += [*self._git_settings(hidden, visible), *placing.files]
        for kind, path in zip(guarding[::3], map(Path, guarding[1::3]), strict=True):
            words += [kind, str(path), str(in_project(path))]
        roots = tuple(f"{root}/" for root in visible)
        emptied: list[str] = []
        for path in dict.fromkeys([*map(Path, SYSTEM_SECRETS), *self._boundary.own_folders, *hidden.untracked]):
            if f"{(place := str(in_project(path)))}/".startswith(roots) and os.path.exists(path):
                if os.path.isdir(path):
                    words += ["--tmpfs", place]
                    emptied = [*(each for each in emptied if not each.startswith(f"{place}/")), place]
                else:
                    words += ["--ro-bind", "/dev/null", place]
        for path, content in hidden.stand_ins.items():
            name = self._provide(content, executable=os.access(path, os.X_OK))
            words += ["--ro-bind", str(self._provided / name), str(in_project(path))]
        words += placing.objects
        # These exist only in memory, so a file that was moved there would be destroyed.
        for place in (*emptied, "/"):
            words += ["--remount-ro", place]
        for variable in _UNSET:
            words += ["--unsetenv", variable]
        return Mounts(words, visible, list(map(in_project, hidden.untracked)))

    def _git_settings(self, hidden: Hidden, visible: list[Path]) -> list[str]:
        ignored = self._provide(b"\n".join([self._git.ignored(), *map(os.fsencode, hidden.ignore_lines), b""]))
        attributes = self._provide(self._git.attributes())
        settings = self._provide(self._git.text(f"{_PROVIDED}/{ignored}", f"{_PROVIDED}/{attributes}"))
        words = ["--ro-bind", str(self._provided), _PROVIDED]
        if not any(map(Path.home().is_relative_to, visible)) and len(Path.home().parts) > 1:
            # Libraries that stand in for git look only in the usual place.
            usual = str(Path.home() / ".gitconfig")
            return [*words, "--ro-bind", str(self._provided / settings), usual, "--unsetenv", "GIT_CONFIG_GLOBAL"]
        return [*words, "--setenv", "GIT_CONFIG_GLOBAL", f"{_PROVIDED}/{settings}"]

    def _provide(self, content: bytes, *, executable: bool = False) -> str:
        """A file is named by its content, so it never changes under a command that is running."""
        mode = 0o755 if executable else 0o644
        path = self._provided / f"{hashlib.sha256(content).hexdigest()[:24]}-{mode:o}"
        if not path.exists():
            self._provided.mkdir(exist_ok=True)
            draft = self._provided / "draft"
            draft.write_bytes(content)
            draft.chmod(mode)
            draft.rename(path)
        return path.name
