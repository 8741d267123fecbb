"""Reading a repository's branches, tags and stashes from the files in which git keeps them."""

import re
from collections.abc import Mapping

# The content of each file, by its path within git's folder.
Files = Mapping[str, bytes]

_VALUE = re.compile(rb"([0-9a-f]{40}|[0-9a-f]{64}|ref: refs/.+)\s*")
_PACKED = re.compile(rb"^([0-9a-f]{40,64}) (refs/.+)$", re.MULTILINE)
_STASH = re.compile(rb"^[0-9a-f]+ ([0-9a-f]{40,64}) [^\t\n]*\t?(.*)$", re.MULTILINE)
_RENAMED = re.compile(rb"\tBranch: renamed refs/heads/(\S+) to refs/heads/\S+$", re.MULTILINE)
_PLAIN_BRANCH = re.compile(r"refs/heads/([\w./+@#-]+)")
# Git rewrites these, but never deletes them.
_PERMANENT = ("HEAD", "logs/HEAD", "packed-refs", "reftable/tables.list")


def values(files: Files) -> dict[str, str]:
    found = {name.decode(errors="surrogateescape"): at for at, name in _PACKED.findall(files.get("packed-refs", b""))}
    found |= {name: data for name, data in files.items() if name.startswith("refs/") and _VALUE.fullmatch(data)}
    return {name: value.decode(errors="replace").strip() for name, value in found.items()}


def named_commits(files: Files) -> dict[str, str]:
    """What each branch, tag and stash stands at, by a description of it."""
    found = {}
    for name, value in values(files).items():
        for prefix, kind in (("refs/heads/", "branch"), ("refs/tags/", "tag")):
            if name.startswith(prefix) and not value.startswith("ref:"):
                found[f"{kind} {name.removeprefix(prefix)}"] = value
    for commit, message in _STASH.findall(files.get("logs/refs/stash", b"")):
        found[f'stash {commit[:7].decode()} "{message.decode(errors="replace")}"'] = commit.decode()
    return found


def departed_branches(before: Files, now: Files) -> list[tuple[str, str | None]]:
    """Each branch that has gone, with its new name if it was renamed."""
    old, new = (
        {found[1] for name in values(files) if (found := _PLAIN_BRANCH.fullmatch(name))} for files in (before, now)
    )
    renamed = {
        earlier.decode(errors="replace"): name
        for name in new - old
        for earlier in _RENAMED.findall(now.get(f"logs/refs/heads/{name}", b""))
    }
    return [(name, renamed.get(name)) for name in sorted(old - new)]


def damaged_files(before: Files, now: Files) -> list[str]:
    """The files that were removed or spoiled in a way that git itself never leaves them."""
    damaged = [name for name in _PERMANENT if name in before and name not in now]
    for name in before.keys() & now.keys():
        is_ref = name == "HEAD" or name.startswith("refs/")
        if is_ref and _VALUE.fullmatch(before[name]) and not _VALUE.fullmatch(now[name]):
            damaged.append(name)
    old, new = values(before), values(now)
    for name in old:
        # Git deletes a ref together with its log, and otherwise removes a ref's file only to pack it.
        log = f"logs/{name}"
        was_repacked = name in new and before.get("packed-refs") != now.get("packed-refs")
        if log in now and name not in now and new.get(name) != old[name] and not was_repacked:
            damaged += [name if name in before else "packed-refs"]
        elif log in before and log not in now and (name in new or "logs/HEAD" in damaged):
            damaged += [log] if name in new or name not in before else [log, name]
    return [name for name in dict.fromkeys(damaged) if name in before]
