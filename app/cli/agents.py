"""`bandstand agent …`."""

import json
import sys
from typing import Any

import click

from bandstand.app.cli.chat import need_terminal, open_chat
from bandstand.app.cli.options import chat_options, current_folder
from bandstand.app.cli.tables import echo_table, warn
from bandstand.runtime.base.home import Home, short_path, workspace_of
from bandstand.runtime.config.agent_file import AgentFile, agent_path, id_from_name, save_agent, with_model
from bandstand.runtime.config.library import Library
from bandstand.runtime.engine.feature_list import TOOLBOX
from bandstand.runtime.exceptions import BandstandError


def _library() -> Library:
    return Library(Home.find(), workspace_of(current_folder()))


def _field_options(function: Any) -> Any:
    for option in (
        click.option("--max-cost", type=click.FloatRange(min=0), metavar="USD", help="Its cap for a conversation."),
        click.option(
            "--max-context-tokens", type=click.IntRange(min=1), metavar="N", help="The most context it carries."
        ),
        click.option("--skills", metavar="NAMES", help="The only skills it sees, with commas between."),
        click.option("--denied-tools", metavar="NAMES", help="Tools that it never has, with commas between."),
        click.option("--tools", metavar="NAMES", help="Tools to add to the built-in ones, with commas between."),
        click.option("--model", metavar="PROVIDER/MODEL"),
        click.option("--persona"),
        click.option("--description"),
        click.option("--name"),
    ):
        function = option(function)
    return function


@click.group()
def agent() -> None:
    """Agents, by id or name. `create` and `edit` open a form, unless flags are given."""


@agent.command()
@click.option("--id", "agent_id", help="Made from the name by default.")
@_field_options
def create(agent_id: str | None, **fields: Any) -> None:
    """Create an agent."""
    library = _library()
    if agent_id is None and all(value is None for value in fields.values()):
        _form(library, None)
        return
    if not (agent_id := agent_id or id_from_name(fields["name"] or "")):
        raise click.UsageError("Give the agent a --name or an --id.")
    if agent_id in library.agent_paths or agent_path(library.home, agent_id).exists():
        raise BandstandError(f'The agent "{agent_id}" exists: use `bandstand agent edit {agent_id}`, or another --id.')
    _save(library, {"id": agent_id, "config": {"persona": "coder", "tools": ["mcp_*"]}}, fields)


@agent.command()
@click.argument("key", metavar="AGENT")
@_field_options
def edit(key: str, **fields: Any) -> None:
    """Change an agent. An open chat takes the change up on its next turn."""
    library = _library()
    if all(value is None for value in fields.values()):
        _form(library, library.agent(key))
    else:
        _save(library, library.agent(key).model_dump(by_alias=True, exclude_unset=True), fields)


def _save(library: Library, data: dict[str, Any], fields: dict[str, Any]) -> None:
    given = {key: value for key, value in fields.items() if value is not None}
    config = data.setdefault("config", {})
    data |= {key: given[key] for key in ("name", "description") if key in given}
    for flag, key in {"tools": "tools", "denied_tools": "deniedTools", "skills": "skills"}.items():
        if flag in given:
            config[key] = given[flag].replace(",", " ").split()
    if "persona" in given:
        config["persona"] = library.persona(given["persona"]).name
    if "max_cost" in given:
        config["maxCostUSD"] = given["max_cost"]
    if "model" in given:
        config["llm"] = with_model(config.get("llm", {}), given["model"])
    if "max_context_tokens" in given:
        config.setdefault("llm", {})["maxContextTokens"] = given["max_context_tokens"]
    path = library.agent_paths.get(data["id"]) or agent_path(library.home, data["id"])
    _report_saved(save_agent(path, data))


def _report_saved(saved: AgentFile) -> None:
    _warn_about(saved)
    click.echo(f"Saved {saved.id}. Chat with it: bandstand agent chat {saved.id}")


def _warn_about(found: AgentFile) -> None:
    for warning in (*found.unknown_keys(), *TOOLBOX.unknown_tool_names(found)):
        warn(warning)


def _form(library: Library, existing: AgentFile | None) -> None:
    need_terminal("In a script, give flags such as --name and --model.")
    from bandstand.app.screens.agent_form import FormApp
    from bandstand.runtime.api.client import Target
    from bandstand.runtime.host.local import LocalClient

    client = LocalClient(Target(library.home, current_folder()))
    app = FormApp(client, library.home, existing.id if existing else "")
    app.run()
    if app.failure:
        raise app.failure
    if app.saved:
        library.reload()
        _report_saved(library.agent(app.saved.id))


@agent.command("list")
def list_agents() -> None:
    """List the agents."""
    library = _library()
    rows = [
        (each.id, each.title, each.config.persona, each.config.llm.route or "default", each.description)
        for each in library.agents.values()
    ]
    echo_table([("ID", "NAME", "PERSONA", "MODEL", "DESCRIPTION"), *rows])
    for path, problem in library.problems.items():
        if path.parent.name == "agents":
            warn(problem)


@agent.command()
@click.argument("key", metavar="AGENT")
def show(key: str) -> None:
    """Print an agent's file."""
    found = _library().agent(key)
    click.echo(json.dumps(found.model_dump(by_alias=True, exclude_unset=True), indent=2))
    _warn_about(found)


@agent.command()
@click.argument("key", metavar="AGENT")
@click.option("--yes", is_flag=True, help="Do not ask.")
def delete(key: str, yes: bool) -> None:
    """Delete an agent's file. Its memory and conversations stay."""
    library = _library()
    broken = agent_path(library.home, key)
    path = broken if broken in library.problems else library.agent_paths.get(library.agent(key).id)
    if not path and library.agent(key).id != "default":
        raise BandstandError(f"{key} is an agent of Jazz, whose files Bandstand only reads. Delete it there.")
    if not path:
        raise BandstandError("The built-in agent cannot be deleted.")
    if not yes and not sys.stdin.isatty():
        raise click.UsageError("Add --yes to delete without being asked.")
    if yes or click.confirm(f"Delete {short_path(path)}?"):
        path.unlink()
        click.echo(f"Deleted {short_path(path)}.")


@agent.command("chat")
@click.argument("key", metavar="AGENT")
@click.argument("prompt", nargs=-1)
@chat_options
def chat_with(key: str, prompt: tuple[str, ...], **flags: Any) -> None:
    """Open the chat with an agent."""
    flags["agent"] = _library().agent(key).id
    open_chat(" ".join(prompt), **flags)
