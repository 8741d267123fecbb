"""What a front end may ask about plans. A plan that waits for the user is an `Asked` update of the kind "plan"."""

import re

from bandstand.runtime.api.command import Command
from bandstand.runtime.api.options import PolicyName

# The line that the model is asked to end a plan with. Models put it in a list, or in bold.
_CHECK_LINE = re.compile(r"^[-*#> ]*Check[*:]+ *`([^`\n]+)`\.? *$", re.MULTILINE | re.IGNORECASE)


def check_named_in(plan: str) -> str:
    """The command that a plan proposes as the proof of its work, if it names one."""
    found: list[str] = _CHECK_LINE.findall(plan)
    return found[-1].strip() if found else ""


class SetPlanMode(Command[None]):
    """Start or end plan mode, in which no agent can change anything. Starting it pauses a goal."""

    on: bool = True


class EditPlan(Command[None]):
    """Put the user's own version in place of the plan that waits."""

    plan: str


class AcceptPlan(Command[None]):
    """End plan mode, and have the lead carry out the plan that waits. A plain yes to its request does the same."""

    # The request that showed the plan, so that what is accepted is what was read.
    request_id: str
    # None keeps the policy in force.
    policy: PolicyName | None = None
    as_goal: bool = False
    # For a goal, as in `SetGoal`.
    check: str | None = None


class ReadPlan(Command[str]):
    """Tell the plan that was last accepted."""


class ForgetPlan(Command[None]):
    """Stop keeping the accepted plan through compactions."""
