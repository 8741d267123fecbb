"""The one gate that every tool call passes."""

import hashlib
import json
from collections.abc import Callable
from typing import Literal

from bandstand.runtime.api.commands.approvals import Scope
from bandstand.runtime.api.commands.turns import Answer
from bandstand.runtime.api.updates import Asked, Notice, Update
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


class Gate(Hook):
    """Holds one agent's tool call until the policy or the user allows it, and otherwise supplies a refusal."""

    guards_work = True
    sees_side_calls = False

    def __init__(self, agent: str, policy: Policy, requests: Requests, publish: Callable[[Update], None]) -> None:
        self._agent, self._policy, self._requests, self._publish = agent, policy, requests, publish

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> Effects:
        async def judge() -> Ask | None:
            while True:  # Judging reads the disk, and the policy or the rules may change meanwhile.
                before = self._policy.name, dict(self._policy.rules.by_scope)
                ask = await THREADS.run(self._policy.judge, event.name, event.intent)
                if before == (self._policy.name, self._policy.rules.by_scope):
                    return ask

        async def now_allowed() -> bool:
            return await judge() is None

        if not (ask := await judge()):
            return None
        answer = await self._requests.put_to_user(
            self._request(event, ask), lambda given: _decision(given, ask), now_allowed
        )
        if not answer.yes:
            return [SupplyToolResult(ToolResult.refusal(self._refusal(answer, ask)))]
        # Approving one page approves its host for the rest of the conversation.
        default_scope: Scope | None = "conversation" if any(rule.kind == "host" for rule in ask.rules) else None
        if scope := answer.always or default_scope:
            try:
                self._policy.rules.change(scope, add=ask.rules)
            except BandstandError as error:
                self._publish(Notice(self._agent, f"The rule was not saved. {error}", "warning"))
            await self._requests.release_allowed()
        return None

    def _request(self, event: ev.ToolCallSend, ask: Ask) -> Asked:
        intent = event.intent
        plain = not (intent.command or intent.diff or intent.reads or intent.url)
        arguments = json.dumps(dict(event.arguments), indent=2, ensure_ascii=False, default=repr) if plain else ""
        body = intent.command or intent.diff or intent.url or (arguments if event.arguments else "")
        action = intent.action or f"use {event.name}"
        return Asked(
            agent=self._agent,
            id=new_id(),
            kind="approval",
            title=f"wants to {action}",
            subject=short_path(intent.folder) if intent.command and intent.folder else intent.subject,
            body=body,
            body_kind=_body_kind(intent),
            why=ask.why,
            rules=[str(rule) for rule in ask.rules],
            key=hashlib.sha256(ascii((event.name, intent, body)).encode()).hexdigest()[:16],
            call_id=event.call_id,
        )

    def _refusal(self, answer: Answer, ask: Ask) -> str:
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
