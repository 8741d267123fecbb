"""`bandstand notes`."""

import json
import sys

import click

from bandstand.runtime.base.files import decode_document
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import printable
from bandstand.runtime.features.notes.format import DEFAULT_COLLECTION, MAX_BODY, byline
from bandstand.runtime.features.notes.shared import SharedNotes, notes_file

_collection = click.option("--collection", default=DEFAULT_COLLECTION, show_default=True, help="Which collection.")


@click.group()
def notes() -> None:
    """List, add or serve the notes that scripts and agents share. NOTES_DB_URL names a service to use."""


@notes.command("list")
@_collection
@click.option("--tag", help="Only notes with this tag.")
@click.option("--limit", type=click.IntRange(min=1), help="Only the newest so many.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array.")
def list_notes(collection: str, tag: str | None, limit: int | None, as_json: bool) -> None:
    """Print a collection's notes, oldest first."""
    store = SharedNotes(Home.find())
    found = store.read(collection, tag=tag, limit=limit)
    if as_json:
        click.echo(json.dumps(found))
    elif found:
        entries = ([byline(note), *f"{note['title']}\n{note['body']}".strip().split("\n")] for note in found)
        click.echo(printable("\n\n".join("\n    ".join(lines) for lines in entries)))
    else:
        known = ", ".join(f"{name} ({number})" for name, number in store.collections().items())
        hint = f"The collections: {known}." if known else "Add one with: bandstand notes add TITLE BODY"
        with_tag = f" have the tag {tag}" if tag else ""
        click.echo(printable(f"No notes in {collection}{with_tag}. {hint}"))


@notes.command()
@click.argument("title")
@click.argument("body", required=False)
@click.option("--tag", "tags", multiple=True, help="A tag; repeat it for more.")
@_collection
@click.option("--json", "as_json", is_flag=True, help="Print the stored note as JSON.")
def add(title: str, body: str | None, tags: tuple[str, ...], collection: str, as_json: bool) -> None:
    """Add a note. Without BODY, or with - in its place, piped input is the body."""
    if body == "-" or (body is None and sys.stdin and not sys.stdin.isatty()):
        # The read is bounded, but takes enough bytes for too long a body to exceed the limit in any encoding.
        body = decode_document(sys.stdin.buffer.read(MAX_BODY * 8 + 16)).removesuffix("\n")
    note = SharedNotes(Home.find()).write(title, body or "", tags, collection)
    click.echo(json.dumps(note) if as_json else printable(f"Added note {note['id']} to {note['collection']}."))


@notes.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs NOTES_DB_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8001, show_default=True, help="0 takes a free one.")
def serve(host: str, port: int) -> None:
    """Serve this machine's notes over HTTP, until interrupted."""
    import asyncio
    import signal

    from bandstand.runtime.features.notes.client import service_token
    from bandstand.runtime.features.notes.service import serving

    async def run() -> None:
        ended = asyncio.Event()
        file = notes_file(Home.find())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ended.set)
        async with serving(file, host, port, service_token()) as url:
            click.echo(printable(f"Serving {short_path(file.path)}. To use it, set NOTES_DB_URL={url}"))
            await ended.wait()

    asyncio.run(run())
