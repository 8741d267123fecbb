"""One server's entry: how it is started or reached, and the variables in it."""

import json
import os
import re
import shlex
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from bandstand.runtime.base.secrets import is_secret_name, redact, remember_secret
from bandstand.runtime.config.settings import FileModel
from bandstand.runtime.exceptions import ConfigError

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class OAuthSpec(FileModel):
    """What a sign-in needs where the server's own offer will not do."""

    # For a service that lets no client register itself, and so hands out an id.
    client_id: str = ""
    client_secret: str = ""
    callback_port: int = Field(default=0, ge=0, le=65535)
    scopes: list[str] | None = None

    @field_validator("scopes", mode="before")
    @classmethod
    def _words(cls, value: object) -> object:
        return value.split() if isinstance(value, str) else value


class ServerSpec(FileModel):
    """One server's entry in `mcp.json`: the command that starts it, or the address that reaches it."""

    type: Literal["stdio", "http", "sse"] | None = None
    command: str = ""
    args: list[str] = Field(default=[])
    env: dict[str, str] = Field(default={})
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = Field(default={})
    oauth: OAuthSpec = Field(default_factory=OAuthSpec)
    disabled: bool = False
    # Names or patterns of the server's own names for its tools.
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = Field(default=[])
    startup_timeout: Seconds = 30
    # How long a call may pass without a result or a report of progress.
    call_timeout: Seconds = 300

    @field_validator("type", mode="before")
    @classmethod
    def _other_spellings(cls, value: object) -> object:
        return "http" if value in ("streamable-http", "streamable_http", "streamableHttp") else value

    @field_validator("command", "url")
    @classmethod
    def _without_stray_spaces(cls, value: str) -> str:
        return value.strip()

    @field_validator("oauth", mode="before")
    @classmethod
    def _switch_as_defaults(cls, value: object) -> object:
        return {} if isinstance(value, bool) else value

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

    @property
    def takes_sign_in(self) -> bool:
        """Whether it is remote, and its entry has no credentials of its own in a header or the address."""
        has_own = "authorization" in map(str.lower, self.headers) or re.match(r"\w+://[^/?#]*@", self.url)
        return bool(self.url) and not has_own

    def offers(self, tool: str) -> bool:
        wanted = self.enabled_tools is None or any(fnmatchcase(tool, each) for each in self.enabled_tools)
        return wanted and not any(fnmatchcase(tool, each) for each in self.disabled_tools)

    def in_full(self) -> str:
        """All that decides what runs, as written: a variable is shown by its name."""
        lines = [f"runs {' '.join(map(_quoted, [self.command, *self.args]))}" if self.command else f"calls {self.url}"]
        if self.cwd:
            lines.append(f"in {_quoted(self.cwd)}")
        lines += [f"with {_quoted(name)}={_quoted(value)}" for name, value in self.env.items()]
        if self.env_file:
            lines.append(f"with the variables in {_quoted(self.env_file)}")
        if self.oauth.client_id:
            lines.append(f"signs in as the client {self.oauth.client_id} {self.oauth.client_secret}".strip())
        lines += [f"with the header {name}: {value}" for name, value in self.headers.items()]
        return "\n".join("  " + line.replace("\n", "\\n") for line in lines)

    def expanded(self, workspace: Path) -> Self:
        """With its variables filled in, and its keys marked to be hidden."""

        def fill(text: str) -> str:
            return _expand(text, workspace)

        changes: dict[str, Any] = {name: fill(getattr(self, name)) for name in ("command", "cwd", "url", "env_file")}
        # Some programs, such as mcp-remote, fill in a variable of their own `env` themselves.
        arguments = (_expand(each, workspace, left=self.env) for each in self.args)
        changes["args"] = [os.path.expanduser(each) if each.partition("/")[0] == "~" else each for each in arguments]
        changes["env"] = {name: fill(value) for name, value in self.env.items()}
        changes["headers"] = {name: filled for name, value in self.headers.items() if (filled := fill(value).strip())}
        client = {name: fill(getattr(self.oauth, name)) for name in ("client_id", "client_secret")}
        changes["oauth"] = self.oauth.model_copy(update=client)
        remember_secret(client["client_secret"])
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


def _expand(text: str, workspace: Path, left: Collection[str] = ()) -> str:
    """Fill in the variables. An unset one that is among `left` stays as it is written."""
    places = dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), str(workspace))
    places |= {"workspaceFolderBasename": workspace.name, "userHome": str(Path.home()), "pathSeparator": os.sep}

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        found = places.get(name) or os.environ.get(name)
        if found is None and default is None:
            if name in left:
                return match[0]
            raise ConfigError(f"The variable {name} is not set: set it, or write ${{{name}:-default}} in its entry.")
        remember_secret(found if is_secret_name(name) else None)
        return found or default or ""

    return _VARIABLE.sub(value, text)
