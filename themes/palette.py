"""A theme's colours as styles to draw with, and as a Textual theme."""

from rich.style import Style
from textual.theme import Theme

from bandstand.themes.colours import Colours


class Palette:
    def __init__(self, colours: Colours) -> None:
        self.colours = colours

        def ink(colour: str, *, quiet: bool = False) -> Style:
            return Style(color=colour) if colour != "default" else Style(dim=True) if quiet else Style()

        def fill(colour: str, otherwise: Style) -> Style:
            return Style(bgcolor=colour) if colour != "default" else otherwise

        self.base = Style(color=colours.text, bgcolor=colours.background)
        self.text, self.bold = Style(), Style(bold=True)
        self.muted, self.line = ink(colours.muted, quiet=True), ink(colours.line, quiet=True)
        self.accent, self.special = ink(colours.accent), ink(colours.special)
        self.success, self.warning, self.error = ink(colours.success), ink(colours.warning), ink(colours.error)
        self.keyword, self.string, self.number = ink(colours.keyword), ink(colours.string), ink(colours.number)
        self.function, self.type = ink(colours.function), ink(colours.type)
        self.surface = fill(colours.surface, Style())
        self.selection = fill(colours.selection, Style(reverse=True))
        self.added, self.removed = fill(colours.added, self.success), fill(colours.removed, self.error)
        self.match = self.warning + Style(underline=True, bold=True)
        self.current_match = self.warning + Style(reverse=True, bold=True)

    def textual_theme(self) -> Theme:
        colours, ansi = self.colours, self.colours.uses_terminal_colours

        def css(colour: str) -> str:
            return colour if colour.startswith("#") else f"ansi_{colour}"

        variables = {name: css(getattr(colours, name)) for name in ("muted", "line", "selection")}
        variables |= {"input-cursor-text-style": "reverse", "text-muted": css(colours.muted)}
        variables |= {"ansi-background": "ansi_default", "ansi-foreground": "ansi_default"}
        return Theme(
            # Textual restyles only when the name changes, and a theme's file may have been edited.
            name=f"bandstand-{abs(hash(colours))}",
            primary=css(colours.accent),
            warning=css(colours.warning),
            error=css(colours.error),
            success=css(colours.success),
            foreground=css(colours.text),
            background=css(colours.background),
            surface=css(colours.surface),
            panel=css(colours.surface),
            dark=colours.dark,
            ansi=ansi,
            variables=variables,
        )
