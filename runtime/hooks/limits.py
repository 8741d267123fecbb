"""Limits on the length of a run."""

from bandstand.runtime.base.text import count
from bandstand.runtime.exceptions import IterationLimitExhaustedError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import Abort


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
