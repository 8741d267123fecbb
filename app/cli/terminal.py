"""Putting a screen and a runtime together in this terminal, and parting them again."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from bandstand.app import launch
from bandstand.app.collector import pause_collections
from bandstand.app.logs import start_logging
from bandstand.app.supervisor import fork_chat
from bandstand.runtime.base.home import Home

if TYPE_CHECKING:
    from bandstand.app.opening import Opening
    from bandstand.runtime.api.client import Client


def need_terminal(instead: str) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty()):
        raise click.UsageError(f"This needs a terminal. {instead}")
    launch.tune()


def open_screen(first: Callable[[Home], "Opening"]) -> NoReturn:
    """Run the chat on what `first` gives, and on each conversation that the user then leaves it for."""
    pause_collections()  # `ChatApp` resumes them.
    supervisor = fork_chat()
    home = Home.find()
    start_logging(home)
    opening = pickle.loads(supervisor.handed_over) if supervisor.handed_over else first(home)
    client, opening = _client_for(opening, home)

    from bandstand.app.application import Application
    from bandstand.runtime.base.parentage import mark_what_this_process_starts
    from bandstand.runtime.host.local import LocalClient

    mark_what_this_process_starts(home)
    app = Application(client, opening.target, prompt=opening.prompt, first_command=opening.first_command, home=home)
    app.meant = opening.meant
    status = 1
    try:
        status = launch.run_chat(app)
    finally:  # A fault in closing the screen of a terminal that has gone must not end the work.
        stays = isinstance(client, LocalClient) and client.is_detached
        onward = app.onward if not status else None
        if stays or onward:
            supervisor.leave(status, pickle.dumps(onward) if onward else b"")
        if isinstance(client, LocalClient) and stays:
            from bandstand.app.cli.background import work_until_done

            work_until_done(client)
    sys.exit(status)


def _client_for(opening: "Opening", home: Home) -> tuple["Client", "Opening"]:
    """A runtime in this process, unless another process has the conversation and a screen can attach to it."""
    from bandstand.runtime.host.local import LocalClient

    if opening.target.id and not opening.target.is_tour and (attached := _attach(opening, home)):
        return attached
    return LocalClient(opening.target, home), opening


def _attach(opening: "Opening", home: Home) -> tuple["Client", "Opening"] | None:
    from bandstand.runtime.host.live import list_listening, wait_until_free
    from bandstand.runtime.host.remote import AttachedElsewhereError, NoLongerLiveError, SocketClient

    if not (live := next((each for each in list_listening(home) if each.id == opening.target.id), None)):
        return None
    if opening.target.options.worktree and not live.in_private_copy:
        raise click.UsageError(
            "That conversation is at work in the project itself, and --worktree cannot move it. "
            "Drop the flag, or start a new conversation."
        )
    try:
        try:
            client = SocketClient.attach(live, take_over=opening.if_taken == "take over")
        except AttachedElsewhereError:
            if opening.if_taken == "refuse":
                return None  # Opening it says that it is locked, and what to do about that.
            from bandstand.app.screens.live import may_take_over

            if not may_take_over(home, live):
                sys.exit(1)
            client = SocketClient.attach(live, take_over=True)
    except NoLongerLiveError:
        wait_until_free(home, live.id)
        return None
    return client, replace(opening, target=replace(opening.target, folder=Path(live.folder)))
