"""Lists the skills in the prompt, and loads one for the model's call or the user's `/name`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from bandstand.runtime.api.commands.library import OWN_PREFIX
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import count, head_and_tail, one_line
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.skills import MAX_DESCRIPTION, Skill
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.core.loop import Run
from bandstand.runtime.exceptions import StaleQueryError, ToolError
from bandstand.runtime.features.feature import Attachment, Feature
from bandstand.runtime.features.skills.templates import Insert, Part, fill
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import Abort
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.files import read_text
from bandstand.runtime.tools.protocol import ToolCalls
from bandstand.runtime.tools.tool import Tool, tool
from bandstand.runtime.workspace.boundary import looks_secret

# The list of skills is sent with every request, so its descriptions shrink to fit.
MAX_LISTING_CHARACTERS = 16_000
_SHORTEST_DESCRIPTION = 40


@dataclass(eq=False)
class Skills(Feature):
    """Offers the agent its skills. Until one is loaded, only its name and description are in the prompt."""

    group = ToolGroup("Context", ("load_skill",))

    choices: Choices
    team: Team
    equipment: Equipment

    def __post_init__(self) -> None:
        # The parts of what the user has invoked, by its text in their message, until its commands have run.
        self._waiting: dict[str, list[Part]] = {}

    def tools(self) -> Iterable[Tool]:
        return [self.load_skill] if any(skill.for_model for skill in self.choices.skills.values()) else []

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        if "load_skill" not in tool_names or not (skills := self._for_model(agent)):
            return {}
        listed = _listing(skills.values())
        return {"Skills": f"Skills. When a task matches one, call load_skill before you start:\n{listed}"}

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        return [_Inserting(agent, self._waiting)]

    async def expand(self, command: str, argument: str) -> Attachment | None:
        skills = self.choices.skills
        skill = skills.get(command) or skills.get(command.removeprefix(OWN_PREFIX))
        if not skill or not skill.for_user:
            return None
        parts = await THREADS.run(fill, skill, argument)
        text = redact("".join(map(str, parts)))
        if any(isinstance(part, Insert) for part in parts):
            self._waiting[text] = parts
        return Attachment(text)

    @tool(Risk.READ, parallel=lambda arguments: bool(arguments.get("file")))
    async def load_skill(self, context: ToolContext, name: str, file: str = "") -> ToolResult:
        """Load a skill's instructions, or one of its files."""
        skills = self._for_model(self.team.agents[context.bench.agent])
        # A skill that only the user may invoke can still refer the model to its files.
        if not (skill := (self.choices.skills if file else skills).get(name)) or skill.is_command:
            raise ToolError(f'There is no skill "{name}". Yours: {one_line(", ".join(skills), 4000)}.')
        if file:
            return await THREADS.run(_own_file, skill, file)
        text = await _with_outputs(await THREADS.run(fill, skill, ""), context)
        return ToolResult(text, display=Display(summary=count(skill.body.count("\n") + 1, "line")))

    def _for_model(self, agent: Agent) -> dict[str, Skill]:
        return {name: skill for name, skill in self.equipment.skills(agent).items() if skill.for_model}


@dataclass(eq=False)
class _Inserting(Hook):
    """Runs the commands in what the user invoked, just before the model would read it.

    They run as the agent's own calls, so its tools, the gate, the sandbox, undo and an interrupt all apply.
    """

    sees_side_calls = False

    agent: Agent
    waiting: dict[str, list[Part]]

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> Effects:
        run, history = event.run, self.agent.history
        if not self.waiting or not isinstance(run, Run) or not isinstance(run.protocol, ToolCalls):
            return None
        for message in reversed(history.messages):
            if message["role"] == "assistant":
                break
            text = next((each for each in self.waiting if each in message["content"]), None)
            if text and message.get("source") == "user":
                filled = await _with_outputs(self.waiting.pop(text), run.protocol.context(run, f"insert_{new_id()}"))
                changed = message.copy()
                changed["content"] = message["content"].replace(text, filled, 1)
                history.replace(changed if each is message else each for each in history.messages)
                return [Abort(StaleQueryError())]  # The query starts again, from the history as it now stands.
        return None


async def _with_outputs(parts: list[Part], context: ToolContext) -> str:
    texts = []
    for part in parts:
        if isinstance(part, Insert):
            result = await context.call("execute_command", {"command": part.command})
            output = redact(head_and_tail(result.text, context.limit))
            texts.append(f"[`{part.command}` did not succeed: {output}]" if result.is_error else output)
        else:
            texts.append(redact(part))
    return "".join(texts)


def _own_file(skill: Skill, file: str) -> ToolResult:
    path = (skill.folder / file).resolve()
    if not path.is_relative_to(skill.folder) or looks_secret(file) or looks_secret(path.relative_to(skill.folder)):
        raise ToolError(f"{file} is not one of the skill's own files. Use read_file, which can ask the user.")
    return ToolResult(read_text(path)[0], display=Display(summary=file))


def _listing(skills: Collection[Skill]) -> str:
    room = MAX_LISTING_CHARACTERS - sum(len(skill.name) + 5 for skill in skills)
    share = MAX_DESCRIPTION
    while share > _SHORTEST_DESCRIPTION and sum(min(len(skill.description), share) for skill in skills) > room:
        share = share * 9 // 10
    return "\n".join(f"- {skill.name}: {one_line(skill.description, share)}" for skill in skills)
