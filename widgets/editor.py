"""A text field with the usual readline keys."""

import time

from textual.content import Content
from textual.geometry import Region
from textual.strip import Strip
from textual.widgets import TextArea

from bandstand.runtime.base.text import printable
from bandstand.widgets.canvas import Guarded, bind

# For this long after a cut, `just_cut` is true.
YANK_SECONDS = 5.0
# Keys that come closer together than this share a frame.
BURST_SECONDS = 0.01


class Editor(TextArea, Guarded, inherit_bindings=False):
    """The base of every text field. The app hands it text directly, so that text and bound keys keep their order."""

    BINDING_GROUP_TITLE = "Editing"
    BINDINGS = [
        bind("edit.left", "left,ctrl+b", "cursor_left", "Back a character"),
        bind("edit.right", "right", "cursor_right", "On a character"),
        bind("edit.word_left", "ctrl+left,alt+left,alt+b", "cursor_word_left", "Back a word"),
        bind("edit.word_right", "ctrl+right,alt+right,alt+f", "cursor_word_right", "On a word"),
        bind("edit.line_start", "ctrl+a,home", "cursor_line_start", "Start of the line"),
        bind("edit.line_end", "ctrl+e,end", "cursor_line_end", "End of the line"),
        bind("edit.select_left", "shift+left", "cursor_left(True)", "Select leftwards"),
        bind("edit.select_right", "shift+right", "cursor_right(True)", "Select rightwards"),
        bind("edit.backspace", "backspace,ctrl+h,shift+backspace", "delete_left", "Delete the character before"),
        bind("edit.delete", "delete", "delete_right", "Delete the character after"),
        bind("edit.cut_word", "ctrl+w,alt+backspace,ctrl+backspace", "cut_to('word_left')", "Cut the word before"),
        bind("edit.cut_next_word", "alt+d,alt+delete", "cut_to('word_right')", "Cut the word after"),
        bind("edit.cut_to_start", "ctrl+u", "cut_to('line_start')", "Cut to the start of the line"),
        bind("edit.cut_to_end", "ctrl+k", "cut_to('line_end')", "Cut to the end of the line"),
        bind("edit.yank", "alt+y", "yank", "Paste what was cut"),
        bind("edit.undo", "ctrl+underscore,ctrl+slash,ctrl+minus", "undo", "Undo the last edit"),
    ]

    def __init__(self, text: str = "", *, placeholder: str = "", id: str | None = None) -> None:
        super().__init__(text, id=id, highlight_cursor_line=False)
        self.set_reactive(TextArea.cursor_blink, False)  # A blink would wake an idle program twice a second.
        self.set_reactive(TextArea.match_cursor_bracket, False)
        self.set_placeholder(placeholder)
        self._cut = ""
        self._cut_at = -YANK_SECONDS
        self._painted_at = 0.0
        self._styled_theme: object = None

    def set_placeholder(self, text: str) -> None:
        self.placeholder = Content(printable(text))  # A plain string would be read as markup.

    def notify_style_update(self) -> None:
        self._styled_theme = None
        super().notify_style_update()

    @property
    def _can_be_drawn(self) -> bool:
        # Textual cannot wrap a placeholder to no width, nor style a field that has just been removed.
        return self.content_size.width > 0 and self.is_attached

    def render_line(self, y: int) -> Strip:
        """Textual also calls this by itself, to find what the mouse is over."""
        return super().render_line(y) if self._can_be_drawn else Strip.blank(0)

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._can_be_drawn:
            with self.reporting_faults():
                # `TextArea` would work its colours out afresh for each frame, which is a fifth of a key's cost.
                if self._theme is self._styled_theme:
                    return super(TextArea, self).render_lines(crop)
                self._styled_theme = self._theme
                return super().render_lines(crop)
        return [Strip.blank(crop.width)] * crop.height

    def undo(self) -> None:
        if self.history.undo_stack:
            # Textual scrolls before it puts the cursor back, and fails if the cursor's line has gone by then.
            self.move_cursor((0, 0))
            super().undo()

    def type(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def paint_now(self) -> None:
        """Show what was typed. Textual's own frame comes several passes of the loop later, behind other drawing."""
        is_shown = self.is_attached and self.screen.is_active and self.outer_size
        if is_shown and time.monotonic() - self._painted_at > BURST_SECONDS:
            self.screen._compositor.update_widgets({self})
            self.screen._compositor_refresh()
            self._painted_at = time.monotonic()

    def paste(self, text: str) -> None:
        self.type(printable(" ".join(text.splitlines())))

    def set_text(self, text: str) -> None:
        self.replace(text, (0, 0), self.document.end, maintain_selection_offset=False)

    @property
    def just_cut(self) -> bool:
        return time.monotonic() - self._cut_at < YANK_SECONDS

    def action_cut_to(self, where: str) -> None:
        here = self.cursor_location
        row, column = here
        line = self.document[row]
        there = {
            "line_start": (row, 0) if column else self.get_cursor_left_location(),
            "line_end": (row, len(line)) if column < len(line) else self.get_cursor_right_location(),
            "word_left": (row, line[:column].rstrip().rfind(" ") + 1) if column else self.get_cursor_left_location(),
            "word_right": self.get_cursor_word_right_location(),
        }[where]
        if cut := self.delete(here, there, maintain_selection_offset=False).replaced_text:
            self._cut = cut
            self._cut_at = time.monotonic()

    def action_yank(self) -> None:
        self.type(self._cut)
