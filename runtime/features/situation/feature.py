"""Tells an agent where it works: the folder, the day, the repository, and what may run unasked.

The system prompt holds these facts as they stood when the agent began, and keeps them so, because a change there would
empty the provider's cache. Whatever changes afterwards arrives in a message.
"""

import asyncio
import os
import platform
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from bandstand.runtime.api.state import Status
from bandstand.runtime.base.display import SITUATION_HEADING, Display, display_of
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.records import Record
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.config.prompt import today
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.features.situation.repository import describe_repository, paths_in
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.llm.messages import ChatMessage, user_message
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.workspace.workspace import Workspace

# How long a turn waits for git. A later answer reaches the agent in a message.
SECONDS_FOR_GIT = 1.5

_APPROVALS = {
    "read-only": "reading in the project is free, and all else needs approval",
    "low-risk": "reading in the project is free; edits and most commands need approval",
    "confined": "edits in the project and sandboxed commands need no approval",
    "unconfined": "edits in the project need no approval, but most commands do",
    "high-risk": "nothing needs approval, so take care with whatever is hard to undo",
}
_SANDBOX = (
    "commands write only in the project and a private /tmp, and have no network, secrets or home folder. "
    "For more, such as an install, use outside_sandbox"
)


class Beginning(Record):
    """The facts in an agent's system prompt, by topic."""

    prompt_facts: Mapping[str, str] = MappingProxyType({})


class Situation(Feature):
    """Works out what each agent should know of its surroundings, and what of that it has not been told."""

    def __init__(self, equipment: Equipment, tasks: Tasks, status: Callable[[], Status]) -> None:
        self._equipment, self._tasks, self._status = equipment, tasks, status
        # For each workspace, the question to git that is under way, and the latest answer.
        self._asking: dict[Path, asyncio.Task[None]] = {}
        self._answers: dict[Path, dict[str, str]] = {}
        # The workspaces in which git has once been too slow. No turn waits for it there again.
        self._slow: set[Path] = set()

    async def before_run(self, agent: Agent) -> None:
        tools = self._equipment.tool_names(agent)
        if _works_on_files(tools):
            await self._ask_git(agent.workspace.root)
        if not agent.state_of(Beginning).prompt_facts:
            agent.update_state(Beginning(prompt_facts=self._facts(agent, tools, agent.workspace)))

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        facts = agent.state_of(Beginning).prompt_facts or self._facts(agent, tool_names, agent.workspace)
        return {"Situation": f"{SITUATION_HEADING}\n{_text(facts)}"}

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        tools, folder = self._equipment.tool_names(agent), _folder(agent)
        # In the middle of a run the folder changes only by the agent's own `cd`, whose result tells it so.
        # Until its private copy is made, an agent reads its parent's files, but later changes there are not its own.
        return [_Changes(agent, lambda: self._facts(agent, tools, agent.writes_in) | {"Folder": folder})]

    async def _ask_git(self, root: Path) -> None:
        async def ask() -> None:
            try:
                self._answers[root] = await THREADS.run(describe_repository, root)
            finally:
                del self._asking[root]

        if root not in self._asking:  # Agents that start together await one answer.
            self._asking[root] = self._tasks.start(ask())
        if root not in self._slow:
            answered, _ = await asyncio.wait([self._asking[root]], timeout=SECONDS_FOR_GIT)
            if not answered:
                self._slow.add(root)

    def _facts(self, agent: Agent, tools: Sequence[str], files: Workspace) -> dict[str, str]:
        """`files` is the workspace whose repository is described."""
        facts = {"Folder": _folder(agent), "System": _system(), "Date": today()}
        if not _works_on_files(tools):
            return facts
        status, sandboxed = self._status(), bool(agent.writes_in.sandbox_in_force())
        facts["Approvals"] = _approvals(status.policy or "low-risk", sandboxed=sandboxed)
        if "execute_command" in tools:
            facts["Sandbox"] = _SANDBOX if sandboxed else "none"
            facts["Python"] = _python(files.boundary.project)
        check = status.get("check")
        facts["Check"] = f"`{check}` must pass before a subagent's work is merged" if check else ""
        return facts | self._answers.get(files.root, {})


@dataclass(eq=False)
class _Changes(Hook):
    """Adds a message when a fact differs from what the agent was last told.

    That is read from the history itself, so a change is told again if a compaction or an undo removes its message.
    """

    sees_side_calls = False

    agent: Agent
    facts: Callable[[], dict[str, str]]

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        known = self._known(event.messages)
        changed = {topic: text for topic, text in self.facts().items() if text != known.get(topic, "")}
        only_status = changed.keys() & {"Git branch", "Recent commits", "Git status"} == {"Git status"}
        if only_status and self._agents_account_for(known.get("Git status", ""), changed["Git status"]):
            del changed["Git status"]
        if not changed:
            return None
        text = _text({topic: text or "none" for topic, text in changed.items()})
        display = Display(summary=f"told the agent of changes: {', '.join(changed).lower()}", told=changed)
        message = user_message(f"[Bandstand] These have changed:\n{text}", "runtime", display)
        return [fx.AddMessages([message], persistent=True)]

    def _known(self, messages: Sequence[ChatMessage]) -> dict[str, str]:
        known = dict(self.agent.state_of(Beginning).prompt_facts)
        for message in messages:
            if message.get("source") == "runtime":
                known |= display_of(message).told
        return known

    def _agents_account_for(self, before: str, after: str) -> bool:
        """Whether two statuses differ only in files that agents changed. Saying so after each edit would be noise."""
        differing = {path for path, _ in paths_in(before).items() ^ paths_in(after).items()}
        edited = {path for change in self.agent.writes_in.changes.recorded for path in change.files}
        return all(path in edited or any(each.startswith(path) for each in edited) for path in differing)


def _works_on_files(tools: Sequence[str]) -> bool:
    return "read_file" in tools or "execute_command" in tools


def _folder(agent: Agent) -> str:
    return str(agent.workspace.sandbox.inside(agent.bench.folder))


def _system() -> str:
    name = "macOS" if platform.system() == "Darwin" else platform.system()
    return f"{name} on {platform.machine()}"


def _python(project: Path) -> str:
    """Unless it is told, a model runs `python` or `pytest`, and gets the machine's, without the project's packages."""
    for name in (".venv", "venv"):
        if os.path.lexists(project / name / "pyvenv.cfg"):
            first = os.path.dirname(shutil.which("python") or "")
            is_active = os.path.realpath(first) == os.path.realpath(project / name / "bin")
            return "" if is_active else f"run {name}/bin/python; {name} is not activated"
    return ""


def _approvals(policy: str, *, sandboxed: bool) -> str:
    if policy in ("read-only", "high-risk"):
        meaning = _APPROVALS[policy]
    elif sandboxed:  # Under low-risk too, in a private copy.
        meaning = _APPROVALS["confined"]
    else:
        meaning = _APPROVALS["unconfined" if policy == "workspace" else policy]
    return f"{policy} ({meaning})"


def _text(facts: Mapping[str, str]) -> str:
    """A line for each fact. One that is a list begins on the line below its topic."""
    return "\n".join(f"{topic}: {text}".replace(": \n", ":\n", 1) for topic, text in facts.items() if text)
