"""What the two REPLs share."""

import ast
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from bandstand.runtime.base.text import one_line
from bandstand.runtime.hooks.results import ExecResult

# Starts a nested run from hooks and inputs, as `ainvoke` does.
Nest = Callable[..., Awaitable[Any]]

KEPT_CHARACTERS = 500_000
_MAX_PLACES = 6
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Output:
    """Collects what one turn prints. Of very long output it keeps only the start and the end."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._head: list[str] = []
        self._tail: list[str] = []
        self._size = self._tail_size = 0

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        with self._lock:
            room = max(0, KEPT_CHARACTERS - self._size)
            if room > 0:
                self._head.append(text[:room])
            self._size += len(text)
            if len(text) > room:
                self._tail.append(text[max(room, len(text) - KEPT_CHARACTERS) :])
                self._tail_size += len(self._tail[-1])
            if self._tail_size > 2 * KEPT_CHARACTERS:
                self._tail = ["".join(self._tail)[-KEPT_CHARACTERS:]]
                self._tail_size = KEPT_CHARACTERS
        return len(text)

    def flush(self) -> None:
        pass

    def __str__(self) -> str:
        with self._lock:
            head, tail = "".join(self._head), "".join(self._tail)
            lost = self._size - len(head) - len(tail)
        return f"{head}\n[… {lost:,} characters were not kept …]\n{tail}" if lost else head + tail


class REPLSession(ABC):
    """Runs the code of one run, and keeps its variables from turn to turn."""

    # What the latest turn has printed so far.
    output: Output

    @abstractmethod
    def names(self) -> Collection[str]: ...

    @abstractmethod
    async def run(self, code: str, hidden: Collection[str], added: Mapping[str, Any]) -> ExecResult:
        """Run one turn's code. `hidden` and `added` hold for this turn only."""


class BaseREPL(ABC):
    """Settings for running code. One may serve many runs at once, since each has its own session."""

    @abstractmethod
    def start(self, variables: Mapping[str, Any], nest: Nest | None) -> REPLSession:
        """Begin a session with these variables. Without `nest`, the code has no `invoke`."""

    @abstractmethod
    def instructions(self, *, may_nest: bool) -> str:
        """What the model must know of this REPL."""


def checked_seconds(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise ValueError(f"exec_timeout must be a number of seconds above 0, or None for no limit; got {seconds!r}.")
    return None if seconds == float("inf") else seconds


def top_level(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that are in no function or class."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from top_level(child)


def note_places(error: BaseException, places: Iterable[tuple[str, int]]) -> None:
    """Add to an error the lines of the model's code that it passed, given as (source, line number)."""
    for source, number in list(dict.fromkeys(places))[-_MAX_PLACES:]:
        line = "".join(source.split("\n")[number - 1 : number])
        note = f"  at line {number}: {one_line(line)}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
