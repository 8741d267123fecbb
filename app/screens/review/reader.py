"""The review screen's layout, and the keys that only look."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult

from bandstand.app import desktop
from bandstand.app.client_app import ClientApp
from bandstand.app.screens.dialog import Dialog
from bandstand.app.screens.picker import Picker
from bandstand.app.screens.prompt import Prompt
from bandstand.app.screens.review.desk import Desk, Wait, is_up_for_merging, signs_of_change
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.exceptions import BandstandError
from bandstand.themes.palette import Palette
from bandstand.widgets.bars import FRAMES_A_SECOND, SPINNER
from bandstand.widgets.canvas import Canvas, Row, SideBySide, Stacked, bind
from bandstand.widgets.choices import Choice
from bandstand.widgets.drawing.lines import Line, clip, hints, span, spans, spread, width_of, wrap
from bandstand.widgets.review.diff_view import DiffView, Spot
from bandstand.widgets.review.file_list import FileList
from bandstand.widgets.review.sheet import Sheet, named
from bandstand.widgets.review.summary import name_of, state_of, summary, tabs

T = TypeVar("T")
# From this width on the files are listed beside the diff, and below it above.
FILES_BESIDE_FROM = 110
STATUS_ROWS = 4
# While agents work, the review is read again at most this often.
REREAD_SECONDS = 1.0
REST_AFTER_READING = 4
# A key that starts something holds back the keys after it for at most this long.
TYPE_AHEAD_SECONDS = 1.0
_MARKS_IGNORED = "The chat's request to merge this ignores your marks. m in /diff follows them."


class Lines(Canvas):
    """As tall as the lines that a function draws."""

    def __init__(self, lines: Callable[[int, Palette], Sequence[Line]]) -> None:
        super().__init__()
        self._lines = lines

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return self._lines(width, self.palette)

    def fit(self, width: int) -> None:
        self.set_rows(len(self.draw(width, 0)))


class Reader(Dialog[None]):
    """Shows one subject at a time, and follows it as it changes. `ReviewScreen` adds the keys that decide."""

    DEFAULT_CSS = """
    Reader #panes { height: 1fr; layout: vertical; }
    Reader #panes.beside { layout: horizontal; }
    Reader #diff { width: 1fr; height: 1fr; }
    /* Their children cover them, so they need never be drawn. */
    Reader Vertical { visibility: hidden; }
    Reader Canvas { visibility: visible; }
    """
    BINDINGS = [
        bind("review.down", "down,j", "move(1)", "Down a line"),
        bind("review.up", "up,k", "move(-1)", "Up a line"),
        bind("review.page_down", "pagedown", "page(1)", "A page down"),
        bind("review.page_up", "pageup", "page(-1)", "A page up"),
        bind("review.half_down", "ctrl+d", "page(0.5)", "Half a page down"),
        bind("review.half_up", "ctrl+u", "page(-0.5)", "Half a page up"),
        bind("review.start", "home,g", "jump(True)", "Start"),
        bind("review.end", "end,G", "jump(False)", "End"),
        bind("review.next", "n", "next(1)", "The next hunk or, after a search, match"),
        bind("review.previous", "p,N", "next(-1)", "The hunk or match before"),
        bind("review.next_file", "tab,J", "file(1)", "The next file"),
        bind("review.previous_file", "shift+tab,K", "file(-1)", "The file before"),
        bind("review.go_to_file", "t", "go_to_file", "Go to a file by name"),
        bind("review.find", "slash,ctrl+f", "find", "Find text in the changes"),
        bind("review.next_subject", "right,l", "flip(1)", "The next agent or attempt"),
        bind("review.previous_subject", "left,h", "flip(-1)", "The agent or attempt before"),
        bind("review.go_to_subject", "a", "go_to_subject", "Go to an agent by name"),
        bind("review.split", "s", "split", "One column, or side by side"),
        bind("review.zoom", "z", "zoom", "Hide or show the list of files"),
        bind("review.copy", "y", "copy", "Copy the selection, or else the hunk"),
        bind("review.refresh", "ctrl+r", "reread", "Read the changes again"),
        bind("review.close", "q", "leave", "Close"),
    ]

    def __init__(self, app: ClientApp, desk: Desk, sheet: Sheet) -> None:
        super().__init__("Review", "", [], classes="full")
        self.owner, self.desk = app, desk
        self.diff = DiffView(sheet, self.redraw)
        self.files = FileList(self.diff)
        self._top = Lines(self._top_lines)
        self._status = Lines(self._status_lines)
        self._place = Row(self._place_line)
        self._panes = Stacked(id="panes")
        self._files_hidden = False
        self._shown_review = sheet.review
        self._reading = sheet, ""
        self._signs = signs_of_change(app.view)
        self._next_reading = 0.0
        self._ready_for_keys = asyncio.Event()

    @property
    def sheet(self) -> Sheet:
        return self.diff.sheet

    @property
    def agent(self) -> str:
        return self.sheet.review.subject.agent

    def key_hints(self) -> list[tuple[str, str]]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with Stacked():
            yield self._top
            with self._panes:
                yield self.files
                with Stacked(id="diff"):
                    yield self._place
                    yield SideBySide(self.diff, self.diff.thumb, classes="reading")
            yield from (self._status, self.footer)

    def on_mount(self) -> None:
        self.set_interval(1 / FRAMES_A_SECOND, self._tick)
        self.set_interval(REREAD_SECONDS, self._follow_changes)
        self.redraw()

    def on_resize(self, event: events.Resize) -> None:
        self.redraw()

    def redraw(self) -> None:
        if not self.footer.is_attached:
            return
        if self._shown_review is not self.sheet.review:
            if self._shown_review.files != self.sheet.files:
                self.diff.show(self.sheet)
            self._shown_review = self.sheet.review
        self._note_what_was_read()
        self._arrange()
        for canvas in (self.diff, self.files, self._place, self.footer):
            canvas.redraw()

    def _note_what_was_read(self) -> None:
        """A file is no longer flagged as updated once the cursor has been in it, and has left."""
        sheet, path = self._reading
        self._reading = self.sheet, self.diff.file.path if self.diff.file else ""
        if self._reading != (sheet, path) and any(file.path == path for file in sheet.files):
            sheet.updated.discard(path)

    def _arrange(self) -> None:
        width, height = self.app.size
        files = self.sheet.files
        beside = self.files.beside = width >= FILES_BESIDE_FROM
        self._panes.set_class(beside, "beside")
        self.files.display = len(files) > 1 and not self._files_hidden
        self.files.styles.width = min(48, max(34, width // 4)) if beside else width
        self.files.styles.height = "1fr" if beside else min(len(files), max(1, height // 6))
        self._top.fit(width)
        self._status.fit(width)

    def _top_lines(self, width: int, palette: Palette) -> list[Line]:
        review, subjects = self.sheet.review, self.desk.subjects
        current = [each.agent for each in subjects].index(self.agent)
        attempts = self.desk.attempts_with(review.subject)
        return [tabs(subjects, current, width, palette), *summary(review, attempts, width, palette)]

    def _place_line(self, width: int, palette: Palette) -> Line:
        """The rule above the diff names the cursor's file, whose own title may have scrolled away."""
        file, hunk = self.diff.file, self.diff.row.hunk
        left, right = [], []
        if file:
            place = f"file {self.diff.cursor.file + 1}/{len(self.sheet.files)}"
            place += f" · hunk {hunk + 1}/{len(file.hunks)}" if hunk is not None else ""
            right = [span(f" {place} ", palette.muted), Segment("─", palette.line)]
        if file and self.diff.rows and self.diff.rows[0][0][:2] > (self.diff.cursor.file, 0):
            left = clip([Segment("─ ", palette.line), span(f"{file.path} ")], width - 2 - width_of(right))
        return Line([Segment(" "), *left, Segment("─" * (width - 2 - width_of([*left, *right])), palette.line), *right])

    def _status_lines(self, width: int, palette: Palette) -> list[Line]:
        now = self.owner.now()
        lines = []
        for agent, wait in self.desk.waits.items():
            spinner = SPINNER[int(now * FRAMES_A_SECOND) % len(SPINNER)]
            cancel = "   X cancel" if wait.can_cancel and agent == self.agent else ""
            clock = span(f"{max(0, now - wait.since):.0f}s{cancel}", palette.muted)
            lines.append(spread([span(f"{spinner} {wait.text}", palette.accent)], [clock], width))
        if self.sheet.updated:
            updated = f"Changed since you looked: {named(sorted(self.sheet.updated))}"
            lines.append(spread([span(updated, palette.accent)], [], width))
        if is_up_for_merging(self.sheet, self.owner.view):
            lines.append(spread([span(_MARKS_IGNORED, palette.warning)], [], width))
        elif waiting := len(self.owner.view.requests):
            asking = f"In the chat, {count(waiting, 'request needs', 'requests need')} you. Your marks are kept."
            lines.append(spread([span(asking, palette.warning)], [], width))
        text, style = self.desk.notices.get(self.agent, ("" if self.sheet.files else "No changes are left.", "muted"))
        if text:
            lines[:0] = [line.behind(Segment(" ")) for line in wrap(spans(text, getattr(palette, style)), width - 2)]
        return [Line([Segment(" " + "─" * (width - 2), palette.line)]), *lines[:STATUS_ROWS]]

    def _footer(self, width: int, palette: Palette) -> Line:
        # A notice that came while its subject was out of sight is still passing by, and already shows above.
        notice = self.desk.notices.get(self.agent, ("", ""))[0]
        if self.owner.flash and self.owner.flash[0] != notice:
            return super()._footer(width, palette)
        always = hints([("?", "keys")], palette)
        keys = [("n p", "match"), ("esc", "end search")] if self.diff.pattern else []
        return spread(hints([*keys, *self.key_hints()], palette, width - 4 - width_of(always)), always, width)

    def _tick(self) -> None:
        if self.desk.waits and self.is_current:
            self._status.fit(self.app.size.width)

    def _follow_changes(self) -> None:
        """Nothing changes under a dialog, whose question is about what was on the screen."""
        if not self.is_current:
            return
        is_due = time.monotonic() >= self._next_reading and self.agent not in self.desk.waits
        if is_due and signs_of_change(self.owner.view) != self._signs:
            self.action_reread()
        self.redraw()

    def action_reread(self) -> None:
        async def reread() -> None:
            started = time.monotonic()
            try:
                await self.reread(self.agent)
            finally:
                # A large workspace is read less often, so that following it never takes most of a processor.
                self._next_reading = started + REST_AFTER_READING * (time.monotonic() - started)

        self._next_reading = math.inf
        self.owner.spawn(reread())

    async def reread(self, agent: str) -> Sheet:
        self._signs = signs_of_change(self.owner.view)
        await self.desk.list_subjects(self.owner)
        sheet = await self.desk.read(self.owner, agent)
        self.redraw()
        return sheet

    def say(self, agent: str, text: str, style: str = "accent") -> None:
        """Leave a notice on a subject. If that is out of sight, the notice passes by wherever the user is."""
        self.desk.notices[agent] = text, style
        if not self.is_showing(agent):
            self.owner.notify(text, severity="error" if style == "error" else "information")
        self.redraw()

    def is_showing(self, agent: str) -> bool:
        return self.owner.screen is self and agent == self.agent

    async def start(self, work: Coroutine[Any, Any, object]) -> None:
        """Run work in the background. Keys typed ahead wait until it asks or ends, so they reach what they were for."""
        ready = self._ready_for_keys = asyncio.Event()
        agent = self.agent

        async def guarded() -> None:
            try:
                await work
            except BandstandError as error:
                self.say(agent, str(error), "error")
            finally:
                ready.set()
                self.redraw()

        self.desk.notices.pop(agent, None)
        self.owner.spawn(guarded())
        with suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), TYPE_AHEAD_SECONDS)

    @contextmanager
    def waiting(self, agent: str, text: str, *, can_cancel: bool = False) -> Iterator[None]:
        """Say what is being done to a subject, for as long as it takes."""
        self.desk.notices.pop(agent, None)
        self.desk.waits[agent] = Wait(text, self.owner.now(), can_cancel)
        self._ready_for_keys.set()
        self.redraw()
        try:
            yield
        finally:
            self.desk.waits.pop(agent, None)

    async def ask(self, dialog: Dialog[T]) -> T | None:
        answer: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        await self.owner.push_screen(dialog, answer.set_result)
        self._ready_for_keys.set()
        return await answer

    async def open_subject(self, agent: str) -> None:
        self.diff.show(await self.desk.read(self.owner, agent))
        self._shown_review = self.sheet.review

    def action_move(self, step: int) -> None:
        self.diff.move(step)

    def action_page(self, pages: float) -> None:
        self.diff.move_by_page(pages)

    def action_jump(self, start: bool) -> None:
        self.diff.move_to_end(start=start)

    def action_file(self, step: int) -> None:
        self.diff.move_by_file(step)

    def action_next(self, step: int) -> None:
        if not self.diff.pattern:
            self.diff.move_by_hunk(step)
        elif not self.diff.find_next(step):
            self.diff.pattern = None
            self.owner.notify("Nothing in these changes matches.")

    async def action_flip(self, step: int) -> None:
        agents = [each.agent for each in self.desk.subjects]
        await self.start(self.open_subject(agents[(agents.index(self.agent) + step) % len(agents)]))

    async def action_go_to_subject(self) -> None:
        async def choose() -> None:
            choices = [
                Choice(each.agent, name_of(each), one_line(each.task), f"{count(each.files, 'file')}, {state_of(each)}")
                for each in self.desk.subjects
            ]
            if picked := await self.ask(Picker("Whose changes?", choices, start=self.agent)):
                await self.open_subject(picked.value)

        await self.start(choose())

    async def action_go_to_file(self) -> None:
        async def choose() -> None:
            choices = [
                Choice(each.path, each.path, ", ".join(each.authors), f"+{each.added} −{each.removed}")
                for each in self.sheet.files
            ]
            picked = await self.ask(Picker("Go to a file", choices))
            paths = [each.path for each in self.sheet.files]
            if picked and picked.value in paths:
                self.diff.put_cursor(Spot(paths.index(picked.value), 0), at_top=True)

        await self.start(choose())

    async def action_find(self) -> None:
        async def find() -> None:
            if text := await self.ask(Prompt("Find in these changes")):
                # As in most editors, a capital letter makes the search exact.
                self.diff.pattern = re.compile(re.escape(text), re.IGNORECASE if text == text.lower() else 0)
                self.action_next(1)

        await self.start(find())

    def action_split(self) -> None:
        self.diff.toggle_split()
        self.redraw()

    def action_zoom(self) -> None:
        self._files_hidden = not self._files_hidden
        self.redraw()

    def action_copy(self) -> None:
        file, hunk = self.diff.file, self.diff.row.hunk
        if selected := self.diff.selected_text():
            self.diff.clear_selected()
            text, what = selected, "the selection"
        elif file and hunk is not None:
            text, what = "\n".join(file.hunks[hunk].lines), "the hunk"
        elif file:
            text, what = file.path, "the path"
        else:
            return
        self.owner.spawn(desktop.copy(self.owner, text, what))

    def action_close(self) -> None:
        if self.diff.selected:
            self.action_copy()
        elif self.diff.pattern:
            self.diff.pattern = None
            self.redraw()
        else:
            self.action_leave()

    def action_leave(self) -> None:
        if self.desk.waits:
            self.owner.notify("The work goes on, and you will be told how it ends.")
        elif any(sheet.has_drops and is_up_for_merging(sheet, self.owner.view) for sheet in self.desk.sheets.values()):
            self.owner.notify(_MARKS_IGNORED, severity="warning")
        elif any(sheet.has_drops for sheet in self.desk.sheets.values()):
            self.owner.notify("/diff still has your marks. They count only when you merge or revert there.")
        self.sheet.updated.clear()
        self.finish(None)
