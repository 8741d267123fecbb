"""Commands, replies, errors and news as JSON. What is read is checked against the declared types."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bandstand.runtime import exceptions
from bandstand.runtime.api.client import News
from bandstand.runtime.api.command import COMMAND_TYPES, Command, Reply
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.updates import UPDATE_TYPES
from bandstand.runtime.base.text import describe_error
from bandstand.runtime.exceptions import BandstandError

_SNAPSHOT = "snapshot"


def encode_command(command: Command[Any]) -> str:
    return _encode({"type": type(command).__name__, "value": command})


def decode_command(text: str) -> Command[Any]:
    command: Command[Any] = _decode_tagged(text, COMMAND_TYPES)
    return command


def encode_news(news: News) -> str:
    return _encode({"type": _SNAPSHOT if isinstance(news, Snapshot) else news.type, "value": news})


def decode_news(text: str) -> News:
    news: News = _decode_tagged(text, {_SNAPSHOT: Snapshot, **UPDATE_TYPES})
    return news


def encode_reply(reply: object) -> str:
    return _encode({"value": reply})


def encode_error(error: BaseException) -> str:
    """It names the nearest class that every front end knows, and none for a fault that is not the user's doing."""
    known = (kind.__name__ for kind in type(error).__mro__ if kind.__module__ == exceptions.__name__)
    return _encode({"error": describe_error(error), "kind": next(known, "")})


def decode_reply(command: Command[Reply], text: str) -> Reply:
    """The reply to this command. If the command failed, its error is raised."""
    message = json.loads(text)
    if "error" in message:
        raise getattr(exceptions, message["kind"], RuntimeError)(message["error"])
    reply: Reply = _checked(command.reply_type(), message["value"])
    return reply


def _encode(message: Mapping[str, object]) -> str:
    return json.dumps(message, default=_plain)


def _plain(value: object) -> object:
    kind: type = type(value)
    if (names := _field_names(kind)) is not None:
        return {name: getattr(value, name) for name in names}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"A {type(value).__name__} is not data, and cannot pass between a front end and the runtime.")


@functools.cache
def _field_names(kind: type) -> tuple[str, ...] | None:
    """None if it is no dataclass. A snapshot holds thousands of one kind."""
    return tuple(field.name for field in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else None


def _decode_tagged(text: str, types: Mapping[str, type]) -> Any:
    try:
        message = json.loads(text)
        kind, value = types[message["type"]], message["value"]
    except (ValueError, LookupError, TypeError) as error:
        raise BandstandError(f"This is no message that Bandstand knows: {text[:80]!r}") from error
    return _checked(kind, value)


def _checked(kind: Any, value: object) -> Any:
    try:
        return adapter_for(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise BandstandError(f"{getattr(kind, '__name__', kind)} is not valid: {place}: {first['msg']}.") from error


# Building an adapter is slow, so each is built once.
adapter_for: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)
