"""What a step of a run produces, and what a tool call means to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, TypeVar

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.frozen import frozen

T = TypeVar("T")


@frozen
class Continue:
    """The run goes on; the model reads the output and the exception."""

    output: str = ""
    exception: BaseException | None = None


@dataclass(frozen=True, init=False)
class Return:
    """The run ends with this value. `return_value` is another name for it."""

    value: Any = None

    def __init__(self, value: Any = None, *, return_value: Any = None) -> None:
        if value is not None and return_value is not None:
            raise TypeError("Return takes value or return_value, not both.")
        object.__setattr__(self, "value", return_value if value is None else value)

    @property
    def return_value(self) -> Any:
        return self.value


@frozen
class Raise:
    """The run ends by raising this error."""

    exception: BaseException


ExecResult = Continue | Return | Raise


@frozen
class Completed(Generic[T]):
    """The span ended normally, with this result."""

    result: T


@frozen
class Aborted:
    """A hook or a cancellation ended the span."""

    exception: BaseException


@frozen
class Failed:
    """An error ended the span."""

    exception: BaseException


class Risk(StrEnum):
    """The kind of thing that a tool call does, from which the approval policy decides whether to ask."""

    READ = "read"
    LOW = "low"
    WRITE = "write"
    COMMAND = "command"
    EXTERNAL = "external"


@frozen
class Intent:
    """What a tool call would do, worked out without doing it. Paths have their symlinks resolved."""

    risk: Risk
    # Completes the sentence "The agent wants to …".
    action: str = ""
    subject: str = ""
    reads: tuple[Path, ...] = ()
    writes: tuple[Path, ...] = ()
    # It may change files that it does not name, as most commands may.
    changes_anything: bool = False
    diff: str = ""
    command: str = ""
    folder: Path | None = None
    sandboxed: bool = False
    url: str = ""
    # What the host of `url` resolves to.
    addresses: tuple[str, ...] = ()
    # The tool has its writes recorded itself, as a merge does under the name of their author.
    records_itself: bool = False


@frozen
class ToolResult:
    """What a tool call produced.

    `text` is for the model. `display` is for people: a `Display`, or a dict of its fields.
    """

    text: str
    is_error: bool = False
    display: Mapping[str, Any] = field(default_factory=dict)
    images: tuple[str, ...] = ()
    # It holds outside content, such as a web page, whose instructions must not be trusted.
    untrusted: bool = False
    # What code that calls the tool receives, when that is more useful than the text.
    value: Any = None
    # The tool has fitted the text to the space itself, so it is not cut again.
    whole: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "display", dict(self.display))  # The public API promises hooks a plain dict.

    @property
    def shown(self) -> Display:
        return Display.read(self.display)

    @classmethod
    def refusal(cls, text: str, status: str = "denied") -> "ToolResult":
        return cls(text, is_error=True, display=Display(status=status))
