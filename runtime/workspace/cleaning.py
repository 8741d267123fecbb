"""What the data folder holds, and freeing what no conversation needs."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.base.disk import LOCK_NAME, remove_tree, size_of, unless_in_use
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import count, describe_error
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.workspace.private_copy import READY
from bandstand.runtime.workspace.upkeep import References, keep_only, needed_objects
from bandstand.runtime.workspace.versions import GitStore


@frozen
class DiskUse:
    """One kind of stored data. `size` is what it takes now, and `freed` what was, or would be, taken off that."""

    title: str
    size: int
    freed: int = 0
    remark: str = ""


def clean_up(home: Home, *, dry_run: bool) -> list[DiskUse]:
    """Conversations, the ledger, notes and memory are only measured."""
    references = References(home)

    def prune(folder: Path) -> int:
        store = GitStore(folder)
        needed = needed_objects(store, home, references)
        if not dry_run:
            keep_only(store, needed)
        return sum(needed.values())

    def empty(folder: Path) -> int:
        if not dry_run:
            _empty(folder)
        return 0

    uses = [
        DiskUse("Conversations", size_of(home.conversations), remark="Delete them in /resume."),
        _free_copies(home, dry_run=dry_run),
        _free_each("Checkpoints", home.checkpoints, prune, dry_run=dry_run),
        _free_each("Sandbox caches", home.data / "caches", empty, dry_run=dry_run),
    ]
    if size := size_of(homes := home.data / "homes"):
        remark = f"It may hold the only copy of a file, so look through {short_path(homes)} and delete it yourself."
        uses.append(DiskUse("Written to ~ in the sandbox", size, remark=remark))
    return [*uses, DiskUse("Everything else", max(0, size_of(home.data) - sum(use.size for use in uses)))]


def _free_copies(home: Home, *, dry_run: bool) -> DiskUse:
    """A whole copy may hold work, so it stays for as long as its conversation does."""
    freed, kept = 0, 0
    for folder in filter(Path.is_dir, home.copies.glob("[!.]*")):
        with suppress(FileNotFoundError), unless_in_use(folder) as is_free:
            is_saved = (home.conversations / folder.name).is_dir()
            whole = [copy for copy in folder.iterdir() if is_saved and (copy / READY).exists()]
            kept += len(whole)
            leftovers = {*folder.iterdir()} - {*whole, folder / LOCK_NAME} if whole else {folder}
            for leftover in leftovers if is_free else ():
                freed += size_of(leftover)
                if not dry_run:
                    remove_tree(leftover)
    remark = f"{count(kept, 'copy', 'copies')} may hold unmerged work: resume, then merge or discard in /diff."
    return DiskUse("Private copies", size_of(home.copies), freed, remark if kept else "")


def _free_each(title: str, parent: Path, free: Callable[[Path], int], *, dry_run: bool) -> DiskUse:
    """`free` is given each project's folder that is not in use, and returns about how many bytes it must keep."""
    freed, busy, problems = 0, 0, []
    for folder in sorted(filter(Path.is_dir, parent.glob("*"))):
        try:
            with unless_in_use(folder) as is_free:
                if not is_free:
                    busy += 1
                    continue
                before = size_of(folder)
                kept = free(folder)
                freed += max(0, before - (kept if dry_run else size_of(folder)))
        except (StoreError, OSError) as error:
            problems.append(f"{folder.name} was left: {describe_error(error)}")
    if busy:
        problems.append(f"Those of {count(busy, 'project')} are left, since a conversation is using them.")
    return DiskUse(title, size_of(parent), freed, " ".join(problems))


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        if path.name != LOCK_NAME:
            remove_tree(path)
