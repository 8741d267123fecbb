"""An open conversation, as its screens come and go."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.client import Target
from bandstand.runtime.api.commands.live import LiveState
from bandstand.runtime.api.entries import OWN_COMMAND
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.updates import State
from bandstand.runtime.conversation import Conversation
from bandstand.runtime.engine.engine import Engine
from bandstand.runtime.host.absence import Absence
from bandstand.runtime.host.offers import Offers
from bandstand.runtime.host.seat import Seat
from bandstand.runtime.store.listing import mark_unseen

HUNG_UP = "since the terminal closed"


class Stay:
    """Passes a conversation's news to whoever has the seat, and keeps for later what nobody is there to take."""

    # It exists once the conversation is open.
    engine: Engine
    offers: Offers

    def __init__(self, target: Target, conversation: Conversation, on_waiting_changed: Callable[[], None]) -> None:
        self.target, self.conversation = target, conversation
        self._on_waiting_changed = on_waiting_changed
        self._is_open = False
        self._seat: Seat | None = None
        self._absence: Absence | None = None
        # Messages that have come back unread, as after a crash. They are no part of a snapshot.
        self._drafts: list[str] = []
        self._commands_under_way = 0
        conversation.subscribe(self._hear)

    async def open(self, *, has_screen: bool) -> None:
        self.conversation.presence.set_screen(has_screen)
        await self.conversation.__aenter__()
        self.engine = await asyncio.wrap_future(self.conversation.call(lambda engine: engine))
        self.offers = Offers(self.engine)
        self._is_open = True

    def show_to(self, seat: Seat) -> None:
        self._end_absence()
        mark_unseen(self.engine.journal.log.folder, False)
        self._seat = seat
        seat.tell(self.snapshot())
        for text in self._drafts:
            seat.tell(up.DraftReturned(up.LEAD, text))
        self._drafts.clear()
        self.offers.go_on_after_hang_up()

    def hide(self) -> None:
        self._seat = None

    def go_on_alone(self, end: Callable[[], None]) -> None:
        """`end` is called when the work is over, or has waited too long."""
        self.hide()
        mark_unseen(self.engine.journal.log.folder, True)
        self.offers.screen_left()
        self.engine.presence.set_screen(False)
        self._absence = Absence(self.engine, self.state_of_agents, end)

    def pause(self) -> None:
        self.engine.team.hold(HUNG_UP)

    async def close(self, *, by_user: bool, overdue: str = "") -> None:
        """`overdue` tells the user of a time limit that has run out."""
        engine = self.engine
        try:
            if overdue:
                engine.journal.publish(up.Notice(up.LEAD, overdue, "warning"))
            if self._absence and not by_user:
                await self._absence.cut_short("ran out of time" if overdue else "was cut short")
            elif not by_user:
                await engine.turns.cut_short()
            self._end_absence()
            if self._drafts:  # Opening a conversation returns what was still queued.
                engine.journal.publish(up.QueueChanged(up.LEAD, [*self._drafts, *engine.team.lead.queued_texts()]))
        finally:
            await self.conversation.__aexit__(None, None, None)

    def snapshot(self) -> Snapshot:
        return Snapshot.of(self.engine.journal.view)

    @contextmanager
    def carrying_out_a_command(self) -> Iterator[None]:
        """A message on its way to an agent is work in hand, and so is a merge that the user began."""
        self._commands_under_way += 1
        try:
            yield
        finally:
            self._commands_under_way -= 1
            if self._absence:
                self._absence.stir()

    def state_of_agents(self) -> LiveState:
        """Background commands do not count here."""
        view = self.engine.journal.view
        calls = view.lead.open_calls.values()
        own_command = any(call.name == OWN_COMMAND and call.status == "running" for call in calls)
        # A plan waits while no agent runs. So do the offers, which are no work in hand.
        plan_waits = any(request.kind != "confirm" for request in view.requests.values())
        if self.engine.turns.idle and not (own_command or plan_waits or self._commands_under_way):
            return "idle"
        if view.requests:
            return "needs you"
        states = {agent.state for agent in view.agents.values()}
        goes = own_command or states & {State.RUNNING, State.RATE_LIMITED}
        return "paused" if states & {State.PAUSED, State.PAUSING} and not goes else "working"

    def state(self) -> LiveState:
        state = self.state_of_agents()
        return "working" if state == "idle" and self.engine.journal.view.status.background else state

    def describe(self) -> dict[str, Any]:
        """The conversation's part of the greeting."""
        view, log = self.engine.journal.view, self.engine.journal.log
        return {
            "lock": log.folder.name,
            "conversationId": log.id,
            "title": view.lead.facts.title,
            "folder": str(self.conversation.folder),
            "state": self.state(),
            "costUSD": None if view.total.unpriced else round(view.cost, 8),
            "attached": self._seat is not None,
            "worktree": bool(self.engine.choices.options.worktree),
        }

    def _end_absence(self) -> None:
        absence, self._absence = self._absence, None
        if absence:
            absence.finish()
            self.engine.presence.set_screen(True)

    def _hear(self, update: up.Update) -> None:
        if self._seat:
            self._seat.tell(update)
        elif isinstance(update, up.DraftReturned):
            self._drafts.append(update.text)
        if not self._is_open or isinstance(update, up.Streamed | up.ToolProgress):
            return
        self.offers.hear(update)
        if self._absence:
            self._absence.hear(update)
        if isinstance(update, up.Asked | up.Answered):
            self._on_waiting_changed()
