"""What agents are told about whose files they work on, and when their work is sent back."""

from collections.abc import Collection, Sequence

from bandstand.runtime.api.state import CheckResult
from bandstand.runtime.features.copies.plans import listed
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.workspace.sandbox import why_no_sandbox

WRITING_TOOLS = frozenset({"write_file", "edit_file", "apply_patch", "execute_command"})

_TO_PARENTS = (
    'Whenever subagents write at the same time, give each isolation="worktree": a private copy, which reaches your '
    "files only by merge_subagent. Read it first, with diff_subagent."
)
_SHARED = (
    "Other agents share your files, and may be changing them now. Keep to what your task needs, leave their changes "
    "alone, and do not stash, reset or switch branch."
)
_OWN = (
    "You work in a private copy of the project, with its uncommitted changes. Nothing reaches the user's files until "
    "{merger} merges it, so test your work here. What is merged is the files as you leave them: there is no need to "
    "commit, and leave no scratch files. What a command puts where git ignores it is not merged."
)
_WITH_OVERLAYS = (
    "Ignored folders, such as .venv and node_modules, are there. You can empty them but not remove them, and what you "
    "write in them is not merged."
)
_READ_ONLY = "Ignored folders, such as .venv and node_modules, are there but read-only: build elsewhere, as in /tmp."
_NOT_MOUNTED = (
    "Your commands run in a folder with another path, so use relative paths. Ignored folders, such as .venv, may be "
    "missing. An environment outside the project imports the user's files, not yours: mind that when you test."
)


def advice_for(agent: Agent, tools: Collection[str], *, has_overlays: bool) -> str:
    if WRITING_TOOLS.isdisjoint(tools):
        return ""
    parts = []
    if agent.copy:
        parts.append(_OWN.format(merger="your parent" if agent.parent else "the user"))
    elif agent.parent:
        parts.append(_SHARED)
    if agent.copy_owner and "execute_command" in tools:
        parts.append(_NOT_MOUNTED if why_no_sandbox() else _WITH_OVERLAYS if has_overlays else _READ_ONLY)
    if "merge_subagent" in tools and not agent.facts.writes_code:
        parts.append(_TO_PARENTS)
    return " ".join(parts)


def on_conflict(reasons: Sequence[str], unmergeable: Sequence[str]) -> str:
    exception = ""
    if unmergeable:
        exception = (
            f", except in {listed(unmergeable)}. Git cannot combine those files, so your copy lacks the project's "
            "changes to them, and they are merged only if the user agrees to lose those. Say so in your report"
        )
    lines = "".join(f"- {reason}\n" for reason in reasons[:30])
    return (
        "Your changes conflict with others that have been made in the project since. "
        f"Your copy now has those too{exception}.\n{lines}"
        "Where lines collide, a file has yours after <<<<<<<, the old ones after |||||||, and the project's after "
        "=======. Keep what both sides meant, remove every marker and any name ending in ~your-copy or ~the-project, "
        "test, and report."
    )


def on_failed_check(checked: CheckResult, before: str, dropped: Sequence[str], ignored: Sequence[str]) -> str:
    """`before` is a sentence on how the check goes without the changes."""
    sentences = [f"Your changes were not merged, because the check `{checked['command']}` fails with them.", before]
    if dropped:
        sentences.append(f"The merge left out all or some of your changes to {listed(dropped)}.")
    if ignored:
        sentences.append(
            f"Git ignores these, so they are not merged and the check may lack them: {listed(ignored)}. "
            "If they are part of your work, change .gitignore or use git add -f."
        )
    sentences.append("Your copy now has the project's latest files too. Mend the cause, and report.")
    return f"{' '.join(sentences)}\n\n{checked['output']}"


def what_differs(*, has_overlays: bool) -> str:
    """For the user, where this machine gives a copy less than it could have."""
    if why := why_no_sandbox():
        return (
            f"Private copies have paths of their own, since {why}. Their commands ask as usual, and ignored folders "
            "are there only if the disk can clone them or .worktreeinclude lists them. An environment outside the "
            "project still imports your own files, so tests and the check may pass without having tried the changes."
        )
    if not has_overlays:
        return "Ignored folders are read-only in private copies. Writing there needs bubblewrap 0.11 and overlays."
    return ""
