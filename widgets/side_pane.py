"""One subagent's live transcript, beside the lead's."""

from collections.abc import Sequence

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult

from bandstand.runtime.api.view import AgentView, State
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Canvas, Row, SideBySide, Stacked
from bandstand.widgets.drawing import agents
from bandstand.widgets.drawing.lines import BLANK, Line, hints, span, spread
from bandstand.widgets.drawing.words import Naming
from bandstand.widgets.transcript import Transcript

# The narrowest screen that has room for the pane.
SIDE_BY_SIDE_FROM = 150


def _blank(width: int, palette: Palette) -> Line:
    return BLANK


class _Divider(Canvas):
    def draw(self, width: int, height: int) -> Sequence[Line]:
        return [BLANK, *[Line([Segment("│", self.palette.line)])] * (height - 1)]


class SidePane(SideBySide):
    """Follows the child that is selected in the list. It takes no keys: the list's act on that child."""

    def __init__(self) -> None:
        super().__init__()
        self.transcript = Transcript()
        self.transcript.can_focus = False
        self._naming = Naming()
        self._has_keys = False
        self._rows = Row(self._title), Row(self._present), Row(self._changes)

    def compose(self) -> ComposeResult:
        title, present, changes = self._rows
        yield _Divider(classes="divider")
        reading = SideBySide(self.transcript, self.transcript.thumb, classes="reading")
        yield Stacked(Row(_blank), title, reading, Row(_blank), present, changes)

    def show(self, child: AgentView, naming: Naming, *, has_keys: bool) -> None:
        self._naming, self._has_keys = naming, has_keys
        self.transcript.show(child, naming)
        self.redraw_rows()

    def redraw_rows(self) -> None:
        for row in self._rows:
            row.redraw()

    def _title(self, width: int, palette: Palette) -> Line:
        child = self.transcript.agent
        left = [agents.state_mark(child.state, palette), span(child.name, palette.bold), Segment("  ")]
        figures = [agents.clock(child.elapsed(self.transcript.host.now())), agents.cost_of(child)]
        model = child.facts.model or (child.spec.model if child.spec else "")
        right = [span(" · ".join([model, *figures]), palette.muted)]
        return spread([*left, agents.state_word(child, palette)], right, width, palette.surface)

    def _present(self, width: int, palette: Palette) -> Line:
        child = self.transcript.agent
        if child.state.ended:
            return BLANK
        if child.queue:
            return spread([span("  queued  ", palette.special), span(child.queue[-1])], [], width)
        doing = agents.activity(child, self._naming, self.transcript.host.now(), palette)
        state = [] if child.state in (State.RUNNING, State.WAITING) else [agents.state_word(child, palette), span("  ")]
        return spread([agents.state_mark(child.state, palette), *state, *doing], [], width)

    def _changes(self, width: int, palette: Palette) -> Line:
        child, key = self.transcript.agent, self.transcript.host.key_for
        changed = agents.changed_files(child, palette)
        keys = [(key("agents.changes"), "changes")] if changed else []
        keys = [*keys, (key("agents.open"), "open")] if self._has_keys else [(key("chat.subagents"), "direct it")]
        return spread(changed, hints(keys, palette), width)

    async def on_click(self, event: events.Click) -> None:
        await self.screen.run_action("focus_subagents")
