"""One agent of the tree, the lead or a child. It lasts from run to run."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import (
    AgentAdded,
    FactsChanged,
    HistoryReplaced,
    MessageAdded,
    QueueChanged,
    RunEnded,
    StateChanged,
)
from bandstand.runtime.api.view import Total
from bandstand.runtime.base.display import display_of
from bandstand.runtime.base.records import Record
from bandstand.runtime.core.history import History
from bandstand.runtime.core.loop import Run
from bandstand.runtime.llm.messages import ChatMessage
from bandstand.runtime.tools.context import Invocation, Workbench
from bandstand.runtime.workspace.private_copy import PrivateCopy
from bandstand.runtime.workspace.workspace import Workspace

S = TypeVar("S", bound=Record)
MAX_NEWS = 40


@dataclass(eq=False)
class Agent:
    """The lead or a subagent.

    Its history and facts are saved. The other fields describe its current run, and only `Team` changes those.
    """

    id: str
    name: str
    bench: Workbench
    parent: "Agent | None" = None
    spec: AgentAdded | None = None
    children: list["Agent"] = field(default_factory=list)
    facts: Facts = field(default_factory=Facts)
    total: Total = field(default_factory=Total)
    turn: int = 0
    copy: PrivateCopy | None = None

    # Messages that wait for its next model call. They leave only once they are in the history.
    inbox: list[ChatMessage] = field(default_factory=list)
    # The ids of inbox messages that a query has begun to read. The user can no longer take those back.
    claimed: set[str] = field(default_factory=set)
    # A place for each child that it has asked for, and that has yet to start.
    preparing: list[object] = field(default_factory=list)

    task: "asyncio.Task[str] | None" = None
    run: Run | None = None
    ending: RunEnded | None = None
    # Its parent has been told that it ended.
    announced: bool = False
    stopped_by: str = ""
    paused_by: str = ""
    # How many of its model calls and tool calls are held in `Team.ready`.
    parked: int = 0
    # How many waits for its children are in progress in `Team.wait`.
    waiting: int = 0
    activity: str = ""
    # Its next model call waits for the provider's rate limit.
    rate_limited: bool = False
    # The state that was last published.
    shown: StateChanged | None = None
    seconds: float = 0.0
    # Set if code started this agent. It is not saved, since it holds that code's data.
    invocation: Invocation | None = None

    def __post_init__(self) -> None:
        self.history = _SavedHistory(self)
        self._stored: dict[str, Any] = {}
        self.depth: int = self.parent.depth + 1 if self.parent else 0

    @property
    def live(self) -> bool:
        return self.task is not None

    @property
    def workspace(self) -> Workspace:
        """Where it is now. That is not yet its private copy, if nobody has needed to write there."""
        return self.bench.workspace

    @property
    def copy_owner(self) -> "Agent | None":
        """Itself or the nearest ancestor that has a private copy."""
        return next((each for each in self.lineage() if each.copy), None)

    @property
    def writes_in(self) -> Workspace:
        """The workspace in which its edits and commands take effect."""
        return next((each.copy.workspace for each in self.lineage() if each.copy), self.workspace)

    @property
    def uncollected(self) -> bool:
        """It has ended, and its parent has not been given the result."""
        return not self.live and self.ending is not None and not self.facts.collected

    def state_of(self, kind: type[S]) -> S:
        """A feature's own record of this agent. Its fields are stored beside those of `facts`, under their names."""
        _claim_names(kind)
        return kind.read(self._stored)

    def update_state(self, changes: Record) -> None:
        """Change, save and publish the fields that `changes` was given, where they differ from what stands."""
        current = self.state_of(type(changes))
        # An empty value, whether [] or () or false, says the same as one that was never set.
        changed = {name: new for name, new in changes.items() if new != current[name] and (new or current[name])}
        if changed:
            self.restore_state(changed)
            self.bench.publish(FactsChanged(self.id, changed))

    def hear(self, text: str) -> None:
        """Have it told this before its next model call, whenever that is."""
        news = [*self.facts.news, text]
        self.update_state(Facts(news=news[-MAX_NEWS:]))

    def restore_state(self, stored: Mapping[str, Any]) -> None:
        self._stored |= stored
        self.facts = self.state_of(Facts)

    def reset_for_new_run(self) -> None:
        self.ending = None
        self.announced = False
        self.stopped_by = self.paused_by = self.activity = ""

    def end_run(self, ending: RunEnded) -> None:
        self.ending = ending
        self.paused_by = ""
        self.task = self.run = self.shown = None
        self.claimed.clear()
        self.inbox = [message for message in self.inbox if message.get("source") != "parent"]

    def lineage(self) -> Iterator["Agent"]:
        """Itself, then its ancestors."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def subtree(self) -> Iterator["Agent"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def set_inbox(self, messages: list[ChatMessage]) -> None:
        before = self.queued_texts()
        self.inbox = messages
        if self.queued_texts() != before:
            self.bench.publish(QueueChanged(self.id, self.queued_texts()))

    def queued_texts(self) -> list[str]:
        return [typed_text(message) for message in self.inbox if message.get("source") == "user"]


def typed_text(message: ChatMessage) -> str:
    """What the user typed, without the files or the skill that it brought in."""
    typed = display_of(message).text
    return str(message["content"]) if typed is None else typed


class _SavedHistory(History):
    """A history that publishes each change, so that it is saved and shown, and clears read messages from the inbox."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self._agent = agent
        # Every message that it has ever held, for rewinding.
        self.by_id: dict[str, ChatMessage] = {}

    def added(self, message: ChatMessage) -> None:
        self._remember([message])
        self._agent.bench.publish(MessageAdded(self._agent.id, message))
        self._remove_from_inbox()

    def replaced(self, new: list[ChatMessage]) -> None:
        agent = self._agent
        waiting = {message["id"] for message in agent.inbox}
        for message in new:
            if message["id"] in waiting:
                agent.bench.publish(MessageAdded(agent.id, message))
        unseen = [each for each in new if each["id"] not in waiting and self.by_id.get(each["id"]) != each]
        self._remember(new)
        agent.bench.publish(HistoryReplaced(agent.id, [message["id"] for message in self.messages], unseen))
        self._remove_from_inbox()

    def _remember(self, messages: list[ChatMessage]) -> None:
        self.by_id.update((message["id"], message) for message in messages)

    def _remove_from_inbox(self) -> None:
        self._agent.set_inbox([message for message in self._agent.inbox if message["id"] not in self.by_id])


# The record that each stored name belongs to.
_OWNERS = dict.fromkeys(Facts.field_names(), Facts.__name__)


def _claim_names(kind: type[Record]) -> None:
    """An agent's records are stored in one flat object, where two fields of one name would overwrite each other."""
    for name in kind.field_names():
        if (owner := _OWNERS.setdefault(name, kind.__name__)) != kind.__name__:
            raise TypeError(f"{kind.__name__}.{name} needs another name: {owner} already stores a field of that name.")
