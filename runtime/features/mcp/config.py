"""`mcp.json`: which servers there are, and whether a project's may start."""

import hashlib
import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from bandstand.runtime.approvals.rules import ProjectFile
from bandstand.runtime.base.files import read_document, read_json_object, write_document, write_json
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.json_edit import has_comments, with_inner_key
from bandstand.runtime.base.secrets import is_secret_name, redact, remember_secret
from bandstand.runtime.config.settings import FORMAT_VERSION, FileModel, Versioned, validated
from bandstand.runtime.exceptions import ConfigError

MAX_SERVERS_IN_A_FILE = 100
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class ServerSpec(FileModel):
    """One server's entry in `mcp.json`: the command that starts it, or the address that reaches it."""

    type: Literal["stdio", "http", "sse"] | None = None
    command: str = ""
    args: list[str] = Field(default=[])
    env: dict[str, str] = Field(default={})
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = Field(default={})
    disabled: bool = False
    startup_timeout: Seconds = 30
    # How long a call may pass without a result or a report of progress.
    call_timeout: Seconds = 300

    @field_validator("type", mode="before")
    @classmethod
    def _other_spellings(cls, value: object) -> object:
        return "http" if value in ("streamable-http", "streamable_http", "streamableHttp") else value

    @field_validator("args", "env", "headers", mode="before")
    @classmethod
    def _numbers_as_text(cls, value: object) -> object:
        def text(each: object) -> object:
            return json.dumps(each) if isinstance(each, int | float) else each

        if isinstance(value, dict):
            return {key: text(each) for key, each in value.items()}
        return [text(each) for each in value] if isinstance(value, list) else value

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f'the type {self.type} needs "{"url" if self.command else "command"}"')
        return self

    @property
    def older_http(self) -> bool:
        """The HTTP+SSE transport, which streamable HTTP replaced."""
        return self.type == "sse" or (not self.type and self.url.partition("?")[0].endswith("/sse"))

    @property
    def target(self) -> str:
        """What it runs or reaches, for lists. The parts of an address that may hold a key are left out."""
        if self.command:
            return redact(" ".join(map(_quoted, [self.command, *self.args])))
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", self.url)

    def in_full(self) -> str:
        """All that decides what runs, as written: a variable is shown by its name."""
        lines = [f"runs {' '.join(map(_quoted, [self.command, *self.args]))}" if self.command else f"calls {self.url}"]
        if self.cwd:
            lines.append(f"in {_quoted(self.cwd)}")
        lines += [f"with {_quoted(name)}={_quoted(value)}" for name, value in self.env.items()]
        lines += [f"with the header {name}: {value}" for name, value in self.headers.items()]
        return "\n".join("  " + line.replace("\n", "\\n") for line in lines)

    def expanded(self) -> Self:
        """With its variables filled in, and its keys marked to be hidden."""
        changes: dict[str, Any] = {name: _expand(getattr(self, name)) for name in ("command", "cwd", "url")}
        changes["args"] = [_expand(each) for each in self.args]
        changes["env"] = {name: _expand(value) for name, value in self.env.items()}
        changes["headers"] = {name: _expand(value).strip() for name, value in self.headers.items()}
        for name, value in (changes["env"] | changes["headers"]).items():
            if is_secret_name(name.replace("-", "_")) or name.lower() in ("authorization", "cookie"):
                remember_secret(value.rpartition(" ")[2])
        for name, value in changes["headers"].items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise ConfigError(f'The header "{name}" holds characters that HTTP does not allow: correct it.')
        if self.url and not is_address(changes["url"]):
            raise ConfigError("Its address must be whole, such as https://example.com/mcp.")
        return self.model_copy(update=changes)


def is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _quoted(word: str) -> str:
    return word if _VARIABLE.fullmatch(word) else shlex.quote(word)


