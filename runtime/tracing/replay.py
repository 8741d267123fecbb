"""Answers model calls from a saved trace, until it runs out."""

import json
import re
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from bandstand.runtime.base.display import SITUATION_HEADING
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.previews import previews
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import well_formed
from bandstand.runtime.exceptions import ReplayDivergenceError
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.llm.messages import ChatMessage, ToolCall
from bandstand.runtime.tracing.atif import INPUT_CHARACTERS, agent_key
from bandstand.runtime.tracing.trajectory import Unseen, earlier_turns, text_of

if TYPE_CHECKING:
    from bandstand.runtime.tracing.trace_file import SavedCall, SavedRun, SavedStep

# An object's address, the date and the state of the repository differ between runs that are otherwise the same.
_INCIDENTAL = re.compile(rf" at 0x[0-9a-fA-F]+|{re.escape(SITUATION_HEADING)}(?:\n.+)*")


@dataclass
class _Turn:
    """A saved reply, and what the model had newly been told."""

    step: "SavedStep"
    told: list[str]
    system: list[str]


@dataclass(eq=False)
class _Saved:
    """A run from the trace, arranged for matching and replaying."""

    run: "SavedRun"
    turns: list[_Turn]
    inputs: str | None
    children: list["_Saved"]


@dataclass(eq=False)
class _Agent:
    """A live agent, and how far it has come through the saved run that it was matched with."""

    # The saved runs that it may be matched with. Siblings share this list, and each removes its match.
    candidates: list[_Saved]
    # The saved runs that its children may be matched with.
    children: list[_Saved] = field(default_factory=list)
    inputs: str = ""
    matched: bool = False
    turns: list[_Turn] = field(default_factory=list)
    played: int = 0
    unseen: Unseen = field(default_factory=Unseen)
    # The messages that are new since the last replayed reply.
    heard: list[ChatMessage] = field(default_factory=list)


class ATIFReplay(Hook):
    """Answers model calls from a saved trace, at no cost, until the trace runs out.

    Code and tools do run again, through the same approvals.
    """

    def __init__(self, path: str | Path, *, detect_divergence: bool = False) -> None:
        from bandstand.runtime.tracing.trace_file import read_trace

        self.path = Path(path).expanduser()
        self.detect_divergence = detect_divergence
        # How many model calls the trace has answered.
        self.replayed = 0
        root = _saved(read_trace(self.path))
        self._roots = root.children if root.run.extra.group else [root]
        self._by_run: dict[str, _Agent] = {}
        self._by_key: WeakKeyDictionary[Any, _Agent] = WeakKeyDictionary()
        self._lock = threading.Lock()

    async def on_invoke_send(self, event: ev.InvokeSend) -> None:
        with self._lock:
            key = agent_key(event.run)
            if not (agent := self._by_key.get(key)):
                parent = self._by_run.get(event.run.parent_invoke_id or "")
                agent = self._by_key[key] = _Agent(parent.children if parent else self._roots)
                agent.inputs = _comparable_inputs(previews(event.inputs, INPUT_CHARACTERS))
            self._by_run[event.invoke_id] = agent

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> Effects:
        if not (agent := self._by_run.get(event.invoke_id)):
            return None
        new = agent.unseen.take(event.messages)
        copied = 0 if agent.matched else earlier_turns(new)
        agent.heard += [each for at, each in enumerate(new) if at >= copied or each["role"] == "system"]
        if not agent.matched:
            with self._lock:
                self._match(agent, event.run)
        if agent.played >= len(agent.turns):
            agent.heard.clear()
            return None
        turn = agent.turns[agent.played]
        if self.detect_divergence and (change := _difference(turn, agent.heard, system_too=event.run.writes_code)):
            raise self._diverged(event.run, f"before step {turn.step.step_id}, {change}")
        step, counts = turn.step, turn.step.metrics
        content = step.message if step.extra.before_hooks is None else step.extra.before_hooks
        calls = tuple(map(_call, step.tool_calls))
        if step.extra.provider and not counts.extra.estimated:
            # With the recorded counts, compaction happens at the same point as in the recording.
            event.run.calibrate(event.messages, counts.prompt_tokens)
        return [
            fx.SupplyLLMResponse(
                content,
                prompt_tokens=counts.prompt_tokens,
                completion_tokens=counts.completion_tokens,
                cost_usd=0.0,
                tool_calls=calls,
            )
        ]

    async def on_llm_query_complete(self, event: ev.LLMQueryComplete) -> Effects:
        agent = self._by_run.get(event.invoke_id)
        if not agent or agent.played >= len(agent.turns):
            return None
        step = agent.turns[agent.played].step
        agent.played += 1
        agent.heard = []
        with self._lock:
            self.replayed += 1
        # Signed reasoning must be back in the history for the live calls that follow.
        extra, response = step.extra, event.response
        whole = replace(
            response,
            reasoning=step.reasoning_content,
            provider=extra.provider or response.provider,
            provider_fields=extra.provider_fields,
            finish_reason=extra.finish_reason if extra.finish_reason != "tool_calls" else response.finish_reason,
            rationed=extra.rationed,
        )
        # Where another hook changes the reply, a second change would conflict with it.
        return [fx.ModifyLLMResponse(whole)] if whole != response and extra.before_hooks is None else None

    def _match(self, agent: _Agent, run: ev.RunHandle) -> None:
        """Choose the saved run that a live one replays.

        Parallel runs start in any order, so the inputs and the first prompt decide. Position in the trace is the last
        resort, and only for runs that were not parallel.
        """
        agent.matched = True
        same_purpose = [each for each in agent.candidates if each.run.extra.purpose == run.purpose]
        alike = [each for each in same_purpose if each.inputs in (agent.inputs, None)]
        alike.sort(key=lambda each: each.run.agent.extra.name != run.name)
        same = (each for each in alike if each.turns and not _difference(each.turns[0], agent.heard, system_too=False))
        found = next(same, None) or next((each for each in alike if each.inputs is not None or not each.turns), None)
        if not found:
            found = next((each for each in same_purpose if not each.run.extra.parallel), None)
        if not found:
            if self.detect_divergence and same_purpose:
                raise self._diverged(run, "at its start, since no saved run had the same inputs")
            return
        if self.detect_divergence and found.inputs not in (agent.inputs, None):
            raise self._diverged(run, f"in its inputs, {_contrast(found.inputs or '', agent.inputs)}")
        agent.candidates.remove(found)
        agent.turns = found.turns
        agent.children += found.children

    def _diverged(self, run: ev.RunHandle, where: str) -> ReplayDivergenceError:
        return ReplayDivergenceError(
            f"The run of {run.name} at depth {run.depth} differs from {short_path(self.path)} {where}: "
            "record the trace again, or turn detect_divergence off."
        )


