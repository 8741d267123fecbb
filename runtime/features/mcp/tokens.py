"""The stored sign-ins to MCP servers. Reading them does not need the SDK."""

import json
import time
from contextlib import suppress
from typing import Any

from bandstand.runtime.base.files import make_private_folder, read_json_object, write_json
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.secrets import remember_secret
from bandstand.runtime.exceptions import ConfigError

VERSION = 1
_SECRET_FIELDS = ("access_token", "refresh_token", "id_token", "client_secret", "registration_access_token")


class TokenFile:
    """Keeps the SDK's records in a file that only the user can read, and has each secret in them hidden like a key.

    Every Bandstand of the user shares it. The SDK's records are JSON texts, which must come back as they were given.
    """

    def __init__(self, home: Home) -> None:
        # It has a folder of its own, since a change directly in the settings folder makes the chat reload.
        self.path = home.settings / "mcp" / "credentials.json"

    def get(self, key: str) -> str | None:
        record = self._records().get(key)
        return record["value"] if record else None

    def compare_and_set(self, key: str, expected: str | None, value: str | None, seconds: int | None) -> bool:
        """Store or, with None, delete a value, unless another process has changed it first."""
        from filelock import FileLock

        try:
            make_private_folder(self.path.parent)
            with FileLock(self.path.with_suffix(".lock"), timeout=5, mode=0o600):
                records = self._records()
                if records.pop(key, {}).get("value") != expected:
                    return False
                if value is not None:
                    _opened(value)
                    records[key] = {"value": value, "expiresAt": None if seconds is None else time.time() + seconds}
                write_json(self.path, {"version": VERSION, "records": records}, private=True)
                return True
        except OSError as error:
            raise ConfigError(f"Cannot write {short_path(self.path)}: {error.strerror or 'it is locked'}.") from error

    def sign_ins(self) -> dict[str, dict[str, Any]]:
        """The tokens by the server's address, so that no other server gets them by taking its name."""
        values = (_opened(record["value"]) for record in self._records().values())
        return {
            str(value["context"].get("server_url")): value["tokens"]
            for value in values
            if isinstance(value.get("tokens"), dict) and isinstance(value.get("context"), dict)
        }

    def _records(self) -> dict[str, dict[str, Any]]:
        """Those that have not expired."""
        try:
            data = read_json_object(self.path)
        except ConfigError as error:
            raise ConfigError(f"{error} Or delete the file, and sign in again.") from error
        if data.get("version", VERSION) != VERSION:
            raise ConfigError(f"A newer Bandstand wrote {short_path(self.path)}: upgrade to read it.")
        listed = data.get("records")
        records = {}
        for key, record in listed.items() if isinstance(listed, dict) else ():
            if isinstance(record, dict) and isinstance(record.get("value"), str):
                _opened(record["value"])
                expiry = record.get("expiresAt")
                if not isinstance(expiry, int | float) or expiry > time.time():
                    records[key] = record
        return records


def _opened(value: str) -> dict[str, Any]:
    """Parse a record, and mark the secrets at any depth of it to be hidden."""

    def hide(fields: dict[str, Any]) -> dict[str, Any]:
        for name in _SECRET_FIELDS:
            if isinstance(fields.get(name), str):
                remember_secret(fields[name])
        return fields

    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value, object_hook=hide), dict):
            return parsed
    return {}
