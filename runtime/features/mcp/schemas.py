"""Mending a tool's definition. A provider refuses a whole request over one faulty schema."""

import json
import re
from typing import Any
from urllib.parse import unquote

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.text import one_line, well_formed
from bandstand.runtime.features.mcp.naming import hashed

MAX_DESCRIPTION = 4000
MAX_SCHEMA_CHARACTERS = 100_000
MAX_SCHEMA_PARTS = 5000
MAX_DEPTH = 24

_TYPES = {name: name for name in ("object", "array", "string", "number", "integer", "boolean", "null")}
_TYPES |= {"dict": "object", "list": "array", "str": "string", "float": "number", "int": "integer", "bool": "boolean"}
_CHOICES = ("anyOf", "oneOf", "allOf")
_NESTED = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
# Keywords that hold no schema, with the type of their value. Others are dropped: the server checks the call anyway.
_PLAIN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "format", "pattern"), (str,)),
    **dict.fromkeys(_BOUNDS, (int, float)),
    **dict.fromkeys(_SIZES, (int,)),
    **dict.fromkeys(("default", "const"), (str, int, float, bool, list, dict)),
    **dict.fromkeys(("enum", "examples"), (list,)),
    "uniqueItems": (bool,),
}
_LEGAL_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")


class UnusableToolError(ValueError):
    """The message completes "The tool was dropped because …"."""


@frozen
class Definition:
    """A server's tool after mending, in a form that providers accept."""

    name: str
    description: str
    parameters: dict[str, Any]
    # The server's own name for each parameter that had to be renamed.
    renamed: dict[str, str]
    read_only: bool


def mend_tool(listed: dict[str, Any]) -> Definition:
    if _as_dict(listed.get("execution")).get("taskSupport") == "required":
        raise UnusableToolError("it runs only as an MCP task, which is not supported")
    schema = _mend_root(listed.get("inputSchema") or {})
    names = {name: name if _LEGAL_PARAMETER.fullmatch(name) else hashed(name, name) for name in schema["properties"]}
    schema["properties"] = {names[name]: part for name, part in schema["properties"].items()}
    schema["required"] = [names[name] for name in schema.get("required", [])]
    described = (each for each in (listed.get("description"), listed.get("title")) if isinstance(each, str))
    return Definition(
        name=listed["name"],
        description=well_formed(
            next((each.strip() for each in described if each.strip()), listed["name"])[:MAX_DESCRIPTION]
        ),
        parameters=schema,
        renamed={new: old for old, new in names.items() if new != old},
        read_only=_as_dict(listed.get("annotations")).get("readOnlyHint") is True,
    )


def _mend_root(given: object) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise UnusableToolError("its schema is not a JSON object")
    schema = _Mender(given).mend(given, depth=0, inside=())
    if "object" not in schema.get("type", "object"):
        raise UnusableToolError("its arguments are not an object")
    root = _flattened(schema)
    try:
        size = len(json.dumps(root, allow_nan=False))
    except ValueError as error:
        raise UnusableToolError(f"its schema is not JSON ({one_line(str(error))})") from error
    if size > MAX_SCHEMA_CHARACTERS:
        raise UnusableToolError("its schema is over the limit of 100 KB")
    return root


def _flattened(schema: dict[str, Any]) -> dict[str, Any]:
    """Providers want a plain object at the top, so alternatives there become optional parameters."""
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", []))
    for key in _CHOICES:
        for branch in map(_flattened, schema.get(key, [])):
            for name, part in branch["properties"].items():
                known = properties.setdefault(name, part)
                properties[name] = known if known == part else {"anyOf": [known, part]}
            if key == "allOf":
                required += branch["required"]
    open_ended = {key: schema[key] for key in ("additionalProperties",) if key in schema}
    return {"type": "object", "properties": properties, "required": list(dict.fromkeys(required)), **open_ended}


class _Mender:
    """Rewrites one schema with its references written out, and only the keywords that providers accept."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root, self._parts = root, 0

    def mend(self, given: object, depth: int, inside: tuple[str, ...]) -> dict[str, Any]:
        """`inside` holds the references being written out."""
        self._parts += 1
        if self._parts > MAX_SCHEMA_PARTS:
            raise UnusableToolError(f"its schema has more than the limit of {MAX_SCHEMA_PARTS:,} parts")
        given = {"type": given} if isinstance(given, str) else _as_dict(given)
        if isinstance(reference := given.get("$ref"), str):
            target = self._target(reference)
            # A type that refers to itself ends as its bare type.
            target = {"type": target.get("type")} if reference in inside else target
            rest = {key: value for key, value in given.items() if key != "$ref"}
            return self.mend(target | rest, depth + 1, (*inside, reference)) if depth < MAX_DEPTH else {}
        schema = _plain_keywords(given)
        if depth < MAX_DEPTH:
            schema |= self._nested(given, depth + 1, inside)
        if "type" not in schema and ("properties" in schema or "items" in schema):
            schema["type"] = "object" if "properties" in schema else "array"
        if "array" in schema.get("type", ""):
            schema.setdefault("items", {})
        return schema

    def _nested(self, given: dict[str, Any], depth: int, inside: tuple[str, ...]) -> dict[str, Any]:
        def mend(part: object) -> dict[str, Any]:
            return self.mend(part, depth, inside)

        schema: dict[str, Any] = {key: mend(given[key]) for key in _NESTED if isinstance(given.get(key), dict)}
        schema |= {key: list(map(mend, parts)) for key in _CHOICES if (parts := _as_list(given.get(key)))}
        if places := _as_list(given.get("prefixItems")) or _as_list(given.get("items")):
            schema["items"] = {"anyOf": list(map(mend, places))}
        if isinstance(given.get("additionalProperties"), bool) and "patternProperties" not in given:
            schema["additionalProperties"] = given["additionalProperties"]
        if isinstance(properties := given.get("properties"), dict):
            schema["properties"] = {name: mend(part) for name, part in properties.items()}
            wanted = _as_list(given.get("required"))
            # An early draft of JSON Schema marked each property itself.
            required = [
                key for key, part in properties.items() if key in wanted or _as_dict(part).get("required") is True
            ]
            if required:
                schema["required"] = required
        return schema

    def _target(self, reference: str) -> dict[str, Any]:
        """What a reference names inside the schema. Nothing is fetched."""
        found: Any = self._root if reference.startswith("#") else None
        for step in unquote(reference).split("/")[1:]:
            steps = {str(at): each for at, each in enumerate(found)} if isinstance(found, list) else _as_dict(found)
            found = steps.get(step.replace("~1", "/").replace("~0", "~"))
        return _as_dict(found)


def _plain_keywords(given: dict[str, Any]) -> dict[str, Any]:
    named = _as_list(given.get("type")) or [given.get("type")]
    names = (str(each).lower() for each in named)
    types = list(dict.fromkeys(_TYPES[name] for name in names if name in _TYPES))
    schema: dict[str, Any] = {}
    if types:
        schema["type"] = types[0] if len(types) == 1 else types
    for key, value in given.items():
        if type(value) in _PLAIN.get(key, ()):
            impossible = (key in _SIZES and value < 0) or (key == "multipleOf" and value <= 0) or value == []
            if not impossible:
                schema[key] = value
    return schema


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