def _saved(run: "SavedRun") -> _Saved:
    turns = []
    told: list[str] = []
    system: list[str] = []
    for step in run.steps:
        if step.is_copied_context or step.extra.interrupted or step.extra.undone or step.extra.author == "runtime":
            continue
        if step.source == "system":
            system.append(_comparable(step.message))
        elif step.source == "user":
            told.append(_comparable(step.message))
        elif step.llm_call_count:
            turns.append(_Turn(step, told, system))
            told = [_comparable(each.content) for each in step.observation.results if each.content]
            system = []
    inputs = None if run.extra.inputs is None else _comparable_inputs(run.extra.inputs)
    return _Saved(run, turns, inputs, [_saved(child) for child in run.subagent_trajectories])


def _difference(turn: _Turn, heard: list[ChatMessage], *, system_too: bool) -> str:
    """How a prompt's new messages differ from the saved ones; empty if they do not.

    Extra notices from Bandstand itself are no difference, since they depend on timing.
    """
    roles = ("user", "tool", "system") if system_too and turn.system else ("user", "tool")
    now = [(_comparable(text_of(each)), each.get("source")) for each in heard if each["role"] in roles]
    before = turn.told + (turn.system if system_too else [])
    missing = [text for text in before if all(text != other for other, _ in now)]
    added = [text for text, source in now if text not in before and source != "runtime"]
    if not missing and not added:
        return ""
    notices = [text for text, source in now if text not in before and source == "runtime"]
    return _contrast(missing[0] if missing else "", next(iter(added + notices), ""))


def _contrast(before: str, now: str) -> str:
    unlike = (at for at, (old, new) in enumerate(zip(before, now, strict=False)) if old != new)
    start = max(0, next(unlike, min(len(before), len(now))) - 30)
    return f"where it had {before[start : start + 100]!r} and now has {now[start : start + 100]!r}"


def _comparable(text: str) -> str:
    return _INCIDENTAL.sub("", well_formed(redact(text)))


def _comparable_inputs(inputs: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_comparable(str(value))}" for name, value in sorted(inputs.items()))


def _call(saved: "SavedCall") -> ToolCall:
    arguments = json.dumps(saved.arguments, ensure_ascii=False)
    call: ToolCall = {
        "id": saved.tool_call_id,
        "type": "function",
        "function": {"name": saved.function_name, "arguments": arguments},
    }
    if saved.extra.problem:
        call["problem"] = saved.extra.problem
    if saved.extra.provider_fields:
        call["provider_fields"] = saved.extra.provider_fields
    return call
