"""A folder that agents work in."""

from collections.abc import Callable, Sequence
from pathlib import Path

from bandstand.runtime.api.updates import Update
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.secrets import environment_without_secrets
from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.changes import ChangeLog
from bandstand.runtime.workspace.checkpointing import Recorder
from bandstand.runtime.workspace.checkpoints import Checkpointer
from bandstand.runtime.workspace.sandbox import Sandbox, why_no_sandbox
from bandstand.runtime.workspace.upkeep import Upkeep
from bandstand.runtime.workspace.versions import VersionStore


class Workspace:
    """A root folder with its boundary, the sandbox for its commands, and the record of what has changed in it.

    Each agent has one. A child starts in its parent's, and so shares it.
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
    ) -> None:
        """`conversation` is the name of its folder on disk, and `first_root` the workspace in which it began."""
        self.root = root
        self.boundary = Boundary(root, home)
        self.sandbox = Sandbox(self.boundary)
        store = VersionStore(home, root)
        self.changes = ChangeLog(store, publish, first_root or root)
        self._upkeep = Upkeep(store, home)
        self.recorder = Recorder(store, Checkpointer(store, home), self.changes, self._upkeep, conversation, warn)
        # The policy in force has commands run in the sandbox.
        self.confines_commands = False
        # Variables that commands may see although they look like secrets.
        self.passed_variables: Sequence[str] = ()

    def sandbox_in_force(self) -> Sandbox | None:
        return self.sandbox if self.confines_commands and not why_no_sandbox() else None

    def environment(self) -> dict[str, str]:
        return environment_without_secrets(self.passed_variables)

    async def close(self) -> None:
        await self.recorder.settled()
        await self._upkeep.close()
        await THREADS.run(self.sandbox.close)
