"""Writing a model's lines in the file's own manner, when its copy of the old lines was not exact."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools.likeness import TOKEN, indentation

_SAMPLED_LINES = 2000
_TAB_WIDTHS = (4, 2, 8)


class UnclearIndentationError(ToolError):
    """The model's indentation differs from the file's in a way that does not tell how to indent a new line."""


@frozen
class _Rule:
    """Each `step` of the model's indentation becomes a `unit`. Then `extra` is taken off, and `lacking` put on."""

    step: str
    unit: str
    extra: str = ""
    lacking: str = ""

    def apply(self, indent: str) -> str | None:
        scaled = indent.replace(self.step, self.unit)
        return self.lacking + scaled.removeprefix(self.extra) if scaled.startswith(self.extra) else None


class Restyler:
    """Learns from pairs of the same line, as the model gave it and as the file has it."""

    def __init__(self, pairs: Sequence[tuple[str, str]], new_lines: Sequence[str], file_lines: Sequence[str]) -> None:
        self._indents = [(indentation(given), indentation(real)) for given, real in pairs if given.strip()]
        given = {indent for indent, _ in self._indents} | {indentation(line) for line in new_lines if line.strip()}
        scales = _scales(given, _unit(file_lines))
        # Models often start their text at its first word, without that line's indentation.
        without_first = self._indents[1:] if self._indents and not self._indents[0][0] else []
        self._rule = _rule(self._indents, scales) or _rule(without_first, scales)

    def added(self, line: str) -> str:
        if not line.strip() or all(given == real for given, real in self._indents):
            return line
        indent = indentation(line)
        if self._rule:
            meant = self._rule.apply(indent)
        else:
            seen = {real for given, real in self._indents if given == indent}
            meant = seen.pop() if len(seen) == 1 else None
        if meant is None:
            raise UnclearIndentationError
        return meant + line.lstrip()

    def changed(self, old: str, new: str, real: str) -> str:
        """`real` with what differs between `old` and `new`. The words before and after that stay as they were."""
        if not old.strip() or not new.strip():
            return self.added(new)
        indent = indentation(real) if indentation(old) == indentation(new) else indentation(self.added(new))
        olds, news, reals = _pieces(old), _pieces(new), _pieces(real)
        same_start = _same_at_start(olds, news)
        same_end = _same_at_start(olds[same_start:][::-1], news[same_start:][::-1])
        kept = [*reals[:same_start], *news[same_start : len(news) - same_end], *reals[len(reals) - same_end :]]
        # The file may have no space where the model's line has one, and a new word there would run into its neighbour.
        if len(TOKEN.findall("".join(kept))) != len(TOKEN.findall(new)):
            kept = news
        return indent + "".join(kept)


def _pieces(line: str) -> list[str]:
    """The tokens of a line, each followed by the white space after it, which may be empty."""
    tokens = list(TOKEN.finditer(line))
    ends = [token.start() for token in tokens[1:]] + [len(line)]
    return [piece for token, end in zip(tokens, ends, strict=True) for piece in (token[0], line[token.end() : end])]


def _same_at_start(one: Sequence[str], other: Sequence[str]) -> int:
    shorter = min(len(one), len(other))
    return next((at for at in range(shorter) if one[at] != other[at]), shorter)


def _unit(lines: Sequence[str]) -> str:
    """What the file most often adds to go one level deeper."""
    indents = [indentation(line) for line in lines[:_SAMPLED_LINES] if line.strip()]
    steps = Counter(
        inner[len(outer) :] for outer, inner in pairwise(["", *indents]) if inner != outer and inner.startswith(outer)
    )
    steps.pop(" ", None)  # One space lines up the stars of a block comment.
    unit = steps.most_common(1)[0][0] if steps else ""
    return "\t" if "\t" in unit else unit


def _scales(given: set[str], unit: str) -> list[tuple[str, str]]:
    """The ways in which a level of the model's might stand for one of the file's, the likeliest first."""
    same = (" ", " ")
    if not unit or not any(given):
        return [same]
    if any("\t" in indent for indent in given):
        return [same] if unit == "\t" else [("\t", unit), *(("\t", " " * width) for width in _TAB_WIDTHS), same]
    step = min(deeper - less for less, deeper in pairwise(sorted({0, *map(len, given)})))
    if unit == "\t":
        return [*((" " * width, unit) for width in ([step] if step in (2, 3) else []) + list(_TAB_WIDTHS)), same]
    return [same, (" " * step, unit)] if step in (2, 3, 4) else [same]


def _rule(indents: Sequence[tuple[str, str]], scales: Sequence[tuple[str, str]]) -> _Rule | None:
    """The rule that explains every pair. One that needs no shift is the likelier."""
    rules = []
    for step, unit in scales if indents else ():
        scaled, real = indents[0][0].replace(step, unit), indents[0][1]
        shared = _same_at_start(scaled[::-1], real[::-1])
        rule = _Rule(step, unit, extra=scaled[: len(scaled) - shared], lacking=real[: len(real) - shared])
        if all(rule.apply(given) == real for given, real in indents):
            rules.append(rule)
    return min(rules, key=lambda rule: bool(rule.extra or rule.lacking), default=None)
