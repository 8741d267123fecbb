"""Frozen dataclasses that are quick to declare. Every launch declares about two hundred."""

from dataclasses import dataclass, field, fields
from functools import cache
from reprlib import recursive_repr
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """The same as `dataclass(frozen=True)`, at half the cost."""
    return by_fields(dataclass(frozen=True, repr=False, eq=False)(cls))


def by_fields(cls: type[T]) -> type[T]:
    """Have a dataclass shown, compared and hashed by shared methods, where `dataclass` would compile its own."""
    for name, method in (("__repr__", _shown), ("__eq__", _equal), ("__hash__", _hashed)):
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls


@recursive_repr()
def _shown(instance: Any) -> str:
    shown = (f"{each.name}={getattr(instance, each.name)!r}" for each in fields(instance) if each.repr)
    return f"{type(instance).__qualname__}({', '.join(shown)})"


def _equal(instance: Any, other: object) -> bool:
    return _compared(instance) == _compared(other) if type(other) is type(instance) else NotImplemented


def _hashed(instance: Any) -> int:
    return hash(_compared(instance))


def _compared(instance: Any) -> tuple[Any, ...]:
    return tuple([getattr(instance, name) for name in _compared_names(instance.__class__)])


@cache
def _compared_names(cls: Any) -> list[str]:
    return [each.name for each in fields(cls) if each.compare]
