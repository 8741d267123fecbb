"""`bandstand doctor` and `bandstand completion`."""

import asyncio
import os
import platform
import shutil
import sys
from collections.abc import Iterator, Sized
from dataclasses import replace
from importlib.metadata import version

import click
from click.shell_completion import get_completion_class

from bandstand.app.cli.mcp import Place
from bandstand.app.cli.options import current_folder
from bandstand.app.cli.tables import echo_table
from bandstand.runtime.api.options import Options
from bandstand.runtime.base.home import Home, short_path, workspace_of
from bandstand.runtime.base.text import count, short_number
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.extensions import load_extensions
from bandstand.runtime.config.library import Library
from bandstand.runtime.config.sources import Source
from bandstand.runtime.engine.feature_list import TOOLBOX
from bandstand.runtime.engine.survey import fate, label, survey
from bandstand.runtime.exceptions import BandstandError, NoModelError
from bandstand.runtime.llm.discovery import local_models
from bandstand.runtime.llm.providers import is_local, providers_with_keys
from bandstand.runtime.llm.remote import RemoteLLM
from bandstand.runtime.workspace.confining.bubblewrap import remedy, why_no_sandbox
from bandstand.themes.loader import Themes

# A level, a title and the details.
Finding = tuple[str, str, str]
OK, NOTE, PROBLEM = "ok", "note", "problem"


@click.command()
def doctor() -> None:
    """Show what is set up, and what is wrong. It makes no model call, and exits with 1 if there is a problem."""
    home = Home.find()
    findings = [(OK, "Bandstand", f"{version('bandstand')}, on Python {platform.python_version()}"), *_folders(home)]
    try:
        findings += _configuration(home)
    except BandstandError as error:
        findings.append((PROBLEM, "Settings", str(error)))
    findings += _programs()
    echo_table(findings)
    if steps := remedy():  # They are printed apart from the table, so that they can be pasted.
        click.echo(f"\n{steps}")
    sys.exit(any(level == PROBLEM for level, _, _ in findings))


def _folders(home: Home) -> Iterator[Finding]:
    for title, folder in (("Settings folder", home.settings), ("Data folder", home.data)):
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        if existing.is_dir() and os.access(existing, os.W_OK):
            yield OK, title, short_path(folder)
        else:
            yield PROBLEM, title, f"{short_path(folder)} cannot be written: set BANDSTAND_HOME"


def _configuration(home: Home) -> Iterator[Finding]:
    library = Library(home, workspace_of(current_folder()))
    themes = Themes(home)
    themes.load()
    skills = [each for each in library.skills.values() if not each.is_command]
    contents: dict[str, Sized] = {"agent": library.agents, "persona": library.personas, "skill": skills}
    yield OK, "Library", ", ".join(count(len(found), noun) for noun, found in contents.items())
    yield from _sources(library)
    yield from ((PROBLEM, "File", problem) for problem in (*library.problems.values(), *themes.problems))
    yield from ((NOTE, "Settings", warning) for warning in library.settings.unknown_keys())
    for agent in library.agents.values():
        yield from (
            (NOTE, f"Agent {agent.id}", each) for each in (*agent.unknown_keys(), *TOOLBOX.unknown_tool_names(agent))
        )
    if hooks := load_extensions(library.settings, home):
        yield OK, "Hooks", ", ".join(type(hook).__name__ for hook in hooks)
    yield OK, "Keys", ", ".join(providers_with_keys(home)) or "none"
    local = asyncio.run(local_models())
    yield OK, "Local models", ", ".join(local) or "none running"
    yield _model(library, local)
    yield from _mcp_servers()


def _sources(library: Library) -> Iterator[Finding]:
    """The files of one folder share a row if the same is to be said of them."""
    alike: dict[Source, list[Source]] = {}
    for source in survey(library, current_folder()):
        if source.path not in library.problems:
            folders = (each.folder for each in library.places.all() if source.path.is_relative_to(each.folder))
            alike.setdefault(replace(source, name="", path=next(folders, source.path)), []).append(source)
    for shared, sources in alike.items():
        level = NOTE if shared.skipped or shared.notes else OK
        if len(sources) == 1 or not sources[0].name:
            yield level, _capitalised(label(sources[0])), fate(sources[0], library.workspace)
        else:
            names = ", ".join(source.name for source in sources)
            yield level, count(len(sources), shared.kind), f"{fate(shared, library.workspace)}. They are: {names}"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _mcp_servers() -> Iterator[Finding]:
    """What would keep a server from starting. Its source and any note on it are among the other files'."""
    place = Place()
    yield from ((PROBLEM, "MCP", problem) for file in place.files if not file.tool for problem in file.problems)
    own = {file.path for file in place.files if not file.tool}
    for name, entry in place.consent.entries(place.files).items():
        title = f"MCP {name}"
        if not entry.held:
            obstacle = place.obstacle(entry.spec)
            yield (PROBLEM, title, obstacle) if obstacle else (OK, title, f"{entry.spec.target} (not started)")
        if entry.path in own:
            yield from ((NOTE, title, warning) for warning in entry.spec.unknown_keys())


def _model(library: Library, local: list[str]) -> Finding:
    try:
        llm = Choices(library, Options()).llm()
        if isinstance(llm, RemoteLLM):
            llm.require_key()
    except BandstandError as error:
        if local and isinstance(error, NoModelError):
            return PROBLEM, "Model", f"None is chosen: pick one in the chat, or give --model {local[0]}."
        return PROBLEM, "Model", str(error)
    if is_local(llm.api_base) and not asyncio.run(llm.served_models()):
        return PROBLEM, "Model", f"{llm.model}: {llm.api_base} lists no models. Start the server, or correct apiBase."
    if not llm.info.price:
        return NOTE, "Model", f'{llm.model} has no known price, so no cap can hold: set one under "models".'
    return OK, "Model", llm.model + (f", with a window of {short_number(llm.info.window)}" if llm.info.window else "")


def _programs() -> Iterator[Finding]:
    if missing := why_no_sandbox():
        yield NOTE, "Sandbox", f"{missing}, so commands ask under the workspace policy"
    else:
        yield OK, "Sandbox", "bubblewrap works"
    for name, without in (("git", "/undo cannot restore files"), ("rg", "grep is slower")):
        if found := shutil.which(name):
            yield OK, name, found
        else:
            yield NOTE, name, f"not installed, so {without}"


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for shell completion. In your shell's start-up file: eval "$(bandstand completion bash)" """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(ctx.find_root().command, {}, "bandstand", "_BANDSTAND_COMPLETE").source())
