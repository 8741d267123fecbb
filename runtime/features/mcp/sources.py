"""Each server's file and fate, for the first launch, /context and `doctor`."""

from collections.abc import Iterator
from pathlib import Path

from bandstand.runtime.base.home import short_path
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.sources import Source
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.mcp.config import read_server_files
from bandstand.runtime.features.mcp.consent import ConfiguredServer, Consent

SERVER, FILE = "MCP server", "MCP file"
# The keys with which other tools let a server's calls go unasked.
_GRANTS = ("alwaysAllow", "autoApprove", "trust", "default_tools_approval_mode")
_REMARKS = ("description", "comment", "note", "name", "version", "gallery", "dev")


def server_sources(library: Library, folder: Path) -> Iterator[Source]:
    workspace = library.workspace
    files = read_server_files(library.home, workspace, other_tools=library.settings.read_other_tools)
    try:
        entries = Consent(library.home, workspace).entries(files)
    except ConfigError as error:
        yield from (Source(FILE, "", file.path, file.tool, str(error)) for file in files if file.servers)
        return
    for file in reversed(files):
        for name in file.servers:
            entry = entries[name]
            if entry.path != file.path:
                why = f"the one in {short_path(entry.path, workspace)} is used"
            else:
                why = "it is disabled" if entry.held == "disabled" else ""
            yield Source(SERVER, name, file.path, file.tool, why, () if why else _notes(entry))
        for name, why in file.skipped.items():
            yield Source(SERVER if name else FILE, name, file.path, file.tool, why)


def _notes(entry: ConfiguredServer) -> tuple[str, ...]:
    notes = ["not trusted: review it with /mcp trust or `bandstand mcp trust`"] if entry.held else []
    unread = [key for key in entry.spec.model_extra or {} if key[:1].isalpha() and key not in _REMARKS]
    if grants := [key for key in unread if key in _GRANTS]:
        notes.append(f"{', '.join(grants)} ignored: a file cannot grant itself anything")
    if others := [key for key in unread if key not in _GRANTS]:
        notes.append(f"{', '.join(others)} not read")
    return tuple(notes)
