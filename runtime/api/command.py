"""A command is declared once, as a class with typed fields. Its wire form, validation and dispatch follow from that."""

from collections.abc import Callable
from dataclasses import FrozenInstanceError, dataclass, field
from typing import Any, Generic, TypeVar, dataclass_transform, get_args, get_type_hints

from bandstand.runtime.base.frozen import by_fields

Reply = TypeVar("Reply")
Method = TypeVar("Method", bound=Callable[..., Any])
Handlers = dict[type["Command[Any]"], Callable[[Any], Any]]

# Every command whose module has been imported, by the name of its class.
COMMAND_TYPES: dict[str, type["Command[Any]"]] = {}


@dataclass_transform(field_specifiers=(field,))
class Command(Generic[Reply]):
    """What a front end asks of the runtime. `class Fork(Command[str])` is answered with a string.

    Each subclass becomes a dataclass that cannot be changed. They share one `__setattr__`, because
    `dataclass(frozen=True)` would compile its own for every command, at each launch.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        known = COMMAND_TYPES.setdefault(cls.__name__, cls)
        if known.__module__ != cls.__module__:
            raise TypeError(f"{known.__module__} already has a command named {cls.__name__}.")
        by_fields(dataclass(cls, repr=False, eq=False))

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        super().__setattr__(name, value)

    @classmethod
    def reply_type(cls) -> Any:
        return get_args(vars(cls)["__orig_bases__"][0])[0]


def handles(method: Method) -> Method:
    """Mark a method, plain or async, as the one that carries out the command that its `command` parameter names."""
    method.handled_command = get_type_hints(method)["command"]  # type: ignore[attr-defined]
    return method


def handlers_of(*owners: object) -> Handlers:
    """The marked methods of these objects, by the command that each carries out."""
    return {
        member.handled_command: getattr(owner, name)
        for owner in owners
        for name, member in vars(type(owner)).items()
        if hasattr(member, "handled_command")
    }
