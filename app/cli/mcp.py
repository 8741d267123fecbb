"""`bandstand mcp …`."""

import asyncio
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bandstand.app.browser import open_in_browser
from bandstand.app.cli.options import current_folder
from bandstand.app.cli.tables import echo_table, warn
from bandstand.runtime.base.decoding import to_text
from bandstand.runtime.base.files import read_json_object
from bandstand.runtime.base.home import Home, short_path, workspace_of
from bandstand.runtime.base.text import printable, revealed, suggestion
from bandstand.runtime.exceptions import BandstandError, ConfigError
from bandstand.runtime.features.mcp import config
from bandstand.runtime.features.mcp.consent import ConfiguredServer, Consent
from bandstand.runtime.features.mcp.launch import launch_facts
from bandstand.runtime.features.mcp.spec import ServerSpec, is_address
from bandstand.runtime.features.mcp.tokens import TokenFile

if TYPE_CHECKING:
    from bandstand.runtime.features.mcp.oauth import SignIn


class Place:
    """The servers that apply in the current folder."""

    def __init__(self) -> None:
        self.home = Home.find()
        self.workspace = workspace_of(current_folder())
        self.files = config.read_server_files(self.home, self.workspace)
        self.consent = Consent(self.home, self.workspace)

    def file_at(self, path: Path) -> config.ServerFile:
        file = next(each for each in self.files if not each.tool and each.path.resolve() == path.resolve())
        if file.unreadable:
            raise ConfigError(file.problems[0])
        return file

    def write(self, file: config.ServerFile, name: str, entry: dict[str, Any] | None) -> None:
        """Set a server's entry, or with None remove it. A project's file stays trusted only if it was before."""
        trusted = self.consent.trusts(file)
        config.write_server(file.path, name, entry, private=not file.of_project)
        if file.of_project and trusted:
            self.consent.decide(config.ServerFile.read(file.path, self.workspace), True)

    def entry(self, name: str) -> ConfiguredServer:
        entries = self.consent.entries(self.files)
        if name not in entries:
            raise BandstandError(f'There is no MCP server "{name}".{suggestion(name, entries)}')
        return entries[name]

    def state(self, entry: ConfiguredServer) -> str:
        with suppress(ConfigError):  # `doctor` tells of it.
            if not entry.held and entry.spec.expanded(self.workspace).url in TokenFile(self.home).sign_ins():
                return "signed in"
        return entry.held or "enabled"

    def obstacle(self, spec: ServerSpec) -> str:
        """What would keep a server from starting, as far as can be told without starting it."""
        try:
            expanded = spec.expanded(self.workspace)
            if spec.command:
                launch_facts(expanded, self.workspace)
        except ConfigError as error:
            return str(error)
        return ""


def _names_in(file: config.ServerFile) -> list[str]:
    """The names of the file's servers, including those whose entries are faulty."""
    return [] if file.unreadable else list(read_json_object(file.path).get("mcpServers") or {})


def _pairs(given: tuple[str, ...], separator: str, flag: str) -> dict[str, str]:
    if not all(re.match(rf"[\w.-]+{separator}", each) for each in given):
        raise click.UsageError(f"Write {flag} as NAME{separator}VALUE.")
    return {name: value.strip() for name, _, value in (each.partition(separator) for each in given)}


@click.group()
def mcp() -> None:
    """MCP servers, which give agents more tools. In the chat, /mcp shows how they are doing."""


