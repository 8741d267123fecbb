"""The chat screen. It lays the widgets out, and routes keys and messages."""

import time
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
from bandstand.app.drafts import DraftStore
from bandstand.app.screens import guidance
from bandstand.app.screens.find import FindBar
from bandstand.app.screens.team_views import TeamViews
from bandstand.runtime.api.client import News, Target
from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.commands.turns import Answer, AnswerRequest, Interrupt, Send, TakeBack
from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.state import Status
from bandstand.runtime.api.updates import DraftReturned, RunEnded, StatusChanged, Streamed, ToolProgress
from bandstand.runtime.api.view import AgentView
from bandstand.runtime.base.home import short_path
from bandstand.runtime.features.background.commands import SendToBackground
from bandstand.themes.palette import Palette
from bandstand.widgets import bars
from bandstand.widgets.agent_list import AgentList
from bandstand.widgets.canvas import Guarded, Row, SideBySide, bind, rule
from bandstand.widgets.card import Card
from bandstand.widgets.choices import ChoiceList
from bandstand.widgets.composer import Composer
from bandstand.widgets.drawing.lines import BLANK, Line, Part, span
from bandstand.widgets.drawing.words import Naming
from bandstand.widgets.goal_bar import GoalBar
from bandstand.widgets.scroller import START
from bandstand.widgets.transcript import Transcript

# A second Ctrl+C within this time quits.
QUIT_SECONDS = 2.0
SAVE_DRAFT_AFTER_SECONDS = 0.5
# From this height on, the parts at the bottom of the screen have blank lines between them.
ROOMY_FROM = 32
_NEXT_POLICY: dict[str, PolicyName] = {"read-only": "low-risk", "low-risk": "workspace"}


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


