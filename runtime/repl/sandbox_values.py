"""What crosses the sandbox's wall. Data is copied; functions and other objects stay outside, and are reached by id."""

import ast
import datetime
import re
import types
import typing
from collections import deque
from collections.abc import Callable, ItemsView, KeysView, Mapping, ValuesView
from decimal import Decimal
from itertools import islice
from pathlib import PurePath
from typing import Any
from uuid import UUID, uuid4

from bandstand.runtime.base.syntax_trees import parse_expression
from bandstand.runtime.base.text import well_formed
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.repl.describing import is_function

MAX_GENERATED = 1_000_000
# The memory that each value is taken to need outside the sandbox, besides its text or bytes.
_BYTES_A_VALUE = 64

_TYPES = {kind.__name__: kind for kind in (int, float, complex, bool, str, bytes, list, dict, tuple, set, frozenset)}
_COPIED = (int, float, complex, bytes, Decimal, PurePath, datetime.date, datetime.time, datetime.timedelta)
_LISTED = (range, deque, KeysView, ValuesView, ItemsView, types.GeneratorType)
# The public attributes of these lead to the whole interpreter.
_KEPT_OUT = (types.ModuleType, types.FrameType, types.CodeType, types.TracebackType)
_SANDBOX_FUNCTION = re.compile(r"<function \S+ at 0x[0-9a-f]+>")


class Values:
    """Converts values on their way into and out of the sandbox, and keeps the functions and objects left outside."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self.functions: dict[str, Callable[..., Any]] = {}
        self.objects: dict[UUID, object] = {}
        self._tokens: dict[int, str] = {}
        self._class_ids: dict[type, UUID] = {}

    def token(self, function: Callable[..., Any]) -> str:
        """The name by which the sandbox calls a function that stays outside."""
        if id(function) not in self._tokens:
            token = f"{getattr(function, '__name__', 'function')}#{new_id()}"
            self._tokens[id(function)] = token
            self.functions[token] = function
        return self._tokens[id(function)]

    def inward(self, value: Any) -> Any:
        if isinstance(value, str):
            return well_formed(value)
        if value is None or isinstance(value, _COPIED) or any(value is kind for kind in _TYPES.values()):
            return value
        if isinstance(value, Mapping):
            return {self.inward(key): self.inward(each) for key, each in value.items()}
        for kind in (list, tuple, set, frozenset):
            if isinstance(value, kind):
                return kind(map(self.inward, value))
        if isinstance(value, _LISTED):
            items = list(islice(value, MAX_GENERATED + 1))
            if len(items) > MAX_GENERATED:
                raise TypeError(f"A {type(value).__name__} of over {MAX_GENERATED:,} items cannot enter the sandbox.")
            return self.inward(items)
        if isinstance(value, _KEPT_OUT):
            raise TypeError(f"A {type(value).__name__} cannot enter the sandbox. Pass the functions that are needed.")
        return self._stand_in(value)

    def _stand_in(self, value: Any) -> Any:
        from pydantic_monty import ClassInstance, ClassType

        if is_function(value):

            def named() -> None:
                """Monty keeps only the name, and reports calls by it."""

            named.__name__ = self.token(value)
            return named
        key = UUID(int=id(value))
        self.objects[key] = value
        kind = ClassType(type(value), id=self._class_ids.setdefault(type(value), uuid4()))
        return ClassInstance(value, id=key, class_type=kind)

    def outward(self, value: Any) -> Any:
        from pydantic_monty import MontyClassProxy

        # A list that holds one part many times is small in the sandbox, and vast once it is written out.
        room = self._memory

        def convert(value: Any) -> Any:
            nonlocal room
            room -= _BYTES_A_VALUE
            if isinstance(value, str | bytes):
                room -= len(value)
            if room < 0:
                raise TypeError("The value is too large to leave the sandbox. Pass less at a time.")
            if isinstance(value, str):
                if _SANDBOX_FUNCTION.fullmatch(value):
                    raise TypeError("A function cannot leave the sandbox. Pass data instead.")
                return self.functions.get(value, value)
            if isinstance(value, MontyClassProxy):
                return self.objects[value.id] if value.id in self.objects else convert(value.attributes)
            if isinstance(value, dict):
                return {convert(key): convert(each) for key, each in value.items()}
            kind = next((kind for kind in (list, tuple, set, frozenset) if isinstance(value, kind)), None)
            return kind(map(convert, value)) if kind else value

        try:
            return convert(value)
        except RecursionError:
            raise TypeError("The value is nested too deeply to leave the sandbox.") from None

    def member(self, key: UUID, name: str) -> Any:
        if (name.startswith("_") and name != "__call__") or key not in self.objects:
            raise AttributeError(f"{name} cannot be reached from the sandbox.")
        return getattr(self.objects[key], name)


def type_from(given: object) -> Any:
    """The type that sandboxed code means. A generic or a union leaves the sandbox as text, such as `list[str]`."""

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) if name.lower() in _TYPES:
                return _TYPES[name.lower()]
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in ("Any", "Literal", "Optional", "Union"):
                return getattr(typing, name)
            case ast.Constant():
                return node.value
            case ast.Tuple():
                return tuple(map(build, node.elts))
            case ast.Subscript():
                return build(node.value)[build(node.slice)]
            case ast.BinOp(op=ast.BitOr()):
                return typing.Union[build(node.left), build(node.right)]  # noqa: UP007
        raise TypeError(f"ReturnType in the sandbox takes built-in types, such as list[str]; got {given!r:.80}.")

    return build(parse_expression(given)) if isinstance(given, str) else given
