"""Versions of a workspace's files, in a git store of our own that never touches the user's repository.

A version is `mode:hash`, as git has them. Where a file's permissions are not the usual ones they follow in octal, as in
`100644:hash:600`. The empty string stands for no file.
"""

import functools
import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock

from bandstand.runtime.base.files import make_private_folder, write_whole
from bandstand.runtime.base.home import Home, folder_key
from bandstand.runtime.base.text import one_line
from bandstand.runtime.base.walk import list_files
from bandstand.runtime.exceptions import StoreError

_PLAIN, _EXECUTABLE, _LINK = "100644", "100755", "120000"
_PATHS_A_COMMAND = 500
# Git does not always say that a full disk is why it failed.
_NEARLY_FULL_BYTES = 200_000
_MEMORY_KEPT_BYTES = 10_000_000


def without_permissions(version: str) -> str:
    return ":".join(version.split(":")[:2])


def permissions_of(version: str) -> int | None:
    """None if they are the usual ones."""
    parts = version.split(":")
    return int(parts[2], 8) if len(parts) > 2 else None


def with_permissions(version: str, permissions: int | None) -> str:
    plain = without_permissions(version)
    return f"{plain}:{permissions:o}" if plain and permissions is not None else plain


def with_permissions_of(model: str, version: str) -> str:
    """A version with another's permissions, except that it stays executable or not as it was."""
    permissions = permissions_of(model)
    if version.startswith(_LINK):
        return version
    if permissions is not None and model.startswith(_EXECUTABLE) != version.startswith(_EXECUTABLE):
        permissions = permissions | stat.S_IXUSR if version.startswith(_EXECUTABLE) else permissions & ~0o111
    return with_permissions(version, permissions)


def folders_above(name: str) -> list[str]:
    """The folders that hold a path, from the outermost in, without the workspace itself."""
    return [str(folder) for folder in reversed(PurePosixPath(name).parents)][1:]


class GitStore:
    """A bare git folder, and the way to run git in it. Every method blocks."""

    def __init__(self, folder: Path, work_tree: Path | None = None) -> None:
        self.folder, self._work_tree = folder, work_tree or folder

    def git(self, *arguments: str, given: str | bytes = b"", may_say_no: bool = False) -> bytes:
        """`may_say_no` is for a command that answers with the exit status 1, as a merge with conflicts does."""
        process = self.start_git(*arguments)
        output, complaint = process.communicate(os.fsencode(given))
        if process.returncode and not (may_say_no and process.returncode == 1):
            is_full = self.folder.is_dir() and shutil.disk_usage(self.folder).free < _NEARLY_FULL_BYTES
            cause = "the disk is full" if is_full else one_line(complaint.decode(errors="replace"))
            raise StoreError(f"The checkpoint store failed: {cause}")
        return output

    def start_git(self, *arguments: str) -> subprocess.Popen[bytes]:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment |= {"GIT_DIR": str(self.folder), "GIT_WORK_TREE": str(self._work_tree)}
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_LITERAL_PATHSPECS": "1"}
        # Otherwise glibc gives zlib's memory back to the system after each file, which doubles the cost of small ones.
        environment["MALLOC_TRIM_THRESHOLD_"] = str(_MEMORY_KEPT_BYTES)
        command = ["git", "-c", "core.looseCompression=1", "-c", "core.fsync=none", *arguments]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self._work_tree, env=environment)

    def names(self, *arguments: str, given: str = "", may_say_no: bool = False) -> list[str]:
        """The output of a git command that was given `-z`."""
        return os.fsdecode(self.git(*arguments, given=given, may_say_no=may_say_no)).split("\0")[:-1]

    def content(self, version: str) -> bytes:
        with self.reading() as read:
            return read(version)

    @contextmanager
    def reading(self) -> Iterator[Callable[[str], bytes]]:
        """Gives a function like `content`, which reads any number of versions through one git process."""
        with self.start_git("cat-file", "--batch") as process:

            def read(version: str) -> bytes:
                if not version:
                    return b""
                assert process.stdin and process.stdout
                process.stdin.write(f"{version.split(':')[1]}\n".encode())
                process.stdin.flush()
                size = process.stdout.readline().rpartition(b" ")[2].strip()
                if not size.isdigit():
                    raise StoreError("The checkpoint store lacks a version of a file. It was deleted, or pruned.")
                return process.stdout.read(int(size) + 1)[:-1]

            yield read

    def tree_changes(self, before: str, after: str) -> dict[str, list[str]]:
        """For each file that differs between two trees, its version in each."""
        if before == after:
            return {}
        changed, fields = {}, self.names("diff-tree", "-r", "-z", "--no-renames", before, after)
        for header, name in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_hash, new_hash, letter = header.removeprefix(":").split()
            changed[name] = [
                "" if letter == "A" else f"{old_mode}:{old_hash}",
                "" if letter == "D" else f"{new_mode}:{new_hash}",
            ]
        return changed

    def versions_in(self, tree: str, wanted: Collection[str]) -> dict[str, str]:
        """Those of the paths that are files in a tree, with their versions."""
        versions = {}
        paths = wanted if len(wanted) <= _PATHS_A_COMMAND else ()
        for entry in self.names("ls-tree", "-r", "-z", tree, "--", *paths) if wanted else ():
            header, _, name = entry.partition("\t")
            if name in wanted:
                mode, _, digest = header.split()
                versions[name] = f"{mode}:{digest}"
        return versions

    def sizes_on_disk(self, hashes: Iterable[str]) -> dict[str, int]:
        """The bytes that each of these objects takes. One that the store lacks is left out."""
        asked = "".join(f"{each}\n" for each in hashes)
        lines = self.git("cat-file", "--batch-check=%(objectname) %(objectsize:disk)", given=asked).decode()
        return {name: int(size) for name, size in map(str.split, lines.splitlines()) if size.isdigit()}

    def locked(self) -> FileLock:
        """Whoever changes the index holds this, since all conversations in a workspace share it."""
        return FileLock(self.folder / "snapshot.lock", timeout=120)


