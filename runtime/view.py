"""A conversation as people read it, folded from its updates. It is plain data, for any front end."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from bandstand.runtime import updates as up
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.llm.messages import ChatMessage
from bandstand.runtime.updates import LEAD, State

LIVE_OUTPUT_CHARACTERS = 8000
BOARD_SIZE = 500
ALIKE_SHOWN = 3
OWN_COMMAND = "!"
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
    display: dict[str, Any] = field(default_factory=dict)
    decision: str = ""
    nested: bool = False
    version: int = 0

    @property
    def subject(self) -> str:
        return call_subject(self.name, self.arguments)

    @property
    def routine(self) -> bool:
        """A call from code that went well, asked nothing and changed no file."""
        return self.nested and self.status == "ok" and not self.decision and "diff" not in self.display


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
    id: str
    name: str = ""
    spec: up.AgentAdded | None = None
    depth: int = 0
    state: State = State.DONE
    activity: str = ""
    iteration: int = 0
    entries: list[Entry] = field(default_factory=list)
    queue: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    total: Total = field(default_factory=Total)
    context: up.ContextUsed | None = None
    streaming: up.Streamed | None = None
    retry: up.Retrying | None = None
    children: list["AgentView"] = field(default_factory=list)
    seconds: float = 0.0
    # When its clock last started; None while it stands still.
    working_since: float | None = None
    ended_at: float = 0.0
    _open: dict[str, Entry] = field(default_factory=dict)
    _calls: dict[str, Entry] = field(default_factory=dict)
    _decisions: dict[str, str] = field(default_factory=dict)
    _rewound: list[list[Entry]] = field(default_factory=list)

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
            case up.ToolProgress() if entry := self._calls.get(update.call_id):
                entry.status, entry.text = "running", (entry.text + update.output)[-LIVE_OUTPUT_CHARACTERS:]
                entry.version += 1
            case up.InnerCall():
                self._add_inner_call(update)
            case up.OwnCommand():
                self._own_command(update.call_id, update.command, update.output, update.display)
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
                self.facts |= update.facts
            case up.HistoryReplaced() if update.rewound_to is not None:
                self._rewind(update.rewound_to)

    def _set_state(self, state: State, at: float) -> None:
        self.seconds = self.elapsed(at)
        self.working_since = None if state.ended or state in (State.QUEUED, State.PAUSED) else at
        if state is State.PAUSED or (self.state is State.RATE_LIMITED and state is not self.state):
            self.retry = None
        self.state = state

    def _stream(self, kind: Kind, text: str) -> None:
        if not (entry := self._open.get(kind)):
            if thinking := self._open.get("reasoning"):
                thinking.status = ""
                thinking.version += 1
            self.entries.append(entry := Entry(kind, self._opening(kind, text), status="open"))
            self._open[kind] = entry
        entry.text += text
        entry.version += 1

    def _drop_open(self) -> None:
        for entry in self._open.values():
            self.entries.remove(entry)
        self._open.clear()

    def _add_message(self, message: ChatMessage) -> None:
        display, message_id, content = message.get("display", {}), message.get("id", ""), str(message["content"])
        if message["role"] == "tool":
            if entry := self._calls.pop(message.get("tool_call_id", ""), None):
                entry.text, entry.display, entry.status = content, display, str(display.get("status", "ok"))
                entry.version += 1
        elif message["role"] == "assistant":
            self.retry = None
            self._settle("reasoning", message.get("reasoning", ""), message_id, {})
            self._settle("reply", message.get("commentary", "") + content, message_id, display)
            for call in message.get("tool_calls", []):
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                self._calls[call["id"]] = Entry("tool", "", call["id"], "pending", name, arguments)
                self.entries.append(self._calls[call["id"]])
        elif "command" in display:
            self._own_command(display.get("call_id", ""), display["command"], display.get("output", ""), display)
            self._calls.pop(display.get("call_id", ""))
        else:
            self._drop_open()
            self.entries.append(Entry(message.get("source", "runtime"), content, message_id, display=display))

    def _settle(self, kind: Kind, text: str, message_id: str, display: dict[str, Any]) -> None:
        entry = self._open.pop(kind, None)
        if not text.strip():
            if entry:
                self.entries.remove(entry)
            return
        if not entry:
            # Reasoning can turn out to be such only when the reply, which has been shown meanwhile, is complete.
            reply = self._open.get("reply")
            self.entries.insert(self.entries.index(reply) if reply else len(self.entries), entry := Entry(kind))
        if opening := self._opening(kind, text):
            text = f"{opening}{text.rstrip()}\n{_FENCE}"
        entry.text, entry.id, entry.status, entry.display = text, message_id, "", display
        entry.version += 1

    def _opening(self, kind: Kind, text: str) -> str:
        """A reply is read as Markdown, so one that is bare Python needs a fence."""
        bare = kind == "reply" and self.facts.get("writes_code") and not text.lstrip().startswith("`")
        return f"{_FENCE}python\n" if bare else ""

    def _own_command(self, call_id: str, command: str, output: str, display: dict[str, Any] | None) -> None:
        if not (entry := self._calls.get(call_id)):
            entry = self._calls[call_id] = Entry("tool", "", call_id, "", OWN_COMMAND, json.dumps({"command": command}))
            self.entries.append(entry)
        entry.text, entry.display = output, display or {}
        entry.status = str(entry.display.get("status", "running"))
        entry.version += 1

    def _add_inner_call(self, call: up.InnerCall) -> None:
        status, decision = str(call.display.get("status", "ok")), self._decisions.pop(call.call_id, "")
        facts = call.output, call.call_id, status, call.name, call.arguments, call.display, decision
        entry, before = Entry("tool", *facts, nested=True), self.entries[-ALIKE_SHOWN:]
        if len(before) < ALIKE_SHOWN or not all(each.routine and each.name == entry.name for each in (*before, entry)):
            self.entries.append(entry)
            return
        # A loop's many calls share a line, which unfolds to list them.
        if "calls" not in (group := before[-1]).display:
            self.entries.append(group := Entry("tool", "", "", "ok", entry.name, "{}", {"calls": 0}, nested=True))
        calls = group.display["calls"] + 1
        group.display = {"calls": calls, "summary": count(calls, "more call")}
        group.text += " · ".join(filter(None, [entry.subject, entry.display.get("summary")])) + "\n"
        group.version += 1

    def _record_decision(self, answer: up.Answered) -> None:
        if entry := self._calls.get(answer.call_id):
            entry.decision = answer.decision
            entry.version += 1
        elif answer.call_id:
            self._decisions[answer.call_id] = answer.decision
        else:
            self.entries.append(Entry("notice", answer.decision, status="info"))

    def _end_run(self, end: up.RunEnded) -> None:
        self._drop_open()
        self._set_state(end.state, end.at)
        self.streaming = self.retry = None
        self.iteration, self.seconds, self.ended_at = max(self.iteration, end.iterations), end.seconds, end.at
        self.activity = one_line(end.reason or end.answer.lstrip("#*> \n"))
        if end.reason:
            level = {State.FAILED: "error", State.CUT_OFF: "warning"}.get(end.state, "info")
            self.entries.append(Entry("notice", end.reason, status=level))

    def _rewind(self, message_id: str) -> None:
        if not message_id:
            self.entries = self._rewound.pop() if self._rewound else self.entries
            return
        self._rewound.append(self.entries)
        at = next((at for at, entry in enumerate(self.entries) if entry.id == message_id), len(self.entries))
        self.entries = self.entries[:at]


class ConversationView:
    def __init__(self, updates: Iterable[up.Update] = ()) -> None:
        self.lead = AgentView(LEAD)
        self.agents = {LEAD: self.lead}
        self.requests: dict[str, up.Asked] = {}
        self.status: dict[str, Any] = {}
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
                self.agents[update.agent] = AgentView(update.agent, update.name, update, parent.depth + 1, State.QUEUED)
                parent.children.append(self.agents[update.agent])
            case up.Spent():
                self.spends.append(update)
                self.total.add(update)
            case up.Asked():
                self.requests[update.id] = update
            case up.Answered():
                self.requests.pop(update.id, None)
            case up.StatusChanged():
                self.status |= update.status
                self.lead.name = self.status.get("agent_name", "")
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
