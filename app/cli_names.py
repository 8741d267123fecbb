"""The commands of the command line."""

# Each command's module and summary. Help lists them without importing them.
COMMANDS = {
    "run": ("run", "Work unattended, and print the answer."),
    "ps": ("live", "List the live conversations."),
    "attach": ("live", "Open the screen on a live conversation."),
    "stop": ("live", "End a live conversation, saved and resumable."),
    "workflow": ("workflows", "List, run or schedule saved jobs, and show their history."),
    "agent": ("agents", "Create, edit, list, show, delete or chat with agents."),
    "mcp": ("mcp", "Add, list or remove MCP servers."),
    "notes": ("notes", "List, add or serve shared notes."),
    "spend": ("spend", "Show what was spent, by day, model and agent."),
    "clean": ("clean", "Show the disk in use, and free what no conversation needs."),
    "doctor": ("doctor", "Show what is set up, and what is wrong."),
    "completion": ("doctor", "Print the script for shell completion."),
}
