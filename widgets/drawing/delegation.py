"""The block that shows, in a parent's transcript, the subagents that it started there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len
from rich.segment import Segment

from bandstand.runtime.api.view import AgentView, State
from bandstand.runtime.base.text import count
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing import agents
from bandstand.widgets.drawing.lines import Line, Part, cell, clip, hanging, span, spans, spread, wrap
from bandstand.widgets.drawing.parts import INDENT, answer_parts, filled, indented
from bandstand.widgets.drawing.words import Naming

# A larger team shows a mark for each member and a line for the most urgent, until it is unfolded.
MOST_SHOWN_IN_FULL = 8
FOLDED_ANSWER_LINES = 8
FOLDED_DEEDS = 3
GRANDCHILDREN_SHOWN = 3
# Narrower than this, a child's line leaves its time and cost to the list.
FIGURES_FROM = 76
# How often a child's streaming text is drawn again.
LOOKS_A_SECOND = 4


@dataclass(eq=False)
class Stage:
    """What the block needs to know of the screen around it."""

    now: Callable[[], float]
    naming: Naming = Naming()  # noqa: RUF009
    # How many lines each live child may take for its latest actions.
    rows: int = 3
    # There is room for a blank line above each child.
    is_roomy: bool = False
    # How many of a large team get a line.
    urgent_rows: int = 4


def appearance(agent: AgentView, now: float) -> object:
    """All that can change how a subagent is drawn."""
    beat = int(now * LOOKS_A_SECOND) if agent.working_since else agent.seconds
    return agent.state, agent.activity, beat, len(agent.entries), len(agent.open_calls), agent.facts, agent.directed


def heading_part(children: Sequence[AgentView], opened: bool, stage: Stage, verb: str = "Started") -> Part:
    crowded = len(children) > MOST_SHOWN_IN_FULL

    def draw(width: int, palette: Palette) -> list[Line]:
        if not children:
            return [Line([Segment("○ ", palette.muted), span("Starting", palette.bold), span(" subagents")])]
        first = agents.by_urgency(children)[0].state
        if first.ended:  # The heading takes a tick only if every child has earned one.
            first = next((child.state for child in agents.by_urgency(children) if child.state is not State.DONE), first)
        head = [agents.state_mark(first, palette), span(verb, palette.bold)]
        head.append(span(f" {count(len(children), 'subagent')}"))
        tally = [Segment(" · ", palette.muted), *agents.tally(children, palette)] if len(children) > 1 else []
        lines = [Line(clip([*head, *tally], width))]
        return lines + _crowd(children, stage, width, palette) if crowded and not opened else lines

    def stamp() -> object:
        live = crowded and not opened and any(child.working_since for child in children)
        return [(child.state, child.facts.copy) for child in children], live and int(stage.now()), stage.urgent_rows

    return indented(Part(draw, stamp=stamp))


def waiting_parts(children: Sequence[AgentView], stage: Stage) -> list[Part]:
    """The children that a parent still waits for, shown again because their own block is far above."""
    shown = children if len(children) <= MOST_SHOWN_IN_FULL else []
    members = [part for child in shown for part in member_parts(child, child is shown[-1], False, stage)]
    return [heading_part(children, False, stage, "Waiting for"), *members]


def _crowd(children: Sequence[AgentView], stage: Stage, width: int, palette: Palette) -> list[Line]:
    marks = [agents.state_mark(child.state, palette) for child in children]
    across = max(10, min((width - 2) // 20 * 10, 50))
    rail = Segment("│ ", palette.line)
    lines = [Line([rail, *marks[at : at + across]]) for at in range(0, len(marks), across)]
    shown = agents.by_urgency(children)[: min(stage.urgent_rows, len(children) - 1)]
    column = max(cell_len(child.name) for child in shown)
    for child in shown:
        doing = agents.activity(child, stage.naming, stage.now(), palette)
        lines.append(_title(child, doing, stage, width - 2, palette, column).behind(Segment("├ ", palette.line)))
    more = span(f"{len(children) - len(shown)} more", palette.muted)
    return [*lines, Line([Segment("╰ ", palette.line), more])]


def member_parts(child: AgentView, last: bool, unfolded: bool, stage: Stage) -> list[Part]:
    """One child: a line with its task, then its latest actions or its answer."""

    def draw(width: int, palette: Palette) -> list[Line]:
        task = [] if unfolded else [span(agents.task_of(child, stage.naming), palette.muted)]
        title = _title(child, task, stage, width - 2, palette).behind(Segment("╰ " if last else "├ ", palette.line))
        space = [Line([Segment("│", palette.line)])] if stage.is_roomy else []
        return [*space, title, *_railed(_story(child, unfolded, stage, width - 4, palette), last, width, palette)]

    def stamp() -> object:
        return stage.rows, stage.is_roomy, [appearance(each, stage.now()) for each in (child, *child.children)]

    def beneath(part: Part) -> Part:
        def draw(width: int, palette: Palette) -> list[Line]:
            return _railed([*([Line()] if part.gap else []), *part.draw(width - 4, palette)], last, width, palette)

        return replace(part, draw=draw, gap=False)

    source = f"{child.name} {child.spec.task if child.spec else ''}"
    answer = answer_parts(child.answer) if unfolded and child.state is State.DONE else []
    return [indented(part, INDENT) for part in (Part(draw, source, stamp=stamp), *map(beneath, answer))]


def _railed(lines: list[Line], last: bool, width: int, palette: Palette) -> list[Line]:
    rail = Segment("    " if last else "│   ", palette.line)
    return [filled(line, width - 4).behind(rail) for line in lines]


def _title(child: AgentView, words: list[Segment], stage: Stage, width: int, palette: Palette, column: int = 0) -> Line:
    name = cell(child.name, max(column, cell_len(child.name)), palette.bold)
    left = [agents.state_mark(child.state, palette), name, Segment("  ")]
    if child.state is not State.RUNNING:
        left += [agents.state_word(child, palette), Segment("  ")]
    left += words
    figures = f"{agents.clock(child.elapsed(stage.now()))}{agents.cost_of(child):>9}"
    right = [span(figures, palette.muted)] if child.state is not State.QUEUED and width >= FIGURES_FROM else []
    return Line(spread(left, right, width + 2).spans[1:])


def _story(child: AgentView, unfolded: bool, stage: Stage, width: int, palette: Palette) -> list[Line]:
    lines = []
    if unfolded and child.spec:
        lines += hanging(wrap(spans(child.spec.task.strip(), palette.muted), width - 2), Segment("» ", palette.special))
    deeds = child.directed if unfolded else child.directed[-FOLDED_DEEDS:]
    # Only what led up to its answer comes before that. The rest stays in view beneath whatever it does next.
    later = [deed for deed in deeds if not child.state.ended or deed.at > child.ended_at]
    lines += [agents.directed_line(deed, width, palette) for deed in deeds if deed not in later]
    if not child.state.ended:
        rows = 0 if child.state is State.QUEUED else 12 if unfolded else stage.rows
        lines += agents.latest_actions(child, rows, stage.naming, stage.now(), width, palette)
        for each in agents.by_urgency(child.children)[: GRANDCHILDREN_SHOWN if stage.rows > 1 else 0]:
            doing = agents.activity(each, stage.naming, stage.now(), palette)
            lines.append(_title(each, doing, stage, width, palette))
    elif child.state is State.DONE and not unfolded:
        lines += agents.outcome(child, FOLDED_ANSWER_LINES if stage.is_roomy else 4, width, palette)
    elif child.state is not State.DONE and not (
        child.state is State.STOPPED and deeds and deeds[-1].action == "stopped"
    ):
        lines += agents.outcome(child, 3, width, palette)
    lines += [agents.directed_line(deed, width, palette) for deed in later]
    if changed := agents.changed_files(child, palette):
        lines.append(Line(clip(changed, width)))
    return lines
