"""Noticing an agent that keeps making the same failing call."""

import json
from collections import Counter

from bandstand.runtime.api.updates import Asked
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.display import Display
from bandstand.runtime.exceptions import RepeatedFailureError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import AddMessages
from bandstand.runtime.llm.messages import new_id, user_message

TELL_AT = 3
PAUSE_AT = 6


class RepetitionGuard(Hook):
    """Warns a model that repeats a failing call, and asks the user if it goes on. A new success resets the count."""

    sees_side_calls = False

    def __init__(self, agent: str, requests: Requests) -> None:
        self._agent, self._requests = agent, requests
        self._failures: Counter[tuple[str, str]] = Counter()
        self._succeeded: set[int] = set()
        self._told = False

    async def on_tool_call_complete(self, event: ev.ToolCallComplete) -> None:
        call = event.name, json.dumps(dict(event.arguments), sort_keys=True, default=repr)
        if event.inside:
            return
        if event.result.is_error:
            self._failures[call] += 1
        elif hash(call) not in self._succeeded:
            self._succeeded.add(hash(call))
            self._failures.clear()
            self._told = False

    async def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Effects:
        (name, arguments), times = max(self._failures.items(), key=lambda item: item[1], default=(("", ""), 0))
        if times >= PAUSE_AT and self._told:
            title = f"has made the same failing call {times} times"
            request = Asked(self._agent, new_id(), "confirm", title, subject=name, body=f"{arguments}\nLet it go on?")
            if not (await self._requests.put_to_user(request)).yes:
                raise RepeatedFailureError(f"Stopped after the same {name} call failed {times} times.")
            self._failures.clear()
            self._told = False
        elif times >= TELL_AT and not self._told:
            self._told = True
            text = (
                f"[Bandstand] The same {name} call has failed {times} times. Change your approach, or stop and explain."
            )
            return [
                AddMessages(
                    [user_message(text, "runtime", Display(summary="told to stop repeating a call"))], persistent=True
                )
            ]
        return None
