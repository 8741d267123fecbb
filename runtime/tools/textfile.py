"""Changing a text file while keeping every byte that the change does not concern."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

from bandstand.runtime.base.files import read_start, split_bom
from bandstand.runtime.exceptions import ToolError

MAX_EDITED_BYTES = 10_000_000
# Finding the smallest diff can take quadratic time.
MAX_COMPARED_LINES = 20_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def current_bytes(path: Path) -> bytes | None:
    try:
        data = read_start(path, MAX_EDITED_BYTES + 1)
    except FileNotFoundError:
        return None
    if len(data) > MAX_EDITED_BYTES:
        raise ToolError("The file is larger than the limit of 10 MB for edits. Change it with a command.")
    return data


@dataclass(frozen=True)
class TextFile:
    text: str = ""
    mark: bytes = b""
    encoding: str = "utf-8"

    @classmethod
    def of(cls, data: bytes) -> "TextFile":
        mark, encoding = split_bom(data)
        try:
            text = data[len(mark) :].decode(encoding)
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise ToolError(
                "The file is binary or in a legacy encoding, and this change could damage it. Nothing was written. "
                "Use a command that knows its encoding."
            )
        return cls(text, mark, encoding)

    @property
    def line_end(self) -> str:
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    def encode(self, text: str) -> bytes:
        try:
            return self.mark + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError("The new text holds a lone surrogate, which no file can store.") from error

    def rewritten(self, content: str) -> str:
        return content if "\r\n" in content else content.replace("\n", self.line_end)

    def edited(self, old: str, new: str, *, replace_all: bool) -> str:
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
        if not old or old == new:
            raise ToolError("`old` must be text from the file, and `new` must differ from it.")
        pattern = re.compile("\r?\n".join(map(re.escape, old.split("\n"))))
        places = len(pattern.findall(self.text))
        if not places:
            raise ToolError(
                f"`old` is not in the file.{self._near_miss(old)} Read the file, and copy the text exactly."
            )
        if places > 1 and not replace_all:
            raise ToolError(f"`old` occurs {places} times. Include more of the lines around it, or set replace_all.")
        *lines, last = new.split("\n")
        usual = self.line_end

        def replacement(match: re.Match[str]) -> str:
            ends = chain(re.findall("\r?\n", match[0]), repeat(usual))
            return "".join(line + end for line, end in zip(lines, ends, strict=False)) + last

        return pattern.sub(replacement, self.text)

    def _near_miss(self, old: str) -> str:
        loose = re.search(r"\s+".join(map(re.escape, old.split())), self.text) if old.strip() else None
        return f" Line {self.text.count(chr(10), 0, loose.start()) + 1} differs only in white space." if loose else ""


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
