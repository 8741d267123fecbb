"""What is asked about live conversations, in the chat and before it opens."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, Literal, TypeVar

from bandstand.app.base_app import BaseApp
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.dialog import Dialog
from bandstand.app.screens.picker import Picker
from bandstand.runtime.api.commands.live import LiveConversation
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.text import money, one_line
from bandstand.widgets.canvas import bind
from bandstand.widgets.choices import Choice

T = TypeVar("T")


class StopOrKeep(Dialog[Literal["stop", "keep"]]):
    """Asks what becomes of the work in hand."""

    BINDINGS = [
        bind("leaving.stop", "y", "answer('stop')", "Stop the work"),
        bind("leaving.keep", "k", "answer('keep')", "Keep it going"),
        bind("leaving.cancel", "n", "close", "Cancel"),
    ]

    def __init__(self, title: str, text: str, stop: str) -> None:
        super().__init__(title, text, [("y", stop), ("k", "keep it going"), ("n", "cancel")])

    def action_answer(self, answer: Literal["stop", "keep"]) -> None:
        self.finish(answer)


class ForkOrTakeOver(Dialog[str]):
    """Asks how to open a conversation that another terminal has. Its result is "fork" or "take over"."""

    BINDINGS = [
        bind("taken.fork", "y", "answer('fork')", "Open a fork"),
        bind("taken.take_over", "t", "answer('take over')", "Take it over"),
        bind("taken.cancel", "n", "close", "Cancel"),
    ]

    def __init__(self) -> None:
        text = "Another Bandstand has it open, and only one may write to it. Taking it over closes the chat there."
        super().__init__("Open a fork of it?", text, [("y", "fork"), ("t", "take it over"), ("n", "cancel")])

    def action_answer(self, answer: str) -> None:
        self.finish(answer)


class _OneDialog(BaseApp, Generic[T], inherit_bindings=False):
    """Shows one dialog, and ends with it."""

    def __init__(self, home: Home, dialog: Dialog[T]) -> None:
        super().__init__(home)
        self._dialog = dialog
        self._answer: T | None = None

    def ask(self) -> T | None:
        # The chat that follows needs an event loop on which nothing of this app is left.
        asyncio.run(self.run_async())
        return self._answer

    def on_mount(self) -> None:
        self.push_screen(self._dialog, self._answered)

    def _answered(self, answer: T | None) -> None:
        self._answer = answer
        self.exit()


def state_words(live: LiveConversation) -> str:
    return f"{live.state}, attached" if live.attached else live.state


def pick_live(home: Home, found: Sequence[LiveConversation]) -> LiveConversation | None:
    choices = [
        Choice(
            each.id,
            each.title or each.id,
            note=f"{Path(each.folder).name}  {state_words(each)}  {money(each.cost):>8}",
            keywords=f"{each.id} {each.folder}",
        )
        for each in found
    ]
    picked = _OneDialog(home, Picker("Attach", choices, verb="attach")).ask()
    return next(each for each in found if each.id == picked.value) if picked else None


def may_take_over(home: Home, live: LiveConversation) -> bool:
    text = f'"{one_line(live.title or live.id, 60)}" is open in another terminal. The chat closes there; work goes on.'
    return bool(_OneDialog(home, Confirm("Take it over?", text, "take over")).ask())
