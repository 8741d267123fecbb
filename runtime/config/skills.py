"""Skills in the Agent Skills format: a folder with a `SKILL.md`, loaded when a task calls for it."""

from dataclasses import dataclass
from pathlib import Path

from bandstand.runtime.base.frontmatter import read_with_frontmatter
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import one_line
from bandstand.runtime.base.walk import list_files
from bandstand.runtime.exceptions import ConfigError

MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_LISTED_FILES = 100


@dataclass(frozen=True)
class Skill:
    """A parsed `SKILL.md`: a description to choose it by, and instructions that are sent only on request."""

    name: str
    description: str
    body: str
    folder: Path

    def text(self) -> str:
        files = [name for name in sorted(list_files(self.folder, MAX_LISTED_FILES)) if name.lower() != "skill.md"]
        listed = f"\n\nFiles, in {self.folder} (load_skill reads one): {', '.join(files)}" if files else ""
        return f'<skill name="{self.name}">\n{self.body}{listed}\n</skill>'


def load_skill_file(path: Path) -> Skill:
    fields, body = read_with_frontmatter(path)
    fields = {key.lower(): value for key, value in fields.items()}
    if not (description := one_line(str(fields.get("description") or ""), MAX_DESCRIPTION)):
        raise ConfigError(f"{short_path(path)} has no `description:` between --- lines, so no agent could choose it.")
    name = "-".join(str(fields.get("name") or path.parent.name).split())[:MAX_NAME]
    return Skill(name, description, body, path.parent)
