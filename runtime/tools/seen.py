"""Which versions of each file an agent knows, so that it never writes over work that it has not seen."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from bandstand.runtime.api.updates import USER, FilesChanged


def version_of(data: bytes) -> str:
    """The hash that git gives this content, which is how a workspace's record of changes names it too."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


class Reading(NamedTuple):
    """The lines of one version of a file that a call showed. They count from 0."""

    file: str
    version: str
    start: int
    end: int
    lines_in_file: int


class SeenVersions:
    """One for a whole team. Files are named by their place in the project, whichever copy of it they are in."""

    def __init__(self) -> None:
        # By agent and file, the latest last.
        self._versions: dict[tuple[str, str], list[str]] = {}
        # By agent, what its latest reply has read. The model sees none of it before that reply's calls are over.
        self._undelivered: dict[str, list[Reading]] = {}
        # By agent, file and version: the lines that it has read, each as a bit.
        self._lines_read: dict[tuple[str, str, str], int] = {}

    def add(self, agent: str, file: str, data: bytes) -> None:
        """The agent knows all of this content from now on, which outdates what it has read of the file."""
        self._undelivered[agent] = [each for each in self._undelivered.get(agent, []) if each.file != file]
        self._versions.setdefault((agent, file), []).append(version_of(data))

    def add_reading(self, agent: str, reading: Reading) -> None:
        self._undelivered.setdefault(agent, []).append(reading)

    def deliver(self, agent: str) -> None:
        """The agent has now seen what it read. An older copy is replaced only once it has read all of the new one."""
        for file, version, start, end, lines_in_file in self._undelivered.pop(agent, []):
            read = self._lines_read.get((agent, file, version), 0) | ((1 << end) - (1 << start))
            self._lines_read[agent, file, version] = read
            if read.bit_count() >= lines_in_file or not self.has_any(agent, file):
                self._versions.setdefault((agent, file), []).append(version)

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
