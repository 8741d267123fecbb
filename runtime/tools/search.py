"""The tools that search. Both respect `.gitignore`."""

import asyncio
import os
from itertools import groupby
from pathlib import Path

from pydantic.json_schema import SkipJsonSchema

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.tools.context import ToolContext, Workbench
from bandstand.runtime.tools.files import Count, reading
from bandstand.runtime.tools.globs import anchored, choose
from bandstand.runtime.tools.grepping import Match, Search, excerpts
from bandstand.runtime.tools.tool import Action, tool

MAX_MATCHES = 2000
MAX_CONTEXT_LINES = 200
SEARCH_SECONDS = 30


@tool(Risk.READ)
def find(context: ToolContext, pattern: str, path: str = ".") -> Action:
    """Find files by a glob such as `*.py` (at any depth) or `src/**/test_*.{js,ts}`. Ignored files are left out."""
    pattern, path = anchored(context.bench, pattern, path)

    def perform(real: Path) -> ToolResult:
        if not real.is_dir():
            raise ToolError(f"{path} is a file. Give a folder as path.")
        chosen = choose(real, pattern)
        names = [context.bench.show(real / name) for name in chosen.names]
        more = f"[{len(names) - MAX_MATCHES:,} more; narrow the pattern]" if len(names) > MAX_MATCHES else ""
        text = "\n".join(filter(None, [*(names[:MAX_MATCHES] or ["No files match."]), more, chosen.note]))
        return ToolResult(text, display=Display(summary=count(len(names), "file")), value=names)

    return reading(context, path, "search a folder", perform)


@tool(Risk.READ)
def grep(
    call: ToolContext,
    pattern: str,
    path: str = ".",
    glob: str = "",
    context: Count = 0,
    files_only: bool = False,
    literal: bool = False,
    ignore_case: bool = False,
    # These are not offered. They carry out what models ask for by the names of other programs' options.
    before: SkipJsonSchema[Count] = 0,
    after: SkipJsonSchema[Count] = 0,
    limit: SkipJsonSchema[Count] = 0,
    counts: SkipJsonSchema[bool] = False,
) -> Action:
    """Search files for lines that match a regular expression. Ignored files are left out.

    Args:
        context: Lines around each match.
    """
    if "\0" in pattern or "\n" in pattern:
        raise ToolError("A pattern is matched against one line at a time. Search for one line, and set context.")
    bench = call.bench
    if "*" in path and not glob and not os.path.lexists(bench.locate(path)):
        glob, path = path, "."
    glob, path = anchored(bench, glob, path)
    above, below = (min(lines or context, MAX_CONTEXT_LINES) for lines in (before, after))

    def rows(matches: list[Match]) -> list[str]:
        found: list[str] = []
        for file, own in groupby(matches, key=lambda match: match.file):
            shown = bench.show(Path(file))
            if files_only or counts:
                found.append(f"{shown}:{len(list(own))}" if counts else shown)
            else:
                found += excerpts(list(own), shown, above, below)
        return found[1:] if found[:1] == ["--"] else found

    async def perform(real: Path) -> ToolResult:
        files, notes = await THREADS.run(_files_to_search, bench, real, glob)
        search = Search(pattern, literal, ignore_case, files_only and not counts, MAX_MATCHES)
        try:
            async with asyncio.timeout(SEARCH_SECONDS):
                await search.run(files)
        except TimeoutError:
            notes.append(f"[The search was stopped after {SEARCH_SECONDS} s; simplify the pattern or narrow the path.]")
        most = MAX_MATCHES if counts else min(limit or MAX_MATCHES, MAX_MATCHES)
        matches = sorted(search.found)[:most]
        if len(search.found) > most:
            notes.append(f"[Only the first {most:,} matches are shown; narrow the search.]")
        lines = await THREADS.run(rows, matches)
        nothing = "No matches."
        if glob and not files:
            nothing = f"No file matches the glob {glob}."
            if "," in glob and "{" not in glob:
                nothing += " Choices go in braces, as in *.{py,txt}."
        elif "\\|" in pattern and not literal:
            nothing += " Here \\| is the character itself. For either of two patterns, write a|b."
        summary = count(len(lines), "file") if files_only else count(len(matches), "match", "matches")
        return ToolResult("\n".join([*(lines or [nothing]), *notes]), display=Display(summary=summary), value=lines)

    return reading(call, path, "search files", perform)


def _files_to_search(bench: Workbench, real: Path, glob: str) -> tuple[list[str], list[str]]:
    """The files, and notes on those that are passed over."""
    if not real.is_dir():
        if not real.is_file():
            raise ToolError(f"{bench.show(real)} is not a file or a folder, so it cannot be searched.")
        return [str(real)], []
    chosen = choose(real, glob)
    notes = [chosen.note] if chosen.note else []
    # A link could lead anywhere, and a FIFO would never end.
    paths = (f"{real}/{name}" for name in chosen.names)
    files = [each for each in paths if os.path.isfile(each) and not os.path.islink(each)]
    approved = bench.boundary.is_sensitive(real)
    if secrets := [] if approved else bench.boundary.sensitive_among(files):
        names = one_line(", ".join(bench.show(Path(each)) for each in secrets))
        notes.append(f"[Not searched, as likely secrets: {names}. Name one as the path to ask for it.]")
    hidden = set(secrets)
    if bench.withholds and (withheld := [each for each in files if bench.withholds(Path(each))]):
        notes.append(f"[Not searched, as a rule limits reading them: {count(len(withheld), 'file')}.]")
        hidden.update(withheld)
    return [each for each in files if each not in hidden], notes
