"""Every file that shapes the agents, and what became of it: for the first launch, /context and `doctor`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import count
from bandstand.runtime.config.instructions import find_instructions
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.permissions import IN_FORCE, find_permissions
from bandstand.runtime.config.sources import Source
from bandstand.runtime.engine.feature_list import TOOLBOX
from bandstand.runtime.features.mcp.sources import server_sources
from bandstand.runtime.features.workflows.catalogue import workflow_sources


def _instructions(library: Library, folder: Path) -> Iterator[Source]:
    for file in find_instructions(folder, other_tools=library.settings.read_other_tools):
        notes = ["cut at 32 KB"] if file.cut else []
        if file.imported_by:
            notes.append(f"imported by {short_path(file.imported_by, library.workspace)}")
        yield Source("instruction file", "", file.path, file.tool, file.skipped or file.unused, tuple(notes))


def _library(library: Library, folder: Path) -> Iterator[Source]:
    for source in library.sources.values():
        role = library.roles.get(source.name) if source.kind in ("role", "persona") and not source.skipped else None
        yield replace(source, notes=(*source.notes, *role.unknown_tools(TOOLBOX))) if role else source


def _permissions(library: Library, folder: Path) -> Iterator[Source]:
    for each in find_permissions(library.workspace) if library.settings.read_other_tools else ():
        if each.source.skipped or each.source.notes:
            yield replace(each.source, name="")


# Each is given the library and the current folder. It may read files, and needs no open conversation.
FINDERS: tuple[Callable[[Library, Path], Iterable[Source]], ...] = (
    _instructions,
    _library,
    server_sources,
    _permissions,
    workflow_sources,
)


def survey(library: Library, folder: Path) -> list[Source]:
    return [source for finder in FINDERS for source in finder(library, folder)]


def fate(source: Source, workspace: Path) -> str:
    """Where it comes from, and what the user should know of it."""
    path = short_path(source.path, workspace)
    place = f"{path} ({source.tool})" if source.tool else path
    if source.skipped:
        # An error's message begins with the file's path, which has just been given.
        why = source.skipped.removeprefix(short_path(source.path))
        why = f"it{why}" if why.startswith(" ") else why.lstrip(":, ")
        return f"{place}, skipped: {why}"
    return "; ".join([place, *(note.rstrip(".") for note in source.notes)])


def label(source: Source) -> str:
    return f"{source.kind} {source.name}".strip()


def headline(sources: Iterable[Source]) -> str:
    """One line on what was found of other tools' files. It is empty if there are none."""
    others = [source for source in sources if source.tool]
    if not others:
        return ""
    used = Counter(source.kind for source in others if not source.skipped and source.kind != "settings file")
    found = [count(number, kind) for kind, number in used.items()]
    if any(note.endswith(IN_FORCE) for source in others for note in source.notes):
        found.append("deny and ask rules")
    if any("/approvals" in note for source in others for note in source.notes):
        found.append("rules that /approvals can import")
    if skipped := sum(bool(source.skipped) for source in others):
        found.append(f"{skipped} skipped")
    tools = " and ".join(", ".join(dict.fromkeys(source.tool for source in others)).rsplit(", ", 1))
    return f"From {tools}: {', '.join(found)}. /context lists them." if found else ""
