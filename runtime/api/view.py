"""A conversation as people read it, folded from its updates. It is plain data, for any front end."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.rewinding import rewound
from bandstand.runtime.api.state import Facts, Status
from bandstand.runtime.api.updates import LEAD, State
from bandstand.runtime.base.display import Display, display_of
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.llm.messages import ChatMessage

LIVE_OUTPUT_CHARACTERS = 8000
BOARD_SIZE = 500
ALIKE_SHOWN = 3
OWN_COMMAND = "!"
NOTHING_TO_DISPLAY = Display()
_FENCE = "``````"

Kind = Literal["user", "parent", "runtime", "reply", "reasoning", "tool", "notice"]


@dataclass(eq=False, slots=True)
class Entry:
    """One block of a transcript. `version` rises with each change."""

    kind: Kind
    text: str = ""
    id: str = ""
    # A tool's: pending, running, ok, error, denied, skipped or interrupted. A notice's level. "open" while streaming.
    status: str = ""
    name: str = ""
    arguments: str = ""
    display: Display = field(default_factory=lambda: NOTHING_TO_DISPLAY)
    decision: str = ""
    nested: bool = False
    version: int = 0

    def copy(self) -> "Entry":
        # A snapshot copies thousands of these, and this is several times as quick as `copy.copy`.
        return Entry(
            self.kind,
            self.text,
            self.id,
            self.status,
            self.name,
            self.arguments,
            self.display,
            self.decision,
            self.nested,
            self.version,
        )

    @property
    def subject(self) -> str:
        return call_subject(self.name, self.arguments)

    @property
    def routine(self) -> bool:
        """A call from code that went well, asked nothing and changed no file."""
        return self.nested and self.status == "ok" and not self.decision and not self.display.diff


def call_subject(name: str, arguments: str) -> str:
    """The part of a call's arguments that says the most, on one line."""
    try:
        values = json.loads(arguments)
    except ValueError:
        return ""
    if not isinstance(values, dict):
        return ""
    if name in ("grep", "find") and "pattern" in values:
        return one_line(f'"{values["pattern"]}" {values.get("path", "")}')
    if name == "steer_subagent":
        return one_line(" ".join(str(values[key]) for key in ("action", "agentId", "message") if key in values))
    preferred = (values.get(key) for key in ("command", "path", "name", "url", "query", "title"))
    return one_line(next((value for value in (*preferred, *values.values()) if value and isinstance(value, str)), ""))


@dataclass
class Total:
    """The sum of some model calls."""

    cost: float = 0.0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cache_read_tokens: int = 0
    cache_saving: float = 0.0
    calls: int = 0
    unpriced: bool = False
    estimated: bool = False

    @classmethod
    def of(cls, spends: Iterable[up.Spent]) -> "Total":
        total = cls()
        for spent in spends:
            total.add(spent)
        return total

    def add(self, spent: up.Spent) -> None:
        self.cost += spent.cost or 0.0
        self.prompt_tokens += spent.prompt_tokens
        self.completion_tokens += spent.completion_tokens
        self.cache_read_tokens += spent.cache_read_tokens
        self.cache_saving += spent.cache_saving
        self.calls += 1
        self.unpriced |= spent.cost is None
        self.estimated |= spent.estimated

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def known_cost(self) -> float | None:
        return None if self.unpriced else self.cost


