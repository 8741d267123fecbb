"""Which files a search is aimed at."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from bandstand.runtime.base.text import count
from bandstand.runtime.base.walk import every_file, list_files
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools.context import Workbench

# The most files that are looked through only to tell the model that some ignored ones match.
_MOST_GLANCED_AT = 20_000
_BRACKETS = re.compile(r"(?<!\\)\[+[^/\]]*\]+")
_WILDCARD = re.compile(r"[*?{\\]")


class Chosen(NamedTuple):
    """Paths relative to the searched folder, and what the model should know of the ignored ones."""

    names: list[str]
    note: str = ""


def anchored(bench: Workbench, glob: str, path: str) -> tuple[str, str]:
    """The glob and the folder to search. A glob that starts with a folder elsewhere is searched from that folder."""
    if not (lead := _leading_folders(glob)):
        return glob, path
    inside = bench.locate(path) / lead.lstrip("/")
    # As in `.gitignore`, a slash at the start may only tie the glob to the searched folder.
    folder = os.path.join(path, lead.lstrip("/") if os.path.isdir(inside) else os.path.expanduser(lead))
    # A private copy has its ignored folders, such as `.venv`, at another place than the rest.
    is_elsewhere = ".." in lead.split("/") or bench.locate(folder) != inside
    return (glob.removeprefix(lead), folder) if is_elsewhere and os.path.isdir(bench.locate(folder)) else (glob, path)


def choose(folder: Path, glob: str) -> Chosen:
    """The files that are not ignored. If there are none, and the search is aimed at an ignored folder, its files."""
    visible = list_files(folder)
    names = _matching(glob, visible)
    if any(map(_is_content, names)):
        return Chosen(names)
    lead = _leading_folders(glob.removeprefix("./")).strip("/")
    aim = folder / lead
    # The gate has judged `folder`, so the glob may not lead out of it, by a link or otherwise.
    if ".." in lead.split("/") or os.path.realpath(aim) != str(aim) or not aim.is_dir():
        lead, aim = "", folder
    prefix = f"{lead}/" if lead else ""
    if not any(name.startswith(prefix) and _is_content(name) for name in visible):
        found = _matching(glob, [prefix + name for name in every_file(aim)])
        return Chosen(found, "[These are files that .gitignore leaves out.]" if len(found) > len(names) else "")
    ignored = [] if names else _matching(glob, [prefix + name for name in every_file(aim, _MOST_GLANCED_AT)])
    if not ignored:
        return Chosen(names)
    example = min(ignored, key=len)
    note = f"[Left out: {count(len(ignored), 'ignored file')}, such as {example}. Give one, or its folder, as path.]"
    return Chosen(names, note)


def _is_content(name: str) -> bool:
    """A folder whose content is ignored often keeps one of these, so that git has the folder itself."""
    return name.rpartition("/")[2] not in (".gitignore", ".gitkeep", ".keep")


def _leading_folders(glob: str) -> str:
    return "/".join(takewhile(lambda part: not _WILDCARD.search(part), glob.split("/")[:-1]))


def _matching(glob: str, names: Sequence[str]) -> list[str]:
    if not glob:
        return sorted(names)

    def as_named(brackets: re.Match[str]) -> str:
        # Web frameworks name routes `[id]`, which as a glob would be one letter.
        is_name = any(brackets[0] in name for name in names)
        return re.sub(r"[\[\]]", r"\\\g<0>", brackets[0]) if is_name else brackets[0]

    literal = _BRACKETS.sub(as_named, glob)
    return _matched(literal, names) or (_matched(glob, names) if literal != glob else [])


def _matched(glob: str, names: Sequence[str]) -> list[str]:
    import bracex
    from pathspec import GitIgnoreSpec

    try:
        alternatives = bracex.expand(glob.removeprefix("./"), keep_escapes=True)
        everything = ["*"] if glob.startswith("!") else []
        return sorted(GitIgnoreSpec.from_lines([*everything, *alternatives]).match_files(names))
    except (ValueError, bracex.ExpansionLimitException) as error:
        raise ToolError(f"{glob} is not a valid glob. Write one such as src/**/*.py.") from error
