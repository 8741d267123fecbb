"""The folders of each kind of file. The first to offer a name wins: ours, then a project's, then the user's."""

import os
from pathlib import Path

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.config.personas import BUILT_IN_PERSONAS
from bandstand.runtime.config.sources import CLAUDE, CODEX, JAZZ, OPENCODE, Place


@frozen
class Places:
    """Where the library looks, in order."""

    agents: list[Place]
    personas: list[Place]
    roles: list[Place]
    skills: list[Place]
    commands: list[Place]

    @classmethod
    def of(cls, home: Home, workspace: Path, *, other_tools: bool) -> "Places":
        user = Path.home()
        opencode = Path(os.environ.get("XDG_CONFIG_HOME") or user / ".config") / "opencode"

        def in_project(tool: str, *names: str) -> list[Place]:
            # In the home folder, the project's files are the user's own, and are found as such.
            return [] if workspace == user.resolve() else [Place(workspace / name, tool, workspace) for name in names]

        def in_home(tool: str, folder: Path, *names: str) -> list[Place]:
            return [Place(folder / name, tool) for name in names]

        def read(*places: Place) -> list[Place]:
            return [place for place in dict.fromkeys(places) if other_tools or not place.tool]

        # opencode's folders used to have names in the singular, and it still reads those.
        return cls(
            agents=read(Place(home.settings / "agents"), Place(user / ".jazz/agents", JAZZ)),
            personas=read(
                Place(home.settings / "personas"), Place(BUILT_IN_PERSONAS), Place(user / ".jazz/personas", JAZZ)
            ),
            roles=read(
                *in_project(CLAUDE, ".claude/agents"),
                *in_project(CODEX, ".codex/agents"),
                *in_project(OPENCODE, ".opencode/agents", ".opencode/agent"),
                *in_home(CLAUDE, user, ".claude/agents"),
                *in_home(CODEX, user, ".codex/agents"),
                *in_home(OPENCODE, opencode, "agents", "agent"),
            ),
            skills=read(
                *in_project("", ".agents/skills"),
                Place(home.settings / "skills"),
                Place(user / ".agents/skills"),
                *in_project(CLAUDE, ".claude/skills"),
                *in_home(CLAUDE, user, ".claude/skills"),
            ),
            commands=read(
                *in_project(CLAUDE, ".claude/commands"),
                *in_project(OPENCODE, ".opencode/commands", ".opencode/command"),
                *in_home(CLAUDE, user, ".claude/commands"),
                *in_home(OPENCODE, opencode, "commands", "command"),
            ),
        )

    def all(self) -> list[Place]:
        return [*self.agents, *self.personas, *self.roles, *self.skills, *self.commands]
