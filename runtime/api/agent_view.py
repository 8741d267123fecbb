"""One agent as people read it, folded from its updates."""

import json
from dataclasses import dataclass, field

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.entries import GOAL_CHECK, NOTHING_TO_DISPLAY, OWN_COMMAND, Entry, Kind, arguments_of
from bandstand.runtime.api.rewinding import rewound
from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.totals import Total
from bandstand.runtime.api.updates import State
from bandstand.runtime.base.display import Display, display_of
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.llm.messages import ChatMessage

LIVE_OUTPUT_CHARACTERS = 8000
ALIKE_SHOWN = 3
_FENCE = "``````"
_STARTING_TOOLS = ("spawn_subagent", "map_subagents", "run_code")
_SIGNS_OF_LIFE = (up.Streamed, up.ToolProgress, up.StateChanged, up.MessageAdded, up.InnerCall, up.RunStarted)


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
    # Its latest run's answer, or its work so far if that run ended early.
    answer: str = ""
    # Its latest run was stopped only because Bandstand ended.
    cut_short: bool = False
    # When it last wrote, printed or did anything.
    heard_at: float = 0.0
    # What the user and its parent have done to it.
    directed: tuple[up.Directed, ...] = ()

    # The rest is what folding must remember. First the reasoning and the reply that are streaming, by kind.
    open_entries: dict[str, Entry] = field(default_factory=dict)
    # The calls that have no result yet, and the decisions on calls from code, which come before their entries.
    open_calls: dict[str, Entry] = field(default_factory=dict)
    early_decisions: dict[str, str] = field(default_factory=dict)
    # The ids of its calls whose commands run in the background, and the ends that came before their calls' results.
    in_background: tuple[str, ...] = ()
    early_ends: tuple[up.CommandEnded, ...] = ()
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

    def adopt(self, child: "AgentView") -> None:
        """Add a subagent, and mark the place in the transcript where it was started."""
        self.children.append(child)
        at = child.spec.at if child.spec else 0.0
        if not (place := self._starter_of(child, at)):
            # No call of this agent's started it, so a command of the user's did.
            place = self.note(f"Started {child.name}.", at)
        place.started += (child.id,)
        place.version += 1

    def _starter_of(self, child: "AgentView", at: float) -> Entry | None:
        if calls := [each for each in self.open_calls.values() if each.name in _STARTING_TOOLS and each.at <= at]:
            # One reply can hold several such calls, which need not start their children in that order.
            free = [each for each in calls if not (each.name == "spawn_subagent" and each.started)] or calls
            task = child.spec.task if child.spec else ""
            return next((each for each in free if arguments_of(each).get("task") == task), free[0])
        # A saved conversation is read agent by agent, so there the call has ended, and its result names the child.
        calls = [each for entries in (self.entries, *self.rewound) for each in entries if each.name in _STARTING_TOOLS]
        named = (each for each in calls if each.name != "run_code" and f'"{child.id}"' in each.text and not each.nested)
        earlier = (each for each in reversed(self.entries) if each.at <= at and not each.nested)
        if not (place := next(named, None)) and (latest := next(earlier, None)):
            return latest if self.facts.writes_code or latest.name == "run_code" else None
        return place

    def note(self, text: str, at: float) -> Entry:
        """Add a notice where it belongs in time, which is not the end when it comes from another agent's saved log."""
        index = len(self.entries)
        while index and self.entries[index - 1].at > at:
            index -= 1
        self.entries.insert(index, entry := Entry("notice", text, status="info", at=at))
        return entry

    def set_background(self, call_ids: tuple[str, ...]) -> None:
        fresh, self.in_background = set(call_ids) - set(self.in_background), call_ids
        for entry in filter(None, map(self._finished_call, fresh)):
            entry.status = "background"
            entry.version += 1

    def _finished_call(self, call_id: str) -> Entry | None:
        calls = (entry for entry in reversed(self.entries) if entry.kind == "tool" and entry.id == call_id)
        return None if call_id in self.open_calls else next(calls, None)

    def _end_command(self, end: up.CommandEnded) -> None:
        if not (entry := self._finished_call(end.call_id)):
            self.early_ends += (end,)
            return
        entry.status, entry.text = end.status, end.output
        entry.display = entry.display.updated(Display(summary=end.summary, status=end.status))
        entry.version += 1

    def _catch_up_with_command(self, entry: Entry) -> None:
        """A background command can be listed, and can even end, before the call that started it has its result."""
        if entry.id in self.in_background:
            entry.status = "background"
        early, self.early_ends = self.early_ends, ()
        for end in early:
            self._end_command(end)

    def _record_deed(self, deed: up.Directed) -> None:
        self.directed += (deed,)
        if deed.action in ("paused", "resumed"):  # A message and a stop leave entries of their own.
            self.note(f"{deed.action.capitalize()} by {deed.by}.", deed.at)

    def apply(self, update: up.Update) -> None:
        self._fold(update)
        for entry in reversed(self.entries):
            if entry.at:
                break
            entry.at = update.at

    def _fold(self, update: up.Update) -> None:
        if isinstance(update, _SIGNS_OF_LIFE):
            self.heard_at = update.at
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
            case up.CommandEnded():
                self._end_command(update)
            case up.Directed():
                self._record_deed(update)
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
                self.iteration, self.activity, self.answer = 0, "", ""
                self.cut_short = False
                if not self.spec:  # The lead's clock times one turn, and a subagent's times all of its work.
                    self.seconds, self.working_since = 0.0, None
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
                entry.name = display.tool or entry.name
                entry.status = display.status or "ok"
                entry.version += 1
                self._catch_up_with_command(entry)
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
        elif not display.news:  # News only tells the model what the screen has already shown.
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
            name = GOAL_CHECK if call_id.startswith(GOAL_CHECK) else OWN_COMMAND
            entry = Entry("tool", id=call_id, name=name, arguments=json.dumps({"command": command}))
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
            self._catch_up_with_command(entry)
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
        self.answer, self.cut_short = end.answer, end.cut_short
        self.activity = one_line(end.reason or end.answer.lstrip("#*> \n"))
        if end.reason:
            level = {State.FAILED: "error", State.CUT_OFF: "warning"}.get(end.state, "info")
            self.entries.append(Entry("notice", end.reason, status=level))
