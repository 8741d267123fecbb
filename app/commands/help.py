"""Help, and the choice of theme."""

from itertools import groupby

from bandstand.app.chat_app import ChatApp
from bandstand.app.command_list import COMMANDS
from bandstand.app.commands.documents import heading, pairs
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.runtime.api.commands.choices import SaveTheme
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.exceptions import BandstandError
from bandstand.themes.colours import Colours
from bandstand.widgets.choices import Choice

NAME_COLUMN = 30
PREFIXES = [
    ("/", "A command or a skill"),
    ("@file, @file:10-20", "Attach a file, a folder, a picture or some lines"),
    ("@name message", "Message a subagent"),
    ("!command", "Run a command yourself; the agent sees its output"),
]


async def show_help(app: ChatApp, _: str) -> None:
    parts = [heading("In a message"), *pairs(PREFIXES, NAME_COLUMN)]
    for group, members in groupby(app.bindings_by_id.items(), key=lambda item: item[1][0]):
        rows = [
            (", ".join(app.keys_for(name)[:3]), each.description) for name, (_, each) in members if each.description
        ]
        parts += [heading(group), *pairs(rows, NAME_COLUMN)]
    commands = [(f"/{each.name} {each.arguments}".strip(), each.description) for each in COMMANDS]
    await app.dialog(Pager("Help", [*parts, heading("Commands"), *pairs(commands, NAME_COLUMN)]))


async def theme(app: ChatApp, name: str) -> None:
    known = app.known_themes()
    before = app.palette.colours
    if name and name not in known:
        raise BandstandError(f'There is no theme "{name}".{suggestion(name, known)} Choose from: {", ".join(known)}.')
    if not name:
        choices = [Choice(name, name, note=_describe(colours)) for name, colours in known.items()]
        picker = Picker(
            "Theme", choices, start=before.name, highlighted=lambda each: app.use_colours(known[each.value])
        )
        picker.add_class("aside")
        if not (picked := await app.dialog(picker)):
            app.use_colours(before)
            return
        name = picked.value
    app.use_colours(known[name])
    await app.request(SaveTheme(name))
    if app.colourless:
        app.notify("Saved. It shows once NO_COLOR is unset.")


def _describe(colours: Colours) -> str:
    if colours.uses_terminal_colours:
        return "your terminal's colours"
    return "dark" if colours.dark else "light"
