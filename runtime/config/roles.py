"""A role: what a subagent can be asked to be. A persona, an agent's file and another tool's agent are each one."""

from collections.abc import Iterable

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.text import one_line, suggestion
from bandstand.runtime.config.agent_file import AgentFile, ModelChoice
from bandstand.runtime.config.limits import Limit, Restriction
from bandstand.runtime.config.personas import Persona
from bandstand.runtime.config.tool_names import EDITING
from bandstand.runtime.config.toolbox import Toolbox

# The list of roles is sent with every request.
MAX_LISTING_CHARACTERS = 1000
_LONGEST_DESCRIPTION, _SHORTEST_DESCRIPTION = 240, 30
_HOW_TO_SEARCH = '\nGive "?" and a word, as in "?test", to read about those that match. That starts nothing.'


@frozen
class Role:
    """A prompt, with a choice of model and limits. Its fields only narrow what the subagent's parent has."""

    name: str
    description: str
    persona: Persona
    # The only tools that it has, of any kind; None for all.
    tools: tuple[str, ...] | None = None
    denied: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()
    # The calls that the user is asked about, whatever the policy.
    asks: tuple[Limit, ...] = ()
    # It runs only the commands that surely change nothing.
    only_reads: bool = False
    # As the file names it, which may be a family such as `sonnet`.
    model: str = ""
    effort: str = ""
    max_iterations: int | None = None
    max_cost: float | None = None
    # "worktree" if it always works in a private copy.
    isolation: str = ""
    # It comes from the user's own folders, so it may name another provider.
    is_own: bool = False
    agent: AgentFile | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of_persona(cls, persona: Persona) -> "Role":
        return cls(persona.name, persona.description, persona)

    @classmethod
    def of_agent(cls, name: str, agent: AgentFile, persona: Persona) -> "Role":
        config = agent.config
        return cls(
            name,
            agent.description or persona.description,
            persona,
            model=config.llm.route or "",
            effort=config.llm.reasoning or "",
            max_iterations=config.max_iterations,
            max_cost=config.max_cost_usd,
            is_own=True,
            agent=agent,
        )

    @property
    def llm(self) -> ModelChoice:
        return self.agent.config.llm if self.agent else ModelChoice()

    @property
    def restriction(self) -> Restriction:
        return Restriction(f"the role {self.name}", self.limits, self.asks, self.only_reads)

    def narrow(self, names: Iterable[str], toolbox: Toolbox) -> list[str]:
        """Those of a parent's tools that it keeps."""
        if self.agent:
            kept = toolbox.lead_tools(names, self.agent, self.persona)
        else:
            kept = toolbox.child_tools(names, self.tools, self.persona)
        denied = toolbox.matcher([*self.denied, *self.persona.denied])
        return [name for name in kept if not denied(name)]

    def unknown_tools(self, toolbox: Toolbox) -> list[str]:
        """A warning for each name that matches no tool. An MCP server's tools are known only once it has started."""
        known = (*toolbox.built_in, *EDITING)
        lists = {
            "grants": (*(self.tools or ()), *(self.persona.tools or ())),
            "denies": (*self.denied, *self.persona.denied),
        }
        return [
            f'"{name}" is no tool here, and {verb} nothing.{suggestion(name, toolbox.built_in)}'
            for verb, names in lists.items()
            for name in dict.fromkeys(names)
            if not (name.startswith("mcp_") or name in known or any(map(toolbox.matcher([name]), known)))
        ]


def list_roles(roles: Iterable[Role], limit: int = MAX_LISTING_CHARACTERS) -> str:
    """The roles for a model to choose from. Descriptions shrink to fit; of very many, only names are given."""
    roles = list(roles)
    room = limit - sum(len(role.name) + 3 for role in roles)
    share = _LONGEST_DESCRIPTION
    while share > _SHORTEST_DESCRIPTION and sum(min(len(role.description), share) for role in roles) > room:
        share -= 10
    lines = [f"{role.name}: {one_line(role.description, share)}".rstrip(": ") for role in roles]
    if len(listing := "\n".join(lines)) <= limit:
        return listing
    names = ", ".join(role.name for role in roles)
    if len(names) > (room := limit - len(_HOW_TO_SEARCH)):
        names = names[: room - 3].rpartition(", ")[0] + ", …"
    return names + _HOW_TO_SEARCH
