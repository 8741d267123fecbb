"""The runtime's side of a client: one open conversation at a time, and at most one screen on it."""

import asyncio
import inspect
import os
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

from bandstand.runtime.api.client import Open, Parted, Parting, Target
from bandstand.runtime.api.command import Command, Reply, handlers_of, handles
from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.commands.choices import Choose
from bandstand.runtime.api.commands.live import AwaitCopyChoice, Detach, ListLive, LiveConversation, Quit
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.state import Status
from bandstand.runtime.api.unmerged import unmerged_warning
from bandstand.runtime.api.updates import LEAD, Notice, StatusChanged
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.tasks import Tasks
from bandstand.runtime.base.text import describe_error, one_line
from bandstand.runtime.conversation import Conversation
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.plans.commands import SetPlanMode
from bandstand.runtime.host import live, sockets, tour
from bandstand.runtime.host.door import Door
from bandstand.runtime.host.handlers import HostHandlers
from bandstand.runtime.host.neighbours import Neighbours
from bandstand.runtime.host.seat import Seat
from bandstand.runtime.host.stay import Stay
from bandstand.runtime.host.unsaved import Unsaved


class Host:
    """Decides which screen has the conversation and when the runtime ends, and passes each command to its handler."""

    def __init__(self, launched: Target, own_home: Home, seat: Seat, *, has_screen: bool = True) -> None:
        """`seat` is that of the front end which started the runtime."""
        self._own_home = own_home
        self._seat: Seat | None = seat
        self._has_screen = has_screen
        self._stay: Stay | None = None
        self._unsaved = Unsaved()
        self._switching = asyncio.Lock()
        self._tasks = Tasks()
        self._door = Door(own_home, self)
        self._neighbours = Neighbours(own_home, self._door, self._show_others_waiting)
        self._own = HostHandlers(launched, own_home)
        self.handlers = handlers_of(self, self._own)
        # The last screen to leave chose to let the work go on.
        self._was_detached = False
        # The look for other work in the open conversation's folder. See `_offer_private_copy`.
        self._copy_offer: asyncio.Task[asyncio.Task[bool] | None] | None = None
        self.ending = asyncio.Event()
        self._ended_by_user = True
        self._overdue = ""
        self._parting: Parting = "ended"

    async def close(self) -> None:
        """Stop and save everything. Call it once `ending` is set."""
        async with self._switching:
            try:
                self._unsaved.close()
                if self._stay:
                    await self._stay.close(by_user=self._ended_by_user, overdue=self._overdue)
            finally:
                tour.remove_scratch_folders()
                await self._neighbours.close()
                self._let_go(self._parting)
        await self._door.close()
        await self._tasks.close()

    def end(self, *, by_user: bool, overdue: str = "") -> None:
        """If it is not the user's choice, the agents at work are cut short. `overdue` tells of a time limit."""
        if not self.ending.is_set():
            self._ended_by_user, self._overdue = by_user, overdue
            self.ending.set()

    async def handle(self, command: Command[Reply], seat: Seat) -> Reply:
        """Commands start in their order, and wait while a conversation is being opened."""
        outcome: Any = None
        under_way: Any = nullcontext()
        async with self._switching:
            stay = self._stay
            if isinstance(command, Open | Detach | Quit):
                # These are for the screen that has the conversation, and no other command starts meanwhile.
                if seat is self._seat and not self.ending.is_set():
                    await self.handlers[type(command)](command)
            elif handler := self.handlers.get(type(command)):
                outcome = handler(command)
            elif stay:
                if not stay.offers.takes_as_going_on(command):
                    outcome = asyncio.wrap_future(stay.conversation.request(command))
                    under_way = stay.carrying_out_a_command()
            elif handler := self._own.without_conversation.get(type(command)):
                outcome = handler(command)
            else:
                raise BandstandError("No conversation is open.")
        with under_way:
            reply: Reply = await outcome if inspect.isawaitable(outcome) else outcome
        return reply

    @handles
    async def open(self, command: Open) -> None:
        if self._stay and command.target.id == self._stay.conversation.id:
            await self._apply_options(self._stay, command.target)
        else:
            await self._open(command.target)

    @handles
    async def detach(self, command: Detach) -> None:
        if command.hung_up:
            self._hang_up()
        elif not self._stay or self._stay.state() == "idle":
            self.end(by_user=True)
        elif obstacle := self._why_not_alone(self._stay):
            raise BandstandError(f"This conversation cannot go on in the background: {obstacle}.")
        else:
            self._was_detached = True
            self._go_on_alone(self._stay)

    @handles
    async def quit(self, command: Quit) -> None:
        self.end(by_user=True)

    async def _open(self, target: Target) -> None:
        self._unsaved.require_saved(target.id)
        llm = tour.scripted_model() if target.is_tour else None
        conversation = Conversation(
            target.options, id=target.id, folder=target.folder, home=target.home, attended=True, llm=llm
        )
        opened = Stay(target, conversation, self._neighbours.tell)
        await opened.open(has_screen=self._has_screen)
        before, self._stay = self._stay, opened
        self._was_detached = False
        self._own.conversation, self._own.in_tour = conversation, target.is_tour
        if before:
            before.hide()
        assert self._seat
        opened.show_to(self._seat)
        if before:
            await before.close(by_user=True)
            if not before.target.is_tour and (unmerged := unmerged_warning(before.engine.journal.view)):
                opened.engine.notices.warn_once(f"In the conversation that you left: {unmerged}")
        self._unsaved.switched_to(opened.engine.journal)
        if not target.is_tour:
            await self._door.open()
        if self._has_screen and not target.is_tour:
            opened.offers.continue_what_was_cut_short()
            self._neighbours.look()
            self._copy_offer = self._tasks.start(self._offer_private_copy(opened))

    async def _apply_options(self, stay: Stay, target: Target) -> None:
        """Flags such as --max-cost must hold when --continue attaches. They approve nothing that already waits."""
        given = {name: value for name, value in asdict(target.options).items() if value is not None}
        if given.pop("plan", None):
            await stay.engine.handle(SetPlanMode())
        if policy := given.pop("approval_policy", None):
            await stay.engine.handle(SetPolicy(policy, answers_waiting=False))
        if given:
            try:
                await stay.engine.handle(Choose(given))
            except BandstandError as error:  # Failing to open would end the screen, and the work with it.
                flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
                stay.engine.journal.publish(Notice(LEAD, f"Not applied: {flags}. {error}", "error", passing=True))

    async def _offer_private_copy(self, stay: Stay) -> asyncio.Task[bool] | None:
        """If it makes the offer, the task that it returns tells whether the user's choice was carried out."""
        if stay.engine.journal.log.exists or stay.target.options.worktree:
            return None
        if not (other := live.at_work_in(stay.target.folder, await self._neighbours.listed())):
            return None
        return self._tasks.start(self._follow_choice(stay, stay.offers.work_in_a_private_copy(other.title)))

    @handles
    async def await_copy_choice(self, command: AwaitCopyChoice) -> bool:
        stay = self._stay
        choice = await asyncio.shield(self._copy_offer) if self._copy_offer else None
        if not stay or not choice or choice.done():
            return True
        text = f'Your message is sent once you have answered: "{one_line(command.text, 60)}"'
        stay.engine.journal.publish(Notice(LEAD, text, passing=True))
        return await asyncio.shield(choice)

    async def _follow_choice(self, stay: Stay, card: asyncio.Task[bool]) -> bool:
        await asyncio.wait([card])
        if card.cancelled():
            return False
        return await self._move_to_copy(stay) if card.result() else True

    async def _move_to_copy(self, stay: Stay) -> bool:
        engine = stay.engine
        options = replace(engine.choices.options, worktree=True, approval_policy=engine.policy.name)
        async with self._switching:
            if stay is not self._stay or not self._seat or engine.journal.log.exists:
                return False
            try:
                if stay.target.id:  # The new one needs its name, and so its lock. Nothing has been said in it.
                    engine.journal.log.close()
                await self._open(replace(stay.target, options=options))
            except BandstandError as error:
                engine.journal.publish(Notice(LEAD, describe_error(error), "error", passing=True))
                return False
        return True

    def _hang_up(self) -> None:
        stay = self._stay
        if not stay or stay.state_of_agents() == "idle" or self._why_not_alone(stay):
            self.end(by_user=False)
            return
        choice = stay.engine.library.settings.on_hangup
        if choice == "auto":
            choice = "pause" if stay.engine.budget.cost_budget is None else "continue"
        if choice == "stop":
            self.end(by_user=False)
            return
        if choice == "pause":
            stay.pause()
        self._was_detached = False
        self._go_on_alone(stay)

    def _why_not_alone(self, stay: Stay) -> str:
        return "it is the scripted tour" if stay.target.is_tour else self._door.problem

    def _go_on_alone(self, stay: Stay) -> None:
        self._neighbours.stop_looking()
        stay.go_on_alone(lambda: self.end(by_user=False))
        self._let_go("paused" if stay.engine.team.held else "detached")

    def _let_go(self, how: Parting) -> None:
        seat, self._seat = self._seat, None
        if seat:
            seat.tell(Parted(LEAD, how))
            seat.pass_on()

    def _show_others_waiting(self, titles: list[str]) -> None:
        if self._stay and titles != list((journal := self._stay.engine.journal).view.status.others_waiting):
            journal.publish(StatusChanged(LEAD, dict(Status(others_waiting=titles))))

    @handles
    async def list_live(self, command: ListLive) -> list[LiveConversation]:
        own = self._stay.conversation.id if self._stay else None
        return [each for each in await THREADS.run(live.list_live, self._own_home) if each.id != own]

    # The rest is what the door calls.

    def greeting(self) -> dict[str, Any]:
        greeting = {"protocol": sockets.PROTOCOL, "release": sockets.release(), "pid": os.getpid()}
        if self._stay and not self._stay.target.is_tour:
            greeting |= self._stay.describe()
        return greeting

    def snapshot(self) -> Snapshot:
        assert self._stay
        return self._stay.snapshot()

    def look_at_others(self) -> None:
        if self._seat:
            self._neighbours.look()

    def stop_from_elsewhere(self) -> None:
        self._parting = "stopped elsewhere"
        self.end(by_user=True)

    async def attach(self, seat: Seat, conversation_id: object, *, take_over: bool) -> str:
        """Give a terminal the seat. Returns why not: "ended" or "taken"."""
        async with self._switching:
            stay = self._stay
            if self.ending.is_set() or not stay or stay.conversation.id != conversation_id:
                return "ended"
            if self._seat and not take_over:
                return "taken"
            self._let_go("taken over")
            self._seat, self._has_screen = seat, True
            stay.show_to(seat)
            self._neighbours.look()
            return ""

    async def lose(self, seat: Seat) -> None:
        """A screen has gone without a word. The work is left as the screen before it left it."""
        async with self._switching:
            if seat is self._seat and self._stay and not self.ending.is_set():
                if self._was_detached:
                    self._go_on_alone(self._stay)
                else:
                    self._hang_up()
