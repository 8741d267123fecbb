"""The shared notes."""

from typing import TYPE_CHECKING

from bandstand.app.commands.documents import paragraph
from bandstand.app.screens.dialogs import Pager, Picker
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import count, head_and_tail, one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.store.notes import SharedNotes
from bandstand.runtime.store.notes_format import DEFAULT_COLLECTION, UNTRUSTED_TAG, Note, byline
from bandstand.runtime.updates import LEAD, DraftReturned
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.lines import Part

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp

MOST_NOTES = 200
MOST_CHARACTERS = 20_000
LONGEST_TITLE = 100


async def notes(app: "ChatApp", argument: str) -> None:
    home, text = await app.inside(lambda session: session.home), argument.strip()
    try:
        store = await THREADS.run(SharedNotes, home)
        totals = await THREADS.run(store.collections)
        # Whoever types "list" or a collection's name wants to read, and a note cannot be taken back.
        if text not in ("", "list", *totals):
            note = await THREADS.run(_add, store, text)
            app.notify(f"Added note {note['id']} to {note['collection']}.")
            return
    except BandstandError:
        app.chat.take([DraftReturned(LEAD, f"/notes {text}")] if text else [])
        raise
    if not totals:
        raise BandstandError("There are no shared notes. Add one with /notes and its text.")
    await _browse(app, store, totals, next(name for name in (text, DEFAULT_COLLECTION, *totals) if name in totals))


def _add(store: SharedNotes, text: str) -> Note:
    first, _, rest = text.partition("\n")
    body = rest.strip("\n") if len(first) <= LONGEST_TITLE else text
    return store.write(one_line(first, LONGEST_TITLE), body, ["user"], DEFAULT_COLLECTION)


async def _browse(app: "ChatApp", store: SharedNotes, totals: dict[str, int], collection: str) -> None:
    while True:
        found = await THREADS.run(store.read, collection, limit=MOST_NOTES)
        pager = Pager(
            f"Notes in {one_line(collection)}: {count(totals[collection], 'note')}",
            _parts(found),
            text=f"The newest {MOST_NOTES}. `bandstand notes list` prints all." * (totals[collection] > MOST_NOTES),
            actions={"c": "another collection"} if len(totals) > 1 else {},
        )
        pager.scroller.top = None
        if not await app.dialog(pager):
            return
        choices = [Choice(name, one_line(name), note=count(number, "note")) for name, number in totals.items()]
        if picked := await app.dialog(Picker("Collections", choices, start=collection)):
            collection = picked.value


def _parts(found: list[Note]) -> list[Part]:
    parts: list[Part] = []
    for note in found:
        parts += paragraph(byline(note), "warning" if UNTRUSTED_TAG in note["tags"] else "accent", gap=bool(parts))
        parts += paragraph(note["title"], "bold")
        if note["body"].strip():
            parts += paragraph(head_and_tail(note["body"], MOST_CHARACTERS, "; `bandstand notes list` prints them"))
    return parts
