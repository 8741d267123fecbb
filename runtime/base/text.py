"""Making outside text safe to show, and short enough to send."""

import math
import re
from collections.abc import Iterable

_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_INVISIBLES = "\xa0\xad\u061c\u180e\u2000-\u200f\u202f\u205f-\u2064\u3164\ufeff\U000e0000-\U000e007f"
_UNSAFE = re.compile(f"[{_CONTROLS}]")
_MISLEADING = re.compile(f"[{_CONTROLS}{_INVISIBLES}]")
_TERMINAL_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Za-z])")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control characters become visible escapes."""
    return _UNSAFE.sub(_escape, text.replace("\r\n", "\n"))


def revealed(text: str) -> str:
    """Text that hides nothing, for approvals: CR and invisible characters are escaped too."""
    return _MISLEADING.sub(_escape, text)


def plain_output(text: str) -> str:
    """A program's output without colours, and with only the last state of each progress line."""
    if "\x1b" in text:
        text = _TERMINAL_SEQUENCE.sub("", text)
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return text


def well_formed(text: str) -> str:
    """Text without lone surrogates, which providers reject."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def one_line(text: str, limit: int = 200) -> str:
    # A huge text is cut before it is split, with room to spare for the white space that will collapse.
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def head_and_tail(text: str, limit: int, note: str = "") -> str:
    """The start and end of a long text, cut at line ends where one is near.

    `{offset}` in `note` becomes the position of the first character that is left out.
    """
    if len(text) <= limit:
        return text
    half = limit // 2
    head, tail = text[:half], text[len(text) - half :]
    if (end := head.rfind("\n")) > half * 0.8:
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < half * 0.2:
        tail = tail[start + 1 :]
    note = note.replace("{offset}", str(len(head)))
    return f"{head}\n[… {len(text) - len(head) - len(tail):,} characters left out{note} …]\n{tail}"


def count(number: int, noun: str, plural: str = "") -> str:
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    if 0 < dollars < 0.001:
        return f"${dollars:.4f}" if dollars >= 0.0001 else "<$0.0001"
    return f"${dollars:.3f}" if 0 < dollars < 0.0995 else f"${dollars:,.2f}"


def parse_dollars(text: str) -> float | None:
    """An amount as people type it. "off" is infinity; nonsense is None."""
    text = text.strip().lower().rpartition("$")[2]
    if text in ("off", "none", "no cap"):
        return math.inf
    try:
        amount = float(text.replace(",", "") if "." in text else text)
    except ValueError:
        return None
    return amount if 0 <= amount < math.inf else None


def short_number(number: int) -> str:
    for size, suffix in ((1_000_000, "M"), (1_000, "k")):
        # The thresholds allow for rounding: 999,500 is "1M" and not "1000k", and 9,950 is "10k".
        if number >= size * 0.9995:
            decimals = 0 if number >= 9.95 * size else 1
            return f"{number / size:.{decimals}f}".removesuffix(".0") + suffix
    return str(number)


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence that names the nearest known word, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def describe_error(error: BaseException) -> str:
    """One line for any error. Bandstand's own are shown as they are, and others with the name of their class."""
    from bandstand.runtime.exceptions import BandstandError

    if isinstance(error, BaseExceptionGroup):
        return " ".join(dict.fromkeys(describe_error(each) for each in error.exceptions))
    if isinstance(error, BandstandError):
        return str(error)
    return one_line(f"{type(error).__name__}: {error}".removesuffix(": "), 500)
