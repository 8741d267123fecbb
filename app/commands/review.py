"""Reviewing changes, and the check that guards a merge."""

from bandstand.app.chat_app import ChatApp
from bandstand.app.screens.prompt import Prompt
from bandstand.app.screens.review.desk import desk_of
from bandstand.app.screens.review.screen import ReviewScreen
from bandstand.runtime.api.commands.review import SetCheck
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError


async def diff(app: ChatApp, agent: str) -> None:
    desk = desk_of(app.view)
    await desk.list_subjects(app, reorder=True)
    if not agent and not desk.subjects:
        raise BandstandError("The agents have changed no files in this conversation.")
    sheet = await desk.read(app, agent.removeprefix("@") or desk.subjects[0].agent)
    if not sheet.files:
        raise BandstandError(f"{sheet.review.subject.name} has changed no files.")
    await app.dialog(ReviewScreen(app, desk, sheet))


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
