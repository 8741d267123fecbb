"""The difference between two trees, file by file and hunk by hunk, and keeping only some of it."""

import re
from collections.abc import Iterator, Sequence

from bandstand.runtime.api.commands.review import FileDiff, Hunk, Pick
from bandstand.runtime.base.decoding import to_text
from bandstand.runtime.base.files import decode_document
from bandstand.runtime.base.unified_diff import unified_diff
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.workspace.changes import why_no_lines
from bandstand.runtime.workspace.trees import Trees

# Git treats a larger file as binary, so its lines are not listed.
MAX_SHOWN_BYTES = 2_000_000
_NO_FILE = "0" * 40
_LINK, _EXECUTABLE = "120000", "100755"
_FILE_START = re.compile(rb"^diff --git ", re.MULTILINE)
_HASHES = re.compile(rb"^index (\w+)\.\.(\w+)", re.MULTILINE)
_HUNK_START = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


def describe(trees: Trees, old: str, new: str) -> list[FileDiff]:
    compare = ("-c", f"core.bigFileThreshold={MAX_SHOWN_BYTES}", "diff-tree", "-r", "-M")
    patches = {}
    for patch in _FILE_START.split(trees.git(*compare, "-p", "--full-index", "--histogram", old, new)):
        if hashes := _HASHES.search(patch):
            patches[hashes[1].decode(), hashes[2].decode()] = patch
    files = []
    fields = iter(trees.names(*compare, "-z", old, new))
    for header in fields:
        old_mode, new_mode, old_hash, new_hash, letter = header.removeprefix(":").split()
        old_path = next(fields)
        path = next(fields) if letter.startswith("R") else old_path
        then = "" if old_hash == _NO_FILE else f"{old_mode}:{old_hash}"
        now = "" if new_hash == _NO_FILE else f"{new_mode}:{new_hash}"
        hunks, remark = _hunks_and_remark(trees, then, now, patches.get((old_hash, new_hash), b""))
        marks = [line[:1] for hunk in hunks for line in hunk.lines]
        remark = "; ".join(filter(None, [_change_of_mode(then, now), remark]))
        files.append(FileDiff(path, old_path, then, now, marks.count("+"), marks.count("-"), hunks, remark))
    return files


def _hunks_and_remark(trees: Trees, then: str, now: str, patch: bytes) -> tuple[list[Hunk], str]:
    if then.partition(":")[2] == now.partition(":")[2]:
        return [], ""
    hunks = list(_parse(to_text(patch)))
    lines = [line for hunk in hunks for line in hunk.lines]
    if [line[1:] for line in lines if line[0] == "-"] != [line[1:] for line in lines if line[0] == "+"]:
        return hunks, ""
    # Git has no lines to show, or none that look different.
    before, after = trees.content(then), trees.content(now)
    if why := why_no_lines(before, after, both_exist=bool(then and now)):
        return [], why
    if max(len(before), len(after)) > MAX_SHOWN_BYTES:
        return [], f"Over {MAX_SHOWN_BYTES // 10**6} MB, too large to show"
    if not hunks:  # It is UTF-16, or a link and a file have changed places.
        return list(_parse(unified_diff(decode_document(before), decode_document(after), ""))), ""
    same_ending = before.endswith(b"\n") == after.endswith(b"\n")
    return hunks, "" if same_ending else "The line ending at the end of the file differs"


def _parse(patch: str) -> Iterator[Hunk]:
    hunk = None
    for line in patch.split("\n"):
        if start := _HUNK_START.match(line):
            if hunk:
                yield hunk
            # An empty range names the line before it.
            old_start, new_start = (int(start[at]) + (start[at + 1] == "0") for at in (1, 3))
            hunk = Hunk(old_start, new_start, start[5].strip(), [])
        elif hunk and line.startswith((" ", "-", "+")):
            hunk.lines.append(line.removesuffix("\r"))
    if hunk:
        yield hunk


def _change_of_mode(then: str, now: str) -> str:
    before, after = then.partition(":")[0], now.partition(":")[0]
    if _LINK in (before, after):
        if before and after and before != after:
            return "A file became a link" if after == _LINK else "A link became a file"
        return "A link"
    if after and (before == _EXECUTABLE) != (after == _EXECUTABLE):
        return "Made executable" if after == _EXECUTABLE else "No longer executable"
    return ""


def picked_versions(trees: Trees, files: Sequence[FileDiff], picks: Sequence[Pick], *, keep: bool) -> dict[str, str]:
    """What the picked files become if only the picks are kept or, without `keep`, if only they are taken out."""
    by_path = {file.path: file for file in files}
    versions: dict[str, str] = {}
    for pick in picks:
        file = by_path.get(pick.path)
        if not file or (file.then, file.now) != (pick.then, pick.now):
            raise BandstandError(f"{pick.path} has changed since it was shown, so nothing was done. Look again.")
        every = set(range(len(file.hunks)))
        picked = every if pick.hunks is None else set(pick.hunks)
        if not picked <= every:
            raise BandstandError(f"{pick.path} has no hunk {max(picked - every)}. They count from 0.")
        if picked == every:
            left, stays = (file.old_path, file.path) if keep else (file.path, file.old_path)
            versions.setdefault(left, "")
            versions[stays] = file.now if keep else file.then
        elif picked:
            versions.setdefault(file.old_path, "")
            versions[file.path] = _with_hunks(trees, file, sorted(picked if keep else every - picked))
    return versions


def _with_hunks(trees: Trees, file: FileDiff, chosen: list[int]) -> str:
    """The lines are taken as bytes from the two versions, so encodings and line endings stay as they were."""
    before, after = trees.content(file.then), trees.content(file.now)
    if b"\0" in before[:8000] or b"\0" in after[:8000] or file.then[:3] != file.now[:3]:
        raise BandstandError(f"{file.path} cannot be split into hunks. Keep or drop the whole file.")
    lines, new_lines = _LINE.findall(before), _LINE.findall(after)
    for hunk in (file.hunks[index] for index in reversed(chosen)):
        old_at, new_at = hunk.old_start - 1, hunk.new_start - 1
        old_count, new_count = (sum(line[0] != other for line in hunk.lines) for other in "+-")
        lines[old_at : old_at + old_count] = new_lines[new_at : new_at + new_count]
    return trees.keep(b"".join(lines), like=file.now)


def as_text(file: FileDiff) -> str:
    """One file's part of a unified diff."""
    lines = [f"--- {f'a/{file.old_path}' if file.then else '/dev/null'}"]
    lines.append(f"+++ {f'b/{file.path}' if file.now else '/dev/null'}")
    if remark := file.remark or ("" if file.hunks else "Renamed"):
        lines.append(f"\\ {remark}")
    for hunk in file.hunks:
        old_count, new_count = (sum(line[0] != other for line in hunk.lines) for other in "+-")
        old, new = f"{hunk.old_start - (not old_count)},{old_count}", f"{hunk.new_start - (not new_count)},{new_count}"
        lines += [f"@@ -{old} +{new} @@ {hunk.heading}".rstrip(), *hunk.lines]
    return "\n".join([*lines, ""])
