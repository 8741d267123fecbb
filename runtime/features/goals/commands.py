"""What a front end may ask about the goal. The goal itself is among the lead's facts."""

from bandstand.runtime.api.command import Command
from bandstand.runtime.api.goal import DEFAULT_CYCLES


def goal_text_for(check: str) -> str:
    """The text of a goal for which the user gave only the check."""
    return f"Make this command succeed: {check}"


class SetGoal(Command[None]):
    """Have the lead work, turn after turn, until a check passes. This replaces any earlier goal."""

    text: str
    # None takes the project's check. With none, the lead may propose one.
    check: str | None = None
    max_cycles: int = DEFAULT_CYCLES
    # Whether to send the text to the lead. Otherwise work begins with the next message.
    start: bool = True
    # Whether work may be merged while the project's check fails with and without it. Otherwise the user is asked.
    partial_merges: bool = False


class ChangeGoal(Command[None]):
    """Give the goal another check or another limit, or allow it partial merges. None leaves one as it is."""

    check: str | None = None
    max_cycles: int | None = None
    partial_merges: bool | None = None


class PauseGoal(Command[None]):
    """Stop working on the goal, interrupting the lead. `Interrupt` pauses it too."""


class ResumeGoal(Command[None]):
    """Go on with a goal that is paused or has stopped short. One that is out of cycles gets as many again."""


class ClearGoal(Command[None]):
    """Drop the goal, interrupting the lead if it is working on it."""
