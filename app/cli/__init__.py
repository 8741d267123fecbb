"""The command line. Nothing heavy is imported until a command needs it."""

import sys
from importlib import import_module
from typing import Any

import click

from bandstand.app.cli.options import chat_options
from bandstand.app.cli.slips import meant
from bandstand.app.cli_names import COMMANDS
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.parentage import mark_what_this_process_starts
from bandstand.runtime.base.text import printable
from bandstand.runtime.exceptions import BandstandError


class _Commands(click.Group):
    """Imports each command only when it runs, and opens the chat when the arguments name no command."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*COMMANDS, "chat"):
            return None
        module_name = "chat" if cmd_name == "chat" else COMMANDS[cmd_name][0]
        module = import_module(f"{__name__}.{module_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and len(args) == 1 and (command := meant(args[0])):
            if not (sys.stdin.isatty() and sys.stdout.isatty()):
                raise click.UsageError(
                    f"Did you mean: bandstand {command}\nTo send it as a prompt: bandstand -- {args[0]}", ctx
                )
            args = ["--meant", command if command.startswith("/") else f"bandstand {command}", *args]
        if not ctx.resilient_parsing and (not args or args[0] not in (*COMMANDS, "--help", "-h", "--version")):
            args = ["chat", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BandstandError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(
    cls=_Commands,
    subcommand_metavar="[PROMPT] | COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@chat_options
@click.version_option(package_name="bandstand", prog_name="bandstand")
def bandstand(**_: object) -> None:
    """Direct a team of AI agents from the terminal. With no command, this opens the chat in the current folder."""
    if click.get_current_context().invoked_subcommand in ("run", "workflow"):
        mark_what_this_process_starts(Home.find())


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    bandstand(prog_name="bandstand")
