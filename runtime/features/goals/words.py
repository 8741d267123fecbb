"""What the lead is told of its goal, and what the user is told when work on it ends."""

from collections.abc import Sequence

from bandstand.runtime.api.goal import GoalRecord, is_finished
from bandstand.runtime.api.state import is_unmerged
from bandstand.runtime.base.text import count, money, one_line
from bandstand.runtime.features.goals.progress import belongs_to_check, changed_since, is_test
from bandstand.runtime.team.agent import Agent

FILES_NAMED = 8
_GOING_ON_UNATTENDED = "With --continue, give --until again, or nothing is checked."
CHECK_GUARDS_MERGES = (
    "The project's check also guards merges. If it fails already, a subagent's partial fix will wait for your say. "
    "/goal --partial-merges gives that now."
)


def terms(goal: GoalRecord, *, can_propose: bool) -> str:
    """How the goal ends."""
    blocked = "If you cannot go on without the user, call report_blocked."
    if goal["check"]:
        return (
            f"Whenever you end your turn, Bandstand runs the user's check in your workspace: `{goal['check']}`. The "
            "goal is met only when that exits 0; otherwise you get its output and another turn. Mend the cause of a "
            f"failure: the user is shown every change to tests and to the check's own files. {blocked}"
        )
    proposal = (
        "If one command can show that it is met, first find that command and call propose_check. With no check, "
        if can_propose
        else "It has no check, so "
    )
    return f"{proposal}your final answer ends the goal: give it only when all is done and verified. {blocked}"


def ending(goal: GoalRecord, lead: Agent, reason: str, *, attended: bool) -> str:
    """How the goal stands: what passed, what it cost and what changed."""
    unpriced = any(agent.total.unpriced for agent in lead.subtree())
    cost = "an unknown cost" if unpriced else money(goal["cost"])
    lines = [f"Goal {goal['state']} after {count(goal['cycles'], 'cycle')} and {cost}. {reason}".strip()]
    if goal["last_result"]:
        lines.append(f"`{one_line(goal['check'])}` {goal['last_result']}")
    elif goal["check"]:
        lines.append(f"`{one_line(goal['check'])}` has not run yet.")
    lines += _changes(goal, lead)
    if is_unmerged(lead.facts.copy):
        lines.append("The changes are in the conversation's private copy until you merge them.")
    if names := unmerged_names(lead):
        lines.append(f"Not merged, so not checked: the work of {_some(names)}.")
    lines += _merges_that_failed(goal, lead, attended=attended)
    if not is_finished(goal):
        lines.append("/goal resume goes on, and /goal clear drops it." if attended else _GOING_ON_UNATTENDED)
    return "\n".join(lines)


def unmerged_names(lead: Agent) -> list[str]:
    return [agent.name for agent in lead.subtree() if agent.parent and is_unmerged(agent.facts.copy)]


def _merges_that_failed(goal: GoalRecord, lead: Agent, *, attended: bool) -> list[str]:
    """What became of the work with which the project's check failed, as it did without."""
    landed, held = [], []
    for agent in lead.subtree():
        if agent.parent and (copy := agent.facts.copy) and copy["checked"] and copy["checked"]["failed_before"]:
            if is_unmerged(copy):
                held.append(agent.name)
            elif any(merge["at"] >= goal["since"] for merge in copy["merges"]):
                landed.append(agent.name)
    lines = [f"Merged while the project's check still failed: the work of {_some(landed)}."] if landed else []
    if held and not is_finished(goal) and not goal.get("partial_merges"):
        remedy = "/goal --partial-merges" if attended else "--partial-merges"
        lines.append(
            f"The project's check held back the work of {_some(held)}, though it fails without it too. "
            f"{remedy} lets such work land."
        )
    return lines


def _changes(goal: GoalRecord, lead: Agent) -> list[str]:
    changed = changed_since(lead, goal["since"])
    if not changed:
        return ["No change to a file was recorded."]

    def named(paths: Sequence[str]) -> str:
        return _some([path if changed[path] else f"{path} (deleted)" for path in paths])

    lines = [f"Changed {count(len(changed), 'file')}: {named(list(changed))}."]
    if tests := [path for path in changed if is_test(path)]:
        lines.append(f"Look at the tests that changed: {named(tests)}.")
    if own := [path for path in changed if belongs_to_check(path, goal["check"])]:
        lines.append(f"Look at the check's own files, which changed: {named(own)}.")
    return lines


def changed_what_judges(goal: GoalRecord, lead: Agent) -> bool:
    return any(is_test(path) or belongs_to_check(path, goal["check"]) for path in changed_since(lead, goal["since"]))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - FILES_NAMED} more" if len(names) > FILES_NAMED else ""
    return ", ".join(one_line(name) for name in names[:FILES_NAMED]) + more
