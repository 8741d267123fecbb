"""The agent files of Claude Code, Codex and opencode, read as roles. Only what narrows is honoured."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bandstand.runtime.base.files import read_document
from bandstand.runtime.base.frontmatter import read_with_frontmatter
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import one_line
from bandstand.runtime.config.limits import SUBJECTS, Limit
from bandstand.runtime.config.personas import Persona
from bandstand.runtime.config.roles import Role
from bandstand.runtime.config.sources import CLAUDE, CODEX, Place, ignored_grants
from bandstand.runtime.config.tool_names import EDITING, denied_names, listed_names, our_names, split_scope
from bandstand.runtime.exceptions import ConfigError

_DENYING_KEYS = ("disallowedtools", "disallowed-tools", "disallowed_tools")
_CLAUDE_KEYS = ("tools", *_DENYING_KEYS, "model", "maxturns", "effort", "isolation")
_OPENCODE_KEYS = ("tools", "permission", "permissions", "model", "steps", "maxsteps", "disable", "disabled")
_NO_SUBAGENTS = "`task` cannot be limited to some agents here, so it starts none"
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass
class _Narrowing:
    """What a file's lists and permissions come to."""

    tools: list[str] | None = None
    denied: list[str] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    asks: list[Limit] = field(default_factory=list)
    only_reads: bool = False
    notes: list[str] = field(default_factory=list)


def load_role_file(path: Path, place: Place) -> Role:
    if place.tool == CLAUDE:
        return _claude_role(path, place)
    return _codex_role(path, place) if place.tool == CODEX else _opencode_role(path, place)


def _claude_role(path: Path, place: Place) -> Role:
    fields, prompt = read_with_frontmatter(path, _CLAUDE_KEYS)
    if not fields:
        raise ConfigError(f"{short_path(path)} has no `name:` or `description:` between --- lines, so it is no role.")
    narrowing = _Narrowing()
    if (listed := listed_names(fields.get("tools"), "tools", path)) is not None:
        entries = [split_scope(each) for each in listed]
        narrowing.tools = [ours for name, _ in entries for ours in our_names(name)]
        unscoped = {SUBJECTS.get(name.lower()) for name, scope in entries if not scope}
        for name, scope in entries:
            if scope and not (subject := SUBJECTS.get(name.lower())):
                narrowing.notes.append(f"{name}({scope}) gives all of {name}")
            elif scope and subject and subject not in unscoped:
                narrowing.limits = [Limit(subject, "*", True), *narrowing.limits, Limit(subject, scope, False)]
    for key in _DENYING_KEYS:
        for name, scope in map(split_scope, listed_names(fields.get(key), "disallowedTools", path) or ()):
            if scope and (subject := SUBJECTS.get(name.lower())):
                narrowing.limits.append(Limit(subject, scope, True))
            else:
                narrowing.denied += denied_names(name)
    return _role(path, place, fields, prompt, narrowing, effort=fields.get("effort"), steps=fields.get("maxturns"))


