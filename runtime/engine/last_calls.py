"""A subagent's limit of model calls, of which it is told in time."""

from bandstand.runtime.base.display import Display
from bandstand.runtime.hooks import effects as fx
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects
from bandstand.runtime.hooks.limits import IterationLimit
from bandstand.runtime.llm.messages import user_message

# The warning comes when a fifth of the calls are left, within these bounds.
FEWEST_LEFT, MOST_LEFT = 3, 10

_WARNING = "[Bandstand] You have {left} replies left, and the last must be your report. Finish what matters most."
_LAST_CALL = (
    "[Bandstand] This is your last reply, so call no tool: you would never see its result. Give your final answer "
    "now, in the form that was asked for. If the task is unfinished, say so, with what you found, what you changed "
    "and what remains."
)


class AnnouncedLimit(IterationLimit):
    """Warns an agent that its calls are running out, and has it spend the last one on a report."""

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        left = self.max_iterations - event.iteration
        if left == 1:
            text, summary = _LAST_CALL, "its last call: asked for a report"
        elif event.iteration and left == min(max(self.max_iterations // 5, FEWEST_LEFT), MOST_LEFT):
            text, summary = _WARNING.format(left=left), f"{left} calls left"
        else:
            return await super().on_llm_query_enter(event)
        # A query may start over, as after a pause. The id shows that this one already has its message.
        message = user_message(text, "runtime", Display(summary=summary))
        message["id"] = f"{event.invoke_id}-{event.iteration}"
        if any(each.get("id") == message["id"] for each in event.messages):
            return None
        return [fx.AddMessages([message], persistent=True)]

    async def on_llm_query_send(self, event: ev.LLMQuerySend) -> Effects:
        return [fx.ForbidToolCalls()] if self.max_iterations - event.iteration == 1 else None
