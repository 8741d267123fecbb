"""The whole team as tiles, in place of the transcript."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.cells import cell_len
from rich.segment import Segment
from textual import events

from bandstand.runtime.api.view import AgentView, ConversationView, State
from bandstand.runtime.base.text import count
from bandstand.widgets.agent_list import AgentList
from bandstand.widgets.drawing import agents
from bandstand.widgets.drawing.boxes import FRAME, boxed
from bandstand.widgets.drawing.delegation import appearance
from bandstand.widgets.drawing.lines import BLANK, Line, cell, clip, hints, span, spread, width_of, wrap
from bandstand.widgets.drawing.parts import filled

# A tile is a frame with the agent's task and latest actions. Where those do not fit, it is one line.
NARROWEST_TILE = 38
ROOMY_TILE = 58
SHORTEST_TILE = 4
TALLEST_TILE = 18
HEADING_ROWS = 2
_TITLES = {agents.NEEDS_USER: "For you", agents.AT_WORK: "At work", agents.IN_LINE: "Queued", agents.ENDED: "Ended"}


@dataclass
class _Shelf:
    """A row of tiles of one size or, with no agents, a title."""

    agents: list[AgentView]
    across: int = 1
    height: int = 1
    title: str = ""


def _shelves(members: list[AgentView], across: int, height: int) -> list[_Shelf]:
    return [_Shelf(members[at : at + across], across, height) for at in range(0, len(members), across)]


def arrange(team: list[AgentView], width: int, height: int) -> list[_Shelf]:
    """The largest tiles at which everyone fits. Failing that, those who matter least get the least room."""
    most = max(1, width // NARROWEST_TILE)
    for across in range(max(1, min(len(team), width // ROOMY_TILE, math.ceil(math.sqrt(len(team))))), most + 1):
        tall = height // max(1, math.ceil(len(team) / across))
        if tall >= (SHORTEST_TILE if across == most else SHORTEST_TILE + 2):
            return _shelves(team, across, min(tall, TALLEST_TILE))
    groups = {urgency: list(members) for urgency, members in groupby(team, agents.urgency)}
    names = max(1, width // min(max(cell_len(each.name) for each in team) + 4, NARROWEST_TILE))
    shelves: list[_Shelf] = []
    for urgent, working in ((6, 6), (5, 5), (4, 4), (4, 1), (1, 1)):
        shelves = []
        for urgency, members in groups.items():
            sizes = {agents.NEEDS_USER: (most, urgent), agents.AT_WORK: (most, working)}
            shelves.append(
                _Shelf([], height=2 if shelves or height > 20 else 1, title=f"{_TITLES[urgency]} · {len(members)}")
            )
            shelves += _shelves(members, *sizes.get(urgency, (names, 1)))
        active = sum(each.height for each in shelves if each.agents and agents.urgency(each.agents[0]) < agents.IN_LINE)
        # The first who need the user keep their frames even if the rest must then be scrolled to.
        if sum(each.height for each in shelves) <= height or (working == 1 and active <= height):
            break
    return shelves


class Overview(AgentList):
    """Shows every subagent at once, those who need the user first. It has the keys of the list."""

    def __init__(self) -> None:
        super().__init__()
        self._arranged: list[_Shelf] = []
        # The shelves in view, each with the row at which it starts.
        self._in_view: list[tuple[int, _Shelf]] = []
        self._longest_name = 0
        # The lines of each shelf in view, by the first line of each of its tiles.
        self._joined: dict[tuple[Line, ...], list[Line]] = {}
        self._tiles: dict[AgentView, tuple[object, list[Line]]] = {}

    def show_team(self, team: list[AgentView]) -> None:
        self.agents = agents.by_urgency(team)
        self._longest_name = max((cell_len(each.name) for each in team), default=0)
        if self.selected not in self.agents:
            self.selected = next(iter(self.agents), None)
            self._tiles.clear()
        self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Line]:
        room = height - HEADING_ROWS
        self._arranged = arrange(self.agents, width - 1, room) if self.agents else []
        self._scroll_to_selection(room)
        self._in_view = []
        before, self._joined = self._joined, {}
        lines: list[Line] = []
        for shelf in self._arranged[self._first :]:
            if len(lines) + shelf.height > room and lines:
                break
            self._in_view.append((HEADING_ROWS + len(lines), shelf))
            lines += self._shelf(shelf, width, before)
        self._shown = [agent for _, shelf in self._in_view for agent in shelf.agents]
        return [BLANK, self._heading(width), *lines]

    def _scroll_to_selection(self, room: int) -> None:
        layout = self._arranged

        def earliest_that_shows(last: int) -> int:
            first, used = last, layout[last].height
            while first and (used := used + layout[first - 1].height) <= room:
                first -= 1
            return first

        if layout and self._follow_selection and (at := self._shelf_of_selection()) is not None:
            title = 1 if at and not layout[at - 1].agents else 0
            self._first = max(min(self._first, at - title), earliest_that_shows(at))
        self._first = max(0, min(self._first, earliest_that_shows(len(layout) - 1))) if layout else 0

    def _shelf_of_selection(self) -> int | None:
        return next((at for at, shelf in enumerate(self._arranged) if self.selected in shelf.agents), None)

    def _heading(self, width: int) -> Line:
        palette = self.palette
        title = [span(count(len(self.agents), "subagent"), palette.bold), Segment("  ")]
        hidden = len(self.agents) - len(self._shown)
        above = sum(len(shelf.agents) for shelf in self._arranged[: self._first])
        more = [(arrow, f"{number} more") for arrow, number in (("↑", above), ("↓", hidden - above)) if number]
        tally, right = agents.tally(self.agents, palette), hints(more, palette)
        # The tally implies the total, so that gives way first.
        fits = width_of([*title, *tally, *right]) <= width - 4
        return spread([*title, *tally] if fits else tally, right, width)

    def _shelf(self, shelf: _Shelf, width: int, before: dict[tuple[Line, ...], list[Line]]) -> list[Line]:
        if not shelf.agents:
            return [*[BLANK] * (shelf.height - 1), spread([span(shelf.title, self.palette.muted)], [], width)]
        size = (width - 1) // shelf.across - 1
        tiles = [self._tile(agent, size, shelf.height) for agent in shelf.agents]
        key, gap = tuple(tile[0] for tile in tiles), Segment(" ")
        self._joined[key] = before.get(key) or [
            Line([part for line in row for part in (gap, *line.spans)]) for row in zip(*tiles, strict=True)
        ]
        return self._joined[key]

    def _tile(self, agent: AgentView, width: int, height: int) -> list[Line]:
        chosen = agent is self.selected and self.has_focus
        now = self.host.now()
        # A tile of one line shows no clock and no streaming text, so it seldom changes.
        look = (
            appearance(agent, now)
            if height > 1
            else (agent.state, agent.activity, agent.facts, agents.silence(agent, now))
        )
        key = width, height, chosen, self.palette, self._longest_name, look
        if not (cached := self._tiles.get(agent)) or cached[0] != key:
            lines = self._framed(agent, width, height, chosen) if height > 1 else [self._line(agent, width, chosen)]
            cached = self._tiles[agent] = key, lines
        return cached[1]

    def _line(self, agent: AgentView, width: int, chosen: bool) -> Line:
        palette = self.palette
        parts = [Segment("›" if chosen else " ", palette.accent), agents.state_mark(agent.state, palette)]
        if agents.urgency(agent) < agents.IN_LINE:
            name = min(self._longest_name, width // 2)
            doing = agents.activity(agent, self.naming, self.host.now(), palette)
            if agent.state in (State.PAUSED, State.PAUSING):
                doing.insert(0, span(f"{agent.state} ", palette.special))
            parts += [
                cell(agent.name, name),
                Segment("  "),
                *((agent.state.ended and agents.changes(agent, palette)) or doing),
            ]
        else:
            parts.append(span(agent.name, None if chosen else palette.muted))
        parts = clip(parts, width)
        line = Line([*parts, Segment(" " * (width - width_of(parts)))], palette.selection if chosen else None)
        return filled(line, width)

    def _framed(self, agent: AgentView, width: int, height: int, chosen: bool) -> list[Line]:
        palette, now = self.palette, self.host.now()
        inner, rows = width - FRAME, height - 2
        body = []
        if rows > 2 or agent.state is State.QUEUED:
            task = agents.task_of(agent, self.naming)
            task_rows = 2 if rows > 6 else 1
            body = wrap(clip([span(task)], inner * task_rows - 8 * (task_rows - 1)), inner)[:task_rows]
            body += [BLANK] if rows > 6 else []
        recent = [deed for deed in agent.directed[-1:] if not agent.state.ended or deed.at > agent.ended_at]
        deeds = [agents.directed_line(deed, inner, palette) for deed in recent if rows > 3]
        room = rows - len(body) - len(deeds)
        if agent.state.ended:
            outcome = agents.outcome(agent, room, inner, palette)
            calls = agents.last_calls(agent, room - len(outcome) - 1, self.naming, inner, palette)
            body += [*calls, BLANK, *outcome] if calls else outcome
        elif agent.state is not State.QUEUED:
            body += agents.latest_actions(agent, room, self.naming, now, inner, palette)
        body += [BLANK] * (rows - len(body) - len(deeds)) + deeds
        ink = palette.warning if agents.urgency(agent) == agents.NEEDS_USER else palette.line
        parent = self.naming.agents.get(agent.spec.parent) if agent.spec and agent.depth > 1 else None
        name = [agents.state_mark(agent.state, palette), span(agent.name, palette.bold)]
        name += [span(f" for {parent.name}", palette.muted)] if parent else []
        changed = agents.changes(agent, palette, files=width >= ROOMY_TILE)
        figures = (
            [agents.cost_of(agent)]
            if changed and width < ROOMY_TILE
            else [agents.clock(agent.elapsed(now)), agents.cost_of(agent)]
        )
        return boxed(
            body,
            width,
            palette.accent if chosen else ink,
            top=(name, [agents.state_word(agent, palette)]),
            bottom=(changed, [span(" · ".join(figures), palette.muted)]),
            heavy=chosen,
        )

    async def action_move(self, distance: int) -> None:
        """Up and down go by shelves, to the tile that is nearest."""
        shelves = [shelf for shelf in self._arranged if shelf.agents]
        here = next((shelf for shelf in shelves if self.selected in shelf.agents), None)
        if abs(distance) > 1 or not here or not self.selected:
            await self.action_step(distance)
            return
        there = shelves[min(max(shelves.index(here) + distance, 0), len(shelves) - 1)]
        middle = (here.agents.index(self.selected) + 0.5) / here.across
        await self.select(there.agents[min(int(middle * there.across), len(there.agents) - 1)])

    def enter(self, view: ConversationView) -> None:
        self._follow_selection = True

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return True

    def agent_at(self, event: events.MouseEvent) -> AgentView | None:
        for top, shelf in self._in_view:
            column = max(event.x - 1, 0) // max(1, (self.size.width - 1) // shelf.across)
            if top <= event.y < top + shelf.height and column < len(shelf.agents):
                return shelf.agents[column]
        return None
