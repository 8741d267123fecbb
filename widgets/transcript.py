"""One agent's transcript."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from rich.segment import Segment
from textual.message import Message
from textual.strip import Strip

from bandstand.runtime.api.view import AgentView, Entry
from bandstand.widgets.canvas import bind
from bandstand.widgets.drawing.blocks import code_blocks
from bandstand.widgets.drawing.entries import Layout, can_fold, searchable_text, shown_text
from bandstand.widgets.drawing.lines import Line, Part, hints, spread
from bandstand.widgets.scroller import START, Place, Scroller

CACHED_ENTRIES = 300
MAX_MATCHES = 10_000
# Neighbours of these kinds stand together, without a blank line between.
_COMPACT = {"tool", "notice", "runtime"}


class Transcript(Scroller, can_focus=True):
    """Scrolls through an agent's entries, one section each, and lets the user fold, find and copy them."""

    FOCUS_ON_CLICK = False
    BINDING_GROUP_TITLE = "Transcript"
    BINDINGS = [
        bind("transcript.previous", "up,k,ctrl+up,alt+up", "move(-1)", "Previous block"),
        bind("transcript.next", "down,j,ctrl+down,alt+down", "move(1)", "Next block"),
        bind("transcript.first", "home,g", "move(-1000000000)", "First block"),
        bind("transcript.last", "end,G", "move(1000000000)", "Last block"),
        bind("transcript.fold", "enter,space", "fold", "Fold or unfold the block"),
        bind("transcript.copy", "c", "copy", "Copy the block as its source"),
        bind("transcript.copy_code", "b", "copy_code", "Copy a code block; again for the next"),
        bind("transcript.open_link", "o", "open_link", "Open a link in the block"),
        bind("transcript.leave", "escape,tab,i", "screen.focus_composer", "Back to the composer"),
    ]

    @dataclass
    class Copy(Message):
        """Asks the screen to copy `text`. `what` names it in the confirmation."""

        text: str
        what: str

    @dataclass
    class OpenLinks(Message):
        """Asks the screen to offer these links for opening."""

        urls: list[str]

    def __init__(self, welcome: Part) -> None:
        super().__init__()
        self.agent = AgentView("")
        self.top = None
        self.everything_unfolded = False
        self.cursor: int | None = None
        # Each match is the index of an entry, and the number of the match within that entry.
        self.matches: list[tuple[int, int]] = []
        self._welcome = welcome
        self._toggled: set[Entry] = set()
        self._layouts: OrderedDict[Entry, Layout] = OrderedDict()
        self._places: dict[str, Place | None] = {}
        self._seen: object = None
        self._code_copied = 0

    def show(self, agent: AgentView) -> None:
        if agent is not self.agent:
            # A new view with the same id means that another conversation was opened, so the saved places are void.
            self._places = {} if agent.id == self.agent.id else {**self._places, self.agent.id: self.top}
            self.agent = agent
            self.top = self._places.get(agent.id)
            self.selected = self.cursor = self.found = None
        self.redraw()

    def section_count(self) -> int:
        return len(self.agent.entries)

    def section(self, index: int) -> Sequence[Part]:
        entry = self.agent.entries[index]
        layout = self._layouts[entry] = self._layouts.get(entry) or Layout(entry)
        self._layouts.move_to_end(entry)
        if len(self._layouts) > CACHED_ENTRIES:
            self._layouts.popitem(last=False)
        return layout.parts(unfolded=self._unfolded(entry))

    def gap_before(self, index: int) -> bool:
        if not index:
            return True
        before, entry = self.agent.entries[index - 1 : index + 1]
        spacious = bool(before.display.diff) or (before.kind == "tool" and self._unfolded(before))
        return spacious or not {before.kind, entry.kind} <= _COMPACT

    def _unfolded(self, entry: Entry) -> bool:
        usually = entry.kind == "reply" or (self.everything_unfolded and entry.kind not in ("user", "parent"))
        return usually != (entry in self._toggled)

    def draw(self, width: int, height: int) -> Sequence[Line | Strip]:
        entries = self.agent.entries
        drawn = list(super().draw(width, height))
        if len(drawn) < height and all(entry.kind == "notice" for entry in entries) and self.agent.spec is None:
            drawn += self._welcome.draw(width, self.palette)
        latest = (len(entries), entries[-1].version) if entries else None
        if self.at_end:
            self._seen = latest
        elif latest != self._seen and drawn:
            palette = self.palette
            key = self.host.key_for("chat.to_end")
            news = [Segment("↓ new output   ", palette.accent), *hints([(key, "follow")], palette)]
            drawn[-1] = spread([], news, width, palette.surface)
        return drawn

    def decorate(self, place: Place, line: Line, width: int) -> Strip:
        strip = super().decorate(place, line, width)
        if place.section != self.cursor or _is_gap_before_entry(place):
            return strip
        return Strip([Segment("▌", self.palette.base + self.palette.accent), *strip.crop(1, width)], width)

    def scrolled(self) -> None:
        self.redraw()
        if self.at_end:
            self.top = None

    def toggle_everything(self) -> None:
        self.everything_unfolded = not self.everything_unfolded
        self._toggled.clear()
        self.go_to(Place(self.top.section, 0, -1) if self.top else None)

    def clicked(self, place: Place) -> None:
        entry = self.agent.entries[place.section] if place.section < self.section_count() else None
        if entry and not _is_gap_before_entry(place) and (entry.kind != "reply" or not self._unfolded(entry)):
            self._toggle(place.section)

    def _toggle(self, index: int) -> None:
        entry = self.agent.entries[index]
        if can_fold(entry):
            self._toggled ^= {entry}
            # The block's first line stays where it is, unless it was out of view.
            self.go_to(min(self.rows[0][0], Place(index, 0, -1)) if self.rows else START)

    def find(self, query: str) -> None:
        """Match `query` as it is typed, ignoring case unless it has a capital."""
        flags = 0 if query != query.lower() else re.IGNORECASE
        self.pattern = re.compile(re.escape(query), flags) if query else None
        self.matches = self._latest_matches(self.pattern) if self.pattern else []
        self.found = None
        self.redraw()

    def _latest_matches(self, pattern: re.Pattern[str]) -> list[tuple[int, int]]:
        """The matches in order. The search runs from the end, so that it is the oldest that the limit drops."""
        matches: list[tuple[int, int]] = []
        for index in reversed(range(self.section_count())):
            found = len(pattern.findall(searchable_text(self.agent.entries[index])))
            matches += [(index, number) for number in reversed(range(min(found, MAX_MATCHES)))]
            if len(matches) >= MAX_MATCHES:
                break
        return matches[::-1]

    def go_to_match(self, number: int) -> None:
        index, skip = self.matches[number]
        if not self.pattern or index >= self.section_count():
            return
        entry = self.agent.entries[index]
        if not self._unfolded(entry) and can_fold(entry):
            self._toggled ^= {entry}
        self.found = Place(index, 0, 0)
        for at, part in enumerate(self.section(index)):
            if not (here := len(self.pattern.findall(part.source))):
                continue
            lines = [y for y, line in enumerate(self.lines_of(part)) for _ in self.pattern.findall(line.text)] or [0]
            self.found = Place(index, at, lines[min(skip, len(lines) - 1)])
            skip -= here
            if skip < 0:
                break
        self.redraw()
        self.reveal(self.found)

    def begin_browsing(self) -> None:
        self.cursor = self.rows[-1][0].section if self.rows else None
        self.redraw()

    def end_browsing(self) -> None:
        self.cursor = None
        self.redraw()

    @property
    def _current(self) -> Entry | None:
        if self.cursor is None or self.cursor >= self.section_count():
            return None
        return self.agent.entries[self.cursor]

    def action_move(self, distance: int) -> None:
        if self.cursor is not None and self.section_count():
            self.cursor = min(max(self.cursor + distance, 0), self.section_count() - 1)
            self._code_copied = 0
            self.reveal(Place(self.cursor, 0, 0))

    def action_fold(self) -> None:
        if self._current and self.cursor is not None:
            self._toggle(self.cursor)

    def action_copy(self) -> None:
        if entry := self._current:
            self.post_message(self.Copy(entry.display.diff or shown_text(entry), "the block"))

    def action_copy_code(self) -> None:
        if self._current and (blocks := code_blocks(self._current.text)):
            number = self._code_copied % len(blocks)
            self._code_copied += 1
            self.post_message(self.Copy(blocks[number], f"code block {number + 1} of {len(blocks)}"))
        else:
            self.app.notify("This block has no code.")

    def action_open_link(self) -> None:
        parts = self.section(self.cursor) if self._current and self.cursor is not None else []
        styles = [
            each.style for part in parts if ":" in part.source for line in self.lines_of(part) for each in line.spans
        ]
        urls = dict.fromkeys(style.link for style in styles if style and style.link)
        self.post_message(self.OpenLinks(list(urls)))


def _is_gap_before_entry(place: Place) -> bool:
    return place.part == 0 and place.line == -1
