"""Recording what each call changes in a workspace."""

import asyncio
import os
from collections.abc import Callable

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Intent
from bandstand.runtime.workspace.changes import ChangeLog
from bandstand.runtime.workspace.checkpoints import Checkpoint, CheckpointStore, TooLargeError

# The whole workspace, or the versions of the files that a call names.
Before = Checkpoint | dict[str, str]


class Recorder:
    """Stores the files before a call that may change them, and afterwards records what did change."""

    def __init__(self, store: CheckpointStore, changes: ChangeLog, warn: Callable[[str], None]) -> None:
        self._store, self._changes, self._warn = store, changes, warn
        self._too_large = False
        self._recording: set[asyncio.Task[None]] = set()

    async def before(self, intent: Intent) -> Before | None:
        store = self._store
        if not (intent.writes or intent.changes_anything):
            return None
        if not store.available():
            self._warn("git is not installed, so /undo cannot restore files.")
            return None
        try:
            if intent.writes:
                inside = [path for path in intent.writes[:1] if path.is_relative_to(store.workspace)]
                return await THREADS.run(store.keep_all, [os.path.relpath(path, store.workspace) for path in inside])
            if not self._too_large:
                return await THREADS.run(store.snapshot)
        except TooLargeError as error:
            self._too_large = True
            self._warn(f"{error}, so /undo covers only what the file tools change, not commands.")
        except (StoreError, OSError) as error:
            self._warn(f"No checkpoint was made, so /undo will miss this change. {describe_error(error)}")
        return None

    def after(self, author: str, before: Before) -> asyncio.Task[None]:
        task = asyncio.create_task(self._record(author, before))
        self._recording.add(task)
        task.add_done_callback(self._recording.discard)
        return task

    async def settled(self) -> None:
        """Wait until the changes of every call that has ended are recorded."""
        if self._recording:
            await asyncio.wait(self._recording)

    async def _record(self, author: str, before: Before) -> None:
        try:
            if isinstance(before, Checkpoint):
                changed = await THREADS.run(self._store.changes, before)
            else:
                after = await THREADS.run(self._store.keep_all, before)
                changed = {path: [before[path], after[path]] for path in before if before[path] != after[path]}
        except (StoreError, OSError) as error:
            self._warn(f"A change was not recorded, so /undo will miss it. {describe_error(error)}")
            return
        self._changes.record(author, changed)


class Checkpointing(Hook):
    """Has one agent's calls recorded in its workspace, under its name."""

    guards_work = True
    sees_side_calls = False

    def __init__(self, recorder: Recorder, author: str) -> None:
        self._recorder, self._author = recorder, author
        self._before: dict[str, Before] = {}

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> None:
        if (before := await self._recorder.before(event.intent)) is not None:
            self._before[event.call_id] = before

    async def on_tool_call_exit(self, event: ev.ToolCallExit) -> None:
        if (before := self._before.pop(event.call_id, None)) is None:
            return
        recording = self._recorder.after(self._author, before)
        if isinstance(event.outcome, ev.Completed):  # A stop must not wait for the disk.
            await asyncio.wait([recording])
