"""Merging, discarding, reverting and bringing back, each with the questions that it raises."""

import asyncio
from dataclasses import replace

from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.review.reader import Reader
from bandstand.runtime.api.command import Command, Reply
from bandstand.runtime.api.commands.review import BringBack, Discard, Merge, MergeOutcome, Pick, Revert
from bandstand.runtime.api.commands.team import Stop
from bandstand.runtime.api.state import CheckResult
from bandstand.runtime.base.text import count, one_line, plain_output, revealed
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.drawing.lines import Part, chunks, spans, wrap
from bandstand.widgets.review.sheet import Sheet, describe, entangled_text, named, pick
from bandstand.widgets.review.summary import check_result, name_of

_STOP_POLL_SECONDS = 0.05


class Decision:
    """One decision on a subject. It applies to the changes as they were shown when the user pressed the key."""

    def __init__(self, screen: Reader, sheet: Sheet) -> None:
        self._screen, self._app, self._sheet = screen, screen.owner, sheet
        self._review = sheet.review
        self._agent, self._name = sheet.review.subject.agent, name_of(sheet.review.subject)
        self._kept, self._dropped = sheet.picks(dropped=False), sheet.picks(dropped=True)

    async def merge(self, *, overrule: bool = False) -> None:
        self._require_free()
        if self._sheet.is_shared:
            raise BandstandError("These changes are in the workspace already. Press r to revert what you drop.")
        if self._review.subject.state == "conflict" and self._is_working():
            raise BandstandError(f"{self._name} is resolving the conflict. Wait for it, or pause it first.")
        if not self._kept:
            raise BandstandError("Nothing is kept, so there is nothing to merge. Press x to discard these changes.")
        if not await self._confirm_merge(overrule=overrule):
            return
        command = Merge(self._agent, self._kept, overrule_check=overrule, version=self._review.version)
        await self._stop_agent()
        outcome = await self._send_merge(command)
        while outcome.result in ("check needs approval", "needs consent"):
            if outcome.hazards:
                if not await self._consents(outcome):
                    self._say(f"Nothing was merged. {outcome.text} Drop those files, or press m again.", "warning")
                    return
                command = replace(command, accepted=outcome.hazards)
            elif await self._approves_check(outcome):
                command = replace(command, check_approved=True)
            else:
                self._say("Nothing was merged: the check was not run. Press m to try again.", "warning")
                return
            outcome = await self._send_merge(command)
        await self._report(outcome)

    async def _confirm_merge(self, *, overrule: bool) -> bool:
        lines = [f"Keeps {describe(self._kept)}."]
        if self._dropped:
            lines.append(f"Drops {describe(self._dropped)}.")
        if into := self._review.subject.into:
            lines.append(f"It goes into {into}, and reaches your files only when that is merged.")
        if self._review.not_merged:
            lines.append(self._review.not_merged)
        if self._sheet.updated:
            lines.append(f"Changed since you looked: {named(sorted(self._sheet.updated))}.")
        if self._is_working():
            lines.append(f"{self._name} is still working, and is stopped first.")
        if overrule:
            lines.append("The check is not run.")
        elif self._review.check:
            lines.append(f"This must pass on the result first: {one_line(self._review.check)}")
        title = f"Merge {self._name} despite the failed check?" if overrule else f"Merge {self._name}?"
        return bool(await self._screen.ask(Confirm(title, "\n".join(lines), "merge anyway" if overrule else "merge")))

    def _is_working(self) -> bool:
        agent = self._app.view.agents.get(self._agent)
        return bool(agent and not agent.state.ended and agent.state != "paused")

    async def _stop_agent(self) -> None:
        if not self._is_working():
            return
        with self._screen.waiting(self._agent, f"Stopping {self._name}"):
            await self._app.request(Stop(self._agent))
            while self._is_working():
                await asyncio.sleep(_STOP_POLL_SECONDS)

    async def _send_merge(self, command: Merge) -> MergeOutcome:
        checking = bool(self._review.check) and not command.overrule_check
        text = f"Merging {self._name}"
        if checking:
            text += f": waiting for the check, {one_line(self._review.check)}"
        with self._screen.waiting(self._agent, text, can_cancel=checking):
            return await self._request(command)

    async def _consents(self, outcome: MergeOutcome) -> bool:
        question = Confirm(f"Merge {self._name} all the same?", outcome.text, "merge anyway")
        return self._screen.is_showing(self._agent) and bool(await self._screen.ask(question))

    async def _approves_check(self, outcome: MergeOutcome) -> bool:
        if not self._screen.is_showing(self._agent):
            return False
        text = f"{outcome.text}\n\n$ {revealed(self._sheet.review.check)}"
        return bool(await self._screen.ask(Confirm("Run the check?", text, "run it")))

    async def _report(self, outcome: MergeOutcome) -> None:
        """A question is raised only while the subject is in view, where the keys being typed are meant for it."""
        in_view = self._screen.is_showing(self._agent)
        if outcome.result == "merged":
            self._sheet.start_afresh()
            self._say(outcome.text, "success")
            if in_view:
                await self._offer_to_discard_other_attempts()
            return
        self._say(outcome.text, "error")
        if outcome.checked and outcome.result == "check failed" and in_view:
            await self.show_check(outcome.checked)

    async def show_check(self, checked: CheckResult | None) -> None:
        if not checked:
            raise BandstandError("No check has run on these changes. /check sets one, and a merge runs it.")
        output = plain_output(checked["output"]).rstrip() or "It printed nothing."
        parts = [_text_part(piece) for piece in chunks(output)]
        may_overrule = not checked["passed"] and not self._sheet.is_settled
        actions = {"M": "merge anyway"} if may_overrule else {}
        pager = Pager(check_result(checked), parts, text=f"$ {checked['command']}", actions=actions)
        pager.scroller.top = None  # A test run ends with its summary.
        if await self._screen.ask(pager):
            # A failed check brings the copy up to date with the project, so this is a new decision on a newer review.
            await Decision(self._screen, self._sheet).merge(overrule=True)

    async def _offer_to_discard_other_attempts(self) -> None:
        others = [each for each in self._screen.desk.subjects if each.agent in self._review.subject.attempts]
        if not (others := [each for each in others if each.state not in ("merged", "discarded")]):
            return
        title = f"Discard the {count(len(others), 'other attempt')} at this task?"
        text = f"{named([each.name for each in others], 10)}. Each can still be brought back."
        if await self._screen.ask(Confirm(title, text, "discard", "keep")):
            for other in others:
                await self._app.request(Discard(other.agent))
            await self._screen.reread(self._agent)

    async def discard(self) -> None:
        self._require_free()
        if self._sheet.is_shared:
            await self.revert([pick(file) for file in self._review.files])
            return
        text = f"Drops {count(len(self._review.files), 'file')}. Pressing u brings them back."
        if self._is_working():
            text += f" {self._name} is still working, and is stopped."
        if await self._screen.ask(Confirm(f"Discard {self._name}?", text, "discard")):
            await self._carry_out(Discard(self._agent), f"Discarding {self._name}", f"Discarded {self._name}.")

    async def bring_back(self) -> None:
        if not (self._sheet.is_settled or self._review.subject.partly_merged):
            raise BandstandError("Only merged or discarded changes can be brought back.")
        self._screen.desk.require_idle(self._agent)
        if self._review.subject.state != "discarded":
            text = "Its merged changes are taken out, and await review again. Later work is kept."
            if not await self._screen.ask(Confirm(f"Undo the merge of {self._name}?", text, "undo")):
                return
        doing, done = f"Bringing back {self._name}", f"The changes of {self._name} await review again."
        await self._carry_out(BringBack(self._agent), doing, done)

    async def revert(self, drop: list[Pick]) -> None:
        self._require_free()
        if not self._sheet.is_shared:
            raise BandstandError("These changes are in a private copy. Press m to merge what you keep.")
        paths = {each.path for each in drop}
        files = [file for file in self._review.files if file.path in paths]
        entangled = [file for file in files if file.entangled]
        if not (drop := _without(drop, [file.path for file in entangled])):
            raise BandstandError(entangled_text(entangled) if entangled else "There is nothing to revert.")
        text = f"Takes {describe(drop)} out of the workspace."
        if entangled:
            text += f"\n{entangled_text(entangled)}"
        title = f"Revert changes by {self._name}?" if self._agent else "Revert these changes?"
        if not await self._screen.ask(Confirm(title, text, "revert")):
            return
        if edited := [file.path for file in files if file.edited_since and not file.entangled]:
            text = f"You have also edited: {named(edited, 10)}. With n those files stay as they are."
            anyway = await self._screen.ask(Confirm("Revert files that you edited too?", text, "revert", "keep mine"))
            drop = drop if anyway else _without(drop, edited)
            if anyway is None or not drop:
                return
        await self._carry_out(Revert(self._agent, drop), "Reverting", f"Reverted {describe(drop)}.")

    async def _carry_out(self, command: Command[None], doing: str, done: str) -> None:
        with self._screen.waiting(self._agent, doing):
            await self._request(command)
        self._sheet.start_afresh()
        self._say(done, "success")

    async def _request(self, command: Command[Reply]) -> Reply:
        """The review is read again after a refusal too, whose cause may be a change that is not yet shown."""
        try:
            reply = await self._app.request(command)
        except BandstandError:
            await self._screen.reread(self._agent)
            raise
        await self._screen.reread(self._agent)
        return reply

    def _require_free(self) -> None:
        self._sheet.require_open()
        self._screen.desk.require_idle(self._agent)

    def _say(self, text: str, style: str) -> None:
        self._screen.say(self._agent, text, style)


def _without(picks: list[Pick], paths: list[str]) -> list[Pick]:
    return [each for each in picks if each.path not in paths]


def _text_part(text: str) -> Part:
    return Part(lambda width, palette: wrap(spans(text), width, words=False), text)
