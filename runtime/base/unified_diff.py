"""The difference between two texts, as people and git read it."""

import difflib
import re
from collections.abc import Iterable, Sequence

# Finding the smallest diff can take quadratic time.
MAX_COMPARED_LINES = 20_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def unified_diff(before: str, after: str, name: str) -> str:
    old, new = _LINE.findall(before), _LINE.findall(after)
    if before.count("\r\n") == before.count("\n") and after.count("\r\n") == after.count("\n"):
        old, new = ([line.replace("\r\n", "\n") for line in lines] for lines in (old, new))
    shared = min(len(old), len(new))
    start = max(0, next((at for at in range(shared) if old[at] != new[at]), shared) - 3)
    end = max(0, next((at for at in range(shared - start) if old[-1 - at] != new[-1 - at]), shared - start) - 3)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    hunks: Iterable[Sequence[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    if min(len(old), len(new)) <= MAX_COMPARED_LINES:
        hunks = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes()
    lines = [f"--- a/{name}\n", f"+++ b/{name}\n"]
    for hunk in hunks:
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = hunk[0], hunk[-1]
        spans = (f"{start + a + (b > a)},{b - a}" for a, b in ((old_from, old_to), (new_from, new_to)))
        lines.append("@@ -{} +{} @@\n".format(*spans))
        for tag, a, b, c, d in hunk:
            lines += [(" " if tag == "equal" else "-") + line for line in old[a:b]]
            lines += ["+" + line for line in new[c:d] if tag != "equal"]
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def diff_summary(diff: str) -> str:
    marks = [line[:1] for line in diff.split("\n")[2:]]
    return f"+{marks.count('+')} −{marks.count('-')}"
