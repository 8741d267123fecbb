"""What the review screen knows, kept for as long as the conversation is open."""

import asyncio
from weakref import WeakKeyDictionary

from bandstand.app.client_app import ClientApp
from bandstand.runtime.api.commands.review import ListSubjects, ReadReview, Review, Subject, merge_action
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.review.sheet import Sheet


@frozen
class Wait:
    """Something slow that is being done to a subject."""

    text: str
    since: float
    can_cancel: bool


class Desk:
    """Reads subjects from the runtime. It outlives the screen, so that closing loses no marks and no running merge."""

    def __init__(self) -> None:
        self.subjects: list[Subject] = []
        # These are by the subject's agent.
        self.sheets: dict[str, Sheet] = {}
        self.waits: dict[str, Wait] = {}
        # What last happened, with the name of its style.
        self.notices: dict[str, tuple[str, str]] = {}
        # Replies must be taken in the order of their reading, or an older one could replace a newer.
        self._reading = asyncio.Lock()

    async def list_subjects(self, app: ClientApp, *, reorder: bool = False) -> None:
        """Unless told to `reorder`, those already listed keep their places, so that none moves under the user."""
        listed = {subject.agent: subject for subject in await app.request(ListSubjects())}
        order = [] if reorder else [subject.agent for subject in self.subjects]
        for subject in listed.values():
            order += [subject.agent, *(other for other in subject.attempts if other in listed)]
        # One that has no changes left is no longer listed, but may be the one in view.
        known = {subject.agent: subject for subject in self.subjects} | listed
        self.subjects = [known[agent] for agent in dict.fromkeys(order)]

    async def read(self, app: ClientApp, agent: str) -> Sheet:
        """Bring a subject's sheet up to date. `agent` may be a name."""
        async with self._reading:
            return self._take(await app.request(ReadReview(agent)))

    def _take(self, review: Review) -> Sheet:
        agent = review.subject.agent
        listed = {subject.agent: subject for subject in self.subjects}
        self.subjects = list((listed | {agent: review.subject}).values())
        if sheet := self.sheets.get(agent):
            was_settled = sheet.is_settled
            sheet.renew(review)
            if sheet.is_settled != was_settled:  # What was said of it is no longer true, as after /undo.
                self.notices.pop(agent, None)
        return self.sheets.setdefault(agent, Sheet(review))

    def attempts_with(self, subject: Subject) -> list[str]:
        """The ids of a subject and of the other attempts at its task, in the order of the tabs."""
        return [each.agent for each in self.subjects if each.agent in (subject.agent, *subject.attempts)]

    def require_idle(self, agent: str) -> None:
        if agent in self.waits:
            raise BandstandError("Wait until what is being done to these changes has ended.")


_desks: WeakKeyDictionary[ConversationView, Desk] = WeakKeyDictionary()


def desk_of(view: ConversationView) -> Desk:
    return _desks.setdefault(view, Desk())


def is_up_for_merging(sheet: Sheet, view: ConversationView) -> bool:
    """Whether an agent's request to merge this copy waits in the chat."""
    return any(each.title.endswith(merge_action(sheet.review.subject.name)) for each in view.requests.values())


def signs_of_change(view: ConversationView) -> object:
    """A value that differs whenever an agent may have changed a file, or a copy its state."""
    agents = view.agents.values()
    return view.status.check, [
        (each.state, each.facts.copy, len(each.entries), len(each.open_calls)) for each in agents
    ]
