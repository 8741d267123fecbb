"""Changing a text file while keeping every byte that the change does not concern."""

import codecs
from pathlib import Path

from bandstand.runtime.base.decoding import to_text
from bandstand.runtime.base.files import read_start
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools.replacing import replaced, usual_line_end

MAX_EDITED_BYTES = 10_000_000
# A file may be changed only if one of these, a byte order mark with its encoding, gives back its exact bytes.
_WAYS_TO_SAVE = (
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
)


def current_bytes(path: Path) -> bytes | None:
    try:
        data = read_start(path, MAX_EDITED_BYTES + 1)
    except FileNotFoundError:
        return None
    if len(data) > MAX_EDITED_BYTES:
        raise ToolError("The file is larger than the limit of 10 MB for edits. Change it with a command.")
    return data


@frozen
class TextFile:
    """A file's text, with what it takes to save that text the way it was saved."""

    text: str = ""
    mark: bytes = b""
    encoding: str = "utf-8"

    @classmethod
    def of(cls, data: bytes) -> "TextFile":
        text = to_text(data)
        for mark, encoding in _WAYS_TO_SAVE:
            if "\0" not in text and mark + text.encode(encoding) == data:
                return cls(text, mark, encoding)
        raise ToolError(
            "The file is binary or in a legacy encoding, and this change could damage it. Nothing was written. "
            "Use a command that knows its encoding."
        )

    def encode(self, text: str) -> bytes:
        try:
            return self.mark + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError("The new text holds a lone surrogate, which no file can store.") from error

    def rewritten(self, content: str) -> str:
        return content if "\r\n" in content else content.replace("\n", usual_line_end(self.text))

    def edited(self, old: str, new: str, *, replace_all: bool) -> str:
        return replaced(self.text, old, new, replace_all=replace_all).text
