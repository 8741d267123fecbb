"""The state of a whole workspace at one moment, and what differs between two such states."""

import os
import stat
import subprocess
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from bandstand.runtime.base.files import decode_document, read_start, write_whole
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.walk import list_files
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.workspace.confining.careful import Stamp, ask_git, fields, stamp
from bandstand.runtime.workspace.confining.git_folders import git_folder_of
from bandstand.runtime.workspace.listings import Listings
from bandstand.runtime.workspace.new_files import NewFiles, may_change_unnoticed
from bandstand.runtime.workspace.versions import VersionStore, with_permissions, without_permissions

MAX_FILES = 50_000
MAX_TOTAL_BYTES = 500_000_000
MAX_FILE_BYTES = 20_000_000
_MANY_FILES = 500
_BYTES_WORTH_A_CORE = 20_000_000


@frozen
class Checkpoint:
    """Every file that is not ignored. Its fields are a stored format."""

    # The hash of a git tree in the store.
    tree: str
    # Git keeps no permissions, so the unusual ones are here, by path.
    file_permissions: dict[str, int]
    folder_permissions: dict[str, int]
    # Files that were there, but were too large or could not be read.
    left_out: list[str]
    # When it was begun, in nanoseconds by the file system's own clock.
    taken: int
    # Ignored files that git has begun to track since the checkpoint before.
    adopted: list[str] = field(default_factory=list)


class TooLargeError(StoreError):
    """The workspace is past the limits for whole checkpoints."""


