"""The writer of Harbor's Agent Trajectory Interchange Format, for traces and exports alike."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from bandstand.runtime.base.display import display_of
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import well_formed
from bandstand.runtime.llm.messages import ChatMessage, ToolCall
from bandstand.runtime.llm.responses import Usage

SCHEMA_VERSION = "ATIF-v1.7"
AGENT_NAME = "bandstand"
# The version of what we keep under "extra".
EXTRA_VERSION = 1

Step = dict[str, Any]


@dataclass(eq=False)
class Trajectory:
    """One agent's steps, and the agents that it started."""

    id: str
    name: str
    model: str = ""
    tools: Sequence[Mapping[str, Any]] = ()
    extra: dict[str, Any] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    children: list["Trajectory"] = field(default_factory=list)
    # The step that holds the model's latest reply.
    reply: Step | None = None
    _totals: Counter[str] = field(default_factory=Counter)
    _cost: float | None = 0.0

    def add(self, message: ChatMessage, at: float, *, copied: bool = False, **extra: Any) -> None:
        """A step for a message. A tool's result joins the step that called it."""
        role = message["role"]
        text = text_of(message)
        extra["images"] = len(message.get("images", []))
        if role == "tool":
            status = display_of(message).status
            self.observe(text, message.get("tool_call_id"), status=status, images=extra["images"])
            return
        step: Step = {"timestamp": _iso(at), "source": "agent" if role == "assistant" else role, "message": text}
        if role == "assistant":
            calls = [_tool_call(call) for call in message.get("tool_calls", [])]
            step |= _present(reasoning_content=message.get("reasoning"), tool_calls=calls)
            extra |= {"provider": message.get("provider"), "provider_fields": message.get("provider_fields")}
        elif message.get("source", "user") != "user":
            extra["author"] = message["source"]
        self.steps.append(step | _present(is_copied_context=copied, extra=_present(**extra)))
        if role == "assistant":
            self.reply = self.steps[-1]

    def observe(self, text: str, call_id: str | None = None, **extra: Any) -> None:
        """Record the result of one of the latest reply's calls, or of its code, replacing any earlier one."""
        step = self.reply
        if not step or (call_id and all(call["tool_call_id"] != call_id for call in step.get("tool_calls", []))):
            return
        results = _results(step)
        result = next((each for each in results if "content" in each and each.get("source_call_id") == call_id), None)
        if result is None:
            result = _present(source_call_id=call_id)
            results.append(result)
        result |= {"content": text, **_present(extra=result.get("extra", {}) | _present(**extra))}

    def inner_call(self, name: str, arguments: str, status: str) -> None:
        """A call that the latest reply's code made, and that the model did not see."""
        if self.reply:
            calls = self.reply.setdefault("extra", {}).setdefault("inner_calls", [])
            calls.append({"function_name": name, "arguments": arguments, "status": status})

    def spend(self, model: str, usage: Usage, cost: float | None, *, on_reply: bool, **tokens: list[Any]) -> None:
        """Count a model call. One that gave no step, such as a failed attempt, counts only in the totals."""
        counts = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "cached_tokens": usage.cache_read_tokens,
        }
        self._totals.update(counts)
        self._cost = None if cost is None or self._cost is None else self._cost + cost
        if on_reply and self.reply:
            extra = _present(cache_creation_input_tokens=usage.cache_write_tokens, estimated=usage.estimated)
            if None in tokens.get("logprobs", []):
                del tokens["logprobs"]
            metrics = counts | ({} if cost is None else {"cost_usd": cost}) | _present(**tokens, extra=extra)
            self.reply |= {"model_name": model, "llm_call_count": 1, "metrics": metrics}
            self.model = self.model or model

    def adopt(self, child: "Trajectory", at: float) -> None:
        """Embed a child, and refer to it from the reply that started it."""
        self.children.append(child)
        moment = _iso(at)
        purpose = child.extra.get("purpose")
        replies = (step for step in reversed(self.steps) if step["source"] == "agent" and step["timestamp"] <= moment)
        step = None if purpose else next(replies, None)
        if not step:
            text = f"Started {purpose or child.name}."
            step = {"timestamp": moment, "source": "system", "message": text, "extra": {"author": "runtime"}}
            self.steps.append(step)
        _results(step).append({"subagent_trajectory_ref": [{"trajectory_id": child.id}]})

    def tree(self) -> Iterator["Trajectory"]:
        yield self
        for child in self.children:
            yield from child.tree()

    def as_json(self, session_id: str) -> dict[str, Any]:
        from bandstand.runtime.base.version import __version__

        # The format requires at least one step.
        steps = self.steps or [{"source": "system", "message": "No model was called.", "extra": {"author": "runtime"}}]
        tree = list(self.tree())
        names = ("prompt_tokens", "completion_tokens", "cached_tokens")
        totals: dict[str, Any] = {f"total_{name}": sum(each._totals[name] for each in tree) for name in names}
        if all(each._cost is not None for each in tree):
            totals["total_cost_usd"] = sum(each._cost or 0.0 for each in tree)
        agent = _present(model_name=self.model, tool_definitions=list(self.tools), extra={"name": self.name})
        return {
            "schema_version": SCHEMA_VERSION,
            "session_id": session_id,
            "trajectory_id": self.id,
            "agent": {"name": AGENT_NAME, "version": __version__, **agent},
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            "final_metrics": totals | {"total_steps": len(steps)},
            "extra": {"version": EXTRA_VERSION, **self.extra},
            **_present(subagent_trajectories=[child.as_json(session_id) for child in self.children]),
        }

    def as_bytes(self, session_id: str, indent: int | None = 1) -> bytes:
        text = json.dumps(self.as_json(session_id), ensure_ascii=False, indent=indent, default=repr)
        return well_formed(redact(text)).encode() + b"\n"


class Unseen:
    """Picks out the messages of a prompt that earlier prompts did not have."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def take(self, messages: Iterable[ChatMessage]) -> list[ChatMessage]:
        keyed = {message.get("id") or text_of(message): message for message in messages}
        new = [message for key, message in keyed.items() if key not in self._seen]
        self._seen.update(keyed)
        return new


def earlier_turns(messages: Sequence[ChatMessage]) -> int:
    """How many messages of an agent's first prompt were carried over: those up to the last reply and its results."""
    return max((at + 1 for at, each in enumerate(messages) if each["role"] in ("assistant", "tool")), default=0)


def text_of(message: ChatMessage) -> str:
    content: Any = message["content"]
    if isinstance(content, list):
        return "\n".join(part.get("text") or f"[{part.get('type')}]" for part in content if isinstance(part, dict))
    return str(content)


def _tool_call(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call["function"]["arguments"])
    except ValueError:
        arguments = None
    return {
        "tool_call_id": call["id"],
        "function_name": call["function"]["name"],
        "arguments": arguments if isinstance(arguments, dict) else {},
        **_present(extra=_present(problem=call.get("problem"), provider_fields=call.get("provider_fields"))),
    }


def _results(step: Step) -> list[dict[str, Any]]:
    results: list[dict[str, Any]] = step.setdefault("observation", {"results": []})["results"]
    return results


def _present(**values: Any) -> dict[str, Any]:
    """The keyword arguments whose values are not empty."""
    return {key: value for key, value in values.items() if value}


def _iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="microseconds")
