"""The lines at the top of the review screen: what there is to review, and how the open subject stands."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style

from bandstand.runtime.api.commands.review import Review, Subject
from bandstand.runtime.api.state import CheckResult
from bandstand.runtime.base.text import count, one_line
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.lines import Line, clip, joined, span, spread, width_of
from bandstand.widgets.review.drawing import counts
from bandstand.widgets.review.sheet import named

# For each state of a subject: its sign, its words, and the name of their style.
_STATES = {
    None: ("", "in the workspace", "muted"),
    "unchanged": ("", "no changes", "muted"),
    "review": ("●", "awaits review", "accent"),
    "conflict": ("!", "in conflict", "error"),
    "merged": ("✓", "merged", "success"),
    "discarded": ("✗", "discarded", "muted"),
}
_LONGEST_TAB = 24


def name_of(subject: Subject) -> str:
    return subject.name if subject.agent else "everyone"


def state_of(subject: Subject) -> str:
    return "still working" if subject.working else _STATES[subject.state][1]


def tabs(subjects: Sequence[Subject], current: int, width: int, palette: Palette) -> Line:
    """The subjects' names: as many as fit around the open one."""

    def tab(at: int) -> list[Segment]:
        sign, _, style = _STATES[subjects[at].state]
        name = clip([span(name_of(subjects[at]), palette.bold if at == current else palette.muted)], _LONGEST_TAB)
        parts = [Segment(f" {sign} " if sign else " ", getattr(palette, style)), *name, Segment(" ")]
        return list(Segment.apply_style(parts, palette.selection if at == current else Style()))

    position = [span(f"←→ {current + 1}/{len(subjects)}", palette.muted)] if len(subjects) > 1 else []
    title = [Segment("Review ", palette.bold)]
    room = width - width_of([*title, *position]) - 4
    shown = tab(current)
    before, after = current - 1, current + 1
    while before >= 0 or after < len(subjects):
        leftwards = before >= 0 and (after == len(subjects) or current - before <= after - current)
        wider = [*tab(before), *shown] if leftwards else [*shown, *tab(after)]
        if width_of(wider) > room:
            break
        shown = wider
        before, after = (before - 1, after) if leftwards else (before, after + 1)
    return spread([*title, *shown], position, width)


def summary(review: Review, attempts: Sequence[str], width: int, palette: Palette) -> list[Line]:
    """`attempts` holds the ids of all who have tried this task, in order."""
    subject, files = review.subject, review.files
    dot = Segment(" · ", palette.muted)
    state = [
        span(state_of(subject), palette.warning if subject.working else getattr(palette, _STATES[subject.state][2]))
    ]
    attempt = [span(f"attempt {attempts.index(subject.agent) + 1} of {len(attempts)}")] if len(attempts) > 1 else []
    task = [span(one_line(subject.task), palette.muted)] if subject.task else []
    total = counts(sum(file.added for file in files), sum(file.removed for file in files), palette)
    size = joined([[span(f"{count(len(files), 'file')} changed")], total], Segment(" "))
    lines = [spread(joined([state, attempt, task], dot), size, width)]
    if review.checked:
        result = span(check_result(review.checked), palette.success if review.checked["passed"] else palette.error)
        command = span(one_line(review.checked["command"]), palette.muted)
        lines.append(spread([result, dot, command], [span("o"), span(" output", palette.muted)], width))
    elif review.check and subject.state in ("review", "conflict"):
        lines.append(spread([span(f"Check, on merging: {one_line(review.check)}", palette.muted)], [], width))
    if review.conflicts and subject.state == "conflict":
        lines.append(spread([span(f"In conflict: {named(review.conflicts)}", palette.error)], [], width))
    if review.not_merged:
        lines.append(spread([span(review.not_merged, palette.warning)], [], width))
    if edited := [file.path for file in files if file.edited_since]:
        warning = f"You have also edited: {named(edited)} (or they may hold other work)"
        lines.append(spread([span(warning, palette.warning)], [], width))
    return lines


def check_result(checked: CheckResult) -> str:
    if checked["passed"]:
        return f"The check passed in {checked['seconds']:.1f} s"
    if checked["failed_before"]:
        return "The check failed, and fails without these changes too"
    return "The check failed, and passes without these changes"
