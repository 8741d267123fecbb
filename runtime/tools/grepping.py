"""Finding the lines that match a pattern, and the text to show for them."""

import asyncio
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools import slow_grep

MAX_COLUMNS = 400
_COLUMNS_BEFORE_MATCH = 120
_FILES_A_SEARCH = 1000


class Match(NamedTuple):
    """A matching line, counted from 1, and the byte in it at which its first match starts."""

    file: str
    line: int
    byte: int


@dataclass
class Search:
    """Always runs in another process: a pattern that backtracks would freeze this one."""

    pattern: str
    literal: bool
    ignore_case: bool
    first_in_each_file: bool
    # It stops once it has more than this many.
    limit: int
    found: list[Match] = field(default_factory=list)

    async def run(self, files: list[str]) -> None:
        if not (ripgrep := shutil.which("rg")):
            pattern = re.escape(self.pattern) if self.literal else self.pattern
            job = json.dumps([pattern, self.ignore_case, self.first_in_each_file, files]).encode()
            await self._collect([sys.executable, "-I", "-S", slow_grep.__file__], job)
            return
        flags = ["--no-config", "--no-messages", "--null", "--with-filename", "--crlf", "--engine=auto"]
        # Only places are asked for, since a line can be megabytes long.
        flags += ["--line-number", "--column", "--max-columns=1", f"--regexp={self.pattern}"]
        chosen = {
            "--fixed-strings": self.literal,
            "--ignore-case": self.ignore_case,
            "--max-count=1": self.first_in_each_file,
        }
        flags += [flag for flag, is_chosen in chosen.items() if is_chosen]
        for start in range(0, len(files), _FILES_A_SEARCH):
            if len(self.found) <= self.limit:
                await self._collect([ripgrep, *flags, "--", *files[start : start + _FILES_A_SEARCH]])

    async def _collect(self, command: list[str], job: bytes = b"") -> None:
        stdin = PIPE if job else DEVNULL
        process = await asyncio.create_subprocess_exec(*command, stdin=stdin, stdout=PIPE, stderr=PIPE)
        assert process.stdout and process.stderr
        try:
            if process.stdin:
                process.stdin.write(job)
                process.stdin.close()
            async for line in process.stdout:
                file, _, rest = line.partition(b"\0")
                if place := re.match(rb"(\d+):(?:(\d+):)?", rest):
                    self.found.append(Match(os.fsdecode(file), int(place[1]), int(place[2] or 1) - 1))
                if len(self.found) > self.limit:
                    return
            if complaint := (await process.stderr.read()).decode(errors="replace"):
                why = re.search(r"^error: (.+)", complaint, re.MULTILINE)
                raise ToolError(
                    f"The pattern is not valid as a regular expression ({one_line(why[1] if why else complaint, 120)})."
                    " To search for it as it stands, set literal=true."
                )
            await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
                await process.communicate()


def excerpts(matches: Sequence[Match], shown: str, before: int, after: int) -> Iterator[str]:
    """One file's matches as grep prints them: `name:7:text`, `name-8-text` for context, and `--` before each run."""
    bytes_by_line = {match.line: match.byte for match in matches}
    wanted = {line for match in matches for line in range(match.line - before, match.line + after + 1) if line > 0}
    with suppress(OSError, UnicodeError), open(matches[0].file, "rb") as file:
        lines = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape", newline="\n")
        for number, line in enumerate(islice(lines, max(wanted)), 1):
            if number in wanted:
                if (before or after) and number - 1 not in wanted:
                    yield "--"
                sign = ":" if number in bytes_by_line else "-"
                yield f"{shown}{sign}{number}{sign}{_around(line, bytes_by_line.get(number, 0))}"


def _around(line: str, byte: int) -> str:
    """A line or, if it is long, the part of it that holds the match."""
    line = line.rstrip("\r\n")
    if len(line) > MAX_COLUMNS:
        column = len(line.encode("utf-8", "surrogateescape")[:byte].decode("utf-8", "surrogateescape"))
        start = max(0, min(column - _COLUMNS_BEFORE_MATCH, len(line) - MAX_COLUMNS))
        end = start + MAX_COLUMNS
        line = ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
    return line.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
