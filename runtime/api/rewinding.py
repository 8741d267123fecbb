"""Following the user's undos and redos of the conversation."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def rewound(shown: list[T], earlier: list[list[T]], rewound_to: str, id_of: Callable[[T], str]) -> list[T]:
    """What stands after a `HistoryReplaced` that rewinds.

    An undo cuts `shown` before the message that it names, and pushes the whole onto `earlier`. A redo, which names
    none, pops it again.
    """
    if not rewound_to:
        return earlier.pop() if earlier else shown
    earlier.append(shown)
    return shown[: next((at for at, each in enumerate(shown) if id_of(each) == rewound_to), len(shown))]
