"""`describe`: the caller's own words for an input, shown to the model in place of a preview."""

import inspect
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
Description = str | Callable[..., str]


@dataclass
class _Entry:
    """A description. It holds its value, so that no other object can take over that value's id."""

    value: object
    description: Description

    def references(self) -> int:
        return sys.getrefcount(self.value)


# Descriptions go by id, because a list or a string can be neither given an attribute nor referred to weakly.
_entries: dict[int, _Entry] = {}


def describe(value: T, description: Description | None) -> T:
    """Have the model read `description` wherever this very object is an input, and return the object.

    A function is called as each run starts, with the value and, if it takes two arguments, the input's name.
    None brings the usual preview back.
    """
    if description is None:
        _entries.pop(id(value), None)
        return value
    if not (isinstance(description, str) or callable(description)):
        raise TypeError(f"A description is text, or a function that returns text; got a {type(description).__name__}.")
    if _is_shared(value):
        warnings.warn(f"Python has only one {value!r}, so every such input now has this description.", stacklevel=2)
    _entries[id(value)] = _Entry(value, description)
    return value


def description_of(name: str, value: object) -> str | None:
    if not (entry := _entries.get(id(value))):
        return None
    description = entry.description
    if isinstance(description, str):
        return description
    try:
        inspect.signature(description).bind(value, name)
    except (TypeError, ValueError):
        return str(description(value))
    return str(description(value, name))


def forget_unused() -> None:
    """Let go of the values to which only their entries still refer."""
    alone = _Entry(object(), "").references()
    for key, entry in _entries.copy().items():
        if entry.references() <= alone:
            _entries.pop(key, None)


def _is_shared(value: object) -> bool:
    if isinstance(value, int):
        return type(value) in (int, bool) and -5 <= value <= 256
    return value is None or (isinstance(value, str | bytes | tuple) and not value)
