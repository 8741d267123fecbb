"""What fills an agent's window."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bandstand.runtime.agents.instructions import find_instructions
from bandstand.runtime.base.home import short_path
from bandstand.runtime.llm.messages import message_tokens, text_tokens
from bandstand.runtime.subagents.agent import Agent

if TYPE_CHECKING:
    from bandstand.runtime.session.session import Session

_ROLES = {"user": "Messages to the agent", "assistant": "Its replies and calls", "tool": "Tool results"}


@dataclass(frozen=True)
class ContextReport:
    window: int | None
    # Estimated tokens, by what they are.
    parts: dict[str, int]
    # Each instruction file and skill, and whether it was loaded, cut or skipped.
    files: list[tuple[str, str]]

    @property
    def tokens(self) -> int:
        return sum(self.parts.values())


def context_report(session: "Session", agent: Agent) -> ContextReport:
    parts = {title: text_tokens(text) for title, text in session.runs.prompt(agent).parts.items()}
    tools = session.runs.offered(agent)
    parts[f"Tools ({len(tools)})"] = text_tokens(json.dumps([tool.schema for tool in tools]))
    for message in agent.history.messages:
        title = "Summary" if "compacted" in message.get("display", {}) else _ROLES.get(message["role"], "Instructions")
        parts[title] = parts.get(title, 0) + message_tokens(message)
    files = [
        (
            short_path(file.path),
            f"skipped: {file.skipped}" if file.skipped else "cut at 32 KB" if file.cut else "loaded",
        )
        for file in find_instructions(agent.bench.folder)
    ]
    visible = session.runs.skills()
    for name in session.library.skills:
        files.append((f"skill {name}", "listed" if name in visible else "skipped: not in the agent's skills"))
    for path, problem in session.library.problems.items():
        if path.name.lower() == "skill.md":
            files.append((f"skill {path.parent.name}", f"skipped: {problem}"))
    window = session.choices.llm(agent.spec.model if agent.spec else "").info.window
    ratio = agent.history.token_ratio
    return ContextReport(window, {title: round(size * ratio) for title, size in parts.items() if size}, files)
