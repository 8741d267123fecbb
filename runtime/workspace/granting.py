"""The files of a project from which Bandstand, or another agent's tool, takes its roles, skills, servers and rules."""

from collections.abc import Sequence

# Each is a file or a folder, in lower case. A star stands for any one name.
GRANTING_PATHS = (
    *(".agents", ".claude", ".codex", ".opencode"),
    *(".mcp.json", ".vscode/mcp.json", "opencode.json", "opencode.jsonc", "workflows/*/workflow.md"),
)
GRANTING_STEPS = tuple(path.split("/") for path in GRANTING_PATHS)


def fits(name: str, step: str) -> bool:
    return step in ("*", name.lower())


def can_grant(parts: Sequence[str]) -> bool:
    """Whether a path is, or lies in, one of these, at any depth."""
    return any(
        all(map(fits, parts[start:], steps)) for steps in GRANTING_STEPS for start in range(len(parts) - len(steps) + 1)
    )
