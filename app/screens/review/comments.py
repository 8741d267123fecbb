"""A comment on a line, as a message to the agent that wrote it."""

import re

from bandstand.app.screens.picker import Picker
from bandstand.app.screens.prompt import Prompt
from bandstand.app.screens.review.reader import Reader
from bandstand.runtime.api.commands.review import FileDiff
from bandstand.runtime.api.commands.turns import Send
from bandstand.runtime.api.view import AgentView
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.choices import Choice
from bandstand.widgets.review.rows import Row, first_change
from bandstand.widgets.review.sheet import Sheet

MAX_QUOTED_LINES = 40
MAX_QUOTED_CHARACTERS = 500


async def comment(screen: Reader) -> None:
    sheet, file, row = screen.sheet, screen.diff.file, screen.diff.row
    if not file:
        return
    sheet.require_open()
    screen.desk.require_idle(screen.agent)  # The message would put the agent to work under its merge.
    if not (agent := await _recipient(screen, sheet, file)):
        return
    code = row.codes[-1] if row.codes else None
    if not code and row.hunk is not None:
        code = first_change(file.hunks[row.hunk])
    place = f"{file.path}:{code.number}" if code else file.path
    quoted = _quoted(file, row)
    when = "It starts again to answer." if agent.state.ended else "It reads this before its next step."
    about = f"{place}\n{code.mark} {one_line(code.text)}" if code else place
    title, hint = f"Comment to {agent.name}", f"{about}\n{when}"
    text = await screen.ask(Prompt(title, text=hint))
    if code and code.mark == "-":
        place += " (a removed line, by its number before your change)"
    while text:
        try:
            await screen.owner.request(Send(_message(place, quoted, text), agent.id))
        except BandstandError as error:
            text = await screen.ask(Prompt(title, text=f"{about}\nIt was not sent: {error}", value=text))
        else:
            sheet.add_comment(file, code, f"to {agent.name}: {text}")
            return


async def _recipient(screen: Reader, sheet: Sheet, file: FileDiff) -> AgentView | None:
    """The subject's agent or, among everyone's changes, an author of the file."""
    view = screen.owner.view
    if agent := view.agents.get(sheet.review.subject.agent):
        return agent
    authors = [each for each in view.agents.values() if each.name in file.authors or each.id in file.authors]
    if len(authors) <= 1:
        return authors[0] if authors else view.lead
    choices = [Choice(each.id, each.name) for each in authors]
    picked = await screen.ask(Picker("Comment to whom?", choices, text=f"Each has changed {file.path}."))
    return view.agents[picked.value] if picked else None


def _quoted(file: FileDiff, row: Row) -> list[str]:
    if row.kind == "hunk" and row.hunk is not None:
        lines = file.hunks[row.hunk].lines[:MAX_QUOTED_LINES]
    else:
        lines = [code.mark + code.text for code in row.codes]
    return [line[:MAX_QUOTED_CHARACTERS] for line in lines]


def _message(place: str, quoted: list[str], text: str) -> str:
    if not quoted:
        return f"A review comment on {place}:\n\n{text}"
    code = "\n".join(quoted)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"A review comment on {place}:\n\n{fence}diff\n{code}\n{fence}\n\n{text}"
