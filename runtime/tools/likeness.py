"""When two texts are the same to a reader, and where in a file a text that is missing comes nearest."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

_MARKS = "\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\u3099\u309a\ufe20-\ufe2f"
# A word, or any other character that is not white space, with its accents.
TOKEN = re.compile(rf"\w[\w{_MARKS}]*|\S[{_MARKS}]*")
_PLAIN = str.maketrans(
    dict.fromkeys("‘’‚‛", "'")
    | dict.fromkeys("“”„‟", '"')
    | dict.fromkeys("‐‑‒–—−", "-")
    | dict.fromkeys("\xa0\u2002\u2003\u2007\u2008\u2009\u200a\u202f\u205f\u3000", " ")
)
DIFFERENCES = "white space, quotes or accents"
_MOST_SHOWN_LINES = 30
_MOST_SHOWN_COLUMNS = 300
_MOST_COMPARED_LINES = 5000
_MOST_LISTED = 10
# A line that occurs more often than this, such as a closing brace, says nothing about a place.
_COMMON = 20


def plain(text: str) -> str:
    """As it would be typed: with composed accents, straight quotes, and ordinary dashes and spaces."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_PLAIN)


def gist(text: str) -> str:
    """Equal for texts that differ only in white space and in what `plain` evens out. `a b` is not `ab`."""
    return " ".join(map(plain, TOKEN.findall(text)))


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def numbered(lines: Sequence[str], first: int, end: int) -> str:
    """These lines, counted from 0, as `read_file` shows them."""
    shown = range(max(first, 0), min(end, len(lines)))
    rows = []
    for at in shown[:_MOST_SHOWN_LINES]:
        line = lines[at].rstrip("\r\n")
        rows.append(f"{at + 1}\t{line[:_MOST_SHOWN_COLUMNS]}" + ("…" if len(line) > _MOST_SHOWN_COLUMNS else ""))
    if len(shown) > _MOST_SHOWN_LINES:
        rows.append(f"[read on with offset={shown[_MOST_SHOWN_LINES] + 1}]")
    return "\n".join(rows)


def places(lines: Sequence[str], starts: Sequence[int]) -> str:
    """The first few of several places, each with the line before it, which is often what tells them apart."""
    shown = sorted({at for start in starts[:_MOST_LISTED] for at in (start - 1, start)})
    return "\n".join(filter(None, (numbered(lines, at, at + 1) for at in shown)))


def line_numbers(starts: Sequence[int]) -> str:
    numbers = [str(start + 1) for start in dict.fromkeys(starts)]
    more = ", …" if len(numbers) > _MOST_LISTED else ""
    return f"line{'s' if len(numbers) > 1 else ''} {', '.join(numbers[:_MOST_LISTED])}{more}"


def nearest(lines: Sequence[str], wanted: Sequence[str]) -> str:
    """What to tell a model whose lines are not in the file."""
    squeezed, sought = (["".join(plain(line).split()) for line in each] for each in (lines, wanted))
    found: dict[str, list[int]] = defaultdict(list)
    for at, line in enumerate(squeezed):
        found[line].append(at)
    # Each wanted line that is in the file votes for where the text would start, and a longer one counts for more.
    votes: Counter[int] = Counter()
    for offset, line in enumerate(sought):
        if line and len(found.get(line, ())) <= _COMMON:
            votes.update({at - offset: len(line) for at in found.get(line, ())})
    longest = max(sought, key=len, default="")
    if longest and longest not in found and (like := _most_like(longest, list(found)[:_MOST_COMPARED_LINES])):
        votes.update({at - sought.index(longest): len(longest) // 2 + 1 for at in found[like][:_COMMON]})
    if not votes:
        return "Nothing there is like it: read the file, and copy the text from it."
    start = votes.most_common(1)[0][0]
    return f"Copy it from the nearest text, without the numbers:\n{numbered(lines, start - 1, start + len(wanted) + 1)}"


def _most_like(line: str, others: Sequence[str]) -> str | None:
    starts = {other[:_MOST_SHOWN_COLUMNS]: other for other in others}
    close = difflib.get_close_matches(line[:_MOST_SHOWN_COLUMNS], starts, n=1, cutoff=0.55)
    return starts[close[0]] if close else None
