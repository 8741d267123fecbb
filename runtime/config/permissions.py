"""The rules in Claude Code's settings. Those that narrow apply, and those that allow wait to be imported."""

import os
from pathlib import Path

from bandstand.runtime.approvals.rules import Rule
from bandstand.runtime.base.files import read_json_object
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.config.limits import Limit, Restriction, limits_of
from bandstand.runtime.config.sources import CLAUDE, Place, Source, ignored_grants
from bandstand.runtime.config.tool_names import our_names, split_scope
from bandstand.runtime.exceptions import ConfigError

MAX_ENTRIES = 1000
IN_FORCE = "in force"


@frozen
class Permissions:
    """One settings file: the rules that it offers, those that it imposes, and what is said of it."""

    rules: list[Rule]
    source: Source
    # None if the file could not be read.
    restriction: Restriction | None = None


def find_permissions(workspace: Path) -> list[Permissions]:
    project, user = Place(workspace / ".claude", CLAUDE, workspace), Place(Path.home() / ".claude", CLAUDE)
    places = {project.folder / name: project for name in ("settings.json", "settings.local.json")}
    places[user.folder / "settings.json"] = user
    files, broken = {}, []
    for path, place in places.items():
        if os.path.lexists(path):
            try:
                place.check(path)
                files[path] = read_json_object(path)
            except ConfigError as error:
                broken.append(Permissions([], Source("settings file", path.name, path, CLAUDE, str(error))))
    # In Claude Code a denial in any of the files beats an allowance in any other.
    exceptions = [
        _Reach.of(entry) for data in files.values() for key in ("deny", "ask") for entry in _entries(data, key)
    ]
    return [*(_offer(path, data, exceptions, workspace) for path, data in files.items()), *broken]


def _offer(path: Path, data: dict[str, object], exceptions: "list[_Reach]", workspace: Path) -> Permissions:
    allowed = {entry: _rule(entry, workspace) for entry in _entries(data, "allow")}
    excepted = [entry for entry in allowed if any(map(_Reach.of(entry).meets, exceptions))]
    rules = list(dict.fromkeys(rule for entry, rule in allowed.items() if rule and entry not in excepted))
    notes = [f"{count(len(rules), 'rule')} that /approvals offers to import"] if rules else []
    if unlike := [entry for entry, rule in allowed.items() if not rule and entry not in excepted]:
        notes.append(f"no rule here is like {one_line(', '.join(unlike))}")
    if excepted:
        notes.append(f"not offered, since a deny or ask entry limits them: {one_line(', '.join(excepted))}")
    denied, asked = ({each: limits_of(each, workspace) for each in _entries(data, key)} for key in ("deny", "ask"))
    if applied := sum(map(bool, [*denied.values(), *asked.values()])):
        notes.append(f"{count(applied, 'deny or ask rule')} {IN_FORCE}")
    if unchecked := [entry for entry, limits in (denied | asked).items() if not limits]:
        notes.append(f"cannot be checked here, so not applied: {one_line(', '.join(unchecked))}")
    notes += ignored_grants(data)
    denials = [limit for limits in denied.values() for limit in limits]
    # An edit shows what a file holds, so a file that may not be read may not be edited either.
    denials += [Limit("edit", each.pattern, True, each.base) for each in denials if each.subject == "read"]
    asks = tuple(limit for limits in asked.values() for limit in limits)
    restriction = Restriction(short_path(path, workspace), tuple(denials), asks, is_list_of_exceptions=True)
    return Permissions(rules, Source("settings file", path.name, path, CLAUDE, notes=tuple(notes)), restriction)


def _entries(data: dict[str, object], key: str) -> list[str]:
    permissions = data.get("permissions")
    entries = permissions.get(key) if isinstance(permissions, dict) else None
    return [each for each in entries[:MAX_ENTRIES] if isinstance(each, str)] if isinstance(entries, list) else []


def _rule(entry: str, workspace: Path) -> Rule | None:
    """Our rule that allows the same, if there is one. None allows every command, or every host."""
    name, scope = split_scope(entry)
    if name.startswith("mcp__") and not scope:
        return None if name.startswith("mcp__*") else Rule("tool", our_names(name)[0])
    if name == "Bash" and scope and "*" not in scope.removesuffix(" *"):
        return Rule("command", scope[:-2]) if scope.endswith(" *") else Rule("exact", scope, str(workspace))
    if name == "WebFetch" and scope.startswith("domain:") and "*" not in scope:
        return Rule("host", scope.removeprefix("domain:").lower())
    named = scope.removesuffix("/**")
    if name in ("Read", "Edit", "Write") and named.isprintable() and named and not set(named) & set("*?["):
        # `//x` is absolute, and `/x` starts at the project.
        path = named[1:] if named.startswith("//") else workspace / os.path.expanduser(named.removeprefix("/"))
        folder = "/" if scope.endswith("/**") else ""
        return Rule("read" if name == "Read" else "edit", os.path.realpath(path).rstrip("/") + folder)
    return None


@frozen
class _Reach:
    """Roughly what an entry covers: its tools, and the start of its scope, up to any wildcard."""

    tools: frozenset[str]
    start: str
    is_open_ended: bool

    @classmethod
    def of(cls, entry: str) -> "_Reach":
        name, scope = split_scope(entry)
        tools = our_names(name)
        if name.startswith("mcp__"):  # All of MCP counts as one tool, with the name as its scope.
            tools, scope = ("mcp",), tools[0]
        start, star, _ = scope.removeprefix("./").removeprefix("/").partition("*")
        # A final space marks the end of a word: `git ` is a start of `git push`, and not of `gitk`.
        return cls(frozenset(tools), start if star or not scope else f"{start} ", bool(star) or not scope)

    def meets(self, other: "_Reach") -> bool:
        """Our rules have no exceptions, so an entry with one would allow more here than it does there."""
        nested = self._covers(other) or other._covers(self)
        return nested and not self.tools.isdisjoint(other.tools)

    def _covers(self, other: "_Reach") -> bool:
        return other.start.startswith(self.start) if self.is_open_ended else other.start == self.start