class ChatScreen(Screen[None], Guarded, inherit_bindings=False):
    """Shows a transcript or the team, and below it the activity, the card, the composer, the list and the status."""

    AUTO_FOCUS = "Composer"
    BINDING_GROUP_TITLE = "Anywhere"
    BINDINGS = [
        bind("chat.approve", "ctrl+y", "answer(True)", "Approve once"),
        bind("chat.deny", "ctrl+n", "answer(False)", "Deny"),
        bind("chat.subagents", "ctrl+t", "focus_subagents", "Go to the subagent list"),
        bind("chat.overview", "f2,ctrl+x", "overview", "Open or close the overview of the team"),
        bind("chat.policy", "shift+tab", "next_policy", "Next approval policy"),
        bind("chat.unfold", "ctrl+o", "unfold", "Unfold or fold all tool output and reasoning"),
        bind("chat.browse", "ctrl+s", "browse", "Select blocks of the transcript, to fold or copy"),
        bind("chat.find", "ctrl+f", "find", "Find in the transcript"),
        bind("chat.background", "f3", "to_background", "Let the running command go on in the background"),
        bind("chat.editor", "ctrl+g", "edit_draft", "Edit the draft in $EDITOR"),
        bind("chat.picture", "ctrl+v", "paste_picture", "Paste a picture from the clipboard"),
        bind("chat.page_up", "pageup", "page(-1)", "Scroll up"),
        bind("chat.page_down", "pagedown", "page(1)", "Scroll down"),
        bind("chat.to_start", "ctrl+home", "to_start", "Scroll to the start"),
        bind("chat.to_end", "ctrl+l,ctrl+end", "to_end", "Scroll to the end, and follow it"),
        bind("chat.palette", "ctrl+p", "flow('palette')", "Command palette"),
        bind("chat.help", "f1", "command('help')", "Help"),
        bind("chat.suspend", "ctrl+z", "app.suspend_process", "Suspend"),
        bind(
            "chat.cancel", "ctrl+c", "cancel", "Copy the selection, else clear the draft, else interrupt; twice quits"
        ),
    ]

    def __init__(self, app: ChatOwner) -> None:
        super().__init__()
        self.owner = app
        self.agent: AgentView = app.view.lead
        self.left_at = float("inf")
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
        self.drafts = DraftStore(app.home, app.target.folder)
        self.attention = desktop.Attention(app)
        # The folder and branch that the header shows. Emptying it makes the header read them again.
        self._place = ""
        # Which key press last asked to quit, counted from launch, and when.
        self._cancel_press = -1
        self._cancel_time = 0.0
        self._ticker: Timer | None = None
        self._ticks = 0
        self._draft_due = False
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
        self._ticker = self.set_interval(1 / bars.FRAMES_A_SECOND, self._tick, pause=True)
        self.view_agent(self.agent)

    def opened(self) -> None:
        """Called once the first conversation is open, to do the reading that would have delayed the first frame."""
        self.composer.earlier = [*self.drafts.history(), *self.composer.earlier]
        if not self.composer.text and not self.owner.target.is_tour and (draft := self.drafts.take_up_draft()):
            self.composer.set_draft(draft)
        if self.owner.look_problems:
            self.owner.notify(" ".join(self.owner.look_problems), severity="warning")

    def _suggest_again(self) -> None:
        self.owner.call_later(self.call_after_refresh, self.composer.suggest)

    def closing(self) -> None:
        self.left_at = min(self.left_at, time.time())
        self._save_draft()
        self.drafts.close()

    @property
    def folder(self) -> Path:
        return Path(self.agent.facts.folder or self.owner.target.folder)

    @property
    def _naming(self) -> Naming:
        return Naming([str(self.owner.target.folder)], self.owner.view.agents)

    def take(self, news: Iterable[News]) -> None:
        """Show what the view has just taken in."""
        only_text = True
        writers = set()
        for update in news:
            only_text &= isinstance(update, Streamed | ToolProgress)
            if isinstance(update, Streamed | ToolProgress):
                writers.add(update.agent)
            elif isinstance(update, Snapshot):
                self.agent = self.owner.view.lead
                self.team.close_overview()
                self._place = ""
            elif isinstance(update, DraftReturned):
                self.composer.take_back(update.text)
            elif isinstance(update, StatusChanged) and Status.read(update.status).look_edited:
                self.owner.reload_look()
            elif isinstance(update, RunEnded) and update.agent == self.agent.id:
                self._place = ""
        if not only_text:
            self.action_redraw()
        elif self.meters.is_attached and self.agent.id in writers:
            # Streamed text also changes the meters and the views of the team, but the next tick redraws those.
            self.transcript.show(self.agent, self._naming)

    def view_agent(self, agent: AgentView) -> None:
        self.agent = agent
        self._place = ""
        self.action_redraw()

    def action_redraw(self) -> None:
        if not (self.owner.is_running and self.meters.is_attached):
            return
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
            if any(each.working_since for each in view.agents.values()):
                self._ticker.resume()
            else:
                self._ticker.pause()

    def _tick(self) -> None:
        self.activity.redraw()
        self.team.redraw_pane()
        # The rest takes turns, so that no tick keeps a key waiting for long.
        self._ticks += 1
        if self._ticks % 2:
            self.team.roster.redraw()
            self.meters.redraw()
            self.goal_bar.redraw()
        elif self.agent.children:
            self.transcript.redraw()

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

    def on_text_area_changed(self) -> None:
        if not self._draft_due:
            self._draft_due = True
            self.set_timer(SAVE_DRAFT_AFTER_SECONDS, self._save_draft)

    def _save_draft(self) -> None:
        self._draft_due = False
        if not self.owner.target.is_tour:
            self.drafts.save_draft(self.composer.full_text)

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        self.composer.earlier = [*(text for text in self.composer.earlier if text != event.text), event.text]
        self.drafts.remember(event.text)
        self._save_draft()
        if (question := event.answers) and question is self.card.request and not event.text.startswith(("/", "!")):
            numbered = {str(number): choice for number, choice in enumerate(question.choices, 1)}
            reply = numbered.get(event.text.strip(), event.text)
            self.card.answer(Card.Decided(question, yes=True, text=reply))
        else:
            self.submit(event.text)

    def submit(self, text: str) -> None:
        self.owner.run_typed(text)

    def send(self, text: str, to: AgentView | None = None) -> None:
        agent_id = (to or self.agent).id
        if not to:
            self.team.close_overview()
        self.transcript.go_to(None)
        self.owner.do(Send(text, agent_id), unsent=text)

    def on_card_decided(self, decided: Card.Decided) -> None:
        answer = Answer(yes=decided.yes, text=decided.text, always=decided.always, all_alike=decided.all_alike)
        self.owner.do(AnswerRequest(decided.request.id, answer))
        self.action_redraw()

    def on_transcript_copy(self, event: Transcript.Copy) -> None:
        self.owner.spawn(desktop.copy(self.owner, event.text, event.what))

    def on_transcript_open_links(self, event: Transcript.OpenLinks) -> None:
        self.action_flow("open_link", "\n".join(event.urls))

    async def on_choice_list_picked(self) -> None:
        await self.composer.action_tab()

    def action_command(self, name: str) -> None:
        self.submit(f"/{name}")

    def action_flow(self, name: str, argument: str = "") -> None:
        self.owner.run_function(f"flows:{name}", argument)

    def action_order(self, verb: str, agent_id: str) -> None:
        self.owner.order(verb, self.owner.view.agents[agent_id])

    def action_focus_composer(self) -> None:
        self.focus_on(self.composer)

    def action_focus_card(self) -> None:
        if self.card.request:
            self.focus_on(self.card)

    def action_focus_subagents(self) -> None:
        if self.owner.view.lead.children:
            self.team.roster.enter(self.owner.view)
            self.focus_on(self.team.roster)

    async def action_overview(self) -> None:
        if self.team.overview_is_open:
            self.action_leave_team()
        elif not self.owner.view.lead.children:
            self.owner.notify("There are no subagents yet. Ask the agent to split a job among some.")
        else:
            await self.team.open_overview(self.owner.view, keep_selection=self.focused is self.subagents)
            self.focus_on(self.team.roster)

    def action_leave_team(self) -> None:
        self.team.close_overview()
        self.action_focus_composer()

    def action_side_pane(self) -> None:
        self.team.toggle_pane(self.size.width)
        self.action_redraw()

    def action_browse(self) -> None:
        if self.agent.entries:
            self.team.close_overview()
            self.focus_on(self.transcript)
            self.transcript.begin_browsing()

    async def action_find(self) -> None:
        self.team.close_overview()
        if not self.find_bar:
            await self.mount(bar := FindBar(self.transcript), before="#above-composer")
            self.find_bar = bar
        self.find_bar.display = True
        self.focus_on(self.find_bar.field)

    def action_escape(self) -> None:
        if selecting := next((each for each in self._transcripts if each.selected), None):
            selecting.clear_selected()
        elif self.team.overview_is_open:
            self.action_leave_team()
        elif self.agent.spec:
            self.view_agent(self.owner.view.lead)
        else:
            self.owner.do(Interrupt())

    def action_to_background(self) -> None:
        self.owner.do(SendToBackground(self.agent.id))

    def action_take_back(self) -> None:
        self.owner.do(TakeBack(self.agent.id))

    def action_answer(self, yes: bool) -> None:
        # Ctrl+Y is also readline's yank, so just after a cut it pastes instead of approving.
        if yes and self.focused is self.composer and self.composer.just_cut:
            self.composer.action_yank()
        else:
            self.card.action_decide(yes)

    def action_open_asker(self) -> None:
        if self.card.request:
            self.team.close_overview()
            self.view_agent(self.owner.view.agents.get(self.card.request.agent, self.owner.view.lead))

    def action_next_policy(self) -> None:
        if self.focused is self.card:
            self.action_focus_composer()
            return
        view = self.owner.view
        policy = _NEXT_POLICY.get(view.status.policy or "", "read-only")
        # The view changes at once, because the next press may come before the runtime confirms this one.
        view.status = view.status.updated(Status(policy=policy))
        # One key is too easily pressed to approve what the user may not have read.
        self.owner.do(SetPolicy(policy, answers_waiting=False))
        waiting = ". What already waits still needs your answer." if view.requests else ""
        self.owner.notify(f"{policy}: {guidance.POLICIES[policy]}{waiting}")

    def action_unfold(self) -> None:
        self._scrolled.toggle_everything()

    async def action_page(self, pages: int) -> None:
        if self.team.overview_is_open:
            await self.team.roster.action_page(pages)
        else:
            self._scrolled.scroll_pages(pages)

    def action_to_start(self) -> None:
        self._scrolled.go_to(START)

    def action_to_end(self) -> None:
        for transcript in self._transcripts:
            transcript.go_to(None)

    def action_edit_draft(self) -> None:
        self.composer.set_draft(desktop.edit_externally(self.owner, self.composer.full_text))
        self.action_focus_composer()

    def action_paste_picture(self) -> None:
        self.action_focus_composer()
        self.owner.run_function("pictures:paste", "")

    def action_cancel(self) -> None:
        app = self.owner
        selecting = next((each for each in self._transcripts if each.selected), self.transcript)
        if selected := selecting.selected_text() or self.composer.selected_text:
            selecting.clear_selected()
            app.spawn(desktop.copy(app, selected, "the selection"))
        elif self.composer.text:
            self.composer.put_aside()
        elif app.keys_pressed == self._cancel_press + 1 and time.monotonic() < self._cancel_time + QUIT_SECONDS:
            app.leave()
        else:
            self._cancel_press = app.keys_pressed
            self._cancel_time = time.monotonic()
            app.do(Interrupt())
            app.notify(
                f"Press {app.key_for('chat.cancel')} again to quit{guidance.what_stops(app.view)}.",
                timeout=QUIT_SECONDS,
            )
