"""One pool of HTTP connections for each event loop."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.llm.providers import is_local

if TYPE_CHECKING:
    from aiohttp import ClientSession

_sessions: dict[asyncio.AbstractEventLoop, "ClientSession"] = {}
_users: dict[asyncio.AbstractEventLoop, int] = {}


@asynccontextmanager
async def shared_connections() -> AsyncIterator[None]:
    """Keeps connections open between calls. The last block to end on a loop closes them."""
    loop = asyncio.get_running_loop()
    _users[loop] = _users.get(loop, 0) + 1
    try:
        yield
    finally:
        _users[loop] -= 1
        if not _users[loop]:
            del _users[loop]
            if open_session := _sessions.pop(loop, None):
                await open_session.close()


async def session() -> "ClientSession":
    """The loop's session. Call it inside `shared_connections`."""
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        trust = await THREADS.run(load_client)
        import aiohttp

        if loop not in _sessions:
            _sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=trust),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=20),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
    return _sessions[loop]


def load_client() -> Any:
    """Import aiohttp, and return the certificates to trust. Python itself reads SSL_CERT_FILE and SSL_CERT_DIR."""
    import ssl

    import aiohttp  # noqa: F401

    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    if bundle and bundle != os.environ.get("SSL_CERT_FILE") and os.path.isfile(bundle):
        return ssl.create_default_context(cafile=bundle)
    paths = ssl.get_default_verify_paths()
    if paths.cafile or paths.capath:
        return True
    # Python from python.org has no certificates of its own on macOS, so the system is asked.
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names. aiohttp's `trust_env` would also send passwords from ~/.netrc."""
    from urllib.parse import urlsplit
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or is_local(url) or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def fetch_json(url: str, *, body: object = None, key: str | None = None, seconds: float = 2.0) -> dict[str, Any]:
    """A small JSON object from a server, or an empty one if anything goes wrong."""
    async with shared_connections():
        client = await session()
        import aiohttp

        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            async with (
                asyncio.timeout(seconds),
                client.request("POST" if body else "GET", url, json=body, headers=headers, proxy=proxy_for(url)) as got,
            ):
                value = await got.json(content_type=None) if got.status == 200 else {}
        except (aiohttp.ClientError, TimeoutError, ValueError):
            return {}
    return value if isinstance(value, dict) else {}
