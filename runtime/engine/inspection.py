"""What fills an agent's window."""

import json

from bandstand.runtime.api.commands.choices import ContextReport
from bandstand.runtime.api.updates import LEAD, ContextUsed
from bandstand.runtime.base.display import display_of
from bandstand.runtime.base.home import short_path
from bandstand.runtime.config.instructions import Instructions, find_instructions
from bandstand.runtime.engine.reporting import COMPACT_AT
from bandstand.runtime.engine.runs import Runs
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.feature import Services
from bandstand.runtime.llm.messages import message_tokens, text_tokens
from bandstand.runtime.team.agent import Agent

_ROLES = {"user": "Messages to the agent", "assistant": "Its replies and calls", "tool": "Tool results"}


class Inspection:
    """Estimates the next prompt without sending it."""

    def __init__(self, services: Services, runs: Runs) -> None:
        self._choices, self._equipment, self._lead = services.choices, services.equipment, services.team.lead
        self._presence, self._tasks, self._runs = services.presence, services.tasks, runs

    def report(self, agent: Agent) -> ContextReport:
        parts = {title: text_tokens(text) for title, text in self._runs.prompt(agent).parts.items()}
        tools = self._equipment.offered(agent)
        parts[f"Tools ({len(tools)})"] = text_tokens(json.dumps([tool.schema for tool in tools]))
        for message in agent.history.messages:
            title = "Summary" if display_of(message).compacted else _ROLES.get(message["role"], "Instructions")
            parts[title] = parts.get(title, 0) + message_tokens(message)
        files = [(short_path(file.path), _fate(file)) for file in find_instructions(agent.bench.folder)]
        library, visible = self._choices.library, self._choices.skills
        for name in library.skills:
            files.append((f"skill {name}", "listed" if name in visible else "skipped: not in the agent's skills"))
        files += [(f"skill {name}", f"skipped: {why}") for name, why in library.skipped_skills.items()]
        scaled = {title: round(size * agent.history.token_ratio) for title, size in parts.items() if size}
        return ContextReport(self._equipment.llm(agent).info.window, scaled, files, COMPACT_AT)

    def warm_up(self) -> None:
        """Load the backend while the user is still typing, and show how full the window is."""
        if self._presence.has_screen:
            self._tasks.start(self._warm_up())

    async def _warm_up(self) -> None:
        lead = self._lead
        try:
            llm = self._choices.llm()
            await llm.prepare()
            if not lead.live:
                lead.bench.publish(ContextUsed(LEAD, self.report(lead).tokens, llm.info.window))
        except BandstandError:
            pass  # The first message will meet the same error, and show it.


def _fate(file: Instructions) -> str:
    if file.skipped:
        return f"skipped: {file.skipped}"
    return "cut at 32 KB" if file.cut else "loaded"
