"""The user's settings, agents, personas and skills. A file that breaks keeps its last good version."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.config.agent_file import DEFAULT_AGENT, AgentFile, agent_path, load_agent
from bandstand.runtime.config.personas import BUILT_IN_PERSONAS, Persona, load_persona
from bandstand.runtime.config.settings import Settings, load_settings
from bandstand.runtime.config.skills import Skill, load_skill_file
from bandstand.runtime.exceptions import ConfigError

T = TypeVar("T")


class Library:
    """Holds what the user's files define, and on `reload` reads again those that changed."""

    settings: Settings
    agents: dict[str, AgentFile]
    personas: dict[str, Persona]
    skills: dict[str, Skill]

    def __init__(self, home: Home, workspace: Path) -> None:
        self.home = home
        # The first folder to offer a name wins.
        self.skill_folders = [workspace / ".agents/skills", home.settings / "skills", Path.home() / ".agents/skills"]
        # What is wrong with each file that did not load, and why each skipped skill was skipped.
        self.problems: dict[Path, str] = {}
        self.agent_paths: dict[str, Path] = {}
        # For each file, its `_stamp` when it was last read, and its last good value.
        self._loaded: dict[Path, tuple[object, Any]] = {}
        self._workspace = workspace
        self.reload()

    def reload(self) -> list[Path]:
        """Read what has changed on disk, and return the files whose parsed value changed."""
        before, self._loaded = self._loaded, {}
        old_problems, self.problems = self.problems, {}

        def load(path: Path, read: Callable[[Path], T]) -> T | None:
            stamp = _stamp(path)
            old_stamp, value = before.get(path, (None, None))
            if path not in before or stamp != old_stamp or path in old_problems:
                try:
                    value = read(path)
                except ConfigError as error:
                    self.problems[path] = str(error)
            self._loaded[path] = stamp, value
            return value  # type: ignore[no-any-return]

        if not (settings := load(self.home.config_file, lambda path: load_settings(self.home))):
            raise ConfigError(self.problems[self.home.config_file])
        self.settings = settings
        agents = {path: load(path, load_agent) for path in sorted((self.home.settings / "agents").glob("*.json"))}
        self.agents = {"default": AgentFile.model_validate(DEFAULT_AGENT)}
        self.agents |= {agent.id: agent for agent in agents.values() if agent}
        self.agent_paths = {agent.id: path for path, agent in agents.items() if agent}
        files = _files_named("persona.md", [BUILT_IN_PERSONAS, self.home.settings / "personas"])
        self.personas = {persona.name: persona for path in files if (persona := load(path, load_persona))}
        self.skills = self._choose_skills(
            {path: load(path, self._load_skill) for path in _files_named("skill.md", self.skill_folders)}
        )
        old = {path: value for path, (_, value) in before.items()}
        new = {path: value for path, (_, value) in self._loaded.items()}
        return [path for path in old | new if old.get(path) != new.get(path)]

    def _load_skill(self, path: Path) -> Skill:
        project, _, personal = self.skill_folders
        # Anyone may have written a project's skills, so they may not link to the user's other files.
        from_project = project != personal and path.is_relative_to(project)
        if from_project and not path.resolve().is_relative_to(self._workspace):
            raise ConfigError(f"{short_path(path)} links outside the workspace. Put it in ~/.agents/skills.")
        return load_skill_file(path)

    def _choose_skills(self, found: dict[Path, Skill | None]) -> dict[str, Skill]:
        skills: dict[str, Skill] = {}
        for path, skill in found.items():
            if not skill:
                continue
            winner = skills.setdefault(skill.name, skill)
            if winner.folder.resolve() != skill.folder.resolve():
                self.problems[path] = f"{short_path(path)} is hidden by the skill in {short_path(winner.folder)}."
        return skills

    @property
    def skipped_skills(self) -> dict[str, str]:
        """Why each skill that did not load was skipped, by the name of its folder."""
        return {path.parent.name: why for path, why in self.problems.items() if path.name.lower() == "skill.md"}

    def agent(self, key: str | None) -> AgentFile:
        """An agent by id or name. A file that never loaded is an error, since it may hold denials."""
        key = key or "default"
        broken = agent_path(self.home, key)
        if broken in self.problems and broken not in self.agent_paths.values():
            raise ConfigError(self.problems[broken])
        named = [agent for agent in self.agents.values() if agent.name.casefold() == key.casefold()]
        if key not in self.agents and len(named) > 1:
            raise ConfigError(f'Several agents are named "{key}". Use an id: {", ".join(each.id for each in named)}.')
        if found := self.agents.get(key) or next(iter(named), None):
            return found
        problems = " ".join(text for path, text in self.problems.items() if path.parent == broken.parent)
        hint = f" {problems}" if problems else suggestion(key, self.agents) or " `bandstand agent list` shows them."
        raise ConfigError(f'There is no agent "{key}".{hint}')

    def persona(self, name: str) -> Persona:
        broken = [text for path, text in self.problems.items() if path.parent == self.home.settings / "personas" / name]
        # A built-in persona must not stand in for the user's own of that name, if theirs never loaded.
        if name in self.personas and (not broken or self._has_own_persona(name)):
            return self.personas[name]
        raise ConfigError(broken[0] if broken else f'There is no persona "{name}". Use: {", ".join(self.personas)}.')

    def _has_own_persona(self, name: str) -> bool:
        folder = self.home.settings / "personas" / name
        return any(path.parent == folder and value for path, (_, value) in self._loaded.items())


def _files_named(name: str, folders: Iterable[Path]) -> list[Path]:
    files = (path for folder in dict.fromkeys(folders) for path in sorted(folder.glob("*/*.[mM][dD]")))
    return [path for path in files if path.name.lower() == name]


def _stamp(path: Path) -> object:
    """A value that changes whenever the file does."""
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size, facts.st_ino
