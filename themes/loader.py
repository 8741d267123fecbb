"""Users' themes: YAML files that change some or all of a built-in theme's colours."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from bandstand.runtime.base.files import read_document
from bandstand.runtime.base.frontmatter import parse_yaml
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.text import suggestion
from bandstand.runtime.exceptions import ConfigError
from bandstand.themes.colours import BUILT_IN, COLOUR_KEYS, DEFAULT_THEME, Colours

_COLOUR = re.compile(r"#[0-9a-f]{6}|default|(bright_)?(black|red|green|yellow|blue|magenta|cyan|white)")


def load_theme(path: Path) -> Colours:
    # YAML would read a bare `#rrggbb` as a comment, so it is put in quotes first.
    text = re.sub(r"(:[ \t]+)(#[0-9a-fA-F]{3,8})\b", r'\1"\2"', read_document(path))
    given = parse_yaml(text, path)

    def refuse(key: str, problem: str) -> ConfigError:
        line = next((n for n, line in enumerate(text.split("\n"), 1) if line.lstrip().startswith(key)), 1)
        return ConfigError(f"{short_path(path)}, line {line}: {problem}")

    base = given.pop("extends", "daylight" if given.get("dark") is False else DEFAULT_THEME)
    if not isinstance(base, str) or base not in BUILT_IN:
        raise refuse("extends", f"extends must be one of {', '.join(BUILT_IN)}.")
    changes: dict[str, Any] = {"name": str(given.pop("name", None) or "").strip() or path.stem}
    changes["dark"] = bool(given.pop("dark", BUILT_IN[base].dark))
    for key, value in given.items():
        if key not in COLOUR_KEYS:
            raise refuse(key, f'"{key}" is not a colour of a theme.{suggestion(key, COLOUR_KEYS)}')
        colour = re.sub(r"^#(.)(.)(.)$", r"#\1\1\2\2\3\3", str(value).lower())
        if not _COLOUR.fullmatch(colour):
            raise refuse(key, f'"{value}" is not a colour. Write #rrggbb, or a terminal colour such as blue.')
        changes[key] = colour
    return replace(BUILT_IN[base], **changes)


class Themes:
    """The built-in themes and the user's. A file that breaks keeps its last good version."""

    def __init__(self, home: Home) -> None:
        self._folder = home.settings / "themes"
        self._loaded: dict[Path, Colours] = {}
        self.problems: list[str] = []

    def load(self) -> dict[str, Colours]:
        before = self._loaded
        self._loaded = {}
        self.problems = []
        for path in sorted([*self._folder.glob("*.yaml"), *self._folder.glob("*.yml")]):
            try:
                self._loaded[path] = load_theme(path)
            except ConfigError as error:
                self.problems.append(str(error))
                if path in before:
                    self._loaded[path] = before[path]
        return BUILT_IN | {theme.name: theme for theme in self._loaded.values()}
