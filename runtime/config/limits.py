"""What a role, a skill or another tool's settings keep an agent from doing, or from doing unasked."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.config.tool_names import EDITING, denied_names, split_scope

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Subject = Literal["command", "read", "edit", "host", "tool", "skill", "outside"]
# The tools whose calls a pattern can be held against.
SUBJECTS: dict[str, Subject] = {"bash": "command", "shell": "command", "read": "read", "edit": "edit", "write": "edit"}


@frozen
class Limit:
    """A pattern of commands, paths, hosts, tools or skills. Of those that match, the last decides."""

    subject: Subject
    pattern: str
    holds: bool
    # With this, the pattern is a line of a `.gitignore` in that folder.
    base: str = ""

    def matches(self, text: str) -> bool:
        if self.base:
            return text.startswith(self.base) and _as_ignore_line(self.pattern).match_file(text[len(self.base) :])
        # `git diff *` covers a bare `git diff`, and `**/x` an `x` at the top.
        forms = (self.pattern, self.pattern.removesuffix(" *"), self.pattern.removeprefix("**/").removeprefix("./"))
        return any(fnmatchcase(text, form) for form in forms)

    def may_match(self, line: str) -> bool:
        """For a command line that cannot be taken apart: whether all the pattern's words are somewhere in it."""
        return all(re.search(rf"(?<!\w){re.escape(word)}", line) for word in self.pattern.replace("*", " ").split())


def deciding(limits: Sequence[Limit], forms: Sequence[str]) -> Limit | None:
    """The last limit that matches one of a thing's forms, if it holds. One on the tool matches any."""
    last = next((each for each in reversed(limits) if each.subject == "tool" or any(map(each.matches, forms))), None)
    return last if last and last.holds else None


@frozen
class Restriction:
    """All the limits from one source. It only narrows: what it lets by still passes the gate."""

    # As the subject of a sentence, such as "the role tester".
    source: str
    denials: tuple[Limit, ...] = ()
    asks: tuple[Limit, ...] = ()
    # Only the commands that surely change nothing may run.
    only_reads: bool = False
    # It only lists exceptions to everyday work, so a line that cannot be checked is held only if it looks like one.
    is_list_of_exceptions: bool = False

    def __bool__(self) -> bool:
        return bool(self.denials or self.asks or self.only_reads)


def limits_of(entry: str, project: Path) -> list[Limit]:
    """What one of Claude Code's rules, such as `Read(./secrets/**)`, covers. Nothing, if it cannot be checked here."""
    name, scope = split_scope(entry)
    subject = "edit" if name in ("MultiEdit", "NotebookEdit") else SUBJECTS.get(name.lower())
    if not scope or scope == "domain:*":
        return [Limit("tool", each, True) for each in (EDITING if name == "Edit" else denied_names(name))]
    if subject == "command":
        return [Limit(subject, scope, True)]
    if name == "WebFetch" and scope.startswith("domain:"):
        return [Limit("host", scope.removeprefix("domain:").lower(), True)]
    if not subject:
        return []
    # `//x` is absolute, `/x` and `./x` start at the project, and a bare name is found at any depth.
    starts = {"//": "/", "~/": os.path.realpath(Path.home()), "./": str(project), "/": str(project)}
    start = next((each for each in starts if scope.startswith(each)), None)
    base, pattern = (starts[start], f"/{scope.removeprefix(start)}") if start else (str(project), scope)
    limits = [Limit(subject, pattern, True, os.path.join(base, ""))]
    if start == "/":  # People often mean the machine's root by it, and to hold both is the safe reading.
        limits.append(Limit(subject, pattern, True, "/"))
    return limits


@cache
def _as_ignore_line(pattern: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):  # Git too takes a faulty line to match nothing.
        return GitIgnoreSpec.from_lines([])
