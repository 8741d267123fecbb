"""Turns a PDF or a web page on stdin into text. It runs as a process of its own, since either can be made to hang."""

import io
import logging
import re
import resource
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urljoin

MAX_CHARACTERS = 2_000_000
MAX_MEMORY_BYTES = 1_500_000_000
# Exit statuses: the text passed the limit; the PDF needs a password.
CUT_SHORT = 3
LOCKED = 4

_NOT_CONTENT = "script, style, template, svg, iframe, canvas, nav, select, title, [hidden]"
# A <main> with fewer characters is probably a shell that scripts would fill.
_SHORTEST_MAIN = 200


def pdf_pieces(data: bytes) -> Iterator[str]:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        sys.exit(LOCKED)
    for number, page in enumerate(reader.pages, 1):
        try:
            text = page.extract_text().strip()
        except Exception:  # One bad page should not lose the rest, and pypdf raises errors of every kind.
            text = "[This page cannot be read.]"
        if text:
            yield f"[Page {number} of {len(reader.pages)}]\n{text}\n"


def html_pieces(data: bytes, url: str, charset: str) -> Iterator[str]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(data, "html.parser", from_encoding=charset or None)
    title = " ".join(soup.title.get_text().split()) if soup.title else ""
    if base := soup.select_one("base[href]"):
        url = _joined(url, str(base["href"]))
    for tag in soup.select(_NOT_CONTENT):
        tag.extract()
    # A site's menus can fill a whole result before the content begins.
    mains = soup.select("main, [role=main]")
    content = mains[0] if len(mains) == 1 and len(mains[0].get_text(strip=True)) >= _SHORTEST_MAIN else soup
    for key, selector in (("href", "a[href]"), ("src", "img[src]")):
        for tag in content.select(selector):
            target = _joined(url, str(tag[key]))
            # An inline picture or a script is noise, and can be very long.
            local = str(tag[key]).startswith("#") or not target.startswith(("http:", "https:", "mailto:"))
            tag[key] = "" if local else target
    converter = MarkdownConverter(heading_style="ATX", bullets="-", escape_underscores=False, escape_asterisks=False)
    try:
        text = converter.convert_soup(content)
    except RecursionError:
        text = content.get_text("\n")
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    yield f"Title: {title}\n\n{text}" if title else text


def _joined(base: str, link: str) -> str:
    try:
        return urljoin(base, link.strip())
    except ValueError:
        return ""


def main() -> None:
    kind, seconds, *details = sys.argv[1:]
    # The processor limit ends this process even if its parent has gone.
    limits = {resource.RLIMIT_AS: MAX_MEMORY_BYTES, resource.RLIMIT_CPU: int(seconds) + 1, resource.RLIMIT_CORE: 0}
    for name, most in limits.items():
        with suppress(ValueError, OSError):
            resource.setrlimit(name, (most, most))
    logging.disable()
    warnings.simplefilter("ignore")
    data = sys.stdin.buffer.read()
    room = MAX_CHARACTERS
    pieces = pdf_pieces(data) if kind == "pdf" else html_pieces(data, *details)
    for piece in pieces:
        sys.stdout.buffer.write(piece[:room].encode("utf-8", "replace"))
        sys.stdout.buffer.flush()
        room -= len(piece)
        if room < 0:
            sys.exit(CUT_SHORT)


if __name__ == "__main__":
    main()