class VersionStore(GitStore):
    """Keeps versions of one workspace's files, and puts them back."""

    def __init__(self, home: Home, workspace: Path, original: "VersionStore | None" = None) -> None:
        """A private copy has an index of its own beside its files, and keeps its versions in the `original` store."""
        super().__init__(
            workspace.parent / "store" if original else home.checkpoints / folder_key(workspace), workspace
        )
        self.workspace, self._original = workspace, original
        # A rough count of what has been stored since the last packing.
        self.loose_bytes = 0

    @staticmethod
    def available() -> bool:
        return bool(shutil.which("git"))

    def create(self) -> None:
        attributes = self.folder / "info" / "attributes"
        if attributes.exists():
            return
        make_private_folder(attributes.parent)
        with self.locked():
            if not attributes.exists():
                for stale in ("config.lock", "HEAD.lock"):
                    (self.folder / stale).unlink(missing_ok=True)
                if self._original and not (self.folder / "objects").exists():
                    self._original.create()
                    (self.folder / "objects").symlink_to(self._original.folder / "objects")
                self.git("init", "--quiet", "--template=", "--object-format=sha1")
                # Bytes are stored as they are, whatever the project's .gitattributes says.
                write_whole(attributes, b"* -text -filter -ident -working-tree-encoding\n")

    def unusual_permissions(self, mode: int) -> int | None:
        """The permissions in a file's or a folder's mode, unless they are those that a new one would get."""
        permissions = stat.S_IMODE(mode)
        if stat.S_ISLNK(mode) or permissions == self._usual_permissions(executable=bool(mode & stat.S_IXUSR)):
            return None
        return permissions

    def unusual_folders(self, names: Iterable[str]) -> dict[str, int]:
        """Of the folders above these paths, the permissions of those that are unusual."""
        found = {}
        for folder in {folder for name in names for folder in folders_above(name)}:
            path = self.workspace / folder
            if path.is_dir() and (permissions := self.unusual_permissions(path.lstat().st_mode)) is not None:
                found[folder] = permissions
        return found

    def keep_all(self, names: Iterable[str]) -> dict[str, str]:
        """Store these files, and return the version of each."""
        versions, plain = dict.fromkeys(names, ""), dict[str, os.stat_result]()
        if versions:
            self.create()
        is_real = functools.cache(lambda folder: os.path.realpath(folder) == folder)
        for name in versions:
            path = self.workspace / name
            if not is_real(str(path.parent)):  # What lies beyond a link is some other path's file.
                continue
            if path.is_symlink():
                digest = self.git("hash-object", "-w", "--stdin", given=os.readlink(path)).decode().strip()
                versions[name] = f"{_LINK}:{digest}"
            elif path.is_file():
                plain[name] = path.stat()
        for start in range(0, len(plain), _PATHS_A_COMMAND):
            batch = list(plain)[start : start + _PATHS_A_COMMAND]
            digests = self.git("hash-object", "-w", "--no-filters", "--", *batch).decode().split()
            for name, digest in zip(batch, digests, strict=True):
                mode = plain[name].st_mode
                kind = _EXECUTABLE if mode & stat.S_IXUSR else _PLAIN
                versions[name] = with_permissions(f"{kind}:{digest}", self.unusual_permissions(mode))
                self.loose_bytes += plain[name].st_size
        return versions

    def linked(self, names: Iterable[str]) -> dict[tuple[int, int, int], list[str]]:
        """Those of these files that have several names, by their device, inode and number of names."""
        found: dict[tuple[int, int, int], list[str]] = {}
        for name in names:
            with suppress(OSError):
                status = os.lstat(f"{self.workspace}/{name}")
                if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    found.setdefault((status.st_dev, status.st_ino, status.st_nlink), []).append(name)
        return found

    def with_other_names(self, names: list[str]) -> list[str]:
        """These paths, and their hard links among the files that are not ignored."""
        if not (wanted := self.linked(names)):
            return names
        everywhere = self.linked(list_files(self.workspace))
        return list(dict.fromkeys([*names, *(name for file in wanted for name in everywhere.get(file, ()))]))

    def require(self, versions: Mapping[str, str]) -> None:
        """Raise unless the store still has each path's version."""
        hashes = {name: version.split(":")[1] for name, version in versions.items() if version}
        kept = self.sizes_on_disk(hashes.values()) if hashes else {}
        if lost := [name for name, digest in hashes.items() if digest not in kept]:
            raise StoreError(
                f"The earlier version of {lost[0]} is no longer stored, so no file can be compared or restored. "
                "Checkpoints were deleted, or pruned at their size limit."
            )

    def restore(
        self, name: str, version: str, data: bytes, folder_permissions: Mapping[str, int], *, keep_links: bool = False
    ) -> None:
        """Put a version in place, given its content. `folder_permissions` are for any folder that must be made."""
        path = self.workspace / name
        if path.parent.resolve() != path.parent:
            raise StoreError(f"Cannot restore {name}: a folder above it has become a link.")
        # Writing into a file that has a second name would change that one too.
        must_part = path.is_file() and path.stat().st_nlink > 1 and not (keep_links and os.access(path, os.W_OK))
        if path.is_symlink() or must_part or (path.is_file() and (not version or version.startswith(_LINK))):
            path.unlink()
        if not version:
            self._remove_empty_folders_above(name)
            return
        if path.is_dir():
            for inner, _, _ in os.walk(path, topdown=False):
                os.rmdir(inner)  # It fails if any file is left there.
        for folder in folders_above(name):
            if not (made := self.workspace / folder).is_dir():
                made.mkdir(0o700)
                # Its owner must be able to write in it, or the files could not go back.
                made.chmod(folder_permissions.get(folder, self._allowed_by_umask) | stat.S_IRWXU)
        if version.startswith(_LINK):
            path.symlink_to(os.fsdecode(data))
            return
        permissions = permissions_of(version)
        if permissions is None:
            permissions = self._usual_permissions(executable=version.startswith(_EXECUTABLE))
        write_whole(path, data, mode=permissions)
        path.chmod(permissions)

    def _usual_permissions(self, *, executable: bool) -> int:
        return self._allowed_by_umask & (0o777 if executable else 0o666)

    @functools.cached_property
    def _allowed_by_umask(self) -> int:
        """A file keeps the umask of the store's first use, so that "usual" means the same in every later sitting."""
        probe = self.folder / "usual-permissions"
        probe.touch(0o777)
        return stat.S_IMODE(probe.stat().st_mode)

    def _remove_empty_folders_above(self, name: str) -> None:
        for folder in reversed(folders_above(name)):
            try:
                (self.workspace / folder).rmdir()
            except OSError:
                return
