"""A child's `resultSchema`."""

import json
from collections.abc import Iterator
from typing import Any

from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import ToolError

MAX_SCHEMA_CHARACTERS = 50_000


def check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if schema.get("type") != "object" or len(json.dumps(schema)) > MAX_SCHEMA_CHARACTERS:
        raise ToolError('resultSchema must have "type": "object" at its root, and be under 50 KB.')
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
        resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
        for reference in _references(schema):
            resolver.lookup(reference)
    except SchemaError as error:
        raise ToolError(f"resultSchema is not a valid JSON Schema: {one_line(error.message)}.") from error
    except Unresolvable as error:
        raise ToolError(f"resultSchema refers to {error.ref}, which is not inside it.") from error


def mismatch(value: Any, schema: dict[str, Any]) -> str:
    """What is wrong with a value; empty if it fits."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    # An empty registry keeps the validator from fetching schemas over the network.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    errors = list(validator.iter_errors(value))[:5]
    return "; ".join(f"at {error.json_path}, {one_line(error.message)}" for error in errors)


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("$ref"), str):
        yield value["$ref"]
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from _references(part)
