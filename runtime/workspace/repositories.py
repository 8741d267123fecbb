"""Giving a private copy repositories of its own, so that git works there and the user's gain nothing."""

import io
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.workspace.boundary import Boundary, looks_secret
from bandstand.runtime.workspace.confining.careful import ask_git, fields, names_in, read_plain
from bandstand.runtime.workspace.confining.git_folders import common_folder_of, find_git_folders, git_folder_of
from bandstand.runtime.workspace.confining.mounting import OBJECT_LINKS
from bandstand.runtime.workspace.versions import GitStore, folders_above

# The later of two settings counts. These would tie the copy to the user's checkout, or tidy objects that it borrows.
_OWN_SETTINGS = (
    "\n[core]\nbare = false\nworktree = ..\nfsmonitor = false\n[gc]\nauto = 0\n[maintenance]\nauto = false\n"
)
# A line of HEAD's log on which a detached HEAD was left.
_LEFT_DETACHED = re.compile(rb"^(\w+) .*\tcheckout: moving from \1 to ", re.MULTILINE)
_LOOSE_COMMITS_TRIED = 10


def give_repositories(copy: Boundary, files: Sequence[str]) -> None:
    """One for each of the project's that holds any of these files, submodules included."""
    project = copy.project
    folders = ["", *sorted({folder for name in {os.path.dirname(each) for each in files} for folder in _down_to(name)})]
    checkouts = [project / folder for folder in folders if os.path.lexists(project / folder / ".git")]
    # A `.git` file can name any repository on the machine, and only those that the sandbox accepts may be borrowed.
    accepted = find_git_folders(project, checkouts).writable
    mirrored = [checkout for checkout in checkouts if common_folder_of(git_folder_of(checkout)) in accepted]
    for number, checkout in enumerate(mirrored):
        _mirror(checkout, copy.in_copy(checkout), copy.workspace.parent / OBJECT_LINKS / str(number))
    if project not in mirrored:
        nested = tuple(f"{checkout.relative_to(project)}/" for checkout in mirrored)
        _begin_history(copy.workspace, [name for name in files if not (name.startswith(nested) or looks_secret(name))])


def shelved_work(copy: Boundary) -> list[str]:
    """The stash, branches and loose commits in a copy's repository that hold work of its own, not checked out."""
    question = ("for-each-ref", "--no-merged=HEAD", "--format=%(objectname) %(refname)", "refs/heads", "refs/stash")
    refs = (line.split(" ", 1) for line in os.fsdecode(ask_git(copy.workspace, *question) or b"").splitlines())
    tips = [
        (commit, "git's stash" if name == "refs/stash" else f"the branch {name.removeprefix('refs/heads/')}")
        for commit, name in refs
    ]
    tips += [(commit, f"the commit {commit[:10]}") for commit in _loose_commits(copy.workspace)]
    if not tips:
        return []
    asked = "".join(f"{commit}\n" for commit, _ in tips).encode()
    users = (ask_git(copy.project, "cat-file", "--batch-check=%(objectname)", given=asked) or b"").decode().splitlines()
    return [place for commit, place in tips if commit not in users]


def _loose_commits(root: Path) -> list[str]:
    """Those at which a detached HEAD was left, and which were neither put on a branch nor cherry-picked."""
    left = [commit.decode() for commit in _LEFT_DETACHED.findall(read_plain(root / ".git/logs/HEAD") or b"")]
    return [
        commit
        for commit in list(dict.fromkeys(left))[-_LOOSE_COMMITS_TRIED:]
        if not ask_git(root, "for-each-ref", f"--contains={commit}", "refs/heads")
        and ask_git(root, "rev-list", "--right-only", "--cherry-pick", f"HEAD...{commit}", "--")
    ]


def in_conflict(root: Path) -> list[str]:
    """The files that git itself holds to be unresolved."""
    return [entry.partition("\t")[2] for entry in fields(ask_git(root, "ls-files", "-z", "--unmerged"))]


