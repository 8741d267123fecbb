"""What the user has allowed always. A project's rules live in the user's folder, out of a repository's reach."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from bandstand.runtime.api.commands.approvals import RuleKind, Scope
from bandstand.runtime.base.files import read_json_object, write_json
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home, folder_key, short_path
from bandstand.runtime.exceptions import ConfigError


@frozen
class Rule:
    """One thing that may be done without asking: a command, a path, a host or a tool."""

    kind: RuleKind
    value: str
    # An exact command is allowed only in the folder where it was approved.
    folder: str = ""

    def __str__(self) -> str:
        match self.kind:
            case "command":
                return f"run {self.value} …"
            case "exact":
                return f"run exactly this, in {short_path(Path(self.folder))}: {self.value}"
            case "read" | "edit":
                contents = "/…" if self.value.endswith("/") else ""
                return f"{self.kind} {short_path(Path(self.value))}{contents}"
            case "host":
                return f"fetch from {self.value}"
            case "tool":
                return f"use {self.value}"

    def covers_path(self, path: Path, *, special: bool) -> bool:
        """A rule for a folder stops short of secrets and protected files; only a rule for the file reaches them."""
        return str(path) == self.value or (self.value.endswith("/") and not special and path.is_relative_to(self.value))


def rules_from(records: object) -> list[Rule]:
    return [
        Rule(each["kind"], each["value"], str(each.get("folder", "")))
        for each in (records if isinstance(records, list | tuple) else [])
        if isinstance(each, dict) and each.get("kind") in get_args(RuleKind) and isinstance(each.get("value"), str)
    ]


class ProjectFile:
    """What the user decided about one workspace."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self.path = home.settings / "projects" / f"{folder_key(workspace)}.json"
        self._workspace = workspace

    def read(self) -> dict[str, Any]:
        data = read_json_object(self.path)
        if data.get("version", 1) != 1:
            raise ConfigError(f"A newer Bandstand wrote {short_path(self.path)}: upgrade to read it.")
        return data

    def update(self, **changes: object) -> None:
        write_json(self.path, {"version": 1, "workspace": str(self._workspace), **self.read(), **changes}, private=True)


class RuleBook:
    """The rules in force, by where each is kept: the conversation, the project or the settings."""

    def __init__(self, project: ProjectFile, save_for_conversation: Callable[[list[dict[str, str]]], None]) -> None:
        self._project, self._save_for_conversation = project, save_for_conversation
        self.by_scope: dict[Scope, list[Rule]] = {"conversation": [], "project": [], "settings": []}
        self.reload()

    def reload(self) -> None:
        self.by_scope["project"] = rules_from(self._project.read().get("rules"))

    def of(self, kind: RuleKind) -> list[Rule]:
        return [rule for rules in self.by_scope.values() for rule in rules if rule.kind == kind]

    def change(self, scope: Scope, *, add: Iterable[Rule] = (), revoke: Rule | None = None) -> None:
        self.reload()  # Another Bandstand may have changed the project's rules.
        rules = [rule for rule in dict.fromkeys([*self.by_scope[scope], *add]) if rule != revoke]
        if scope == "project":
            self._project.update(rules=[asdict(rule) for rule in rules])
        elif scope == "conversation":
            self._save_for_conversation([asdict(rule) for rule in rules])
        self.by_scope[scope] = rules
