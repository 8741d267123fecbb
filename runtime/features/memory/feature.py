"""What an agent remembers from one conversation to the next: one Markdown file that people can edit too."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from filelock import FileLock

from bandstand.runtime.api.updates import LEAD
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.files import make_private_folder, read_document, write_whole
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import count
from bandstand.runtime.base.unified_diff import unified_diff
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.textfile import TextFile
from bandstand.runtime.tools.tool import tool

MAX_MEMORY_CHARACTERS = 16_000


@dataclass(eq=False)
class Memory(Feature):
    """One Markdown file for each agent file. An agent that has the tools finds it in its prompt."""

    group = ToolGroup(
        "Memory", ("view_memory", "manage_memory"), granted="named", about="remember across conversations"
    )

    home: Home
    choices: Choices
    # The file as it stands in the lead's prompt, and as the lead knows it to be after its own edits.
    _in_prompt: str = field(default="", init=False)
    _known_to_lead: str | None = field(default=None, init=False)

    @property
    def path(self) -> Path:
        return self.home.data / "memory" / f"{self.choices.agent.id}.md"

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        text = self.read() if "view_memory" in tool_names else ""
        if not agent.parent:
            # The lead knows what it wrote, and a new prompt for each of its edits would empty the provider's cache.
            if text != self._known_to_lead:
                self._in_prompt = self._known_to_lead = text
            text = self._in_prompt
        return {"Memory": f"Your memory, from earlier conversations:\n{text.strip()}"} if text.strip() else {}

    def pinned(self, agent: Agent) -> dict[str, str]:
        edited = not agent.parent and self._known_to_lead not in (None, self._in_prompt)
        return {"Your memory now": self.read().strip() or "It is empty."} if edited else {}

    def read(self) -> str:
        return read_document(self.path) if self.path.exists() else ""

    @tool(Risk.LOW)
    def view_memory(self) -> ToolResult:
        """Read your memory, which lasts across conversations."""
        text = self.read()
        return ToolResult(
            text or "Your memory is empty.", display=Display(summary=count(len(text.splitlines()), "line"))
        )

    @tool(Risk.LOW, parallel=False)
    def manage_memory(
        self, context: ToolContext, action: Literal["add", "replace", "remove"], text: str = "", old: str = ""
    ) -> ToolResult:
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
                if f"\n{gone}\n" in f"\n{before}":  # Removing a whole line must not leave a blank one.
                    gone += "\n"
                after = TextFile(before).edited(gone, "", replace_all=False)
            if len(after) > max(MAX_MEMORY_CHARACTERS, len(before)):
                raise ToolError(f"Memory is limited to {MAX_MEMORY_CHARACTERS:,} characters. Remove something first.")
            write_whole(self.path, TextFile().encode(redact(after)), mode=0o600)
            if context.bench.agent == LEAD and before == self._known_to_lead:
                self._known_to_lead = self.read()
        return ToolResult("Memory updated.", display=Display(diff=unified_diff(before, after, self.path.name)))
