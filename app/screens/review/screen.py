"""The review screen's keys that mark, comment and decide."""

from collections.abc import Callable, Sequence

from bandstand.app.client_app import ClientApp
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.review.comments import comment
from bandstand.app.screens.review.decisions import Decision
from bandstand.app.screens.review.desk import Desk
from bandstand.app.screens.review.reader import Reader
from bandstand.runtime.api.commands.review import CancelMerge
from bandstand.runtime.exceptions import BandstandError
from bandstand.widgets.canvas import bind
from bandstand.widgets.drawing.lines import Part
from bandstand.widgets.review.sheet import Sheet, pick


class ReviewScreen(Reader):
    """Where the user keeps or drops what agents changed."""

    BINDINGS = [
        bind("review.drop", "space", "drop", "Drop or keep the hunk; on a file's title, the file"),
        bind("review.drop_file", "f", "drop(True)", "Drop or keep the file"),
        bind("review.drop_all", "A", "drop_all", "Drop everything or, if anything is dropped, keep everything"),
        bind("review.comment", "c,enter", "comment", "Comment on the line, hunk or file"),
        bind("review.merge", "m", "merge", "Merge what is kept of a private copy"),
        bind("review.revert", "r", "revert", "In the workspace, revert what is dropped, or else the hunk"),
        bind("review.discard", "x", "discard", "Discard the copy; in the workspace, revert all that is shown"),
        bind("review.bring_back", "u", "bring_back", "Undo a merge or a discard"),
        bind("review.check", "o", "show_check", "The check's output"),
        bind("review.overrule", "M", "overrule", "Merge despite a failed check"),
        bind("review.cancel", "X", "cancel", "Stop the check that a merge waits for"),
        bind("review.help", "question_mark,f1", "help", "These keys"),
    ]

    def __init__(self, app: ClientApp, desk: Desk, sheet: Sheet, keys_page: Sequence[Part]) -> None:
        super().__init__(app, desk, sheet)
        self._keys_page = keys_page

    def key_hints(self) -> list[tuple[str, str]]:
        sheet, file, hunk = self.sheet, self.diff.file, self.diff.row.hunk
        moving = [("n p", "hunk"), ("tab", "file"), ("s", "columns"), ("/", "find"), ("esc", "close")]
        others = [("←→", "other agents")] if len(self.desk.subjects) > 1 else []
        if sheet.is_settled:
            return [
                ("u", "undo the merge" if sheet.review.subject.state == "merged" else "bring back"),
                *others,
                *moving,
            ]
        if not file:
            return [*others, ("esc", "close")]
        verb = "keep" if sheet.is_dropped(file, hunk) else "drop"
        deciding = [("r", "revert")] if sheet.is_shared else [("m", "merge"), ("x", "discard")]
        if sheet.review.subject.partly_merged:
            deciding.append(("u", "undo the merge"))
        return [("space", verb), *deciding, ("c", "comment"), *moving]

    def action_drop(self, whole_file: bool = False) -> None:
        if file := self.diff.file:
            hunk = None if whole_file else self.diff.row.hunk
            self._mark(lambda: self.sheet.toggle(file, hunk))

    def action_drop_all(self) -> None:
        self._mark(self.sheet.toggle_all)

    def _mark(self, change: Callable[[], None]) -> None:
        self.desk.notices.pop(self.agent, None)
        try:
            self.desk.require_idle(self.agent)
            change()
        except BandstandError as error:
            self.say(self.agent, str(error), "error")
        self.redraw()

    async def action_comment(self) -> None:
        await self.start(comment(self))

    async def action_merge(self) -> None:
        await self.start(Decision(self, self.sheet).merge())

    async def action_overrule(self) -> None:
        checked = self.sheet.review.checked
        await self.start(Decision(self, self.sheet).merge(overrule=bool(checked and not checked["passed"])))

    async def action_discard(self) -> None:
        await self.start(Decision(self, self.sheet).discard())

    async def action_bring_back(self) -> None:
        await self.start(Decision(self, self.sheet).bring_back())

    async def action_show_check(self) -> None:
        await self.start(Decision(self, self.sheet).show_check(self.sheet.review.checked))

    async def action_revert(self) -> None:
        file, hunk = self.diff.file, self.diff.row.hunk
        drop = self.sheet.picks(dropped=True)
        if file and not drop:
            drop = [pick(file, None if hunk is None else {hunk})]
        await self.start(Decision(self, self.sheet).revert(drop))

    def action_cancel(self) -> None:
        wait = self.desk.waits.get(self.agent)
        if wait and wait.can_cancel:
            self.owner.do(CancelMerge(self.agent))

    async def action_help(self) -> None:
        await self.start(self.ask(Pager("Keys of the review screen", self._keys_page)))
