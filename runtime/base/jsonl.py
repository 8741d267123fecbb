"""Append-only files of UTF-8 JSON Lines that start with a versioned header."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bandstand.runtime.base.files import json_bytes, make_private_folder
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.exceptions import StoreError

VERSION = 1


def encode(record: Mapping[str, Any]) -> bytes:
    return redact(json_bytes(record).decode()).encode()


def append(path: Path, lines: bytes, kind: str, header: Mapping[str, Any] | None = None) -> int:
    """Add whole lines, and return the file's size. After a crash or a full disk they start on a fresh line."""
    make_private_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        size = os.fstat(descriptor).st_size
        if not size:
            lines = encode({"format": f"bandstand.{kind}", "version": VERSION, **(header or {})}) + lines
        elif os.pread(descriptor, 1, size - 1) != b"\n":
            lines = b"\n" + lines
        rest = memoryview(lines)
        try:
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        except OSError:
            if len(rest) < len(lines):
                os.ftruncate(descriptor, size)  # The caller will try these lines again, and none may be doubled.
            raise
        return size + len(lines)
    finally:
        os.close(descriptor)


@dataclass
class Contents:
    """What could be read of one file, and how many of its lines were damaged."""

    header: dict[str, Any] = field(default_factory=dict)
    records: list[dict[str, Any]] = field(default_factory=list)
    damaged: int = 0


def read(path: Path) -> Contents:
    contents = Contents()
    try:
        with path.open("rb") as file:
            for line in file:
                _add_line(contents, line)
    except OSError as error:
        raise StoreError(f"Cannot read {short_path(path)}: {error.strerror}.") from error
    version = contents.header.get("version", VERSION)
    if not isinstance(version, int) or version > VERSION:
        raise StoreError(f"A newer Bandstand wrote {short_path(path)}: upgrade to open it.")
    return contents


def _add_line(contents: Contents, line: bytes) -> None:
    # A crash can leave a run of NULs, with whole records on either side of it.
    pieces = [piece for piece in line.split(b"\0") if piece.strip()]
    damaged = b"\0" in line
    for piece in pieces:
        try:
            record = json.loads(piece)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            damaged = True
        elif "format" in record:
            contents.header = contents.header or record
        else:
            contents.records.append(record)
    if damaged:
        contents.damaged += 1
