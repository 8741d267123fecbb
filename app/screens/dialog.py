"""What every dialog shares: its frame, its footer and the way it closes."""

from collections.abc import Sequence
from typing import Generic, TypeVar, cast

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult
from textual.screen import ModalScreen

from bandstand.app.base_app import BaseApp
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Canvas, Guarded, Row, SideBySide, Stacked, bind, rule
from bandstand.widgets.drawing.lines import Line, hints, span, spans, spread, wrap
from bandstand.widgets.editor import Editor

T = TypeVar("T")


class Paragraph(Canvas):
    """Muted text that wraps, and is as tall as it needs to be unless `rows` fixes its height."""

    def __init__(self, text: str = "", *, rows: int | None = None) -> None:
        super().__init__()
        self.text = text
        self._fixed_rows = rows

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return [line.behind(Segment(" ")) for line in wrap(spans(self.text, self.palette.muted), width - 2)]

    def on_resize(self, event: events.Resize) -> None:
        self.set_rows(self._fixed_rows or len(self.draw(event.size.width, 0)))


class Dialog(ModalScreen[T | None], Guarded, Generic[T], inherit_bindings=False):
    """A frame with a title and key hints around a subclass's `body`. Its result is None if the user backs out."""

    BINDINGS = [bind("dialog.close", "escape,ctrl+c", "close", "Close")]

    def __init__(self, title: str, text: str, keys: Sequence[tuple[str, str]], *, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.heading = title
        self.text = text
        self._keys = keys
        self.footer = Row(self._footer)

    @property
    def base_app(self) -> BaseApp:
        return cast(BaseApp, self.app)

    def body(self) -> ComposeResult:
        yield from ()

    def compose(self) -> ComposeResult:
        with Stacked():
            yield Row(lambda width, palette: spread([span(self.heading, palette.bold)], [], width))
            if self.text:
                yield Paragraph(self.text)
            yield Row(rule)
            yield from self.body()
            yield self.footer

    def _footer(self, width: int, palette: Palette) -> Line:
        if flash := self.base_app.flash:
            message, severity = flash
            return spread([span(message, palette.error if severity == "error" else palette.accent)], [], width)
        return spread(hints([*self._keys, ("esc", "close")], palette, width - 2), [], width)

    def on_mount(self) -> None:
        self.base_app.notify("")

    def on_base_app_flashed(self) -> None:
        self.footer.redraw()

    def finish(self, result: T | None) -> None:
        if self.is_current:  # A second key press may arrive before the screen is gone.
            self.dismiss(result)

    def action_close(self) -> None:
        self.finish(None)


def entry_row(editor: Editor) -> SideBySide:
    """The editor, with a prompt marker before it."""
    marker = Row(lambda width, palette: Line([span(" › ", palette.accent)]), classes="marker")
    return SideBySide(marker, editor, classes="entry")
