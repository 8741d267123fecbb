"""Reading a call as the model meant it. Every tool's arguments pass through here, before any hook or the gate."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools.habits import EMPTY_IS_A_VALUE, OTHER_NAMES, OTHER_VALUES, REMARKS

Schema = Mapping[str, Any]

# Some models put all the arguments inside one of these.
_WRAPPERS = ("arguments", "args", "parameters", "params", "input")
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_SAMPLES: dict[str, object] = {"boolean": True, "integer": 1, "number": 1}
_MOST_PROBLEMS = 5


def understood(arguments: Mapping[str, Any], schema: Schema, *, built_in: bool) -> dict[str, Any]:
    """The arguments with every slip mended that has only one meaning. What is still wrong is left for the tool.

    Another program's tool may take more than its schema says, so there less is certain, and nothing is thrown away
    that the schema allows.
    """
    properties = _properties(schema)
    if len(arguments) == 1 and (key := next(iter(arguments))) in _WRAPPERS and key not in properties:
        inner = _decoded(arguments[key])
        if isinstance(inner, dict) and (built_in or inner.keys() & properties.keys()):
            arguments = inner
    return _mended_object(arguments, schema, built_in)


def _mended_object(given: Mapping[str, Any], schema: Schema, built_in: bool) -> dict[str, Any]:
    properties, required = _properties(schema), _required(schema)
    if not properties and not built_in:
        return dict(given)

    def is_left_out(name: str, value: object) -> bool:
        return name not in required and _means_nothing(name, value, properties[name], built_in)

    found = {key: value for key, value in given.items() if key not in properties or not is_left_out(key, value)}
    # A `description` stands for a parameter only if nothing else does, so remarks come last.
    for key in sorted((key for key in found if key not in properties), key=lambda key: spelling(key) in REMARKS):
        value = found[key]
        if name := _meant_name(key, schema, built_in):
            if is_left_out(name, value) or (name in found and value in (None, found[name])):
                del found[key]
            elif found.get(name) is None:
                found[name] = found.pop(key)
            elif built_in and spelling(key) in REMARKS:
                del found[key]
        elif built_in and properties and (spelling(key) in REMARKS or value in (None, "", [], {})):
            del found[key]
    return {key: _mended(value, properties.get(key, {}), built_in) for key, value in found.items()}


def _meant_name(key: str, schema: Schema, built_in: bool) -> str | None:
    """The one parameter that an unknown key can stand for."""
    spelled, properties, required = spelling(key), _properties(schema), _required(schema)
    takes_any_key = bool(schema.get("additionalProperties"))
    names = [name for name in properties if spelling(name) == spelled and (name in required or not takes_any_key)]
    if not names:
        candidates = properties if built_in else required
        names = [name for name in candidates if spelled in OTHER_NAMES.get(spelling(name), ())]
    return names[0] if len(names) == 1 else None


def _means_nothing(name: str, value: object, schema: Schema, built_in: bool) -> bool:
    """Whether an optional argument's value can only be a way of leaving it out."""
    if value not in (None, "", [], {}):
        return False
    if built_in:
        return value is None or (value != EMPTY_IS_A_VALUE.get(name))
    return not any(_allows_empty(value, branch) for branch in _branches(schema))


def _allows_empty(value: object, schema: Schema) -> bool:
    choices = _choices(schema)
    if not _fits(value, schema) or (choices and value not in choices):
        return False
    return value is None or not any(schema.get(key) for key in ("minLength", "minItems", "minProperties", "required"))


def _mended(value: Any, schema: Schema, built_in: bool) -> Any:
    branches = _branches(schema)
    if not any(_fits(value, branch) for branch in branches):
        value = _converted(value, branches)
    fitting = [branch for branch in branches if _fits(value, branch)]
    if len(fitting) != 1:
        return value
    schema = fitting[0]
    if isinstance(value, dict) and _properties(schema):
        return _mended_object(value, schema, built_in)
    if isinstance(value, list) and isinstance(items := schema.get("items"), Mapping):
        return [_mended(item, items, built_in) for item in value]
    if isinstance(value, str) and (choices := _choices(schema)) and value not in choices:
        words = {spelling(value), OTHER_VALUES.get(spelling(value)) if built_in else None}
        meant = [each for each in choices if isinstance(each, str) and spelling(each) in words]
        return meant[0] if len(meant) == 1 else value
    return value


