"""`bandstand [PROMPT]`."""

from typing import TYPE_CHECKING, Any

import click

from bandstand.app.cli.options import chat_options, chosen, current_folder
from bandstand.app.cli.terminal import need_terminal, open_screen
from bandstand.app.cli_names import COMMANDS
from bandstand.runtime.base.home import Home

if TYPE_CHECKING:
    from bandstand.app.opening import Opening

__all__ = ["chat", "need_terminal", "open_chat"]


class _Chat(click.Command):
    """The default command, which presents itself as plain `bandstand`."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        # Users never type "chat", so usage lines leave it out.
        return super().make_context("bandstand", args, None, help_option_names=["-h", "--help"])


@click.command(cls=_Chat)
@click.argument("prompt", nargs=-1)
@click.option("--meant", default="", hidden=True)  # The command that a lone word of prompt was probably a slip for.
@chat_options
def chat(prompt: tuple[str, ...], **flags: Any) -> None:
    """Open the chat in the current folder."""
    if len(prompt) > 1 and prompt[0] in COMMANDS:
        raise click.UsageError(f"Flags go after the command: bandstand {prompt[0]} [OPTIONS] …")
    open_chat(" ".join(prompt), **flags)


def open_chat(prompt: str, *, demo: bool, resume: bool, meant: str = "", **flags: Any) -> None:
    need_terminal('For scripts and pipes, use: bandstand run "PROMPT"')

    def opening(home: Home) -> "Opening":
        from bandstand.app.opening import Opening
        from bandstand.runtime.api.client import Target

        options, conversation = chosen(home, **flags)
        if demo:
            from bandstand.runtime.host.tour import prepare_tour

            tour = prepare_tour()
            return Opening(tour.target, tour.prompt)
        target = Target(home, current_folder(), options, conversation)
        return Opening(target, prompt, "/resume" if resume else "", meant=meant)

    open_screen(opening)
