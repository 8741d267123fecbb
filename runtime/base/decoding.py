"""The one way that a file's bytes become text."""

import codecs
import json

# Names an error handler that reads bytes which are not UTF-8 as older Windows editors meant them.
_AS_WINDOWS = "bandstand-cp1252"
_SNIFFED_BYTES = 8192
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def to_text(data: bytes, errors: str = _AS_WINDOWS) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark. `errors` is as for `bytes.decode`."""
    return data.decode(json.detect_encoding(data), errors)


def is_binary(data: bytes) -> bool:
    """As git judges it, by a zero byte near the start, except that UTF-16 and UTF-32 with a mark are text."""
    return b"\0" in data[:_SNIFFED_BYTES] and not data.startswith(_WIDE_MARKS)


def _read_as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS, _read_as_windows)
