"""The user's turns, and how things stood before each."""

from collections.abc import Sequence

from bandstand.runtime.api.rewinding import rewound
from bandstand.runtime.api.state import Facts, Todo
from bandstand.runtime.api.updates import FactsChanged, FilesChanged, HistoryReplaced, MessageAdded, Update
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.team.agent import typed_text
from bandstand.runtime.workspace.changes import ChangeLog


@frozen
class Turn:
    """One message of the user's to the lead, and what an undo must go back to."""

    id: str
    text: str
    at: float
    todos: Sequence[Todo]
    # How many changes to files had been recorded.
    earlier_changes: int
    # The model had seen the first `_seen` ids of this list. The list only grows, so all turns can share it.
    _order: list[str]
    _seen: int

    @property
    def seen_before(self) -> list[str]:
        return self._order[: self._seen]


class Timeline:
    """The turns to which /undo can go back. It is folded from the log, so it survives a restart."""

    def __init__(self, changes: ChangeLog) -> None:
        self._changes = changes
        self.turns: list[Turn] = []
        # When each subagent's result was last given to its parent.
        self.collected_at: dict[str, float] = {}
        self._order: list[str] = []
        self._rewound: list[list[Turn]] = []
        self._todos: Sequence[Todo] = []

    def observe(self, update: Update) -> None:
        match update:
            case MessageAdded(agent="lead", message=message):
                if message.get("source") == "user":
                    turn = Turn(
                        id=message["id"],
                        text=typed_text(message),
                        at=update.at,
                        todos=self._todos,
                        earlier_changes=len(self._changes.recorded),
                        _order=self._order,
                        _seen=len(self._order),
                    )
                    self.turns.append(turn)
                self._order.append(message.get("id", ""))
            case HistoryReplaced(agent="lead"):
                self._order = list(update.order)
                if update.rewound_to is not None:
                    self.turns = rewound(self.turns, self._rewound, update.rewound_to, lambda turn: turn.id)
            case FactsChanged(agent="lead", facts={"todos": _}):
                self._todos = Facts.read(update.facts).todos
            case FactsChanged(facts={"collected": True}):
                self.collected_at[update.agent] = update.at

    def turn(self, turn_id: str) -> Turn:
        """The turn with this id, or the latest if the id is empty."""
        if not self.turns:
            raise BandstandError("There is nothing to undo yet.")
        if found := next((turn for turn in reversed(self.turns) if turn_id in ("", turn.id)), None):
            return found
        raise BandstandError(f'There is no turn "{turn_id}" to go back to. List the turns again.')

    def changes_since(self, turn: Turn) -> list[FilesChanged]:
        return self._changes.recorded[turn.earlier_changes :]
