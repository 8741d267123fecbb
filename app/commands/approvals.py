"""The policy, and the rules that stand."""

from typing import get_args

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import pairs
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.guidance import POLICIES
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.runtime.api.commands.approvals import (
    ImportRules,
    ListOfferedRules,
    ListReadOnlyPrograms,
    ListRules,
    RevokeRule,
    SetPolicy,
)
from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.base.text import count, revealed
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
        if offered := await app.request(ListOfferedRules()):
            choices.append(
                Choice("import", "import…", f"{count(len(offered), 'rule')} from Claude Code", "not in force")
            )
        picker = Picker("Approvals", choices, text=text, start=current, verb="use the policy, or revoke the rule")
        if not (picked := await app.dialog(picker)):
            return
        if picked.value in POLICIES:
            break
        if picked.value == "import":
            await _import_rules(app)
            continue
        rule = rules[int(picked.value)]
        if await app.dialog(Confirm("Revoke this rule?", revealed(rule.text), "revoke")):
            await app.request(RevokeRule(rule))
    policy: PolicyName = next(name for name in get_args(PolicyName) if name == picked.value)
    warning = "Every agent may then run any command and change any file, with no sandbox, until you change it or quit."
    if policy != "high-risk" or await app.dialog(Confirm("Stop asking altogether?", warning, "use high-risk")):
        await app.request(SetPolicy(policy))


async def _import_rules(app: ChatApp) -> None:
    """Anyone may have written a project's settings, so each rule is shown in full before it is taken."""
    while offered := await app.request(ListOfferedRules()):
        choices = [Choice(str(at), revealed(each.rule.text), note=each.file) for at, each in enumerate(offered)]
        text = "An imported rule lets every agent in this project do that without asking."
        if not (picked := await app.dialog(Picker("Import rules", choices, text=text, verb="import", other="all"))):
            return
        chosen = offered if picked.other else [offered[int(picked.value)]]
        rows = pairs([(each.file, revealed(each.rule.text)) for each in chosen])
        if await app.dialog(Pager(f"Import {count(len(chosen), 'rule')}?", rows, text=text, actions={"y": "import"})):
            await app.request(ImportRules([each.rule for each in chosen]))
