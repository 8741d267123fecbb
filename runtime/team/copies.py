"""Which agents have private copies, when those are on disk, and keeping each one's record true."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bandstand.runtime.api.state import CopyRecord, CopyState, Facts, MergeRecord, is_unmerged
from bandstand.runtime.api.unmerged import not_merged
from bandstand.runtime.api.updates import FilesChanged, State, Update
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import short_path
from bandstand.runtime.base.text import count, describe_error
from bandstand.runtime.exceptions import BandstandError, StoreError
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.copy_folders import CopyFolders, Steps
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.team import Team
from bandstand.runtime.workspace.checkpoints import TooLargeError
from bandstand.runtime.workspace.copy_record import amended, awaiting_review, counted, files_in, new_record
from bandstand.runtime.workspace.private_copy import PrivateCopy
from bandstand.runtime.workspace.repositories import shelved_work
from bandstand.runtime.workspace.trees import why_no_merging


class Copies:
    """Looks after the copies of one conversation. The agent that a copy was given to is its owner.

    The owner's `Facts.copy` names stored trees, from which the copy can always be made again. Until someone needs to
    write in it, it is not made at all: its agents read the workspace above, for as long as that has the same files.
    """

    def __init__(self, team: Team, notices: Notices) -> None:
        self._team, self._notices = team, notices
        self.project = team.project
        self.steps = Steps(notices)
        self.folders = CopyFolders(self.project, self.steps)

    def observe(self, update: Update) -> None:
        """Pass a recorded change on to the copy in which it was made."""
        if isinstance(update, FilesChanged) and not self.project.changes.is_here(update.root):
            owner = self._team.agents.get(Path(update.root).parent.name)
            if owner and owner.copy:
                owner.copy.workspace.changes.observe(update)

    async def start(self) -> None:
        """Take up what an earlier sitting left. A kill may have come between a change and its record."""
        await self.folders.clear_leftovers(self._team.agents)
        if any(owner.facts.copy for owner in self.owners()):
            await self.project.upkeep.hold()
        for owner in self.owners():
            self._tell_of_troubles(owner)
            if owner.facts.copy and not self.is_foreign(owner):
                _copy_of(owner).adopt()
            if _copy_of(owner).on_disk:
                self.folders.seat(owner)
                _copy_of(owner).workspace.recorder.recover()
                self.steps.in_background(self.rest(owner))
        if (lead := self._team.lead).copy:
            await self.begin(lead)
            await self.prepare(lead, to_write=True)

    def _tell_of_troubles(self, owner: Agent) -> None:
        if not (record := owner.facts.copy) or not is_unmerged(record):
            return
        if self.is_foreign(owner):
            self._notices.warn_once(
                f"The unmerged work of {owner.name} belongs to {short_path(Path(record['project']))}. To review it, "
                "resume there. If you have moved that folder, move it back first."
            )
        elif record["merges"] and not record["merges"][-1]["done"]:
            self._notices.warn_once(
                f"Bandstand ended while it was merging the work of {owner.name}, so your files may hold part of it. "
                "Merge it again in /diff to finish."
            )

    async def close(self) -> None:
        await self.steps.settled()
        for owner in self.owners():
            if _copy_of(owner).on_disk:
                await self.steps.in_background(self.rest(owner, closing=True))
                await _copy_of(owner).workspace.close()
        await self.steps.settled()
        self.folders.close()

    def owners(self) -> list[Agent]:
        return [agent for agent in self._team.agents.values() if agent.copy]

    def workers_in(self, owner: Agent) -> list[Agent]:
        """The owner, and those below it that have no copies of their own."""
        return [agent for agent in owner.subtree() if agent.copy_owner is owner]

    def is_in_use(self, owner: Agent) -> bool:
        """Whether an agent is at work in it, and is not paused."""
        return any(each.live and self._team.state(each) is not State.PAUSED for each in self.workers_in(owner))

    def is_foreign(self, owner: Agent) -> bool:
        """Whether it is a copy of another project, in which the conversation was open before."""
        return bool(owner.facts.copy and owner.facts.copy["project"] != str(self.project.root))

    def record_of(self, owner: Agent) -> CopyRecord:
        if not (record := owner.facts.copy):
            raise BandstandError(f"{owner.name} has no private copy: its changes are in the workspace already.")
        if self.is_foreign(owner):
            raise BandstandError(
                f"The copy of {owner.name} belongs to {short_path(Path(record['project']))}. "
                "Resume the conversation in that folder to go on with it."
            )
        return record

    async def files_of(self, agent: Agent | None) -> str:
        """A tree of the files that an agent works on or, for None, of the project's."""
        if why := why_no_merging():
            raise BandstandError(f"A private copy cannot be made: {why}.")
        owner = agent.copy_owner if agent else None
        if owner and owner.facts.copy:
            record = await self.refresh(owner)
            return files_in(record)
        try:
            return (await self.project.recorder.snapshot()).tree
        except TooLargeError as error:
            raise BandstandError(
                f"{error}, so no private copy can be made. Have git ignore what is generated, or work without one."
            ) from error

    def give(self, owner: Agent, base: str) -> None:
        merges = owner.facts.copy["merges"] if owner.facts.copy and not self.is_foreign(owner) else []
        owner.update_state(Facts(copy=new_record(self.project.root, base, merges)))

    def holder_above(self, owner: Agent) -> Agent | None:
        """The owner of the nearest copy above whose work is still going on, or None for the project."""
        above = (each for each in owner.lineage() if each.copy and each is not owner)
        return next((each for each in above if each.live or not each.parent or is_unmerged(each.facts.copy)), None)

    async def begin(self, owner: Agent) -> None:
        """Work starts again. A copy with nothing in it to keep begins from the files above as they are now."""
        record = owner.facts.copy
        if is_unmerged(record):
            self.record_of(owner)
        elif not _copy_of(owner).on_disk:
            base = await self.files_of(self.holder_above(owner))
            if not record or record["state"] == "unchanged" or self.is_foreign(owner):
                self.give(owner, base)
            elif not is_unmerged(owner.facts.copy):  # What was merged or discarded stays on show until there is more.
                self.amend(owner, next_base=base)
                if not record["next_base"] and owner.parent:
                    owner.hear(f"Your changes were {record['state']}. Your copy is new, with the project's files.")

    async def prepare(self, owner: Agent, *, to_write: bool) -> None:
        """Make the copy, unless it is only to be read and the workspace above still has the same files."""
        if _copy_of(owner).on_disk:
            return
        record = self.record_of(owner)
        if to_write or (await owner.workspace.recorder.snapshot()).tree != files_in(record):
            await self.steps.whole(self._make(owner))

    async def outdate_builds(self, owner: Agent) -> None:
        """A build tool would take what the user has built since for newer than the copy's sources, and not build."""
        copy = _copy_of(owner)
        if await THREADS.run(copy.has_newer_builds):
            ours, theirs = await self.files_of(owner), await self.files_of(None)
            await THREADS.run(lambda: copy.touch(self.project.store.tree_changes(ours, theirs)))

    async def refresh(self, owner: Agent) -> CopyRecord:
        """Store what has changed on disk, and return the record."""
        async with _copy_of(owner).lock:
            await self._refresh(owner)
        return self.record_of(owner)

    async def rest(self, owner: Agent, *, leaving: Agent | None = None, closing: bool = False) -> None:
        """Work in it has ended, or does so with `leaving`. If it holds nothing to keep, it leaves the disk."""
        copy = _copy_of(owner)
        async with copy.lock:
            await self._refresh(owner)
            if copy.on_disk:
                await self._note_shelved_work(owner)
                await self._note_left_out(owner)
            others = [each for each in self.workers_in(owner) if each.live and each is not leaving]
            is_needed = not closing and (not owner.parent or others or self._has_commands(owner))
            if copy.on_disk and not is_needed and not is_unmerged(record := self.record_of(owner)):
                if "left_out" in record and record["left_out"]["files"] and owner.parent:
                    self._notices.warn_once(f"{owner.name} has nothing to merge. {not_merged(record)}", passing=False)
                await self.folders.remove(_copy_of(owner), owner)

    async def finish(self, owner: Agent, state: CopyState, *, base: str) -> None:
        """It has been merged or discarded, so it leaves the disk, unless an agent is still there to go on in it."""
        async with _copy_of(owner).lock:
            if not self._is_occupied(owner):
                await self._stop_commands(owner)
                with suppress(StoreError):  # A copy that has filled the disk must be able to go.
                    await self._refresh(owner)
            with suppress(OSError, StoreError):
                await self._note_left_out(owner)
            record = self.record_of(owner)
            is_readable = not record["problem"]
            record = amended(record, state=state, base=base, conflicts=[], shelved=[], problem="")
            if state == "merged":
                record = await counted(self.project.store, record)
            if self._is_occupied(owner) and is_readable:
                record = amended(record, next_base=await self.files_of(self.holder_above(owner)))
                await self._replace(owner, record)
            else:
                await self.folders.remove(_copy_of(owner), owner)
                owner.update_state(Facts(copy=record))
        await self._make_if_occupied(owner)

    async def discard(self, owner: Agent, by: str) -> None:
        self.record_of(owner)
        working = [each for each in self.workers_in(owner) if each.live]
        for agent in working:
            self._team.stop(agent, by)
        await self._team.changed.until(lambda: not any(each.live and each.stopped_by for each in working))
        with suppress(StoreError):
            await self.refresh(owner)
        if is_unmerged(record := self.record_of(owner)):
            await self.steps.whole(self.finish(owner, "discarded", base=record["base"]))
            self._team.directed(owner, by, "discarded", count(record["files"], "file"))
        elif not working:
            raise BandstandError(f"The copy of {owner.name} has no changes to discard.")

    async def reopen(self, owner: Agent, record: CopyRecord) -> None:
        """Put back an earlier record. Whatever it lacks of the files on disk must be nothing to keep."""
        async with _copy_of(owner).lock:
            await self._replace(owner, record)
            if not is_unmerged(record) and not self._is_occupied(owner):
                await self.folders.remove(_copy_of(owner), owner)
        await self._make_if_occupied(owner)

    async def awaiting_review(self, owner: Agent, undone: Sequence[MergeRecord]) -> CopyRecord:
        """Its record as it would be if it were brought back, once these, its latest merges, have been undone."""
        return await awaiting_review(self.project.store, self.record_of(owner), undone, is_in_use=self.is_in_use(owner))

    async def advance(self, owner: Agent, base: str) -> None:
        """Some of its changes have been merged."""
        async with _copy_of(owner).lock:
            owner.update_state(Facts(copy=await counted(self.project.store, self.record_of(owner), base=base)))
            _copy_of(owner).count_changes_from_here()

    async def rebase(self, owner: Agent, base: str, tip: str, conflicts: list[str] | None) -> None:
        """Have it begin from other files. `conflicts` is None if its changes fitted them."""
        async with _copy_of(owner).lock:
            if not is_unmerged(owner.facts.copy):
                raise BandstandError(f"The copy of {owner.name} was discarded meanwhile, so this merge did nothing.")
            state = "review" if conflicts is None else "conflict"
            trees = {"start": base, "base": base, "tip": tip}
            record = await counted(
                self.project.store, self.record_of(owner), state=state, conflicts=conflicts or [], **trees
            )
            await self._replace(owner, record)

    def amend(self, owner: Agent, **changes: Any) -> None:
        owner.update_state(Facts(copy=amended(self.record_of(owner), **changes)))

    async def _make(self, owner: Agent) -> None:
        copy = _copy_of(owner)
        async with copy.lock:
            if not copy.on_disk:
                await self.folders.make(copy, files_in(self.record_of(owner)), owner)

    async def _replace(self, owner: Agent, record: CopyRecord) -> None:
        """Save a record, and have the files on disk follow it. What was installed there stays."""
        copy = _copy_of(owner)
        if not copy.on_disk or files_in(record) == files_in(self.record_of(owner)):
            owner.update_state(Facts(copy=record))
            return
        try:
            with copy.unready():
                owner.update_state(Facts(copy=record))
                await copy.rewrite(files_in(record))
        except (OSError, StoreError):  # It will be made again from the record, or say why it cannot be.
            await self.folders.remove(_copy_of(owner), owner)

    def _is_occupied(self, owner: Agent) -> bool:
        return not owner.parent or any(each.live for each in self.workers_in(owner))

    async def _make_if_occupied(self, owner: Agent) -> None:
        if self._is_occupied(owner):
            await self.begin(owner)
            await self._make(owner)

    async def _refresh(self, owner: Agent) -> None:
        if not (copy := _copy_of(owner)).on_disk:
            return
        record = self.record_of(owner)
        known = (record["next_base"],) * 2 if record["next_base"] else (record["base"], record["tip"])
        try:
            base, tip = await copy.look(*known)
        except (OSError, StoreError) as error:
            problem = f"The copy of {owner.name}, in {short_path(copy.workspace.root)}, could not be read. "
            problem += describe_error(error)
            if not is_unmerged(record):  # It may hold anything, so it must be kept and shown as work.
                self.give(owner, known[1])
            self.amend(owner, problem=problem, state="conflict" if record["state"] == "conflict" else "review")
            raise StoreError(problem) from error
        if (base, tip) != known or record["problem"]:
            is_new = record["next_base"] or record["start"] == record["base"]
            changes = {"start": base if is_new else record["start"], "base": base, "tip": tip}
            state = "conflict" if record["state"] == "conflict" else "review"
            record = await counted(
                self.project.store, record, state=state, next_base="", checked=None, problem="", **changes
            )
            owner.update_state(Facts(copy=record))

    async def _note_shelved_work(self, owner: Agent) -> None:
        """An agent can be stopped between `git stash` and `git stash pop`, when its files show nothing of its work."""
        shelved, record = await THREADS.run(shelved_work, _copy_of(owner).workspace.boundary), self.record_of(owner)
        if shelved != record["shelved"] and not record["next_base"]:
            state = "review" if record["state"] == "unchanged" else record["state"]
            owner.update_state(Facts(copy=await counted(self.project.store, record, state=state, shelved=shelved)))
            if shelved:
                where = " and ".join(shelved)
                self._notices.warn_once(f"{owner.name} left work in {where}. Ask it to bring that into its files.")

    async def _note_left_out(self, owner: Agent) -> None:
        if (copy := _copy_of(owner)).on_disk:
            left_out = await THREADS.run(copy.keep_left_out, files_in(self.record_of(owner)))
            known = self.record_of(owner).get("left_out")
            if left_out != known and (known or left_out["files"] or left_out["installed"]):
                self.amend(owner, left_out=left_out)

    def _has_commands(self, owner: Agent) -> bool:
        ids = {each.id for each in self.workers_in(owner)}
        return any(job.owner in ids and not job.ended.is_set() for job in owner.bench.processes.jobs.values())

    async def _stop_commands(self, owner: Agent) -> None:
        for agent in self.workers_in(owner):
            agent.bench.processes.stop_all(agent.id)
            await agent.bench.processes.stopped(agent.id)


def _copy_of(owner: Agent) -> PrivateCopy:
    assert owner.copy
    return owner.copy
