"""A lone word on the command line that was probably meant as a command. Sending it as a prompt would cost money."""

from bandstand.app.cli_names import COMMANDS

# Words that are commands in other tools or belong after one of ours, and what does the same here.
_HABITS = {
    **{word: f"--{word}" for word in ("resume", "continue", "help", "version", "demo", "plan", "worktree")},
    **{word: f"workflow {word}" for word in ("schedule", "unschedule", "history")},
    **{word: f"/{word}" for word in ("login", "init", "model", "setup")},
    **dict.fromkeys(("status", "list", "ls", "sessions"), "ps"),
    **dict.fromkeys(("cost", "usage", "stats"), "spend"),
    "exec": "run",
    "kill": "stop",
    "detach": "run --detach",
    "config": "doctor",
}


def meant(word: str) -> str:
    """The command line that was probably meant, after `bandstand`, or nothing."""
    if word in COMMANDS or not word.isalpha():
        return ""
    from difflib import get_close_matches

    matches = get_close_matches(word.lower(), [*COMMANDS, *_HABITS], n=1, cutoff=0.75)
    return _HABITS.get(matches[0], matches[0]) if matches else ""
