"""The text of PDFs and web pages, within limits of time and memory. These calls block."""

import subprocess
import sys
import threading

from bandstand.runtime.base.secrets import environment_without_secrets
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools import extractor

EXTRACT_SECONDS = 20
_REMEMBERED_PDFS = 4

# A hundred agents must not start a hundred interpreters at once.
_slots = threading.BoundedSemaphore(4)
# The latest results by the PDF's digest, since a long PDF is read in several calls.
_recent_pdfs: dict[bytes, tuple[str, str]] = {}


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip().startswith(b"%PDF-")


def pdf_text(data: bytes) -> tuple[str, str]:
    """The text, and a note if it is not all there."""
    from hashlib import sha256

    key = sha256(data).digest()
    if found := _recent_pdfs.get(key):
        return found
    text, status = _extract(data, "pdf")
    if status == extractor.LOCKED:
        raise ToolError("The PDF needs a password. Ask the user for a copy without one.")
    if not text:
        causes = {0: "holds no text, so it is probably a scan", None: f"gave no text in {EXTRACT_SECONDS} s"}
        raise ToolError(f"The PDF {causes.get(status, 'is damaged or too complex')}. Try a command that converts it.")
    note = "[Only the start of this PDF could be read.]" if status != 0 else ""
    _recent_pdfs[key] = text, note
    for old in list(_recent_pdfs)[:-_REMEMBERED_PDFS]:
        _recent_pdfs.pop(old, None)
    return text, note


def html_markdown(data: bytes, url: str, charset: str) -> tuple[str, str]:
    """The page as Markdown with absolute links, and a note if it is not all there."""
    text, status = _extract(data, "html", url, charset)
    if status not in (0, extractor.CUT_SHORT):
        raise ToolError("The page is too complex to turn into text. Try another source.")
    return text, "[Only the first 2 million characters are kept.]" if status else ""


def _extract(data: bytes, kind: str, *details: str) -> tuple[str, int | None]:
    """What the extractor wrote, and its exit status, which is None if time ran out."""
    command = [sys.executable, "-P", extractor.__file__, kind, str(EXTRACT_SECONDS), *details]
    with _slots:
        try:
            ended = subprocess.run(
                command,
                input=data,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment_without_secrets(),
                cwd="/",
                timeout=EXTRACT_SECONDS,
            )
        except subprocess.TimeoutExpired as late:
            return (late.stdout or b"").decode("utf-8", "replace"), None
    return ended.stdout.decode("utf-8", "replace"), ended.returncode
