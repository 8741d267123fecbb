"""The dialog for reading a document."""

from collections.abc import Mapping, Sequence

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult

from bandstand.app import desktop
from bandstand.app.screens.dialog import Dialog
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Row, SideBySide, bind, rule
from bandstand.widgets.drawing.lines import Line, Part
from bandstand.widgets.scroller import START, Place, Scroller


class Pager(Dialog[str]):
    """Fills the screen with a document. `actions` maps keys to what they do; the key pressed is the result."""

    BINDINGS = [
        bind("pager.up", "up,k", "scroll(-1)", "Up"),
        bind("pager.down", "down,j", "scroll(1)", "Down"),
        bind("pager.page_up", "pageup,b", "page(-1)", "A page up"),
        bind("pager.page_down", "pagedown,space", "page(1)", "A page down"),
        bind("pager.start", "home,g", "jump(True)", "Start"),
        bind("pager.end", "end,G", "jump(False)", "End"),
        bind("pager.next", "tab", "section(1)", "The next section"),
        bind("pager.previous", "shift+tab", "section(-1)", "The section before"),
        bind("pager.close", "q,f1", "close", "Close"),
    ]

    def __init__(self, title: str, parts: Sequence[Part], *, text: str = "", actions: Mapping[str, str] = {}) -> None:
        keys = [*actions.items(), ("↑↓ pgup pgdn", "scroll")]
        if any(part.gap for part in parts[1:]):
            keys.append(("tab", "next section"))
        super().__init__(title, text, keys, classes="full")
        self.scroller = Scroller([_with_margin(part) for part in parts])
        self._actions = actions

    def body(self) -> ComposeResult:
        yield SideBySide(self.scroller, self.scroller.thumb, classes="reading")
        yield Row(rule)

    def on_key(self, event: events.Key) -> None:
        if event.key in self._actions:
            self.finish(event.key)

    def action_close(self) -> None:
        if selected := self.scroller.selected_text():
            self.scroller.clear_selected()
            self.run_worker(desktop.copy(self.base_app, selected, "the selection"))
        else:
            self.finish(None)

    def action_scroll(self, distance: int) -> None:
        self.scroller.scroll_lines(distance)

    def action_page(self, pages: int) -> None:
        self.scroller.scroll_pages(pages)

    def action_section(self, step: int) -> None:
        scroller = self.scroller
        here = scroller.rows[0][0] if scroller.rows else START
        starts = [Place(at, 0, 0) for at, part in enumerate(scroller.parts) if part.gap or not at]
        if step > 0:
            beyond = [place for place in starts if place > here._replace(line=0)]
        else:
            beyond = [place for place in reversed(starts) if place < here]
        scroller.go_to(beyond[0] if beyond else here)

    def action_jump(self, start: bool) -> None:
        self.scroller.go_to(START if start else None)


def _with_margin(part: Part) -> Part:
    def draw(width: int, palette: Palette) -> list[Line]:
        return [line.behind(Segment(" ")) for line in part.draw(width - 2, palette)]

    return Part(draw, source=part.source, gap=part.gap, stamp=part.stamp)
