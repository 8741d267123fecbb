"""The chat screen. It routes keys and messages."""

import time

from bandstand.app import desktop
from bandstand.app.drafts import DraftStore
from bandstand.app.screens import guidance
from bandstand.app.screens.chat_layout import ChatLayout, ChatOwner
from bandstand.app.screens.find import FindBar
from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.commands.turns import Answer, AnswerRequest, Interrupt, Send, TakeBack
from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.api.state import Status
from bandstand.runtime.api.view import AgentView
from bandstand.runtime.features.background.commands import SendToBackground
from bandstand.widgets.canvas import bind
from bandstand.widgets.card import Card
from bandstand.widgets.composer import Composer
from bandstand.widgets.scroller import START
from bandstand.widgets.transcript import Transcript

__all__ = ["ChatOwner", "ChatScreen"]

# A second Ctrl+C within this time quits.
QUIT_SECONDS = 2.0
SAVE_DRAFT_AFTER_SECONDS = 0.5
_NEXT_POLICY: dict[str, PolicyName] = {"read-only": "low-risk", "low-risk": "workspace"}


class ChatScreen(ChatLayout, inherit_bindings=False):
    """Turns keys, and the messages of its widgets, into commands."""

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
        super().__init__(app)
        self.left_at = float("inf")
        self.drafts = DraftStore(app.home, app.target.folder)
        # Which key press last asked to quit, counted from launch, and when.
        self._cancel_press = -1
        self._cancel_time = 0.0
        self._draft_due = False

    def opened(self) -> None:
        """Called once the first conversation is open, to do the reading that would have delayed the first frame."""
        self.composer.earlier = [*self.drafts.history(), *self.composer.earlier]
        if not self.composer.text and not self.owner.target.is_tour and (draft := self.drafts.take_up_draft()):
            self.composer.set_draft(draft)
        if self.owner.look_problems:
            self.owner.notify(" ".join(self.owner.look_problems), severity="warning")

    def closing(self) -> None:
        self.left_at = min(self.left_at, time.time())
        self._save_draft()
        self.drafts.close()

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
        # The message goes first. A hang-up that came while the disk is written would find no work, and end the chat.
        try:
            self._answer_or_submit(event)
        finally:
            if not event.answers:  # An answer may be a secret that is meant only for an MCP server.
                self.drafts.remember(event.text)
            self._save_draft()

    def _answer_or_submit(self, event: Composer.Submitted) -> None:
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
            self.close_overview()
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
        self.close_overview()
        self.action_focus_composer()

    def action_side_pane(self) -> None:
        self.team.toggle_pane(self.size.width)
        self.action_redraw()

    def action_browse(self) -> None:
        if self.agent.entries:
            self.close_overview()
            self.focus_on(self.transcript)
            self.transcript.begin_browsing()

    async def action_find(self) -> None:
        self.close_overview()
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
