"""The files that list servers: our own `mcp.json`, and other tools'."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from bandstand.runtime.base.files import read_document, read_json_object, write_document, write_json
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.json_edit import has_comments, with_inner_key
from bandstand.runtime.config.settings import FORMAT_VERSION, FileModel, Versioned, load_settings, validated
from bandstand.runtime.config.sources import CLAUDE, CODEX, Place
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.mcp.dialects import read_entries, refused_in_claude
from bandstand.runtime.features.mcp.spec import ServerSpec

MAX_SERVERS_IN_A_FILE = 100
VS_CODE = "VS Code"
# In rising order, as `read_server_files` gives them.
_OTHERS_IN_A_PROJECT = ((".vscode/mcp.json", VS_CODE), (".codex/config.toml", CODEX), (".mcp.json", CLAUDE))


class _Listing(Versioned):
    """A whole `mcp.json` with its entries unchecked, so that one faulty entry does not lose the others."""

    mcp_servers: dict[str, Any] = Field(default={})


class _Checked(FileModel):
    """Checks an entry under its real keys, so that an error can name its place in the file."""

    mcp_servers: dict[str, ServerSpec]


@dataclass
class ServerFile:
    """What was read from one file: its valid servers, and what is wrong with the rest."""

    path: Path
    # It came with the project, so anyone may have written it.
    of_project: bool = False
    # The program whose file it is; empty for Bandstand's own.
    tool: str = ""
    servers: dict[str, ServerSpec] = field(default_factory=dict)
    # Why each entry was skipped, by its name. The empty name stands for the whole file.
    skipped: dict[str, str] = field(default_factory=dict)
    unreadable: bool = False
    # A hash of the entries as they were parsed. Trust is given to this hash, so an edited entry needs trust again.
    digest: str = ""

    @classmethod
    def read(cls, path: Path, project: Path | None = None, tool: str = "") -> Self:
        """Read a file of the user's, or of `project`. A faulty entry is skipped, and the others are kept."""
        file = cls(path, bool(project), tool)
        try:
            if tool and os.path.lexists(path):
                Place(path.parent, tool, project).check(path)
            entries = read_entries(path) if tool else file._own_entries()
            if len(entries) > MAX_SERVERS_IN_A_FILE:
                raise ConfigError(f"{short_path(path)} lists more than the limit of {MAX_SERVERS_IN_A_FILE} servers.")
        except ConfigError as error:
            return cls(path, bool(project), tool, skipped={"": str(error)}, unreadable=True)
        refused = refused_in_claude(project) if project and tool == CLAUDE and entries else set()
        for name, entry in entries.items():
            try:
                if name in refused:
                    raise ConfigError("Claude Code's settings turn it off, in disabledMcpjsonServers.")
                file.servers[name] = _checked(name, entry, path, tool)
            except ConfigError as error:
                file.skipped[name] = str(error)
        # One that is turned off was not shown to the user, so their trust does not cover it.
        shown = {name: entry for name, entry in entries.items() if name not in refused}
        file.digest = hashlib.sha256(ascii(shown).encode()).hexdigest()
        return file

    def _own_entries(self) -> dict[str, Any]:
        listing = validated(_Listing, read_json_object(self.path), self.path)
        if listing.unknown_keys() and "mcp_servers" not in listing.model_fields_set:
            self.skipped[""] = f'{short_path(self.path)} has no "mcpServers": list the servers under that key.'
        return listing.mcp_servers

    @property
    def problems(self) -> list[str]:
        return list(self.skipped.values())

    @property
    def needs_trust(self) -> bool:
        return bool(self.servers and (self.of_project or self.tool))

    def in_full(self) -> str:
        return "\n".join(f"{' '.join(name.split())}\n{spec.in_full()}" for name, spec in self.servers.items())


def _checked(name: str, entry: object, path: Path, tool: str) -> ServerSpec:
    try:
        return validated(_Checked, {"mcpServers": {name: entry}}, path).mcp_servers[name]
    except ConfigError as error:
        # Another tool's file may keep its servers under another key.
        raise ConfigError(str(error).replace(": mcpServers.", ": ", 1) if tool else str(error)) from None


def user_file(home: Home) -> Path:
    return home.settings / "mcp.json"


def project_file(workspace: Path) -> Path:
    return workspace / ".agents" / "mcp.json"


def read_server_files(home: Home, workspace: Path, *, other_tools: bool | None = None) -> list[ServerFile]:
    """In rising order: a later file's server replaces an earlier one of the same name.

    Without `other_tools`, the settings say whether other tools' files are read.
    """
    own = [(project_file(Path.home()), ""), (user_file(home), "")]
    in_project = [(project_file(workspace), "")]
    if _reads_other_tools(home) if other_tools is None else other_tools:
        own.append((_codex_file(), CODEX))
        in_project += [(workspace / name, tool) for name, tool in _OTHERS_IN_A_PROJECT]
    files = [ServerFile.read(path, None, tool) for path, tool in dict.fromkeys(own)]
    seen = {os.path.realpath(file.path) for file in files}
    files += [ServerFile.read(path, workspace, tool) for path, tool in in_project if os.path.realpath(path) not in seen]
    return sorted(files, key=lambda file: (not file.tool, file.of_project))


def server_paths(home: Home, workspace: Path) -> list[Path]:
    """Every file that may list servers, whether or not it exists."""
    others = (workspace / name for name, _ in _OTHERS_IN_A_PROJECT)
    return [project_file(Path.home()), user_file(home), project_file(workspace), _codex_file(), *others]


def _codex_file() -> Path:
    return Path.home() / ".codex" / "config.toml"


def _reads_other_tools(home: Home) -> bool:
    try:
        return load_settings(home).read_other_tools
    except ConfigError:
        return False  # The settings may be what turns them off. Whatever loads the settings reports their fault.


def write_server(path: Path, name: str, entry: dict[str, Any] | None, *, private: bool) -> None:
    """Set an entry, or with None remove it. A file that does not parse is left as it is."""
    data = read_json_object(path)
    servers = dict(validated(_Listing, data, path).mcp_servers)
    if entry is None:
        servers.pop(name, None)
    else:
        servers[name] = entry
    text = read_document(path) if data else ""
    if "mcpServers" in data and has_comments(text):
        write_document(path, with_inner_key(text, "mcpServers", name, entry).encode(), private=private)
    else:
        write_json(path, {"version": FORMAT_VERSION, **data, "mcpServers": servers}, private=private)
