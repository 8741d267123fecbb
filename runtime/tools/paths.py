"""Finding the file that a model means, when its name cannot be typed or is slightly wrong."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from bandstand.runtime.base.walk import list_files
from bandstand.runtime.tools.context import Workbench
from bandstand.runtime.tools.likeness import plain

_MOST_COMPARED = 20_000
_MOST_OFFERED = 3


def located(bench: Workbench, path: str, *, creating: bool = False) -> Path:
    """Where a path leads. A name that is not there stands for the one name beside it that looks the same."""
    named = bench.locate(path, creating=creating)
    if os.path.lexists(named):
        return named
    found = Path(named.anchor)
    for part in named.parts[1:]:
        twins = [] if os.path.lexists(found / part) else look_alikes(found / part)
        found /= twins[0] if len(twins) == 1 else part
    return named if found == named else bench.locate(bench.show(found), creating=creating)


def look_alikes(path: Path) -> list[str]:
    """The names in its folder that differ from its own only in their kind of spaces, quotes or accents."""
    return sorted(name for name in _names(path.parent) if plain(name) == plain(path.name))


def _names(folder: Path) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in islice(entries, _MOST_COMPARED)]
    return []


def spelled_out(name: str) -> str:
    """A name that shows what sets it apart from the way that it would be typed."""
    return name if plain(name) == name else name.encode("ascii", "backslashreplace").decode()


def no_such_file(bench: Workbench, path: Path) -> str:
    """Says that it is missing, and offers the files that may have been meant."""
    from difflib import get_close_matches

    root = bench.workspace.root
    offers: list[Path] = []
    # Outside the workspace, the user has allowed at most this one path, and not a look at its neighbours.
    if bench.boundary.contains(path.parent) and not bench.boundary.is_sensitive(path.parent):
        names = look_alikes(path) or get_close_matches(path.name, _names(path.parent), _MOST_OFFERED, cutoff=0.75)
        offers = [path.parent / name for name in names]
        if not offers:
            wanted = plain(path.name).casefold()
            files = list_files(root, _MOST_COMPARED)
            offers = [root / each for each in files if plain(each.rpartition("/")[2]).casefold() == wanted]
    shown = [spelled_out(bench.show(each)) for each in offers[:_MOST_OFFERED]]
    remedy = f"Did you mean {' or '.join(shown)}?" if shown else "Look for it with find or ls."
    return f"No such file or folder: {bench.show(path)}. {remedy}"
