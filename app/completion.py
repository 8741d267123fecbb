"""What `/` and `@` offer."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bandstand.app.commands import COMMANDS, find_command
from bandstand.runtime.base.walk import list_files
from bandstand.runtime.view import ConversationView
from bandstand.widgets.choices import Choice, in_order, narrowed

SHOWN = 30
RANKED = 400
FRESH_SECONDS = 10


class FileIndex:
    """Paths as one string, so that a search of 100,000 runs inside `str.find` and `re`."""

    def __init__(self, paths: Sequence[str]) -> None:
        folders = {path.rpartition("/")[0] + "/" for path in paths if "/" in path}
        everything = sorted((path for path in (*paths, *folders) if "\n" not in path), key=len)
        self._original = {path.lower(): path for path in everything}
        self._text = "\n" + "\n".join(self._original) + "\n"
        # The last query that was searched to the end, and all the paths that matched it.
        self._narrowed = "", self._text

    def search(self, query: str) -> list[str]:
        query = query.lower()
        text = self._narrowed[1] if query.startswith(self._narrowed[0]) else self._text
        found: dict[str, None] = {}
        for needle in (f"\n{query}", f"/{query}", query):
            at, wanted = 0, len(found) + RANKED
            while len(found) < wanted and (at := text.find(needle, at)) >= 0 and (end := text.find("\n", at + 1)) > 0:
                found[text[text.rfind("\n", 0, at + 1) + 1 : end]] = None
                at = end
        if len(found) < SHOWN and query:
            loose = re.finditer(f"\n({in_order(query)}[^\n]*+)", text)
            matches = [match[1] for match, _ in zip(loose, range(RANKED), strict=False)]
            if len(matches) < RANKED:
                self._narrowed = query, "\n" + "\n".join(matches) + "\n"
            found |= dict.fromkeys(matches)

        def rank(path: str) -> tuple[bool, bool, bool, int]:
            name = path.rstrip("/").rpartition("/")[2]
            return (
                not (name.startswith(query) or path.startswith(query)),
                query not in name,
                query not in path,
                len(path),
            )

        return [self._original[path] for path in sorted(filter(None, found), key=rank)[:SHOWN]]


class Completions:
    def __init__(self, view: Callable[[], ConversationView], folder: Callable[[], Path], indexed: Callable[[], object]):
        self._view, self._folder, self._indexed = view, folder, indexed
        self._index = FileIndex([])
        self._listed: tuple[Path | None, float] = None, 0.0

    def __call__(self, before: str) -> tuple[int, Sequence[Choice]]:
        if match := re.fullmatch(r"/([^\s/]*)", before):
            return len(before), narrowed(self._commands(), match[1])
        if (match := re.fullmatch(r"/(\S+) (\S*)", before)) and (command := find_command(match[1])) and command.values:
            return len(match[2]), narrowed([Choice(each, each, final=True) for each in command.values], match[2])
        if match := re.search(r"(?<![^\s(])@([^\s:@]*)$", before[-300:]):
            return len(match[0]), self._mentions(match[1], first=len(match[0]) == len(before))
        return 0, []

    def _commands(self) -> list[Choice]:
        status = self._view().status
        choices = [
            Choice(
                f"/{each.name} ",
                f"/{each.name} {each.arguments}".strip(),
                each.description,
                "",
                "<" not in each.arguments,
                " ".join(each.aliases),
            )
            for each in COMMANDS
        ]
        for kind in ("skills", "prompts"):
            named = status.get(kind, {}).items()
            choices += [
                Choice(f"/{name} ", f"/{name}", text, kind[:-1]) for name, text in named if not find_command(name)
            ]
        return choices

    def _mentions(self, query: str, *, first: bool) -> list[Choice]:
        folder = self._folder()
        if self._listed[0] != folder or (not query and time.monotonic() - self._listed[1] > FRESH_SECONDS):
            self._listed = folder, time.monotonic()
            threading.Thread(target=self._list, args=[folder], daemon=True).start()
        children = self._view().subagents() if first else []
        named = [Choice(f"@{each.name} ", each.name, str(each.state), "subagent") for each in children]
        files = [Choice(_mention(path), path) for path in self._index.search(query)]
        return [*(each for each in named if query.lower() in each.label), *files]

    def _list(self, folder: Path) -> None:
        self._index = FileIndex(list_files(folder))
        self._indexed()


def _mention(path: str) -> str:
    return f'@"{path}" ' if " " in path else f"@{path}" + " " * (not path.endswith("/"))
