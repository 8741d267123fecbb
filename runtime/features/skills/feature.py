"""Lists the skills in the prompt, and loads one for the model's call or the user's `/name`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat

from bandstand.runtime.api.state import OWN_PREFIX
from bandstand.runtime.api.updates import Notice
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.limits import Restriction, limits_of
from bandstand.runtime.config.roles import Role
from bandstand.runtime.config.skills import MAX_DESCRIPTION, Skill
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.core.loop import Run
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.features.feature import Attachment, Feature
from bandstand.runtime.features.roles.holding import Holding
from bandstand.runtime.features.skills.invoking import Invoked, Invoking, unanswered, with_outputs
from bandstand.runtime.features.skills.templates import fill
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.models import role_model
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.files import read_text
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
    notices: Notices

    def __post_init__(self) -> None:
        # What the user has invoked, by its text in their message, until an agent takes it up.
        self._waiting: dict[str, Invoked] = {}
        # By the agent's id: the skills whose limits hold for it, and the model that one has chosen for its turn.
        self._in_force: dict[str, list[Skill]] = {}
        self._models: dict[str, str] = {}

    def tools(self) -> Iterable[Tool]:
        return [self.load_skill] if any(skill.for_model for skill in self.choices.skills.values()) else []

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        if "load_skill" not in tool_names or not (skills := self._for_model(agent)):
            return {}
        listed = _listing(skills.values())
        return {"Skills": f"Skills. When a task matches one, call load_skill before you start:\n{listed}"}

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        invoking = Invoking(agent, self._waiting, self._in_force.setdefault(agent.id, []), self._role_of)
        return [invoking, Holding(agent, self.equipment.toolbox, lambda: self._restrictions(agent))]

    async def before_run(self, agent: Agent) -> None:
        """A skill's limits hold until the user next starts a turn. A subagent keeps those that it began under."""
        if agent.parent:
            self._in_force.setdefault(agent.id, list(self._in_force.get(agent.parent.id, ())))
        elif unanswered(agent):
            # A turn that is tried again still has the message that invoked the skill.
            said = "".join(message["content"] for message in unanswered(agent))
            self._in_force[agent.id] = [each for each in self._in_force.get(agent.id, ()) if each.opening in said]
        self._models.pop(agent.id, None)
        for message in unanswered(agent):
            for text, (skill, _, _) in self._waiting.items():
                if text in message["content"] and skill.model and not self._role_of(skill):
                    await self._choose_model(agent, skill)

    async def _choose_model(self, agent: Agent, skill: Skill) -> None:
        """It follows the rules of a role's model, so a project's command stays with the agent's provider."""
        role = Role(skill.name, "", self.equipment.persona(agent), model=skill.model, is_own=skill.is_own)
        llm = self.equipment.llm(agent)
        model, why_not = await role_model(llm, role, self.choices)
        if why_not:
            why_not = why_not.replace("a role", f"a {skill.kind}")
            self.notices.warn_once(f"/{skill.name} runs on {model}, not {skill.model}: {why_not}.")
        elif model != llm.model:
            self._models[agent.id] = model
            self.notices.publish(Notice(agent.id, f"/{skill.name} runs on {model}, for this turn."))

    def adjust(self, agent: Agent, run: Run) -> None:
        if model := self._models.pop(agent.id, None):
            run.config = replace(run.config, llm=self.choices.llm(model))

    def _role_of(self, skill: Skill) -> str:
        """The role that it names, if there is one here."""
        return next((name for name in self.choices.library.roles if name.casefold() == skill.role.casefold()), "")

    def _restrictions(self, agent: Agent) -> Iterator[Restriction]:
        project = self.choices.library.workspace
        for skill in self._in_force.get(agent.id, ()):
            denials = [limit for entry in skill.denied for limit in limits_of(entry, project)]
            if skill.only_reads and not self._role_of(skill):
                denials += limits_of("Edit", project)
            yield Restriction(f"the {skill.kind} {skill.name}", tuple(denials), is_list_of_exceptions=True)

    async def expand(self, command: str, argument: str) -> Attachment | None:
        skills = self.choices.skills
        skill = skills.get(command) or skills.get(command.removeprefix(OWN_PREFIX))
        if not skill or not skill.for_user:
            return None
        parts = await THREADS.run(fill, skill, argument)
        text = redact("".join(map(str, parts)))
        self._waiting[text] = Invoked(skill, parts, argument)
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
        text = await with_outputs(await THREADS.run(fill, skill, ""), context)
        self._in_force.setdefault(context.bench.agent, []).append(skill)
        return ToolResult(text, display=Display(summary=count(skill.body.count("\n") + 1, "line")))

    def _for_model(self, agent: Agent) -> dict[str, Skill]:
        return {name: skill for name, skill in self.equipment.skills(agent).items() if skill.for_model}


def _own_file(skill: Skill, file: str) -> ToolResult:
    path = (skill.folder / file).resolve()
    if not path.is_relative_to(skill.folder) or looks_secret(file) or looks_secret(path.relative_to(skill.folder)):
        raise ToolError(f"{file} is not one of the skill's own files. Use read_file, which can ask the user.")
    return ToolResult(read_text(path)[0], display=Display(summary=file))


def _listing(skills: Collection[Skill]) -> str:
    room = MAX_LISTING_CHARACTERS - sum(len(skill.name) + 5 for skill in skills)
    share = MAX_DESCRIPTION
    lengths = [len(skill.description) for skill in skills]
    while share > _SHORTEST_DESCRIPTION and sum(map(min, lengths, repeat(share))) > room:
        share = share * 9 // 10
    return "\n".join(f"- {skill.name}: {one_line(skill.description, share)}" for skill in skills)
