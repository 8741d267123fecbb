"""The HTTP service behind `bandstand notes serve`."""

import asyncio
import hmac
import ipaddress
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.features.notes.format import (
    DEFAULT_COLLECTION,
    PAGE_NOTES,
    InvalidNoteError,
    checked_name,
    draft,
)
from bandstand.runtime.features.notes.sqlite import LARGEST_ID, NotesFile

# Room for the longest note with every character escaped.
MAX_REQUEST_BYTES = 8_000_000
SHORTEST_TOKEN = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(host: str, token: str | None) -> None:
    if not is_loopback(host) and len(token or "") < SHORTEST_TOKEN:
        raise StoreError(
            f"Other machines could reach {host or 'every address'}, so the service needs a token: "
            f"set NOTES_DB_TOKEN to a secret of at least {SHORTEST_TOKEN} characters."
        )


@asynccontextmanager
async def serving(notes: NotesFile, host: str, port: int, token: str | None) -> AsyncIterator[str]:
    """Serve until the block ends. Gives the address."""
    check_exposure(host, token)
    await asyncio.to_thread(notes.collections)  # A file that cannot be used should fail now.
    runner = web.AppRunner(_Service(notes, token).application(), access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise StoreError(f"Cannot listen on {host}:{port} ({cause}): choose another --host or --port.") from error
        url_host = f"[{host}]" if ":" in host else host
        bound_port = runner.addresses[0][1]
        yield f"http://{url_host}:{bound_port}"
    finally:
        await runner.cleanup()


class _Service:
    """The HTTP routes over one file of notes, behind a check of who is calling."""

    def __init__(self, notes: NotesFile, token: str | None) -> None:
        self._notes, self._token = notes, token
        # Writes queue here, since SQLite makes concurrent writers poll for the file's lock.
        self._writing = asyncio.Lock()

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_REQUEST_BYTES)
        app.router.add_get("/v1/notes", self._list)
        app.router.add_post("/v1/notes", self._add)
        app.router.add_get("/v1/collections", self._collections)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            refusal = self._refusal(request)
            return await handler(request) if refusal is None else refusal
        except InvalidNoteError as error:
            return _error(400, str(error))
        except StoreError as error:
            return _error(503, str(error))
        except web.HTTPRequestEntityTooLarge:
            return _error(413, "The request is over the limit of 8 MB.")
        except web.HTTPException as error:
            return _error(error.status, f"{error.reason}. The routes are /v1/notes and /v1/collections.")

    def _refusal(self, request: web.Request) -> web.Response | None:
        if self._token:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, self._token):
                return None
            return _error(401, "The bearer token is missing or wrong.", {"WWW-Authenticate": "Bearer"})
        # A web page can make a browser call loopback, from its own origin or under a name that it controls.
        try:
            named = urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
        except ValueError:
            named = ""
        if "Origin" in request.headers or not is_loopback(named):
            return _error(403, "Without a token, this service answers only programs that call it by a loopback name.")
        return None

    async def _list(self, request: web.Request) -> web.Response:
        collection = checked_name("collection", request.query.get("collection", DEFAULT_COLLECTION))
        tag = checked_name("tag", request.query["tag"]) if "tag" in request.query else None
        before = _query_number(request, "before", LARGEST_ID)
        limit = _query_number(request, "limit", PAGE_NOTES)
        page = await asyncio.to_thread(self._notes.page, collection, tag, before, limit)
        return web.json_response(page._asdict())

    async def _add(self, request: web.Request) -> web.Response:
        if request.content_type != "application/json":
            return _error(415, "Send the note as application/json.")
        if (request.content_length or 0) > MAX_REQUEST_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, request.content_length or 0)
        try:
            given: Any = json.loads(await request.read())
        except (ValueError, RecursionError, web.RequestPayloadError):
            given = None
        if not isinstance(given, dict):
            raise InvalidNoteError("The request must be one JSON object.")
        collection = given.get("collection", DEFAULT_COLLECTION)
        note = draft(given.get("title", ""), given.get("body", ""), given.get("tags"), collection)
        async with self._writing:
            return web.json_response(await asyncio.to_thread(self._notes.add, note), status=201)

    async def _collections(self, _: web.Request) -> web.Response:
        return web.json_response({"collections": await asyncio.to_thread(self._notes.collections)})


def _query_number(request: web.Request, name: str, most: int) -> int:
    text = request.query.get(name, str(most))
    if not (text.isascii() and text.isdigit() and len(text) < 20 and 1 <= int(text) <= most):
        raise InvalidNoteError(f"{name} must be a whole number from 1 to {most}.")
    return int(text)


def _error(status: int, text: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": text}, status=status, headers=headers)
