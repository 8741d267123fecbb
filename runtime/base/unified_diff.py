"""The difference between two texts, as people and git read it."""

import difflib
import re
from collections.abc import Iterable, Sequence

# Finding the smallest diff can take quadratic time.
MAX_COMPARED_LINES = 20_000
_CONTEXT_LINES = 3
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def unified_diff(before: str, after: str, name: str) -> str:
    old, new = _LINE.findall(before), _LINE.findall(after)
    if before.count("\r\n") == before.count("\n") and after.count("\r\n") == after.count("\n"):
        old, new = ([line.replace("\r\n", "\n") for line in lines] for lines in (old, new))
    # The lines that both texts start and end with are set aside, except for those that are shown as context.
    shorter = min(len(old), len(new))
    same_at_start = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    start = max(0, same_at_start - _CONTEXT_LINES)
    same_at_end = next((at for at in range(shorter - start) if old[-1 - at] != new[-1 - at]), shorter - start)
    end = max(0, same_at_end - _CONTEXT_LINES)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    hunks: Iterable[Sequence[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    if min(len(old), len(new)) <= MAX_COMPARED_LINES:
        hunks = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes()
    lines = [f"--- a/{name}\n", f"+++ b/{name}\n"]
    for hunk in hunks:
        _, old_from, _, new_from, _ = hunk[0]
        _, _, old_to, _, new_to = hunk[-1]
        lines.append(f"@@ -{_span(start + old_from, start + old_to)} +{_span(start + new_from, start + new_to)} @@\n")
        for tag, old_from, old_to, new_from, new_to in hunk:
            if tag == "equal":
                lines += [" " + line for line in old[old_from:old_to]]
            else:
                lines += ["-" + line for line in old[old_from:old_to]]
                lines += ["+" + line for line in new[new_from:new_to]]
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _span(start: int, end: int) -> str:
    """A range as a hunk's header has it. Lines count from 1, and an empty range names the line before it."""
    first_line = start + 1 if end > start else start
    return f"{first_line},{end - start}"


def diff_summary(diff: str) -> str:
    marks = [line[:1] for line in diff.split("\n")[2:]]  # The first two lines name the file.
    return f"+{marks.count('+')} −{marks.count('-')}"
