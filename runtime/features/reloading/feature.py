"""Noticing edits to the user's files as they happen."""

import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from bandstand.runtime.api.state import Status
from bandstand.runtime.api.updates import LEAD, StatusChanged
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.personas import BUILT_IN_PERSONAS
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.feature import Feature, Requester
from bandstand.runtime.features.mcp.commands import ListMcpServers
from bandstand.runtime.features.mcp.config import server_paths
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.presence import Presence
from bandstand.runtime.team.team import Team


@dataclass(eq=False)
class Reloading(Feature):
    """Watches the user's files while there is a screen.

    Each turn reads changed files anyway. Watching lets the notice of an edit, or a new theme, appear between turns.
    """

    library: Library
    team: Team
    presence: Presence
    notices: Notices
    tasks: Tasks
    reload: Callable[[], None]
    request: Requester

    async def start(self, stack: AsyncExitStack) -> None:
        self.tasks.start(self._watch_while_there_is_a_screen())

    async def _watch_while_there_is_a_screen(self) -> None:
        """The watcher wakes ten times a second, and a detached process that waits must use no CPU."""
        presence = self.presence
        while True:
            await presence.changed.until(lambda: presence.has_screen)
            watching = self.tasks.start(self._watch())
            await presence.changed.until(lambda: not presence.has_screen)
            watching.cancel()

    def _folders(self) -> list[Path]:
        """The folders to watch. Recursion is avoided, since the saved conversations may be in the settings folder."""
        library = self.library
        tops = [library.home.settings / "themes", *(place.folder for place in library.places.all())]
        tops.remove(BUILT_IN_PERSONAS)
        # A folder that does not exist yet is seen to appear from its parent. A new skill's folder starts empty.
        inner = [*(each for top in tops for each in top.glob("*/")), *(path.parent for path in library.sources)]
        parents = (each.parent for each in (*tops, *server_paths(library.home, library.workspace)))
        folders = dict.fromkeys([library.home.settings, library.workspace, *parents, *tops, *inner])
        return [each for each in folders if each.is_dir()]

    async def _watch(self) -> None:
        watchfiles = await THREADS.run(__import__, "watchfiles")
        while folders := self._folders():
            # `awatch` does the same, but loads anyio's backend, which would delay the first answer.
            stop = threading.Event()
            batches = watchfiles.watch(*folders, recursive=False, debounce=200, step=100, stop_event=stop)
            try:
                while changes := await THREADS.run(next, batches, None):
                    if paths := {Path(path) for _, path in changes if self._matters(Path(path))}:
                        await self._apply_changes(paths)
                        if self._folders() != folders:
                            break
            except (OSError, RuntimeError):  # For example, the system's limit on watches has been reached.
                return
            finally:
                stop.set()

    async def _apply_changes(self, paths: set[Path]) -> None:
        home = self.library.home
        if any(path == home.config_file or path.is_relative_to(home.settings / "themes") for path in paths):
            self.notices.publish(StatusChanged(LEAD, dict(Status(look_edited=True))))
        if not self.team.lead.live:  # A running turn keeps the versions that it began with.
            self.reload()
            files = server_paths(home, self.library.workspace)
            # Subagents may outlive the lead's turn, and a restart would break their calls.
            at_work = any(agent.live for agent in self.team.agents.values())
            if not at_work and any(file.is_relative_to(path) for file in files for path in paths):
                try:
                    await self.request(ListMcpServers(refresh=True))
                except BandstandError as error:
                    self.notices.warn_once(str(error))

    def _matters(self, path: Path) -> bool:
        """The folders above ours are watched too, and their other files, such as a tool's logs, change all the time."""
        library = self.library
        folders = (library.home.settings, *(place.folder for place in library.places.all()))
        folders += tuple(server_paths(library.home, library.workspace))
        return any(path.is_relative_to(folder) or folder.is_relative_to(path) for folder in folders)
