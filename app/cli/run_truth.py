"""What a script must know of a run besides its answer, read from the run's updates."""

from collections.abc import Sequence
from typing import Any

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.goal import GoalRecord
from bandstand.runtime.base.display import Display, display_of
from bandstand.runtime.base.text import count


def declined_calls(updates: Sequence[up.Update]) -> list[dict[str, str]]:
    """Every agent's calls that were refused, those made from code included."""
    made: dict[tuple[str, str], dict[str, str]] = {}
    declined = []
    for update in updates:
        if isinstance(update, up.InnerCall) and Display.read(update.display).status == "denied":
            declined.append(_call(update.agent, update.call_id, update.name, update.arguments))
        elif isinstance(update, up.MessageAdded):
            for call in update.message.get("tool_calls", []):
                function = call["function"]
                made[update.agent, call["id"]] = _call(
                    update.agent, call["id"], function["name"], function["arguments"]
                )
            answered = made.pop((update.agent, update.message.get("tool_call_id", "")), None)
            if answered and display_of(update.message).status == "denied":
                declined.append(answered)
    return declined


def _call(agent: str, call_id: str, name: str, arguments: str) -> dict[str, str]:
    return {"agentId": agent, "id": call_id, "name": name, "arguments": arguments}


def subagent_counts(updates: Sequence[up.Update]) -> dict[str, int]:
    """How many of the subagents that ran ended in each state. One that was started again counts by its last end."""
    last = {each.agent: each.state for each in updates if isinstance(each, up.RunEnded) and each.agent != up.LEAD}
    return {state.value: list(last.values()).count(state) for state in up.State if state.ended}


def what_strict_minds(updates: Sequence[up.Update]) -> str:
    """Why `--strict` fails a run that is otherwise done; empty if it does not."""
    problems = []
    if declined := declined_calls(updates):
        names = ", ".join(dict.fromkeys(call["name"] for call in declined))
        problems.append(f"{count(len(declined), 'declined call')} ({names})")
    counts = subagent_counts(updates)
    if failed := counts[up.State.FAILED]:
        problems.append(count(failed, "failed subagent"))
    if cut_off := counts[up.State.CUT_OFF]:
        problems.append(f"{count(cut_off, 'subagent')} cut off by a limit")
    return f"--strict fails this run for {' and '.join(problems)}." if problems else ""


def goal_fields(goal: GoalRecord) -> dict[str, Any]:
    return {
        "state": goal["state"],
        "cycles": goal["cycles"],
        "lastResult": goal["last_result"],
        "report": goal["report"],
    }


def last_words(updates: Sequence[up.Update]) -> str:
    """The last thing that the lead said. A goal's turn ends on its check, and not on an answer."""
    messages = [each.message for each in updates if isinstance(each, up.MessageAdded) and each.agent == up.LEAD]
    said = [message["content"] for message in messages if message["role"] == "assistant" and message["content"].strip()]
    return said[-1] if said else ""
