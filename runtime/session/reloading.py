"""Noticing edits to the user's files as they happen."""

from contextlib import AsyncExitStack
from pathlib import Path

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.session.feature import Feature
from bandstand.runtime.updates import LEAD, StatusChanged

_EDITED = ("agents", "personas", "skills", "themes")


class Reloading(Feature):
    """Each turn reads changed files anyway. Watching only adds the notice, and themes, without waiting for one."""

    async def start(self, stack: AsyncExitStack) -> None:
        if self.session.requests.attended:
            self.session.background(self._watch())

    def _folders(self) -> list[Path]:
        """Each is watched without recursion, since the settings may share a folder with every conversation."""
        settings, skills = self.session.home.settings, self.session.library.skill_folders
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
        session, settings = self.session, self.session.home.settings
        if any(path == session.home.config_file or path.is_relative_to(settings / "themes") for path in paths):
            session.publish(StatusChanged(LEAD, {"look_edited": True}))
        if not session.team.lead.live:  # A running turn keeps the versions that it began with.
            session.reload()
