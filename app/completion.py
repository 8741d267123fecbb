"""What `/` and `@` offer."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bandstand.app.command_list import COMMANDS, find_command
from bandstand.app.file_search import FileIndex
from bandstand.app.skill_names import REPLACEABLE, typed_as
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.base.walk import list_files
from bandstand.widgets.choices import Choice, narrowed

# A bare @ lists the files again if the listing is older than this.
FRESH_SECONDS = 10
# Only this many characters before the cursor are searched for an @.
LONGEST_MENTION = 300


class Completions:
    """Suggests commands, their arguments, subagents and files for the text before the composer's cursor."""

    def __init__(
        self, view: Callable[[], ConversationView], folder: Callable[[], Path], ask_again: Callable[[], object]
    ):
        self._view = view
        self._folder = folder
        self._ask_again = ask_again
        self._index = FileIndex([])
        self._listed_folder: Path | None = None
        self._listed_at = 0.0

    def __call__(self, before: str) -> tuple[int, Sequence[Choice]]:
        if match := re.fullmatch(r"/([^\s/]*)", before):
            return len(before), narrowed(self._commands(), match[1])
        if (match := re.fullmatch(r"/(\S+) (\S*)", before)) and (command := find_command(match[1])) and command.values:
            return len(match[2]), narrowed([Choice(each, each, final=True) for each in command.values], match[2])
        if match := re.search(r"(?<![^\s(])@([^\s:@]*)$", before[-LONGEST_MENTION:]):
            return len(match[0]), self._mentions(match[1], first=len(match[0]) == len(before))
        return 0, []

    def _commands(self) -> list[Choice]:
        status = self._view().status
        choices = [
            Choice(
                value=f"/{each.name} ",
                label=f"/{each.name} {each.arguments}".strip(),
                detail=each.description,
                final="<" not in each.arguments,
                keywords=" ".join(each.aliases),
            )
            for each in COMMANDS
            if not (each.name in REPLACEABLE and each.name in status.skills)
        ]
        choices += [Choice(f"{typed_as(name)} ", typed_as(name), text, "skill") for name, text in status.skills.items()]
        prompts = (name for name in status.prompts if not find_command(name))
        return choices + [Choice(f"/{name} ", f"/{name}", status.prompts[name], "prompt") for name in prompts]

    def _mentions(self, query: str, *, first: bool) -> list[Choice]:
        folder = self._folder()
        if self._listed_folder != folder or (not query and time.monotonic() - self._listed_at > FRESH_SECONDS):
            self._listed_folder = folder
            self._listed_at = time.monotonic()
            threading.Thread(target=self._list, args=[folder], daemon=True).start()
        children = self._view().subagents() if first else []
        named = [Choice(f"@{each.name} ", each.name, str(each.state), "subagent") for each in children]
        paths, finished = self._index.search(query)
        if not finished:
            self._ask_again()
        files = [Choice(_mention(path), path) for path in paths]
        return [*(each for each in named if query.lower() in each.label), *files]

    def _list(self, folder: Path) -> None:
        self._index = FileIndex(list_files(folder))
        self._ask_again()


def _mention(path: str) -> str:
    if " " in path:
        return f'@"{path}" '
    # No space follows a folder, so that completion goes on inside it.
    return f"@{path}" if path.endswith("/") else f"@{path} "
