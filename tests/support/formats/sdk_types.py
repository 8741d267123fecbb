"""Checks JSON against the TypedDicts in which Anthropic's and OpenAI's SDKs describe their requests.

pydantic would let unknown keys pass, and would not look inside a field that is declared as an Iterable.
"""

import functools
import types
from typing import Annotated, Any, Literal, Union

from typing_extensions import NotRequired, Required, get_args, get_origin, get_type_hints, is_typeddict  # noqa: UP035

from support.formats.base import Refusal


class Mismatch(Refusal):
    """A value does not have its declared type."""

    def __init__(self, path, problem):
        super().__init__(f"{'.'.join(map(str, path))}: {problem}")
        self.path = path


@functools.cache
def anthropic_request():
    from anthropic.types.beta.message_create_params import MessageCreateParams

    return MessageCreateParams


@functools.cache
def openai_request():
    from openai.types.responses.response_create_params import ResponseCreateParams

    return ResponseCreateParams


def validate(value, kind, path=()):
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (object, Any):
        return
    if origin in (Annotated, Required, NotRequired):
        validate(value, arguments[0], path)
    elif origin in (Union, types.UnionType):
        _validate_union(value, arguments, path)
    elif origin is Literal:
        if value not in arguments:
            raise Mismatch(path, f"Input should be {' or '.join(map(repr, arguments))}")
    elif is_typeddict(kind):
        _validate_fields(value, kind, path)
    elif origin is dict:
        _expect(value, dict, path)
        for key, item in value.items():
            validate(item, arguments[1], (*path, key))
    elif origin:
        # Every other generic type in these SDKs is a kind of list.
        _expect(value, list, path)
        for index, item in enumerate(value):
            validate(item, arguments[0], (*path, index))
    else:
        _expect(value, kind, path)


def _expect(value, kind, path):
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise Mismatch(path, f"Input should be a valid {getattr(kind, '__name__', kind)}")


@functools.cache
def _fields(kind):
    fields = get_type_hints(kind, include_extras=True)
    return fields, [name for name, declared in fields.items() if get_origin(declared) is Required]


def _validate_fields(value, kind, path):
    _expect(value, dict, path)
    fields, required = _fields(kind)
    for name in required:
        if name not in value:
            raise Mismatch((*path, name), "Field required")
    for name, item in value.items():
        if name not in fields:
            raise Mismatch((*path, name), "Extra inputs are not permitted")
        validate(item, fields[name], (*path, name))


@functools.cache
def _tags(kind):
    """The values that a TypedDict allows in `type` and `role`, which tell the members of a union apart."""
    fields = get_type_hints(kind) if is_typeddict(kind) else {}
    return {name: get_args(fields[name]) for name in ("type", "role") if get_origin(fields.get(name)) is Literal}


def _validate_union(value, members, path):
    if isinstance(value, dict):
        tagged = [
            member
            for member in members
            if all(value[name] in allowed for name, allowed in _tags(member).items() if name in value)
        ]
        members = tagged or members
    mismatches = []
    for member in members:
        try:
            validate(value, member, path)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
        else:
            return
    # The member that matched furthest is most likely the one that was meant.
    raise max(mismatches, key=lambda mismatch: len(mismatch.path))
