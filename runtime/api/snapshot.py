"""A conversation as it stands, for a front end that joins. Updates follow it in order."""

from collections import deque
from copy import copy
from dataclasses import replace

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.state import Status
from bandstand.runtime.api.view import BOARD_SIZE, AgentView, ConversationView, Entry, Total
from bandstand.runtime.base.frozen import frozen


@frozen
class AgentSnapshot:
    """An `AgentView` in which nothing is shared. Each entry is in `entries` once, and is referred to by its place."""

    # Its lists and dicts of entries and of children are empty.
    view: AgentView
    children: list[str]
    entries: list[Entry]
    shown: list[int]
    open_entries: dict[str, int]
    open_calls: dict[str, int]
    rewound: list[list[int]]

    @classmethod
    def of(cls, view: AgentView) -> "AgentSnapshot":
        referred_to = [view.entries, view.open_entries.values(), view.open_calls.values(), *view.rewound]
        distinct = dict.fromkeys(entry for entries in referred_to for entry in entries)
        place = {entry: at for at, entry in enumerate(distinct)}
        bare = replace(view, entries=[], open_entries={}, open_calls={}, rewound=[], children=[])
        bare.total, bare.early_decisions = copy(view.total), dict(view.early_decisions)
        return cls(
            view=bare,
            children=[child.id for child in view.children],
            entries=[entry.copy() for entry in distinct],
            shown=[place[entry] for entry in view.entries],
            open_entries={kind: place[entry] for kind, entry in view.open_entries.items()},
            open_calls={call: place[entry] for call, entry in view.open_calls.items()},
            rewound=[[place[entry] for entry in entries] for entries in view.rewound],
        )

    def into_view(self) -> AgentView:
        view, entries = self.view, self.entries
        view.entries = [entries[at] for at in self.shown]
        view.open_entries = {kind: entries[at] for kind, at in self.open_entries.items()}
        view.open_calls = {call: entries[at] for call, at in self.open_calls.items()}
        view.rewound = [[entries[at] for at in places] for places in self.rewound]
        return view


@frozen
class Snapshot:
    """A copy of a `ConversationView`, with open requests and half-streamed text. It serves one front end."""

    agents: list[AgentSnapshot]
    requests: list[up.Asked]
    status: Status
    spends: list[up.Spent]
    total: Total
    asked_at: float
    board: list[up.Posted]

    @classmethod
    def of(cls, view: ConversationView) -> "Snapshot":
        return cls(
            agents=[AgentSnapshot.of(agent) for agent in view.agents.values()],
            requests=list(view.requests.values()),
            status=view.status,
            spends=list(view.spends),
            total=copy(view.total),
            asked_at=view.asked_at,
            board=list(view.board),
        )

    def into_view(self) -> ConversationView:
        """The view takes over the snapshot's parts, so call this once."""
        view = ConversationView()
        view.agents = {agent.view.id: agent.into_view() for agent in self.agents}
        for agent in self.agents:
            agent.view.children = [view.agents[child] for child in agent.children]
        view.lead = view.agents[up.LEAD]
        view.requests = {request.id: request for request in self.requests}
        view.status = self.status
        view.spends = self.spends
        view.total = self.total
        view.asked_at = self.asked_at
        view.board = deque(self.board, maxlen=BOARD_SIZE)
        return view
