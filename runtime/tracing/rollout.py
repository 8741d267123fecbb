"""Records the tokens that a model saw and wrote, as its server reports them, for training."""

from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.exceptions import RolloutError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook


@frozen
class RolloutTurn:
    """The tokens of one model call, as the server reported them."""

    prompt_token_ids: list[int]
    completion_token_ids: list[int]
    # One for each completion token.
    logprobs: list[float]
    finish_reason: str


@frozen
class FlatRollout:
    """A run's turns as one sequence, in three lists of the same length.

    The mask is 1 where the model wrote the token; elsewhere the logprob is 0.
    """

    token_ids: list[int]
    loss_mask: list[int]
    logprobs: list[float]


@dataclass
class Rollout:
    """One run's model calls."""

    invoke_id: str
    parent_invoke_id: str | None
    depth: int
    model: str
    turns: list[RolloutTurn] = field(default_factory=list)
    # None while the run goes on.
    outcome: ev.Completed[Any] | ev.Aborted | ev.Failed | None = None

    @property
    def flat(self) -> FlatRollout | None:
        """All turns as one sequence, if each prompt began with everything before it; else None."""
        flat = FlatRollout(token_ids=[], loss_mask=[], logprobs=[])
        for turn in self.turns:
            known = len(flat.token_ids)
            if turn.prompt_token_ids[:known] != flat.token_ids:
                return None
            given = turn.prompt_token_ids[known:]
            flat.token_ids.extend(given + turn.completion_token_ids)
            flat.loss_mask.extend([0] * len(given) + [1] * len(turn.completion_token_ids))
            flat.logprobs.extend([0.0] * len(given) + turn.logprobs)
        return flat


class _WithOptions(Protocol):
    """The part of a run that the recorder changes, and that `RunHandle` does not offer."""

    options: dict[str, Any]


class RolloutRecorder(Hook):
    """Keeps a `Rollout` for each run in `rollouts`, in the order of their starting. It never tokenises anything."""

    sees_side_calls = False

    def __init__(self) -> None:
        self._by_run: dict[str, Rollout] = {}

    @property
    def rollouts(self) -> list[Rollout]:
        return list(self._by_run.values())

    async def on_invoke_enter(self, event: ev.InvokeEnter) -> None:
        llm = event.config.llm
        run = cast(_WithOptions, event.run)
        self._by_run[event.invoke_id] = Rollout(event.invoke_id, event.parent_invoke_id, event.depth, llm.model)
        body = {**llm.request_defaults, **run.options}.get("extra_body") or {}
        run.options = {**run.options, "logprobs": True, "extra_body": {**body, "return_token_ids": True}}

    async def on_llm_query_complete(self, event: ev.LLMQueryComplete) -> None:
        tokens = event.response.tokens
        prompt = tokens.get("prompt_token_ids", [])
        written = tokens.get("completion_token_ids", [])
        logprobs = tokens.get("logprobs", [])
        if not prompt or not written:
            raise RolloutError(
                f"{event.model} reported no token ids for its {'reply' if not written else 'prompt'}: "
                "RolloutRecorder needs a server that honours return_token_ids, such as vLLM."
            )
        if len(logprobs) != len(written) or None in logprobs:
            raise RolloutError(
                f"{event.model} reported {len(logprobs)} log-probabilities for {len(written)} tokens: "
                'set "stream" to false in the model\'s options, or use a server that reports one for each.'
            )
        self._by_run[event.invoke_id].turns.append(RolloutTurn(prompt, written, logprobs, event.response.finish_reason))

    async def on_invoke_exit(self, event: ev.InvokeExit) -> None:
        if rollout := self._by_run.get(event.invoke_id):
            rollout.outcome = event.outcome
