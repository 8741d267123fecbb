"""Bringing a private copy's work into the workspace above it: merge, check, land, or send back."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

from bandstand.runtime.api.commands.review import MergeOutcome, Pick
from bandstand.runtime.api.state import CheckResult, MergeRecord, is_partly_merged, is_unmerged
from bandstand.runtime.api.unmerged import not_merged
from bandstand.runtime.api.updates import USER, ToolProgress
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.copies.advice import on_conflict, on_failed_check
from bandstand.runtime.features.copies.hazards import hazards_of
from bandstand.runtime.features.copies.plans import Plan, Request, as_private_as_in, copy_name, listed, work_out
from bandstand.runtime.hooks.results import Intent
from bandstand.runtime.llm.messages import user_message
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.copies import Copies
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.check import check_intent, run_check
from bandstand.runtime.workspace.changes import StaleError
from bandstand.runtime.workspace.hunks import describe, picked_versions
from bandstand.runtime.workspace.private_copy import PrivateCopy
from bandstand.runtime.workspace.repositories import in_conflict
from bandstand.runtime.workspace.sandbox import why_no_sandbox
from bandstand.runtime.workspace.trees import Merged, Trees
from bandstand.runtime.workspace.workspace import Workspace

T = TypeVar("T")
# How often a merge is worked out again because a file that it would write has changed meanwhile.
_TRIES = 3
_MERGES_KEPT = 20


class FailsEitherWayError(Exception):
    """The check fails with the changes and without. Nothing has landed or gone back, so the user can be asked."""

    def __init__(self, checked: CheckResult) -> None:
        self.checked = checked


class Merging:
    """Merges one copy at a time, so that each check sees the files that its merge will leave."""

    def __init__(self, team: Team, copies: Copies) -> None:
        self._team, self._copies = team, copies
        self._one_at_a_time = asyncio.Lock()

    def workspace_of(self, into: Agent | None) -> Workspace:
        return into.writes_in if into else self._copies.project

    async def request(self, owner: Agent, into: Agent | None, by: str, keep: Sequence[Pick] | None) -> Request:
        self._copies.record_of(owner)
        record = await self._copies.refresh(owner)
        if not is_unmerged(record):
            state = "has no changes to merge" if record["state"] == "unchanged" else f"was {record['state']} already"
            raise BandstandError(f"The copy of {owner.name} {state}. {not_merged(record)}".strip())
        base, tip = record["base"], record["tip"]
        if base == tip and record["shelved"]:
            raise BandstandError(
                f"The files of {owner.name} have no changes, but it left work in {' and '.join(record['shelved'])}. "
                "Ask it to bring that into its files, or discard it."
            )

        def chosen(trees: Trees) -> str:
            kept = tip
            if keep is not None:
                kept = trees.with_versions(base, picked_versions(trees, describe(trees, base, tip), keep, keep=True))
            # Its agent's own git merge, rebase, cherry-pick or stash pop may have stopped at a conflict too.
            unresolved = in_conflict(owner.writes_in.root) if owner.copy and owner.copy.on_disk else []
            if marked := trees.with_markers(base, kept, [*record["conflicts"], *unresolved]):
                raise BandstandError(
                    f"Conflict markers remain in {listed(marked)}, so nothing was merged. "
                    f"Ask {owner.name} to resolve them."
                )
            return kept

        request = Request(owner, into, by, base, tip, await self._with_trees(chosen))
        if request.kept == base != tip:
            raise BandstandError("Nothing is kept, so there is nothing to merge. Discard the copy instead.")
        self._require_at_rest(request)
        return request

    async def plan(self, into: Agent | None, base: str, changed: str) -> Plan:
        """Work out the change from `base` to `changed` on the present files, without making it."""
        return await self._plan(into, [(base, changed)], lambda trees, current: trees.merge(base, changed, current))

    async def _plan(
        self, into: Agent | None, steps: Sequence[tuple[str, str]], merge: Callable[[Trees, str], Merged]
    ) -> Plan:
        if into:
            await self._copies.prepare(into, to_write=True)
        workspace, tree = self.workspace_of(into), await self._copies.files_of(into)

        return await self._with_trees(lambda trees: work_out(trees, workspace, tree, steps, merge))

    async def hazards(self, request: Request, plan: Plan) -> list[str]:
        """What only the user may allow. In a copy none of their files is at stake, until that is merged in its turn."""
        if request.into or not plan.files:
            return []
        project, unmergeable = self._copies.project, self._copies.record_of(request.owner).get("unmergeable", {})
        return await self._with_trees(lambda trees: hazards_of(trees, plan, project, unmergeable))

    async def carry_out(
        self,
        request: Request,
        *,
        check: str,
        allow_check: Callable[[Workspace, Intent], Awaitable[None]],
        drop_the_rest: bool,
        accepted: Sequence[str],
        approved: Plan | None = None,
        shown_on: tuple[Agent, str] | None = None,
        if_failed_before: Literal["send back", "land", "raise"] = "send back",
    ) -> MergeOutcome:
        """`allow_check` raises unless the check may run. `shown_on` is the agent and the call that show its output.

        `accepted` holds the hazards that the user has allowed.
        """
        scratch = PrivateCopy(self._copies.project, "check")
        # The question comes before the queue, so that no other merge waits for the answer.
        may_check = (
            bool(check) and not (approved or await self.plan(request.into, request.base, request.kept)).conflicts
        )
        if may_check:
            await allow_check(scratch.workspace, check_intent(scratch.workspace, check))
        async with self._one_at_a_time:
            checked: CheckResult | None = None
            checked_files = None
            for tries_left in reversed(range(_TRIES)):
                plan = await self.plan(request.into, request.base, request.kept)
                self._require_at_rest(request)
                if plan.conflicts:
                    return await self._copies.steps.whole(self._send_back_conflict(request))
                if approved and not {each.path for each in plan.files} <= {each.path for each in approved.files}:
                    raise BandstandError("Files have moved since this merge was approved. Merge again.")
                if not set(hazards := await self.hazards(request, plan)) <= set(accepted):
                    return MergeOutcome("needs consent", f"This merge {'; it '.join(hazards)}.", hazards=hazards)
                if check and plan.files and plan.files != checked_files:
                    if not may_check:
                        await allow_check(scratch.workspace, check_intent(scratch.workspace, check))
                    checked, checked_files = (
                        await self._check(request.owner, scratch, plan, check, shown_on),
                        plan.files,
                    )
                    is_old_failure = checked["failed_before"] and not _lacks_program(checked)
                    if is_old_failure and if_failed_before == "raise":
                        raise FailsEitherWayError(checked)
                    if not checked["passed"] and not (is_old_failure and if_failed_before == "land"):
                        return await self._copies.steps.whole(self._send_back_failure(request, checked))
                    self._require_at_rest(request)
                try:
                    return await self._copies.steps.whole(
                        self._land(request, plan, checked, drop_the_rest=drop_the_rest)
                    )
                except StaleError:
                    if not tries_left:
                        raise
        raise AssertionError("The last try returns or raises.")

    async def note_if_resolved(self, owner: Agent) -> None:
        """Its agent has answered. Git marks no lines in some conflicts, and that answer is all that settles those."""
        record = self._copies.record_of(owner)
        if record["state"] == "conflict":
            base, tip, conflicts = record["base"], record["tip"], record["conflicts"]
            if not await self._with_trees(lambda trees: trees.with_markers(base, tip, conflicts)):
                self._copies.amend(
                    owner, state="review" if record["files"] or record["shelved"] else "unchanged", conflicts=[]
                )

    async def bring_back(self, owner: Agent) -> None:
        """A merged copy's changes are first taken out of the workspace, keeping whatever was done there since."""
        copies = self._copies
        async with self._one_at_a_time:
            copies.record_of(owner)
            record = await copies.refresh(owner)
            if record["state"] not in ("merged", "discarded") and not is_partly_merged(record):
                raise BandstandError(f"The copy of {owner.name} was neither merged nor discarded.")
            if copies.is_in_use(owner):
                raise BandstandError(f"{owner.name} is at work. Pause or stop it first.")
            is_merged = record["state"] != "discarded"
            undone = [merge for merge in record["merges"] if is_merged and merge["start"] == record["start"]]
            reopened = await copies.awaiting_review(owner, undone)
            into, steps = copies.holder_above(owner), [(merge["after"], merge["before"]) for merge in undone]
            plan = await self._plan(into, steps, lambda trees, now: trees.without(now, undone)) if undone else None
            if plan and plan.conflicts:
                raise BandstandError(
                    f"Later work has changed the same lines of {listed(plan.merged.conflicts)}, so this merge cannot "
                    "be undone alone. /undo goes back to before both."
                )

            async def reverse() -> None:
                if plan and plan.files:
                    await self.workspace_of(into).recorder.land(USER, plan.files)
                await copies.reopen(owner, reopened)
                self._team.directed(owner, USER, "brought back", "its merge was undone" if is_merged else "")

            await copies.steps.whole(reverse())

    async def _land(
        self, request: Request, plan: Plan, checked: CheckResult | None, *, drop_the_rest: bool
    ) -> MergeOutcome:
        copies, owner = self._copies, request.owner
        record = await copies.refresh(owner)
        earlier, start = record["merges"][-_MERGES_KEPT:], record["start"]
        merge = MergeRecord(at=time.time(), start=start, before=plan.current, after=plan.merged.tree, done=False)
        copies.amend(owner, merges=[*earlier, merge])
        try:
            if plan.files:
                files = [as_private_as_in(owner.writes_in, each) for each in plan.files]
                await self.workspace_of(request.into).recorder.land(owner.id, files)
        except BandstandError:
            copies.amend(owner, merges=earlier)
            raise
        copies.amend(owner, checked=checked, merges=[*earlier, merge | {"done": True}])
        tip = record["tip"]
        words = count(len(plan.paths), "file")
        # What a command has written in the copy since the request was never offered, and so is not dropped.
        if record["shelved"] and owner.parent:
            await copies.advance(owner, request.kept)
            rest = f" Its copy stays, since it left work in {' and '.join(record['shelved'])}."
        elif tip == (request.tip if drop_the_rest else request.kept):
            await copies.finish(owner, "merged", base=request.kept)
            rest = "" if tip == request.kept else " The rest was dropped."
        else:
            await copies.advance(owner, request.kept)
            left = copies.record_of(owner)["files"]
            rest = f" {count(left, 'file')} of its copy still {'awaits' if left == 1 else 'await'} a merge."
        if ignored := not_merged(copies.record_of(owner)):
            rest += f" {ignored}"
        if request.into:
            await copies.refresh(request.into)
        paths = listed(plan.paths)
        self._team.directed(owner, request.by, "merged", f"{words}: {paths}.{rest}" if paths else "nothing new")
        if not plan.files:
            return MergeOutcome("merged", f"The workspace had the changes of {owner.name} already.{rest}")
        passed = " The check passed." if checked else ""
        if checked and not checked["passed"]:
            passed = " The check still fails, as it did before, which the user allows for this goal."
        where = f" into {copy_name(request.into)}, not yet your files" if request.into and request.by == USER else ""
        return MergeOutcome("merged", f"Merged {words} from {owner.name}{where}.{passed}{rest}", checked)

    async def _check(
        self, owner: Agent, scratch: PrivateCopy, plan: Plan, command: str, shown_on: tuple[Agent, str] | None
    ) -> CheckResult:
        """The check runs in a copy of its own, so the user's files never hold a result that fails."""
        agent, call_id = shown_on or (self._team.lead, "")
        if shown_on:
            agent.bench.publish(ToolProgress(agent.id, call_id, f"Running the check: {one_line(command)}\n"))
        bench = replace(agent.bench, workspace=scratch.workspace, folder=scratch.workspace.root)
        async with self._copies.folders.on_trial(scratch, plan.merged.tree, owner):
            result = await run_check(bench, command, call_id)
        if not result["passed"]:  # In a fresh copy, since what the first run has built could fail this one.
            async with self._copies.folders.on_trial(scratch, plan.current, owner):
                result["failed_before"] = not (await run_check(bench, command, call_id))["passed"]
        return result

    async def _send_back_conflict(self, request: Request) -> MergeOutcome:
        merged = (await self._bring_up_to_date(request)).merged
        conflicts, unmergeable = merged.conflicts, self._copies.record_of(request.owner).get("unmergeable", {})
        message = on_conflict(merged.reasons, [path for path in conflicts if path in unmergeable])
        summary = f"conflict in {listed(conflicts)}" if conflicts else "conflict"
        what_next = self._send_back(request, message, summary)
        return MergeOutcome("conflict", f"Nothing was merged: there is a {summary}. {what_next}")

    async def _send_back_failure(self, request: Request, checked: CheckResult) -> MergeOutcome:
        self._require_at_rest(request)
        if _lacks_program(checked):  # No agent can mend this.
            self._copies.amend(request.owner, checked=checked)
            text = "Nothing was merged: the check's program was not found, with or without the changes."
            if why_no_sandbox():
                text += " It runs in a copy, which may lack ignored folders: list them in .worktreeinclude."
            return MergeOutcome("check failed", text, checked)
        left_out = list(await self._with_trees(lambda trees: trees.tree_changes(request.kept, request.tip)))
        await self._bring_up_to_date(request)
        self._copies.amend(request.owner, checked=checked)
        before = "It fails without them too." if checked["failed_before"] else "It passes without them."
        ignored = self._copies.record_of(request.owner).get("left_out")
        message = on_failed_check(checked, before, left_out, ignored["names"] if ignored else [])
        what_next = self._send_back(request, message, "the check failed")
        text = f"Nothing was merged: the check fails with the changes of {request.owner.name}. {before} {what_next}"
        return MergeOutcome("check failed", text, checked)

    async def _bring_up_to_date(self, request: Request) -> Plan:
        """Merge the other way, into the copy, which is the only place where conflict markers may go."""
        record = await self._copies.refresh(request.owner)
        plan = await self.plan(request.into, record["base"], record["tip"])
        if plan.current != record["base"]:
            conflicts = plan.merged.conflicts if plan.conflicts else None
            if conflicts:
                found = await self._with_trees(lambda trees: trees.unmergeable(plan.current, plan.merged))
                self._copies.amend(request.owner, unmergeable=record.get("unmergeable", {}) | found)
            await self._copies.rebase(request.owner, plan.current, plan.merged.tree, conflicts)
        return plan

    def _send_back(self, request: Request, message: str, summary: str) -> str:
        """Returns a sentence on what happens next."""
        owner = request.owner
        message += "\n\ngit status and git diff now list other people's changes beside yours. Leave those as they are."
        if owner.ending and owner.ending.by_user and owner.parent:
            owner.hear(message)
            who, whom = ("You", "you") if request.by == USER else ("The user", "they")
            return f"{who} had stopped {owner.name}, so it hears of this only if {whom} continue it."
        self._team.directed(owner, request.by, "sent back", summary)
        # Only the user gives a child its own cap afresh.
        send = self._team.send if request.by == USER else self._team.tell
        send(owner, user_message(f"[Bandstand] {message}", "runtime", Display(summary=summary)))
        return f"The work has gone back to {owner.name}."

    def _is_as_requested(self, request: Request) -> bool:
        record = self._copies.record_of(request.owner)
        return is_unmerged(record) and record["base"] == request.base

    def _require_at_rest(self, request: Request) -> None:
        name = request.owner.name
        if self._copies.is_in_use(request.owner):
            remedy = "Pause it, or wait until it ends." if request.by == USER else "Wait for it first."
            raise BandstandError(f"{name} is at work in its copy, so nothing was merged. {remedy}")
        if not self._is_as_requested(request):
            state = self._copies.record_of(request.owner)["state"]
            fate = state if state in ("merged", "discarded") else "changed"
            raise BandstandError(f"The copy of {name} was {fate} meanwhile, so this merge did nothing.")

    async def _with_trees(self, work: Callable[[Trees], T]) -> T:
        def run() -> T:
            with Trees.of(self._copies.project.store) as trees:
                return work(trees)

        return await THREADS.run(run)


def _lacks_program(checked: CheckResult) -> bool:
    return checked["failed_before"] and "[exit code 127]" in checked["output"]
