"""`AGENTS.md` files: the user's own, then the project's from its root down to the current folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from bandstand.runtime.base.files import decode_document, read_start
from bandstand.runtime.base.home import repository_root
from bandstand.runtime.workspace.boundary import looks_secret

MAX_INSTRUCTION_BYTES = 32 * 1024


@dataclass(frozen=True)
class Instructions:
    """The text of one `AGENTS.md` for the system prompt, or the reason that it was left out."""

    path: Path
    text: str = ""
    cut: bool = False
    # Why it was left out.
    skipped: str = ""


def find_instructions(folder: Path) -> list[Instructions]:
    root = repository_root(folder) or folder
    folders = [each for each in (*reversed(folder.parents), folder) if each.is_relative_to(root)]
    found = [(Path.home() / ".agents" / "AGENTS.md", None), *((each / "AGENTS.md", root) for each in folders)]
    return [_read(path, within) for path, within in dict(found).items() if os.path.lexists(path)]


def _read(path: Path, within: Path | None) -> Instructions:
    real = Path(os.path.realpath(path))
    # A cloned repository could link its instructions to a private file, which would then be sent to the provider.
    if within and (not real.is_relative_to(within) or looks_secret(real.relative_to(within))):
        return Instructions(path, skipped="it links to a secret, or to a file outside the repository")
    try:
        # The limit applies to the text as UTF-8, and the file's own encoding may take up to four times the bytes.
        data = decode_document(read_start(path, 4 * MAX_INSTRUCTION_BYTES + 8)).encode("utf-8", "replace")
    except OSError as error:
        return Instructions(path, skipped=str(error.strerror).lower())
    text = data[:MAX_INSTRUCTION_BYTES].decode("utf-8", "ignore")
    return Instructions(path, text, cut=len(data) > MAX_INSTRUCTION_BYTES)
