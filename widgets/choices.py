"""A list to choose from, and the fuzzy matching that narrows it."""

import re
from collections.abc import Sequence

from rich.segment import Segment
from textual import events
from textual.message import Message

from bandstand.runtime.base.frozen import frozen
from bandstand.widgets.canvas import Canvas
from bandstand.widgets.drawing.lines import Line, cell, span, spread, width_of

_NO_MATCH = 4


@frozen
class Choice:
    """One row of a list: the `value` that picking it yields, and the texts that show it."""

    value: str
    label: str
    detail: str = ""
    note: str = ""
    # Accepting it as a completion also sends the message.
    final: bool = False
    # More words that a search may match.
    keywords: str = ""


def in_order(query: str) -> str:
    """A pattern for the query's characters in order on one line. It never backtracks."""
    return "".join(f"[^{re.escape(each)}\\n]*+{re.escape(each)}" for each in query)


def narrowed(choices: Sequence[Choice], query: str) -> list[Choice]:
    """Best first: labels that start with the query, then hold it, then other text that does, then loose matches."""
    words = query.lower().split()
    if not words:
        return list(choices)
    loose = re.compile(in_order("".join(words)))

    def rank(choice: Choice) -> int:
        label = choice.label.lower()
        if all(word in label for word in words):
            return 0 if label.lstrip("/").startswith(words[0].lstrip("/")) else 1
        everything = f"{label} {choice.detail} {choice.keywords}".lower()
        if all(word in everything for word in words):
            return 2
        return 3 if loose.match(label) else _NO_MATCH

    ranked = sorted((rank(choice), at) for at, choice in enumerate(choices))
    return [choices[at] for score, at in ranked if score != _NO_MATCH]


class ChoiceList(Canvas):
    """A scrolling list with a cursor, for pickers and completions. Its owner handles the keys."""

    class Picked(Message):
        """The user has clicked a choice, which is `current` by the time this arrives."""

    def __init__(self, *, id: str | None = None, empty: str = "") -> None:
        super().__init__(id=id)
        self.choices: Sequence[Choice] = []
        self.index = self._first = 0
        # Whether the user has moved the cursor since the choices last changed.
        self.moved = False
        self._empty = empty

    @property
    def current(self) -> Choice | None:
        return self.choices[self.index] if self.choices else None

    def offer(self, choices: Sequence[Choice], *, rows: int, start: str | None = None) -> None:
        if choices != self.choices:
            self.choices = choices
            self._first = 0
            self.moved = False
            self.index = next((at for at, choice in enumerate(choices) if choice.value == start), 0)
        self.set_rows(rows)

    def move(self, distance: int) -> None:
        if self.choices:
            moved = self.index + distance
            self.index = moved % len(self.choices) if abs(distance) == 1 else min(max(moved, 0), len(self.choices) - 1)
            self.moved = True
            self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Line]:
        palette = self.palette
        self._first = min(max(self._first, self.index - height + 1), self.index)
        shown = self.choices[self._first : self._first + height]
        widest = max((width_of([span(choice.label)]) for choice in self.choices[:300] or shown), default=0)
        notes = max((width_of([span(choice.note)]) for choice in shown), default=0)
        details = 16 if any(choice.detail for choice in shown) else 0
        column = min(widest, max(width - 6 - notes - details, width // 3))
        lines = []
        for at, choice in enumerate(shown, self._first):
            chosen = at == self.index
            style = palette.bold if chosen else palette.text
            label = cell(choice.label, column, style) if choice.detail else span(choice.label, style)
            left = [Segment("› " if chosen else "  ", palette.accent), label]
            if choice.detail:
                left.append(span(f"  {choice.detail}", palette.muted))
            right = [span(choice.note, palette.muted)] if choice.note else []
            lines.append(spread(left, right, width, palette.selection if chosen else None))
        return lines or [Line([span(f"   {self._empty}", palette.muted)])]

    def on_click(self, event: events.Click) -> None:
        if self._first + event.y < len(self.choices):
            self.index = self._first + event.y
            self.moved = True
            self.post_message(self.Picked())

    def on_mouse_scroll_down(self) -> None:
        self.move(2)

    def on_mouse_scroll_up(self) -> None:
        self.move(-2)
