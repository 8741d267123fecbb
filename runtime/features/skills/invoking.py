"""Carries out what a skill or a command asks for when the user invokes it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import head_and_tail
from bandstand.runtime.config.instructions import mentioned_names
from bandstand.runtime.config.skills import Skill
from bandstand.runtime.config.sources import stays_inside
from bandstand.runtime.core.loop import Run
from bandstand.runtime.exceptions import StaleQueryError
from bandstand.runtime.features.skills.templates import Insert, Part
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import Abort
from bandstand.runtime.llm.messages import ChatMessage, new_id
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.protocol import ToolCalls

MAX_ATTACHED_FILES = 30


class Invoked(NamedTuple):
    """One use of a skill, with its arguments filled in."""

    skill: Skill
    parts: list[Part]
    argument: str


@dataclass(eq=False)
class Invoking(Hook):
    """Runs the commands, reads the files and starts the subagent of what the user invoked, before the model reads it.

    All these are the agent's own calls, so its tools, the gate, the sandbox, undo and an interrupt all apply.
    """

    sees_side_calls = False

    agent: Agent
    waiting: dict[str, Invoked]
    # The skills whose limits hold for the agent, to which this adds.
    in_force: list[Skill]
    role_of: Callable[[Skill], str]

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> Effects:
        run, history = event.run, self.agent.history
        if not self.waiting or not isinstance(run, Run) or not isinstance(run.protocol, ToolCalls):
            return None
        for message in unanswered(self.agent):
            for text in [each for each in self.waiting if each in message["content"]]:
                filled = await self._carry_out(self.waiting.pop(text), run.protocol.context(run, f"insert_{new_id()}"))
                if filled != text:
                    changed = message.copy()
                    changed["content"] = message["content"].replace(text, filled, 1)
                    history.replace(changed if each is message else each for each in history.messages)
                    return [Abort(StaleQueryError())]  # The query starts again, from the history as it now stands.
        return None

    async def _carry_out(self, invoked: Invoked, context: ToolContext) -> str:
        skill = invoked.skill
        self.in_force.append(skill)  # This comes first, so that an interrupt and a retry cannot lose its limits.
        text = "\n\n".join([await with_outputs(invoked.parts, context), *await _attached(invoked, context)])
        role = self.role_of(skill)
        if not (role or skill.forks):
            return text
        task = f"{f'/{skill.name} {invoked.argument}'.strip()}\n\n{text}"
        result = await context.call("spawn_subagent", {"task": task, "name": skill.name, "persona": role})
        if result.is_error:
            # Doing it here instead would lose whatever limits the role has.
            return f"[/{skill.name} is for a subagent, which did not start: {result.text} Tell the user so.]"
        return f"[/{skill.name} was given to a subagent: {result.text}. Wait for it, and report what it found.]"


def unanswered(agent: Agent) -> list[ChatMessage]:
    """The user's messages since the model last spoke, the latest first."""
    found = []
    for message in reversed(agent.history.messages):
        if message["role"] == "assistant":
            break
        if message.get("source") == "user":
            found.append(message)
    return found


async def with_outputs(parts: list[Part], context: ToolContext) -> str:
    texts = []
    for part in parts:
        if isinstance(part, Insert):
            result = await context.call("execute_command", {"command": part.command})
            output = redact(head_and_tail(result.text, context.limit))
            texts.append(f"[`{part.command}` did not succeed: {output}]" if result.is_error else output)
        else:
            texts.append(redact(part))
    return "".join(texts)


async def _attached(invoked: Invoked, context: ToolContext) -> list[str]:
    """The files that its own text names with `@path`. A command's output names none, and the typed ones are there."""
    bench, texts = context.bench, list[str]()
    written = " ".join(part for part in invoked.parts if isinstance(part, str))
    typed = mentioned_names(invoked.argument)
    names = [name for name in mentioned_names(written) if name not in typed and os.path.isfile(bench.locate(name))]
    for name in names[:MAX_ATTACHED_FILES]:
        if not invoked.skill.is_own and not stays_inside(bench.locate(name), bench.workspace.root):
            texts.append(f"[@{name} was not attached: it is a secret, or outside the repository.]")
            continue
        result = await context.call("read_file", {"path": name})
        text = redact(head_and_tail(result.text, context.limit))
        texts.append(
            f"[@{name} was not attached: {text}]" if result.is_error else f'<file path="{name}">\n{text}\n</file>'
        )
    return texts
