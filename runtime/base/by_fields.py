"""The base of the large families of dataclasses that every launch declares: updates, commands and events."""

from dataclasses import fields
from typing import Any


class ByFields:
    """Shows, compares and hashes a dataclass by its fields, so a subclass is declared with `repr=False, eq=False`.

    Otherwise `dataclass` compiles these three methods anew for each class, which is half of what declaring one costs.
    """

    def __repr__(self: Any) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(_compared(self))


def _compared(instance: Any) -> tuple[Any, ...]:
    return tuple(getattr(instance, each.name) for each in fields(instance) if each.compare)
