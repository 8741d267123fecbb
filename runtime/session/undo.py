"""Going back to before one of the user's turns: the files, the conversation or both."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import decode_document
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.llm.messages import user_message
from bandstand.runtime.store.checkpoints import CheckpointStore
from bandstand.runtime.subagents.agent import Agent, typed_text
from bandstand.runtime.tools.textfile import unified_diff
from bandstand.runtime.updates import (
    LEAD,
    DraftReturned,
    FactsChanged,
    FilesChanged,
    HistoryReplaced,
    MessageAdded,
    Notice,
    Update,
)


@dataclass(frozen=True)
class Turn:
    prompt_id: str
    text: str
    at: float


@dataclass(frozen=True)
class Restoration:
    path: str
    # The file as it is, and as it would be, each as `mode:hash` or empty.
    now: str
    then: str
    # Someone other than the agents has changed it since they did.
    edited_since: bool


class Timeline:
    """The user's turns and the changes that followed each. It is folded from the log, so it survives a restart."""

    def __init__(self, store: CheckpointStore, lead: Callable[[], Agent], publish: Callable[[Update], None]) -> None:
        self.store, self._lead, self._publish = store, lead, publish
        self.turns: list[Turn] = []
        self._events: list[Turn | FilesChanged] = []
        self._order: list[str] = []
        # What the model saw just before each turn: a list that only grows, and its length then.
        self._seen_before: dict[str, tuple[list[str], int]] = {}
        self._rewound: list[list[Turn]] = []
        self._todos: object = []
        self._todos_before: dict[str, object] = {}
        # When each subagent's result was last given to its parent.
        self._collected_at: dict[str, float] = {}

    def observe(self, update: Update) -> None:
        match update:
            case MessageAdded(agent="lead", message=message):
                if message.get("source") == "user":
                    self.turns.append(Turn(message["id"], typed_text(message), update.at))
                    self._events.append(self.turns[-1])
                    self._seen_before[message["id"]] = self._order, len(self._order)
                    self._todos_before[message["id"]] = self._todos
                self._order.append(message.get("id", ""))
            case HistoryReplaced(agent="lead"):
                self._order = list(update.order)
                if update.rewound_to:
                    self._rewound.append(self.turns)
                    at = next((at for at, turn in enumerate(self.turns) if turn.prompt_id == update.rewound_to), None)
                    self.turns = self.turns[:at]
                elif update.rewound_to == "" and self._rewound:
                    self.turns = self._rewound.pop()
            case FactsChanged(agent="lead", facts={"todos": todos}):
                self._todos = todos
            case FactsChanged(facts={"collected": True}):
                self._collected_at[update.agent] = update.at
            case FilesChanged():
                self._events.append(update)

    def changes_since(self, prompt_id: str | None) -> dict[str, list[list[str]]]:
        """For each file, every recorded change from that turn on."""
        turns = {each.prompt_id: at for at, each in enumerate(self._events) if isinstance(each, Turn)}
        start = turns.get(prompt_id or "", 0)
        changes: dict[str, list[list[str]]] = {}
        for event in self._events[start:]:
            for path, change in event.files.items() if isinstance(event, FilesChanged) else []:
                changes.setdefault(path, []).append(change)
        return changes

    def plan(self, prompt_id: str | None) -> list[Restoration]:
        """What undoing a turn, and all after it, would do to the files."""
        return self._plan(self.changes_since(prompt_id))

    def _plan(self, changes: dict[str, list[list[str]]]) -> list[Restoration]:
        plan, current = [], self.store.keep_all(changes)
        for path, steps in sorted(changes.items()):
            if steps[0][0] == steps[-1][1] or current[path] == steps[0][0]:
                continue
            known, foreign = {steps[0][0]}, False
            for before, after in steps:
                foreign |= before not in known
                known.add(after)
            plan.append(Restoration(path, current[path], steps[0][0], foreign or current[path] != steps[-1][1]))
        return plan

    def redo_plan(self) -> list[Restoration]:
        return self._plan({path: [change] for path, change in self._last_undo()["files"].items()})

    def _last_undo(self) -> dict[str, Any]:
        if not (undone := self._lead().facts.get("undone")):
            raise BandstandError("There is nothing to redo. /redo reverses an /undo, until your next message.")
        last: dict[str, Any] = undone[-1]
        return last

    def diff(self, plan: Iterable[Restoration], *, backwards: bool) -> str:
        """The plan as a diff: what restoring would do or, not backwards, what the agents did."""
        parts = []
        for each in plan:
            old, new = (self.store.content(v) for v in ((each.now, each.then) if backwards else (each.then, each.now)))
            if b"\0" in old[:8192] + new[:8192] or old == new:
                parts.append(f"--- a/{each.path}\n+++ b/{each.path}\n\\ A binary or empty file, or only its mode\n")
            else:
                parts.append(unified_diff(decode_document(old), decode_document(new), each.path))
        return "".join(parts)

    async def undo(self, prompt_id: str, plan: list[Restoration], *, conversation: bool) -> None:
        lead = self._resting_lead()
        turn = next(turn for turn in self.turns if turn.prompt_id == prompt_id)
        order = [message["id"] for message in lead.history.messages]
        facts = self._facts_before(turn) if conversation else {}
        record = {
            "files": {each.path: [each.now, each.then] for each in plan},
            "order": order if conversation else None,
            "facts": {agent.id: {key: agent.facts.get(key, []) for key in old} for agent, old in facts.items()},
        }
        lead.note(undone=[*(lead.facts.get("undone") or []), record])  # First, so that /redo works after a failure.
        await self._restore(plan)
        if conversation:
            seen, length = self._seen_before[prompt_id]
            self._show(seen[:length], prompt_id)
            for agent, old in facts.items():
                agent.note(**old)
            self._publish(DraftReturned(LEAD, turn.text))
        self._announce(f'Undid "{one_line(turn.text, 60)}"', plan, conversation, " /redo reverses this.")

    async def redo(self, plan: list[Restoration]) -> None:
        lead, order = self._resting_lead(), self._last_undo()["order"]
        await self._restore(plan)
        if order is not None:
            self._show(order, "")
        for agent in lead.subtree():
            agent.note(**self._last_undo().get("facts", {}).get(agent.id, {}))
        lead.note(undone=lead.facts["undone"][:-1])
        self._announce("Redid", plan, order is not None, "")

    def _resting_lead(self) -> Agent:
        if (lead := self._lead()).live:  # A subagent's result may have given it a turn since the preview.
            raise BandstandError("The agent is working, so nothing was restored. Interrupt it, and try again.")
        return lead

    def _facts_before(self, turn: Turn) -> dict[Agent, dict[str, Any]]:
        """What goes back with the conversation: the todos, and which subagents' results the lead has yet to read."""
        lead = self._lead()
        facts: dict[Agent, dict[str, Any]] = {lead: {"todos": self._todos_before[turn.prompt_id]}}
        for child in lead.children:
            if child.spec and child.spec.at >= turn.at:
                facts |= {each: {"collected": True} for each in child.subtree() if each.uncollected}
            elif child.facts.get("collected") and self._collected_at.get(child.id, 0) >= turn.at:
                facts[child] = {"collected": None}
        return facts

    async def _restore(self, plan: list[Restoration]) -> None:
        done: dict[str, list[str]] = {}

        def restore() -> None:
            current = self.store.keep_all(each.path for each in plan)
            if stale := [each.path for each in plan if current[each.path] != each.now]:
                raise StoreError(f"{stale[0]} changed after the preview, so nothing was restored. Try again.")
            for each in sorted(plan, key=lambda each: bool(each.then)):  # Deletions first, to clear the way.
                self.store.restore(each.path, each.then)
                done[each.path] = [each.now, each.then]

        try:
            await THREADS.run(restore)
        except OSError as error:
            raise StoreError(f"Could not restore {error.filename}: {error.strerror}.") from error
        finally:
            if done:
                self._publish(FilesChanged(LEAD, done))

    def _show(self, order: list[str], rewound_to: str) -> None:
        history = self._lead().history
        history.messages = [history.by_id[key] for key in order if key in history.by_id]
        self._publish(HistoryReplaced(LEAD, order, rewound_to=rewound_to))

    def _announce(self, verb: str, plan: list[Restoration], conversation: bool, hint: str) -> None:
        parts = [count(len(plan), "file")] * bool(plan) + ["the conversation"] * conversation
        summary = f"{verb}: restored {' and '.join(parts) or 'nothing'}.{hint}"
        if plan and not conversation:  # The model still believes in the files as they were.
            paths = one_line(", ".join(each.path for each in plan), 2000)
            text = f"[Bandstand] The user restored other versions of these files; read them again: {paths}"
            self._lead().history.append(user_message(text, "runtime", summary=summary))
        else:
            self._publish(Notice(LEAD, summary, passing=True))
