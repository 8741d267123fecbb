"""A goal as it is stored among the lead's facts, and as a front end sees it."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

DEFAULT_CYCLES = 20

# "met" means that the check passed, and "unchecked" that a goal with no check ended on the lead's word.
GoalState = Literal[
    "working", "met", "unchecked", "paused", "blocked", "stalled", "out of cycles", "at the cap", "failed"
]


class GoalRecord(TypedDict):
    """What the lead is to achieve, and how far it has come. The keys are a stored format."""

    text: str
    # The command whose success ends the goal; empty for none.
    check: str
    state: GoalState
    # How work on it last ended: why, what passed, what it cost and what changed. Empty while work goes on.
    report: str
    # How many cycles have ended, the number at which it stops, and how many more a resume then allows.
    cycles: int
    max_cycles: int
    allowance: int
    # How the latest check went, in one line that begins with "passed" or "failed"; empty before the first.
    last_result: str
    # When it was set, and when work on it last ended, as `time.time` gives them.
    since: float
    ended_at: float
    # What it had cost when work last began or ended, and what the whole conversation had cost by then.
    cost: float
    conversation_cost: float
    # Whether work may be merged while the project's check fails with and without it. Absent until the user decides.
    partial_merges: NotRequired[bool]


def is_working(goal: GoalRecord | None) -> bool:
    return bool(goal and goal["state"] == "working")


def is_finished(goal: GoalRecord) -> bool:
    return goal["state"] in ("met", "unchecked")


def needs_user(goal: GoalRecord | None) -> bool:
    """Whether it stopped short of its end, and not because the user paused it."""
    return bool(goal and not is_finished(goal) and goal["state"] not in ("working", "paused"))


def cost_of(goal: GoalRecord, conversation_cost: float) -> float:
    """What has been spent on it. What the conversation spends while the goal rests does not count."""
    running = conversation_cost - goal["conversation_cost"] if is_working(goal) else 0.0
    return goal["cost"] + max(0.0, running)
