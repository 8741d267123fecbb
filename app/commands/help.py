"""Help, and the choice of theme."""

from itertools import groupby

from bandstand.app.chat_app import ChatApp
from bandstand.app.command_list import COMMANDS
from bandstand.app.commands.documents import heading, pairs
from bandstand.app.screens.dialogs import Pager, Picker
from bandstand.runtime.api.commands.choices import SaveTheme
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.choices import Choice

PREFIXES = [
    ("/", "A command or a skill"),
    ("@file, @file:10-20", "Attach a file, a folder, a picture or some lines"),
    ("@name message", "Message a subagent"),
    ("!command", "Run a command yourself; the agent sees its output"),
]


async def show_help(app: ChatApp, _: str) -> None:
    parts = [heading("In a message"), *pairs(PREFIXES, 30)]
    for group, members in groupby(app.bindings_by_id.items(), key=lambda item: item[1][0]):
        rows = [
            (", ".join(app.keys_for(name)[:3]), each.description) for name, (_, each) in members if each.description
        ]
        parts += [heading(group), *pairs(rows, 30)]
    commands = [(f"/{each.name} {each.arguments}".strip(), each.description) for each in COMMANDS]
    await app.dialog(Pager("Help", [*parts, heading("Commands"), *pairs(commands, 30)]))


async def theme(app: ChatApp, name: str) -> None:
    known, before = app.known_themes(), app.palette.colours
    if name and name not in known:
        raise BandstandError(f'There is no theme "{name}".{suggestion(name, known)} Choose from: {", ".join(known)}.')
    if not name:
        notes = {
            name: "your terminal's colours" if each.uses_terminal_colours else "dark" if each.dark else "light"
            for name, each in known.items()
        }
        choices = [Choice(name, name, note=note) for name, note in notes.items()]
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
