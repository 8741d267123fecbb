"""Slash commands. Each names an async function of this package, which is imported when it is first used."""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from bandstand.runtime.base.text import suggestion

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp


@dataclass(frozen=True)
class Command:
    name: str
    function: str
    description: str
    # In <> if required, in [] if not.
    arguments: str = ""
    aliases: tuple[str, ...] = ()
    # What completion offers for the argument.
    values: tuple[str, ...] = ()


REASONING_LEVELS = ("low", "medium", "high", "disable", "default")

COMMANDS = (
    Command("help", "help:show_help", "Show the keys and commands"),
    Command("new", "conversations:new", "Start a new conversation", aliases=("start", "clear")),
    Command("resume", "conversations:resume", "Open an earlier conversation", "[search]"),
    Command("rename", "conversations:rename", "Name this conversation", "[title]"),
    Command("fork", "conversations:fork", "Go on in a copy, and keep the original"),
    Command("retry", "conversations:retry", "Go on after a failure, a limit or an interrupt"),
    Command("undo", "changes:undo", "Go back to before a turn: files, conversation or both"),
    Command("redo", "changes:redo", "Reverse the last /undo"),
    Command("diff", "changes:diff", "Show all that the agents changed"),
    Command(
        "export", "conversations:export", "Write the conversation as Markdown, or to a .json file as ATIF", "[file]"
    ),
    Command("copy", "conversations:copy", "Copy the last reply, or its last code block", "[code]", values=("code",)),
    Command("model", "models:model", "Choose the model", "[provider/model]"),
    Command("reasoning", "models:reasoning", "Set how hard the model thinks", "[level]", values=REASONING_LEVELS),
    Command("login", "models:login", "Add or change a provider's key", "[provider]"),
    Command("setup", "models:setup", "Find a local server, add a key, or take the tour"),
    Command("agent", "agents:agent", "Switch to another agent, or edit one", "[name]"),
    Command("create", "agents:create", "Create an agent"),
    Command("persona", "agents:persona", "Switch persona", "[name]"),
    Command("skills", "agents:skills", "Browse the skills"),
    Command("compact", "context:compact", "Summarise older turns to free the window", "[what to keep]"),
    Command("context", "context:context", "Show what fills the window"),
    Command("cost", "spending:cost", "Show the spend by agent and model"),
    Command("budget", "spending:budget", "Set the spending cap, or lift it with off", "[dollars]"),
    Command("approvals", "approvals:approvals", "Choose the policy; list and revoke rules"),
    Command("stop", "team:stop_all", "Stop all subagents, after asking"),
    Command("board", "team:board", "Read the subagents' blackboard"),
    Command("notes", "notes:notes", "Read the shared notes, or add one", "[text]"),
    Command("mcp", "mcp:mcp", "Show, restart or disable MCP servers"),
    Command("jobs", "team:jobs", "List and stop background commands"),
    Command("theme", "help:theme", "Choose the colours", "[name]"),
    Command("quit", "conversations:leave", "Leave; the conversation is saved", aliases=("exit",)),
)


def find_command(name: str) -> Command | None:
    return next((command for command in COMMANDS if name.lower() in (command.name, *command.aliases)), None)


def run_command(app: "ChatApp", function: str, argument: str) -> None:
    module, _, name = function.partition(":")
    app.spawn(getattr(import_module(f"{__name__}.{module}"), name)(app, argument))


def run_typed(app: "ChatApp", text: str) -> None:
    """Act on what the user entered: a command, a shell line, a word to a subagent, or a message."""
    chat, status = app.chat, app.view.status
    first, *rest = text.split(maxsplit=1)
    argument = rest[0].strip() if rest else ""
    child = next((each for each in app.view.subagents() if f"@{each.name}" == first), None)
    if text.startswith("!") and text[1:].strip():
        chat.view_agent(app.view.lead)
        chat.transcript.go_to(None)
        if re.fullmatch(r"!\s*cd\b[^;&|]*", text):
            app.notify("Each ! command has a shell of its own, so cd does not last. Ask the agent to change folder.")
        app.do(lambda conversation: conversation.run_command(text[1:].strip()), unsent=text)
    elif child and argument:
        chat.send(argument, child)
        app.notify(f"Sent to {child.name}.")
    elif text.startswith("/") and (command := find_command(first[1:])):
        run_command(app, command.function, argument)
    elif re.match(r"/[\w-]+(\s|$)", text) and status and first[1:] not in (known := _others(status)):
        hint = suggestion(first, (f"/{name}" for name in (*known, *(each.name for each in COMMANDS))))
        app.notify(f"There is no command {first}.{hint} To send it as text, put a space first.", severity="error")
        chat.composer.set_draft(text)
    elif status and not status.get("model"):
        chat.composer.set_draft(text)
        run_command(app, "models:setup", "")
    else:
        chat.send(text)


def _others(status: dict[str, dict[str, str]]) -> list[str]:
    return [*status.get("skills", {}), *status.get("prompts", {})]
