"""Base64 tells a model nothing and costs a token for every two or three characters, so it is shown folded."""

import re
from collections.abc import Callable

SHORTEST_FOLDED = 1000
_KEPT_START = 24
_DIGIT = "[A-Za-z0-9+/]"
# Either lines of the two usual widths, whose ends may be JSON escapes, or one unbroken run.
_BASE64 = re.compile(
    rf"(?<!{_DIGIT})(?:(?:(?:{_DIGIT}{{76}}|{_DIGIT}{{64}})(?:\r?\n|\\n)){{12,}}+|{_DIGIT}{{{SHORTEST_FOLDED},}}+=?=?)"
)
FOLD = re.compile(r"\[… [\d,]+ characters of base64 folded")


def folded(text: str, way_back: Callable[[int], str] = lambda offset: "") -> str:
    """The text with a short note in place of each long run of base64. `way_back` says how to read from an offset."""

    def note(run: re.Match[str]) -> str:
        start = run[0][:SHORTEST_FOLDED]
        # A long number, a hexadecimal dump or a strand of DNA has fewer kinds of characters.
        if not all(re.search(kind, start) for kind in ("[a-z]", "[A-Z]", "[0-9]")):
            return run[0]
        end = "\n" if run[0].endswith("\n") else ""
        hidden = len(run[0]) - _KEPT_START
        return f"{start[:_KEPT_START]}[… {hidden:,} characters of base64 folded{way_back(run.start())} …]{end}"

    return _BASE64.sub(note, text) if len(text) >= SHORTEST_FOLDED else text
