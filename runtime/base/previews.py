"""Short text for any object, with keys hidden: for traces, logs and what a model is told about a value."""

import reprlib
from collections.abc import Mapping
from itertools import islice
from typing import Any

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import head_and_tail, well_formed

_MOST_VALUES = 200


class _Preview(reprlib.Repr):
    """A bounded `repr` that hides keys before it cuts a text, since half a key would no longer be recognised."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.maxlevel = 4
        self.maxstring = limit
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = self.maxfrozenset = self.maxdeque = 30

    def repr_str(self, x: str, level: int) -> str:
        return repr(clipped(x, self.maxstring))

    def repr_instance(self, x: Any, level: int) -> str:
        return clipped(repr(x), self.maxstring)


def clipped(text: str, limit: int) -> str:
    return well_formed(head_and_tail(redact(text), limit))


def preview(value: object, limit: int) -> str:
    """Any object as text of about `limit` characters at most, without keys."""
    try:
        return clipped(value if isinstance(value, str) else _Preview(limit).repr(value), limit)
    except Exception:
        return f"<{type(value).__name__}>"


def previews(values: Mapping[str, Any], limit: int) -> dict[str, str]:
    return {str(name): preview(value, limit) for name, value in islice(values.items(), _MOST_VALUES)}
