"""Noticing edits to the user's files as they happen."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from bandstand.runtime.api.state import Status
from bandstand.runtime.api.updates import LEAD, StatusChanged
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.config.library import Library
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.presence import Presence
from bandstand.runtime.team.team import Team

_EDITED = ("agents", "personas", "skills", "themes")


@dataclass(eq=False)
class Reloading(Feature):
    """Each turn reads changed files anyway. Watching only adds the notice, and themes, without waiting for one."""

    library: Library
    team: Team
    presence: Presence
    notices: Notices
    tasks: Tasks
    reload: Callable[[], None]

    async def start(self, stack: AsyncExitStack) -> None:
        if self.presence.has_screen:
            self.tasks.start(self._watch())

    def _folders(self) -> list[Path]:
        """Each is watched without recursion, since the settings may share a folder with every conversation."""
        settings, skills = self.library.home.settings, self.library.skill_folders
        tops = [*(settings / name for name in _EDITED), *skills]
        inner = [each for top in tops for each in top.glob("*/")]
        return [
            each
            for each in dict.fromkeys([settings, *(each.parent for each in skills), *tops, *inner])
            if each.is_dir()
        ]

    async def _watch(self) -> None:
        watchfiles = await THREADS.run(__import__, "watchfiles")
        while folders := self._folders():
            try:
                async for changes in watchfiles.awatch(
                    *folders, recursive=False, debounce=200, step=100, rust_timeout=0
                ):
                    self._take({Path(path) for _, path in changes})
                    if self._folders() != folders:
                        break
            except (OSError, RuntimeError):  # Out of watches, say.
                return

    def _take(self, paths: set[Path]) -> None:
        home = self.library.home
        if any(path == home.config_file or path.is_relative_to(home.settings / "themes") for path in paths):
            self.notices.publish(StatusChanged(LEAD, dict(Status(look_edited=True))))
        if not self.team.lead.live:  # A running turn keeps the versions that it began with.
            self.reload()
