"""`/goal`."""

import re
import shlex
from contextlib import suppress

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import heading, markdown, pairs, paragraph
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.pager import Pager
from bandstand.runtime.api.command import Command
from bandstand.runtime.api.goal import DEFAULT_CYCLES, GoalRecord, cost_of, is_finished
from bandstand.runtime.base.text import money, one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.goals.commands import (
    ChangeGoal,
    ClearGoal,
    PauseGoal,
    ResumeGoal,
    SetGoal,
    goal_text_for,
)

_ORDERS: dict[str, Command[None]] = {"pause": PauseGoal(), "resume": ResumeGoal(), "clear": ClearGoal()}
# Someone who types one of these alone has guessed at an order, and does not want to pay for it as a goal.
_NEAR_ORDERS = ("stop", "cancel", "off", "none", "reset", "continue", "status", "show", "help")
_MAX_CYCLES = re.compile(r"(?:^|\s)--max-cycles(?:[=\s]\s*|$)(\S*)")
_PARTIAL_MERGES = re.compile(r"(?:^|\s)--partial-merges(?=\s|$)")
_UNTIL = re.compile(r"(?:^|\s)--until(?:[=\s]|$)")
_USAGE = "/goal TEXT [--until COMMAND] [--max-cycles N] sets a goal; pause, resume and clear direct it."


async def goal(app: ChatApp, argument: str) -> None:
    if not argument:
        await _show(app)
    elif order := _ORDERS.get(argument.lower()):
        await app.request(order)
        if isinstance(order, ClearGoal):
            app.notify("The goal is cleared.")
    elif argument.lower() in _NEAR_ORDERS:
        raise BandstandError(_USAGE)
    else:
        try:
            await _set(app, argument)
        except BandstandError:
            app.chat.composer.take_back(f"/goal {argument}")
            raise


async def _set(app: ChatApp, argument: str) -> None:
    rest, partial_merges = _PARTIAL_MERGES.subn("", argument)
    text, check, max_cycles = read_goal(rest)
    present = app.view.lead.facts.goal
    unfinished = present if present and not is_finished(present) else None
    if unfinished and not text:
        await app.request(ChangeGoal(check, max_cycles, True if partial_merges else None))
        app.notify("The goal is changed.")
        return
    if unfinished and not await app.dialog(Confirm("Replace the goal?", one_line(unfinished["text"]), "replace")):
        app.chat.composer.take_back(f"/goal {argument}")
        return
    if check and not text:
        text = goal_text_for(check)
    app.chat.view_agent(app.view.lead)
    app.chat.transcript.go_to(None)
    await app.request(SetGoal(text, check, max_cycles or DEFAULT_CYCLES, partial_merges=bool(partial_merges)))


def read_goal(argument: str) -> tuple[str, str | None, int | None]:
    """The text, the check and the limit of cycles. The check is the rest of the line, and needs no quotes."""
    max_cycles = None
    if found := _MAX_CYCLES.search(argument):
        if not re.fullmatch(r"0*[1-9][0-9]{0,5}", found[1]):
            raise BandstandError("--max-cycles needs a number from 1 up, such as 10.")
        max_cycles = int(found[1])
        argument = argument[: found.start()] + argument[found.end() :]
    text, *rest = _UNTIL.split(argument, maxsplit=1)
    if rest and not rest[0].strip():
        raise BandstandError("--until needs a command, such as: --until make test")
    return text.strip(), _unquoted(rest[0].strip()) if rest else None, max_cycles


def _unquoted(command: str) -> str:
    """People quote a whole command, as they would for a shell or in Markdown."""
    if re.fullmatch(r"`[^`]+`|“[^”]+”", command):
        return command[1:-1]
    with suppress(ValueError):
        if command[0] in "'\"" and len(words := shlex.split(command)) == 1:
            return words[0]
    return command


async def _show(app: ChatApp) -> None:
    if not (present := app.view.lead.facts.goal):
        raise BandstandError(f"There is no goal. {_USAGE}")
    parts = [*markdown(present["text"]), heading("How it stands"), *pairs(_facts(app, present))]
    if present["report"]:
        parts += paragraph(present["report"], gap=True)
    await app.dialog(Pager("The goal", parts, text=_USAGE))


def _facts(app: ChatApp, present: GoalRecord) -> list[tuple[str, str]]:
    return [
        ("State", present["state"]),
        ("Check", present["check"] or "none, so it ends on the agent's word"),
        *([("Merges", "may land while the project's check fails as before")] if present.get("partial_merges") else []),
        ("Last result", present["last_result"] or "none"),
        ("Cycles ended", f"{present['cycles']} of {present['max_cycles']}"),
        ("Spent", money(None if app.view.total.unpriced else cost_of(present, app.view.cost))),
    ]
