"""Long tool results and children's answers, kept whole beside the conversation."""

import re
from pathlib import Path

from bandstand.runtime.base.files import make_private_folder, write_whole
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import head_and_tail
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.llm.messages import new_id

MAX_KEPT_CHARACTERS = 10_000_000


class ResultStore:
    """Keeps the whole of a text that a model is shown only in part, so that it can read the rest by id."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        # Results stay here when there is no folder, or when it cannot be written to.
        self._in_memory: dict[str, str] = {}

    def keep(self, text: str, result_id: str = "") -> str:
        result_id = result_id or f"r{new_id()[:7]}"
        text = redact(head_and_tail(text, MAX_KEPT_CHARACTERS, ", past the limit of 10 million that are kept"))
        if self._folder:
            try:
                make_private_folder(self._folder)
                write_whole(self._folder / f"{result_id}.txt", text.encode("utf-8", "surrogatepass"), mode=0o600)
                return result_id
            except OSError:
                pass
        self._in_memory[result_id] = text
        return result_id

    def get(self, result_id: str) -> str:
        if result_id in self._in_memory:
            return self._in_memory[result_id]
        if self._folder and re.fullmatch(r"[\w-]{1,80}", result_id):
            path = self._folder / f"{result_id}.txt"
            if path.is_file():
                return path.read_bytes().decode("utf-8", "surrogatepass")
        raise ToolError(f'No result has the id "{result_id}". Use the id from the note in a shortened result.')

    def shorten(self, text: str, limit: int, result_id: str = "") -> str:
        """The head and tail of a long text, with a note on how to read the rest."""
        if len(text) <= limit:
            return text
        note = f'; read on with retrieve_tool_result(id="{self.keep(text, result_id)}", offset={{offset}})'
        return head_and_tail(text, limit, note)
