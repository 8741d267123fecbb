"""The subagents, as a live tree under the composer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from textual import events

from bandstand.runtime.api.state import is_unmerged
from bandstand.runtime.api.view import AgentView, ConversationView
from bandstand.runtime.base.text import short_number
from bandstand.widgets.canvas import Canvas, bind
from bandstand.widgets.drawing import agents as look
from bandstand.widgets.drawing.agents import clock, cost_text, state_style
from bandstand.widgets.drawing.lines import Line, Spans, cell, clip, span, spread, width_of
from bandstand.widgets.drawing.words import Naming

__all__ = ["AgentList", "clock", "cost_text", "current", "state_style"]

# The column of tasks shows from this width on.
TASKS_FROM = 150
GAP = 2


class _Column(NamedTuple):
    label: str
    width: int
    content: Callable[[AgentView], Spans]
    right: bool = False


class AgentList(Canvas, can_focus=True):
    """Shows each subagent's state and spending, and turns keys and clicks into orders for the selected one."""

    BINDING_GROUP_TITLE = "Subagent list"
    BINDINGS = [
        bind("agents.up", "up,k", "move(-1)", "Previous; from the first, back to the composer"),
        bind("agents.down", "down,j", "move(1)", "Next"),
        bind("agents.left", "left,h", "step(-1)", "In the overview, the tile before"),
        bind("agents.right", "right,l", "step(1)", "In the overview, the next tile"),
        bind("agents.first", "home,g", "move(-1000000)", "First"),
        bind("agents.last", "end,G", "move(1000000)", "Last"),
        bind("agents.open", "enter", "order('open')", "Open its live transcript"),
        bind("agents.changes", "d", "order('changes')", "Review its changes"),
        bind("agents.pause", "p", "order('pause')", "Pause or resume it"),
        bind("agents.stop", "x", "order('stop')", "Stop it at once"),
        bind("agents.message", "m", "order('message')", "Message it"),
        bind("agents.continue", "r", "order('continue')", "Continue it after a stop, a limit or a failure"),
        bind("agents.pause_all", "P", "order('pause_all')", "Pause or resume all"),
        bind("agents.stop_all", "X", "order('stop_all')", "Stop all, after confirming"),
        bind("agents.side_pane", "s", "screen.side_pane", "Hide or show the side pane, on a wide screen"),
        bind("agents.write", "tab", "screen.focus_composer", "Go to the composer, and leave the overview open"),
        bind("agents.leave", "escape", "screen.leave_team", "Back"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.agents: list[AgentView] = []
        self.selected: AgentView | None = None
        # The one whose transcript is on the screen.
        self.viewed: AgentView | None = None
        self.naming = Naming()
        # On a short screen the labels are set into the rule that closes the composer.
        self.labels_in_rule = False
        self._shown: list[AgentView] = []
        self._first = 0
        self._follow_selection = True

    def show(self, view: ConversationView, viewed: AgentView, max_rows: int) -> None:
        everyone = view.subagents()
        self.viewed = viewed
        if self.selected not in everyone:
            self.selected = None
        # Unless the list has the focus, it hides subagents that ended before the user's latest message.
        recent = [each for each in everyone if each is viewed or _is_current(each, view.asked_at)]
        self.agents = everyone if self.has_focus else recent
        rows = min(len(self.agents), max_rows)
        self.set_rows(rows + 1 if rows else 0)

    def enter(self, view: ConversationView) -> None:
        if not self.selected or not _is_current(self.selected, view.asked_at):
            self.selected = next(iter(current(view) or view.subagents()), None)
        self._follow_selection = True

    def draw(self, width: int, height: int) -> Sequence[Line]:
        agents = self.agents
        crowded = len(agents) > height - 1
        room = height - 2 if crowded and height > 2 else height - 1  # The summary takes the last row.
        if self.has_focus:
            if self._follow_selection and self.selected in agents:
                at = agents.index(self.selected)
                self._first = min(max(self._first, at - room + 1), at)
            self._first = max(0, min(self._first, len(agents) - room))
            self._shown = agents[self._first : self._first + room]
        else:
            urgent = _most_urgent(agents, room)
            self._shown = [each for each in agents if each in urgent]
        columns = self._columns(width)
        lines = [self._labels(columns, width), *(self._row(agent, columns) for agent in self._shown)]
        return [*lines, self._summary(width)] if crowded else lines

    def _columns(self, width: int) -> list[_Column]:
        """The columns that there is room for. What each agent is doing takes the width that the others leave."""
        palette, now, naming = self.palette, self.host.now(), self.naming

        def figure(label: str, size: int, text: Callable[[AgentView], str]) -> _Column:
            return _Column(label, size, lambda agent: [span(text(agent), palette.muted)], right=True)

        def state(agent: AgentView) -> Spans:
            return [look.state_mark(agent.state, palette), look.state_word(agent, palette)]

        longest_name = max((cell_len(each.name) + 2 * each.depth - 2 for each in self.agents), default=0)
        left = [_Column("Subagent", min(max(longest_name, 8), max(width // 4, 6)), self._name_of)]
        if width >= TASKS_FROM:
            left.append(_Column("Task", width // 4, lambda agent: [span(look.task_of(agent, naming), palette.muted)]))
        left.append(_Column("State", max([11, *(len(each.state) + 2 for each in self._shown)]), state))
        changed = max((width_of(look.changes(each, palette)) for each in self._shown), default=0)
        right = [_Column("Changes", max(changed, 7), lambda agent: look.changes(agent, palette))] if changed else []
        # Each figure comes with the narrowest list that shows it.
        figures = [
            (figure("Time", 5, lambda agent: clock(agent.elapsed(now))), 60),
            (figure("Steps", 6, _steps), 100),
            (figure("Tokens", 6, lambda agent: short_number(agent.tokens)), 90),
            (figure("Cost", 7, look.cost_of), 40 - changed),
        ]
        right += [column for column, needs in figures if width - changed >= needs]
        room = width - 4 - sum(column.width + GAP for column in (*left, *right))
        doing = [_Column("Doing", room, lambda agent: look.activity(agent, naming, now, palette))] if room > 4 else []
        return [*left, *doing, *right]

    def _name_of(self, agent: AgentView) -> Spans:
        name = ("  " * (agent.depth - 2) + "└ " if agent.depth > 1 else "") + agent.name
        faded = look.urgency(agent) == look.ENDED and not (self.has_focus and agent is self.selected)
        return [span(name, self.palette.muted if faded else self.palette.text)]

    def _labels(self, columns: list[_Column], width: int) -> Line:
        palette = self.palette
        stroke = "─" if self.labels_in_rule else " "
        parts = [Segment(f" {stroke}", palette.line)]
        for column in columns:
            label = cell(column.label, column.width).text.rstrip()
            padding = Segment(stroke * (column.width - len(label)), palette.line)
            words = Segment(f" {label} ", palette.muted)
            parts += [padding, words] if column.right else [words, padding]
        return Line(clip(parts, width))

    def _row(self, agent: AgentView, columns: list[_Column]) -> Line:
        chosen = self.has_focus and agent is self.selected
        marker = "›" if chosen else "•" if agent is self.viewed else " "
        parts = [Segment(f" {marker} ", self.palette.accent)]
        for column in columns:
            content = clip(column.content(agent), column.width)
            padding = Segment(" " * (column.width - width_of(content)))
            parts += [*([padding, *content] if column.right else [*content, padding]), Segment(" " * GAP)]
        return Line(parts, self.palette.selection if chosen else None)

    def _summary(self, width: int) -> Line:
        palette = self.palette
        window = f"{self._first + 1}–{self._first + len(self._shown)}" if self.has_focus else len(self._shown)
        right = [span(f"{window} of {len(self.agents)}   ", palette.muted)]
        right += [span(self.host.key_for("chat.overview")), span(" all", palette.muted)]
        return spread([Segment("  "), *look.tally(self.agents, palette)], right, width)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "step"  # In the list, those letters begin a message.

    async def action_move(self, distance: int) -> None:
        if distance == -1 and self.selected in (None, *self.agents[:1]):
            await self.screen.run_action("focus_composer")
        else:
            await self.action_step(distance)

    async def action_step(self, distance: int) -> None:
        at = self.agents.index(self.selected) if self.selected in self.agents else 0
        if self.agents:
            await self.select(self.agents[min(max(at + distance, 0), len(self.agents) - 1)])

    async def action_page(self, pages: int) -> None:
        await self.action_step(pages * max(1, len(self._shown)))

    async def select(self, agent: AgentView) -> None:
        self.selected = agent
        self._follow_selection = True
        await self.screen.run_action("redraw")

    async def action_order(self, verb: str) -> None:
        if self.selected:
            # A posted message would be too late: opening a subagent must move the focus before the next key is read.
            await self.screen.run_action(f"order({verb!r}, {self.selected.id!r})")

    def agent_at(self, event: events.MouseEvent) -> AgentView | None:
        return self._shown[event.y - 1] if 0 < event.y <= len(self._shown) else None

    async def on_mouse_down(self, event: events.MouseDown) -> None:
        if agent := self.agent_at(event):
            again = agent is self.selected and self.has_focus
            self.selected = agent
            await self.action_order("open" if again else "select")

    def focus_on_click(self) -> bool:
        return False  # The click must first find its row, and focusing changes the rows.

    def on_mouse_scroll_down(self) -> None:
        self._scroll(2)

    def on_mouse_scroll_up(self) -> None:
        self._scroll(-2)

    def _scroll(self, distance: int) -> None:
        self._first = self._first + distance
        self._follow_selection = False
        self.redraw()


def _most_urgent(agents: list[AgentView], room: int) -> list[AgentView]:
    """Those who get a row. Ended ones that wait for the user leave a row to one that is still at work."""
    ordered = look.by_urgency(agents)
    shown = ordered[:room]
    working = next((each for each in ordered if look.urgency(each) == look.AT_WORK), None)
    if working and working not in shown and shown and shown[-1].state.ended:
        shown[-1] = working
    return shown


def _steps(agent: AgentView) -> str:
    return f"{agent.iteration}/{agent.spec.max_iterations}" if agent.spec else ""


def current(view: ConversationView) -> list[AgentView]:
    """The subagents that are at work, await review, or have ended since the user's latest message."""
    return [each for each in view.subagents() if _is_current(each, view.asked_at)]


def _is_current(agent: AgentView, since: float) -> bool:
    if not agent.state.ended or agent.ended_at >= since or is_unmerged(agent.facts.copy):
        return True
    reviewed_since = bool(agent.directed) and agent.directed[-1].at >= since
    return reviewed_since or any(_is_current(each, since) for each in agent.children)
