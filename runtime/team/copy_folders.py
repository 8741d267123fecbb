"""The folders of one conversation's private copies: making and removing them, and moving agents in and out."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import ExitStack, asynccontextmanager
from typing import Any, TypeVar

from bandstand.runtime.base.disk import LOCK_NAME, in_use, remove_tree
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.workspace.private_copy import PrivateCopy
from bandstand.runtime.workspace.workspace import Workspace

T = TypeVar("T")
# Making a copy keeps the disk and every core busy, so more at once would only hold up everything else.
_MADE_AT_ONCE = 2


class Steps:
    """Work on copies that runs to its end even if the agent that asked for it is stopped."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._running: set[asyncio.Task[Any]] = set()

    async def whole(self, step: Coroutine[Any, Any, T]) -> T:
        return await asyncio.shield(self.start(step))

    def in_background(self, step: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        """Its failure is a warning."""

        async def warning_of_failure() -> None:
            try:
                await step
            except (OSError, BandstandError) as error:
                self._notices.warn_once(f"{describe_error(error).rstrip('.')}. Mend the cause, or discard it in /diff.")

        return self.start(warning_of_failure())

    def start(self, step: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(step)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def settled(self) -> None:
        while self._running:
            await asyncio.wait(self._running)


class CopyFolders:
    """Puts copies on the disk and takes them off it. It knows nothing of their records."""

    def __init__(self, project: Workspace, steps: Steps) -> None:
        self._project, self._steps = project, steps
        self._making = asyncio.Semaphore(_MADE_AT_ONCE)
        self._held: ExitStack | None = None

    async def clear_leftovers(self, agent_ids: Collection[str]) -> None:
        """Remove the folders that a kill left and that belong to no agent."""
        if (folder := self._project.copies_folder).is_dir():
            await self._hold()
            for leftover in list(folder.iterdir()):
                if leftover.is_dir() and leftover.name not in agent_ids:
                    aside = leftover.rename(leftover.with_name(f"{new_id()}.old"))
                    self._steps.in_background(THREADS.run(remove_tree, aside))

    async def make(self, copy: PrivateCopy, tree: str, owner: Agent) -> None:
        """It gets what was installed in the nearest copy on disk from `owner` up."""
        async with self._making:
            try:
                await self._hold()
            except OSError as error:
                raise StoreError(f"The private copy could not be made ({error.strerror}).") from error
            await copy.make(tree, lasting=copy is owner.copy, like=_nearest_on_disk(owner))
        self.seat(owner)

    @asynccontextmanager
    async def on_trial(self, scratch: PrivateCopy, tree: str, owner: Agent) -> AsyncIterator[None]:
        """Have a copy that belongs to no agent hold a tree's files for this block, with what `owner` installed."""
        making = self._steps.start(self.make(scratch, tree, owner))

        async def clear_away() -> None:
            await asyncio.wait([making])
            await self.remove(scratch, owner)

        try:
            await asyncio.shield(making)
            yield
        finally:
            await self._steps.whole(clear_away())

    async def remove(self, copy: PrivateCopy, owner: Agent) -> None:
        if copy.on_disk:
            copy.on_disk = False
            self.seat(owner)
            self._steps.in_background(THREADS.run(remove_tree, await copy.set_aside()))

    def seat(self, owner: Agent) -> None:
        """Put each agent from the owner down in the nearest workspace that is on disk, in the same folder."""
        for agent in owner.subtree():
            place = copy.workspace if (copy := _nearest_on_disk(agent)) else self._project
            if (bench := agent.bench).workspace is not place:
                folder = place.boundary.in_copy(bench.boundary.in_project(bench.folder))
                bench.workspace, bench.folder = place, folder if folder.is_dir() else place.root

    def close(self) -> None:
        if self._held:
            if [path.name for path in self._project.copies_folder.glob("*")] == [LOCK_NAME]:
                remove_tree(self._project.copies_folder)
            self._held.close()

    async def _hold(self) -> None:
        """From now on `bandstand clean` leaves this conversation's copies alone."""
        if not self._held:
            held = ExitStack()
            await THREADS.run(held.enter_context, in_use(self._project.copies_folder))
            self._held = held


def _nearest_on_disk(agent: Agent) -> PrivateCopy | None:
    return next((each.copy for each in agent.lineage() if each.copy and each.copy.on_disk), None)
