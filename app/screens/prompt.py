"""The dialog for typing a line of text."""

from rich.segment import Segment
from textual.app import ComposeResult
from textual.strip import Strip

from bandstand.app.screens.dialog import Dialog, entry_row
from bandstand.widgets.canvas import Row, bind, rule
from bandstand.widgets.editor import Editor


class _SecretField(Editor):
    """Shows dots in place of what is typed, so that a key never appears on the screen."""

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        if not self.text:
            return strip
        return Strip(
            [Segment("".join("•" if each != " " else " " for each in part.text), part.style) for part in strip]
        )


class Prompt(Dialog[str]):
    """Asks for one line of text."""

    BINDINGS = [bind("prompt.accept", "enter", "accept", "Accept")]

    def __init__(self, title: str, *, text: str = "", value: str = "", secret: bool = False) -> None:
        super().__init__(title, text, [("enter", "accept")])
        self._editor = _SecretField(value) if secret else Editor(value)
        self._editor.soft_wrap = False

    def body(self) -> ComposeResult:
        yield from (entry_row(self._editor), Row(rule))

    def on_mount(self) -> None:
        self.set_focus(self._editor)
        self._editor.move_cursor(self._editor.document.end)

    def action_accept(self) -> None:
        self.finish(self._editor.text.strip())