def _expand(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        found = os.environ.get(name)
        if found is None and default is None:
            raise ConfigError(f"The variable {name} is not set: set it, or write ${{{name}:-default}} in mcp.json.")
        remember_secret(found if is_secret_name(name) else None)
        return found or default or ""

    return _VARIABLE.sub(value, text)


class _Listing(Versioned):
    """A whole `mcp.json` with its entries unchecked, so that one faulty entry does not lose the others."""

    mcp_servers: dict[str, Any] = Field(default={})


class _Checked(FileModel):
    """Checks an entry under its real keys, so that an error can name its place in the file."""

    mcp_servers: dict[str, ServerSpec]


@dataclass
class ServerFile:
    """What was read from one `mcp.json`: its valid servers, and what is wrong with the rest."""

    path: Path
    # It came with the project, so anyone may have written it.
    of_project: bool = False
    servers: dict[str, ServerSpec] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    unreadable: bool = False
    # A hash of the entries as they were parsed. Trust is given to this hash, so an edited entry needs trust again.
    digest: str = ""

    @classmethod
    def read(cls, path: Path, *, of_project: bool = False) -> Self:
        """Read a file. A faulty entry is skipped and reported, and the others are kept."""
        file = cls(path, of_project)
        try:
            listing = validated(_Listing, read_json_object(path), path)
            if len(listing.mcp_servers) > MAX_SERVERS_IN_A_FILE:
                raise ConfigError(f"{short_path(path)} lists more than the limit of {MAX_SERVERS_IN_A_FILE} servers.")
        except ConfigError as error:
            return cls(path, of_project, problems=[str(error)], unreadable=True)
        if listing.unknown_keys() and "mcp_servers" not in listing.model_fields_set:
            file.problems.append(f'{short_path(path)} has no "mcpServers": list the servers under that key.')
        for name, entry in listing.mcp_servers.items():
            try:
                file.servers |= validated(_Checked, {"mcpServers": {name: entry}}, path).mcp_servers
            except ConfigError as error:
                file.problems.append(str(error))
        file.digest = hashlib.sha256(ascii(listing.mcp_servers).encode()).hexdigest()
        return file

    def in_full(self) -> str:
        return "\n".join(f"{' '.join(name.split())}\n{spec.in_full()}" for name, spec in self.servers.items())


def user_file(home: Home) -> Path:
    return home.settings / "mcp.json"


def project_file(workspace: Path) -> Path:
    return workspace / ".agents" / "mcp.json"


def read_server_files(home: Home, workspace: Path) -> list[ServerFile]:
    """In rising order: a later file's server replaces an earlier one of the same name."""
    own = [project_file(Path.home()), user_file(home)]
    files = [ServerFile.read(path) for path in dict.fromkeys(own)]
    if os.path.realpath(project_file(workspace)) not in map(os.path.realpath, own):
        files.append(ServerFile.read(project_file(workspace), of_project=True))
    return files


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


class Consent:
    """What the user decided about the servers of one workspace."""

    def __init__(self, project: ProjectFile) -> None:
        self._project = project

    def trusts(self, file: ServerFile) -> bool | None:
        """None until the user has answered for the file as it now stands."""
        if not (file.of_project and file.servers):
            return True
        answer = self._project.read().get("mcpTrust")
        if not isinstance(answer, dict) or answer.get("digest") != file.digest:
            return None
        return answer.get("trusted") is True

    def decide(self, file: ServerFile, trusted: bool) -> None:
        self._project.update(mcpTrust={"digest": file.digest, "trusted": trusted})

    def disabled(self) -> set[str]:
        names = self._project.read().get("mcpDisabled")
        return {str(name) for name in names} if isinstance(names, list) else set()

    def disable(self, name: str, disabled: bool) -> None:
        names = self.disabled()
        if disabled:
            names.add(name)
        else:
            names.discard(name)
        self._project.update(mcpDisabled=sorted(names))

    def entries(self, files: list[ServerFile]) -> dict[str, "ConfiguredServer"]:
        """Every server by name. One that is not trusted never hides one of the user's own."""
        found: dict[str, ConfiguredServer] = {}
        disabled = self.disabled() if any(file.servers for file in files) else set()
        for file in files:
            trusted = self.trusts(file)
            for name, spec in file.servers.items():
                if trusted:
                    found[name] = ConfiguredServer(
                        spec, file.path, "disabled" if spec.disabled or name in disabled else ""
                    )
                else:
                    found.setdefault(name, ConfiguredServer(spec, file.path, "not trusted"))
        return dict(sorted(found.items()))


@dataclass(frozen=True)
class ConfiguredServer:
    """The entry that applies to a server's name, with the file that it came from and whether it may start."""

    spec: ServerSpec
    path: Path
    # Why it must not start.
    held: Literal["", "disabled", "not trusted"] = ""
