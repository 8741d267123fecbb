"""The policy, and the rules that stand."""

from functools import partial
from typing import TYPE_CHECKING, get_args

from bandstand.app.screens.dialogs import Confirm, Picker
from bandstand.app.screens.guidance import POLICIES
from bandstand.runtime.approvals.programs import READ_ONLY
from bandstand.runtime.approvals.rules import Rule, Scope
from bandstand.runtime.base.text import revealed
from bandstand.runtime.options import PolicyName
from bandstand.runtime.session.session import Session
from bandstand.widgets.choices import Choice

if TYPE_CHECKING:
    from bandstand.app.application import ChatApp

_SCOPES = {"conversation": "this conversation", "project": "this project", "settings": "config.json"}


def _rules(session: Session) -> list[tuple[Scope, Rule]]:
    session.policy.rules.reload()
    return [(scope, rule) for scope, rules in session.policy.rules.by_scope.items() for rule in rules]


def _revoke(scope: Scope, rule: Rule, session: Session) -> None:
    if scope == "settings":
        kept = [each for each in session.library.settings.auto_approved_commands if each != rule.value]
        session.save_settings(autoApprovedCommands=kept)
    session.policy.rules.change(scope, revoke=rule)


async def approvals(app: "ChatApp", _: str) -> None:
    while True:
        rules, current = await app.inside(_rules), app.view.status["policy"]
        choices = [Choice(name, name, words, "in force" * (name == current)) for name, words in POLICIES.items()]
        choices += [
            Choice(str(at), "rule", revealed(str(rule)), _SCOPES[scope]) for at, (scope, rule) in enumerate(rules)
        ]
        text = f"These only read, and need no rule: {', '.join(READ_ONLY)}."
        picker = Picker("Approvals", choices, text=text, start=current, verb="use the policy, or revoke the rule")
        if not (picked := await app.dialog(picker)):
            return
        if picked.value in POLICIES:
            break
        scope, rule = rules[int(picked.value)]
        if await app.dialog(Confirm("Revoke this rule?", revealed(str(rule)), "revoke")):
            await app.inside(partial(_revoke, scope, rule))
    policy: PolicyName = next(name for name in get_args(PolicyName) if name == picked.value)
    warning = "Every agent may then run any command and change any file, with no sandbox, until you change it or quit."
    if policy != "high-risk" or await app.dialog(Confirm("Stop asking altogether?", warning, "use high-risk")):
        await app.ask(lambda conversation: conversation.set_policy(policy))
