"""The chat screen's widgets: where they stand, how much room each gets, and when they are drawn."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from textual import events
from textual.app import ComposeResult
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget

from bandstand.app import desktop
from bandstand.app.client_app import ClientApp
from bandstand.app.completion import Completions
from bandstand.app.screens import guidance
from bandstand.app.screens.find import FindBar
from bandstand.app.screens.team_views import TeamViews
from bandstand.runtime.api.client import News, Target
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.state import Status
from bandstand.runtime.api.updates import (
    Answered,
    Asked,
    DraftReturned,
    RunEnded,
    StatusChanged,
    Streamed,
    ToolProgress,
    Update,
)
from bandstand.runtime.api.view import LEAD, AgentView
from bandstand.runtime.base.home import short_path
from bandstand.themes.palette import Palette
from bandstand.widgets import bars
from bandstand.widgets.agent_list import AgentList
from bandstand.widgets.canvas import Guarded, Row, SideBySide, rule
from bandstand.widgets.card import Card
from bandstand.widgets.choices import ChoiceList
from bandstand.widgets.composer import Composer
from bandstand.widgets.drawing.lines import BLANK, Line, Part, span
from bandstand.widgets.drawing.words import Naming
from bandstand.widgets.goal_bar import GoalBar
from bandstand.widgets.transcript import Transcript

# From this height on, the parts at the bottom of the screen have blank lines between them.
ROOMY_FROM = 32
# With more agents than this, what the subagents do is drawn a few times a second, and not with each batch of news.
CROWD = 16


class ChatOwner(ClientApp, inherit_bindings=False):
    """What the chat screen needs of its app. The commands import the screen, so it calls them only by name."""

    target: Target

    def run_typed(self, text: str) -> None:
        """Act on what the user entered: a command, a shell line, a word to a subagent, or a message."""
        raise NotImplementedError

    def run_function(self, function: str, argument: str) -> None:
        """Start `module:name` of the commands."""
        raise NotImplementedError

    def order(self, verb: str, child: AgentView) -> None:
        """Carry out a key of the subagent list."""
        raise NotImplementedError

    def leave(self, status: int = 0) -> None:
        raise NotImplementedError


class ChatLayout(Screen[None], Guarded, inherit_bindings=False):
    """Shows a transcript or the team, and below it the activity, the card, the composer, the list and the status."""

    AUTO_FOCUS = "Composer"

    def __init__(self, app: ChatOwner) -> None:
        super().__init__()
        self.owner = app
        self.agent: AgentView = app.view.lead
        self.transcript = Transcript(Part(partial(guidance.welcome, app)))
        self.activity = bars.Activity()
        self.goal_bar = GoalBar()
        self.card = Card()
        self.subagents = AgentList()
        self.reading = SideBySide(self.transcript, self.transcript.thumb, classes="reading")
        self.team = TeamViews(self.reading, self.subagents)
        self._rule = Row(rule)
        self._space = Row(lambda width, palette: BLANK)
        self.completions = ChoiceList()
        complete = Completions(view=lambda: app.view, folder=lambda: self.folder, ask_again=self._suggest_again)
        self.composer: Composer = Composer(self.completions, complete)
        self.header = Row(self._header)
        self.meters = Row(self._meters)
        self.marker = Row(self._marker, classes="marker")
        self.find_bar: FindBar | None = None
        self.attention = desktop.Attention(app)
        # The folder and branch that the header shows. Emptying it makes the header read them again.
        self._place = ""
        self._ticker: Timer | None = None
        self._ticks = 0
        self._is_ticking = False
        self._redraw_is_due = False
        self._placeholder = ""
        self._background = Line()

    def compose(self) -> ComposeResult:
        for hidden in (self.goal_bar, self.card, self.subagents, self.completions, self._space):
            hidden.display = False
        yield self.header
        yield from (self.reading, self.activity, self.goal_bar, self.card, self.completions)
        yield Row(rule, id="above-composer")
        yield SideBySide(self.marker, self.composer, classes="entry")
        yield from (self._rule, self.subagents, self._space, self.meters)

    def on_mount(self) -> None:
        self._ticker = self.set_interval(1 / (2 * bars.FRAMES_A_SECOND), self._tick, pause=True)
        self.view_agent(self.agent)

    def _suggest_again(self) -> None:
        self.owner.call_later(self.call_after_refresh, self.composer.suggest)

    @property
    def folder(self) -> Path:
        return Path(self.agent.facts.folder or self.owner.target.folder)

    @property
    def _naming(self) -> Naming:
        return Naming([str(self.owner.target.folder)], self.owner.view.agents)

    def take(self, news: Iterable[News]) -> None:
        """Show what the view has just taken in."""
        must_redraw = False
        writers: set[str] = set()
        for update in news:
            if isinstance(update, (Streamed, ToolProgress)):
                writers.add(update.agent)
                continue
            self._redraw_is_due = True
            must_redraw = must_redraw or not self._can_wait_for_tick(update)
            if isinstance(update, Snapshot):
                self.agent = self.owner.view.lead
                self.close_overview()
                self._place = ""
            elif isinstance(update, DraftReturned):
                self.composer.take_back(update.text)
            elif isinstance(update, StatusChanged) and Status.read(update.status).look_edited:
                self.owner.reload_look()
            elif isinstance(update, RunEnded) and update.agent == self.agent.id:
                self._place = ""
        if must_redraw:
            self.action_redraw()
        elif self.meters.is_attached and self.agent.id in writers:
            # Streamed text also changes the meters and the views of the team, but the next tick redraws those.
            self.transcript.show(self.agent, self._naming)

    def _can_wait_for_tick(self, update: News) -> bool:
        if not isinstance(update, Update) or isinstance(update, Asked | Answered):
            return False
        is_busy_crowd = self._is_ticking and len(self.owner.view.agents) > CROWD
        return is_busy_crowd and update.agent not in (LEAD, self.agent.id)

    def view_agent(self, agent: AgentView) -> None:
        self.agent = agent
        self.close_overview()
        self._place = ""
        self.action_redraw()

    def close_overview(self) -> None:
        # Left to itself, Textual would pass the focus of a hidden widget to the next one, which may be the card.
        had_focus = self.team.overview_is_open and self.focused is self.team.roster
        self.team.close_overview()
        if had_focus:
            self.action_focus_composer()

    def action_redraw(self) -> None:
        if not (self.owner.is_running and self.meters.is_attached):
            return
        self._redraw_is_due = False
        view = self.owner.view
        height = self.size.height
        previous_request = self.card.request
        roomy = height >= ROOMY_FROM
        self.activity.flash, self.activity.naming = self.owner.flash, self._naming
        self.activity.escape_interrupts = self._focus == "composer" and not (
            self.agent.spec or self.team.overview_is_open
        )
        self.card.space_above = roomy and not self.agent.state.ended
        self.composer.has_queue = bool(self.agent.queue)
        self.composer.max_rows = max(1, height // 3)
        # These widgets draw to find their height. A fault in one must not keep the others from changing.
        with self.reporting_faults():
            chosen = self.team.roster.selected if self.focused is self.team.roster else None
            self.card.show(view, max(4, (height - 4) * 2 // 5 + 2), chosen.id if chosen else "")
        # Keys meant for one request must never reach the next.
        if self.focused is self.card and self.card.request is not previous_request:
            self.action_focus_composer()
        asked = self.card.request
        self.composer.question = asked if asked and asked.kind == "question" and asked.agent == self.agent.id else None
        with self.reporting_faults():
            self.subagents.labels_in_rule = not roomy
            self.team.show(view, self.agent, self._naming, self.size)
        # On a short screen the list's labels stand in for the rule under the composer.
        self._rule.display = roomy or not self.subagents.display
        self._space.display = roomy and self.subagents.display
        with self.reporting_faults():
            # The todos make way for a card: wholly on a short screen, and down to the present one for a long diff.
            crowded = self.card.request and (not roomy or self.card.request.body_kind == "diff")
            self.activity.show(self.agent, height // 5 if not crowded else 3 if roomy else 2)
            self.goal_bar.show(view, 0 if height < 16 else 1 if self.card.request and not roomy else 2)
        self.transcript.show(self.agent, self._naming)
        for row in (self.header, self.meters, self.marker):
            row.redraw()
        placeholder = guidance.placeholder(self.owner, self.agent, self._focus, self.composer.question)
        if placeholder != self._placeholder:
            self.composer.set_placeholder(placeholder)
            self._placeholder = placeholder
        self.attention.update(view)
        if self._ticker:
            self._is_ticking = any(each.working_since for each in view.agents.values())
            if self._is_ticking:
                self._ticker.resume()
            else:
                self._ticker.pause()

    def _tick(self) -> None:
        # The parts take turns, so that no tick keeps a key waiting for long.
        self._ticks += 1
        if self._ticks % 2:
            self.activity.redraw()
            self.team.redraw_pane()
        elif self._ticks % 4:
            if self.agent.children:
                self.transcript.redraw()
        elif self._redraw_is_due:
            self.action_redraw()
        else:
            self.team.roster.redraw()
            self.meters.redraw()
            self.goal_bar.redraw()

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual's own drawing of the background costs a fifth of each frame, and only a tiny terminal shows any of it.
        return [self._background.strip(crop.width, self.owner.palette)] * crop.height

    def _header(self, width: int, palette: Palette) -> Line:
        if not self._place:
            branch = desktop.branch_of(self.folder)
            self._place = short_path(self.folder) + (f" ({branch})" if branch else "")
        label, place = ("Scripted tour", "scratch folder") if self.owner.target.is_tour else ("", self._place)
        return bars.header(self.owner.view, self.agent, place, label, width, palette)

    def _meters(self, width: int, palette: Palette) -> Line:
        has_selection = any(each.selected for each in self._transcripts)
        keys = guidance.keys(
            self.owner, self.agent, self._focus, self.team.roster.selected, has_selection=has_selection
        )
        return bars.meters(self.owner.view, self.agent, keys, width, palette)

    @property
    def _focus(self) -> guidance.Focus:
        if self.focused is self.team.roster:
            return "overview" if self.team.overview_is_open else "subagents"
        if self.focused is self.transcript:
            return "transcript"
        if self.find_bar and self.find_bar.display:
            return "find"
        return "composer" if self.focused in (self.composer, None) else "card"

    @property
    def _transcripts(self) -> list[Transcript]:
        return [self.transcript, *([self.team.pane.transcript] if self.team.pane and self.team.beside else [])]

    @property
    def _scrolled(self) -> Transcript:
        """The transcript that the keys scroll: while the list has them, the one in the side pane."""
        return self._transcripts[-1 if self.focused is self.subagents else 0]

    def _marker(self, width: int, palette: Palette) -> Line:
        if self.focused is not self.composer:
            ink = palette.muted
        elif self.agent.spec:
            ink = palette.special
        else:
            ink = palette.accent
        return Line([span(" › ", ink + palette.bold)])

    def on_resize(self) -> None:
        self.action_redraw()
        self.composer.fit()

    def on_base_app_flashed(self) -> None:
        self.action_redraw()

    def on_screen_resume(self) -> None:
        self.card.guard()  # A dialog was hiding the card, so the user has not yet had time to read it.
        self.action_redraw()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self.focus_on(event.widget if self.focused is None else self.focused)

    def focus_on(self, widget: Widget) -> None:
        self.set_focus(widget, scroll_visible=False)
        if widget is not self.transcript:
            self.transcript.end_browsing()
        if widget is not self.card:
            self.card.showing_rule = False
        if self.find_bar and self.find_bar.display and widget is not self.find_bar.field:
            self.find_bar.display = False
            self.find_bar.field.reset()
        self.action_redraw()

    def action_focus_composer(self) -> None:
        self.focus_on(self.composer)
