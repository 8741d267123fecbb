"""The tools and the commands with which a parent, or the user, reviews and merges a subagent's work."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bandstand.runtime.api.command import handles
from bandstand.runtime.api.commands.review import (
    BringBack,
    CancelMerge,
    Discard,
    FileDiff,
    ListSubjects,
    Merge,
    MergeOutcome,
    Pick,
    ReadReview,
    Revert,
    Review,
    Subject,
    merge_action,
)
from bandstand.runtime.api.commands.turns import Answer
from bandstand.runtime.api.state import Status
from bandstand.runtime.api.unmerged import not_merged
from bandstand.runtime.api.updates import USER
from bandstand.runtime.approvals.gate import Gate
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import make_private_folder
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.base.waiting import cancel_and_wait
from bandstand.runtime.config.toolbox import DELEGATION, ToolGroup
from bandstand.runtime.exceptions import BandstandError, ToolError
from bandstand.runtime.features.copies.advice import advice_for, what_differs
from bandstand.runtime.features.copies.merging import FailsEitherWayError, Merging
from bandstand.runtime.features.copies.reviews import Reviews
from bandstand.runtime.features.copies.working import Counting, Working
from bandstand.runtime.features.feature import Feature, Turn
from bandstand.runtime.features.goals.partial_merges import PartialMerges
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.copies import Copies
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.notices import Notices
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import ToolContext, Workbench
from bandstand.runtime.tools.tool import Action, tool
from bandstand.runtime.workspace.authorship import SharedChanges
from bandstand.runtime.workspace.confining.bubblewrap import has_overlays
from bandstand.runtime.workspace.hunks import as_text
from bandstand.runtime.workspace.workspace import Workspace


class _NeedsApprovalError(BandstandError):
    """The policy does not let the check run unasked."""


class PrivateCopies(Feature):
    """Joins copies to each agent's run, and offers their review to parents as tools and to the user as commands."""

    group = ToolGroup(DELEGATION, ("diff_subagent", "merge_subagent"))

    def __init__(
        self,
        team: Team,
        copies: Copies,
        equipment: Equipment,
        policy: Policy,
        requests: Requests,
        notices: Notices,
        status: Callable[[], Status],
    ) -> None:
        self._team = team
        self._copies = copies
        self._equipment = equipment
        self._policy = policy
        self._requests = requests
        self._notices = notices
        self._status = status
        self._reviews = Reviews(team, copies)
        self._merging = Merging(team, copies)
        self._counting = Counting(copies)
        self._partial = PartialMerges(team.lead, requests)
        self._users_merges: dict[Agent, asyncio.Task[MergeOutcome]] = {}
        # For each copy, the call that last asked to merge it.
        self._merge_calls: dict[Agent, str] = {}
        # The hazards of merges that are on their way to the gate.
        self._cautions: dict[tuple[Agent, Intent], str] = {}
        self._has_overlays = False

    async def conduct(self, agent: Agent, turn: Turn) -> str:
        owner = agent.copy_owner
        if owner:
            make_private_folder(folder := self._copies.project.copies_folder.parent)
            self._has_overlays = await THREADS.run(has_overlays, folder)
            if difference := what_differs(has_overlays=self._has_overlays):
                self._notices.warn_once(difference)
            has_worked = any(message["role"] == "assistant" for message in owner.history.messages)
            if not owner.facts.copy or (has_worked and (owner is agent or not owner.live)):
                await self._copies.begin(owner)
        try:
            answer = await turn()
        except BaseException:
            self._counting.call_off(agent)
            self._copies.steps.in_background(self._after_work(agent))
            raise
        if owner or self._counting.has_changes(agent):  # Its parent is about to be told what it changed.
            try:
                await asyncio.shield(self._copies.steps.in_background(self._after_work(agent, answered=True)))
            except asyncio.CancelledError:
                if not agent.parent:  # A stop that comes after a child's answer must not lose that answer.
                    raise
        return answer

    async def _after_work(self, agent: Agent, *, answered: bool = False) -> None:
        await agent.bench.processes.stopped(agent.id)
        await self._counting.now(agent)
        if owner := agent.copy_owner:
            if answered and owner is agent:
                await self._merging.note_if_resolved(owner)
            await self._copies.rest(owner, leaving=agent if answered else None)

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        return [Working(agent, self._copies, self._equipment, self._counting)]

    def caution(self, agent: Agent, tool: str, intent: Intent) -> str:
        return self._cautions.pop((agent, intent), "") if tool == "merge_subagent" else ""

    def prompt_parts(self, agent: Agent, tool_names: list[str]) -> dict[str, str]:
        return {"Whose files": advice_for(agent, tool_names, has_overlays=self._has_overlays)}

    @tool(Risk.READ)
    async def diff_subagent(self, context: ToolContext, agentId: str, path: str = "") -> ToolResult:
        """Read a subagent's changes, or only those under a path."""
        parent = self._team.agents[context.bench.agent]
        child = self._team.child_of(parent, agentId)
        if child.copy:
            files = (await self._reviews.of_copy(child)).files
        else:
            is_there = child.workspace is child.writes_in
            files = (await self._reviews.of_shared(child.workspace, child)).files if is_there else []
        if not files:
            return ToolResult(f"{child.name} has changed no files.", display=Display(summary="no changes"))
        files = _under(context.bench, child, files, [path]) if path else files
        shown = [_without_secrets(context.bench, each) for each in files]
        totals = f"{count(len(files), 'file')}, +{sum(f.added for f in files)} −{sum(f.removed for f in files)}"
        text = f"{child.name}: {totals}\n{''.join(map(as_text, shown))}"
        return ToolResult(text, display=Display(summary=totals), untrusted=child.facts.untrusted)

    @tool(Risk.WRITE)
    async def merge_subagent(self, context: ToolContext, agentId: str, paths: list[str] | None = None) -> Action:
        """Land a subagent's private copy in your files: all of it, or only these paths."""
        parent, merging = self._team.agents[context.bench.agent], self._merging
        child = self._team.child_of(parent, agentId)
        if child.live:
            raise ToolError(f"{child.name} has not ended. Wait for it with wait_subagents, then merge.")
        keep = None
        if paths:
            files = _under(context.bench, child, (await self._reviews.of_copy(child)).files, paths)
            keep = [Pick(each.path, each.then, each.now) for each in files]
        request = await merging.request(child, parent.copy_owner, parent.name, keep)
        if self._copies.record_of(child)["state"] == "conflict":
            raise ToolError(f"{child.name} has not resolved its conflict. Send it a message, and wait for it.")
        plan = await merging.plan(request.into, request.base, request.kept)
        hazards = [] if plan.conflicts else await merging.hazards(request, plan)

        async def allow_check(place: Workspace, intent: Intent) -> None:
            gate = Gate(parent.id, lambda: place, self._policy, self._requests)
            if refusal := await gate.refusal("merge_subagent", intent, {}, context.call_id):
                raise _NeedsApprovalError(f"The check must run before a merge, so nothing was merged. {refusal}")

        async def perform() -> ToolResult:
            partial = self._partial
            try:
                outcome = await merging.carry_out(
                    request,
                    check=self._status().check,
                    allow_check=allow_check,
                    drop_the_rest=False,
                    accepted=hazards,
                    approved=replace(plan, files=[]) if plan.conflicts else plan,
                    shown_on=(parent, context.call_id),
                    if_failed_before="land" if partial.allowed else "raise" if partial.can_ask else "send back",
                )
            except FailsEitherWayError as error:  # The question comes outside the queue of merges.
                await partial.ask(child.name, error.checked)
                return await perform()
            except _NeedsApprovalError as error:
                return ToolResult.refusal(str(error))
            return _as_result(outcome, child, diff)

        if plan.conflicts or not plan.files:  # Nothing of the caller's will be written, so there is nothing to approve.
            diff = ""
            return Action(Intent(Risk.LOW), perform)
        workspace = parent.writes_in
        diff = await THREADS.run(workspace.changes.diff, plan.files, backwards=True)
        writes = tuple(workspace.root / each.path for each in plan.files)
        # The card cuts its reason short, so the subject has the hazards too.
        caution = "; ".join(f"it {hazard}" for hazard in hazards)
        notes = [count(len(plan.paths), "file"), *(f"It {hazard}" for hazard in hazards)]
        subject = ". ".join(filter(None, [*notes, not_merged(self._copies.record_of(child))]))
        intent = Intent(Risk.WRITE, merge_action(child.name), subject, writes=writes, diff=diff, records_itself=True)
        self._merge_calls[child] = context.call_id
        if caution:
            self._cautions[parent, intent] = caution
        return Action(intent, perform)

    @handles
    async def list_subjects(self, command: ListSubjects) -> list[Subject]:
        return await self._reviews.subjects()

    @handles
    async def read_review(self, command: ReadReview) -> Review:
        lead = self._team.lead
        agent = self._team.find(command.agent) if command.agent else None
        owner = agent.copy_owner if agent else None
        if owner and (owner is agent or owner is not lead):
            return replace(await self._reviews.of_copy(owner), check=self._status().check)
        return await self._reviews.of_shared(lead.writes_in, agent)

    @handles
    async def merge(self, command: Merge) -> MergeOutcome:
        owner = self._team.find(command.agent)
        if owner in self._users_merges:
            raise BandstandError(f"The work of {owner.name} is being merged already.")
        task = self._users_merges[owner] = asyncio.create_task(self._merge_for_user(owner, command))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            del self._users_merges[owner]
        if not task.cancelled():
            return task.result()
        await self._copies.steps.settled()
        landed = self._copies.record_of(owner)["state"] == "merged"
        raise BandstandError("The merge had landed already." if landed else "The merge was cancelled. Nothing landed.")

    async def _merge_for_user(self, owner: Agent, command: Merge) -> MergeOutcome:
        request = await self._merging.request(owner, self._copies.holder_above(owner), USER, command.keep)
        if command.version not in ("", request.tip):
            raise BandstandError(f"The copy of {owner.name} has changed since it was shown. Look again.")

        async def allow_check(place: Workspace, intent: Intent) -> None:
            ask = await THREADS.run(self._policy.within(place).judge, "merge_subagent", intent)
            if ask and not command.check_approved:
                raise _NeedsApprovalError(f"The {self._policy.name} policy needs your approval to run the check.")

        check = "" if command.overrule_check else self._status().check
        try:
            outcome = await self._merging.carry_out(
                request, check=check, allow_check=allow_check, drop_the_rest=True, accepted=command.accepted
            )
        except _NeedsApprovalError as error:
            return MergeOutcome("check needs approval", str(error))
        if outcome.result == "merged":
            self._withdraw_card(owner, "merged in /diff instead")
        elif owner.live and outcome.result != "needs consent":
            self._withdraw_card(owner, "sent back from /diff")
        return outcome

    def _withdraw_card(self, owner: Agent, reason: str) -> None:
        """The user has decided on a copy, so its parent's request to merge it could only fail."""
        call_id = self._merge_calls.pop(owner, None)
        for request in self._requests.waiting():
            if request.call_id == call_id and request.title.endswith(merge_action(owner.name)):
                self._requests.answer(request.id, Answer(False, text=reason))

    @handles
    def cancel_merge(self, command: CancelMerge) -> None:
        if task := self._users_merges.get(self._team.find(command.agent)):
            task.cancel()

    @handles
    async def discard(self, command: Discard) -> None:
        owner = self._team.find(command.agent)
        if merging := self._users_merges.get(owner):
            await cancel_and_wait([merging])
            await self._copies.steps.settled()
        await self._copies.discard(owner, USER)
        self._withdraw_card(owner, "discarded in /diff")

    @handles
    async def bring_back(self, command: BringBack) -> None:
        await self._merging.bring_back(self._team.find(command.agent))

    @handles
    async def revert(self, command: Revert) -> None:
        lead = self._team.lead
        workspace, author = lead.writes_in, self._team.find(command.agent) if command.agent else None
        await workspace.recorder.settled()
        files = await THREADS.run(SharedChanges(workspace, author.id if author else "").to_revert, command.drop)
        if not files:
            return
        await workspace.recorder.land(USER, files)
        paths = one_line(", ".join(each.path for each in files), 2000)
        whose = f"changes by {author.name}" if author and author.parent else "changes"
        lead.hear(f"The user reverted {whose} in these files. Read them again before you edit them: {paths}")
        authors = {key for each in files for key in each.authors}
        for agent in (each for each in self._team.agents.values() if each.id in authors):
            if agent.parent and not agent.copy:
                agent.hear(f"The user reverted some of your changes. Do not make them again unasked: {paths}")
            with suppress(BandstandError):
                await self._counting.now(agent)


