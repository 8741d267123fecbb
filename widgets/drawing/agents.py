"""How a subagent is shown wherever it appears: its state, its figures, its changes and its latest actions."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.api.state import Tally, is_unmerged
from bandstand.runtime.api.updates import USER, Directed, State
from bandstand.runtime.api.view import AgentView, Entry
from bandstand.runtime.base.text import count, money, one_line
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.calls import call_row
from bandstand.widgets.drawing.lines import BLANK, Line, clip, hanging, joined, span, wrap
from bandstand.widgets.drawing.parts import answer_parts
from bandstand.widgets.drawing.words import Naming, doing

# A running agent that has written, printed and done nothing for this long is said to be silent.
SILENT_AFTER_SECONDS = 60
# Each state has a mark of its own, so that none is told by colour alone. The order is that of a summary.
_LOOKS = {
    State.NEEDS_YOU: ("◆", "warning"),
    State.FAILED: ("✗", "error"),
    State.CUT_OFF: ("!", "warning"),
    State.QUEUED: ("○", "muted"),
    State.RUNNING: ("●", "accent"),
    State.WAITING: ("◐", "accent"),
    State.RATE_LIMITED: ("◔", "warning"),
    State.PAUSING: ("‖", "special"),
    State.PAUSED: ("‖", "special"),
    State.STOPPED: ("■", "muted"),
    State.DONE: ("✓", "success"),
}
_COPY_WORDS = {
    "review": ("to review", "warning"),
    "conflict": ("conflict", "error"),
    "merged": ("merged", "success"),
    "discarded": ("discarded", "muted"),
}
_DIRECTED = {"messaged": "»", "paused": "‖", "resumed": "▸", "stopped": "■", "merged": "✓", "discarded": "–"}
NEEDS_USER, AT_WORK, IN_LINE, ENDED = range(4)


def state_style(state: State, palette: Palette) -> Style:
    style: Style = getattr(palette, _LOOKS[state][1])
    return style + palette.bold if state is State.NEEDS_YOU else style


def state_mark(state: State, palette: Palette) -> Segment:
    return Segment(f"{_LOOKS[state][0]} ", state_style(state, palette))


def state_word(agent: AgentView, palette: Palette) -> Segment:
    if agent.cut_short:
        return Segment("cut short", palette.warning)
    return Segment(agent.state, state_style(agent.state, palette))


def urgency(agent: AgentView) -> int:
    """Who comes first where not all fit. Pausing an agent does not move it."""
    if agent.state is State.NEEDS_YOU:
        return NEEDS_USER
    if agent.state.ended:
        unfinished = agent.cut_short or agent.state in (State.FAILED, State.CUT_OFF)
        return NEEDS_USER if unfinished or is_unmerged(agent.facts.copy) else ENDED
    return IN_LINE if agent.state is State.QUEUED else AT_WORK


def by_urgency(agents: Iterable[AgentView]) -> list[AgentView]:
    return sorted(agents, key=lambda agent: (urgency(agent), agent.state is not State.NEEDS_YOU))


def tally(agents: Sequence[AgentView], palette: Palette) -> list[Segment]:
    """How many are in each state."""
    states = Counter(agent.state for agent in agents if not agent.cut_short)
    groups = []
    for state in filter(states.get, _LOOKS):
        words = "need you" if state is State.NEEDS_YOU and states[state] > 1 else state
        groups.append([span(f"{states[state]} {words}", state_style(state, palette))])
    if cut_short := sum(agent.cut_short for agent in agents):
        groups.append([span(f"{cut_short} cut short", palette.warning)])
    if unreviewed := sum(agent.state.ended and is_unmerged(agent.facts.copy) for agent in agents):
        groups.append([span(f"{unreviewed} to review", palette.warning)])
    return joined(groups, Segment(" · ", palette.muted))


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}"


def cost_text(cost: float, *, unpriced: bool, estimated: bool) -> str:
    if unpriced:
        return "unknown"
    return f"~{money(cost)}" if estimated and cost > 0 else money(cost)


def cost_of(agent: AgentView) -> str:
    return cost_text(agent.cost, unpriced=agent.total.unpriced, estimated=agent.cost_is_estimate)


def task_of(agent: AgentView, naming: Naming) -> str:
    return naming.short(one_line(agent.spec.task, 400)) if agent.spec else ""


def silence(agent: AgentView, now: float) -> str:
    quiet = now - agent.heard_at
    if agent.state is State.RUNNING and agent.heard_at and quiet >= SILENT_AFTER_SECONDS:
        return f"silent for {clock(quiet)}"
    return ""


def activity(agent: AgentView, naming: Naming, now: float, palette: Palette) -> list[Segment]:
    """What it is doing or, once it has ended, the start of its answer."""
    words = naming.short(_gist(agent.answer)) if agent.state is State.DONE else doing(agent, naming)
    quiet = silence(agent, now)
    return [*([span(f"{quiet} · ", palette.warning)] if quiet else []), span(words, palette.muted)]


def _gist(answer: str) -> str:
    """An answer's first line of prose, or the start of a structured one without its punctuation."""
    start = answer[:1000].strip()
    if start.startswith("{"):
        return one_line(re.sub(r'[{}\[\]"]', "", start))
    lines = [line.strip() for line in start.partition("```")[0].split("\n") if line.strip()]
    prose = next((line for line in lines if line[0] not in "#|"), lines[0] if lines else start)
    return _unmarked(one_line(prose.lstrip("#> ").removeprefix("- ")))


