"""Reading a `*** Begin Patch` text. The grammar is that of Codex's `apply_patch`."""

import re
from dataclasses import dataclass, field

from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import ToolError

MAX_FILES = 200
_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): *(\S.*)")
# What models put around a patch: a code fence, or the shell's here-document.
_WRAPPING = re.compile(r"(```\w*|(apply_patch *)?<< *['\"]?\w+['\"]?|EOF|PATCH)?")
_GIT_RANGES = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@.*")
_SHAPE = f"{_BEGIN}\n*** Update File: a.py\n@@\n a line to keep\n-an old line\n+a new line\n{_END}"


@dataclass
class Hunk:
    """One run of lines, each with its mark: a space to keep it, `-` to remove it, `+` to add it."""

    # The text of its `@@` lines: lines of the file, such as a class and then a method, that lead to it.
    anchors: list[str] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    ends_file: bool = False

    @property
    def old(self) -> list[str]:
        return [text for mark, text in self.lines if mark != "+"]


@dataclass
class Section:
    """What a patch does to one file."""

    # "Add File", "Update File" or "Delete File".
    kind: str
    path: str
    move_to: str = ""
    hunks: list[Hunk] = field(default_factory=list)
    content: str = ""


def parse_patch(patch: str) -> list[Section]:
    lines = patch.replace("\r\n", "\n").split("\n")
    begin = next((at for at, line in enumerate(lines) if not _WRAPPING.fullmatch(line.strip())), 0)
    end = next((at for at in reversed(range(len(lines))) if not _WRAPPING.fullmatch(lines[at].strip())), 0)
    if lines[begin].strip() != _BEGIN:
        raise ToolError(f"Nothing was changed. A patch has this form:\n{_SHAPE}")
    if lines[end].strip() != _END:
        raise ToolError(f"The patch does not end with {_END}, so it may be cut off. Send all of it again.")
    headers = [at for at in range(begin + 1, end) if _starts_section(lines, at)]
    if not headers:
        raise ToolError(f"The patch names no file. It has this form:\n{_SHAPE}")
    if len(headers) > MAX_FILES:
        raise ToolError(f"The patch is over the limit of {MAX_FILES} files. Send it in parts.")
    for at in range(begin + 1, headers[0]):
        if lines[at].strip():
            raise _fault(at, lines[at], "must be *** Add File:, *** Update File: or *** Delete File:, with a path")
    return [_section(lines, start, stop) for start, stop in zip(headers, [*headers[1:], end], strict=True)]


def _starts_section(lines: list[str], at: int) -> bool:
    header = _HEADER.fullmatch(lines[at].strip())
    if not header or header[1] == "Move to":
        return False
    # Inside an update, a header with one space before it is a line to keep: the file may be about patches.
    if lines[at].startswith(" *"):
        return not any(line.startswith("*** Update File") for line in lines[:at])
    return True


def _section(lines: list[str], start: int, stop: int) -> Section:
    header = _HEADER.fullmatch(lines[start].strip())
    assert header
    section = Section(header[1], header[2])
    body = list(enumerate(lines[start + 1 : stop], start + 1))
    # Empty lines at the end only set the section apart from the next. So does a patch's end followed by a new start.
    while body and body[-1][1] in ("", _BEGIN, _END):
        body.pop()
    if section.kind == "Update File":
        _read_update(section, body)
        if not section.hunks and not section.move_to:
            raise _fault(start, lines[start], "has no changes after it")
        return section
    for at, line in body:
        if section.kind == "Delete File" and line.strip():
            raise _fault(at, line, "follows *** Delete File, which takes no lines")
        if section.kind == "Add File" and line != _END_OF_FILE:
            if line and not line.startswith("+"):
                raise _fault(at, line, "must start with +, as every line of a new file does")
            section.content += line[1:] + "\n"
    return section


def _read_update(section: Section, body: list[tuple[int, str]]) -> None:
    if body and (move := _HEADER.fullmatch(body[0][1].strip())) and move[1] == "Move to":
        section.move_to, body = move[2], body[1:]
    hunk = Hunk()
    hunks = [hunk]
    for at, line in body:
        if line.startswith("@@"):
            if hunk.lines:
                hunks.append(hunk := Hunk())
            anchor = line[2:].strip()
            if anchor.strip("@") and not _GIT_RANGES.fullmatch(anchor):
                hunk.anchors.append(anchor.removesuffix(" @@"))
        elif line.rstrip() == _END_OF_FILE:
            hunk.ends_file = True
        elif line.startswith((" ", "-", "+")):
            hunk.lines.append((line[0], line[1:]))
        elif not line and hunk.lines:
            hunk.lines.append((" ", ""))  # Models leave the space off an empty line to keep.
        elif line and not line.startswith("\\ No newline"):
            raise _fault(at, line, "must start with a space (keep), - (remove), + (add) or @@")
    if any(mark != " " for each in hunks for mark, _ in each.lines):
        section.hunks = [each for each in hunks if each.lines]


def _fault(at: int, line: str, why: str) -> ToolError:
    return ToolError(f'Nothing was changed. Line {at + 1} of the patch, "{one_line(line, 80)}", {why}.')
