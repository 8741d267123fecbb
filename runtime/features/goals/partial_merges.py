"""Whether, under a goal, work may land although the project's check fails, when it failed without that work too.

A suite that fails already is mended in parts, and no part alone makes it pass. Only the user may overrule a check, so
they decide, once for each goal.
"""

import asyncio

from bandstand.runtime.api.commands.turns import Answer
from bandstand.runtime.api.goal import is_working
from bandstand.runtime.api.state import CheckResult, Facts
from bandstand.runtime.api.updates import LEAD, Asked
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.text import one_line
from bandstand.runtime.features.goals.progress import verdict_in
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.agent import Agent


class PartialMerges:
    """Reads the user's decision from the goal, and asks for it when a merge first needs it."""

    def __init__(self, lead: Agent, requests: Requests) -> None:
        self._lead, self._requests = lead, requests
        self._one_card = asyncio.Lock()

    @property
    def allowed(self) -> bool:
        goal = self._lead.facts.goal
        return bool(goal and is_working(goal) and goal.get("partial_merges"))

    @property
    def can_ask(self) -> bool:
        goal = self._lead.facts.goal
        return bool(goal and is_working(goal) and "partial_merges" not in goal and self._requests.can_answer)

    async def ask(self, name: str, checked: CheckResult) -> None:
        async with self._one_card:
            if not self.can_ask or not (goal := self._lead.facts.goal):
                return
            body = (
                f"`{one_line(checked['command'])}` fails with the work of {name} ({verdict_in(checked['output'])}), "
                "and fails without it too. For this goal, may such work be merged? A new failure could hide among "
                "the old ones. Work that breaks a passing check is still sent back."
            )
            request = Asked(LEAD, new_id(), "confirm", "Merge partial fixes while the check still fails?", body=body)
            answer = await self._requests.put_to_user(request, _decision, self._is_allowed_by_now)
            if (now := self._lead.facts.goal) and now["since"] == goal["since"]:
                self._lead.update_state(Facts(goal={**now, "partial_merges": answer.yes}))

    async def _is_allowed_by_now(self) -> bool:
        return self.allowed


def _decision(answer: Answer) -> str:
    if answer.yes:
        return "For this goal, partial fixes may be merged."
    return "Partial fixes are sent back. /goal --partial-merges allows them."
