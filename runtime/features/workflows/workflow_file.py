"""Reading one `WORKFLOW.md`: a block of YAML, then the prompt."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from bandstand.runtime.api.options import POLICY_NAMES, PolicyName
from bandstand.runtime.base.frontmatter import parse_yaml, read_with_frontmatter
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import one_line, parse_dollars, suggestion
from bandstand.runtime.config.sources import Place, ignored_grants
from bandstand.runtime.exceptions import ConfigError
from bandstand.runtime.features.workflows.timetable import five_fields

T = TypeVar("T")

MAX_NAME = 64
# YAML would refuse `@daily`, and drop the `!` of `! grep TODO notes`.
_VERBATIM = ("schedule", "until")
_LIMITS = ("maxIterations", "maxCostUSD", "maxDurationMs")
FIELDS = ("name", "description", "agent", "skills", "autoApprove", "worktree", *_LIMITS, *_VERBATIM)
_WHOLLY_QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^']|'')*')(\s+#.*)?""")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@frozen
class Workflow:
    """A saved prompt, with the agent, the policy and the limits of a run. None leaves a choice to the settings."""

    name: str
    path: Path
    place: Place
    description: str
    prompt: str
    agent: str | None
    skills: tuple[str, ...]
    schedule: str | None
    policy: PolicyName | None
    max_iterations: int | None
    max_cost: float | None
    max_duration_ms: int | None
    until: str | None
    worktree: bool | None
    # It changes whenever a field or the prompt does.
    digest: str
    notes: tuple[str, ...]


def is_name(text: str) -> bool:
    """A name becomes part of a file's name, a line of the crontab and a notification."""
    return bool(re.fullmatch(r"\w[\w.-]*", text)) and len(text) <= MAX_NAME and len(text.encode()) <= 200


def load_workflow(path: Path, place: Place) -> Workflow:
    place.check(path)
    fields, prompt = read_with_frontmatter(path, [name.lower() for name in FIELDS], verbatim=_VERBATIM)

    def field(name: str, read: Callable[[Any], T]) -> T | None:
        if (value := fields.get(name.lower())) in (None, ""):
            return None
        try:
            return read(value)
        except ValueError as error:
            raise ConfigError(f"{short_path(path)}, {name}: {error}") from None

    if not prompt:
        raise ConfigError(f"{short_path(path)} has no prompt. Write it below the second ---.")
    name = "-".join(re.sub(r"\s#.*", "", str(fields.get("name") or path.parent.name)).split()).strip("'\"")
    if not is_name(name):
        raise ConfigError(f"{short_path(path)}, name: use up to {MAX_NAME} letters, digits, dots and dashes.")
    return Workflow(
        name=name,
        path=path,
        place=place,
        description=one_line(str(fields.get("description") or prompt.partition("\n")[0].lstrip("# "))),
        prompt=prompt,
        agent=field("agent", str),
        skills=field("skills", _names) or (),
        schedule=field("schedule", lambda value: _schedule(_as_written(value, path))),
        policy=field("autoApprove", _policy),
        max_iterations=field("maxIterations", _whole_number),
        max_cost=field("maxCostUSD", _dollars),
        max_duration_ms=field("maxDurationMs", _whole_number),
        until=field("until", lambda value: _as_written(value, path)) or None,
        worktree=field("worktree", _switch),
        digest=hashlib.sha256(json.dumps([repr(fields), prompt]).encode()).hexdigest(),
        notes=_notes(fields),
    )


def _notes(fields: Mapping[str, Any]) -> tuple[str, ...]:
    known = {name.lower(): name for name in FIELDS}
    notes = ignored_grants(fields)
    for key in fields:
        if key not in known and not ignored_grants({key: fields[key]}):
            hint = suggestion(key, known)
            hint = next((f" Did you mean {name}?" for low, name in known.items() if f'"{low}"' in hint), "")
            notes.append(f"{one_line(key, 40)} ignored: it is no field of a workflow.{hint}")
    return tuple(notes)


def _as_written(value: object, path: Path) -> str:
    """YAML reads it only if it is in quotes, or is a block."""
    text = str(value)
    if text.startswith(("|", ">")) and "\n" in text:
        return str(parse_yaml(f"text: {text}\n", path)["text"]).strip()
    text = " ".join(line.strip() for line in text.split("\n") if not line.lstrip().startswith("#")).strip()
    return str(parse_yaml(f"text: {text}", path)["text"]).strip() if _WHOLLY_QUOTED.fullmatch(text) else text


def _schedule(text: str) -> str | None:
    return five_fields(re.sub(r"\s#.*", "", text)) if text else None


def _names(value: object) -> tuple[str, ...]:
    if isinstance(value, dict):
        raise ValueError("give a list of names, such as [review, changelog].")
    names = value if isinstance(value, list) else str(value).split(",")
    return tuple(filter(None, (one_line(str(name), MAX_NAME) for name in names)))


def _switch(value: object) -> bool:
    if (switch := _SWITCHES.get(str(value).lower())) is None:
        raise ValueError(f"give true or false, not {value!r:.40}.")
    return switch


def _policy(value: object) -> PolicyName:
    word = str(value).lower()
    if word in _SWITCHES:
        return "high-risk" if _SWITCHES[word] else "read-only"
    for name in POLICY_NAMES:
        if word == name:
            return name
    raise ValueError(f"give {', '.join(POLICY_NAMES)}, true or false, not {value!r:.40}.")


def _dollars(value: object) -> float:
    if (amount := parse_dollars(str(value))) is None or amount == math.inf:
        raise ValueError(f"give dollars, such as 2 or 0.50, not {value!r:.40}.")
    return amount


def _whole_number(value: object) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,11}(\.0)?", str(value)):
        raise ValueError(f"give a whole number from 1 up, with no unit, not {value!r:.40}.")
    return int(float(str(value)))
