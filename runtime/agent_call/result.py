"""What an `AgentCall` returns, and the hook that gathers it."""

from dataclasses import dataclass, field
from typing import Any

from bandstand.runtime.base.secrets import redact
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Completed
from bandstand.runtime.llm.responses import LLMResponse

# The display status of a call that the caller is to carry out.
HANDED_BACK = "handed back"


@dataclass
class AgentResult:
    """The outcome of an `AgentCall`: the answer, the tool calls, why it stopped and what it cost."""

    text: str = ""
    # Each has `id`, `name` and `input`; one that was answered here also has `result` and `is_error`.
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    stop_reason: str = ""
    model: str = ""
    usage: dict[str, int] = field(default_factory=lambda: {"input_tokens": 0, "output_tokens": 0})
    shared_notes: list[dict[str, Any]] = field(default_factory=list)
    session_id: str = ""
    # None when the model has no known price.
    cost_usd: float | None = 0.0
    # Why the note that `write_shared` asked for was not written.
    note_error: str = ""

    def ok(self) -> bool:
        """The model finished, or asked for one of the caller's tools, and there is something to show for it."""
        return self.stop_reason in ("end_turn", "tool_use") and bool(self.text.strip() or self.tool_calls)


class Recorder(Hook):
    """Fills a result with a run's calls and spend."""

    def __init__(self, result: AgentResult) -> None:
        self._result = result
        self._calls: dict[str, dict[str, Any]] = {}
        # The model has read content from outside.
        self.untrusted = False

    async def on_llm_query_retry(self, event: ev.LLMQueryRetry) -> None:
        self._count(event.partial)

    async def on_llm_query_exit(self, event: ev.LLMQueryExit) -> None:
        self._count(event.billed)
        if isinstance(event.outcome, Completed):
            # Placeholders keep the calls in the model's order, whichever of them finishes first.
            self._calls = {call["id"]: {} for call in event.outcome.result.tool_calls}

    async def on_tool_call_exit(self, event: ev.ToolCallExit) -> None:
        if not isinstance(event.outcome, Completed):
            return
        result = event.outcome.result
        record: dict[str, Any] = {"id": event.call_id, "name": event.name, "input": dict(event.arguments)}
        self.untrusted |= result.untrusted
        if result.shown.status != HANDED_BACK:
            record |= {"result": redact(result.text), "is_error": result.is_error}
        self._calls[event.call_id] = record
        if all(self._calls.values()):
            self._result.tool_calls += self._calls.values()

    def _count(self, response: LLMResponse | None) -> None:
        if response:
            result = self._result
            result.usage["input_tokens"] += response.prompt_tokens
            result.usage["output_tokens"] += response.completion_tokens
            if result.cost_usd is not None:
                result.cost_usd = None if response.cost is None else result.cost_usd + response.cost