def committed_contents(root: Path, paths: Iterable[str]) -> dict[str, bytes | None]:
    """What each file holds at HEAD, or None if it is not there. One that lies in no repository is left out."""
    by_checkout: dict[str, list[str]] = {}
    for path in paths:
        checkouts = [folder for folder in ("", *folders_above(path)) if os.path.lexists(root / folder / ".git")]
        if checkouts and "\n" not in path:
            by_checkout.setdefault(checkouts[-1], []).append(path)
    contents: dict[str, bytes | None] = {}
    for checkout, names in by_checkout.items():
        asked = os.fsencode("".join(f"HEAD:{name.removeprefix(f'{checkout}/')}\n" for name in names))
        if output := ask_git(root / checkout, "cat-file", "--batch=%(objecttype) %(objectsize)", given=asked):
            answers = io.BytesIO(output)
            for name in names:
                kind, _, size = answers.readline().strip().rpartition(b" ")
                content = answers.read(int(size) + 1)[:-1] if size.isdigit() else None
                contents[name] = content if kind == b"blob" else None
    return contents


def added_by_force(root: Path) -> list[str]:
    """The files that a copy's repository tracks although it ignores them."""
    return fields(ask_git(root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))


def _down_to(folder: str) -> list[str]:
    return [*folders_above(folder), folder] if folder else []


def _mirror(checkout: Path, place: Path, links: Path) -> None:
    """Write a repository with the same branches, index and settings. It has no hooks, stashes or objects of its own."""
    own = git_folder_of(checkout)
    common, new = common_folder_of(own), place / ".git"
    for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (new / folder).mkdir(parents=True)
    links.mkdir(parents=True)
    for name in ("objects", "lfs"):  # Git LFS looks for its own objects beside those that git borrows.
        if (common / name).is_dir():
            (links / name).symlink_to(common / name)
    (new / "objects/info/alternates").write_bytes(bytes(links / "objects") + b"\n")

    refs = (ask_git(checkout, "for-each-ref", "--format=%(objectname) %(refname)") or b"").splitlines(keepends=True)
    (new / "packed-refs").write_bytes(b"".join(line for line in refs if not line.endswith(b" refs/stash\n")))
    branch = ask_git(checkout, "symbolic-ref", "-q", "HEAD")
    head = b"ref: " + branch if branch else ask_git(checkout, "rev-parse", "HEAD")
    (new / "HEAD").write_bytes(head or b"ref: refs/heads/main\n")

    settings = (read_plain(common / "config") or b"") + _OWN_SETTINGS.encode()
    if (common / "reftable").is_dir():
        settings += b"[extensions]\nrefStorage = files\n"
    (new / "config").write_bytes(settings)
    shared_indexes = [name for name in names_in(own) if name.startswith("sharedindex.")]
    kept = [(own, name) for name in ("index", "info/sparse-checkout", *shared_indexes)]
    for source, name in (*kept, *((common, name) for name in ("shallow", "info/exclude", "info/attributes"))):
        if (source / name).is_file() and not (source / name).is_symlink():
            shutil.copy2(source / name, new / name)

    if (place / ".gitmodules").is_file():  # Git takes a submodule without even an empty folder for deleted.
        for entry in fields(ask_git(checkout, "config", "-z", "-f", ".gitmodules", "--get-regexp", r"\.path$")):
            submodule = place / entry.partition("\n")[2]
            if submodule.resolve().is_relative_to(place):
                with suppress(FileExistsError, NotADirectoryError):
                    submodule.mkdir(parents=True, exist_ok=True)


def _begin_history(root: Path, files: Sequence[str]) -> None:
    """For a project that is no repository. Secrets are left out, since git would show them."""
    repository = GitStore(root / ".git", root)
    repository.git("init", "--quiet", "--template=", "--initial-branch=main")
    with (root / ".git/config").open("a") as settings:
        settings.write(_OWN_SETTINGS)
    repository.git("update-index", "--add", "-z", "--stdin", given="".join(f"{name}\0" for name in files))
    author = ("-c", "user.name=Bandstand", "-c", "user.email=")
    repository.git(*author, "commit", "--quiet", "--allow-empty", "-m", "The files when this copy was made")
