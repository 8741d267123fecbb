"""What there is to review: each private copy, and the changes in the shared workspace by author."""

from contextlib import suppress
from dataclasses import replace

from bandstand.runtime.api.commands.review import FileDiff, Review, Subject
from bandstand.runtime.api.state import CopyRecord, is_partly_merged, is_unmerged
from bandstand.runtime.api.unmerged import not_merged
from bandstand.runtime.api.updates import USER
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.features.copies.plans import copy_name
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.copies import Copies
from bandstand.runtime.team.team import Team
from bandstand.runtime.workspace.authorship import SharedChanges
from bandstand.runtime.workspace.copy_record import shown_trees
from bandstand.runtime.workspace.hunks import describe
from bandstand.runtime.workspace.trees import Trees
from bandstand.runtime.workspace.workspace import Workspace

_EVERYONE = "everyone"


class Reviews:
    """Reads changes, for the user's screen and for a parent alike."""

    def __init__(self, team: Team, copies: Copies) -> None:
        self._team, self._copies = team, copies

    async def subjects(self) -> list[Subject]:
        copies, lead = self._copies, self._team.lead
        for owner in copies.owners():
            # One that is known to have changes is listed anyway, and looking at each would slow the screen's opening.
            if owner.copy and owner.copy.on_disk and not is_unmerged(owner.facts.copy):
                with suppress(StoreError):  # Its record says so, and the others must still be listed.
                    await copies.refresh(owner)
        records = [(owner, owner.facts.copy) for owner in copies.owners() if not copies.is_foreign(owner)]
        changed = [
            self._of_copy(owner, record) for owner, record in records if record and record["state"] != "unchanged"
        ]
        waiting = [subject for subject in changed if subject.state in ("review", "conflict")]

        await lead.writes_in.recorder.settled()
        changes, files = lead.writes_in.changes, []
        with suppress(OSError, StoreError):  # On a full disk, discarding a copy is the way to free some.
            files = await THREADS.run(changes.differences, list(changes.recorded))
        shared = [Subject("", _EVERYONE, "", len(files))] if files else []
        authors = dict.fromkeys(author for file in files for author in file.authors)
        for agent in (self._team.agents[author] for author in authors if author in self._team.agents):
            if not agent.copy and len(authors) > 1:
                shared.append(_of_author(agent, sum(agent.id in file.authors for file in files)))
        return [*waiting, *shared, *(subject for subject in changed if subject not in waiting)]

    async def of_copy(self, owner: Agent) -> Review:
        self._copies.record_of(owner)
        try:
            record = await self._copies.refresh(owner)
        except StoreError as error:  # The screen must still open, for the user to discard it.
            unread = FileDiff(".", ".", "", "", 0, 0, [], str(error))
            return Review(self._of_copy(owner, self._copies.record_of(owner)), [unread])

        def read() -> list[FileDiff]:
            with Trees.of(self._copies.project.store) as trees:
                return describe(trees, *shown_trees(record))

        authors: dict[str, list[str]] = {}
        for change in owner.writes_in.changes.recorded:
            for path in change.files:
                authors.setdefault(path, []).append(change.author)
        files = [self._named(file, authors.get(file.path) or [owner.id]) for file in await THREADS.run(read)]
        return Review(
            self._of_copy(owner, record),
            files,
            record["conflicts"],
            checked=record["checked"],
            version=record["tip"],
            not_merged=not_merged(record),
        )

    async def of_shared(self, workspace: Workspace, author: Agent | None) -> Review:
        await workspace.recorder.settled()
        described = await THREADS.run(SharedChanges(workspace, author.id if author else "").describe)
        files = [self._named(file, file.authors) for file in described]
        return Review(_of_author(author, len(files)) if author else Subject("", _EVERYONE, "", len(files)), files)

    def _named(self, file: FileDiff, authors: list[str]) -> FileDiff:
        agents = self._team.agents
        return replace(file, authors=[agents[key].name if key in agents else USER for key in dict.fromkeys(authors)])

    def _of_copy(self, owner: Agent, record: CopyRecord) -> Subject:
        siblings = owner.parent.children if owner.parent else []
        into = self._copies.holder_above(owner)
        return Subject(
            owner.id,
            owner.name,
            _task_of(owner),
            record["files"],
            record["state"],
            working=self._copies.is_in_use(owner),
            attempts=[other.id for other in siblings if other is not owner and _are_rivals(owner, other)],
            into=copy_name(into) if into else "",
            partly_merged=is_partly_merged(record),
        )


def _of_author(agent: Agent, files: int) -> Subject:
    return Subject(agent.id, agent.name, _task_of(agent), files)


def _task_of(agent: Agent) -> str:
    return agent.spec.task if agent.spec else agent.facts.title


def _are_rivals(one: Agent, other: Agent) -> bool:
    """Two attempts at one task have the same brief or, started in one turn, mostly change the same files."""
    ours, theirs = one.facts.copy, other.facts.copy
    if not (ours and theirs and one.spec and other.spec and is_unmerged(ours) and is_unmerged(theirs)):
        return False
    common, either = ours["changed"].keys() & theirs["changed"], ours["changed"].keys() | theirs["changed"]
    same_opening = one.spec.task[:30] == other.spec.task[:30] and one.spec.turn == other.spec.turn
    return one.spec.task == other.spec.task or (same_opening and len(common) * 2 > len(either))
