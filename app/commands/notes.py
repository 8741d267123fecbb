"""The shared notes."""

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import paragraph
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.runtime.base.text import count, head_and_tail, one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.notes.commands import AddNote, CountNotes, NoteInfo, ReadNotes
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.lines import Part

MOST_NOTES = 200
MOST_CHARACTERS = 20_000


async def notes(app: ChatApp, argument: str) -> None:
    text = argument.strip()
    try:
        totals = await app.request(CountNotes())
        # Whoever types "list" or a collection's name wants to read, and a note cannot be taken back.
        if text not in ("", "list", *totals):
            note = await app.request(AddNote(text))
            app.notify(f"Added note {note.id} to {note.collection}.")
            return
    except BandstandError:
        if text:
            app.chat.composer.take_back(f"/notes {text}")
        raise
    if not totals:
        raise BandstandError("There are no shared notes. Add one with /notes and its text.")
    await _browse(app, totals, text if text in totals else next(iter(totals)))


async def _browse(app: ChatApp, totals: dict[str, int], collection: str) -> None:
    while True:
        is_cut = totals[collection] > MOST_NOTES
        pager = Pager(
            f"Notes in {one_line(collection)}: {count(totals[collection], 'note')}",
            _parts(await app.request(ReadNotes(collection, MOST_NOTES))),
            text=f"The newest {MOST_NOTES}. `bandstand notes list` prints all." if is_cut else "",
            actions={"c": "another collection"} if len(totals) > 1 else {},
        )
        pager.scroller.top = None  # It opens at the end, where the newest notes are.
        if not await app.dialog(pager):
            return
        choices = [Choice(name, one_line(name), note=count(number, "note")) for name, number in totals.items()]
        if picked := await app.dialog(Picker("Collections", choices, start=collection)):
            collection = picked.value


def _parts(found: list[NoteInfo]) -> list[Part]:
    parts: list[Part] = []
    for note in found:
        parts += paragraph(note.byline, "warning" if note.untrusted else "accent", gap=bool(parts))
        parts += paragraph(note.title, "bold")
        if note.body.strip():
            parts += paragraph(head_and_tail(note.body, MOST_CHARACTERS, "; `bandstand notes list` prints them"))
    return parts
