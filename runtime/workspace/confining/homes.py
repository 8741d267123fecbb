"""The folder that one command has for a home. It is on disk, since a file moved there may be the only copy."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from bandstand.runtime.base.disk import remove_tree
from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import one_line
from bandstand.runtime.workspace.confining.careful import names_in

# Programs keep their own files in dot-folders, except for Go.
_PROGRAMS_OWN = re.compile(r"\..*|go", re.DOTALL)


@dataclass
class PrivateHome:
    """No two commands share one, so none can lay a link where another's mounts will go. It is stored as JSON."""

    folder: str
    # In nanoseconds, by the file system's own clock.
    made_at: int
    # The paths in the home that the command spells out.
    named: list[str]
    # The entries that have been reported, and are kept.
    kept: list[str] = field(default_factory=list)

    @classmethod
    def make(cls, parent: Path, command: str) -> Self:
        make_private_folder(folder := parent / os.urandom(5).hex())
        named = re.findall(rf"(?:~|\$HOME|\$\{{HOME\}}|{re.escape(str(Path.home()))})[/\"']+([\w.@+/-]+)", command)
        return cls(str(folder), folder.stat().st_mtime_ns, list(map(os.path.normpath, named)))

    def look(self) -> list[str]:
        """Returns a report of what it has gained that must be kept."""
        new = [name for name in sorted(names_in(self.folder)) if name not in self.kept and self._holds_work(name)]
        if not new:
            return []
        self.kept += new
        return [
            f"A command wrote in {one_line(', '.join(f'~/{name}' for name in new), 300)}, but the sandbox has a home "
            f"folder of its own, so nothing reached the real one and later commands will not find it. What it wrote or "
            f"moved there is kept in {short_path(Path(self.folder))}."
        ]

    def close(self) -> list[str]:
        """Remove all that need not be kept, once the command has ended. Returns reports."""
        reports = self.look()
        for name in set(names_in(self.folder)).difference(self.kept):
            remove_tree(Path(self.folder, name))
        with suppress(OSError):
            os.rmdir(self.folder)
        return reports

    def _holds_work(self, top: str) -> bool:
        """Mounts leave only empty files and folders. A file that is older than the home was moved into it."""
        pending = [top]
        try:
            for name in pending:
                path = Path(self.folder, name)
                if path.is_symlink():
                    continue
                if path.is_dir():
                    pending += [f"{name}/{inner}" for inner in os.listdir(path)]
                elif (status := path.stat()).st_size and (
                    not _PROGRAMS_OWN.fullmatch(top)
                    or status.st_mtime_ns < self.made_at
                    or any(map(Path(name).is_relative_to, self.named))
                ):
                    return True
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False
