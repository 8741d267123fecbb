"""A theme's colours as styles to draw with, and as a Textual theme."""

from rich.style import Style
from textual.theme import Theme

from bandstand.themes.colours import Colours


class Palette:
    """The styles that widgets draw with. Where a theme leaves a colour to the terminal, dim or reverse stands in."""

    def __init__(self, colours: Colours) -> None:
        self.colours = colours

        def ink(colour: str, *, quiet: bool = False) -> Style:
            if colour != "default":
                return Style(color=colour)
            return Style(dim=True) if quiet else Style()

        def fill(colour: str, otherwise: Style) -> Style:
            return Style(bgcolor=colour) if colour != "default" else otherwise

        self.base = Style(color=colours.text, bgcolor=colours.background)
        self.text = Style()
        self.bold = Style(bold=True)
        self.muted = ink(colours.muted, quiet=True)
        self.line = ink(colours.line, quiet=True)
        self.accent = ink(colours.accent)
        self.special = ink(colours.special)
        self.success = ink(colours.success)
        self.warning = ink(colours.warning)
        self.error = ink(colours.error)
        self.keyword = ink(colours.keyword)
        self.string = ink(colours.string)
        self.number = ink(colours.number)
        self.function = ink(colours.function)
        self.type = ink(colours.type)
        self.surface = fill(colours.surface, Style())
        self.selection = fill(colours.selection, Style(reverse=True))
        self.added = fill(colours.added, self.success)
        self.removed = fill(colours.removed, self.error)
        self.match = self.warning + Style(underline=True, bold=True)
        self.current_match = self.warning + Style(reverse=True, bold=True)

    def textual_theme(self) -> Theme:
        colours = self.colours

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
            ansi=colours.uses_terminal_colours,
            variables=variables,
        )
