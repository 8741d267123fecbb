"""Reviewing changes, and the check that guards a merge."""

from textual.binding import Binding

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import heading, pairs
from bandstand.app.screens.prompt import Prompt
from bandstand.app.screens.review.desk import desk_of
from bandstand.app.screens.review.reader import Reader
from bandstand.app.screens.review.screen import ReviewScreen
from bandstand.runtime.api.commands.review import SetCheck
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.canvas import key_name
from bandstand.widgets.drawing.lines import Part

KEY_COLUMN = 18
_KEY_NAMES = {"question_mark": "?", "left": "←", "right": "→"}


async def diff(app: ChatApp, typed: str) -> None:
    desk = desk_of(app.view)
    await desk.list_subjects(app, reorder=True)
    name = typed.removeprefix("@")
    if not name and not desk.subjects:
        raise BandstandError("The agents have changed no files in this conversation.")
    # A tab's name comes first, since "everyone" is no agent.
    listed = next((each for each in desk.subjects if name in ("", each.name)), None)
    sheet = await desk.read(app, listed.agent if listed else name)
    if not sheet.files:
        raise BandstandError(f"{sheet.review.subject.name} has changed no files.")
    await app.dialog(ReviewScreen(app, desk, sheet, _keys_page()))


def _keys_page() -> list[Part]:
    parts = []
    for title, owner in (("Deciding", ReviewScreen), ("Reading", Reader)):
        bindings = [each for each in owner.BINDINGS if isinstance(each, Binding)]
        rows = [
            (", ".join(_KEY_NAMES.get(key) or key_name(key) for key in each.key.split(",")), each.description)
            for each in bindings
        ]
        parts += [heading(title), *pairs(rows, KEY_COLUMN)]
    parts[0].gap = False
    return parts


async def check(app: ChatApp, typed: str) -> None:
    command: str | None = typed
    if not typed:
        text = "This command must pass on the merged result before a merge lands. Leave it empty for no check."
        command = await app.dialog(Prompt("The project's check", text=text, value=app.view.status.check))
        if command is None or command == app.view.status.check.strip():
            return
    command = "" if not command or command.lower() == "off" else command
    await app.request(SetCheck(command))
    app.notify(f"A merge now lands only if this passes: {one_line(command)}" if command else "Merges now run no check.")
