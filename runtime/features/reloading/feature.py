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

_WATCHED_FOLDERS = ("agents", "personas", "skills", "themes")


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

    async def start(self, stack: AsyncExitStack) -> None:
        if self.presence.has_screen:
            self.tasks.start(self._watch())

    def _folders(self) -> list[Path]:
        """The folders to watch. Recursion is avoided, since the saved conversations may be in the settings folder."""
        settings, skills = self.library.home.settings, self.library.skill_folders
        tops = [*(settings / name for name in _WATCHED_FOLDERS), *skills]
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
                    self._apply_changes({Path(path) for _, path in changes})
                    if self._folders() != folders:
                        break
            except (OSError, RuntimeError):  # For example, the system's limit on watches has been reached.
                return

    def _apply_changes(self, paths: set[Path]) -> None:
        home = self.library.home
        if any(path == home.config_file or path.is_relative_to(home.settings / "themes") for path in paths):
            self.notices.publish(StatusChanged(LEAD, dict(Status(look_edited=True))))
        if not self.team.lead.live:  # A running turn keeps the versions that it began with.
            self.reload()
