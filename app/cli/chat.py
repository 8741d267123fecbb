"""`bandstand [PROMPT]`."""

import gc
import sys
from typing import Any

import click

from bandstand.app import launch
from bandstand.app.cli.names import COMMANDS
from bandstand.app.cli.options import chat_options, chosen, current_folder
from bandstand.app.logs import start_logging
from bandstand.runtime.base.home import Home


class _Chat(click.Command):
    """The default command, which presents itself as plain `bandstand`."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        # Users never type "chat", so usage lines leave it out.
        return super().make_context("bandstand", args, None, help_option_names=["-h", "--help"])


@click.command(cls=_Chat)
@click.argument("prompt", nargs=-1)
@chat_options
def chat(prompt: tuple[str, ...], **flags: Any) -> None:
    """Open the chat in the current folder."""
    if len(prompt) > 1 and prompt[0] in COMMANDS:
        raise click.UsageError(f"Flags go after the command: bandstand {prompt[0]} [OPTIONS] …")
    open_chat(" ".join(prompt), **flags)


def need_terminal(instead: str) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty()):
        raise click.UsageError(f"This needs a terminal. {instead}")
    launch.tune()


def open_chat(prompt: str, *, demo: bool, resume: bool, **flags: Any) -> None:
    need_terminal('For scripts and pipes, use: bandstand run "PROMPT"')
    home = Home.find()
    start_logging(home)
    options, conversation = chosen(home, **flags)
    gc.disable()  # Launch makes no garbage worth collecting. `ChatApp` turns the collector back on.
    from bandstand.app.application import Application
    from bandstand.runtime.api.client import Target
    from bandstand.runtime.host.local import LocalClient

    if demo:
        from bandstand.runtime.host.tour import prepare_tour

        tour = prepare_tour()
        app = Application(LocalClient(tour.target, home), tour.target, prompt=tour.prompt, home=home)
    else:
        target = Target(home, current_folder(), options, conversation)
        app = Application(LocalClient(target), target, prompt=prompt, first_command="/resume" if resume else "")
    sys.exit(launch.run_chat(app))
