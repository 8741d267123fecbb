"""The four dialogs that every command is built from: pick, read, type and confirm."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.strip import Strip

from bandstand.app import desktop
from bandstand.app.base_app import BaseApp
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Canvas, Guarded, Row, bind, rule
from bandstand.widgets.choices import Choice, ChoiceList, narrowed
from bandstand.widgets.drawing.lines import Line, Part, hints, span, spans, spread, wrap
from bandstand.widgets.editor import Editor
from bandstand.widgets.scroller import START, Place, Scroller

T = TypeVar("T")
LIST_ROWS = 14
PREVIEW_ROWS = 7


class Paragraph(Canvas):
    def __init__(self, text: str = "", *, rows: int | None = None) -> None:
        super().__init__()
        self.text, self._fixed_rows = text, rows

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return [line.behind(Segment(" ")) for line in wrap(spans(self.text, self.palette.muted), width - 2)]

    def on_resize(self, event: events.Resize) -> None:
        self.set_rows(self._fixed_rows or len(self.draw(event.size.width, 0)))


class Dialog(ModalScreen[T | None], Guarded, Generic[T], inherit_bindings=False):
    """Dismisses with None when the user backs out."""

    BINDINGS = [bind("dialog.close", "escape,ctrl+c", "close", "Close")]

    def __init__(self, title: str, text: str, keys: Sequence[tuple[str, str]], *, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.heading, self.text, self._keys = title, text, keys
        self.footer = Row(self._footer)

    @property
    def base_app(self) -> BaseApp:
        return cast(BaseApp, self.app)

    def body(self) -> ComposeResult:
        yield from ()

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Row(lambda width, palette: spread([span(self.heading, palette.bold)], [], width))
            if self.text:
                yield Paragraph(self.text)
            yield Row(rule)
            yield from self.body()
            yield self.footer

    def _footer(self, width: int, palette: Palette) -> Line:
        if flash := self.base_app.flash:
            return spread([span(flash[0], palette.error if flash[1] == "error" else palette.accent)], [], width)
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


def _field(editor: Editor) -> Horizontal:
    marker = Row(lambda width, palette: Line([span(" › ", palette.accent)]), classes="marker")
    return Horizontal(marker, editor, classes="entry")


@dataclass(frozen=True)
class Picked:
    value: str
    # Ctrl+D chose it, for the picker's second action.
    other: bool = False


class Picker(Dialog[Picked]):
    BINDINGS = [
        bind("picker.up", "up,ctrl+p", "move(-1)", "Up"),
        bind("picker.down", "down,ctrl+n", "move(1)", "Down"),
        bind("picker.page_up", "pageup", "move(-10)", "A page up"),
        bind("picker.page_down", "pagedown", "move(10)", "A page down"),
        bind("picker.choose", "enter", "choose", "Choose"),
        bind("picker.other", "ctrl+d", "choose(True)", "The second action"),
    ]

    def __init__(
        self,
        title: str,
        choices: Sequence[Choice],
        *,
        text: str = "",
        start: str | None = None,
        query: str = "",
        verb: str = "choose",
        other: str = "",
        preview: Callable[[Choice], str] | None = None,
        highlighted: Callable[[Choice], None] | None = None,
        as_typed: Callable[[str], Choice | None] | None = None,
    ) -> None:
        super().__init__(title, text, [("↑↓", "move"), ("enter", verb), *([("ctrl+d", other)] if other else [])])
        self._choices, self._start, self._other = choices, start, other
        self._preview, self._highlighted, self._as_typed = preview, highlighted, as_typed
        self._search = Editor(query, placeholder="Type to search")
        self.list = ChoiceList(empty="Nothing matches")
        self._details = Paragraph(rows=PREVIEW_ROWS)
        self._query: str | None = None

    def body(self) -> ComposeResult:
        yield from (_field(self._search), self.list, Row(rule))
        if self._preview and self.app.size.height >= 24:
            yield from (self._details, Row(rule))

    def on_mount(self) -> None:
        self.set_focus(self._search)
        self._search.move_cursor(self._search.document.end)
        self._narrow()

    def on_text_area_changed(self) -> None:
        self._narrow()

    def update(self, choices: Sequence[Choice]) -> None:
        """Show newer facts, with the cursor on the same choice."""
        if self.is_current and self._query is not None and choices != self._choices:
            self._choices, self._query, current = choices, None, self.list.current
            self._narrow(current.value if current else None)

    def _narrow(self, keep: str | None = None) -> None:
        if (query := self._search.text.strip()) == self._query:
            return
        self._query, choices = query, narrowed(self._choices, query)
        typed = self._as_typed(query) if self._as_typed and query else None
        if typed and all(choice.value != typed.value for choice in choices):
            # Before loose matches, which would otherwise take the Enter that was meant for it.
            choices.insert(sum(query.lower() in choice.label.lower() for choice in choices), typed)
        room = self.app.size.height - 7 - (PREVIEW_ROWS + 1) * bool(self._preview) - 3 * bool(self.text)
        self.list.offer(
            choices,
            rows=max(1, min(len(self._choices) + bool(self._as_typed), LIST_ROWS, room)),
            start=keep or (None if query else self._start),
        )
        self._moved()

    def _moved(self) -> None:
        current = self.list.current
        self._details.text = self._preview(current) if self._preview and current else ""
        self._details.redraw()
        if self._highlighted and current:
            self._highlighted(current)

    def action_move(self, distance: int) -> None:
        self._narrow()
        self.list.move(distance)
        self._moved()

    def action_choose(self, other: bool = False) -> None:
        self._narrow()
        if self.list.current and (self._other or not other):
            self.finish(Picked(self.list.current.value, other))

    def on_choice_list_picked(self) -> None:
        self.action_choose()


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
        keys += [("tab", "next section")] * any(part.gap for part in parts[1:])
        super().__init__(title, text, keys, classes="full")
        self.scroller, self._actions = Scroller([_with_margin(part) for part in parts]), actions

    def body(self) -> ComposeResult:
        yield Horizontal(self.scroller, self.scroller.thumb, classes="reading")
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
        beyond = [place for place in starts[::step] if (place > here._replace(line=0) if step > 0 else place < here)]
        scroller.go_to(beyond[0] if beyond else here)

    def action_jump(self, start: bool) -> None:
        self.scroller.go_to(START if start else None)


def _with_margin(part: Part) -> Part:
    def draw(width: int, palette: Palette) -> list[Line]:
        return [line.behind(Segment(" ")) for line in part.draw(width - 2, palette)]

    return Part(draw, part.source, part.gap, part.stamp)


class _SecretField(Editor):
    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        if not self.text:
            return strip
        return Strip(
            [Segment("".join("•" if each != " " else " " for each in part.text), part.style) for part in strip]
        )


class Prompt(Dialog[str]):
    BINDINGS = [bind("prompt.accept", "enter", "accept", "Accept")]

    def __init__(self, title: str, *, text: str = "", value: str = "", secret: bool = False) -> None:
        super().__init__(title, text, [("enter", "accept")])
        self._editor = (_SecretField if secret else Editor)(value)
        self._editor.soft_wrap = False

    def body(self) -> ComposeResult:
        yield from (_field(self._editor), Row(rule))

    def on_mount(self) -> None:
        self.set_focus(self._editor)
        self._editor.move_cursor(self._editor.document.end)

    def action_accept(self) -> None:
        self.finish(self._editor.text.strip())


class Confirm(Dialog[bool]):
    BINDINGS = [bind("confirm.yes", "y", "answer(True)", "Yes"), bind("confirm.no", "n", "answer(False)", "No")]

    def __init__(self, title: str, text: str, yes: str, no: str = "cancel") -> None:
        super().__init__(title, text, [("y", yes), ("n", no)])

    def action_answer(self, yes: bool) -> None:
        self.finish(yes)