class Checkpointer:
    """Takes checkpoints. The store's index remembers what is unchanged, so all but the first are cheap. It blocks."""

    def __init__(self, store: VersionStore, home: Home) -> None:
        self._store = store
        self._own_folders = tuple(f"{os.path.relpath(each, store.workspace)}/" for each in (home.data, home.settings))
        # Identifies the index as this object left it. If it differs, what is remembered below may be out of date.
        self._index_stamp: object = None
        self._tree = ""
        self._new_files = NewFiles(store)
        self._permissions: dict[str, int] = {}
        self._left_out: set[str] = set()
        # Git compares times to the second, so it would not notice a chmod of these.
        self._just_changed: set[str] = set()
        self._listings = Listings(store.workspace, self._own_folders)
        # The files, stored or not, that went between the last two checkpoints.
        self._gone: list[str] = []
        # Identifies the index of the user's own repository, as it was when it was last read.
        self._own_index: Stamp | None = None

    def take(self) -> Checkpoint:
        self._store.create()
        with self._store.locked():
            (self._store.folder / "index.lock").unlink(missing_ok=True)  # Left by a process that was killed.
            (clock := self._store.folder / "clock").touch()
            taken = clock.stat().st_mtime_ns
            try:
                adopted = self._refresh()
            except TooLargeError:
                raise
            except StoreError:  # Git gives up if a file is replaced just as it reads it.
                adopted = self._refresh()
        self._gone = self._listings.refresh(self._new_files.read_at)
        return Checkpoint(
            self._tree,
            file_permissions=dict(self._permissions),
            folder_permissions=dict(self._new_files.permissions),
            left_out=list(self._left_out),
            taken=taken,
            adopted=adopted,
        )

    def check_out(self, tree: str, original: VersionStore) -> list[str]:
        """Make a private copy's files those of a tree, and return their paths. It ignores what `original` does."""
        store = self._store
        with store.locked():
            self._index_stamp = None
            (store.folder / "index.lock").unlink(missing_ok=True)
            write_whole(store.folder / "info" / "exclude", (original.folder / "info" / "exclude").read_bytes())
            store.git("-c", "checkout.workers=0", "read-tree", "--reset", "-u", tree)
            names = store.names("ls-files", "-z")
            self._forget_all()
            self._new_files.watch(names)
            self._tree, self._index_stamp = tree, self._stamp()
        return names

    def changes(self, before: Checkpoint, after: Checkpoint) -> dict[str, list[str]]:
        """For each file that differs, its version in each."""
        changed = self._store.tree_changes(before.tree, after.tree)
        chmodded = {name for name, _ in before.file_permissions.items() ^ after.file_permissions.items()}
        if chmodded := chmodded - changed.keys():
            changed |= {name: [same, same] for name, same in self._store.versions_in(after.tree, chmodded).items()}
        was_ignored, were_there = self._earlier_ignore_rules(changed), {*before.left_out, *after.adopted}

        def only_listing_changed(name: str, old: str, new: str) -> bool:
            """A file that came into a checkpoint's reach was not created, and one that left it was not deleted."""
            if not old:
                return name in were_there or was_ignored(name)
            path = self._store.workspace / name
            return not new and path.is_file() and path.resolve() == path

        return {
            name: [
                with_permissions(old, before.file_permissions.get(name)),
                with_permissions(new, after.file_permissions.get(name)),
            ]
            for name, (old, new) in changed.items()
            if not only_listing_changed(name, old, new)
        }

    def perhaps_not_new(self, changed: dict[str, list[str]], before: Checkpoint, after: Checkpoint) -> list[str]:
        """Those of the files that seem created which may be the only copy of something that no checkpoint holds.

        A file that no checkpoint held may have been renamed, packed or split into them. One that stops being ignored,
        or is moved in from outside, keeps its old time. This only ever adds a question. `after` must be the latest.
        """
        stored = {without_permissions(old) for old, _ in changed.values()}
        created = [name for name, (old, new) in changed.items() if not old and without_permissions(new) not in stored]
        gone = set(self._gone).difference(changed) if created else set()
        unstored_and_gone = gone.difference(self._store.versions_in(before.tree, gone))
        if unstored_and_gone or set(before.left_out).difference(after.left_out):
            return created
        older = []
        for name in created:
            with suppress(OSError):
                if (self._store.workspace / name).lstat().st_mtime_ns < before.taken:
                    older.append(name)
        return older

    def _refresh(self) -> list[str]:
        """Returns the files that it has adopted."""
        store, is_known = self._store, self._index_stamp == self._stamp()
        self._index_stamp = None  # In case this fails halfway.
        own_index = stamp(git_folder_of(store.workspace) / "index")
        if not is_known:
            self._start_afresh()
        tracked = self._tracked_but_not_stored() if is_known and own_index != self._own_index else set()
        listed = store.names("diff-files", "-z", "--name-status")
        letters = dict(zip(listed[1::2], listed[::2], strict=True))
        rules_changed = any(os.path.basename(name) == ".gitignore" for name in letters)
        gone = {name for name, letter in letters.items() if letter == "D"}
        # Git would not look inside a folder that has taken the name of a file which the index still holds.
        self._forget(gone)
        new = self._new_files.find(MAX_FILES + 1, everywhere=rules_changed)
        present = {*(letters.keys() - gone), *new, *self._left_out}
        adopted = tracked - present  # They were there before the search, which passed over them as ignored.
        present |= adopted
        self._inspect(self._just_changed - present)
        store.loose_bytes += self._remember(present)
        if not self._tree:
            self._tree = store.git("write-tree").decode().strip()
        self._index_stamp, self._own_index = self._stamp(), own_index
        return list(adopted)

    def _tracked_but_not_stored(self) -> set[str]:
        """The files that the user's repository tracks, and the store lacks. Asking git which are ignored is slower."""
        root = self._store.workspace
        names = set(fields(ask_git(root, "ls-files", "-z"))).difference(self._store.names("ls-files", "-z"))
        paths = {name: f"{root}/{name}" for name in names}
        # A command can write that index, and a folder that it names may have become a link.
        return {name for name, path in paths.items() if os.path.isfile(path) and os.path.realpath(path) == path}

    def _start_afresh(self) -> None:
        """Make the index hold what the user's own git would list, which includes ignored files that it tracks."""
        store = self._store
        self._forget_all()
        own = "".join(f"\n/{folder}" for folder in self._own_folders if not folder.startswith(".."))
        write_whole(store.folder / "info" / "exclude", _ignore_rules_outside_the_tree(store.workspace) + own.encode())
        listed = list_files(store.workspace, MAX_FILES + 1)
        indexed = set(store.names("ls-files", "-z"))
        self._forget(indexed.difference(listed))
        self._remember(listed, indexed)

    def _forget_all(self) -> None:
        self._tree, self._new_files = "", NewFiles(self._store)
        self._permissions, self._left_out, self._just_changed = {}, set(), set()

    def _remember(self, present: Collection[str], indexed: Collection[str] = ()) -> int:
        """Store those of these files that can be, forget the others, and return their bytes.

        Those that are `indexed` are left for `diff-files` to look at.
        """
        sizes = self._inspect(present)
        if len(present) > MAX_FILES or sum(sizes.values()) > MAX_TOTAL_BYTES:
            raise TooLargeError(f"The workspace has more than {MAX_FILES:,} files or {MAX_TOTAL_BYTES // 10**6} MB")
        left_out = {name for name in present if name not in sizes}
        self._forget(left_out - self._left_out)
        self._left_out = {name for name in left_out if os.path.isfile(self._store.workspace / name)}
        to_store = {name: size for name, size in sizes.items() if name not in indexed}
        if len(to_store) > _MANY_FILES:
            _store_in_packs(self._store, to_store)
        self._update_index(to_store, "--add", "--remove", "--replace")
        self._new_files.watch(sizes)
        return sum(sizes.values())

    def _forget(self, names: Collection[str]) -> None:
        for name in names:
            self._permissions.pop(name, None)
            self._just_changed.discard(name)
        # By force, because git refuses even to look at a path that now leads through a link.
        self._update_index(names, "--force-remove")

    def _update_index(self, names: Collection[str], *flags: str) -> None:
        if names:
            self._tree = ""
            self._store.git("update-index", *flags, "-z", "--stdin", given="\0".join([*names, ""]))

    def _inspect(self, names: Iterable[str]) -> dict[str, int]:
        """Note the permissions of these files, and return the sizes of those that can be stored."""
        sizes, root = {}, f"{self._store.workspace}/"
        for name in names:
            self._just_changed.discard(name)
            self._permissions.pop(name, None)
            try:
                status = os.lstat(root + name)
            except OSError:
                continue
            mode = status.st_mode
            readable = stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and mode & stat.S_IRUSR)
            if not readable or status.st_size > MAX_FILE_BYTES or name.startswith(self._own_folders):
                continue
            sizes[name] = status.st_size
            if (permissions := self._store.unusual_permissions(mode)) is not None:
                self._permissions[name] = permissions
            if may_change_unnoticed(status.st_ctime_ns, to_the_second=True):
                self._just_changed.add(name)
        return sizes

    def _stamp(self) -> object:
        """Git replaces the index whenever it writes it."""
        with suppress(FileNotFoundError):
            status = (self._store.folder / "index").stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return "no index"

    def _earlier_ignore_rules(self, changed: dict[str, list[str]]) -> Callable[[str], bool]:
        """Tells whether a path may have been ignored under the earlier version of a `.gitignore` that has changed."""
        ignore_files = {name: old for name, (old, _) in changed.items() if os.path.basename(name) == ".gitignore"}
        if not ignore_files:
            return lambda name: False
        from pathspec import GitIgnoreSpec

        rules = {}
        for name, old in ignore_files.items():
            with suppress(ValueError):
                lines = decode_document(self._store.content(old)).splitlines()
                rules[name.removesuffix(".gitignore")] = GitIgnoreSpec.from_lines(lines)
        return lambda name: any(
            name.startswith(folder) and spec.match_file(name.removeprefix(folder)) for folder, spec in rules.items()
        )


