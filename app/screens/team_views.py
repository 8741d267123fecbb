"""The three views of the team on the chat screen: the list, the side pane and the overview."""

from textual.geometry import Size
from textual.widget import Widget

from bandstand.runtime.api.view import AgentView, ConversationView
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.agent_list import AgentList, current
from bandstand.widgets.drawing.agents import ENDED, IN_LINE, by_urgency, urgency
from bandstand.widgets.drawing.words import Naming
from bandstand.widgets.overview import Overview
from bandstand.widgets.side_pane import SIDE_BY_SIDE_FROM, SidePane


class TeamViews:
    """Decides which of them show, and keeps one selection across them. The last two are made when first needed."""

    def __init__(self, reading: Widget, subagents: AgentList) -> None:
        self._reading, self._list = reading, subagents
        self.overview: Overview | None = None
        self.pane: SidePane | None = None
        self.overview_is_open = False
        # The id of the child in the side pane, while that shows.
        self.beside = ""
        self._wants_pane = True
        self._picked: AgentView | None = None

    @property
    def roster(self) -> AgentList:
        """The one that takes the keys."""
        return self.overview if self.overview and self.overview_is_open else self._list

    def show(self, view: ConversationView, viewed: AgentView, naming: Naming, size: Size) -> None:
        self.roster.naming = naming
        child = self._child_for_pane(view) if viewed is view.lead and size.width >= SIDE_BY_SIDE_FROM else None
        self.beside = child.id if child else ""
        rows = size.height // 3 if self._list.has_focus else max(2, size.height // 5 - 1)
        self._list.show(view, child or viewed, 0 if self.overview_is_open else max(rows, 1))
        if self.overview and self.overview_is_open:
            self.overview.show_team(view.subagents())
        if child and not self.pane:
            self.pane = SidePane()
            self._reading.mount(self.pane)
        if self.pane:
            self.pane.display = bool(child)
            if child:
                self.pane.show(child, naming, has_keys=self._list.has_focus)

    def _child_for_pane(self, view: ConversationView) -> AgentView | None:
        """The pane stays with the child that the user picked. Otherwise it moves on only from one that is finished."""
        if self.overview_is_open or not self._wants_pane:
            return None
        if self._list.has_focus and self._list.selected:
            self._picked = self._list.selected
            return self._picked
        team, shown = current(view), self._list.selected
        if not shown or shown not in team:
            self._list.selected = next(iter(by_urgency(team)), None)
        elif shown is not self._picked and urgency(shown) == ENDED:
            self._list.selected = next((each for each in by_urgency(team) if urgency(each) < IN_LINE), shown)
        return self._list.selected

    def redraw_pane(self) -> None:
        if self.pane and self.beside:
            self.pane.transcript.redraw()
            self.pane.redraw_rows()

    def toggle_pane(self, width: int) -> None:
        if width < SIDE_BY_SIDE_FROM:
            raise BandstandError(f"The side pane needs {SIDE_BY_SIDE_FROM} columns, and this terminal has {width}.")
        self._wants_pane = not self._wants_pane

    async def open_overview(self, view: ConversationView, *, keep_selection: bool) -> None:
        if not self.overview:
            self.overview = Overview()
            self.overview.display = False
            await self._reading.screen.mount(self.overview, after=self._reading)
        self.overview.selected = self._list.selected if keep_selection else None
        self.overview.enter(view)
        self.overview_is_open = self.overview.display = True
        self._reading.display = False

    def close_overview(self) -> None:
        if self.overview and self.overview_is_open:
            self._list.selected = self._picked = self.overview.selected
            self.overview_is_open = self.overview.display = False
            self._reading.display = True
