"""A conversation as a document."""

import re

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import money
from bandstand.runtime.view import AgentView, ConversationView, Entry

_SPEAKERS = {"user": "You", "parent": "Its parent"}


def as_markdown(view: ConversationView) -> str:
    title = view.lead.facts.get("title") or "Conversation"
    facts = f"{view.status.get('model')} · cost {money(view.total.known_cost)} · {view.total.tokens:,} tokens"
    sections = [f"# {title}", facts, *_entries(view.lead)]
    for child in view.subagents():
        sections += [f"## Subagent {child.name} ({child.state}, {money(child.total.known_cost)})", *_entries(child)]
    return redact("\n\n".join(sections) + "\n")


def _entries(agent: AgentView) -> list[str]:
    return [_entry(entry) for entry in agent.entries]


def _entry(entry: Entry) -> str:
    if entry.kind in _SPEAKERS:
        return f"### {_SPEAKERS[entry.kind]}\n\n{entry.display.get('text', entry.text)}\n\n### Agent"
    if entry.kind == "reply":
        return entry.text.strip()
    if entry.kind != "tool":
        return "\n".join(f"> {line}".rstrip() for line in entry.text.strip().split("\n"))
    diff = entry.display.get("diff")
    outcome = ", ".join(filter(None, [entry.status, entry.decision]))
    result = _fenced(diff or entry.text, "diff" if diff else "")
    return f"**{entry.name}** ({outcome})\n\n{_fenced(entry.arguments, 'json')}\n\n{result}"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
