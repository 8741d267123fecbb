"""The subagents, as a live tree under the composer."""

from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events

from bandstand.runtime.api.updates import State
from bandstand.runtime.api.view import AgentView, ConversationView
from bandstand.runtime.base.text import money, short_number
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Canvas, bind
from bandstand.widgets.drawing.lines import Line, cell, joined, span, spread

_COLOURS = {
    State.RUNNING: "accent",
    State.RATE_LIMITED: "warning",
    State.NEEDS_YOU: "warning",
    State.PAUSING: "special",
    State.PAUSED: "special",
    State.DONE: "success",
    State.CUT_OFF: "warning",
    State.FAILED: "error",
}
# When not all fit, the list keeps the agents with the lowest numbers.
_URGENCY = {
    State.NEEDS_YOU: 0,
    State.PAUSED: 1,
    State.PAUSING: 1,
    State.RUNNING: 2,
    State.WAITING: 2,
    State.RATE_LIMITED: 2,
    State.QUEUED: 3,
}
_LEAST_URGENT = 4


def state_style(state: State, palette: Palette) -> Style:
    style: Style = getattr(palette, _COLOURS.get(state, "muted"))
    return style + palette.bold if state is State.NEEDS_YOU else style


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}"


def cost_text(cost: float, *, unpriced: bool, estimated: bool) -> str:
    if unpriced:
        return "unknown"
    return f"~{money(cost)}" if estimated and cost > 0 else money(cost)


class AgentList(Canvas, can_focus=True):
    """Shows each subagent's state and spending, and turns keys and clicks into orders for the selected one."""

    BINDING_GROUP_TITLE = "Subagent list"
    BINDINGS = [
        bind("agents.up", "up,k", "move(-1)", "Previous; from the first, back to the composer"),
        bind("agents.down", "down,j", "move(1)", "Next"),
        bind("agents.first", "home,g", "move(-1000000)", "First"),
        bind("agents.last", "end,G", "move(1000000)", "Last"),
        bind("agents.open", "enter", "order('open')", "Open its live transcript"),
        bind("agents.pause", "p", "order('pause')", "Pause or resume it"),
        bind("agents.stop", "x", "order('stop')", "Stop it at once"),
        bind("agents.message", "m", "order('message')", "Message it"),
        bind("agents.continue", "r", "order('continue')", "Continue it after a stop, a limit or a failure"),
        bind("agents.pause_all", "P", "order('pause_all')", "Pause or resume all"),
        bind("agents.stop_all", "X", "order('stop_all')", "Stop all, after confirming"),
        bind("agents.leave", "escape,tab", "screen.focus_composer", "Back"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.agents: list[AgentView] = []
        self.selected: AgentView | None = None
        self.viewed: AgentView | None = None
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
        self.set_rows(min(len(self.agents), max(max_rows, 1)))

    def enter(self, view: ConversationView) -> None:
        everyone = view.subagents()
        if not self.selected or not _is_current(self.selected, view.asked_at):
            self.selected = next((each for each in everyone if _is_current(each, view.asked_at)), everyone[0])
        self._follow_selection = True

    def draw(self, width: int, height: int) -> Sequence[Line]:
        agents = self.agents
        crowded = len(self.agents) > height
        room = height - 1 if crowded and height > 1 else height  # The summary takes the last row.
        if self.has_focus:
            if self._follow_selection and self.selected in agents:
                at = agents.index(self.selected)
                self._first = min(max(self._first, at - room + 1), at)
            self._first = max(0, min(self._first, len(agents) - room))
            self._shown = agents[self._first : self._first + room]
        else:  # What needs the user, and what works, matters more than what waits or has ended.
            urgent = set(sorted(agents, key=lambda each: _URGENCY.get(each.state, _LEAST_URGENT))[:room])
            self._shown = [each for each in agents if each in urgent]
        longest_name = max((cell_len(each.name) + 2 * each.depth - 2 for each in agents), default=0)
        name_width = min(longest_name, max(width // 4, 6))
        state_width = max([13, *(len(each.state) + 4 for each in self._shown)])
        lines = [self._row(agent, name_width, state_width, width) for agent in self._shown]
        return [*lines, self._summary(width)] if crowded else lines

    def _row(self, agent: AgentView, name_width: int, state_width: int, width: int) -> Line:
        palette = self.palette
        chosen = self.has_focus and agent is self.selected
        name = ("  " * (agent.depth - 2) + "└ " if agent.depth > 1 else "") + agent.name
        if chosen:
            marker = "› "
        elif agent is self.viewed:
            marker = "• "
        else:
            marker = "  "
        left = [
            Segment(marker, palette.accent),
            cell(name, name_width, palette.muted if agent.state.ended and not chosen else palette.text),
            cell(f"  {agent.state}", state_width, state_style(agent.state, palette)),
            span(agent.activity, palette.muted),
        ]
        steps = f"{agent.iteration}/{agent.spec.max_iterations}" if agent.spec else ""
        # Each figure has its text, the width of its column, and the narrowest list that shows it.
        figures = [
            (clock(agent.elapsed(self.host.now())), 5, 60),
            (steps, 7, 90),
            (short_number(agent.tokens), 6, 70),
            (cost_text(agent.cost, unpriced=agent.total.unpriced, estimated=agent.cost_is_estimate), 9, 40),
        ]
        right = [cell(text, size, palette.muted, right=True) for text, size, needs in figures if width >= needs]
        return spread(left, right, width, palette.selection if chosen else None)

    def _summary(self, width: int) -> Line:
        palette = self.palette
        states = Counter(agent.state for agent in self.agents)
        groups = [[span(f"{states[state]} {state}", state_style(state, palette))] for state in State if states[state]]
        window = f"{self._first + 1}–{self._first + len(self._shown)}" if self.has_focus else len(self._shown)
        right = [span(f"{window} of {len(self.agents)}", palette.muted)]
        return spread([Segment("  "), *joined(groups, Segment(" · ", palette.muted))], right, width)

    async def action_move(self, distance: int) -> None:
        at = self.agents.index(self.selected) if self.selected in self.agents else 0
        if at == 0 and distance == -1:
            await self.screen.run_action("focus_composer")
        elif self.agents:
            self.selected = self.agents[min(max(at + distance, 0), len(self.agents) - 1)]
            self._follow_selection = True
            await self.screen.run_action("redraw")

    async def action_order(self, verb: str) -> None:
        if self.selected:
            # A posted message would be too late: opening a subagent must move the focus before the next key is read.
            await self.screen.run_action(f"order({verb!r}, {self.selected.id!r})")

    async def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.y < len(self._shown):
            again = self._shown[event.y] is self.selected and self.has_focus
            self.selected = self._shown[event.y]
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


def _is_current(agent: AgentView, since: float) -> bool:
    return not agent.state.ended or agent.ended_at >= since or any(_is_current(each, since) for each in agent.children)