def _tally_of(agent: AgentView) -> Tally | None:
    tally = agent.facts.copy or agent.facts.shared_changes
    return tally if tally and tally["files"] else None


def changes(agent: AgentView, palette: Palette, *, files: bool = True) -> list[Segment]:
    """How much it has changed and, in a private copy, what has become of that."""
    copy, tally = agent.facts.copy, _tally_of(agent)
    if not tally:
        return []
    dropped = copy and copy["state"] == "discarded"
    parts = [span(f"{count(tally['files'], 'file')} ", palette.muted)] if files else []
    parts.append(span(f"+{tally['added']:,}", palette.muted if dropped else palette.success))
    parts.append(span(f" −{tally['removed']:,}", palette.muted if dropped else palette.error))
    if not copy or copy["state"] == "unchanged" or (copy["state"] == "review" and not agent.state.ended):
        return parts
    words, colour = _COPY_WORDS[copy["state"]]
    if (checked := copy["checked"]) and not checked["passed"] and copy["state"] == "review":
        words, colour = "check failed", "error"
    return [*parts, span(f" {words}", getattr(palette, colour))]


def changed_files(agent: AgentView, palette: Palette) -> list[Segment]:
    if not (tally := _tally_of(agent)):
        return []
    names = span(f" · {', '.join(tally['changed'])}" if tally["changed"] else "", palette.muted)
    return [Segment("± ", palette.muted), *changes(agent, palette), names]


def directed_line(deed: Directed, width: int, palette: Palette) -> Line:
    who = "You" if deed.by == USER else "The lead" if deed.by in ("", "lead") else deed.by
    verb, _, particle = deed.action.partition(" ")
    thing = "its changes" if deed.action in ("merged", "discarded", "brought back") else "it"
    said = " ".join(filter(None, [who, verb, thing, particle]))
    parts = [span(f"{_DIRECTED.get(deed.action, '↳')} {said}", palette.special)]
    if deed.text:
        joint = ": " if deed.action == "messaged" else " · "
        parts.append(span(joint + one_line(deed.text, 400), palette.muted))
    return Line(clip(parts, width))


