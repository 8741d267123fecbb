"""The one gate that every tool call passes."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from bandstand.runtime.api.commands.approvals import Scope
from bandstand.runtime.api.commands.turns import Answer
from bandstand.runtime.api.updates import Asked, Notice
from bandstand.runtime.approvals.policy import Ask, Policy
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import SupplyToolResult
from bandstand.runtime.hooks.results import Intent, ToolResult
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.workspace.workspace import Workspace


class Gate(Hook):
    """Holds one agent's tool call until the policy or the user allows it, and otherwise supplies a refusal."""

    guards_work = True
    sees_side_calls = False

    def __init__(
        self,
        agent: str,
        workspace: Callable[[], Workspace],
        policy: Policy,
        requests: Requests,
        cautions: Sequence[Callable[[str, Intent], str]] = (),
    ) -> None:
        """The workspace is asked for at each call, since the agent moves when its private copy is made.

        Each of `cautions` may give a reason to ask about a call that the policy would let by.
        """
        self._cautions = cautions
        self._agent = agent
        self._workspace = workspace
        self._policy = policy
        self._requests = requests

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> Effects:
        refusal = await self.refusal(event.name, event.intent, event.arguments, event.call_id)
        return [SupplyToolResult(ToolResult.refusal(refusal))] if refusal else None

    async def refusal(self, tool: str, intent: Intent, arguments: Mapping[str, Any], call_id: str) -> str:
        """Wait for the verdict. It is empty if the call may run, and otherwise what the model is told."""
        workspace = self._workspace()
        # A caution about a command may list every file of a folder.
        caution = await THREADS.run(self._caution, tool, intent) if intent.command else self._caution(tool, intent)

        # A call that names no file, command or address is judged without the disk, so it needs no thread. Threads
        # finish in any order, which would shuffle the subagents that one reply starts.
        names_something = intent.reads or intent.writes or intent.command or intent.url

        async def judge() -> Ask | None:
            while True:  # Judging reads the disk, and the policy or the rules may change meanwhile.
                before = self._policy.name, dict(self._policy.rules.by_scope)
                policy = self._policy.within(workspace)
                ask = await THREADS.run(policy.judge, tool, intent) if names_something else policy.judge(tool, intent)
                if before == (self._policy.name, self._policy.rules.by_scope):
                    # No rule lifts a caution, so the card offers none.
                    return Ask("; ".join(filter(None, [ask.why if ask else "", caution]))) if caution else ask

        async def now_allowed() -> bool:
            return await judge() is None

        if not (ask := await judge()):
            return ""
        request = self._request(tool, intent, arguments, call_id, ask)
        answer = await self._requests.put_to_user(request, lambda given: _decision(given, ask), now_allowed)
        if not answer.yes:
            return self._words_of_refusal(answer, ask)
        # Approving one page approves its host for the rest of the conversation.
        default_scope: Scope | None = "conversation" if any(rule.kind == "host" for rule in ask.rules) else None
        if scope := answer.always or default_scope:
            try:
                self._policy.rules.change(scope, add=ask.rules)
            except BandstandError as error:
                self._requests.publish(Notice(self._agent, f"The rule was not saved. {error}", "warning"))
            await self._requests.release_allowed()
        return ""

    def _caution(self, tool: str, intent: Intent) -> str:
        return next(filter(None, (each(tool, intent) for each in self._cautions)), "")

    def _request(self, tool: str, intent: Intent, given: Mapping[str, Any], call_id: str, ask: Ask) -> Asked:
        plain = not (intent.command or intent.diff or intent.reads or intent.url)
        arguments = json.dumps(dict(given), indent=2, ensure_ascii=False, default=repr) if plain else ""
        body = intent.command or intent.diff or intent.url or (arguments if given else "")
        action = intent.action or f"use {tool}"
        boundary, subject = self._workspace().boundary, intent.subject
        if intent.command and intent.folder:
            subject = short_path(boundary.in_project(intent.folder))
            if boundary.original and boundary.contains(intent.folder):
                subject += " (a private copy)"
        return Asked(
            agent=self._agent,
            id=new_id(),
            kind="approval",
            title=f"wants to {action}",
            subject=subject,
            body=body,
            body_kind=_body_kind(intent),
            why=ask.why,
            rules=[str(rule) for rule in ask.rules],
            key=hashlib.sha256(ascii((tool, intent, body)).encode()).hexdigest()[:16],
            call_id=call_id,
        )

    def _words_of_refusal(self, answer: Answer, ask: Ask) -> str:
        if answer.automatic:
            why = f" ({ask.why})" if ask.why else ""
            return (
                f"Declined: this call needs approval under the {self._policy.name} policy"
                f"{why}, and nobody is here to give it. Nothing ran. "
                "Do what you can without it, and report that it was declined."
            )
        if answer.text:
            return f"The user denied this call, and nothing ran. Their reason: {answer.text}"
        return "The user denied this call, and nothing ran. Do not try to reach the same end another way; ask them."


def _body_kind(intent: Intent) -> Literal["text", "command", "diff"]:
    if intent.command:
        return "command"
    return "diff" if intent.diff else "text"


def _decision(answer: Answer, ask: Ask) -> str:
    if not answer.yes:
        return f"denied by you: {answer.text}" if answer.text else "denied by you"
    if answer.automatic:
        return "allowed by a new rule or policy"
    if answer.always and ask.rules:
        return f"always allowed in this {answer.always}: {'; '.join(map(str, ask.rules))}"
    return "approved by you"
