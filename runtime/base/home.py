"""Where settings and data live."""

import hashlib
import os
from pathlib import Path

from bandstand.runtime.base.frozen import frozen


@frozen
class Home:
    """The user's two folders: one for what they configure, and one for what Bandstand records."""

    settings: Path
    data: Path

    @classmethod
    def find(cls) -> "Home":
        if folder := os.environ.get("BANDSTAND_HOME"):
            return cls.at(Path(folder).expanduser())
        import platformdirs

        return cls(platformdirs.user_config_path("bandstand"), platformdirs.user_data_path("bandstand"))

    @classmethod
    def at(cls, folder: Path) -> "Home":
        return cls(folder.absolute(), folder.absolute())

    @property
    def config_file(self) -> Path:
        return self.settings / "config.json"

    @property
    def credentials_file(self) -> Path:
        return self.settings / "credentials.json"

    @property
    def conversations(self) -> Path:
        return self.data / "conversations"

    @property
    def checkpoints(self) -> Path:
        return self.data / "checkpoints"

    @property
    def copies(self) -> Path:
        return self.data / "copies"

    @property
    def logs(self) -> Path:
        return self.data / "logs"


def repository_root(folder: Path) -> Path | None:
    """The nearest folder with a `.git`, which is a file in a worktree or a submodule."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def workspace_of(folder: Path) -> Path:
    folder = folder.resolve()
    return repository_root(folder) or folder


def folder_key(folder: Path) -> str:
    """The name under which what belongs to a folder is stored."""
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def short_path(path: Path, start: Path | None = None) -> str:
    """A path as people write it: relative to `start` when inside it, else with `~`."""
    if start and path.is_relative_to(start):
        return str(path.relative_to(start))
    home = Path.home()
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else str(path)
