"""One HTTP request, to addresses that were already judged, and its reply as text. Slow to import."""

import asyncio
import codecs
import re
import socket

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from bandstand.runtime.approvals.hosts import host_of
from bandstand.runtime.base.decoding import is_binary
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import decode_document
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.llm.http import load_client
from bandstand.runtime.tools.documents import html_markdown, is_pdf, pdf_text

FETCH_SECONDS = 30
MAX_PAGE_BYTES = 5_000_000
MAX_PDF_BYTES = 25_000_000
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; Bandstand)",
    "Accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5",
}
_REDIRECTS = (301, 302, 303, 307, 308)
_HTML_START = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


@frozen
class Reply:
    """What a server answered to one request: either a redirect, or a body that may have been cut at its limit."""

    url: str
    status: int
    # Where a redirect leads, as the server wrote it.
    location: str = ""
    content_type: str = ""
    charset: str = ""
    body: bytes = b""
    cut: bool = False


class _PinnedResolver(AbstractResolver):
    """Resolves a host to the addresses that were already judged, since a second look-up could give others."""

    def __init__(self, addresses: tuple[str, ...]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


async def look_up(url: str) -> tuple[str, ...]:
    """The host's addresses; none if it has none."""
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            found = await THREADS.run(socket.getaddrinfo, URL(url).raw_host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return ()
    return tuple(dict.fromkeys(str(each[4][0]) for each in found))


async def get(url: str, addresses: tuple[str, ...], proxy: str | None) -> Reply:
    """Sends no cookies or credentials, and follows no redirect."""
    trust = await THREADS.run(load_client)
    connector = aiohttp.TCPConnector(resolver=None if proxy else _PinnedResolver(addresses), ssl=trust)
    try:
        async with (
            asyncio.timeout(FETCH_SECONDS),
            aiohttp.ClientSession(connector=connector, headers=_HEADERS, max_field_size=32_768) as client,
            client.get(URL(url, encoded=True), allow_redirects=False, proxy=proxy) as got,
        ):
            if got.status in _REDIRECTS and (location := got.headers.get("Location")):
                return Reply(url, got.status, location=location)
            if got.status < 400 and got.content_type.startswith(("audio/", "video/")):
                raise _not_text(got.content_type)
            body, cut = bytearray(), False
            async for piece in got.content.iter_chunked(1 << 16):
                body += piece
                limit = MAX_PDF_BYTES if is_pdf(bytes(body[:1024])) else MAX_PAGE_BYTES
                if len(body) > limit:
                    body, cut = body[:limit], True
                    break
            return Reply(
                url,
                got.status,
                content_type=got.content_type,
                charset=_known_charset(got.charset),
                body=bytes(body),
                cut=cut,
            )
    except TimeoutError:
        raise ToolError(f"{host_of(url)} did not finish answering in {FETCH_SECONDS} s. Try another source.") from None
    except aiohttp.ClientConnectorCertificateError as error:
        why = getattr(error.certificate_error, "verify_message", "") or "it is not trusted"
        raise ToolError(f"The certificate of {host_of(url)} was refused ({why}). Try another source.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        # A proxy's error repeats its address, which may hold a password.
        why = f"the proxy failed with {type(error).__name__}" if proxy else one_line(str(error) or repr(error))
        raise ToolError(f"Cannot fetch from {host_of(url)} ({why}). Check the address.") from None


def text_of(reply: Reply) -> tuple[str, str]:
    """The reply as text, and a note if it is not all there. It blocks."""
    body = reply.body
    note = "[Only the first 5 MB were fetched.]" if reply.cut else ""
    if is_pdf(body):
        if reply.cut:
            raise ToolError("The PDF is over the limit of 25 MB. Download it with a command.")
        return pdf_text(body)
    unlabelled = reply.content_type == "application/octet-stream"
    if "html" in reply.content_type or (unlabelled and _HTML_START.match(body)):
        text, shortened = html_markdown(body, reply.url, reply.charset)
        return text, note or shortened
    if is_binary(body) and not reply.charset.startswith(("utf-16", "utf-32")):
        raise _not_text(reply.content_type)
    # A byte order mark counts for more than the header, as it does in a browser.
    if reply.charset and not body.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return body.decode(reply.charset, "replace"), note
    return decode_document(body), note


def _known_charset(name: str | None) -> str:
    try:
        b"a".decode(name or "", "replace")  # Refuses codecs that are not for text.
        known = codecs.lookup(name or "").name
    except (LookupError, ValueError):
        return ""
    return "" if known == "punycode" else known  # Its decoder takes quadratic time.


def _not_text(content_type: str) -> ToolError:
    return ToolError(f"The address holds {one_line(content_type, 60)}, which is not text. Download it with a command.")
