"""What fills an agent's window."""

import json
from contextlib import suppress
from dataclasses import replace

from bandstand.runtime.api.commands.choices import ContextReport
from bandstand.runtime.api.updates import LEAD, ContextUsed, Notice
from bandstand.runtime.base.display import display_of
from bandstand.runtime.base.home import short_path
from bandstand.runtime.engine.reporting import COMPACT_AT
from bandstand.runtime.engine.runs import Runs
from bandstand.runtime.engine.survey import fate, headline, label, survey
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
        self._project_file = services.project_file

    def report(self, agent: Agent) -> ContextReport:
        parts = {name: text_tokens(text) for name, text in self._runs.prompt(agent).parts.items()}
        tools = self._equipment.offered(agent)
        parts[f"Tools ({len(tools)})"] = text_tokens(json.dumps([tool.schema for tool in tools]))
        for message in agent.history.messages:
            name = "Summary" if display_of(message).compacted else _ROLES.get(message["role"], "Instructions")
            parts[name] = parts.get(name, 0) + message_tokens(message)
        library, visible = self._choices.library, self._equipment.skills(agent)
        files = []
        for source in survey(library, agent.bench.boundary.in_project(agent.bench.folder)):
            if source.kind == "skill" and not source.skipped and source.name not in visible:
                source = replace(source, skipped="it is not in the agent's skills")
            # A source without a name, such as an `AGENTS.md`, goes by its path.
            name = label(source) if source.name else short_path(source.path)
            files.append((name, fate(source, library.workspace)))
        scaled = {name: round(size * agent.history.token_ratio) for name, size in parts.items() if size}
        return ContextReport(self._equipment.llm(agent).info.window, scaled, files, COMPACT_AT)

    def warm_up(self) -> None:
        """Load the backend while the user is still typing, and show how full the window is."""
        if self._presence.has_screen:
            self._tasks.start(self._warm_up())

    async def _warm_up(self) -> None:
        lead = self._lead
        with suppress(BandstandError):  # If it cannot be recorded, the line is only shown again.
            self._announce_other_tools()
        try:
            llm = self._choices.llm()
            await llm.prepare()
            if not lead.live:
                lead.bench.publish(ContextUsed(LEAD, self.report(lead).tokens, llm.info.window))
        except BandstandError:
            pass  # The first message will meet the same error, and show it.

    def _announce_other_tools(self) -> None:
        """Say what was found of other tools' files, the first time that there are any in this project."""
        if self._project_file.read().get("otherToolsAnnounced"):
            return
        if line := headline(
            survey(self._choices.library, self._lead.bench.boundary.in_project(self._lead.bench.folder))
        ):
            self._lead.bench.publish(Notice(LEAD, line, passing=True))
            self._project_file.update(otherToolsAnnounced=True)
