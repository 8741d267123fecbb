"""`bandstand ps`, `attach` and `stop`."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bandstand.app.cli.options import current_folder
from bandstand.app.cli.tables import echo_table, warn
from bandstand.runtime.api.commands.live import LiveConversation
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import money, one_line, printable, suggestion
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.host.live import list_live, stop_live

if TYPE_CHECKING:
    from bandstand.app.opening import Opening

TITLE_CHARACTERS = 50
NONE_IS_LIVE = "No conversation is live."


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def ps(as_json: bool) -> None:
    """List the live conversations, those that need you first."""
    found = list_live(Home.find())
    if as_json:
        click.echo(json.dumps([_as_json(each) for each in found]))
    elif found:
        echo_table([("ID", "STATE", "COST", "SCREEN", "FOLDER", "TITLE"), *map(_as_row, found)], right=[2])
    else:
        click.echo(NONE_IS_LIVE)
    for each in found:
        if each.socket and each.problem:
            warn(f"{each.id}: {each.problem} It can be stopped, but not attached to.")


def _as_json(live: LiveConversation) -> dict[str, object]:
    return {
        "conversationId": live.id,
        "title": live.title,
        "folder": live.folder,
        "state": live.state,
        "costUSD": live.cost,
        "pid": live.pid,
        "attached": live.attached,
    }


def _as_row(live: LiveConversation) -> tuple[str, ...]:
    screen = "attached" if live.attached else "detached"
    if not (live.socket or live.attached):
        screen = "none"
    title = one_line(live.title, TITLE_CHARACTERS)
    return live.id, live.state, money(live.cost), screen, short_path(Path(live.folder)), title


@click.command()
@click.argument("conversation_id", metavar="[ID]", required=False)
def attach(conversation_id: str | None) -> None:
    """Open the screen on a live conversation: the only one, one that you pick, or the one with this id.

    One that has ended meanwhile is opened as it was saved. With none live, so is the latest that ended unseen.
    """
    from bandstand.app.cli.terminal import need_terminal, open_screen

    home = Home.find()
    found = list_live(home)
    if conversation_id is None and not found:
        # The store is slow to import, and attaching to a live conversation does not need it.
        from bandstand.runtime.store.listing import latest_unseen

        if not (sys.stdout.isatty() and (conversation_id := latest_unseen(home))):
            raise BandstandError(NONE_IS_LIVE + _the_latest(home))
    if conversation_id is not None:
        found = [each for each in found if each.id == conversation_id]
    folder = Path() if found else _saved_folder(home, conversation_id or "")
    if len(found) == 1:
        found[0].require_attachable()
    need_terminal("In a script, `bandstand ps --json` tells how the work stands.")

    def opening(home: Home) -> "Opening":
        from bandstand.app.opening import Opening
        from bandstand.runtime.api.client import Target

        if not found:
            return Opening(Target(home, folder, id=conversation_id), if_taken="ask")
        live = found[0] if len(found) == 1 else _picked(home, found)
        live.require_attachable()
        return Opening(Target(home, Path(live.folder), id=live.id), if_taken="ask")

    open_screen(opening)


def _the_latest(home: Home) -> str:
    """The work that the user has come back for has probably ended."""
    from bandstand.runtime.store.listing import list_conversations

    if not (saved := list_conversations(home)):
        return ""
    title, command = one_line(saved[0].title, TITLE_CHARACTERS), f"bandstand attach {shlex.quote(saved[0].id)}"
    return f' The latest to end was "{title}": `{command}` opens it.'


def _picked(home: Home, found: list[LiveConversation]) -> LiveConversation:
    from bandstand.app.screens.live import pick_live

    if not (live := pick_live(home, found)):
        raise click.exceptions.Exit(1)
    return live


def _saved_folder(home: Home, conversation_id: str) -> Path:
    from bandstand.runtime.store.listing import summary_of
    from bandstand.runtime.store.log import folder_of

    if not (summary := summary_of(str(folder_of(home, conversation_id)))):
        raise _unknown(conversation_id, list_live(home), "There is no conversation")
    return Path(summary.folder) if Path(summary.folder).is_dir() else current_folder()


def _unknown(conversation_id: str, found: list[LiveConversation], words: str) -> BandstandError:
    hint = suggestion(conversation_id, (each.id for each in found))
    return BandstandError(f'{words} "{conversation_id}".{hint} `bandstand ps` lists the live ones.')


@click.command()
@click.argument("conversation_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Stop every live conversation.")
def stop(conversation_id: str | None, everything: bool) -> None:
    """End a live conversation. It is saved, and can be resumed."""
    from concurrent.futures import ThreadPoolExecutor

    if everything == (conversation_id is not None):
        raise click.UsageError("Give either an id or --all. `bandstand ps` lists the ids.")
    home = Home.find()
    found = list_live(home)
    chosen = [each for each in found if everything or each.id == conversation_id]
    if not chosen and conversation_id is not None:
        raise _unknown(conversation_id, found, "There is no live conversation")
    if not chosen:
        click.echo(NONE_IS_LIVE)
        return
    problems = []
    with ThreadPoolExecutor(len(chosen)) as pool:
        for live, stopping in [(each, pool.submit(stop_live, home, each)) for each in chosen]:
            try:
                stopping.result()
            except BandstandError as error:
                problems.append(str(error))
            else:
                click.echo(printable(f"Stopped. Resume with: bandstand --conversation {shlex.quote(live.id)}"))
    if problems:
        raise BandstandError(" ".join(problems))
