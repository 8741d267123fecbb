"""Writes the runs that it covers as one ATIF file."""

import json
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import write_whole
from bandstand.runtime.base.previews import preview, previews
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.llm.responses import LLMResponse
from bandstand.runtime.tracing.observer import Observer, error_text, exec_text, ready_to_write
from bandstand.runtime.tracing.trajectory import Trajectory, Unseen, earlier_turns, text_of

INPUT_CHARACTERS = 2000
RESULT_CHARACTERS = 50_000
# Saving during a run leaves a trace even if the process is killed. It takes at most this share of the time.
_SAVING_SHARE = 0.05


@dataclass(eq=False)
class _Agent:
    """What the trace keeps of one agent, across all of its runs."""

    trajectory: Trajectory
    parent: "_Agent | None"
    unseen: Unseen = field(default_factory=Unseen)
    # It has sent its first prompt.
    asked: bool = False
    # Its code has run, and the next prompt will hold the output as the model sees it.
    ran_code: bool = False


def agent_key(run: ev.RunHandle) -> object:
    """An object that identifies an agent across its runs: the history that they share."""
    return getattr(run, "history", run)


class ATIFTrace(Observer):
    """Records the runs that it covers in one ATIF file or, without a path, only in memory.

    The file is rewritten whole as the work goes on, and when it ends, however it ends.
    """

    def __init__(
        self, output_path: str | Path | None = None, *, session_id: str | None = None, indent: int | None = 1
    ) -> None:
        super().__init__()
        self.output_path = None if output_path is None else Path(output_path).expanduser().absolute()
        self.indent = indent
        self.session_id = session_id or new_id()
        self._roots: list[tuple[Trajectory, float]] = []
        self._by_run: dict[str, _Agent] = {}
        self._by_key: WeakKeyDictionary[Any, _Agent] = WeakKeyDictionary()
        self._running: set[_Agent] = set()
        self._next_save = 0.0
        # Snapshots are numbered, so that a slow write cannot replace a later one.
        self._snapshots_taken = 0
        self._snapshot_written = 0
        self._writing = threading.Lock()

    def get_trajectories(self) -> list[dict[str, Any]]:
        """A copy of each top-level run so far, as the file would hold it, with its nested runs inside."""
        with self._lock:
            return [json.loads(root.as_bytes(self.session_id)) for root, _ in self._roots]

    def reset(self) -> None:
        """Forget the runs so far, those in progress too. The file changes only when another run is saved."""
        with self._lock:
            for kept in (self._roots, self._by_run, self._by_key, self._running):
                kept.clear()

    def open(self) -> None:
        if self.output_path:
            ready_to_write(self.output_path)

    def close(self, exc: BaseException | None) -> None:
        if self._roots or exc:
            self._save(exc)

    async def on_any(self, event: ev.Event) -> None:
        await super().on_any(event)
        if event.invoke_id not in self._by_run:
            return
        ended = isinstance(event, ev.InvokeExit) and not self._running
        if ended or (isinstance(event, ev.LLMQueryExit) and time.monotonic() >= self._next_save):
            started = time.monotonic()
            self._next_save = started + 1
            await THREADS.run(self.save)
            self._next_save = started + max(1, (time.monotonic() - started) / _SAVING_SHARE)

    def save(self) -> None:
        """Write the file now. A failure is kept in `error`."""
        try:
            self._save()
        except Exception as error:
            self.failed(error)

    def _save(self, exc: BaseException | None = None) -> None:
        if not self.output_path:
            return
        with self._lock:
            data = self._root_trajectory(exc).as_bytes(self.session_id, self.indent)
            self._snapshots_taken += 1
            number = self._snapshots_taken
        with self._writing:
            if number > self._snapshot_written:
                write_whole(self.output_path, data)
                self._snapshot_written = number
                self.error = None

    def _root_trajectory(self, exc: BaseException | None) -> Trajectory:
        if len(self._roots) == 1:
            return self._roots[0][0]
        # A file has one root, so separate runs become the children of an empty one.
        group = Trajectory(self.session_id, "runs", extra={"group": True})
        if exc:
            group.extra |= _ending(ev.Failed(exc) if isinstance(exc, Exception) else ev.Aborted(exc))
        for root, at in self._roots:
            group.adopt(root, at)
        return group

    def observe(self, event: ev.Event) -> None:
        if isinstance(event, ev.InvokeEnter):
            self._enter(event)
        if not (agent := self._by_run.get(event.invoke_id)):
            return
        trajectory = agent.trajectory
        match event:
            case ev.InvokeSend():
                trajectory.extra.setdefault("inputs", previews(event.inputs, INPUT_CHARACTERS))
            case ev.LLMQuerySend():
                self._record_prompt(agent, event)
            case ev.LLMQueryRetry(partial=LLMResponse() as lost):
                trajectory.spend(event.model, lost.usage, lost.cost, on_reply=False)
            case ev.LLMQueryExit():
                self._record_reply(trajectory, event)
            case ev.REPLExecExit() if not event.run.writes_code:
                pass  # It ran inside a tool call, whose result says what came of it.
            case ev.REPLExecExit(outcome=ev.Completed(result=result)):
                trajectory.observe(exec_text(result, RESULT_CHARACTERS))
                agent.ran_code = True
            case ev.REPLExecExit(outcome=ev.Aborted(exception=error) | ev.Failed(exception=error)):
                trajectory.observe(error_text(error), status="interrupted")
            case ev.ToolCallExit():
                self._record_tool_result(trajectory, event)
            case ev.InvokeExit():
                self._running.discard(agent)
                trajectory.extra |= _ending(event.outcome)

    def _enter(self, event: ev.InvokeEnter) -> None:
        run = event.run
        key = agent_key(run)
        if not (agent := self._by_key.get(key)):
            trajectory = Trajectory(run.invoke_id, run.name, event.config.llm.model)
            agent = _Agent(trajectory, parent=self._by_run.get(event.parent_invoke_id or ""))
            self._by_key[key] = agent
            if run.purpose:
                trajectory.extra["purpose"] = run.purpose
            if agent.parent:
                agent.parent.trajectory.adopt(trajectory, event.timestamp)
            else:
                self._roots.append((trajectory, event.timestamp))
            # Siblings that overlap are marked, because a replay cannot rely on the order in which they start.
            for sibling in self._running:
                if sibling.parent is agent.parent:
                    sibling.trajectory.extra["parallel"] = trajectory.extra["parallel"] = True
        for stale in ("result", "error"):
            agent.trajectory.extra.pop(stale, None)
        agent.trajectory.extra["status"] = "running"
        self._by_run[run.invoke_id] = agent
        self._running.add(agent)

    def _record_prompt(self, agent: _Agent, event: ev.LLMQuerySend) -> None:
        trajectory = agent.trajectory
        new = agent.unseen.take(event.messages)
        trajectory.tools = event.run.tool_schemas or trajectory.tools
        copied = 0 if agent.asked else earlier_turns(new)
        for at, message in enumerate(new):
            if agent.asked and message["role"] == "assistant":
                continue  # It became a step when it arrived.
            if agent.ran_code and message.get("source") == "runtime" and "display" not in message:
                trajectory.observe(text_of(message))
                agent.ran_code = False
            else:
                trajectory.add(message, event.timestamp, copied=at < copied and message["role"] != "system")
        agent.asked = True
        agent.ran_code = False

    def _record_reply(self, trajectory: Trajectory, event: ev.LLMQueryExit) -> None:
        billed = event.billed
        has_step = True
        if isinstance(event.outcome, ev.Completed):
            response = event.outcome.result
            facts: dict[str, Any] = {"finish_reason": response.finish_reason, "rationed": response.rationed}
            if billed and replace(billed, rationed=response.rationed) != response:
                facts["before_hooks"] = billed.content
            trajectory.add(response.as_message(), event.timestamp, **facts)
        elif billed and billed.content.strip():
            trajectory.add({"role": "assistant", "content": billed.content}, event.timestamp, interrupted=True)
        else:
            has_step = False
        if billed:
            trajectory.spend(event.model, billed.usage, billed.cost, on_reply=has_step, **billed.tokens)

    def _record_tool_result(self, trajectory: Trajectory, event: ev.ToolCallExit) -> None:
        if isinstance(event.outcome, ev.Completed):
            result = event.outcome.result
            text = result.text
            status = result.shown.status or ("error" if result.is_error else "ok")
        else:
            text = error_text(event.outcome.exception)
            status = "interrupted"
        if event.inside:
            trajectory.inner_call(event.name, preview(dict(event.arguments), INPUT_CHARACTERS), status)
        else:
            trajectory.observe(preview(text, RESULT_CHARACTERS), event.call_id, status=status)


def _ending(outcome: ev.Completed[Any] | ev.Aborted | ev.Failed) -> dict[str, str]:
    if isinstance(outcome, ev.Completed):
        value = outcome.result.content if isinstance(outcome.result, LLMResponse) else outcome.result
        return {"status": "completed", "result": preview(value, RESULT_CHARACTERS)}
    return {"status": type(outcome).__name__.lower(), "error": error_text(outcome.exception)}
