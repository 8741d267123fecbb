"""The tools that search. Both respect `.gitignore`."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.base.walk import list_files
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.tools import slow_grep
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.files import reading
from bandstand.runtime.tools.tool import Action, tool

MAX_MATCHES = 2000
SEARCH_SECONDS = 30
_FILES_A_SEARCH = 1000


def _matching(pattern: str, paths: list[str]) -> list[str]:
    import bracex
    from pathspec import GitIgnoreSpec

    try:
        alternatives = bracex.expand(pattern.removeprefix("./"), keep_escapes=True)
        return list(GitIgnoreSpec.from_lines(alternatives).match_files(paths))
    except (ValueError, bracex.ExpansionLimitException) as error:
        raise ToolError(f"{pattern} is not a valid glob.") from error


@tool(Risk.READ)
def find(context: ToolContext, pattern: str, path: str = ".") -> Action:
    """Find files by a glob such as `*.py` (at any depth) or `src/**/test_*.{js,ts}`. Ignored files are left out."""

    def perform(real: Path) -> ToolResult:
        if not real.is_dir():
            raise ToolError(f"{path} is not a folder.")
        names = [context.bench.show(real / name) for name in sorted(_matching(pattern, list_files(real)))]
        more = [f"[{len(names) - MAX_MATCHES:,} more; narrow the pattern]"] if len(names) > MAX_MATCHES else []
        text = "\n".join([*names[:MAX_MATCHES], *more]) or "No files match."
        return ToolResult(text, display=Display(summary=count(len(names), "file")), value=names)

    return reading(context, path, "search a folder", perform)


@tool(Risk.READ)
def grep(context: ToolContext, pattern: str, path: str = ".", glob: str = "") -> Action:
    """Search file contents for a regular expression; start it with (?i) to ignore case. Ignored files are left out.

    Args:
        path: A folder or a file.
        glob: Search only the files that match it.
    """
    bench = context.bench

    def choose(real: Path) -> tuple[list[str], list[str]]:
        """The files to search, and the likely secrets that are passed over."""
        if not real.is_dir():
            if not real.is_file():
                raise ToolError(f"{path} is not a file or a folder.")
            return [str(real)], []
        names = sorted(_matching(glob, list_files(real)) if glob else list_files(real))
        # A link could lead anywhere, and a FIFO would never end.
        paths = (f"{real}/{name}" for name in names)
        files = [each for each in paths if os.path.isfile(each) and not os.path.islink(each)]
        approved = bench.boundary.is_sensitive(real)
        secrets = [] if approved else bench.boundary.sensitive_among(files)
        return [each for each in files if each not in secrets], secrets

    async def perform(real: Path) -> ToolResult:
        files, secrets = await THREADS.run(choose, real)
        found: list[tuple[str, int, str]] = []
        notes = []
        try:
            async with asyncio.timeout(SEARCH_SECONDS):
                await _search(pattern, files, found)
        except TimeoutError:
            notes.append(f"[The search was stopped after {SEARCH_SECONDS} s; simplify the pattern or narrow the path.]")
        if len(found) > MAX_MATCHES:
            notes.append(f"[Only the first {MAX_MATCHES:,} matches are shown; narrow the search.]")
        if secrets:
            names = one_line(", ".join(bench.show(Path(each)) for each in secrets))
            notes.append(f"[Not searched, as likely secrets: {names}. Name one as the path to ask for it.]")
        lines = [f"{bench.show(Path(file))}:{number}:{text}" for file, number, text in sorted(found[:MAX_MATCHES])]
        text = "\n".join([*(lines or ["No matches."]), *notes])
        return ToolResult(text, display=Display(summary=count(len(lines), "match", "matches")), value=lines)

    return reading(context, path, "search files", perform)


async def _search(pattern: str, files: list[str], found: list[tuple[str, int, str]]) -> None:
    """Always in another process: a pattern that backtracks would freeze this one."""
    if not (ripgrep := shutil.which("rg")):
        job = json.dumps([pattern, files]).encode()
        await _collect([sys.executable, "-I", "-S", slow_grep.__file__], found, job)
        return
    flags = ["--no-config", "--no-messages", "--null", "--line-number", "--with-filename", "--crlf", "--engine=auto"]
    flags += [f"--max-columns={slow_grep.MAX_COLUMNS}", "--max-columns-preview", f"--regexp={pattern}", "--"]
    for start in range(0, len(files), _FILES_A_SEARCH):
        if len(found) <= MAX_MATCHES:
            await _collect([ripgrep, *flags, *files[start : start + _FILES_A_SEARCH]], found)


async def _collect(command: list[str], found: list[tuple[str, int, str]], job: bytes = b"") -> None:
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE if job else DEVNULL, stdout=PIPE, stderr=PIPE)
    assert process.stdout and process.stderr
    try:
        if process.stdin:
            process.stdin.write(job)
            process.stdin.close()
        async for line in process.stdout:
            file, _, rest = line.partition(b"\0")
            number, _, text = rest.partition(b":")
            if number.isdigit():
                found.append((os.fsdecode(file), int(number), text.decode("utf-8", "backslashreplace").rstrip("\r\n")))
            if len(found) > MAX_MATCHES:
                return
        if complaint := await process.stderr.read():
            raise ToolError(f"The pattern is not valid: {one_line(complaint.decode(errors='replace'), 300)}")
        await process.wait()
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
