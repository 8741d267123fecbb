"""One agent's transcript."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rich.segment import Segment
from textual.message import Message
from textual.strip import Strip

from bandstand.runtime.api.view import AgentView, Entry
from bandstand.widgets.canvas import bind
from bandstand.widgets.drawing.blocks import code_blocks
from bandstand.widgets.drawing.calls import looks_row
from bandstand.widgets.drawing.delegation import Stage, heading_part, member_parts, waiting_parts
from bandstand.widgets.drawing.entries import Layout, can_fold, searchable_text, shown_text
from bandstand.widgets.drawing.lines import Line, Part, hints, spread
from bandstand.widgets.drawing.parts import indented
from bandstand.widgets.drawing.words import Naming
from bandstand.widgets.outline import Group, Outline, Section
from bandstand.widgets.scroller import START, Place, Scroller

CACHED_ENTRIES = 300
MAX_MATCHES = 10_000
# Neighbours of these kinds stand together, without a blank line between.
_COMPACT = {"tool", "notice", "runtime", "looks", "reasoning"}
# The most lines of its latest actions that a live child shows, and the rows kept for what leads up to its team.
MOST_ACTIONS = 4
ROWS_ABOVE_A_TEAM = 6
MOST_OF_A_CROWD = 12
ROOMY_FROM = 20


class Transcript(Scroller, can_focus=True):
    """Scrolls through the sections of an agent's `Outline`, and lets the user fold, find and copy them."""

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

    def __init__(self, welcome: Part | None = None) -> None:
        super().__init__()
        self.agent = AgentView("")
        self.top = None
        self.everything_unfolded = False
        self.cursor: int | None = None
        # Each match is an entry or a subagent, and the number of the match within it.
        self.matches: list[tuple[Entry | AgentView, int]] = []
        self.outline = Outline(self._unfolded)
        self._stage = Stage(lambda: self.host.now())
        self._welcome = welcome
        self._toggled: set[Section] = set()
        self._layouts: OrderedDict[Entry, Layout] = OrderedDict()
        # The parts of the other sections, each with what they were made for.
        self._blocks: dict[Section, tuple[object, list[Part]]] = {}
        self._places: dict[str, Place | None] = {}
        self._seen: object = None
        self._code_copied = 0

    def show(self, agent: AgentView, naming: Naming) -> None:
        self._stage.naming = naming
        if agent is not self.agent:
            # A new view with the same id means that another conversation was opened, so the saved places are void.
            self._places = {} if agent.id == self.agent.id else {**self._places, self.agent.id: self.top}
            self.agent = agent
            self.top = self._places.get(agent.id)
            self.selected = self.cursor = self.found = None
            self._blocks.clear()
        self.redraw()

    def section_count(self) -> int:
        return len(self.outline.sections)

    def section(self, index: int) -> Sequence[Part]:
        section = self.outline.sections[index]
        unfolded = self._unfolded(section)
        if not isinstance(section, Entry):
            return self._block_parts(section, unfolded, last=not self._is_member(index + 1))
        layout = self._layouts.get(section) or Layout(section, self._stage.naming.within(self.agent))
        self._layouts[section] = layout
        self._layouts.move_to_end(section)
        if len(self._layouts) > CACHED_ENTRIES:
            self._layouts.popitem(last=False)
        return layout.parts(unfolded=unfolded)

    def _block_parts(self, section: Group | AgentView, unfolded: bool, *, last: bool) -> list[Part]:
        if isinstance(section, Group):
            key: object = unfolded, section.children, [entry.version for entry in section.entries]
        else:
            key = unfolded, last, section.state, section.ended_at
        if (cached := self._blocks.get(section)) and cached[0] == key:
            return cached[1]
        if isinstance(section, AgentView):
            parts = member_parts(section, last, unfolded, self._stage)
        elif section.kind == "team":
            parts = [heading_part(section.children, unfolded, self._stage)]
        elif section.kind == "waiting":
            parts = waiting_parts(section.children, self._stage)
        else:
            row = partial(looks_row, section.entries, self._stage.naming.within(self.agent), unfolded)
            parts = [indented(Part(lambda width, palette: [row(width, palette)]))]
        self._blocks[section] = key, parts
        return parts

    def _is_member(self, index: int) -> bool:
        return index < self.section_count() and isinstance(self.outline.sections[index], AgentView)

    def gap_before(self, index: int) -> bool:
        if not index:
            return True
        before, section = self.outline.sections[index - 1 : index + 1]
        if isinstance(section, AgentView) or isinstance(before, AgentView):
            return not isinstance(section, AgentView)
        spacious = isinstance(before, Entry) and (bool(before.display.diff) or self._unfolded(before))
        return spacious or not {before.kind, section.kind} <= _COMPACT

    def _unfolded(self, section: Section) -> bool:
        kind = "" if isinstance(section, AgentView) else section.kind
        usually = kind == "reply" or (self.everything_unfolded and kind not in ("user", "parent", "notice"))
        return usually != (section in self._toggled)

    def draw(self, width: int, height: int) -> Sequence[Line | Strip]:
        entries = self.agent.entries
        self.outline.update(entries, self._stage.naming.agents)
        # The live children share the height, so that the whole team is in view at once.
        live = sum(not child.state.ended for child in self.agent.children)
        self._stage.rows = max(1, min((height - ROWS_ABOVE_A_TEAM) // max(live, 1) - 2, MOST_ACTIONS))
        self._stage.urgent_rows = max(3, min(height - 2 * ROWS_ABOVE_A_TEAM, MOST_OF_A_CROWD))
        self._stage.is_roomy = height >= ROOMY_FROM and self._stage.rows > 1
        drawn = list(super().draw(width, height))
        is_new = self.agent.spec is None and not self.agent.children
        if self._welcome and is_new and len(drawn) < height and all(entry.kind == "notice" for entry in entries):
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
        sections = self.outline.sections
        reading = sections[self.top.section] if self.top and self.top.section < len(sections) else None
        self.everything_unfolded = not self.everything_unfolded
        self._toggled.clear()
        self._regroup()
        self.go_to(Place(self._index_of(reading), 0, -1) if reading else None)

    def _regroup(self) -> None:
        self.outline.start_over()
        self.outline.update(self.agent.entries, self._stage.naming.agents)

    def _index_of(self, section: Section) -> int:
        """Its place or, while it is folded away, that of its group."""
        sections = self.outline.sections
        shown = section if section in sections else self.outline.group_of(section)
        return sections.index(shown) if shown and shown in sections else max(len(sections) - 1, 0)

    def clicked(self, place: Place) -> None:
        if place.section < self.section_count() and not _is_gap_before_entry(place):
            section = self.outline.sections[place.section]
            if not (isinstance(section, Entry) and section.kind == "reply" and self._unfolded(section)):
                self._toggle(place.section)

    def _toggle(self, index: int) -> None:
        if _can_fold(section := self.outline.sections[index]):
            self._toggled ^= {section}
            self._regroup()
            # The block's first line stays where it is, unless it was out of view.
            self.go_to(min(self.rows[0][0], Place(index, 0, -1)) if self.rows else START)

    def find(self, query: str) -> None:
        """Match `query` as it is typed, ignoring case unless it has a capital."""
        flags = 0 if query != query.lower() else re.IGNORECASE
        self.pattern = re.compile(re.escape(query), flags) if query else None
        self.matches = self._latest_matches(self.pattern) if self.pattern else []
        self.found = None
        self.redraw()

    def _latest_matches(self, pattern: re.Pattern[str]) -> list[tuple[Entry | AgentView, int]]:
        """The matches in order. The search runs from the end, so that it is the oldest that the limit drops."""
        matches: list[tuple[Entry | AgentView, int]] = []
        for each in reversed(self.outline.searchable()):
            text = searchable_text(each) if isinstance(each, Entry) else _source_of(each, with_task=True)
            matches += [(each, number) for number in reversed(range(min(len(pattern.findall(text)), MAX_MATCHES)))]
            if len(matches) >= MAX_MATCHES:
                break
        return matches[::-1]

    def go_to_match(self, number: int) -> None:
        target, skip = self.matches[number]
        if not self.pattern or not self.section_count():
            return
        for section in filter(None, [self.outline.group_of(target), target]):
            if not self._unfolded(section) and _can_fold(section):
                self._toggled ^= {section}
        self._regroup()
        index = self._index_of(target)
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
    def _current(self) -> Section | None:
        if self.cursor is None or self.cursor >= self.section_count():
            return None
        return self.outline.sections[self.cursor]

    def action_move(self, distance: int) -> None:
        if self.cursor is not None and self.section_count():
            self.cursor = min(max(self.cursor + distance, 0), self.section_count() - 1)
            self._code_copied = 0
            self.reveal(Place(self.cursor, 0, 0))

    def action_fold(self) -> None:
        if self._current and self.cursor is not None:
            self._toggle(self.cursor)

    def action_copy(self) -> None:
        if section := self._current:
            self.post_message(self.Copy(_source_of(section), "the block"))

    def action_copy_code(self) -> None:
        if self._current and (blocks := code_blocks(_source_of(self._current))):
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


def _can_fold(section: Section) -> bool:
    return can_fold(section) if isinstance(section, Entry) else isinstance(section, AgentView) or section.can_fold


def _source_of(section: Section, *, with_task: bool = False) -> str:
    if isinstance(section, Entry):
        return section.display.diff or shown_text(section)
    if isinstance(section, Group):
        members: Sequence[Section] = section.children or section.entries
        return "\n\n".join(map(_source_of, members))
    task = section.spec.task if section.spec else ""
    return f"{section.name} {task}\n{section.answer}" if with_task else section.answer or task


def _is_gap_before_entry(place: Place) -> bool:
    return place.part == 0 and place.line == -1
