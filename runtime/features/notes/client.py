"""Shared notes at an HTTP service. The calls block, so that plain scripts can make them."""

import functools
import json
import os
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, OpenerDirector, ProxyHandler, Request, build_opener

from bandstand.runtime.base.files import json_bytes
from bandstand.runtime.base.secrets import remember_secret
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.features.notes.format import Note, Page
from bandstand.runtime.llm.http import proxy_for

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 50_000_000
_FIELDS = {"id": int, "title": str, "body": str, "tags": list, "collection": str, "created": str}


def service_token() -> str | None:
    token = os.environ.get("NOTES_DB_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise StoreError("NOTES_DB_TOKEN may hold only printable ASCII characters. Choose another token.")
    remember_secret(token)
    return token or None


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the token to another server, and turn a write into a read."""

    def redirect_request(self, *_: Any) -> None:
        return None


@functools.cache
def _opener(proxy: str | None) -> OpenerDirector:
    """Openers are cached, since making one can load every certificate."""
    return build_opener(_NoRedirects, ProxyHandler({"http": proxy, "https": proxy} if proxy else {}))


class NotesClient:
    """The store of notes that a service keeps. It has the same methods as `NotesFile`."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise StoreError("NOTES_DB_URL is not a web address: write it like http://127.0.0.1:8001, or unset it.")
        if parts.username is not None:
            raise StoreError("NOTES_DB_URL cannot hold a password: put the service's token in NOTES_DB_TOKEN.")
        self.url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"

    def add(self, note: Note) -> Note:
        return self._checked_note(self._request("notes", note))

    def page(self, collection: str, tag: str | None, before: int | None, limit: int) -> Page:
        query = {"collection": collection, "tag": tag, "before": before, "limit": limit}
        reply = self._request("notes?" + urlencode({key: value for key, value in query.items() if value}))
        if not isinstance(reply.get("notes"), list):
            raise self._not_a_notes_service()
        notes = [self._checked_note(each) for each in reply["notes"]]
        if before and notes and notes[-1]["id"] >= before:  # Paging would never end.
            raise self._not_a_notes_service()
        return Page(notes, more=bool(notes and reply.get("more")))

    def collections(self) -> dict[str, int]:
        counts = self._request("collections").get("collections")
        if not isinstance(counts, dict) or not all(isinstance(each, int) for each in counts.values()):
            raise self._not_a_notes_service()
        return counts

    def _request(self, route: str, body: Note | None = None) -> dict[str, Any]:
        headers = {"Content-Type": "application/json"}
        if token := service_token():
            headers["Authorization"] = f"Bearer {token}"
        request = Request(f"{self.url}/v1/{route}", json_bytes(body) if body else None, headers)
        try:
            with _opener(proxy_for(self.url)).open(request, timeout=TIMEOUT_SECONDS) as reply:
                value = _parsed(reply.read(MAX_REPLY_BYTES))
        except HTTPError as error:
            with error:
                raise self._refusal(error) from error
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            raise StoreError(
                f"Cannot reach the notes service at {self.url} ({getattr(cause, 'strerror', None) or cause}): "
                "start it with `bandstand notes serve`, or correct NOTES_DB_URL."
            ) from error
        if not value:
            raise self._not_a_notes_service()
        return value

    def _refusal(self, error: HTTPError) -> StoreError:
        if error.code == 401:
            return StoreError(f"The notes service at {self.url} wants its token: put it in NOTES_DB_TOKEN.")
        try:
            said = _parsed(error.read(10_000)).get("error")
        except (OSError, HTTPException):
            said = None
        if isinstance(said, str):
            return StoreError(f"The notes service at {self.url} refused: {one_line(said, 300)}")
        return StoreError(f"The notes service at {self.url} answered with status {error.code}: check NOTES_DB_URL.")

    def _checked_note(self, value: object) -> Note:
        if not isinstance(value, dict) or not all(isinstance(value.get(key), kind) for key, kind in _FIELDS.items()):
            raise self._not_a_notes_service()
        return {key: value[key] for key in _FIELDS} | {"tags": [str(tag) for tag in value["tags"]]}

    def _not_a_notes_service(self) -> StoreError:
        return StoreError(f"What answers at {self.url} is not a notes service: correct NOTES_DB_URL.")


def _parsed(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