@dataclass(eq=False)
class AgentView:
    """One agent's transcript, state and spend."""

    id: str
    name: str = ""
    spec: up.AgentAdded | None = None
    depth: int = 0
    state: State = State.DONE
    activity: str = ""
    iteration: int = 0
    entries: list[Entry] = field(default_factory=list)
    queue: list[str] = field(default_factory=list)
    facts: Facts = field(default_factory=Facts)
    total: Total = field(default_factory=Total)
    context: up.ContextUsed | None = None
    streaming: up.Streamed | None = None
    retry: up.Retrying | None = None
    children: list["AgentView"] = field(default_factory=list)
    seconds: float = 0.0
    # When its clock last started; None while it stands still.
    working_since: float | None = None
    ended_at: float = 0.0

    # The rest is what folding must remember. First the reasoning and the reply that are streaming, by kind.
    open_entries: dict[str, Entry] = field(default_factory=dict)
    # The calls that have no result yet, and the decisions on calls from code, which come before their entries.
    open_calls: dict[str, Entry] = field(default_factory=dict)
    early_decisions: dict[str, str] = field(default_factory=dict)
    # The transcripts that /redo would bring back.
    rewound: list[list[Entry]] = field(default_factory=list)

    @property
    def cost(self) -> float:
        return self.total.cost + (self.streaming.cost if self.streaming else 0.0)

    @property
    def cost_is_estimate(self) -> bool:
        return self.total.estimated or self.streaming is not None

    @property
    def tokens(self) -> int:
        return self.total.tokens + (self.streaming.tokens if self.streaming else 0)

    def elapsed(self, now: float) -> float:
        return self.seconds + (max(0.0, now - self.working_since) if self.working_since else 0.0)

    def apply(self, update: up.Update) -> None:
        match update:
            case up.Streamed():
                self.streaming, self.retry = update, None
                if update.reasoning:
                    self._stream("reasoning", update.reasoning)
                if update.text:
                    self._stream("reply", update.text)
            case up.StateChanged():
                self._set_state(update.state, update.at)
                self.activity, self.iteration = update.activity, update.iteration
            case up.MessageAdded():
                self._add_message(update.message)
            case up.ToolProgress() if entry := self.open_calls.get(update.call_id):
                entry.status = "running"
                entry.text = (entry.text + update.output)[-LIVE_OUTPUT_CHARACTERS:]
                entry.version += 1
            case up.InnerCall():
                self._add_inner_call(update)
            case up.OwnCommand():
                self._own_command(update.call_id, update.command, update.output, Display.read(update.display))
            case up.Spent():
                self.total.add(update)
                self.streaming = None
            case up.Retrying():
                self._drop_open()
                self.retry = update
            case up.Notice():
                self.entries.append(Entry("notice", update.text, status=update.level))
            case up.Answered() if update.decision:
                self._record_decision(update)
            case up.RunStarted():
                self.iteration, self.activity = 0, ""
            case up.RunEnded():
                self._end_run(update)
            case up.QueueChanged():
                self.queue = update.texts
            case up.ContextUsed():
                self.context, self.retry = update, None
            case up.FactsChanged():
                self.facts = self.facts.updated(update.facts)
            case up.HistoryReplaced() if update.rewound_to is not None:
                self.entries = rewound(self.entries, self.rewound, update.rewound_to, lambda entry: entry.id)

    def _set_state(self, state: State, at: float) -> None:
        self.seconds = self.elapsed(at)
        self.working_since = None if state.ended or state in (State.QUEUED, State.PAUSED) else at
        if state is State.PAUSED or (self.state is State.RATE_LIMITED and state is not self.state):
            self.retry = None
        self.state = state

    def _stream(self, kind: Kind, text: str) -> None:
        if not (entry := self.open_entries.get(kind)):
            if thinking := self.open_entries.get("reasoning"):
                thinking.status = ""
                thinking.version += 1
            entry = Entry(kind, self._opening(kind, text), status="open")
            self.entries.append(entry)
            self.open_entries[kind] = entry
        entry.text += text
        entry.version += 1

    def _drop_open(self) -> None:
        for entry in self.open_entries.values():
            self.entries.remove(entry)
        self.open_entries.clear()

    def _add_message(self, message: ChatMessage) -> None:
        display = display_of(message)
        message_id = message.get("id", "")
        content = str(message["content"])
        if message["role"] == "tool":
            if entry := self.open_calls.pop(message.get("tool_call_id", ""), None):
                entry.text, entry.display = content, display
                entry.status = display.status or "ok"
                entry.version += 1
        elif message["role"] == "assistant":
            self.retry = None
            self._settle("reasoning", message.get("reasoning", ""), message_id, NOTHING_TO_DISPLAY)
            self._settle("reply", message.get("commentary", "") + content, message_id, display)
            for call in message.get("tool_calls", []):
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                self.open_calls[call["id"]] = Entry(
                    "tool", id=call["id"], status="pending", name=name, arguments=arguments
                )
                self.entries.append(self.open_calls[call["id"]])
        elif display.command is not None:
            self._own_command(display.call_id, display.command, display.output, display)
            del self.open_calls[display.call_id]
        else:
            self._drop_open()
            self.entries.append(Entry(message.get("source", "runtime"), content, message_id, display=display))

    def _settle(self, kind: Kind, text: str, message_id: str, display: Display) -> None:
        entry = self.open_entries.pop(kind, None)
        if not text.strip():
            if entry:
                self.entries.remove(entry)
            return
        if not entry:
            # Some reasoning is recognised only once the reply is complete. It goes before the reply on screen.
            reply = self.open_entries.get("reply")
            entry = Entry(kind)
            self.entries.insert(self.entries.index(reply) if reply else len(self.entries), entry)
        if opening := self._opening(kind, text):
            text = f"{opening}{text.rstrip()}\n{_FENCE}"
        entry.text = text
        entry.id = message_id
        entry.status = ""
        entry.display = display
        entry.version += 1

    def _opening(self, kind: Kind, text: str) -> str:
        """A reply is read as Markdown, so one that is bare Python needs a fence."""
        bare = kind == "reply" and self.facts.writes_code and not text.lstrip().startswith("`")
        return f"{_FENCE}python\n" if bare else ""

    def _own_command(self, call_id: str, command: str, output: str, display: Display) -> None:
        if not (entry := self.open_calls.get(call_id)):
            entry = Entry("tool", id=call_id, name=OWN_COMMAND, arguments=json.dumps({"command": command}))
            self.open_calls[call_id] = entry
            self.entries.append(entry)
        entry.text, entry.display = output, display
        entry.status = display.status or "running"
        entry.version += 1

    def _add_inner_call(self, call: up.InnerCall) -> None:
        display = Display.read(call.display)
        entry = Entry(
            "tool",
            text=call.output,
            id=call.call_id,
            status=display.status or "ok",
            name=call.name,
            arguments=call.arguments,
            display=display,
            decision=self.early_decisions.pop(call.call_id, ""),
            nested=True,
        )
        before = self.entries[-ALIKE_SHOWN:]
        if len(before) < ALIKE_SHOWN or not all(each.routine and each.name == entry.name for each in (*before, entry)):
            self.entries.append(entry)
            return
        # A loop's many calls share a line, which unfolds to list them.
        group = before[-1]
        if not group.display.calls:
            group = Entry("tool", status="ok", name=entry.name, arguments="{}", nested=True)
            self.entries.append(group)
        calls = group.display.calls + 1
        group.display = Display(calls=calls, summary=count(calls, "more call"))
        group.text += " · ".join(filter(None, [entry.subject, display.summary])) + "\n"
        group.version += 1

    def _record_decision(self, answer: up.Answered) -> None:
        if entry := self.open_calls.get(answer.call_id):
            entry.decision = answer.decision
            entry.version += 1
        elif answer.call_id:
            self.early_decisions[answer.call_id] = answer.decision
        else:
            self.entries.append(Entry("notice", answer.decision, status="info"))

    def _end_run(self, end: up.RunEnded) -> None:
        self._drop_open()
        self._set_state(end.state, end.at)
        self.streaming = self.retry = None
        self.iteration = max(self.iteration, end.iterations)
        self.seconds = end.seconds
        self.ended_at = end.at
        self.activity = one_line(end.reason or end.answer.lstrip("#*> \n"))
        if end.reason:
            level = {State.FAILED: "error", State.CUT_OFF: "warning"}.get(end.state, "info")
            self.entries.append(Entry("notice", end.reason, status=level))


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
                parent.children.append(child)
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
            case up.MessageAdded(agent="lead", message={"source": "user"}):
                self.asked_at = update.at
            case up.Posted():
                self.board.append(update)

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
