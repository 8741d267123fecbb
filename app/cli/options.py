"""The flags that the chat and `run` share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from bandstand.runtime.api.options import Options, PolicyName, Reasoning
from bandstand.runtime.base.home import Home
from bandstand.runtime.exceptions import BandstandError

F = TypeVar("F", bound=Callable[..., Any])


def _dollars(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    try:
        amount = float(value.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if math.isnan(amount) or amount < 0:
        raise click.BadParameter("give dollars, such as 2 or 0.50.")
    return amount


def _address(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value is not None and not value.startswith(("http://", "https://")):
        raise click.BadParameter("give a whole address, such as http://127.0.0.1:8080/v1.")
    return value


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


shared_options = _together(
    click.option("--agent", metavar="NAME", help="The agent, by id or name."),
    click.option("--model", metavar="PROVIDER/MODEL", help="Such as anthropic/claude-opus-4-8 or ollama/qwen3."),
    click.option("--api-base", metavar="URL", callback=_address, help="The address of the model's server."),
    click.option("--backend", metavar="auto|litellm|direct", help="How the model is reached."),
    click.option("--approval-policy", type=click.Choice(get_args(PolicyName)), help="What runs without asking."),
    click.option(
        "--max-cost", metavar="USD", callback=_dollars, help="One cap for the conversation and all its agents."
    ),
    click.option(
        "--max-iterations", type=click.IntRange(min=1), metavar="N", help="Model calls in one turn of the lead."
    ),
    click.option("--reasoning", type=click.Choice(get_args(Reasoning)), help="How hard the model thinks."),
    click.option("--check", metavar="CMD", help="The command that must pass before a merge lands."),
    click.option("--worktree", is_flag=True, default=None, help="Work in a private copy of the project."),
    click.option("--plan", is_flag=True, default=None, help="Start in plan mode: read, change nothing, and plan."),
    click.option("--conversation", metavar="ID", help="Continue this conversation, or start it."),
    click.option("-c", "--continue", "latest", is_flag=True, help="Continue the latest conversation in this folder."),
)
chat_options = _together(
    shared_options,
    click.option("--resume", is_flag=True, help="Pick an earlier conversation."),
    click.option("--demo", is_flag=True, help="Take a scripted tour; it needs no key or network."),
)


def current_folder() -> Path:
    try:
        return Path.cwd().resolve()
    except OSError as error:
        raise BandstandError("The current folder no longer exists: cd to one that does.") from error


def chosen(home: Home, conversation: str | None, latest: bool, **flags: Any) -> tuple[Options, str | None]:
    """The options, and the id of the conversation to open."""
    if conversation is not None and (latest or not conversation):
        raise click.UsageError("Give --conversation an id, and do not combine it with --continue.")
    if latest:
        from bandstand.runtime.store.listing import latest_in

        if not (conversation := latest_in(home, current_folder())):
            raise BandstandError("There is no conversation to continue in this folder: start one without --continue.")
    return Options(**flags), conversation
