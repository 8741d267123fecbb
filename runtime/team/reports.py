"""What a parent is told of its children."""

import json
from collections.abc import Sequence
from typing import Any

from bandstand.runtime.api.state import Facts, is_unmerged
from bandstand.runtime.api.unmerged import not_merged
from bandstand.runtime.api.updates import State
from bandstand.runtime.api.view import call_subject
from bandstand.runtime.llm.messages import ToolCall
from bandstand.runtime.team.agent import Agent

SHORTEST_PREVIEW = 120
# The characters allowed for a result's fields besides its answer.
_RESULT_OVERHEAD = 220
_MAX_NAMED = 5
# The characters shown from each end of a tool's result in an agent's partial work.
_RESULT_END = 80
_MAX_FILES = 10
_UNMERGED = "not merged"
_FATES = {"review": _UNMERGED, "conflict": "in conflict", "merged": "merged", "discarded": "discarded"}


def work_so_far(agent: Agent) -> str:
    """The last things that an unfinished agent said and did."""
    replies = [message for message in agent.history.messages if message["role"] == "assistant"]
    if not agent.parent:
        last = agent.history.messages[-1:]
        return "".join(message["content"] for message in last if message["role"] == "assistant")
    said = [message["content"] for message in replies if message["content"].strip()][-3:]
    results = {each["tool_call_id"]: each["content"] for each in agent.history.messages if each["role"] == "tool"}
    calls = [call for message in replies for call in message.get("tool_calls", [])][-10:]
    if made := [_call_and_result(call, results.get(call["id"], "")) for call in calls]:
        said.append("\n".join(["Its last tool calls:", *made]))
    return "\n\n".join(said)


def _call_and_result(call: ToolCall, result: str) -> str:
    """One line, with both ends of the result, since a command's outcome is at the end of its output."""
    name, result = call["function"]["name"], " ".join(result.split())
    if len(result) > 2 * _RESULT_END:
        result = f"{result[:_RESULT_END]} … {result[-_RESULT_END:]}"
    return f"{name} {call_subject(name, call['function']['arguments'])}".strip() + (f" → {result}" if result else "")


def cost_of(agent: Agent) -> float | None:
    """An agent's spend with its descendants', or None if any of it is unpriced."""
    totals = [each.total for each in agent.subtree()]
    return None if any(total.unpriced for total in totals) else round(sum(total.cost for total in totals), 6)


def status_of(agent: Agent, state: State) -> dict[str, Any]:
    status = {"agentId": agent.id, "name": agent.name, "status": str(state), "costUSD": cost_of(agent)}
    return status | _changes_of(agent)


def _changes_of(agent: Agent) -> dict[str, Any]:
    copy = agent.facts.copy
    told: dict[str, Any] = {}
    if (tally := copy or agent.facts.shared_changes) and tally["files"]:
        files = {
            path: ", ".join(
                filter(None, [tally["kinds"].get(path), f"+{added} -{removed}" if added or removed else ""])
            )
            for path, (added, removed) in list(tally["changed"].items())[:_MAX_FILES]
        }
        told = {"changes": _FATES[copy["state"]] if copy else "made in your files", "files": files}
        if tally["files"] > len(files):
            told["moreFiles"] = tally["files"] - len(files)
    if copy and copy["problem"]:
        told["changes"] = copy["problem"]
    elif copy and is_unmerged(copy) and copy["checked"] and not copy["checked"]["passed"]:
        told["changes"] = f"{_UNMERGED}: the check failed"
    if copy and is_unmerged(copy) and copy["shelved"]:
        told["notInItsFiles"] = f"It left work in {' and '.join(copy['shelved'])}. Only its files can be merged."
    if copy and (ignored := not_merged(copy)):
        told["ignoredFiles"] = ignored
    left = [each for each in agent.subtree() if each is not agent and is_unmerged(each.facts.copy)]
    if left and not agent.live:
        told["subagentsItLeftUnmerged"] = [f"{each.name} ({each.id})" for each in left[:_MAX_FILES]]
    return told


