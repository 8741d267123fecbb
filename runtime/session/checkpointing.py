"""The hook that records what each call changes in the workspace."""

import asyncio
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from bandstand.runtime.approvals.shell_rules import only_reads
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Risk
from bandstand.runtime.store.checkpoints import CheckpointStore, Snapshot, TooLargeError
from bandstand.runtime.updates import LEAD, FilesChanged, Notice, Update


class Checkpoints(Hook):
    """Stores the files before each call that may change them, and records what it did change."""

    guards_work = True
    sees_side_calls = False

    def __init__(self, store: CheckpointStore, publish: Callable[[Update], None]) -> None:
        self._store, self._publish = store, publish
        self._before: dict[tuple[str, str], Snapshot | dict[str, str]] = {}
        self._too_large = False
        self._warned: set[str] = set()
        self._recording: set[asyncio.Task[None]] = set()

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> None:
        intent, store, key = event.intent, self._store, (event.invoke_id, event.call_id)
        unbounded = (intent.risk is Risk.COMMAND and not only_reads(intent.command)) or intent.changes_anything
        if not (intent.writes or unbounded):
            return
        if not store.available():
            self._warn("git is not installed, so /undo cannot restore files.")
            return
        try:
            if intent.writes:
                self._before[key] = await THREADS.run(store.keep_all, self._inside(intent.writes[:1]))
            elif not self._too_large:
                self._before[key] = await THREADS.run(store.snapshot)
        except TooLargeError as error:
            self._too_large = True
            self._warn(f"{error}, so /undo covers only what the file tools change, not commands.")
        except (StoreError, OSError) as error:
            self._warn(f"No checkpoint was made, so /undo will miss this change. {describe_error(error)}")

    async def on_tool_call_exit(self, event: ev.ToolCallExit) -> None:
        if (before := self._before.pop((event.invoke_id, event.call_id), None)) is None:
            return
        self._recording.add(task := asyncio.create_task(self._record(before)))
        task.add_done_callback(self._recording.discard)
        if isinstance(event.outcome, ev.Completed):  # A stop must not wait for the disk.
            await asyncio.wait([task])

    async def settled(self) -> None:
        if self._recording:
            await asyncio.wait(self._recording)

    async def _record(self, before: Snapshot | dict[str, str]) -> None:
        try:
            if isinstance(before, Snapshot):
                changed = await THREADS.run(self._store.changes, before)
            else:
                after = await THREADS.run(self._store.keep_all, before)
                changed = {path: [before[path], after[path]] for path in before if before[path] != after[path]}
        except (StoreError, OSError) as error:
            self._warn(f"A change was not recorded, so /undo will miss it. {describe_error(error)}")
            return
        if changed:
            self._publish(FilesChanged(LEAD, changed))

    def _inside(self, paths: Iterable[Path]) -> list[str]:
        workspace = self._store.workspace
        return [os.path.relpath(path, workspace) for path in paths if path.is_relative_to(workspace)]

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._publish(Notice(LEAD, text, "warning"))
