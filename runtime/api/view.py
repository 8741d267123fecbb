"""A conversation as people read it, folded from its updates. It is plain data, for any front end."""

from collections import deque
from collections.abc import Iterable

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.agent_view import ALIKE_SHOWN, LIVE_OUTPUT_CHARACTERS, AgentView
from bandstand.runtime.api.entries import NOTHING_TO_DISPLAY, OWN_COMMAND, Entry, Kind, call_subject
from bandstand.runtime.api.state import Status
from bandstand.runtime.api.totals import Total
from bandstand.runtime.api.updates import LEAD, State

__all__ = [
    "ALIKE_SHOWN",
    "BOARD_SIZE",
    "LEAD",
    "LIVE_OUTPUT_CHARACTERS",
    "NOTHING_TO_DISPLAY",
    "OWN_COMMAND",
    "AgentView",
    "ConversationView",
    "Entry",
    "Kind",
    "State",
    "Total",
    "call_subject",
]

BOARD_SIZE = 500


class ConversationView:
    """Every agent's view, and what belongs to the conversation as a whole."""

    def __init__(self, updates: Iterable[up.Update] = ()) -> None:
        self.lead = AgentView(LEAD)
        self.agents = {LEAD: self.lead}
        self.requests: dict[str, up.Asked] = {}
        self.status = Status()
        self.spends: list[up.Spent] = []
        self.total = Total()
        # When the user last wrote to the lead.
        self.asked_at = 0.0
        self.board: deque[up.Posted] = deque(maxlen=BOARD_SIZE)
        for update in updates:
            self.apply(update)

    def apply(self, update: up.Update) -> None:
        if not isinstance(update, up.Streamed):
            self._apply_to_whole(update)
        if agent := self.agents.get(update.agent):
            agent.apply(update)

    def _apply_to_whole(self, update: up.Update) -> None:
        match update:
            case up.AgentAdded():
                parent = self.agents.get(update.parent, self.lead)
                child = AgentView(update.agent, update.name, spec=update, depth=parent.depth + 1, state=State.QUEUED)
                self.agents[update.agent] = child
                parent.adopt(child)
            case up.Spent():
                self.spends.append(update)
                self.total.add(update)
            case up.Asked():
                self.requests[update.id] = update
            case up.Answered():
                self.requests.pop(update.id, None)
            case up.StatusChanged():
                self.status = self.status.updated(update.status)
                self.lead.name = self.status.agent_name
                if "background" in update.status:
                    self._mark_background_commands()
            case up.Directed(by=up.USER, action="merged" | "discarded" | "brought back" | "sent back"):
                self._note_review(update)
            case up.MessageAdded(agent="lead", message={"source": "user"}):
                self.asked_at = update.at
            case up.Posted():
                self.board.append(update)

    def _mark_background_commands(self) -> None:
        for agent in self.agents.values():
            agent.set_background(tuple(each["call_id"] for each in self.status.background if each["agent"] == agent.id))

    def _note_review(self, deed: up.Directed) -> None:
        """A review can come long after the child's block has scrolled away, so the lead's transcript gets a line."""
        child = self.agents.get(deed.agent, self.lead)
        said = f"You {deed.action} {f'the changes of {child.name}' if child.spec else 'the changes'}"
        self.lead.note(f"{said}: {deed.text}" if deed.text else f"{said}.", deed.at)

    @property
    def cost(self) -> float:
        """What is spent, and the estimate for what is streaming now."""
        return self.total.cost + sum(agent.streaming.cost for agent in self.agents.values() if agent.streaming)

    @property
    def cost_is_estimate(self) -> bool:
        return self.total.estimated or any(agent.streaming for agent in self.agents.values())

    @property
    def busy(self) -> bool:
        return any(not agent.state.ended for agent in self.agents.values())

    def subagents(self, parent: AgentView | None = None) -> list[AgentView]:
        """Every child, each followed by its own."""
        return [each for child in (parent or self.lead).children for each in (child, *self.subagents(child))]
