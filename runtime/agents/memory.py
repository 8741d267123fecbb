"""What an agent remembers from one conversation to the next: one Markdown file that people can edit too."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from bandstand.runtime.base.files import make_private_folder, read_document, write_whole
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import count
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.tools.textfile import TextFile, unified_diff
from bandstand.runtime.tools.tool import tool

MAX_MEMORY_CHARACTERS = 16_000


@dataclass(eq=False)
class Memory:
    path: Path

    def read(self) -> str:
        return read_document(self.path) if self.path.exists() else ""

    @tool(Risk.LOW)
    def view_memory(self) -> ToolResult:
        """Read your memory, which lasts across conversations."""
        text = self.read()
        return ToolResult(text or "Your memory is empty.", display={"summary": count(len(text.splitlines()), "line")})

    @tool(Risk.LOW, parallel=False)
    def manage_memory(self, action: Literal["add", "replace", "remove"], text: str = "", old: str = "") -> ToolResult:
        """Change your memory. Keep lasting facts and preferences there, never secrets or passing detail.

        Args:
            text: The Markdown to add, or to put in place of `old`.
            old: The exact text to replace or remove.
        """
        make_private_folder(self.path.parent)
        with FileLock(self.path.with_suffix(".lock"), timeout=10):
            before = self.read()
            if action != "remove" and not text.strip():
                raise ToolError("Give the new Markdown in `text`.")
            if action == "add":
                after = f"{before.rstrip()}\n{text.strip()}\n".lstrip("\n")
            elif action == "replace":
                after = TextFile(before).edited(old, text, replace_all=False)
            else:
                gone = old or text
                after = TextFile(before).edited(gone + "\n" * (f"\n{gone}\n" in f"\n{before}"), "", replace_all=False)
            if len(after) > max(MAX_MEMORY_CHARACTERS, len(before)):
                raise ToolError(f"Memory is limited to {MAX_MEMORY_CHARACTERS:,} characters. Remove something first.")
            write_whole(self.path, TextFile().encode(redact(after)), mode=0o600)
        return ToolResult("Memory updated.", display={"diff": unified_diff(before, after, self.path.name)})
