"""Recording what each call changes in a workspace."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from bandstand.runtime.api.commands.changes import ChangedFile
from bandstand.runtime.api.updates import USER
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Intent
from bandstand.runtime.workspace.changes import ChangeLog
from bandstand.runtime.workspace.checkpoints import Checkpoint, Checkpointer, TooLargeError
from bandstand.runtime.workspace.open_calls import OpenCall, StateBefore
from bandstand.runtime.workspace.upkeep import Upkeep
from bandstand.runtime.workspace.versions import VersionStore

T = TypeVar("T")

_NOT_STORED = "No checkpoint was made, so /undo will miss this change."
_NOT_RECORDED = "A change was not recorded, so /undo will miss it."


class Recorder:
    """Looks at the workspace as each call begins and ends, one look at a time, and records what differs from the last.

    So each file's recorded versions form one chain, however calls overlap. A difference is put down to the open call
    that names the file, or else to an open command. If there is none it is someone else's work, and is not recorded.
    """

    def __init__(
        self,
        store: VersionStore,
        checkpointer: Checkpointer,
        changes: ChangeLog,
        upkeep: Upkeep,
        conversation: str,
        warn: Callable[[str], None],
    ) -> None:
        self._store, self._checkpointer, self._changes, self._upkeep = store, checkpointer, changes, upkeep
        self._conversation, self._warn = conversation, warn
        self._too_large = False
        self._open: list[OpenCall] = []
        # The last look at everything, and the versions of the files that have been looked at singly, which are newer.
        self._checkpoint: Checkpoint | None = None
        self._versions: dict[str, str] = {}
        # Calls that begin or end together share one look: any that starts after their request will do.
        self._looks_started = self._latest_good_look = 0
        self._in_turn = asyncio.Lock()
        self._steps: set[asyncio.Task[Any]] = set()

    def begin(self, author: str, intent: Intent) -> OpenCall | None:
        """Start to store what a call may change. Await `settled` before it runs, and call `end` whatever happens."""
        paths = None
        if intent.writes:
            root = self._store.workspace
            paths = [os.path.relpath(each, root) for each in dict.fromkeys(intent.writes) if each.is_relative_to(root)]
            if not paths or intent.records_itself:
                return None
        elif not intent.changes_anything or self._too_large:
            return None
        if not self._store.available():
            self._warn("git is not installed, so /undo cannot restore files.")
            return None
        try:
            call = OpenCall.begin(self._store.folder, self._conversation, author, paths)
        except OSError as error:
            self._warn(f"{_NOT_STORED} {describe_error(error)}")
            return None
        self._queue(partial(self._begin, call, self._looks_started), _NOT_STORED)
        return call

    def end(self, call: OpenCall) -> None:
        self._queue(partial(self._end, call, self._looks_started), _NOT_RECORDED)

    def end_after(self, call: OpenCall, wait: Callable[[], Awaitable[None]]) -> None:
        """A command that is being stopped can still write, so its last look must wait."""

        async def end_later() -> None:
            await wait()
            await self._queue(partial(self._end, call, self._looks_started), _NOT_RECORDED)

        self._track(end_later())

    async def snapshot(self) -> Checkpoint:
        """All the files as they are now. Unlike the looks around calls, it raises if it fails."""
        asked_after = self._looks_started

        async def look() -> Checkpoint:
            await self._look_at_everything(asked_after)
            assert self._checkpoint
            return self._checkpoint

        return await self._in_its_turn(look)

    async def land(self, author: str, files: Sequence[ChangedFile]) -> None:
        """Change several files as one recorded step, which no look sees half done. See `ChangeLog.land`."""

        async def land() -> None:
            call = OpenCall.begin(self._store.folder, self._conversation, author, [each.path for each in files])
            try:
                await self._begin(call, self._looks_started)
                await THREADS.run(self._changes.land, files)
            finally:
                await self._end(call, self._looks_started)

        await self._in_its_turn(land)

    def recover(self) -> None:
        """Record what this conversation's calls had changed when it was killed."""
        if calls := [call for call in OpenCall.all_in(self._store.folder) if call.conversation == self._conversation]:
            self._queue(partial(self._recover, calls), _NOT_RECORDED)

    @contextmanager
    def user_at_work(self, paths: list[str] | None = None) -> Iterator[None]:
        """While this lasts, no conversation takes a change to these paths, or to any, for surely its agents' own."""
        call = None
        with suppress(OSError):
            call = OpenCall.begin(self._store.folder, f".{USER}", USER, paths)
        try:
            yield
        finally:
            if call:
                call.end()

    async def settled(self) -> None:
        """Wait for every step that has been asked for so far. A stop ends the wait, and not the steps."""
        if self._steps:
            await asyncio.wait(self._steps)

    def _queue(self, step: Callable[[], Awaitable[None]], consequence: str) -> asyncio.Task[None]:
        async def warn_of_failure() -> None:
            try:
                await self._take_turn(step)
            except TooLargeError as error:
                self._too_large = True
                self._warn(f"{error}, so /undo covers only what the file tools change, not commands.")
            except (StoreError, OSError) as error:
                self._warn(f"{consequence} {describe_error(error)}")

        return self._track(warn_of_failure())

    async def _in_its_turn(self, step: Callable[[], Awaitable[T]]) -> T:
        try:
            return await asyncio.shield(self._track(self._take_turn(step)))
        except OSError as error:
            raise StoreError(f"The files could not be stored ({error.strerror}).") from error

    async def _take_turn(self, step: Callable[[], Awaitable[T]]) -> T:
        async with self._in_turn:
            await self._upkeep.hold()
            return await step()

    def _track(self, step: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(step)
        self._steps.add(task)
        task.add_done_callback(self._steps.discard)
        return task

    async def _begin(self, call: OpenCall, asked_after: int) -> None:
        if call.paths is None:
            await self._look_at_everything(asked_after)
        else:
            call.paths = await THREADS.run(self._store.with_other_names, call.paths)
            versions = await THREADS.run(self._store.keep_all, call.paths)
            if self._commands():  # One of them may have changed this very file, and that comes first in its chain.
                changed = await self._look_at_everything(self._looks_started)
                versions |= {path: changed[path][1] for path in call.paths if path in changed}
            else:
                self._take_in(versions)
            self._versions = versions | self._versions
        checkpoint = self._checkpoint if call.paths is None else None
        call.save_state(StateBefore(checkpoint, self._versions, len(self._changes.recorded)))
        self._open.append(call)

    async def _end(self, call: OpenCall, asked_after: int) -> None:
        try:
            if call not in self._open:  # Its beginning failed.
                return
            # Where several commands may have made a change, the one that has just ended is the best guess.
            self._open.sort(key=lambda each: each is not call)
            if call.paths is None:
                await self._look_at_everything(asked_after)
            else:
                self._take_in(await THREADS.run(self._store.keep_all, call.paths))
            self._upkeep.pack_if_due()
        finally:
            self._open = [each for each in self._open if each is not call]
            call.end()
            if not self._commands():
                named = {path for each in self._open for path in each.paths or ()}
                self._versions = {path: version for path, version in self._versions.items() if path in named}

    async def _recover(self, calls: list[OpenCall]) -> None:
        states = [(state, call) for call in calls if (state := call.saved_state())]
        try:
            for state, call in sorted(states, key=lambda pair: pair[0].recorded):
                self._open.append(call)
                self._checkpoint = state.checkpoint or self._checkpoint
                self._versions |= state.versions
                for change in self._changes.recorded[state.recorded :]:
                    self._versions |= {path: new for path, (_, new) in change.files.items()}
            if self._commands():
                await self._look_at_everything(self._looks_started, after_kill=True)
            else:
                self._take_in(await THREADS.run(self._store.keep_all, self._versions), after_kill=True)
        finally:
            self._open, self._versions = [], {}
            for call in calls:
                call.end()

    def _commands(self) -> list[OpenCall]:
        return [call for call in self._open if call.paths is None]

    async def _look_at_everything(self, asked_after: int, *, after_kill: bool = False) -> dict[str, list[str]]:
        """Returns what had changed among the files that are not looked at singly."""
        if self._latest_good_look > asked_after:
            return {}
        self._looks_started += 1
        before, after = self._checkpoint, await THREADS.run(self._checkpointer.take)
        changed: dict[str, list[str]] = {}
        older: list[str] = []
        if before and self._commands():
            changed = await THREADS.run(self._checkpointer.changes, before, after)
            changed = {path: versions for path, versions in changed.items() if path not in self._versions}
            older = await THREADS.run(self._checkpointer.perhaps_not_new, changed, before, after)
        if self._versions:
            self._take_in(await THREADS.run(self._store.keep_all, self._versions), after_kill=after_kill)
        self._record(changed, after_kill=after_kill, perhaps_not_new=older)
        self._checkpoint, self._latest_good_look = after, self._looks_started
        return changed

    def _take_in(self, versions: dict[str, str], *, after_kill: bool = False) -> None:
        known = self._versions
        changed = {path: [known[path], new] for path, new in versions.items() if known.get(path, new) != new}
        self._record(changed, after_kill=after_kill)
        self._versions = known | versions

    def _record(
        self, changed: dict[str, list[str]], *, after_kill: bool, perhaps_not_new: Collection[str] = ()
    ) -> None:
        by_call: dict[OpenCall, dict[str, list[str]]] = defaultdict(dict)
        for path, versions in changed.items():
            if callers := [call for call in self._open if path in (call.paths or ())] or self._commands():
                by_call[callers[0]][path] = versions
        for call, files in by_call.items():
            # Anyone may have been at work since a kill. Bringing back a deleted file overwrites nothing, though.
            doubtful = [path for path, (_, new) in files.items() if new] if after_kill else []
            doubtful += [path for path in perhaps_not_new if path in files]
            folders = self._checkpoint.folder_permissions if self._checkpoint else {}
            self._changes.record(call.author, files, folders, {*doubtful, *self._shared_with_others(call, files)})

    def _shared_with_others(self, call: OpenCall, paths: Iterable[str]) -> list[str]:
        """Those of the paths that another conversation, or the user, may have changed meanwhile."""
        suspects = self._commands() if call.paths is None else [call]
        overlaps = [overlap for each in suspects for overlap in each.overlaps()]
        return [path for path in paths if any(overlap is None or path in overlap for overlap in overlaps)]


class Checkpointing(Hook):
    """Has one agent's calls recorded in its workspace, under its name."""

    guards_work = True
    sees_side_calls = False

    def __init__(
        self, recorder: Callable[[], Recorder], author: str, commands_stopped: Callable[[], Awaitable[None]]
    ) -> None:
        """The recorder is asked for at each call, since the agent moves when its private copy is made."""
        self._recorder, self._author, self._commands_stopped = recorder, author, commands_stopped
        self._calls: dict[str, tuple[Recorder, OpenCall]] = {}

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> None:
        recorder = self._recorder()
        if call := recorder.begin(self._author, event.intent):
            self._calls[event.call_id] = recorder, call
            await recorder.settled()

    async def on_tool_call_exit(self, event: ev.ToolCallExit) -> None:
        if event.call_id not in self._calls:
            return
        recorder, call = self._calls.pop(event.call_id)
        if isinstance(event.outcome, ev.Completed):
            recorder.end(call)
            await recorder.settled()
        else:  # A stop must not wait for the disk.
            recorder.end_after(call, self._commands_stopped)
