"""A persona: reusable instructions for how an agent works and speaks."""

import re
from dataclasses import replace
from pathlib import Path

from bandstand.runtime.base.files import read_json_object
from bandstand.runtime.base.frontmatter import read_with_frontmatter
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import short_path
from bandstand.runtime.config.tool_names import JAZZ_CATEGORIES, listed_names
from bandstand.runtime.exceptions import ConfigError

BUILT_IN_PERSONAS = Path(__file__).with_name("built_in")
_PLACEHOLDER = re.compile(r"\{(agentName|agentDescription|environment)\}")


@frozen
class Persona:
    """A parsed `persona.md`: the opening of the system prompt, and the built-in tools that it permits."""

    name: str
    description: str
    prompt: str
    # Names, patterns or groups that narrow the built-in bundle; None for all of it.
    tools: tuple[str, ...] | None = None
    # Those that an agent never has with this persona, whatever its file adds.
    denied: tuple[str, ...] = ()

    def worn_by(self, name: str, description: str) -> "Persona":
        """With Jazz's placeholders filled in. The system prompt describes the environment in a part of its own."""
        values = {"agentName": name, "agentDescription": description, "environment": ""}
        return replace(self, prompt=_PLACEHOLDER.sub(lambda found: values[found[1]], self.prompt))


def load_json_persona(path: Path) -> Persona:
    """Jazz also keeps personas as `<id>.json`."""
    fields = read_json_object(path)
    if not isinstance(prompt := fields.get("systemPrompt"), str) or not prompt.strip():
        raise ConfigError(f"{short_path(path)} has no instructions: write them as `systemPrompt`.")
    manner = [f"{key.title()}: {fields[key]}" for key in ("tone", "style") if fields.get(key)]
    name = "-".join(str(fields.get("name") or path.stem).split())[:64]
    return Persona(name, str(fields.get("description") or ""), "\n".join([prompt.strip(), *manner]))


def load_persona(path: Path) -> Persona:
    fields, body = read_with_frontmatter(path, ["tools"])
    tools, denied = fields.get("tools"), None
    if isinstance(tools, dict):  # This is Jazz's form.
        if stray := [key for key in tools if key not in ("deny", "categories")]:
            raise ConfigError(f"{short_path(path)}: `tools` takes `deny` and `categories`, not `{stray[0]}`.")
        denied = listed_names(tools.get("deny"), "deny", path)
        categories = listed_names(tools.get("categories"), "categories", path)
        tools = None if categories is None else [name for each in categories for name in _in_category(each)]
    permitted = listed_names(tools, "tools", path)
    if not body:
        raise ConfigError(f"{short_path(path)} has no instructions: write them below the frontmatter.")
    return Persona(path.parent.name, str(fields.get("description") or ""), body, permitted, denied or ())


def _in_category(category: str) -> tuple[str, ...]:
    return JAZZ_CATEGORIES.get(category, (category,))
