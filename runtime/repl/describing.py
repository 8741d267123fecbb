"""How inputs appear in the prompt: data by a bounded preview, a function by its signature, an object by its methods."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from textwrap import indent
from typing import Any

from bandstand.runtime.base.previews import preview
from bandstand.runtime.base.syntax_trees import PARSING
from bandstand.runtime.base.text import count, head_and_tail
from bandstand.runtime.repl.descriptions import description_of, forget_unused

TASK_CHARACTERS = 100_000
TEXT_CHARACTERS = 8000
VALUE_CHARACTERS = 2000
# All the previews share this much.
TOTAL_CHARACTERS = 40_000
# Of an object with more methods than this, only their names are listed.
MAX_METHODS = 60
# With more methods than this, each shows only the first paragraph of its docstring.
_MAX_FULL_METHODS = 12

_DATA = (str, bytes, int, float, complex, list, tuple, dict, set, frozenset, range, type(None))
# An address would make every prompt differ from the last run's, and so miss the provider's cache.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def describe_inputs(inputs: Mapping[str, Any], limit: int | None = None) -> str:
    """The inputs as the model reads them. A `limit` on the characters of each replaces all the usual ones."""
    forget_unused()
    if not inputs:
        return "There are no inputs."
    share = max(200, TOTAL_CHARACTERS // len(inputs))
    parts = [_describe_safely(name, value, limit or share, is_chosen=bool(limit)) for name, value in inputs.items()]
    return "\n\n".join(["Your inputs, each already a variable:", *parts])


def _describe_safely(name: str, value: Any, share: int, *, is_chosen: bool) -> str:
    try:
        return _describe(name, value, share, is_chosen=is_chosen)
    except Exception:  # An object that raises when it is inspected may still be of use to the code.
        return f"`{name}` ({type(value).__name__})"


def _describe(name: str, value: Any, share: int, *, is_chosen: bool) -> str:
    kind = type(value).__name__
    usual = TASK_CHARACTERS if name == "task" else min(share, TEXT_CHARACTERS)
    limit = share if is_chosen else usual
    if (description := description_of(name, value)) is not None:
        return f"`{name}` ({kind}): {preview(description, limit)}"
    if isinstance(value, str):
        size = f", {count(len(value), 'character')}" if len(value) > limit else ""
        return f"`{name}` ({kind}{size}):\n{preview(value, limit)}"
    if is_function(value):
        return _describe_function(name, value, share)
    own_text = _own_text(value)
    if own_text is not None:
        shown = preview(own_text, limit)
    else:
        shown = preview(value, share if is_chosen else min(share, VALUE_CHARACTERS))
    shown = _ADDRESS.sub("", shown)
    if isinstance(value, _DATA):
        size = f", {count(len(value), 'item')}" if isinstance(value, list | tuple | dict | set | frozenset) else ""
        return f"`{name}` ({kind}{size}): {shown}"
    about = _first_paragraph(vars(value).get("__doc__") if inspect.ismodule(value) else type(value).__doc__)
    own_repr = own_text or any("__repr__" in vars(base) for base in type(value).__mro__[:-1])
    head = "\n".join(filter(None, [f"`{name}` ({kind}): {about}".removesuffix(": "), shown if own_repr else ""]))
    return "\n".join([head, *(indent(line, "  ") for line in _describe_members(name, value, share))])


def _own_text(value: object) -> str | None:
    """What the value's own `__str__` says. Of a path, a date or a pydantic model, the `repr` says more."""
    author = next(base for base in type(value).__mro__ if "__str__" in vars(base)).__module__.partition(".")[0]
    if author in sys.stdlib_module_names or author == "pydantic":
        return None
    try:
        return str(value)
    except Exception:
        return None


def is_function(value: object) -> bool:
    """Whether to treat a value as a function. Some callables, such as a sqlite connection, are objects instead."""
    wraps = callable(value) and hasattr(value, "__wrapped__")
    return wraps or inspect.isroutine(value) or isinstance(value, type | partial)


def _describe_function(name: str, function: Callable[..., Any], limit: int, *, brief: bool = False) -> str:
    try:
        with PARSING:  # A built-in function's signature is parsed from text.
            found = inspect.signature(function)
        signature = _ADDRESS.sub("", str(found))
    except (TypeError, ValueError):
        signature = "(...)"
    if inspect.iscoroutinefunction(function):
        kind = "async "
    elif inspect.isclass(function):
        kind = "class "
    else:
        kind = ""
    doc = function.__doc__ if inspect.isclass(function) else inspect.getdoc(getattr(function, "func", function))
    doc = _first_paragraph(doc) if brief else head_and_tail(inspect.cleandoc(doc or ""), limit)
    if inspect.isclass(function) and (members := getattr(function, "__members__", None)):
        signature, doc = "", f"one of {preview(', '.join(members), limit)}"
    return f"`{kind}{name}{preview(signature, 1000)}`: {doc}".removesuffix(": ")


def _describe_members(name: str, value: object, share: int) -> list[str]:
    """Lines on an object's public methods and attributes, found without running any property."""
    methods: list[str] = []
    attributes: list[str] = []
    for key in dir(value):
        # The many methods that a pydantic model inherits would crowd out its own.
        if key.startswith("_") or (hasattr(type(value), "model_fields") and _from_pydantic(type(value), key)):
            continue
        found = inspect.getattr_static(value, key, None)
        if isinstance(found, staticmethod | classmethod) or callable(found):
            methods.append(key)
        else:
            attributes.append(key)
    lines = [_describe_function(name, value.__call__, share, brief=True)] if callable(value) else []
    if len(methods) > MAX_METHODS:
        lines.append(f"Methods: {preview(', '.join(methods), VALUE_CHARACTERS)}")
    else:
        brief = len(methods) > _MAX_FULL_METHODS
        limit = share // _MAX_FULL_METHODS
        lines += [_describe_function(f"{name}.{key}", getattr(value, key), limit, brief=brief) for key in methods]
    if attributes:
        lines.append(f"Attributes: {preview(', '.join(attributes), 600)}")
    return lines


def _from_pydantic(kind: type, key: str) -> bool:
    return any(key in vars(base) for base in kind.__mro__ if base.__module__.startswith("pydantic."))


def _first_paragraph(doc: object) -> str:
    return " ".join(doc.strip().partition("\n\n")[0].split())[:300] if isinstance(doc, str) else ""
