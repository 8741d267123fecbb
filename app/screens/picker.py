"""The dialog for picking from a list."""

from collections.abc import Callable, Sequence

from textual.app import ComposeResult

from bandstand.app.screens.dialog import Dialog, Paragraph, entry_row
from bandstand.runtime.base.frozen import frozen
from bandstand.widgets.canvas import Row, bind, rule
from bandstand.widgets.choices import Choice, ChoiceList, narrowed
from bandstand.widgets.editor import Editor

LIST_ROWS = 14
PREVIEW_ROWS = 7
# A terminal with fewer rows than this shows no preview.
PREVIEW_FROM_HEIGHT = 24
# The border, the title, the search field, the rules and the footer take these rows.
FRAME_ROWS = 7
# These rows are set aside for the text under the title.
TEXT_ROWS = 3


@frozen
class Picked:
    """The choice with which the user closed a `Picker`."""

    value: str
    # True if the user pressed Ctrl+D, which asks for the picker's second action.
    other: bool = False


class Picker(Dialog[Picked]):
    """A list that the user narrows by typing, and picks one choice from."""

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
        keys = [("↑↓", "move"), ("enter", verb)]
        if other:
            keys.append(("ctrl+d", other))
        super().__init__(title, text, keys)
        self._choices = choices
        self._start = start
        self._other = other
        self._preview = preview
        self._highlighted = highlighted
        self._as_typed = as_typed
        self._search = Editor(query, placeholder="Type to search")
        self.list = ChoiceList(empty="Nothing matches")
        self._details = Paragraph(rows=PREVIEW_ROWS)
        self._query: str | None = None

    def body(self) -> ComposeResult:
        yield from (entry_row(self._search), self.list, Row(rule))
        if self._preview and self.app.size.height >= PREVIEW_FROM_HEIGHT:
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
            current = self.list.current
            self._choices = choices
            self._query = None  # Otherwise `_narrow` would see the same query, and do nothing.
            self._narrow(current.value if current else None)

    def _narrow(self, keep: str | None = None) -> None:
        if (query := self._search.text.strip()) == self._query:
            return
        self._query = query
        choices = narrowed(self._choices, query)
        typed = self._as_typed(query) if self._as_typed and query else None
        if typed and all(choice.value != typed.value for choice in choices):
            # The typed text goes before the loose matches, so that Enter does not pick one of those instead.
            choices.insert(sum(query.lower() in choice.label.lower() for choice in choices), typed)
        self.list.offer(choices, rows=self._list_rows(), start=keep or (None if query else self._start))
        self._moved()

    def _list_rows(self) -> int:
        room = self.app.size.height - FRAME_ROWS
        if self._preview:
            room -= PREVIEW_ROWS + 1
        if self.text:
            room -= TEXT_ROWS
        wanted = len(self._choices) + (1 if self._as_typed else 0)
        return max(1, min(wanted, LIST_ROWS, room))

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
