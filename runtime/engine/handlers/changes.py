"""Going back to before one of the user's turns: the files, the conversation or both."""

import time
from collections.abc import Mapping

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.changes import (
    ChangedFile,
    Changes,
    Diff,
    ListTurns,
    PreviewRedo,
    PreviewUndo,
    Redo,
    TurnInfo,
    Undo,
)
from bandstand.runtime.api.state import CopyRecord, Facts, UndoRecord
from bandstand.runtime.api.updates import LEAD, DraftReturned, FilesChanged, HistoryReplaced, Notice
from bandstand.runtime.approvals.shell_rules import only_reads
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.records import Record
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.engine.inspection import Inspection
from bandstand.runtime.engine.timeline import Timeline, Turn
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.llm.messages import user_message
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.copies import Copies
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.processes import Job

_BACKGROUND_COMMANDS_KEPT = 10


class _Unrecorded(Record):
    """What may have changed files after its call had returned. It is saved with the lead."""

    # The latest background commands, each with the time at which it last began or ended.
    ran_in_background: Mapping[str, float] = {}


class ChangeHandlers:
    """Undoes and redoes turns: the workspace's files, and the lead's history, todos and unread results."""

    def __init__(self, team: Team, copies: Copies, timeline: Timeline, inspection: Inspection) -> None:
        self._team, self._lead = team, team.lead
        self._copies = copies
        self._timeline = timeline
        self._inspection = inspection
        self._workspace = team.lead.writes_in
        self._changes = self._workspace.changes
        self._lead.bench.processes.watchers.append(self._note_background)

    @handles
    async def list_turns(self, command: ListTurns) -> list[TurnInfo]:
        await self._workspace.recorder.settled()
        listed: list[TurnInfo] = []
        paths: list[str] = []
        counted_from = len(self._changes.recorded)
        # Going backwards, each turn adds only its own changes to those of the turns after it.
        for turn in reversed(self._timeline.turns):
            changes = self._changes.recorded[turn.earlier_changes : counted_from]
            if own := [path for change in changes for path in change.files]:
                paths = list(dict.fromkeys([*own, *paths]))
            counted_from = turn.earlier_changes
            listed.append(TurnInfo(turn.id, turn.text, turn.at, paths))
        return listed[::-1]

    @handles
    async def diff(self, command: Diff) -> Changes:
        await self._workspace.recorder.settled()
        files = await THREADS.run(self._changes.differences, list(self._changes.recorded))
        return Changes(files, await THREADS.run(self._changes.diff, files, backwards=False))

    @handles
    async def preview_undo(self, command: PreviewUndo) -> Changes:
        turn = self._timeline.turn(command.turn)
        files = await self._changed_since(turn)
        reflog = self._workspace.root / ".git" / "logs" / "HEAD"
        head_moved = reflog.is_file() and reflog.stat().st_mtime > turn.at
        diff = await THREADS.run(self._changes.diff, files, backwards=True)
        return Changes(files, diff, head_moved, self._in_background_since(turn))

    @handles
    async def undo(self, command: Undo) -> None:
        turn = self._timeline.turn(command.turn)
        self._resting_lead()  # One that ended during the next steps would leave changes that they had missed.
        files = _untouched(await self._changed_since(turn)) if command.files is None else command.files
        reopened = await self._copies_before(turn, files)
        lead = self._resting_lead()
        earlier_facts = self._facts_before(turn) if command.conversation else {}
        replaced = {agent.id: {key: agent.facts[key] for key in old} for agent, old in earlier_facts.items()}
        for owner in reopened:
            replaced.setdefault(owner.id, {})["copy"] = owner.facts.copy
        record = UndoRecord(
            files={each.path: [each.now, each.then] for each in files},
            order=[message["id"] for message in lead.history.messages] if command.conversation else None,
            facts=replaced,
            root=str(self._workspace.root),
        )
        # The record comes first, so that /redo works even if restoring fails halfway.
        lead.update_state(Facts(undone=[*lead.facts.undone, record]))
        await self._restore(files)
        for owner, copy in reopened.items():
            await self._copies.reopen(owner, copy)
        if command.conversation:
            self._show_only(turn.seen_before, rewound_to=turn.id)
            for agent, old in earlier_facts.items():
                agent.update_state(old)
            lead.bench.publish(DraftReturned(LEAD, turn.text))
        summary = f'Undid "{one_line(turn.text, 60)}": {_restored(files, command.conversation)}. /redo reverses this.'
        if lead.copy and files:
            summary += " That was in the private copy. Your own files keep whatever you have merged."
        self._announce(summary, files, conversation=command.conversation)

    @handles
    async def preview_redo(self, command: PreviewRedo) -> list[ChangedFile]:
        await self._workspace.recorder.settled()
        record = self._last_undo()
        files = record["files"] if self._changes.is_here(record.get("root", "")) else {}
        return await THREADS.run(self._changes.differences, [FilesChanged(LEAD, files)])

    @handles
    async def redo(self, command: Redo) -> None:
        files = _untouched(await self.preview_redo(PreviewRedo())) if command.files is None else command.files
        lead, record = self._resting_lead(), self._last_undo()
        await self._restore(files)
        if record["order"] is not None:
            self._show_only(record["order"], rewound_to="")
        for agent in lead.subtree():
            # A record of the first release may lack the facts, and has null or [] for a fact that was not set.
            replaced = record.get("facts", {}).get(agent.id, {})
            agent.update_state(Facts(**{key: Facts.read(replaced)[key] for key in replaced if key != "copy"}))
            if "copy" in replaced and files:
                await self._merged_again(agent, replaced["copy"])
        lead.update_state(Facts(undone=lead.facts.undone[:-1]))
        conversation = record["order"] is not None
        self._announce(f"Redid: {_restored(files, conversation)}.", files, conversation=conversation)

    def _note_background(self, job: Job) -> None:
        if command := self._may_write_here(job):
            ran = {**self._lead.state_of(_Unrecorded).ran_in_background, command: time.time()}
            latest = sorted(ran.items(), key=lambda pair: pair[1])[-_BACKGROUND_COMMANDS_KEPT:]
            self._lead.update_state(_Unrecorded(ran_in_background=dict(latest)))

    def _in_background_since(self, turn: Turn) -> list[str]:
        ran = [command for command, at in self._lead.state_of(_Unrecorded).ran_in_background.items() if at >= turn.at]
        running = [self._may_write_here(job) for job in self._lead.bench.processes.jobs.values() if job.in_background]
        return list(dict.fromkeys(filter(None, [*ran, *running])))

    def _may_write_here(self, job: Job) -> str:
        """The job's command, as it is shown, if it may change this workspace."""
        owner = self._team.agents.get(job.owner)
        is_here = owner and owner.writes_in is self._workspace
        return one_line(redact(job.command)) if is_here and not only_reads(job.command) else ""

    async def _copies_before(self, turn: Turn, files: list[ChangedFile]) -> dict[Agent, CopyRecord]:
        """The copies whose merges this undo reverses, each as it will be when it awaits review again."""
        paths = {each.path for each in files}
        authors = {change.author for change in self._timeline.changes_since(turn) if not paths.isdisjoint(change.files)}
        reopened = {}
        for owner in self._copies.owners():
            if owner.parent and owner.id in authors:
                record = await self._copies.refresh(owner)
                if undone := [merge for merge in record["merges"] if merge["at"] >= turn.at]:
                    reopened[owner] = await self._copies.awaiting_review(owner, undone)
        return reopened

    async def _merged_again(self, owner: Agent, earlier: CopyRecord) -> None:
        """After a redo, unless the copy has been worked on since."""
        record = await self._copies.refresh(owner)
        if record["tip"] in (earlier["tip"], earlier["next_base"]):
            await self._copies.reopen(owner, earlier)

    async def _restore(self, files: list[ChangedFile]) -> None:
        with self._workspace.recorder.user_at_work([each.path for each in files]):
            await self._changes.restore(files)

    async def _changed_since(self, turn: Turn) -> list[ChangedFile]:
        await self._workspace.recorder.settled()
        return await THREADS.run(self._changes.differences, self._timeline.changes_since(turn))

    def _last_undo(self) -> UndoRecord:
        if not (undone := self._lead.facts.undone):
            raise BandstandError("There is nothing to redo. /redo reverses an /undo, until your next message.")
        return undone[-1]

    def _resting_lead(self) -> Agent:
        if self._lead.live:  # A subagent's result may have given it a turn since the preview.
            raise BandstandError("The agent is working, so nothing was restored. Interrupt it, and try again.")
        if working := [agent.name for agent in self._team.agents.values() if agent.live]:
            raise BandstandError(
                f"Subagents are working ({one_line(', '.join(working), 200)}), so nothing was restored. "
                "Stop them or wait for them, and try again."
            )
        return self._lead

    def _facts_before(self, turn: Turn) -> dict[Agent, Facts]:
        """What goes back with the conversation: the todos, and which subagents' results the lead has yet to read."""
        facts = {self._lead: Facts(todos=turn.todos)}
        for child in self._lead.children:
            if child.spec and child.spec.at >= turn.at:
                facts |= {each: Facts(collected=True) for each in child.subtree() if each.uncollected}
            elif child.facts.collected and self._timeline.collected_at.get(child.id, 0) >= turn.at:
                facts[child] = Facts(collected=False)
        return facts

    def _show_only(self, order: list[str], *, rewound_to: str) -> None:
        history = self._lead.history
        history.messages = [history.by_id[key] for key in order if key in history.by_id]
        self._lead.bench.publish(HistoryReplaced(LEAD, order, rewound_to=rewound_to))

    def _announce(self, summary: str, files: list[ChangedFile], *, conversation: bool) -> None:
        if files and not conversation:  # The model still believes in the files as they were.
            paths = one_line(", ".join(each.path for each in files), 2000)
            text = f"[Bandstand] The user restored other versions of these files; read them again: {paths}"
            self._lead.history.append(user_message(text, "runtime", Display(summary=summary)))
        else:
            self._lead.bench.publish(Notice(LEAD, summary, passing=True))
        self._inspection.warm_up()


def _untouched(files: list[ChangedFile]) -> list[ChangedFile]:
    return [each for each in files if not each.edited_since]


def _restored(files: list[ChangedFile], conversation: bool) -> str:
    parts = [count(len(files), "file")] if files else []
    if conversation:
        parts.append("the conversation")
    return f"restored {' and '.join(parts) or 'nothing'}"
