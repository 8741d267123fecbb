"""Typed state that is stored and sent as a flat JSON object."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import UnionType
from typing import Any, Literal, Self, Union, dataclass_transform, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record(Mapping[str, Any]):
    """Typed state that is also a mapping. A subclass declares fields as a dataclass does, each with a default.

    As a mapping it holds only the fields that were given, so one record can stand for a whole state or for a change
    to it, and `dict(record)` is its stored form.
    """

    def __init_subclass__(cls) -> None:
        for name, annotation in get_type_hints(cls).items():
            if not _survives_json(annotation):
                raise TypeError(
                    f"{cls.__name__}.{name} would not come back from JSON as it was. Use str, int, float, bool, None, "
                    "Literal, TypedDict, or a Sequence, list, Mapping or dict of those."
                )

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    @classmethod
    def read(cls, stored: Mapping[str, Any] | None) -> Self:
        """This record's fields from a stored object. A field that is null, or has the wrong type, is left out."""
        kinds = _kinds_of(cls)
        return cls(**{name: value for name, value in (stored or {}).items() if isinstance(value, kinds.get(name, ()))})

    @classmethod
    def field_names(cls) -> Collection[str]:
        return _kinds_of(cls).keys()

    def updated(self, changes: Mapping[str, Any]) -> Self:
        return self.read({**self, **changes})

    def __getitem__(self, name: str) -> Any:
        if name not in _kinds_of(type(self)):
            raise KeyError(name)
        return getattr(self, name)

    def __contains__(self, name: object) -> bool:
        return name in vars(self)

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(cls.read, handler(dict[str, Any]))


@functools.cache
def _kinds_of(record: type) -> dict[str, tuple[type, ...]]:
    return {name: _json_types(annotation) for name, annotation in get_type_hints(record).items()}


def _survives_json(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType, Sequence, list, Mapping, dict):
        return all(map(_survives_json, get_args(annotation)))
    return origin in (str, int, float, bool, type(None), Any, Literal) or is_typeddict(origin)


def _json_types(annotation: Any) -> tuple[type, ...]:
    """The types that a field's value may have in JSON, null aside."""
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType):
        return tuple(kind for choice in get_args(annotation) for kind in _json_types(choice))
    alike: dict[Any, tuple[type, ...]] = {
        type(None): (),
        Any: (object,),
        Literal: (str, int),
        Sequence: (list, tuple),
        Mapping: (dict,),
        float: (int, float),
    }
    return (dict,) if is_typeddict(origin) else alike.get(origin, (origin,))
