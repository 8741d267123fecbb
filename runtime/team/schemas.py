"""Checking a child's `resultSchema`, and its answer against that schema."""

import asyncio
import json
import sys
from collections.abc import Iterator
from subprocess import DEVNULL, PIPE
from typing import Any

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError, ToolError
from bandstand.runtime.team import schema_check

MAX_SCHEMA_CHARACTERS = 50_000
CHECK_SECONDS = 20


class ResultSchemaError(BandstandError):
    """A child's answer never fitted its schema."""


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


async def mismatch(value: Any, schema: dict[str, Any]) -> str:
    """What is wrong with a value; empty if it fits."""
    if '"pattern' in json.dumps(schema):
        errors = await _errors_from_subprocess(value, schema)
    else:
        errors = await THREADS.run(schema_check.errors_in, value, schema)
    return "; ".join(f"at {place}, {one_line(message)}" for place, message in errors)


async def _errors_from_subprocess(value: Any, schema: dict[str, Any]) -> Any:
    """Check in another process, because a regular expression that backtracks would freeze this one."""
    command = sys.executable, "-P", schema_check.__file__
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            found, _ = await process.communicate(json.dumps([value, schema]).encode())
        return json.loads(found)
    except (TimeoutError, ValueError) as error:
        raise ResultSchemaError("Its answer could not be checked: simplify the patterns in resultSchema.") from error
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        for part in value.values():
            yield from _references(part)
    elif isinstance(value, list):
        for part in value:
            yield from _references(part)
