"""The record of what has changed in a workspace, and putting earlier states back."""

from collections.abc import Callable, Iterable, Sequence

from bandstand.runtime.api.commands.changes import ChangedFile
from bandstand.runtime.api.updates import LEAD, USER, FilesChanged, Update
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import decode_document
from bandstand.runtime.base.unified_diff import unified_diff
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.workspace.checkpoints import CheckpointStore


class ChangeLog:
    """Every recorded change, in order, each with its author and its time. It is folded from the conversation's log.

    The methods that look at files block, so they belong on a worker thread.
    """

    def __init__(self, store: CheckpointStore, publish: Callable[[Update], None]) -> None:
        self._store, self._publish = store, publish
        self.recorded: list[FilesChanged] = []

    def observe(self, update: Update) -> None:
        if isinstance(update, FilesChanged):
            self.recorded.append(update)

    def record(self, author: str, files: dict[str, list[str]]) -> None:
        # All changes go to the lead's log, whoever made them, because one file is what keeps them in order.
        if files:
            self._publish(FilesChanged(LEAD, files, author))

    def differences(self, changes: Sequence[FilesChanged]) -> list[ChangedFile]:
        """The files that would have to be restored to reverse these changes."""
        by_path: dict[str, list[FilesChanged]] = {}
        for change in changes:
            for path in change.files:
                by_path.setdefault(path, []).append(change)
        found = []
        current = self._store.keep_all(by_path)
        for path, own_changes in sorted(by_path.items()):
            steps = [change.files[path] for change in own_changes]
            first, last = steps[0][0], steps[-1][1]
            if first in (last, current[path]):
                continue
            authors = list(dict.fromkeys(change.author for change in own_changes if change.author))
            edited = _has_gap(steps) or current[path] != last
            found.append(ChangedFile(path, now=current[path], then=first, edited_since=edited, authors=authors))
        return found

    def diff(self, files: Iterable[ChangedFile], *, backwards: bool) -> str:
        """What the agents did to these files or, backwards, what restoring them would do."""
        parts = []
        for each in files:
            old, new = self._store.content(each.then), self._store.content(each.now)
            if backwards:
                old, new = new, old
            if b"\0" in old[:8192] + new[:8192] or old == new:
                parts.append(f"--- a/{each.path}\n+++ b/{each.path}\n\\ A binary or empty file, or only its mode\n")
            else:
                parts.append(unified_diff(decode_document(old), decode_document(new), each.path))
        return "".join(parts)

    async def restore(self, files: Sequence[ChangedFile]) -> None:
        """Put each file back as it was then. Nothing is restored if one of them is no longer as it is said to be."""
        done: dict[str, list[str]] = {}

        def restore() -> None:
            current = self._store.keep_all(each.path for each in files)
            if stale := [each.path for each in files if current[each.path] != each.now]:
                raise StoreError(f"{stale[0]} changed after the preview, so nothing was restored. Try again.")
            # Deletions come first, because a deleted file may stand where a restored folder must go.
            for each in sorted(files, key=lambda each: bool(each.then)):
                self._store.restore(each.path, each.then)
                done[each.path] = [each.now, each.then]

        try:
            await THREADS.run(restore)
        except OSError as error:
            raise StoreError(f"Could not restore {error.filename}: {error.strerror}.") from error
        finally:
            self.record(USER, done)


def _has_gap(steps: Sequence[list[str]]) -> bool:
    """Whether a change began from a version that no recorded change made, so that someone else edited the file."""
    known = {steps[0][0]}
    for before, after in steps:
        if before not in known:
            return True
        known.add(after)
    return False
