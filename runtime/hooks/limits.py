"""Limits on the length and depth of runs."""

from bandstand.runtime.base.text import count
from bandstand.runtime.exceptions import IterationLimitExhaustedError, RecursionLimitError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import Abort, DisableRecursion


class IterationLimit(Hook):
    """Ends each run that it covers after `max_iterations` model calls."""

    sees_side_calls = False

    def __init__(self, max_iterations: int) -> None:
        if max_iterations < 1:
            raise ValueError("max_iterations must be 1 or more.")
        self.max_iterations = max_iterations

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        if event.iteration < self.max_iterations:
            return None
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
