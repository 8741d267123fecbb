"""The servers in other tools' files, put into the words of our own `mcp.json`."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from bandstand.runtime.base.files import read_document, read_json_object
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.secrets import is_secret_name
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import ConfigError

_INPUT = re.compile(r"\$\{input:([^}]+)\}")
_WAYS_TO_REACH = ("command", "url", "serverUrl", "httpUrl")
_OUR_NAMES = {
    "serverUrl": "url",
    "httpUrl": "url",
    "http_headers": "headers",
    "startup_timeout_sec": "startupTimeout",
    "tool_timeout_sec": "callTimeout",
    "enabled_tools": "enabledTools",
    "includeTools": "enabledTools",
    "disabled_tools": "disabledTools",
    "excludeTools": "disabledTools",
}


def read_entries(path: Path) -> dict[str, Any]:
    """Each server's entry by name. A faulty one is passed on as it is, for the check that follows to name its fault."""
    document = _read_toml(path) if path.suffix == ".toml" else read_json_object(path)
    keys = ("mcp_servers",) if path.suffix == ".toml" else ("servers", "mcp_servers", "mcpServers")
    entries: dict[str, Any] = {}
    for key in keys:
        listed = document.get(key) or {}
        if not isinstance(listed, dict):
            raise ConfigError(f'{short_path(path)}: "{key}" must hold each server under its name. Correct it.')
        entries |= listed
    if path.suffix != ".toml" and document.keys().isdisjoint(keys):
        entries = {name: entry for name, entry in document.items() if _is_entry(entry)}
        if not entries and document.keys() - {"inputs", "$schema"}:
            raise ConfigError(f'{short_path(path)} has no "mcpServers" or "servers": list the servers under either.')
    defaults = _input_defaults(document.get("inputs"))
    return {
        name: _translated(entry, defaults) if isinstance(entry, dict) else entry
        for name, entry in entries.items()
        # JSON has no comments, so people write them as a key with a text.
        if not (isinstance(entry, str) and name.startswith(("_", "//", "$")))
    }


def refused_in_claude(workspace: Path) -> set[str]:
    """The servers of `.mcp.json` that Claude Code's settings turn off. Those that they turn on still need trust."""
    names: set[str] = set()
    for file in ("settings.json", "settings.local.json"):
        with suppress(ConfigError):
            listed = read_json_object(workspace / ".claude" / file).get("disabledMcpjsonServers")
            names.update(map(str, listed) if isinstance(listed, list) else ())
    return names


def _read_toml(path: Path) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {}
    import tomllib

    try:
        return tomllib.loads(read_document(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{short_path(path)}: {one_line(str(error))}. Correct the TOML there.") from error


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(key in value for key in _WAYS_TO_REACH)


def _input_defaults(inputs: object) -> dict[str, str]:
    listed = [each for each in inputs if isinstance(each, dict)] if isinstance(inputs, list) else []
    return {str(each.get("id")): each["default"] for each in listed if isinstance(each.get("default"), str)}


def _translated(given: dict[str, Any], defaults: dict[str, str]) -> dict[str, Any]:
    entry = {_OUR_NAMES.get(key, key): _with_variables(value, defaults) for key, value in given.items()}
    if entry.pop("enabled", True) is False:
        entry["disabled"] = True
    if entry.get("type") in ("local", "remote"):
        del entry["type"]
    if isinstance(tools := entry.get("tools"), list) and all(isinstance(each, str) for each in tools):
        entry.setdefault("enabledTools", entry.pop("tools"))
    if isinstance(entry.get("startup_timeout_ms"), int | float):
        entry.setdefault("startupTimeout", entry.pop("startup_timeout_ms") / 1000)
    if "scopes" in entry:
        _add(entry, "oauth", {"scopes": entry.pop("scopes")})
    # Codex names a variable where we write ${NAME}.
    if variable := entry.pop("bearer_token_env_var", None):
        _add(entry, "headers", {"Authorization": f"Bearer ${{{variable}}}"})
    if isinstance(entry.get("env_http_headers"), dict):
        _add(entry, "headers", {header: f"${{{name}:-}}" for header, name in entry.pop("env_http_headers").items()})
    if isinstance(entry.get("env_vars"), list):
        names = (str(each.get("name") if isinstance(each, dict) else each) for each in entry.pop("env_vars"))
        # A server inherits the other variables anyway.
        _add(entry, "env", {name: f"${{{name}:-}}" for name in names if is_secret_name(name)})
    if isinstance(entry.get("env"), dict):
        entry["env"] = {name: value for name, value in entry["env"].items() if value is not None}
    return entry


def _add(entry: dict[str, Any], key: str, more: dict[str, Any]) -> None:
    if more and isinstance(present := entry.get(key, {}), dict):
        entry[key] = more | present


def _with_variables(value: Any, defaults: dict[str, str], depth: int = 0) -> Any:
    """VS Code asks for each `${input:api-key}`. Here it is the variable API_KEY, as the question on trust shows."""

    def variable(match: re.Match[str]) -> str:
        name = re.sub(r"\W|^(?=\d)", "_", match[1], flags=re.ASCII).upper()
        default = defaults.get(match[1])
        return f"${{{name}}}" if default is None or "}" in default else f"${{{name}:-{default}}}"

    if isinstance(value, str):
        return _INPUT.sub(variable, value).replace("${/}", "/")
    if isinstance(value, list) and not depth:
        return [_with_variables(each, defaults, 1) for each in value]
    if isinstance(value, dict) and not depth:
        return {key: _with_variables(each, defaults, 1) for key, each in value.items()}
    return value
