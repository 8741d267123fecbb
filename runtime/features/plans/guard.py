"""The hook that holds an agent to plan mode, and tells it so."""

from collections.abc import Sequence

from bandstand.runtime.approvals.programs import ALSO_READ_ONLY
from bandstand.runtime.approvals.shell_rules import coverage, only_reads
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.features.mcp.tools import McpTool
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment

PLAN_MODE = (
    "Plan mode is on. Every agent can read and search, git history included, and none can change anything: "
    "edits, and commands that do more than read, are refused. So tests and builds cannot be run."
)
_LEADS_PART = (
    "Study what you need, and then give the plan as your final reply, whole and in Markdown, with no preamble: "
    "what will change and where, in what order, and what is uncertain. The user may edit it, send it back or accept "
    "it; if they send it back, give the whole plan again. If one command can show that the work is done, end the "
    "plan with a line such as: Check: `make test`"
)
_ENDED = "Plan mode has ended, so changes are possible again."
_WHAT_READS = (
    " Plain readers work: ls, cat, grep, rg, find, sed -n, and git with status, diff, log, show, blame, grep, "
    "shortlog, or branch and tag to list them."
)
# These need no approval, yet what they write outlasts the conversation.
_LASTING_WRITES = ("manage_memory", "write_note")


class PlanGuard(Hook):
    """Refuses each call that could change something. It acts before the gate, so no policy or rule can allow one."""

    sees_side_calls = False

    def __init__(self, agent: Agent, lead: Agent, equipment: Equipment) -> None:
        self._agent, self._lead, self._equipment = agent, lead, equipment

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        """Tell of a change in a message, because a change to the system prompt would empty the cache."""
        planning = self._lead.facts.planning
        if planning == _was_told_of_plan_mode(event.messages):
            return None
        text = briefing(self._agent) if planning else _ENDED
        summary = "plan mode: nothing can be changed" if planning else "plan mode has ended"
        message = user_message(f"[Bandstand] {text}", "runtime", Display(summary=summary))
        return [fx.AddMessages([message], persistent=True)]

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> Effects:
        if not self._lead.facts.planning or await self._only_looks(event):
            return None
        text = "Refused: plan mode is on, and this call could change something. Nothing ran. Put it in the plan."
        if event.intent.risk is Risk.COMMAND:
            text += _WHAT_READS
        refusal = ToolResult(text, is_error=True, display=Display(status="denied", summary="refused in plan mode"))
        return [fx.SupplyToolResult(refusal)]

    async def _only_looks(self, event: ev.ToolCallSend) -> bool:
        intent = event.intent
        if intent.risk is Risk.COMMAND:
            return await THREADS.run(self._command_only_reads, intent)
        tool = self._equipment.working_tools().get(event.name)
        # The tool's own risk counts too: a merge that would conflict writes nothing here, but does in the copy.
        is_writer = (tool and tool.risk is Risk.WRITE) or event.name in _LASTING_WRITES
        if is_writer or intent.writes or intent.changes_anything:
            return False
        if event.name == "steer_subagent":
            return event.arguments.get("action") != "discard"
        return tool.definition.read_only if isinstance(tool, McpTool) else True

    def _command_only_reads(self, intent: Intent) -> bool:
        if only_reads(intent.command):  # Whether it may read what it names is for the gate to say.
            return True
        bench = self._agent.bench
        return coverage(intent.command, intent.folder or bench.folder, bench.boundary, ALSO_READ_ONLY).covered


def briefing(agent: Agent) -> str:
    return PLAN_MODE if agent.parent else f"{PLAN_MODE} {_LEADS_PART}"


def _was_told_of_plan_mode(messages: Sequence[ChatMessage]) -> bool:
    """Whether the latest word on it says that it is on. An undo or a compaction can take such a message away."""
    for message in reversed(messages):
        if message.get("source") == "runtime":
            if PLAN_MODE in message["content"]:
                return True
            if message["content"] == f"[Bandstand] {_ENDED}":
                return False
    return False
