"""What every Bandstand screen stands on: the theme, the keymap, ordered input, passing messages and fault handling."""

import logging
import os
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.message import Message
from textual.screen import Screen
from textual.timer import Timer

from bandstand import themes
from bandstand.app.keymap import bindings_by_id, checked_keymap
from bandstand.app.logs import log_file
from bandstand.runtime.base.files import read_json_object
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import describe_error, suggestion
from bandstand.runtime.exceptions import BandstandError, ConfigError
from bandstand.themes.colours import BUILT_IN, DEFAULT_THEME, NO_COLOUR, Colours
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Canvas, Guarded, key_name
from bandstand.widgets.editor import Editor

T = TypeVar("T")
log = logging.getLogger(__name__)
# A passing message stays long enough to be read.
SHORTEST_FLASH_SECONDS = 3
CHARACTERS_READ_A_SECOND = 15


class BaseApp(App[None], Guarded, inherit_bindings=False):
    """The part of an app that needs no runtime."""

    # The screens and widgets whose keys the `keymap` setting can change.
    KEY_OWNERS: ClassVar[Sequence[type[DOMNode]]] = (Editor,)
    CSS_PATH = os.path.join(os.path.dirname(themes.__file__), "bandstand.tcss")
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    class Flashed(Message):
        """Tells each screen that `flash`, the passing message, has changed."""

    TITLE = "bandstand"

    def __init__(self, home: Home) -> None:
        from bandstand.app.driver import ChatDriver

        self.colourless = bool(os.environ.get("NO_COLOR"))
        super().__init__(driver_class=ChatDriver, ansi_color=self.colourless or None)
        self.animation_level = "none"
        self.home = home
        self.bindings_by_id = bindings_by_id(self.KEY_OWNERS)
        # The passing message and its severity.
        self.flash: tuple[str, str] | None = None
        self.faults: list[str] = []
        self._fault_origins: set[object] = set()
        self.keys_pressed = 0
        self.preferences: Mapping[str, Any] = {}
        self._flash_timer: Timer | None = None
        self._keys: dict[str, str] = {}
        self._theme_files: Any = None
        self.look_problems = self.load_look()
        self.stylesheet.set_variables(self.get_css_variables())
        self._styled_with = self.palette.colours

    def load_look(self) -> list[str]:
        """Apply the theme and the keymap from the settings, and return what is wrong with them."""
        with suppress(ConfigError):  # The runtime reads the same file, and says what is wrong with it.
            self.preferences = read_json_object(self.home.config_file)
        name = str(self.preferences.get("theme") or DEFAULT_THEME)
        known = self.known_themes()
        problems = [*self._theme_files.problems] if self._theme_files else []
        if name not in known and not problems:
            problems.append(f'There is no theme "{name}".{suggestion(name, known)} /theme lists them.')
        self.use_colours(known.get(name, BUILT_IN[DEFAULT_THEME]))
        return problems + self._load_keymap()

    def reload_look(self) -> None:
        before = self.palette.colours
        if problems := self.load_look():
            self.notify(" ".join(problems), severity="warning")
        elif self.palette.colours != before:
            self.notify(f"Reloaded the theme {self.palette.colours.name}.")

    def known_themes(self) -> dict[str, Colours]:
        if not self._theme_files and (self.home.settings / "themes").is_dir():
            from bandstand.themes.loader import Themes

            self._theme_files = Themes(self.home)
        return dict(self._theme_files.load() if self._theme_files else BUILT_IN)

    def use_colours(self, colours: Colours) -> None:
        self.palette = Palette(NO_COLOUR if self.colourless else colours)
        theme = self.palette.textual_theme()
        self.register_theme(theme)
        self.theme = theme.name
        for screen in self.screen_stack:
            for canvas in screen.query(Canvas):
                canvas.redraw()

    def refresh_css(self, animate: bool = True) -> None:
        """Textual asks for this whenever a theme is set, even before the first frame, and parses every rule anew."""
        if self._styled_with != self.palette.colours:
            self._styled_with = self.palette.colours
            super().refresh_css(animate)

    def _load_keymap(self) -> list[str]:
        keymap, problems = checked_keymap(self.preferences.get("keymap"), self.bindings_by_id)
        self._keys = {name: keymap.get(name, binding.key) for name, (_, binding) in self.bindings_by_id.items()}
        if keymap or self.is_running:
            self.set_keymap(keymap)
        return problems

    def keys_for(self, binding_id: str) -> list[str]:
        return [key_name(key) for key in self._keys[binding_id].split(",")]

    def key_for(self, binding_id: str) -> str:
        return self.keys_for(binding_id)[0]

    def now(self) -> float:
        return time.time()

    async def on_event(self, event: events.Event) -> None:
        try:
            if isinstance(event, events.Key | events.Paste) and not event.is_forwarded and self._give_to_editor(event):
                return
            await super().on_event(event)
        except Exception as error:
            self.report(error)

    def _give_to_editor(self, event: events.Key | events.Paste) -> bool:
        """Returns whether an editor took the text. It skips the widget's queue, where a bound key could overtake it."""
        self.app_focus = True
        self.keys_pressed += 1
        if isinstance(event, events.Paste):
            if editor := self.editor_for(None):
                editor.paste(event.text)
            return bool(editor)
        typed = event.character or ""
        if len(typed) == 1 and _is_text(event.key, typed) and (editor := self.editor_for(event.key)):
            editor.type(typed)
            editor.paint_now()
            return True
        return False

    def editor_for(self, key: str | None) -> Editor | None:
        """Where a typed key, or with None a paste, goes."""
        return self.focused if isinstance(self.focused, Editor) else None

    async def run_action(
        self, action: Any, default_namespace: DOMNode | None = None, namespaces: Mapping[str, DOMNode] | None = None
    ) -> bool:
        try:
            return await super().run_action(action, default_namespace, namespaces)
        except Exception as error:
            self.report(error)
            return True

    def notify(self, message: str, *, severity: str = "information", timeout: float | None = None, **_: Any) -> None:
        """Show a passing line of plain text, in place of Textual's toast, which would cover part of the screen."""
        self.flash = (message, severity) if message else None
        if self._flash_timer:
            self._flash_timer.stop()
        if message:
            seconds = timeout or max(SHORTEST_FLASH_SECONDS, len(message) / CHARACTERS_READ_A_SECOND)
            self._flash_timer = self.set_timer(seconds, lambda: self.notify(""))
        for screen in self.screen_stack:
            screen.post_message(self.Flashed())

    def report(self, error: BaseException) -> None:
        """Show an error in one line. One that is not the user's doing goes to the log too, once."""
        text = describe_error(error)
        if not isinstance(error, BandstandError):
            # A fault in drawing comes back with each frame, and its words may differ each time.
            origin = type(error), *[(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)][-1:]
            if origin in self._fault_origins:
                return
            self._fault_origins.add(origin)
            self.faults.append(text)
            log.error("An unexpected error", exc_info=error)
            text = f"Something went wrong ({text}). Details: {short_path(log_file(self.home))}"
        self.notify(text, severity="error")

    async def dialog(self, screen: Screen[T | None]) -> T | None:
        """Show a dialog, and wait for its result. Call it from a worker."""
        return await self.push_screen_wait(screen)

    def action_terminal_closed(self) -> None:
        self.exit()

    def write_to_terminal(self, sequence: str) -> None:
        if self._driver and not self.is_headless:
            self._driver.write(sequence)


def _is_text(key: str, character: str) -> bool:
    # `isprintable` refuses joiners and wide spaces, which are part of emoji and of Chinese text.
    control = character < " " or "\x7f" <= character <= "\x9f"
    return not control and not any(modifier in key for modifier in ("ctrl+", "alt+", "super+", "meta+"))
