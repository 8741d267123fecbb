"""The record of what has changed in a workspace, and putting earlier states back."""

import errno
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from bandstand.runtime.api.commands.changes import ChangedFile
from bandstand.runtime.api.updates import LEAD, USER, FilesChanged, Update
from bandstand.runtime.base.decoding import is_binary
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import decode_document
from bandstand.runtime.base.text import one_line
from bandstand.runtime.base.unified_diff import unified_diff
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.workspace.versions import (
    VersionStore,
    folders_above,
    permissions_of,
    with_permissions_of,
    without_permissions,
)


class StaleError(StoreError):
    """A file is no longer as it was when a change to it was planned."""


class ChangeLog:
    """Every recorded change, in order, each with its author and its time. It is folded from the conversation's log.

    A conversation can be resumed in another folder, and only the changes made in this one count. The methods that look
    at files block, so they belong on a worker thread.
    """

    def __init__(self, store: VersionStore, publish: Callable[[Update], None], first_root: Path) -> None:
        """`first_root` is the workspace in which the conversation began."""
        self._store, self._publish, self._first_root = store, publish, first_root
        self.recorded: list[FilesChanged] = []

    def observe(self, update: Update) -> None:
        if isinstance(update, FilesChanged) and self.is_here(update.root):
            self.recorded.append(update)

    def is_here(self, root: str) -> bool:
        """Whether a stored root is this workspace's. The first release stored none."""
        return Path(root or self._first_root) == self._store.workspace

    def record(
        self,
        author: str,
        files: dict[str, list[str]],
        folder_permissions: Mapping[str, int],
        doubtful: Collection[str] = (),
    ) -> None:
        if not files:
            return
        above = {folder for path in files for folder in folders_above(path)} if folder_permissions else set()
        # All changes go to the lead's log, whoever made them, because one file is what keeps them in order.
        change = FilesChanged(
            LEAD,
            files,
            author=author,
            root=str(self._store.workspace),
            folders={folder: permissions for folder, permissions in folder_permissions.items() if folder in above},
            doubtful=sorted(doubtful),
        )
        self._publish(change)

    def differences(self, changes: Sequence[FilesChanged]) -> list[ChangedFile]:
        """The files that would have to be restored to reverse these changes."""
        by_path: dict[str, list[FilesChanged]] = {}
        for change in changes:
            for path in change.files:
                by_path.setdefault(path, []).append(change)
        doubtful = {path for change in changes for path in change.doubtful}
        found = []
        current = self._store.keep_all(by_path)
        for path, own_changes in sorted(by_path.items()):
            first, last, now = own_changes[0].files[path][0], own_changes[-1].files[path][1], current[path]
            if first == last:
                continue
            agents_set_permissions = any(_sets_permissions(*change.files[path]) for change in own_changes)
            if now and last and (permissions_of(now) != permissions_of(last) or not agents_set_permissions):
                # Permissions that someone else has set stay as they are.
                first = with_permissions_of(now, first)
            if first == now:
                continue
            authors = list(dict.fromkeys(change.author for change in own_changes if change.author))
            edited = path in doubtful or _has_gap(path, own_changes) or not _same_content(now, last)
            found.append(ChangedFile(path, now=now, then=first, edited_since=edited, authors=authors))
        return found

    def diff(self, files: Sequence[ChangedFile], *, backwards: bool) -> str:
        """What the agents did to these files or, backwards, what restoring them would do."""
        self._store.require({each.path: each.then for each in files})
        parts = []
        with self._store.reading() as read:
            for each in files:
                old, new = (read(each.now), read(each.then)) if backwards else (read(each.then), read(each.now))
                if why := why_no_lines(old, new, both_exist=bool(each.then and each.now)):
                    parts.append(f"--- a/{each.path}\n+++ b/{each.path}\n\\ {why}\n")
                else:
                    parts.append(unified_diff(decode_document(old), decode_document(new), each.path))
        return "".join(parts)

    async def restore(self, files: Sequence[ChangedFile]) -> None:
        """Put each file back as it was then. Nothing is restored if one of them is no longer as it is said to be."""
        store, paths = self._store, [each.path for each in files]
        done: dict[str, list[str]] = {}
        folders_before: dict[str, int] = {}
        failures: list[str] = []
        # A folder comes back as it was just before the latest change to a file in it.
        folders_then = {path: change.folders for change in self.recorded for path in change.files}

        def restore(read: Callable[[str], bytes]) -> None:
            current = store.keep_all(paths)
            if stale := [each.path for each in files if current[each.path] != each.now]:
                raise StoreError(f"{stale[0]} changed after the preview, so nothing was restored. Try again.")
            store.require({each.path: each.then for each in files})
            folders_before.update(store.unusual_folders(paths))
            # A file whose names all go back to the same version stays one file.
            then = {each.path: each.then for each in files}
            together = {
                name
                for (_, _, links), names in store.linked(paths).items()
                if len(names) == links and len({then[name] for name in names}) == 1
                for name in names
            }
            # Deletions come first, because a deleted file may stand where a restored folder must go.
            for each in sorted(files, key=lambda each: bool(each.then)):
                folders = folders_then.get(each.path, {}) | folders_before
                try:
                    store.restore(each.path, each.then, read(each.then), folders, keep_links=each.path in together)
                except OSError as error:
                    failures.append(f"{each.path} ({_cause(error)})")
                else:
                    done[each.path] = [each.now, each.then]

        def restore_all() -> None:
            with store.reading() as read:
                restore(read)

        try:
            await THREADS.run(restore_all)
        except OSError as error:
            raise StoreError(f"Could not read {error.filename}: {error.strerror}. Nothing was restored.") from error
        finally:
            self.record(USER, done, folders_before)
        if failures:
            raise StoreError(
                f"Could not restore {one_line(', '.join(failures), 300)}. The other files were restored. "
                "Clear the cause, and try again."
            )

    def land(self, files: Sequence[ChangedFile]) -> None:
        """Give each file its `then` version: all of them, or none. `Recorder.land` calls this, and records it."""
        store, paths = self._store, [each.path for each in files]
        current = store.keep_all(paths)
        if stale := [each.path for each in files if current[each.path] != each.now]:
            raise StaleError(f"{stale[0]} has just changed, so nothing was written. Try again when it is at rest.")
        folders = store.unusual_folders(paths)
        ordered = sorted(files, key=lambda each: bool(each.then))
        with store.reading() as read:
            for number, each in enumerate(ordered):
                try:
                    store.restore(each.path, each.then, read(each.then), folders)
                except (OSError, StoreError) as error:
                    # Going backwards, each step needs only the room on the disk that the step it reverses has freed.
                    with suppress(OSError, StoreError):
                        if not os.path.isfile(store.workspace / each.path):
                            store.restore(each.path, each.now, read(each.now), folders)
                    for done in reversed(ordered[:number]):
                        store.restore(done.path, done.now, read(done.now), folders)
                    raise StoreError(
                        f"Could not write {each.path} ({_cause(error)}), so no file changed. Mend that and retry."
                    ) from error