@mcp.command()
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARGS]...")
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="A variable for the program.")
@click.option("--header", "-H", multiple=True, metavar="NAME:VALUE", help="A header for the address.")
@click.option("--project", is_flag=True, help="Write to the project's .agents/mcp.json, not to your settings.")
def add(name: str, target: tuple[str, ...], env: tuple[str, ...], header: tuple[str, ...], project: bool) -> None:
    """Add a server. Write a key as '${VARIABLE}', in single quotes, to keep it out of the file.

    \b
    bandstand mcp add time -- uvx mcp-server-time
    bandstand mcp add docs https://example.com/mcp -H 'Authorization: Bearer ${DOCS_TOKEN}'
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}", name):
        raise click.UsageError("Give the server a name of up to 32 letters, digits, - and _.")
    remote = "://" in target[0]
    if remote and (env or len(target) > 1 or not ("${" in target[0] or is_address(target[0]))):
        raise click.UsageError("Give one http or https address, with no --env and no arguments.")
    if not remote and (header or not target[0]):
        raise click.UsageError("Give a program to run, or an address. --header goes only with an address.")
    entry: dict[str, Any] = {"url" if remote else "command": target[0]}
    extras = {"args": list(target[1:]), "env": _pairs(env, "=", "--env"), "headers": _pairs(header, ":", "--header")}
    entry |= {key: value for key, value in extras.items() if value}
    place = Place()
    file = place.file_at(config.project_file(place.workspace) if project else config.user_file(place.home))
    if name in _names_in(file):
        raise BandstandError(f'{short_path(file.path)} has a server "{name}": remove it first, or use another name.')
    place.write(file, name, entry)
    click.echo(f"Added {name} to {printable(short_path(file.path))}.")
    if obstacle := place.obstacle(ServerSpec.model_validate(entry)):
        warn(obstacle)


@mcp.command("list")
def list_servers() -> None:
    """List the servers that apply in this folder. It starts none of them."""
    place = Place()
    rows = [
        (name, place.state(entry), short_path(entry.path, place.workspace), entry.spec.target)
        for name, entry in place.consent.entries(place.files).items()
    ]
    if rows:
        echo_table([("NAME", "STATE", "FILE", "COMMAND OR ADDRESS"), *rows])
    else:
        click.echo("There are no MCP servers. Add one: bandstand mcp add NAME -- COMMAND")
    for file in place.files:
        for name, problem in file.skipped.items():
            warn(f"Skipped {name}: {problem}" if file.tool and name else problem)


@mcp.command()
@click.argument("name")
@click.option("--project/--user", default=None, help="Which file to change, if both have the name.")
def remove(name: str, project: bool | None) -> None:
    """Remove a server."""
    place = Place()
    files = [file for file in place.files if project in (None, file.of_project) and not file.tool]
    if not (holding := [file for file in files if name in _names_in(file)]):
        if other := next((file for file in place.files if file.tool and name in file.servers), None):
            raise BandstandError(
                f"{name} is in {short_path(other.path, place.workspace)}, which is {other.tool}'s and is never "
                f"written: remove it there, or use /mcp disable {name}."
            )
        unread = "".join(f" {file.problems[0]}" for file in files if file.unreadable)
        known = [each for file in files for each in file.servers]
        raise BandstandError(f'There is no MCP server "{name}".{suggestion(name, known)}{unread}')
    if len({file.of_project for file in holding}) > 1:
        raise click.UsageError(f'Both you and the project have a server "{name}": add --user or --project.')
    place.write(holding[-1], name, None)
    if name in place.consent.disabled():
        place.consent.disable(name, False)
    click.echo(printable(f"Removed {name} from {short_path(holding[-1].path)}."))


@mcp.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--revoke", is_flag=True, help="Take the trust back.")
def trust(file: Path | None, yes: bool, revoke: bool) -> None:
    """Show what the project's files and other tools' would run, and allow each until it changes.

    FILE chooses one of them, such as .mcp.json.
    """
    place = Place()
    files = [each for each in reversed(place.files) if not file or each.path.resolve() == file.resolve()]
    if not (chosen := [each for each in files if each.needs_trust]):
        unread = "".join(f" {problem}" for each in files for problem in each.problems)
        where = f"{file} has no servers" if file else "This project has no servers of its own, nor has another tool any"
        raise BandstandError(f"{where} that could be trusted.{unread}")
    for each in chosen:
        shown = printable(short_path(each.path, place.workspace))
        if not revoke:
            click.echo(f"In {shown}:\n{revealed(each.in_full())}")
            if not yes and not sys.stdin.isatty():
                raise click.UsageError("Add --yes to trust these without being asked.")
        question = "These run with all your rights, outside the sandbox. Allow them?"
        trusted = not revoke and (yes or click.confirm(question))
        place.consent.decide(each, trusted)
        click.echo("Trusted, until the file changes." if trusted else f"The servers in {shown} will not start.")


@mcp.command()
@click.argument("name")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def login(name: str, no_browser: bool) -> None:
    """Sign in to a remote server, in a browser on this machine or another."""
    place = Place()
    entry = place.entry(name)
    if not place.consent.trusts(next(file for file in place.files if file.path == entry.path)):
        path = short_path(entry.path, place.workspace)
        raise BandstandError(f"{name} comes from {path}, which is not trusted: review it with `bandstand mcp trust`.")
    spec = entry.spec.expanded(place.workspace)
    from bandstand.runtime.features.mcp.oauth import SignIn

    async def sign_in() -> None:
        attempt = SignIn(spec, TokenFile(place.home))
        address = await attempt.start()
        opened = not no_browser and open_in_browser(address)
        click.echo(f"{'If no browser opens, open' if opened else 'Open'} this address to sign in:\n")
        click.echo(printable(address))
        click.echo("\nA browser on another machine ends on a page that cannot load. Paste that page's address here.")
        _take_pastes(attempt)
        await attempt.finish()

    asyncio.run(sign_in())
    click.echo(printable(f"Signed in to {name}."))


def _take_pastes(attempt: "SignIn") -> None:
    """Give it each line of standard input, while it goes on waiting for the browser."""
    loop = asyncio.get_running_loop()
    unfinished = b""

    def read() -> None:
        nonlocal unfinished
        if not (data := os.read(sys.stdin.fileno(), 65_536)):
            loop.remove_reader(sys.stdin)
        *lines, unfinished = (unfinished + (data or b"\n")).split(b"\n")
        for line in filter(bytes.strip, lines):
            try:
                attempt.paste(to_text(line, "replace"))
            except BandstandError as error:
                warn(str(error))

    with suppress(OSError, ValueError):  # Standard input is closed, or is a file such as /dev/null.
        loop.add_reader(sys.stdin, read)


@mcp.command()
@click.argument("name")
def logout(name: str) -> None:
    """Forget a server's tokens, and have them revoked."""
    place = Place()
    spec = place.entry(name).spec.expanded(place.workspace)
    from bandstand.runtime.features.mcp.oauth import sign_out

    click.echo(asyncio.run(sign_out(spec, TokenFile(place.home))))
