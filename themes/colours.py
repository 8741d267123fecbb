"""A theme is a name for each colour that the screen uses."""

from dataclasses import fields

from bandstand.runtime.base.frozen import frozen


@frozen
class Colours:
    """One theme. Each colour is `#rrggbb`, the name of a terminal colour, or `default` for the terminal's own."""

    name: str
    dark: bool
    background: str
    # Behind the user's messages, code and dialogs.
    surface: str
    text: str
    muted: str
    # Rules and empty meters; never text.
    line: str
    accent: str
    success: str
    warning: str
    error: str
    special: str
    # Backgrounds.
    selection: str
    added: str
    removed: str
    # Code.
    keyword: str
    string: str
    number: str
    function: str
    type: str

    @property
    def uses_terminal_colours(self) -> bool:
        return self.background == "default"


COLOUR_KEYS = [each.name for each in fields(Colours) if each.name not in ("name", "dark")]


def _theme(name: str, dark: bool, colours: str) -> Colours:
    return Colours(name, dark, **dict(pair.split("=") for pair in colours.split()))


# Surfaces are grey enough, and `added` green enough, to stay so on a terminal of 256 colours, such as tmux by default.
BUILT_IN = {
    theme.name: theme
    for theme in (
        _theme(
            "dusk",
            dark=True,
            colours="""background=#14161b surface=#1e2027 text=#d9dce3 muted=#9ba2b1 line=#343946
            accent=#82b4f0 success=#8fcb8f warning=#e8b968 error=#f28b8b special=#bfa3f2
            selection=#28344a added=#183021 removed=#321c20
            keyword=#c3a2f0 string=#9fcf9a number=#e8ad7d function=#82b4f0 type=#79cbc8""",
        ),
        _theme(
            "daylight",
            dark=False,
            colours="""background=#fbfaf7 surface=#efedea text=#25282e muted=#5b606b line=#d3d0c7
            accent=#1d5bb0 success=#24692f warning=#855400 error=#b3252b special=#7040b5
            selection=#d8e4f7 added=#e1f2df removed=#fbe4e2
            keyword=#7a36b0 string=#24692f number=#964709 function=#1d5bb0 type=#0b6668""",
        ),
        _theme(
            "contrast",
            dark=True,
            colours="""background=#000000 surface=#171717 text=#ffffff muted=#cfcfcf line=#8a8a8a
            accent=#7fd0ff success=#6dff8f warning=#ffe24d error=#ff9c9c special=#e5b3ff
            selection=#10386b added=#00300e removed=#3a0006
            keyword=#e5b3ff string=#6dff8f number=#ffc27a function=#7fd0ff type=#6ffff0""",
        ),
        _theme(
            "terminal",
            dark=True,
            colours="""background=default surface=default text=default muted=default line=default
            accent=blue success=green warning=yellow error=red special=magenta
            selection=default added=default removed=default
            keyword=magenta string=green number=yellow function=blue type=cyan""",
        ),
    )
}
DEFAULT_THEME = "dusk"
NO_COLOUR = Colours(name="no-colour", dark=True, **dict.fromkeys(COLOUR_KEYS, "default"))
