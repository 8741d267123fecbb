"""A folder that agents work in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from bandstand.runtime.api.updates import Update
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.secrets import environment_without_secrets
from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.changes import ChangeLog
from bandstand.runtime.workspace.checkpointing import Recorder
from bandstand.runtime.workspace.checkpoints import Checkpointer
from bandstand.runtime.workspace.confining.mounting import CopyMounts
from bandstand.runtime.workspace.sandbox import CommandSettings, Sandbox, why_no_sandbox
from bandstand.runtime.workspace.upkeep import Upkeep
from bandstand.runtime.workspace.versions import VersionStore


class Workspace:
    """A root folder with its boundary, the sandbox for its commands, and the record of what has changed in it.

    Each agent has one. A child shares its parent's, unless it has a private copy.
    """

    def __init__(
        self,
        root: Path,
        home: Home,
        publish: Callable[[Update], None] = lambda update: None,
        warn: Callable[[str], None] = lambda text: None,
        *,
        conversation: str = "",
        first_root: Path | None = None,
        original: "Workspace | None" = None,
    ) -> None:
        """`conversation` is the name of its folder on disk, and `first_root` the workspace in which it began.

        `original` is the project, if this is a private copy of it.
        """
        self.root, self.original = root, original
        self._publish, self._warn, self._conversation = publish, warn, conversation
        self.boundary = Boundary(root, home, original.root if original else None)
        self.settings: CommandSettings = original.settings if original else CommandSettings()
        self._copy_mounts = CopyMounts(self.boundary) if original else None
        self.sandbox = Sandbox(self.boundary, self.settings, self._copy_mounts)
        self.store: VersionStore = VersionStore(home, root, original.store if original else None)
        self.changes = ChangeLog(self.store, publish, first_root or root)
        self.upkeep: Upkeep = original.upkeep if original else Upkeep(self.store, home)
        self.checkpointer = Checkpointer(self.store, home)
        self.recorder = Recorder(self.store, self.checkpointer, self.changes, self.upkeep, conversation, warn)

    @cached_property
    def copies_folder(self) -> Path:
        return self.boundary.home.copies.resolve() / self._conversation

    def for_copy(self, name: str) -> "Workspace":
        """The workspace of a private copy of this project. It does not make the copy."""
        home, root = self.boundary.home, self.copies_folder / name / "files"
        return Workspace(root, home, self._publish, self._warn, conversation=self._conversation, original=self)

    @property
    def confines_commands(self) -> bool:
        """Whether the policy has commands run in the sandbox."""
        return self.settings.policy == "workspace" or (self.settings.policy == "low-risk" and bool(self.original))

    def sandbox_in_force(self) -> Sandbox | None:
        return self.sandbox if self.confines_commands and not why_no_sandbox() else None

    @contextmanager
    def outside_sandbox(self, folder: Path) -> Iterator[list[str]]:
        """The words to put before a command that is not confined. A copy is still mounted at the project's path."""
        if not self._copy_mounts or why_no_sandbox():
            yield []
            return
        with self._copy_mounts.placing() as placing:
            start = str(self.boundary.in_project(folder))
            yield ["bwrap", "--dev-bind", "/", "/", *placing.files, *placing.objects, "--chdir", start, "--"]

    def environment(self) -> dict[str, str]:
        return environment_without_secrets(self.settings.passed_variables)

    async def close(self) -> None:
        await self.recorder.settled()
        if not self.original:
            await self.upkeep.close()
        await THREADS.run(self.sandbox.close)
        if self.original:  # A copy may be made again, and nothing that the sandbox knew of it would hold.
            self.sandbox = Sandbox(self.boundary, self.settings, self._copy_mounts)
