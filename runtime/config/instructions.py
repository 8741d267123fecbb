"""`AGENTS.md` and its like: the user's own, then the project's from its root down to the current folder."""

import os
import re
from dataclasses import replace
from pathlib import Path

from bandstand.runtime.base.decoding import is_binary
from bandstand.runtime.base.files import decode_document, read_start
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import repository_root, short_path
from bandstand.runtime.config.sources import CLAUDE, CODEX, GEMINI, stays_inside
from bandstand.runtime.workspace.boundary import looks_secret

MAX_INSTRUCTION_BYTES = 32 * 1024
MAX_IMPORT_DEPTH = 4
MAX_IMPORTED_BYTES = 128 * 1024
MAX_IMPORTS = 100
_OVERRIDE = "AGENTS.override.md"
_STAND_INS = {"GEMINI.md": GEMINI, "CLAUDE.md": CLAUDE, ".claude/CLAUDE.md": CLAUDE, "CLAUDE.local.md": CLAUDE}
_CODE = re.compile(r"^[ \t]*(```|~~~)(?s:.*?)(?:^[ \t]*\1|\Z)|``.+?``|`[^`\n]+`", re.MULTILINE)
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s\0]){1,1000})")


@frozen
class Instructions:
    """The text of one file for the system prompt, or the reason that it was left out."""

    path: Path
    text: str = ""
    cut: bool = False
    # Why it was left out, if that deserves a warning.
    skipped: str = ""
    # Why it was left out, if that is as it should be.
    unused: str = ""
    # The program whose file it is; empty for an `AGENTS.md`.
    tool: str = ""
    imported_by: Path | None = None


def find_instructions(folder: Path, *, other_tools: bool = True) -> list[Instructions]:
    """In the order of the prompt, where a later file wins."""
    reader, user = _Reader(), Path.home()
    if other_tools:
        reader.add(Instructions(user / ".codex/AGENTS.md", tool=CODEX))
        reader.add(Instructions(user / ".claude/CLAUDE.md", tool=CLAUDE))
    reader.add(Instructions(user / ".agents/AGENTS.md"))
    root = repository_root(folder) or folder
    for each in (*reversed(folder.parents), folder):
        if each.is_relative_to(root):
            for file in _candidates(each) if other_tools else [Instructions(each / "AGENTS.md")]:
                reader.add(file, root)
    return list(reader.found.values())


def _candidates(folder: Path) -> list[Instructions]:
    """An override replaces the folder's `AGENTS.md`, and either replaces the other tools' files."""
    main = [Instructions(folder / _OVERRIDE, tool=CODEX), Instructions(folder / "AGENTS.md")]
    files = [*main, *(Instructions(folder / name, tool=tool) for name, tool in _STAND_INS.items())]
    if not (chosen := next((file for file in main if os.path.lexists(file.path)), None)):
        return files
    return [file if file is chosen else replace(file, unused=f"{chosen.path.name} is read instead") for file in files]


class _Reader:
    """Collects files and those that they import, and never the same text twice."""

    def __init__(self) -> None:
        self.found: dict[Path, Instructions] = {}
        self._first_with: dict[str, Path] = {}
        self._imports = self._imported_bytes = 0

    def add(self, file: Instructions, project: Path | None = None, depth: int = 0) -> None:
        earlier = self.found.get(file.path)
        if (earlier and (earlier.text or not earlier.unused)) or not os.path.lexists(file.path):
            return
        if not (file.unused or file.skipped):
            file = _read(file, project)
        if file.text.strip() and (first := self._first_with.setdefault(file.text.strip(), file.path)) != file.path:
            file = replace(file, text="", cut=False, unused=f"it has the same text as {short_path(first, project)}")
        self.found[file.path] = file
        if depth:
            self._imports += 1
            self._imported_bytes += len(file.text.encode())
        if file.tool == CLAUDE:
            for path in _imports(file):
                if self._imports <= MAX_IMPORTS:
                    imported = Instructions(path, skipped=self._past_limit(depth), tool=CLAUDE, imported_by=file.path)
                    self.add(imported, project, depth + 1)

    def _past_limit(self, depth: int) -> str:
        if depth == MAX_IMPORT_DEPTH:
            return f"imports go only {MAX_IMPORT_DEPTH} deep"
        if self._imports == MAX_IMPORTS or self._imported_bytes >= MAX_IMPORTED_BYTES:
            return f"imports stop at {MAX_IMPORTS} files or {MAX_IMPORTED_BYTES // 1024} KB"
        return ""


def mentioned_names(text: str) -> list[str]:
    """What follows each @ outside code."""
    words = _IMPORT.findall(_CODE.sub(" ", text)) if "@" in text else []
    return list(dict.fromkeys(word.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*") for word in words))


def _imports(file: Instructions) -> list[Path]:
    """The files that it names. Any other word after an @ is a handle or a package."""
    paths = (os.path.normpath(file.path.parent / os.path.expanduser(name)) for name in mentioned_names(file.text))
    return [Path(path) for path in paths if os.path.isfile(path)]


def _read(file: Instructions, project: Path | None) -> Instructions:
    # A cloned repository could link to a private file, or import one, which would then be sent to the provider.
    if project and not stays_inside(file.path, project):
        return replace(file, skipped="it leads to a secret, or to a file outside the repository")
    if file.imported_by and not project and (looks_secret(file.path) or looks_secret(os.path.realpath(file.path))):
        return replace(file, skipped="it may hold secrets")
    try:
        # The limit applies to the text as UTF-8, and the file's own encoding may take up to four times the bytes.
        raw = read_start(file.path, 4 * MAX_INSTRUCTION_BYTES + 8)
    except OSError as error:
        return replace(file, skipped=str(error.strerror).lower())
    if file.imported_by and is_binary(raw):
        return replace(file, skipped="it is not text")
    data = decode_document(raw).encode("utf-8", "replace")
    text = data[:MAX_INSTRUCTION_BYTES].decode("utf-8", "ignore")
    return replace(file, text=text, cut=len(data) > MAX_INSTRUCTION_BYTES)
