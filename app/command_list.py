"""Slash commands. Each names an async function in `commands/`, which is imported when it is first used."""

from bandstand.runtime.base.frozen import frozen


@frozen
class SlashCommand:
    """A row of /help, completion and the palette. `function` is `module:name` in `commands/`."""

    name: str
    function: str
    description: str
    # How help shows the arguments: <name> if required, [name] if optional.
    arguments: str = ""
    aliases: tuple[str, ...] = ()
    # What completion offers for the argument.
    values: tuple[str, ...] = ()


REASONING_LEVELS = ("low", "medium", "high", "disable", "default")

COMMANDS = (
    SlashCommand("help", "help:show_help", "Show the keys and commands"),
    SlashCommand("new", "conversations:new", "Start a new conversation", aliases=("start", "clear")),
    SlashCommand("resume", "conversations:resume", "Open an earlier conversation", "[search]"),
    SlashCommand("rename", "conversations:rename", "Name this conversation", "[title]"),
    SlashCommand("fork", "conversations:fork", "Go on in a copy, and keep the original"),
    SlashCommand("retry", "conversations:retry", "Go on after a failure, a limit or an interrupt"),
    SlashCommand(
        "plan", "plans:plan", "Have a plan made, with nothing changed", "[task]", values=("off", "show", "clear")
    ),
    SlashCommand("goal", "goals:goal", "Work until a check passes", "[text]", values=("pause", "resume", "clear")),
    SlashCommand("workflows", "workflows:workflows", "Run a saved job, in a new conversation", "[name]"),
    SlashCommand("undo", "changes:undo", "Go back to before a turn: files, conversation or both"),
    SlashCommand("redo", "changes:redo", "Reverse the last /undo"),
    SlashCommand("diff", "review:diff", "Review the agents' changes: keep, drop, comment, merge", "[agent]"),
    SlashCommand("check", "review:check", "Show or set what must pass before a merge; off removes it", "[command]"),
    SlashCommand("review", "briefs:review", "Have a subagent review the changes", "[what]"),
    SlashCommand("init", "briefs:init", "Write an AGENTS.md for this project", "[wishes]"),
    SlashCommand(
        "export", "conversations:export", "Write the conversation as Markdown, or to a .json file as ATIF", "[file]"
    ),
    SlashCommand(
        "copy", "conversations:copy", "Copy the last reply, or its last code block", "[code]", values=("code",)
    ),
    SlashCommand("model", "models:model", "Choose the model", "[provider/model]"),
    SlashCommand("reasoning", "models:reasoning", "Set how hard the model thinks", "[level]", values=REASONING_LEVELS),
    SlashCommand("login", "models:login", "Add or change a provider's key", "[provider]"),
    SlashCommand("setup", "models:setup", "Find a local server, add a key, or take the tour"),
    SlashCommand("agent", "agents:agent", "Switch to another agent, or edit one", "[name]"),
    SlashCommand("create", "agents:create", "Create an agent"),
    SlashCommand("persona", "agents:persona", "Switch persona", "[name]"),
    SlashCommand("skills", "agents:skills", "Browse the skills"),
    SlashCommand("compact", "context:compact", "Summarise older turns to free the window", "[what to keep]"),
    SlashCommand("context", "context:context", "Show what fills the window"),
    SlashCommand("cost", "spending:cost", "Show the spend by agent and model"),
    SlashCommand("budget", "spending:budget", "Set the spending cap, or lift it with off", "[dollars]"),
    SlashCommand("approvals", "approvals:approvals", "Choose the policy; list and revoke rules"),
    SlashCommand("stop", "team:stop_all", "Stop all subagents, after asking"),
    SlashCommand("team", "team:overview", "See the whole team as tiles"),
    SlashCommand("board", "team:board", "Read the subagents' blackboard"),
    SlashCommand("notes", "notes:notes", "Read the shared notes, or add one", "[text]"),
    SlashCommand("mcp", "mcp:mcp", "Show, restart, disable or sign in to MCP servers"),
    SlashCommand("jobs", "team:jobs", "List and stop background commands"),
    SlashCommand("theme", "help:theme", "Choose the colours", "[name]"),
    SlashCommand("detach", "leaving:detach", "Leave, and let the work go on in the background"),
    SlashCommand("quit", "conversations:leave", "Leave; the conversation is saved", aliases=("exit",)),
)


def find_command(name: str) -> SlashCommand | None:
    return next((command for command in COMMANDS if name.lower() in (command.name, *command.aliases)), None)
