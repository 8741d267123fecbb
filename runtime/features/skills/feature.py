"""Lists the skills in the prompt, and loads one for the model's call or the user's `/name`."""

from collections.abc import Iterable
from dataclasses import dataclass

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import count
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.features.feature import Attachment, Feature
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.tools.files import read_text
from bandstand.runtime.tools.tool import Tool, tool
from bandstand.runtime.workspace.boundary import looks_secret


@dataclass(eq=False)
class Skills(Feature):
    """Offers the agent its skills. Until one is loaded, only its name and description are in the prompt."""

    group = ToolGroup("Context", ("load_skill",))

    choices: Choices

    def tools(self) -> Iterable[Tool]:
        return [self.load_skill] if self.choices.skills else []

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        if "load_skill" not in tool_names:
            return {}
        listed = "\n".join(f"- {skill.name}: {skill.description}" for skill in self.choices.skills.values())
        return {"Skills": f"Skills. When a task matches one, call load_skill before you start:\n{listed}"}

    async def expand(self, command: str, argument: str) -> Attachment | None:
        skill = self.choices.skills.get(command)
        return Attachment(await THREADS.run(skill.text)) if skill else None

    @tool(Risk.READ)
    def load_skill(self, name: str, file: str = "") -> ToolResult:
        """Load a skill's instructions, or one of its files."""
        if not (skill := self.choices.skills.get(name)):
            raise ToolError(f'There is no skill "{name}". Yours: {", ".join(self.choices.skills)}.')
        if not file:
            return ToolResult(skill.text(), display=Display(summary=count(skill.body.count("\n") + 1, "line")))
        path = (skill.folder / file).resolve()
        if not path.is_relative_to(skill.folder.resolve()) or looks_secret(file) or looks_secret(path.name):
            raise ToolError(f"{file} is not one of the skill's own files. Use read_file, which can ask the user.")
        return ToolResult(read_text(path)[0], display=Display(summary=file))