def _under(bench: Workbench, child: Agent, files: list[FileDiff], paths: list[str]) -> list[FileDiff]:
    """The files at or below these paths. A path may be from the project's root, the agent's folder, or absolute."""
    project, chosen = bench.boundary.project, []
    for path in paths:
        for place in (project / path, bench.boundary.in_project(bench.locate(path))):
            if found := [each for each in files if _lies_at(project, place, each)]:
                chosen += found
                break
        else:
            changed = one_line(", ".join(each.path for each in files), 1000)
            raise ToolError(f"{child.name} has no change at {path}. It changed: {changed}.")
    return [each for each in files if each in chosen]


def _lies_at(project: Path, place: Path, file: FileDiff) -> bool:
    return any((project / name).is_relative_to(place) for name in (file.path, file.old_path))


def _without_secrets(bench: Workbench, file: FileDiff) -> FileDiff:
    if any(bench.boundary.is_sensitive(bench.workspace.root / name) for name in (file.path, file.old_path)):
        return replace(file, hunks=[], remark="It may hold secrets, so it is not shown")
    return file


def _as_result(outcome: MergeOutcome, child: Agent, diff: str) -> ToolResult:
    if outcome.result == "merged":
        return ToolResult(
            outcome.text, display=Display(summary=outcome.text, diff=diff), untrusted=child.facts.untrusted
        )
    text = outcome.text
    if outcome.hazards:
        text += " That is new since it was asked for, so nothing was merged. Merge again, and the user is asked."
    if child.live:
        text += " Wait for it, then merge again."
    if outcome.checked:
        text += f" Only the user can overrule the check.\n\n{outcome.checked['output']}"
    return ToolResult(text, is_error=True, display=Display(summary=outcome.result))
