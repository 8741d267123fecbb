"""The base of the widgets that draw their own lines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, cast

from rich.segment import Segment
from textual import events
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.geometry import Region
from textual.message import Message
from textual.message_pump import MessagePump
from textual.strip import Strip
from textual.widget import Widget

from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.lines import Line

_KEY_NAMES = {"escape": "esc", "up": "↑", "down": "↓", "pageup": "pgup", "pagedown": "pgdn", "slash": "/"}


class Host(Protocol):
    """What widgets need from the app."""

    palette: Palette

    def key_for(self, binding_id: str) -> str: ...

    def now(self) -> float: ...

    def report(self, error: Exception) -> None: ...


def bind(binding_id: str, keys: str, action: str, description: str) -> Binding:
    """Every binding has priority: Textual then runs it before it reads the next key, so fast typing keeps its order."""
    return Binding(keys, action, description, priority=True, id=binding_id)


def key_name(key: str) -> str:
    return "+".join(_KEY_NAMES.get(part, part) for part in key.strip().split("+"))


class Guarded(MessagePump):
    """Reports a handler's exception in one line. Textual would otherwise remove the widget, or end the app."""

    async def _dispatch_message(self, message: Message) -> None:
        try:
            await super()._dispatch_message(message)
        except Exception as error:
            cast(Host, self.app).report(error)

    @contextmanager
    def reporting_faults(self) -> Iterator[None]:
        """An exception ends the block and is reported, and the code after the block goes on."""
        try:
            yield
        except Exception as error:
            cast(Host, self.app).report(error)


class SideBySide(Horizontal, Guarded):
    """Textual's `Horizontal`, which a fault cannot remove."""


class Stacked(Vertical, Guarded):
    """Textual's `Vertical`, which a fault cannot remove."""


class Canvas(Widget, Guarded):
    """A widget that a subclass fills with lines in `draw`. Only the rows that changed are repainted."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "Canvas { height: 1; }"

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._strips: list[Strip] = []
        self._blank = Line()
        self._rows: int | None = None

    @property
    def host(self) -> Host:
        return cast(Host, self.app)

    @property
    def palette(self) -> Palette:
        return self.host.palette

    def draw(self, width: int, height: int) -> Sequence[Line | Strip]:
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self.size
        if not width or not height:
            return
        try:
            drawn = [*self.draw(width, height), *[self._blank] * height][:height]
            strips = [each if isinstance(each, Strip) else each.strip(width, self.palette) for each in drawn]
        except Exception as error:  # The rest of the screen must still be drawn.
            self.host.report(error)
            strips = [self._blank.strip(width, self.palette)] * height
        before, self._strips = self._strips, strips
        changed = [
            y for y, strip in enumerate(strips) if y >= len(before) or (strip is not before[y] and strip != before[y])
        ]
        if changed:
            self.refresh(Region(0, changed[0], width, changed[-1] - changed[0] + 1))

    def set_rows(self, rows: int) -> None:
        """Change the height. Only a real change costs a layout pass."""
        if rows != self._rows:
            self._rows = rows
            self.display = rows > 0
            self.styles.height = rows
        self.redraw()

    def on_resize(self, event: events.Resize) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        return self.render_lines(Region(0, y, self.size.width, 1))[0]

    def render_lines(self, crop: Region) -> list[Strip]:
        width, height = self.size
        if len(self._strips) != height or (self._strips and self._strips[0].cell_length != width):
            self.redraw()
        strips = self._strips[crop.y : crop.bottom]
        strips += [self._blank.strip(width, self.palette)] * (crop.height - len(strips))
        return strips if crop.width == width else [strip.crop(crop.x, crop.right) for strip in strips]


class Row(Canvas):
    """One line that a function draws."""

    def __init__(self, line: "LineMaker", *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._line = line

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return [self._line(width, self.palette)]


class LineMaker(Protocol):
    """Draws a `Row` at a given width."""

    def __call__(self, width: int, palette: Palette, /) -> Line: ...


def rule(width: int, palette: Palette) -> Line:
    return Line([Segment(" " + "─" * (width - 2), palette.line)])