def _converted(value: Any, branches: Sequence[Schema]) -> Any:
    """A value of the wrong type as one of the right type, if it plainly is one."""
    decoded = _decoded(value)
    if any(_fits(decoded, branch) for branch in branches):
        return decoded
    branches = [branch for branch in branches if branch.get("type") != "null"]
    # A text that starts like JSON was meant as JSON, and is broken.
    is_plain_text = isinstance(decoded, str) and bool(decoded) and not decoded.lstrip().startswith(("[", "{"))
    if len(branches) != 1 or not (is_plain_text or isinstance(decoded, dict)):
        return value
    schema = branches[0]
    # A text with commas or line breaks could be one item or several.
    if _fits([], schema) and (isinstance(decoded, dict) or not re.search("[,\n]", decoded)):
        return [decoded]
    required = _required(schema)
    if is_plain_text and len(required) == 1 and _properties(schema).get(required[0], {}).get("type") == "string":
        return {required[0]: decoded}
    return value


def _decoded(value: Any) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.lower() if value in ("True", "False") else value, parse_constant=refuse)
    except (ValueError, RecursionError):
        return value


def _fits(value: object, schema: Schema) -> bool:
    """Whether the value has a type that the schema names. Its other rules are for the tool to check."""
    named = schema.get("type")
    if not named:
        return True
    types = named if isinstance(named, list) else [named]
    kind = _JSON_TYPES.get(type(value))
    return (
        kind in types or (kind == "integer" and "number" in types) or (value is None and bool(schema.get("nullable")))
    )


def _branches(schema: Schema) -> list[Schema]:
    listed = schema.get("anyOf") or schema.get("oneOf")
    if not isinstance(listed, list):
        return [schema]
    return [branch for each in listed for branch in _branches(each if isinstance(each, Mapping) else {})]


def _properties(schema: Schema) -> dict[str, Schema]:
    listed = schema.get("properties")
    if not isinstance(listed, Mapping):
        return {}
    return {name: each if isinstance(each, Mapping) else {} for name, each in listed.items()}


def _required(schema: Schema) -> list[str]:
    listed = schema.get("required")
    return [name for name in listed if isinstance(name, str)] if isinstance(listed, list | tuple) else []


def _choices(schema: Schema) -> Sequence[Any]:
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    return listed if isinstance(listed, list | tuple) else ()


def spelling(word: str) -> str:
    """What `agent_id`, `agentId` and `agent-id` have in common."""
    return re.sub(r"[\s_-]", "", word).lower()


def require_arguments(name: str, schema: Schema, arguments: Mapping[str, Any]) -> None:
    """For a tool that leaves the checking of values to another program."""
    if missing := [key for key in _required(schema) if key not in arguments]:
        raise wrong_call(name, schema, [f"missing: {', '.join(missing)}"])


def wrong_call(name: str, schema: Schema, problems: Sequence[str], concerned: Collection[str] = ()) -> ToolError:
    """One sentence that says what is wrong, and shows a right call with the required and the `concerned` arguments."""
    said = "; ".join(one_line(problem) for problem in problems[:_MOST_PROBLEMS])
    return ToolError(f"{said[:1].upper()}{said[1:]}, so nothing ran; {usage(name, schema, concerned)}.")


def usage(name: str, schema: Schema, concerned: Collection[str] = ()) -> str:
    """What a tool takes, with an example that has the required and the `concerned` arguments."""
    properties, required = _properties(schema), _required(schema)
    takes = ", ".join(key if key in required else f"[{key}]" for key in properties) or "no arguments"
    sample = {key: _sample(each) for key, each in properties.items() if key in required or key in concerned}
    example = json.dumps(sample, ensure_ascii=False, default=repr)
    return f"{name} takes: {takes}, as in {example}"


def _sample(schema: Schema) -> object:
    schema = next(iter(_branches(schema)), {})
    if choices := _choices(schema):
        return choices[0]
    if schema.get("type") == "array":
        return [_sample(items if isinstance(items := schema.get("items"), Mapping) else {})]
    if schema.get("type") == "object":
        return {name: _sample(each) for name, each in _properties(schema).items()}
    return _SAMPLES.get(str(schema.get("type")), "…")