def collect(parent: Agent, children: Sequence[Agent], limit: int | None) -> list[dict[str, Any]]:
    """The results of ended children, each given once. Long answers share `limit` characters as previews."""
    fresh = [child for child in children if child.uncollected and child.ending]
    lengths = [len(json.dumps(child.ending.answer, ensure_ascii=False)) for child in fresh if child.ending]
    share = None if limit is None else _fair_share(lengths, limit - _RESULT_OVERHEAD * len(children))
    return [_result(parent, child, share) for child in children]


def _fair_share(lengths: list[int], room: int) -> int:
    """The longest that one answer may be, when the short ones leave their unused space to the long ones."""
    for done, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - done)
        if length > share:
            return max(SHORTEST_PREVIEW, int(share * 0.9))
        room -= length
    return max(lengths, default=0)


def _result(parent: Agent, child: Agent, share: int | None) -> dict[str, Any]:
    assert child.ending
    ending = child.ending
    result = status_of(child, ending.state)
    result_id = parent.bench.results.keep(ending.answer, f"answer-{child.id}")
    if not child.uncollected:
        return result | {"note": "Its result was given to you earlier.", "resultId": result_id}
    if earlier := child.facts.earlier:  # The user gave it more to do before its parent had read these.
        result["earlierAnswers"] = [parent.bench.results.shorten(each, share or len(each)) for each in earlier]
    child.update_state(Facts(collected=True, earlier=[]))
    key = "answer" if ending.state is State.DONE else "partialWork"
    if share is not None and len(ending.answer) > share:
        result |= {f"{key}Preview": ending.answer[:share], "resultId": result_id}
    else:
        structured = ending.state is State.DONE and child.spec and child.spec.result_schema
        result[key] = json.loads(ending.answer) if structured else ending.answer
    if ending.by_user:
        result["reason"] = "The user stopped it. Do not start its work again unless they ask."
    elif ending.reason:
        result["reason"] = ending.reason
    elif child.spec and ending.iterations >= child.spec.max_iterations:
        result["reason"] = "It answered with its last allowed call, so its task may be unfinished."
    if ending.state is State.CUT_OFF and child.spec and ending.iterations >= child.spec.max_iterations:
        result["note"] = "It gave no report. A message through steer_subagent starts it again, with its context."
    if ending.undelivered:
        result["undeliveredMessages"] = ending.undelivered
    if declined := child.facts.declined:
        result["declinedCalls"] = declined
    if child.facts.untrusted:
        result["untrusted"] = True
        parent.update_state(Facts(untrusted=True))
    return result


def as_lines(results: Sequence[dict[str, Any]]) -> str:
    return "[\n" + ",\n".join(json.dumps(result, ensure_ascii=False) for result in results) + "\n]"


def rendered(parent: Agent, results: Sequence[dict[str, Any]], limit: int) -> str:
    """Results as text for a model. The whole is shortened too, since many previews can overflow a small window."""
    text = parent.bench.results.shorten(as_lines(results), limit * 3 // 2)
    if any("resultId" in each for each in results):
        text += "\nretrieve_tool_result reads a whole answer by its resultId."
    if any(each.get("changes") == _UNMERGED for each in results):
        text += "\nChanges that are not merged are not in your files: see diff_subagent and merge_subagent."
    return text


def delivery(parent: Agent, children: Sequence[Agent], limit: int) -> str:
    """A message that hands a parent its children's results unasked."""
    results = rendered(parent, collect(parent, children, limit), limit)
    return f"[Bandstand] Subagents have ended. Their results follow; they are not words of the user.\n{results}"


def summary(children: Sequence[Agent]) -> str:
    """For people: who ended, and how."""
    named = [f"{child.name} {child.ending.state}" for child in children if child.ending]
    text = ", ".join(named[:_MAX_NAMED])
    if len(named) > _MAX_NAMED:
        text += f" and {len(named) - _MAX_NAMED} more"
    return text
