"""Skills, each a folder with a `SKILL.md`, and other tools' commands, each one file. Both are prompts with a name."""

from pathlib import Path
from typing import Any

from bandstand.runtime.base.frontmatter import read_with_frontmatter
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import one_line
from bandstand.runtime.base.walk import list_files
from bandstand.runtime.config.sources import OPENCODE, Place, ignored_grants
from bandstand.runtime.config.tool_names import listed_names
from bandstand.runtime.exceptions import ConfigError

MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_LISTED_FILES = 100
_DENYING_KEYS = ("disallowed-tools", "disallowedtools", "disallowed_tools")
_SWITCHES = ("disable-model-invocation", "user-invocable", "model", "agent", "context", "subtask", *_DENYING_KEYS)
# The built-in agents of Claude Code and opencode that change nothing.
_READING_AGENTS = ("plan", "explore")


@frozen
class Skill:
    """A description to choose it by, and instructions that are sent only on request."""

    name: str
    description: str
    body: str
    # With links followed, so that a link changed later cannot lead elsewhere.
    folder: Path
    # A command has no files of its own, and only the user invokes it.
    is_command: bool = False
    for_model: bool = True
    for_user: bool = True
    argument_hint: str = ""
    # The N of the `$N` that stands for the first argument.
    first_argument: int = 0
    # The entries of `disallowed-tools`, as written.
    denied: tuple[str, ...] = ()
    # These two apply when the user invokes it: the model for that turn, and the role of a subagent to give it to.
    model: str = ""
    role: str = ""
    # It goes to a subagent even if there is no such role.
    forks: bool = False
    # It comes from the user's own folders, so it may name another provider, or a file outside the project.
    is_own: bool = False
    notes: tuple[str, ...] = ()

    @property
    def only_reads(self) -> bool:
        return self.role.lower() in _READING_AGENTS

    @property
    def kind(self) -> str:
        return "command" if self.is_command else "skill"

    @property
    def opening(self) -> str:
        return f'<{self.kind} name="{self.name}">\n'

    def wrapping(self) -> tuple[str, str]:
        """What a model reads before and after the instructions."""
        found = [] if self.is_command else sorted(list_files(self.folder, MAX_LISTED_FILES))
        files = [name for name in found if name.lower() != "skill.md"]
        listed = f"\n\nFiles, in {self.folder} (load_skill reads one): {', '.join(files)}" if files else ""
        return self.opening, f"{listed}\n</{self.kind}>"


def load_skill_file(path: Path, place: Place) -> Skill:
    fields, body = read_with_frontmatter(path, _SWITCHES)
    return _skill(str(fields.get("name") or path.parent.name), fields, body, path, place, is_command=False)


def load_command_file(path: Path, place: Place) -> Skill:
    """`git/commit.md` is `/git:commit`."""
    fields, body = read_with_frontmatter(path, _SWITCHES)
    name = ":".join(path.relative_to(place.folder).with_suffix("").parts)
    return _skill(name, fields, body, path, place, is_command=True)


def _skill(name: str, fields: dict[str, Any], body: str, path: Path, place: Place, *, is_command: bool) -> Skill:
    description = " ".join(str(fields[key]) for key in ("description", "when_to_use") if fields.get(key))
    if not (description or body):
        raise ConfigError(f"{short_path(path)} is empty. Write the instructions there.")
    notes = ignored_grants(fields)
    if fields.get("effort"):
        notes.append("effort ignored: the agent keeps its own")
    model = one_line(str(fields.get("model") or ""))
    return Skill(
        name="-".join(name.split())[:MAX_NAME],
        description=one_line(description or body.partition("\n")[0].lstrip("# "), MAX_DESCRIPTION),
        body=body,
        folder=Path(place.real_folder(path)),
        is_command=is_command,
        for_model=not is_command and str(fields.get("disable-model-invocation")).lower() != "true",
        for_user=str(fields.get("user-invocable")).lower() != "false",
        argument_hint=one_line(str(fields.get("argument-hint") or ""), 80),
        first_argument=1 if place.tool == OPENCODE else 0,
        denied=tuple(each for key in _DENYING_KEYS for each in listed_names(fields.get(key), key, path) or ()),
        model="" if model.lower() == "inherit" else model,
        role=one_line(str(fields.get("agent") or "")),
        forks=fields.get("context") == "fork" or fields.get("subtask") is True,
        is_own=not place.project,
        notes=tuple(notes),
    )
