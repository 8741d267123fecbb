"""The policy, and the rules that stand."""

from typing import get_args

from bandstand.app.chat_app import ChatApp
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.guidance import POLICIES
from bandstand.app.screens.picker import Picker
from bandstand.runtime.api.commands.approvals import ListReadOnlyPrograms, ListRules, RevokeRule, SetPolicy
from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.base.text import revealed
from bandstand.widgets.choices import Choice

_SCOPES = {"conversation": "this conversation", "project": "this project", "settings": "config.json"}


async def approvals(app: ChatApp, _: str) -> None:
    programs = await app.request(ListReadOnlyPrograms())
    text = f"These only read, and need no rule: {', '.join(programs)}."
    while True:
        rules = await app.request(ListRules())
        current = app.view.status.policy
        choices = [Choice(name, name, words, "in force" if name == current else "") for name, words in POLICIES.items()]
        choices += [Choice(str(at), "rule", revealed(rule.text), _SCOPES[rule.scope]) for at, rule in enumerate(rules)]
        picker = Picker("Approvals", choices, text=text, start=current, verb="use the policy, or revoke the rule")
        if not (picked := await app.dialog(picker)):
            return
        if picked.value in POLICIES:
            break
        rule = rules[int(picked.value)]
        if await app.dialog(Confirm("Revoke this rule?", revealed(rule.text), "revoke")):
            await app.request(RevokeRule(rule))
    policy: PolicyName = next(name for name in get_args(PolicyName) if name == picked.value)
    warning = "Every agent may then run any command and change any file, with no sandbox, until you change it or quit."
    if policy != "high-risk" or await app.dialog(Confirm("Stop asking altogether?", warning, "use high-risk")):
        await app.request(SetPolicy(policy))