def _cause(error: OSError | StoreError) -> str:
    if not isinstance(error, OSError):
        return str(error).rstrip(".")
    is_blocked = error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR)
    return "something else is in its way" if is_blocked else str(error.strerror)


def _same_content(one: str, other: str) -> bool:
    return without_permissions(one) == without_permissions(other)


def _sets_permissions(before: str, after: str) -> bool:
    return not (before and after) or permissions_of(before) != permissions_of(after)


def _has_gap(path: str, changes: Iterable[FilesChanged]) -> bool:
    """Whether a change began from a version that the one before it did not leave, so that someone else edited it."""
    seen: set[str] = set()
    for earlier, later in pairwise(changes):
        seen.update(earlier.files[path])
        began_from = later.files[path][0]
        # The first release recorded no authors, and recorded a change once for each call that overlapped it.
        is_repeat = not later.author and began_from in seen
        if not is_repeat and not _same_content(began_from, earlier.files[path][1]):
            return True
    return False


def why_no_lines(old: bytes, new: bytes, *, both_exist: bool) -> str:
    """Words for a change that has no lines to show."""
    if old == new:
        return "Only its permissions differ" if both_exist else "An empty file"
    if is_binary(old) or is_binary(new):
        return "A binary file"
    if old.splitlines() == new.splitlines() and old.endswith(b"\n") == new.endswith(b"\n"):
        return f"Only its line endings differ: {_line_ending(old)} to {_line_ending(new)}"
    if decode_document(old) == decode_document(new):
        return "Only its encoding or its line endings differ"
    return ""


def _line_ending(data: bytes) -> str:
    crlf = data.count(b"\r\n")
    if crlf and crlf < data.count(b"\n"):
        return "mixed"
    return "CRLF" if crlf else "LF"
