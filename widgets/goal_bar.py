"""The lines above the composer that show plan mode, or the goal."""

from collections.abc import Sequence

from rich.segment import Segment

from bandstand.runtime.api.goal import GoalRecord, cost_of, is_finished, is_working
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.base.text import count, one_line
from bandstand.themes.palette import Palette
from bandstand.widgets.agent_list import cost_text
from bandstand.widgets.canvas import Canvas
from bandstand.widgets.drawing.lines import Line, span, spread

_LOOKS = {"working": ("◎", "accent"), "met": ("✓", "success"), "paused": ("‖", "muted"), "unchecked": ("?", "warning")}
_STOPPED_SHORT = ("!", "warning")


class GoalBar(Canvas):
    """Takes no room unless there is plan mode or a goal to show."""

    def __init__(self) -> None:
        super().__init__()
        self._view = ConversationView()
        self._max_rows = 0

    def show(self, view: ConversationView, max_rows: int) -> None:
        self._view, self._max_rows = view, max_rows
        self.set_rows(len(self.draw(self.screen.size.width, 0)))

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return _lines(self._view, width, self.palette)[: self._max_rows]


def _lines(view: ConversationView, width: int, palette: Palette) -> list[Line]:
    facts = view.lead.facts
    if facts.planning:
        title = [span("◇ Plan mode  ", palette.accent + palette.bold), span("nothing can be changed", palette.muted)]
        return [spread(title, [span("/plan off", palette.muted)], width)]
    goal = facts.goal
    # A finished goal has made its report in the transcript, and leaves the screen at the user's next message.
    if not goal or (is_finished(goal) and view.asked_at > goal["ended_at"]):
        return []
    return [_standing(view, goal, width, palette), _last_result(goal, width, palette)]


def _standing(view: ConversationView, goal: GoalRecord, width: int, palette: Palette) -> Line:
    mark, colour = _LOOKS.get(goal["state"], _STOPPED_SHORT)
    if is_working(goal):
        title, cycles = "Goal", f"cycle {goal['cycles'] + 1} of {goal['max_cycles']}"
    else:
        title, cycles = f"Goal {goal['state']}", count(goal["cycles"], "cycle")
    left = [span(f"{mark} {title}  ", getattr(palette, colour) + palette.bold), span(one_line(goal["text"]))]
    cost = cost_text(cost_of(goal, view.cost), unpriced=view.total.unpriced, estimated=view.cost_is_estimate)
    return spread(left, [span(f"{cycles} · {cost}", palette.muted)], width)


def _last_result(goal: GoalRecord, width: int, palette: Palette) -> Line:
    result = goal["last_result"]
    if goal["check"]:
        left = [span(f"$ {one_line(goal['check'], max(12, width // 3))}  ", palette.muted)]
        ink = palette.success if result.startswith("passed") else palette.error
        left.append(span(result, ink) if result else span("not run yet", palette.muted))
    else:
        left = [span("unchecked: it ends on the agent's word", palette.warning)]
    can_resume = not is_working(goal) and not is_finished(goal)
    return spread([Segment("  "), *left], [span("/goal resume", palette.accent)] if can_resume else [], width)
