"""Limits on the length and depth of runs."""

from bandstand.runtime.base.text import count
from bandstand.runtime.exceptions import IterationLimitExhaustedError, RecursionLimitError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import Abort, AddMessages, DisableRecursion
from bandstand.runtime.llm.messages import user_message


def warning_for(text: str | None, **thresholds: float | None) -> list[AddMessages]:
    """The effects that show a limit's warning for one query. The text and a threshold must come together."""
    given = {name: value for name, value in thresholds.items() if value is not None}
    if given and not text:
        raise ValueError(f"{next(iter(given))} needs a warning_text, which is what the model is told.")
    if text and not given:
        raise ValueError(f"warning_text needs {' or '.join(thresholds)}, which says when the model is told.")
    for name, value in given.items():
        if not value > 0:
            raise ValueError(f"{name} must be above 0.")
    # Every query reuses the message and its id, so that a trace records it once.
    return [AddMessages([user_message(text, "runtime")])] if text else []


class IterationLimit(Hook):
    """Ends each run that it covers after `max_iterations` model calls.

    The last `warn_remaining` of those calls also carry `warning_text`.
    """

    sees_side_calls = False

    def __init__(
        self, max_iterations: int, *, warning_text: str | None = None, warn_remaining: int | None = None
    ) -> None:
        if max_iterations < 1:
            raise ValueError("max_iterations must be 1 or more.")
        self.max_iterations = max_iterations
        self.warn_remaining = warn_remaining
        self._warning = warning_for(warning_text, warn_remaining=warn_remaining)

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        if (left := self.max_iterations - event.iteration) > 0:
            return self._warning if left <= (self.warn_remaining or 0) else None
        return [Abort(IterationLimitExhaustedError(f"Reached the limit of {count(self.max_iterations, 'iteration')}."))]


class RecursionLimit(Hook):
    """Limits how deeply runs nest. The root is at depth 1.

    A run at `max_depth` has no `invoke`, and one that starts deeper by other means fails.
    """

    sees_side_calls = False

    def __init__(self, *, max_depth: int) -> None:
        if max_depth < 1:
            raise ValueError("max_depth must be 1 or more.")
        self.max_depth = max_depth

    async def on_invoke_enter(self, event: ev.InvokeEnter) -> Effects:
        if event.depth > self.max_depth:
            return [Abort(RecursionLimitError(f"A run at depth {event.depth} is past the limit of {self.max_depth}."))]
        return [DisableRecursion()] if event.depth == self.max_depth else None
