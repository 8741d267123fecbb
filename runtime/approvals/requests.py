"""The one queue of things that wait for the user: approvals, questions and the spending cap."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bandstand.runtime.api.commands.turns import Answer
from bandstand.runtime.api.updates import Answered, Asked, Update
from bandstand.runtime.base.waiting import resolve


@dataclass
class _Waiting:
    """A request that has been put to the user, and the future that their answer resolves."""

    request: Asked
    answer: "asyncio.Future[Answer]"
    # Tells whether a rule or a policy has come to cover the request while it waited.
    now_allowed: Callable[[], Awaitable[bool]] | None


class Requests:
    """Puts requests to the user, and holds each caller until its answer comes."""

    def __init__(self, publish: Callable[[Update], None], *, can_answer: bool) -> None:
        self.can_answer = can_answer
        self.on_change: Callable[[str], None] = lambda agent: None
        self.publish = publish
        self._waiting: dict[str, _Waiting] = {}

    @property
    def any_waiting(self) -> bool:
        return bool(self._waiting)

    def waiting(self) -> list[Asked]:
        return [each.request for each in self._waiting.values()]

    def waiting_for(self, agent: str) -> Asked | None:
        return next((each.request for each in self._waiting.values() if each.request.agent == agent), None)

    async def put_to_user(
        self,
        request: Asked,
        describe: Callable[[Answer], str] = lambda answer: "",
        now_allowed: Callable[[], Awaitable[bool]] | None = None,
    ) -> Answer:
        """Wait for the answer. Cancelling withdraws the request. With nobody to ask, the answer is no."""
        if not self.can_answer:
            return Answer(False, automatic=True)
        waiting = _Waiting(request, asyncio.get_running_loop().create_future(), now_allowed)
        self._waiting[request.id] = waiting
        decision = ""
        try:
            self.publish(request)
            self.on_change(request.agent)
            answer = await waiting.answer
            decision = describe(answer)
            return answer
        finally:
            del self._waiting[request.id]
            self.publish(Answered(request.agent, request.id, decision, request.call_id))
            self.on_change(request.agent)

    def answer(self, request_id: str, answer: Answer) -> None:
        if not (waiting := self._waiting.get(request_id)):
            return
        for other in self._waiting.values():
            is_alike = other.request.key and other.request.key == waiting.request.key
            if other is waiting or (answer.all_alike and is_alike):
                resolve(other.answer, answer)

    def keep_for_user(self) -> None:
        """Leave the requests that now wait for the user to answer, whatever policy or rule comes later."""
        for waiting in self._waiting.values():
            waiting.now_allowed = None

    async def release_allowed(self) -> None:
        """After a new rule or policy, let through the requests that it covers."""
        for waiting in list(self._waiting.values()):
            allowed = waiting.now_allowed and not waiting.answer.done() and await waiting.now_allowed()
            if allowed and waiting.now_allowed:  # It may have been kept for the user while it was judged.
                resolve(waiting.answer, Answer(True, automatic=True))
