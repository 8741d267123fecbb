"""Finding text in the transcript."""

from textual.app import ComposeResult
from textual.widget import Widget

from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Guarded, Row, bind
from bandstand.widgets.drawing.lines import Line, span, spread
from bandstand.widgets.editor import Editor
from bandstand.widgets.transcript import MAX_MATCHES, Transcript


class FindField(Editor):
    """Searches the transcript as the user types, and steps through the matches from the newest."""

    BINDING_GROUP_TITLE = "Find"
    BINDINGS = [
        bind("find.previous", "enter,up", "step(-1)", "The match before"),
        bind("find.next", "down,shift+enter", "step(1)", "The match after"),
        bind("find.close", "escape", "screen.focus_composer", "Close"),
    ]

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(placeholder="Find in this transcript")
        self._transcript = transcript
        self._match_index = 0
        self._query = ""
        self.counter = Row(self._count, id="find-count")

    def on_text_area_changed(self) -> None:
        self._search()

    def _search(self) -> None:
        if self.text != self._query:
            self._query = self.text
            self._transcript.find(self.text)
            self._match_index = len(self._transcript.matches) - 1
            self._show_match()

    def reset(self) -> None:
        self.load_text("")
        self._search()

    def action_step(self, distance: int) -> None:
        self._search()
        self._match_index += distance
        self._show_match()

    def _show_match(self) -> None:
        if matches := self._transcript.matches:
            self._match_index %= len(matches)
            self._transcript.go_to_match(self._match_index)
        self.counter.redraw()

    def _count(self, width: int, palette: Palette) -> Line:
        total = len(self._transcript.matches)
        if total:
            more = "+" if total >= MAX_MATCHES else ""
            text = f"{self._match_index + 1} of {total}{more}"
        else:
            text = "no matches" if self.text else ""
        return spread([], [span(text, palette.muted)], width)


class FindBar(Widget, Guarded):
    """The row above the composer that holds the search field and the count of matches.

    Closing only hides it, because Textual may still draw a widget that is being removed.
    """

    DEFAULT_CSS = "FindBar { height: 1; layout: horizontal; } #find-label { width: 7; } #find-count { width: 18; }"

    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self.field = FindField(transcript)

    def compose(self) -> ComposeResult:
        yield Row(lambda width, palette: Line([span(" find", palette.accent)]), id="find-label")
        yield self.field
        yield self.field.counter
