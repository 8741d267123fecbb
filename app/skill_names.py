"""What the user types to invoke a skill, or a command from another tool's folder."""

from bandstand.app.command_list import find_command
from bandstand.runtime.api.state import OWN_PREFIX

# These built-in commands are only prompts, so a skill or a command of the same name replaces them.
REPLACEABLE = ("init", "review")


def typed_as(name: str) -> str:
    """Every other built-in command keeps its name, so that no file can take over one such as /approvals."""
    return f"/{OWN_PREFIX}{name}" if find_command(name) and name not in REPLACEABLE else f"/{name}"