def _codex_role(path: Path, place: Place) -> Role:
    import tomllib

    try:
        fields = tomllib.loads(read_document(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{short_path(path)}: {one_line(str(error))}. Correct the TOML there.") from error
    narrowing = _Narrowing()
    if (mode := fields.get("sandbox_mode")) == "read-only":
        narrowing = _Narrowing(denied=list(EDITING), only_reads=True)
    elif mode:
        narrowing.notes.append("sandbox_mode ignored: your approval policy decides")
    prompt = str(fields.get("developer_instructions") or "").strip()
    return _role(path, place, fields, prompt, narrowing, effort=fields.get("model_reasoning_effort"))


def _opencode_role(path: Path, place: Place) -> Role:
    fields, prompt = read_with_frontmatter(path, _OPENCODE_KEYS)
    if any(str(fields.get(key)).lower() == "true" for key in ("disable", "disabled")):
        raise SwitchedOffError(f"{short_path(path)} is disabled.")
    narrowing = _Narrowing()
    permissions = list(_permissions(fields, path))
    for name, pattern, effect in permissions:
        _apply_permission(narrowing, name, pattern, effect == "deny")
        if effect == "ask" or (effect == "allow" and narrowing.asks):  # A later allow takes back an earlier ask.
            narrowing.asks += _asks(name, pattern, effect == "ask")
    if any(effect == "allow" for _, _, effect in permissions):
        narrowing.notes.append("allow in its permission grants nothing: your approval policy decides")
    model, _, effort = str(fields.get("model") or "").partition("#")
    fields |= {"name": "/".join(path.relative_to(place.folder).with_suffix("").parts), "model": model}
    steps = fields.get("steps") or fields.get("maxsteps")
    return _role(path, place, fields, prompt, narrowing, effort=effort or fields.get("reasoningeffort"), steps=steps)


class SwitchedOffError(ConfigError):
    """The file asks not to be used. Unlike a broken one, it does not keep its last good version."""


def _permissions(fields: dict[str, Any], path: Path) -> Iterator[tuple[str, str, str]]:
    """A tool, a pattern and an effect for each entry, in any of the forms that opencode has had."""
    for key in ("tools", "permission", "permissions"):
        value = fields.get(key) or {}
        if key == "tools" and not isinstance(value, dict):
            yield "*", "*", "deny"
            yield from ((name, "*", "on") for name in listed_names(value, key, path) or ())
        elif isinstance(value, list) and all(isinstance(each, dict) for each in value):
            for each in value:
                yield str(each.get("action")), str(each.get("resource", "*")), _effect(each.get("effect"), key, path)
        else:
            for name, setting in (value if isinstance(value, dict) else {"*": value}).items():
                for pattern, effect in (setting if isinstance(setting, dict) else {"*": setting}).items():
                    yield str(name), str(pattern), _effect(effect, key, path)


def _effect(written: object, key: str, path: Path) -> str:
    if isinstance(written, bool):
        return "on" if written else "deny"
    if not isinstance(written, str) or written.lower() not in ("allow", "ask", "deny"):
        raise ConfigError(f"{short_path(path)}: each entry of `{key}` must be allow, ask or deny, or true or false.")
    return written.lower()


def _apply_permission(narrowing: _Narrowing, name: str, pattern: str, denies: bool) -> None:
    """A later entry wins, so one that allows can only take back what an earlier one denied."""
    names = EDITING if name == "edit" else denied_names(name) if denies else our_names(name)
    subject = SUBJECTS.get(name)
    if name == "external_directory":
        narrowing.limits.append(Limit("outside", pattern, denies))
        return
    if name == "skill":  # Its patterns name skills, so the tool stays for those that are left.
        if narrowing.tools is not None and not denies and "load_skill" not in narrowing.tools:
            narrowing.tools.append("load_skill")
            narrowing.limits.append(Limit("skill", "*", True))
        narrowing.limits.append(Limit("skill", pattern, denies))
        if pattern == "*" and denies:
            narrowing.denied += names
        elif not denies:
            narrowing.denied = [each for each in narrowing.denied if each not in names]
        return
    if name == "task" and pattern != "*" and denies != ("Delegation" in narrowing.denied):
        narrowing.notes += [] if _NO_SUBAGENTS in narrowing.notes else [_NO_SUBAGENTS]
    if name == "*":
        narrowing.tools = [] if denies else None
        return
    if subject and name != "write":
        narrowing.limits.append(Limit(subject, pattern, denies))
    if not denies:
        if narrowing.tools is not None:
            if subject and pattern != "*" and not set(names) <= set(narrowing.tools):
                narrowing.limits.insert(0, Limit(subject, "*", True))
            narrowing.tools += names
        if subject and pattern != "*" and name != "write":  # The limits now say what it may do with the tool.
            narrowing.denied = [each for each in narrowing.denied if each not in names]
    elif pattern == "*" or not subject or name == "write":
        narrowing.denied += names


def _asks(name: str, pattern: str, holds: bool) -> list[Limit]:
    if subject := "outside" if name == "external_directory" else SUBJECTS.get(name):
        return [Limit(subject, pattern, holds)]
    # Another tool's pattern cannot be checked, so an ask covers the whole tool and an allow lifts nothing.
    return [Limit("tool", each, holds) for each in our_names(name)] if holds or pattern == "*" else []


def _role(
    path: Path,
    place: Place,
    fields: dict[str, Any],
    prompt: str,
    narrowing: _Narrowing,
    *,
    effort: object,
    steps: object = None,
) -> Role:
    name = "-".join(str(fields.get("name") or path.stem).split())[:64]
    description = one_line(str(fields.get("description") or "").replace("\\n", " "), 1024)
    if not (prompt or description):
        raise ConfigError(f"{short_path(path)} has no instructions and no description. Write them there.")
    notes = [*ignored_grants(fields), *narrowing.notes]
    if effort and effort not in _EFFORTS:
        notes.append(f"its effort is ignored: use one of {', '.join(_EFFORTS)}")
    if steps is not None and not (str(steps).isdecimal() and len(str(steps)) < 10 and int(str(steps))):
        raise ConfigError(f"{short_path(path)}: its limit on turns must be a whole number from 1 up.")
    model = one_line(str(fields.get("model") or ""))
    return Role(
        name,
        description,
        Persona(name, description, prompt or description),
        tools=None if narrowing.tools is None else tuple(narrowing.tools),
        denied=tuple(narrowing.denied),
        limits=tuple(narrowing.limits),
        asks=tuple(narrowing.asks),
        only_reads=narrowing.only_reads,
        model="" if model.lower() == "inherit" else model,
        effort=str(effort).replace("none", "disable") if effort in _EFFORTS else "",
        max_iterations=None if steps is None else int(str(steps)),
        isolation="worktree" if fields.get("isolation") == "worktree" else "",
        is_own=not place.project,
        notes=tuple(notes),
    )