def latest_actions(agent: AgentView, rows: int, naming: Naming, now: float, width: int, palette: Palette) -> list[Line]:
    """At most `rows` lines on what a live agent has just done, ending with what it is at."""
    naming = naming.within(agent)
    ending = _present(agent, naming, now, width, palette)
    lines: list[Line] = []
    has_spoken = False
    for entry in islice(reversed(agent.entries), 4 * rows + 4):
        if entry.kind == "reply":  # Its latest words say what it is after. Earlier ones would crowd out its actions.
            if has_spoken:
                continue
            has_spoken = True
        room = rows - len(lines) - len(ending)
        if room <= 0:
            break
        if entry.status == "pending" and entry is not next(iter(agent.open_calls.values()), None):
            continue  # Of the calls still to come, only the next is worth a line.
        action = _action(entry, max(1, min(room - 1, 3)), naming, width, palette)
        if entry.status == "pending" and agent.state is State.NEEDS_YOU:
            action = [Line([state_mark(agent.state, palette), *action[0].spans[1:]])]
        lines[:0] = action
    return [*lines, *ending][-rows:] if rows > 0 else []


def last_calls(agent: AgentView, rows: int, naming: Naming, width: int, palette: Palette) -> list[Line]:
    calls = islice((entry for entry in reversed(agent.entries) if entry.kind == "tool"), max(rows, 0))
    return [call_row(entry, naming.within(agent), width, palette, quiet=True) for entry in calls][::-1]


def _present(agent: AgentView, naming: Naming, now: float, width: int, palette: Palette) -> list[Line]:
    """A line for what its entries do not show."""
    shown = agent.open_entries or any(entry.status == "running" for entry in agent.open_calls.values())
    if quiet := silence(agent, now):
        parts = [span(f"… {quiet}", palette.warning)]
    elif agent.state is State.RUNNING and not shown:
        parts = [span(f"… {doing(agent, naming)}", palette.muted)]
    elif agent.state is State.NEEDS_YOU and not agent.open_calls:
        parts = [span(f"◆ {doing(agent, naming)}", palette.warning)]
    elif agent.state is State.RATE_LIMITED:
        parts = [span(f"… {agent.activity}", palette.warning)]
    else:
        return []
    return [Line(clip(parts, width))]


def _action(entry: Entry, rows: int, naming: Naming, width: int, palette: Palette) -> list[Line]:
    if entry.kind == "tool":
        return [call_row(entry, naming, width, palette, quiet=entry.status not in ("pending", "running"))]
    if entry.status == "open":
        thinking = entry.kind == "reasoning"
        ink = palette.muted + Style(italic=True) if thinking else palette.text
        # The text is cut at a place that moves only now and then, so that its lines do not shift with each word.
        start = max(0, len(entry.text) - 2 * rows * width) // 400 * 400
        lines = wrap([span(_unmarked(" ".join(entry.text[start:].split())), ink)], width - 2)
        return hanging(lines[-1 if thinking else -rows :], Segment("… ", palette.muted))
    if entry.kind == "reply":
        return [Line(clip([span(f"  {_unmarked(one_line(entry.text, 400))}", palette.muted)], width))]
    return []


def outcome(agent: AgentView, rows: int, width: int, palette: Palette) -> list[Line]:
    """At most `rows` lines of an ended agent's answer, or of why it has none."""
    if agent.state is not State.DONE:
        lines = wrap([span(agent.activity, state_style(agent.state, palette))], width)
        return lines[:rows]
    lines = []
    source = agent.answer if agent.answer.startswith("{") else agent.answer[: 400 * rows + 2000]
    for part in answer_parts(source):
        lines += [*([BLANK] if part.gap and rows > 4 else []), *part.draw(width, palette)]
        if len(lines) > rows:
            last = lines[rows - 1] if lines[rows - 1].text.strip() or rows == 1 else Line()
            more = Segment(" …" if last.spans else "…", palette.muted)
            return [*lines[: rows - 1], Line(clip([*last.spans, more], width))]
    return lines


def _unmarked(text: str) -> str:
    """A line of Markdown without its commonest marks, where there is no room to draw it."""
    return re.sub(r"`+|\*\*(?![/*])", "", text)
