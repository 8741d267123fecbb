"""The single lines around the transcript: the header, what the agent is doing, and the meters."""

import math
from collections import Counter
from collections.abc import Sequence

from rich.segment import Segment

from bandstand.runtime.api.updates import State
from bandstand.runtime.api.view import AgentView, ConversationView
from bandstand.runtime.base.text import count, money, one_line, short_number
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Canvas
from bandstand.widgets.drawing.agents import changes, clock, cost_text, silence, state_style, state_word
from bandstand.widgets.drawing.lines import (
    Line,
    clip,
    hanging,
    hints,
    joined,
    meter,
    span,
    spans,
    spread,
    width_of,
    wrap,
)
from bandstand.widgets.drawing.words import Naming, doing

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧"
FRAMES_A_SECOND = 8
# From this width on, the meters have room for bars.
WIDE_FROM = 100
NAMES_FROM = 140
# A bar takes the warning colour from this share on.
CONTEXT_WARNING = 0.7
CAP_WARNING = 0.8
_POLICY_COLOURS = {"read-only": "accent", "workspace": "warning", "high-risk": "error"}
_TODO_MARKS = {"done": ("✓", "success"), "in_progress": ("▸", "accent"), "pending": ("○", "muted")}


def header(view: ConversationView, agent: AgentView, place: str, label: str, width: int, palette: Palette) -> Line:
    status = view.status
    if agent.spec:
        left = [span("lead › ", palette.muted), span(agent.name, palette.bold)]
        left += [Segment("  "), state_word(agent, palette)]
        facts = [agent.spec.persona, agent.facts.model or agent.spec.model]
    else:
        left = [span(view.lead.facts.title or "Bandstand", palette.bold)]
        reasoning = f"({status.reasoning})" if status.reasoning else ""
        model = " ".join(filter(None, [status.model, reasoning]))
        facts = [status.agent_name or status.persona, model, place]
    if label:
        left.insert(0, span(f"{label}  ", palette.warning + palette.bold))
    if waiting := status.others_waiting:
        others = f'"{one_line(waiting[0], 24)}" needs' if len(waiting) == 1 else f"{len(waiting)} conversations need"
        left.insert(0, span(f"◆ {others} you  ", palette.warning + palette.bold))
    shown = [fact for fact in facts if fact]
    while len(shown) > 1 and len(" · ".join(shown)) > width - min(width_of(left), width // 3) - 4:
        shown.pop(0 if len(shown) > 2 else -1)
    return spread(left, clip([span(" · ".join(shown), palette.muted)], width * 2 // 3), width, palette.surface)


def meters(
    view: ConversationView, agent: AgentView, keys: Sequence[tuple[str, str]], width: int, palette: Palette
) -> Line:
    status = view.status
    total = view.total
    # While a list has the keys, its hints matter more than the bars do.
    wide = width >= (NAMES_FROM if len(keys) > 5 else WIDE_FROM)
    policy = status.policy or ""
    groups = [[span(policy, getattr(palette, _POLICY_COLOURS.get(policy, "muted")))] if policy else []]
    if view.lead.facts.copy:
        changed = changes(view.lead, palette, files=False) if wide else []
        groups.append([span("private copy" + (" " if changed else ""), palette.special), *changed])
    if status.unsaved:
        groups.append([span(f"not saved: {status.unsaved}", palette.error + palette.bold)])
    if status.no_sandbox:
        groups.append([span(f"commands ask: {one_line(status.no_sandbox, 40)}", palette.warning)])
    if (used := agent.context) and used.window:
        share = used.tokens / used.window
        bar = [*meter(share, 5, palette.warning if share >= CONTEXT_WARNING else palette.accent, palette), Segment(" ")]
        groups.append([span("context ", palette.muted), *(bar if wide else []), span(f"{share:.0%}", palette.muted)])
    elif used:
        groups.append([span(f"context {short_number(used.tokens)}", palette.muted)])
    cost = cost_text(view.cost, unpriced=total.unpriced, estimated=view.cost_is_estimate)
    spend = [span(f"cost {cost}" if total.unpriced else cost)]
    if (cap := status.cap) is not None:
        share = view.cost / cap if cap else 1.0
        spend += [span(f" of {money(cap)}", palette.muted)]
        if wide:
            ink = palette.warning if share >= CAP_WARNING else palette.accent
            spend += [Segment(" "), *meter(share, 5, ink, palette)]
    states = Counter(each.state for each in view.agents.values() if each.spec)
    working = sum(states[state] for state in (State.RUNNING, State.WAITING, State.NEEDS_YOU, State.PAUSING))
    groups.append(spend)
    if working and wide:
        groups.append([span(f"{working} working", palette.muted)])
    if limited := sum(each.state is State.RATE_LIMITED for each in view.agents.values()):
        groups.append([span(f"{limited} rate limited" if limited > 1 else "rate limited", palette.warning)])
    if running := status.background:
        named = f": {one_line(running[0]['command'], 24)}" if len(running) == 1 and width >= NAMES_FROM else ""
        groups.append([span(f"{len(running)} in background{named}", palette.accent)])
    left = joined(groups, Segment(" · ", palette.muted))
    return spread(left, hints(keys, palette, width - width_of(left) - 5), width, palette.surface)


class Activity(Canvas):
    """Above the card and the composer: what the agent is doing, then its todos, then the messages that wait."""

    def __init__(self) -> None:
        super().__init__()
        self._agent = AgentView("")
        self._max_rows = 1
        self.naming = Naming()
        self.escape_interrupts = False
        # A passing message, shown in place of the activity.
        self.flash: tuple[str, str] | None = None

    def show(self, agent: AgentView, max_rows: int) -> None:
        self._agent = agent
        self._max_rows = max(1, max_rows)
        self.set_rows(len(self.draw(self.screen.size.width, 0)))

    def draw(self, width: int, height: int) -> Sequence[Line]:
        palette = self.palette
        first = [self._doing(width)]
        if self.flash:
            text, severity = self.flash
            style = {"error": palette.error, "warning": palette.warning}.get(severity, palette.accent)
            first = hanging(wrap(spans(text, style), width - 4)[:3], Segment("   "))
        queue = self._queue(width)[-max(1, self._max_rows - 2) :]
        todos = self._todos(width, self._max_rows - len(first) - len(queue) - 1)
        lines = [*first, *todos, *queue]
        # A blank line sets it apart from the transcript. At rest, the first line is that blank line.
        return [Line(), *lines] if self._max_rows > 1 and not self._agent.state.ended else lines

    def _doing(self, width: int) -> Line:
        agent = self._agent
        palette = self.palette
        now = self.host.now()
        if agent.state.ended:
            return Line()
        if agent.state is State.NEEDS_YOU:
            return spread([span("◆ ", palette.warning), span("Waiting for your answer", palette.muted)], [], width)
        still = agent.state in (State.PAUSED, State.QUEUED)
        mark = "‖" if still else SPINNER[int(now * FRAMES_A_SECOND) % len(SPINNER)]
        words = doing(agent, self.naming)
        if agent.state in (State.PAUSED, State.PAUSING):
            words = f"{agent.state} {words}"
        elif agent.state is State.QUEUED:
            words = "queued"
        left = [span(f"{mark} ", state_style(agent.state, palette)), span(words[:1].upper() + words[1:])]
        if quiet := silence(agent, now):
            left.append(span(f" · {quiet}", palette.warning))
        retry = agent.retry
        seconds = max(0, math.ceil(retry.until - now)) if retry else 0
        if agent.state is State.RATE_LIMITED:
            wait = f"{seconds} s" if seconds < 120 else clock(seconds)
            told = f"Rate limited; retrying in {wait}. " if seconds else "Rate limited. "
            left[1:] = [span(told, palette.warning), span(retry.error if retry else words, palette.muted)]
        elif retry and retry.attempts:
            wait = f"in {seconds} s (attempt {retry.attempt + 1} of {retry.attempts})"
            left[1:] = [span(f"Retrying {wait}. ", palette.warning), span(retry.error, palette.muted)]
        right = [span(clock(agent.elapsed(now)), palette.muted)]
        if self.escape_interrupts:
            right += [Segment("   "), *hints([(self.host.key_for("composer.escape"), "interrupt")], palette)]
        return spread(left, right, width)

    def _queue(self, width: int) -> list[Line]:
        palette, queue = self.palette, self._agent.queue
        lines = [spread([span("  queued  ", palette.special), span(one_line(text))], [], width) for text in queue[:-1]]
        edit = hints([(self.host.key_for("composer.up"), "edit")], palette)
        return lines + [
            spread([span("  queued  ", palette.special), span(one_line(text))], edit, width) for text in queue[-1:]
        ]

    def _todos(self, width: int, room: int) -> list[Line]:
        palette, todos = self.palette, self._agent.facts.todos
        first_open = next((at for at, todo in enumerate(todos) if todo["status"] != "done"), None)
        if first_open is None or room < 1:
            return []
        room = 1 if self._agent.state.ended else room
        finished_shown = 1 if room > 2 else 0
        start = max(0, min(first_open - finished_shown, len(todos) - room))
        finished = sum(todo["status"] == "done" for todo in todos)
        done = [span(f"{finished} of {count(len(todos), 'todo')} done", palette.muted)]
        lines: list[Line] = []
        for todo in todos[start : start + room]:
            mark, colour = _TODO_MARKS[todo["status"]]
            text = span(todo["text"], palette.text if todo["status"] == "in_progress" else palette.muted)
            lines.append(spread([span(f"  {mark} ", getattr(palette, colour)), text], [] if lines else done, width))
        return lines
