"""A line for each event, on the console or in a file."""

import contextvars
import logging
import sys
import time
from dataclasses import fields
from pathlib import Path
from typing import Any, TextIO

from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.previews import preview
from bandstand.runtime.base.text import money, printable
from bandstand.runtime.exceptions import ConfigError, StaleQueryError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.results import ExecResult, ToolResult
from bandstand.runtime.llm.responses import LLMResponse
from bandstand.runtime.tracing.observer import Observer, error_text, exec_text

# The events that are logged at INFO, and the fields shown of each. DEBUG shows every event and field.
_INFO_FIELDS: dict[type[ev.Event], tuple[str, ...]] = {
    ev.InvokeEnter: ("parent_invoke_id", "inputs"),
    ev.InvokeExit: ("outcome",),
    ev.LLMQueryExit: ("model", "iteration", "outcome"),
    ev.LLMQueryRetry: ("model", "attempt_number", "exception", "wait_seconds"),
    ev.REPLExecEnter: ("iteration", "code"),
    ev.REPLExecExit: ("iteration", "outcome"),
    ev.ToolCallEnter: ("name", "arguments"),
    ev.ToolCallExit: ("name", "outcome"),
}


class _Logger(Observer):
    """Formats each event as one line. A subclass says where the line goes."""

    def __init__(self, *, level: int | str = logging.INFO, max_field_length: int | None = 500) -> None:
        super().__init__()
        number = logging.getLevelNamesMapping().get(level.upper()) if isinstance(level, str) else level
        if not isinstance(number, int):
            raise ValueError(f'There is no level {level!r}: use "DEBUG", "INFO", "WARNING" or "ERROR".')
        if max_field_length is not None and max_field_length < 1:
            raise ValueError("max_field_length must be 1 or more, or None for no limit.")
        self.level = number
        self.max_field_length = max_field_length

    def write(self, line: str) -> None:
        raise NotImplementedError

    def observe(self, event: ev.Event) -> None:
        level = _level_of(event)
        if level < self.level:
            return
        everything = [each.name for each in fields(event) if each.name not in ("run", "timestamp", "billed")]
        names = everything if self.level <= logging.DEBUG else _INFO_FIELDS.get(type(event), ())
        facts = {name: value for name in names if (value := getattr(event, name)) is not None}
        shown = [f"{key}={self._text(part)}" for name, value in facts.items() for key, part in _parts(name, value)]
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.timestamp))
        who = " ".join(filter(None, [event.run.name, event.invoke_id, event.run.purpose]))
        head = f"{moment} {logging.getLevelName(level):<7} {'  ' * (event.depth - 1)}[{who}] {type(event).__name__}"
        self.write(printable(" ".join([head, *shown])).replace("\n", "\\n") + "\n")

    def _text(self, value: object) -> str:
        limit = self.max_field_length or sys.maxsize
        text = preview(value, min(sys.maxsize, limit * 4 + 100))
        return text if len(text) <= limit else text[:limit] + "…"


class PrintLogger(_Logger):
    """Prints events to standard output."""

    def write(self, line: str) -> None:
        # An empty context keeps a nested run's lines from being captured as the output of its parent's code.
        contextvars.Context().run(_print, line)


class FileLogger(_Logger):
    """Appends events to a file."""

    def __init__(
        self, file_path: str | Path, *, level: int | str = logging.INFO, max_field_length: int | None = 2000
    ) -> None:
        super().__init__(level=level, max_field_length=max_field_length)
        self.file_path = Path(file_path).expanduser().absolute()
        self._file: TextIO | None = None

    def open(self) -> None:
        try:
            self.file_path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.file_path.open("a", encoding="utf-8", buffering=1)
        except OSError as error:
            raise ConfigError(
                f"Cannot write {short_path(self.file_path)}: {error.strerror}. Name another file."
            ) from error

    def write(self, line: str) -> None:
        if self._file:
            self._file.write(line)

    def close(self, exc: BaseException | None) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


def _print(line: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def _level_of(event: ev.Event) -> int:
    outcome = getattr(event, "outcome", None)
    if isinstance(getattr(outcome, "exception", None), StaleQueryError):
        return logging.DEBUG
    if isinstance(outcome, ev.Failed):
        return logging.ERROR
    if isinstance(outcome, ev.Aborted) or isinstance(event, ev.LLMQueryRetry):
        return logging.WARNING
    return logging.INFO if type(event) in _INFO_FIELDS else logging.DEBUG


def _parts(name: str, value: Any) -> list[tuple[str, object]]:
    """The keys and values with which one field of an event is shown."""
    match value:
        case ev.Completed():
            return _parts("result", value.result)
        case ev.Aborted() | ev.Failed():
            return [(type(value).__name__.lower(), error_text(value.exception))]
        case BaseException():
            return [(name, error_text(value))]
        case LLMResponse():
            calls = ",".join(call["function"]["name"] for call in value.tool_calls)
            said = [(key, text) for key, text in (("calls", calls), ("content", value.content)) if text]
            return [("tokens", f"{value.prompt_tokens}+{value.completion_tokens}"), ("cost", money(value.cost)), *said]
        case ToolResult():
            return [("error" if value.is_error else name, value.text)]
    if isinstance(value, ExecResult):
        return [(name, exec_text(value, 1_000_000))]
    if name == "messages":
        return [(name, len(value)), *(("last", message["content"]) for message in value[-1:])]
    return [(name, value)]
