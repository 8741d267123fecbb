"""The user's settings, agents, personas, roles and skills. A file that breaks keeps its last good version."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.config.agent_file import DEFAULT_AGENT, AgentFile, agent_path, id_from_name, load_agent
from bandstand.runtime.config.personas import BUILT_IN_PERSONAS, Persona, load_json_persona, load_persona
from bandstand.runtime.config.places import Places
from bandstand.runtime.config.role_files import SwitchedOffError, load_role_file
from bandstand.runtime.config.roles import Role
from bandstand.runtime.config.settings import Settings, load_settings
from bandstand.runtime.config.skills import Skill, load_command_file, load_skill_file
from bandstand.runtime.config.sources import CODEX, Place, Source
from bandstand.runtime.exceptions import ConfigError

T = TypeVar("T")


@frozen
class _Found(Generic[T]):
    """A file that has loaded, and the name that it asks for."""

    kind: str
    name: str
    value: T
    path: Path
    place: Place


class Library:
    """Holds what the user's files define, and on `reload` reads again those that changed."""

    settings: Settings
    places: Places
    agents: dict[str, AgentFile]
    personas: dict[str, Persona]
    # All that a subagent can be, which includes the agents and the personas.
    roles: dict[str, Role]
    # With other tools' commands, since both follow a slash.
    skills: dict[str, Skill]

    def __init__(self, home: Home, workspace: Path) -> None:
        self.home, self.workspace = home, workspace
        # What the user is warned of. A file of another tool that never loaded is only listed in `sources`.
        self.problems: dict[Path, str] = {}
        self.sources: dict[Path, Source] = {}
        # The files of the agents that are Bandstand's to write.
        self.agent_paths: dict[str, Path] = {}
        # For each file, its `_stamp` when it was last read without fault, and its last good value.
        self._loaded: dict[Path, tuple[object, Any]] = {}
        self._before = self._loaded
        self.reload()

    def reload(self) -> list[Path]:
        """Read what has changed on disk, and return the files whose parsed value changed."""
        self._before, self._loaded, self.problems, self.sources = self._loaded, {}, {}, {}
        settings, problem = self._load(self.home.config_file, lambda path, _: load_settings(self.home))
        if not settings:
            raise ConfigError(problem)
        if problem:
            self.problems[self.home.config_file] = problem
        self.settings = settings
        self.places = Places.of(self.home, self.workspace, other_tools=settings.read_other_tools)
        self._load_roles(self._load_agents(), self._load_personas())
        self._load_skills()
        old = {path: value for path, (_, value) in self._before.items()}
        new = {path: value for path, (_, value) in self._loaded.items()}
        return [path for path in old | new if old.get(path) is not new.get(path) and old.get(path) != new.get(path)]

    def _load_agents(self) -> list[_Found[AgentFile]]:
        found: list[_Found[AgentFile]] = []
        for place in self.places.agents:
            found += self._find("agent", place, sorted(place.folder.glob("*.json")), lambda path, _: load_agent(path))
        # Only a file of our own may replace the built-in agent.
        chosen = self._choose(each for each in found if not (each.place.tool and each.name == "default"))
        self.agents = {"default": AgentFile.model_validate(DEFAULT_AGENT)} | {each.name: each.value for each in chosen}
        self.agent_paths = {each.name: each.path for each in chosen if not each.place.tool}
        return chosen

    def _load_personas(self) -> list[_Found[Persona]]:
        found: list[_Found[Persona]] = []
        for place in self.places.personas:
            found += self._find("persona", place, place.marked_by("persona.md"), lambda path, _: load_persona(path))
            if place.tool:
                paths = sorted(place.folder.glob("*.json"))
                found += self._find("persona", place, paths, lambda path, _: load_json_persona(path))
        chosen = self._choose(found)
        self.personas = {each.name: each.value for each in chosen}
        return chosen

    def _load_roles(self, agents: list[_Found[AgentFile]], personas: list[_Found[Persona]]) -> None:
        """Our own files come first, then other tools'. A built-in persona is only what a name means by default."""
        found = [_Found("role", each.name, Role.of_persona(each.value), each.path, each.place) for each in personas]
        for each in agents:
            # Jazz's ids are random, so its agents go by their names.
            name = (each.place.tool and id_from_name(each.value.name)) or each.name
            with suppress(ConfigError):  # `role` reports the missing persona if the agent is asked for.
                role = Role.of_agent(name, each.value, self.persona(each.value.config.persona))
                found += [_Found("role", name, role, each.path, each.place)] if name != "default" else []
        for place in self.places.roles:
            found += self._find("role", place, place.files(".toml" if place.tool == CODEX else ".md"), load_role_file)
        found = [self._no_wider_than_built_in(each) for each in found]
        found.sort(key=lambda each: (each.place.folder == BUILT_IN_PERSONAS, each.place.rank))
        self.roles = {each.name: each.value for each in self._choose(found)}

    def _no_wider_than_built_in(self, found: _Found[Role]) -> _Found[Role]:
        """Users count on `reviewer` and `researcher` not to edit, so a project's role of such a name cannot either."""
        role, persona = found.value, self.personas.get(found.name)
        if not found.place.project or not persona or persona.tools is None:
            return found
        source = self.sources[found.path]
        note = f"it has no more tools than the persona {found.name}; give it another name to lift that"
        self.sources[found.path] = replace(source, notes=(*source.notes, note))
        return replace(found, value=replace(role, persona=replace(role.persona, tools=persona.tools)))

    def _load_skills(self) -> None:
        found: list[_Found[Skill]] = []
        for place in self.places.skills:
            found += self._find("skill", place, place.marked_by("skill.md"), load_skill_file)
        for place in self.places.commands:
            found += self._find("command", place, place.files(".md"), load_command_file)
        found.sort(key=lambda each: each.place.rank)
        self.skills = {each.name: each.value for each in self._choose(found)}

    def _find(self, kind: str, place: Place, paths: list[Path], read: Callable[[Path, Place], T]) -> list[_Found[T]]:
        """Load the files, and record what became of each."""
        found = []
        for path in paths:
            value, problem = self._load(path, read, place)
            if problem and (value or not place.tool):
                self.problems[path] = problem
            if value:
                name = value.id if isinstance(value, AgentFile) else value.name  # type: ignore[attr-defined]
                found.append(_Found(kind, name, value, path, place))
                notes = (f"{problem} Its last good version holds.",) if problem else getattr(value, "notes", ())
                source = Source(kind, name, path, place.tool, notes=notes)
            else:
                name = path.parent.name if kind in ("skill", "persona") and path.suffix != ".json" else path.stem
                source = Source(kind, name, path, place.tool, skipped=problem)
            if place.folder != BUILT_IN_PERSONAS:
                self.sources[path] = source
        return found

    def _load(self, path: Path, read: Callable[[Path, Place], T], place: Place | None = None) -> tuple[T | None, str]:
        """A file's value, or its last good one, and what is wrong with it."""
        stamp, problem, place = _stamp(path), "", place or Place(path.parent)
        old_stamp, value = self._before.get(path, (None, None))
        if stamp is None or stamp != old_stamp:
            try:
                place.check(path)
                value = read(path, place)
            except ConfigError as error:
                stamp, problem = None, str(error)
                value = None if isinstance(error, SwitchedOffError) else value
        self._loaded[path] = stamp, value
        return value, problem

    def _choose(self, found: Iterable[_Found[T]]) -> list[_Found[T]]:
        """The first to ask for a name gets it."""
        chosen: dict[str, _Found[T]] = {}
        for each in found:
            winner = chosen.setdefault(each.name, each)
            if winner is each or not (source := self.sources.get(each.path)):
                continue
            built_in = winner.place.folder == BUILT_IN_PERSONAS
            rival = "the built-in one" if built_in else short_path(winner.path, self.workspace)
            if os.path.realpath(winner.path) == os.path.realpath(each.path):  # Installers link one file to many tools.
                del self.sources[each.path]
            elif source.kind != each.kind:
                notes = (*source.notes, f"as a subagent's role, it is hidden by {rival}")
                self.sources[each.path] = replace(source, notes=notes)
            else:
                self.sources[each.path] = replace(source, skipped=f"it is hidden by {rival}")
                if not source.tool:
                    self.problems[each.path] = f"{short_path(each.path)} is hidden by {rival}."
        return list(chosen.values())

    @property
    def skill_folders(self) -> list[Path]:
        return [place.folder for place in self.places.skills]

    @property
    def skipped_skills(self) -> dict[str, str]:
        """Why each skill or command that is not in use was skipped, by its name."""
        sources = self.sources.values()
        return {each.name: each.skipped for each in sources if each.skipped and each.kind in ("skill", "command")}

    def agent(self, key: str | None) -> AgentFile:
        """An agent by id or name. A file that never loaded is an error, since it may hold denials."""
        key = key or "default"
        broken = agent_path(self.home, key)
        if broken in self.problems and broken not in self.agent_paths.values():
            raise ConfigError(self.problems[broken])
        named = [agent for agent in self.agents.values() if agent.name.casefold() == key.casefold()]
        named = [agent for agent in named if agent.id in self.agent_paths] or named  # Ours win over Jazz's.
        if key not in self.agents and len(named) > 1:
            raise ConfigError(f'Several agents are named "{key}". Use an id: {", ".join(each.id for each in named)}.')
        if found := self.agents.get(key) or next(iter(named), None):
            return found
        problems = " ".join(text for path, text in self.problems.items() if path.parent == broken.parent)
        hint = f" {problems}" if problems else suggestion(key, self.agents) or " `bandstand agent list` shows them."
        raise ConfigError(f'There is no agent "{key}".{hint}')

    def persona(self, name: str) -> Persona:
        self._refuse_broken(name, "persona")
        if name not in self.personas:
            raise ConfigError(f'There is no persona "{name}". Use: {", ".join(sorted(self.personas))}.')
        return self.personas[name]

    def role(self, key: str) -> Role | None:
        """A role by its name in any case, or by its agent's name or id. Raises if its file did not load."""
        self._refuse_broken(key, "persona", "agent")
        if key in self.roles:
            return self.roles[key]
        for role in self.roles.values():
            names = (role.name, role.agent.name, role.agent.id) if role.agent else (role.name,)
            if key.casefold() in (name.casefold() for name in names):
                return role
        if key in self.agents:
            self.persona(self.agents[key].config.persona)
        for source in self.sources.values():
            if source.kind == "role" and source.name == key and source.skipped:
                raise ConfigError(source.skipped)
        return None

    def _refuse_broken(self, name: str, *kinds: str) -> None:
        """Nothing may stand in for a file of the user's own that never loaded, since that may hold denials."""
        for path, problem in self.problems.items():
            source = self.sources.get(path)
            if source and source.kind in kinds and source.name == name and not self._loaded[path][1]:
                raise ConfigError(problem)


def _stamp(path: Path) -> object:
    """A value that changes whenever the file does."""
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size, facts.st_ino