def _store_in_packs(store: VersionStore, sizes: Mapping[str, int]) -> None:
    """Store many files' contents at once, which is far quicker and smaller than one by one.

    Updating the index then need only hash them. It also stores, or reports, whatever has changed or failed here.
    """

    def pack(names: list[str]) -> None:
        command = ("-c", "pack.compression=1", "fast-import", "--quiet", "--depth=0")
        with suppress(BrokenPipeError), store.start_git(*command) as packer:
            assert packer.stdin
            for name in names:
                content = _content_of(f"{store.workspace}/{name}", sizes[name])
                packer.stdin.write(b"blob\ndata %d\n%b\n" % (len(content), content))
            packer.communicate()

    packs = min(os.cpu_count() or 1, 1 + sum(sizes.values()) // _BYTES_WORTH_A_CORE)
    with ThreadPoolExecutor(packs) as pool:
        list(pool.map(pack, (list(sizes)[start::packs] for start in range(packs))))


def _content_of(path: str, size: int) -> bytes:
    """Empty for a link, or for what has stopped being a file that can be read."""
    careful = os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | careful)) as file:
        return file.read(size) or b""
    return b""


def _ignore_rules_outside_the_tree(workspace: Path) -> bytes:
    """Those of the user's git settings and of `.git/info/exclude`, which the store's own git would not read."""
    rules = []
    for question in (["config", "--type=path", "core.excludesFile"], ["rev-parse", "--git-path", "info/exclude"]):
        answer = subprocess.run(["git", *question], cwd=workspace, capture_output=True, check=False).stdout
        with suppress(OSError):
            rules.append(read_start(workspace / os.fsdecode(answer).strip(), 1 << 20))
    return b"\n".join(rules)
