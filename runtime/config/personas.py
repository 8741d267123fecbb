"""A persona: reusable instructions for how an agent works and speaks."""

from dataclasses import dataclass
from pathlib import Path

from bandstand.runtime.base.frontmatter import read_with_frontmatter
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import ConfigError

BUILT_IN_PERSONAS = Path(__file__).with_name("built_in")


@dataclass(frozen=True)
class Persona:
    """A parsed `persona.md`: the opening of the system prompt, and the built-in tools that it permits."""

    name: str
    description: str
    prompt: str
    # Names, patterns or groups that narrow the built-in bundle; None for all of it.
    tools: tuple[str, ...] | None = None


def load_persona(path: Path) -> Persona:
    fields, body = read_with_frontmatter(path)
    tools = fields.get("tools")
    tools = tools.replace(",", " ").split() if isinstance(tools, str) else tools
    if tools is not None and not isinstance(tools, list):
        raise ConfigError(f"{short_path(path)}: `tools` must be a list of names, such as [read_file, grep].")
    if not body:
        raise ConfigError(f"{short_path(path)} has no instructions: write them below the frontmatter.")
    narrowed = None if tools is None else tuple(map(str, tools))
    return Persona(name=path.parent.name, description=str(fields.get("description") or ""), prompt=body, tools=narrowed)
