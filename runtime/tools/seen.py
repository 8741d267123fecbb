"""Which versions of each file an agent knows, so that it never writes over work that it has not seen."""

import hashlib
from collections.abc import Sequence

from bandstand.runtime.api.updates import USER, FilesChanged


def version_of(data: bytes) -> str:
    """The hash that git gives this content, which is how a workspace's record of changes names it too."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


class SeenVersions:
    """One for a whole team. Files are named by their place in the project, whichever copy of it they are in."""

    def __init__(self) -> None:
        # By agent and file, the latest last.
        self._versions: dict[tuple[str, str], list[str]] = {}

    def add(self, agent: str, file: str, data: bytes) -> None:
        self._versions.setdefault((agent, file), []).append(version_of(data))

    def has_any(self, agent: str, file: str) -> bool:
        return (agent, file) in self._versions

    def knows(self, agent: str, file: str, data: bytes, changes: Sequence[FilesChanged], name: str) -> bool:
        """Whether this content is what the agent last saw, or what its own commands or an undo have made of that.

        `changes` are those recorded for the file, which they call `name`.
        """
        seen, version = self._versions.get((agent, file), []), version_of(data)
        for change in reversed(changes):
            before, after = (each.split(":")[1] if each else "" for each in change.files[name])
            if seen[-1:] == [version] or after != version:
                break
            if change.author != agent:
                return change.author == USER and version in seen
            version = before
        return seen[-1:] == [version] or not version
