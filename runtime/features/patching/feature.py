"""The tool `apply_patch`, and which models are offered it."""

import re
from dataclasses import dataclass
from functools import partial

from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.features.patching.applying import patched
from bandstand.runtime.features.patching.format import parse_patch
from bandstand.runtime.hooks.results import Risk
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.tools.changing import Draft, changing
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import Action, Tool, tool

# The name decides, since `openai/` also stands before any model on a compatible server, and others serve these too.
_OPENAI_MODEL = re.compile(r"(^|[/.:])((chat)?gpt-|codex|o\d(-|$))", re.IGNORECASE)


@dataclass(eq=False)
class Patching(Feature):
    """Lets OpenAI's models change files in the way that they know best."""

    group = ToolGroup("Files", ("apply_patch",))

    equipment: Equipment

    def offered(self, agent: Agent, tools: list[Tool]) -> list[Tool]:
        if _OPENAI_MODEL.search(self.equipment.llm(agent).model):
            return tools
        return [each for each in tools if each.name != "apply_patch"]

    @tool(Risk.WRITE)
    def apply_patch(self, context: ToolContext, patch: str) -> Action:
        """Add, update, move or delete files, all or none.

        Args:
            patch: From `*** Begin Patch` to `*** End Patch`, with `*** Add File:`, `*** Update File:` (@@ hunks) or
                `*** Delete File:` sections.
        """
        sections = parse_patch(patch)

        def plan(draft: Draft) -> None:
            for section in sections:
                if section.kind == "Add File":
                    draft.write(section.path, section.content)
                elif section.kind == "Delete File":
                    draft.delete(section.path)
                elif section.hunks:
                    draft.edit(section.path, partial(patched, hunks=section.hunks, name=section.path))
                if section.move_to:
                    draft.move(section.path, section.move_to)

        return changing(context, plan)
