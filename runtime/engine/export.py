"""A conversation as a document."""

import re
from collections.abc import Iterable

from bandstand.runtime.api import updates as up
from bandstand.runtime.api.rewinding import rewound
from bandstand.runtime.api.view import AgentView, ConversationView, Entry
from bandstand.runtime.base.display import Display, display_of
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import money
from bandstand.runtime.llm.responses import Usage
from bandstand.runtime.tracing.trajectory import Trajectory

_SPEAKERS = {"user": "You", "parent": "Its parent"}


def as_markdown(view: ConversationView) -> str:
    title = view.lead.facts.title or "Conversation"
    facts = f"{view.status.model} · cost {money(view.total.known_cost)} · {view.total.tokens:,} tokens"
    sections = [f"# {title}", facts, *_entries(view.lead)]
    for child in view.subagents():
        sections += [f"## Subagent {child.name} ({child.state}, {money(child.total.known_cost)})", *_entries(child)]
    return redact("\n\n".join(sections) + "\n")


def _entries(agent: AgentView) -> list[str]:
    return [_entry(entry) for entry in agent.entries]


def _entry(entry: Entry) -> str:
    if entry.kind in _SPEAKERS:
        return f"### {_SPEAKERS[entry.kind]}\n\n{entry.display.text or entry.text}\n\n### Agent"
    if entry.kind == "reply":
        return entry.text.strip()
    if entry.kind != "tool":
        return "\n".join(f"> {line}".rstrip() for line in entry.text.strip().split("\n"))
    diff = entry.display.diff
    outcome = ", ".join(filter(None, [entry.status, entry.decision]))
    result = _fenced(diff or entry.text, "diff" if diff else "")
    return f"**{entry.name}** ({outcome})\n\n{_fenced(entry.arguments, 'json')}\n\n{result}"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


_STATUSES = {up.State.DONE: "completed", up.State.FAILED: "failed"}


def as_atif(conversation_id: str, saved: Iterable[up.Update]) -> bytes:
    """A conversation's log as a trajectory, with each subagent's inside its parent's."""
    by_agent: dict[str, list[up.Update]] = {up.LEAD: []}
    for update in saved:
        by_agent.setdefault(update.agent, []).append(update)
    trajectories = {agent: _trajectory(agent, updates) for agent, updates in by_agent.items()}
    for agent, updates in by_agent.items():
        if agent != up.LEAD:
            added = next((each for each in updates if isinstance(each, up.AgentAdded)), None)
            parent = trajectories.get(added.parent if added else up.LEAD, trajectories[up.LEAD])
            parent.adopt(trajectories[agent], updates[0].at)
    return trajectories[up.LEAD].as_bytes(conversation_id)


def _trajectory(agent: str, updates: list[up.Update]) -> Trajectory:
    trajectory = Trajectory(agent, agent)
    undone = _undone(updates)
    # The latest message is a reply whose cost has not been seen yet.
    unpaid = False
    for update in updates:
        match update:
            case up.AgentAdded():
                trajectory.name, trajectory.extra["parallel"] = update.name, True
            case up.MessageAdded(message=message):
                interrupted = display_of(message).interrupted
                trajectory.add(message, update.at, interrupted=interrupted, undone=message.get("id") in undone)
                unpaid = message["role"] == "assistant"
            case up.HistoryReplaced():
                for message in update.new:
                    if message["role"] != "assistant":  # A reply is here only to be stored without its reasoning.
                        trajectory.add(message, update.at)
            case up.Spent():  # A reply's cost is recorded right after it.
                usage = Usage(
                    prompt_tokens=update.prompt_tokens,
                    completion_tokens=update.completion_tokens,
                    cache_read_tokens=update.cache_read_tokens,
                    cache_write_tokens=update.cache_write_tokens,
                    estimated=update.estimated,
                )
                trajectory.spend(update.model, usage, update.cost, on_reply=unpaid and not update.purpose)
                unpaid = False
            case up.InnerCall():
                trajectory.inner_call(update.name, update.arguments, Display.read(update.display).status or "ok")
            case up.RunStarted():
                trajectory.extra = {"status": "running"} | ({"parallel": True} if agent != up.LEAD else {})
            case up.RunEnded():
                ending = {"result": update.answer} if update.state is up.State.DONE else {"error": update.reason}
                trajectory.extra |= {"status": _STATUSES.get(update.state, "aborted"), **ending}
    return trajectory


def _undone(updates: list[up.Update]) -> set[str]:
    """The messages that the user has rewound past. They stay in the export, marked, since they were paid for."""
    everything: set[str] = set()
    shown: list[str] = []
    earlier: list[list[str]] = []
    for update in updates:
        if isinstance(update, up.MessageAdded):
            shown.append(update.message.get("id", ""))
            everything.add(shown[-1])
        elif isinstance(update, up.HistoryReplaced) and update.rewound_to is not None:
            shown = rewound(shown, earlier, update.rewound_to, str)
    return everything.difference(shown)
