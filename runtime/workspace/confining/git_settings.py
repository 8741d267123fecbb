"""Git's settings as text, and the share of the user's own that commands are given."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.base.files import MAX_SETTINGS_BYTES, read_start
from bandstand.runtime.workspace.confining.careful import Stamp, ask_git, fields, stamp

# These are either resolved already, or serve the network and may hold a token.
_WITHHELD = re.compile(r"(include|includeif|credential|https?|url|sendemail|imap)\..*|.*(token|pass(word)?|secret|key)")
# Packing would be undone after the command, and would go on in the background.
_OVERRIDES = ("gc.auto\n0", "maintenance.auto\nfalse")


def settings_text(entries: Iterable[str]) -> bytes:
    """A settings file, from entries as `git config -z --list` gives them: a key, then a line break and any value."""
    lines = []
    for entry in entries:
        key, has_value, value = entry.partition("\n")
        group, _, name = key.rpartition(".")
        section, has_subsection, subsection = group.partition(".")
        lines.append(f"[{section} {_quoted(subsection)}]" if has_subsection else f"[{section}]")
        lines.append(f"\t{name} = {_quoted(value)}" if has_value else f"\t{name}")
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def user_files() -> list[Path]:
    """Where git looks for the user's settings."""
    chosen = os.environ.get("GIT_CONFIG_GLOBAL")
    return [Path(chosen)] if chosen else [Path.home() / ".gitconfig", _user_folder() / "config"]


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git"


class UserSettings:
    """The user's settings as git resolves them in a workspace, wherever they are kept and whatever they include."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._sources: dict[Path, Stamp | None] = {}
        self._entries: list[str] = []
        # The value of `core.hooksPath`.
        self.hooks_path = ""

    def refresh(self) -> None:
        if self._sources and all(stamp(path) == known for path, known in self._sources.items()):
            return
        sources = [*user_files(), self._workspace / ".git/config"]
        parts = fields(ask_git(self._workspace, "config", "-z", "--list", "--show-scope", "--show-origin"))
        self._entries, self.hooks_path = [], ""
        for scope, origin, entry in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            sources.append(self._workspace / origin.removeprefix("file:"))
            key, _, value = entry.partition("\n")
            if key == "core.hookspath":
                self.hooks_path = value
            # A repository's own settings may include the author from a file that commands cannot see.
            if (scope == "global" and not _WITHHELD.fullmatch(key)) or key in ("user.name", "user.email"):
                self._entries.append(entry)
        self._sources = {path: stamp(path) for path in sources}

    def text(self, ignore_file: str, attributes_file: str) -> bytes:
        files = [f"core.excludesfile\n{ignore_file}", f"core.attributesfile\n{attributes_file}"]
        return settings_text([*self._entries, *_OVERRIDES, *files])

    def ignored(self) -> bytes:
        return self._content("core.excludesfile", "ignore")

    def attributes(self) -> bytes:
        return self._content("core.attributesfile", "attributes")

    def _content(self, key: str, usual_name: str) -> bytes:
        named = [entry.partition("\n")[2] for entry in self._entries if entry.startswith(f"{key}\n")]
        path = Path(os.path.expanduser(named[-1])) if named else _user_folder() / usual_name
        with suppress(OSError):
            # A command could make a file in the workspace a link to anything.
            if path.is_absolute() and not path.is_relative_to(self._workspace):
                return read_start(path, MAX_SETTINGS_BYTES)
        return b""
