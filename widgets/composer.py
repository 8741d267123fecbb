"""Where the user writes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from textual.message import Message

from bandstand.runtime.api.updates import Asked
from bandstand.runtime.base.text import count, printable
from bandstand.widgets.canvas import bind
from bandstand.widgets.choices import Choice, ChoiceList
from bandstand.widgets.editor import Editor

COLLAPSED_FROM_LINES = 12
COLLAPSED_FROM_CHARACTERS = 1500
MAX_PASTE_CHARACTERS = 2_000_000
LONGEST_PLAIN_DRAFT = 10_000
COMPLETION_ROWS = 8
_PASTE = re.compile(r"\[(?:Paste \d+: [\d,]+ \w+|Picture \d+: \d+×\d+)\]")

# From the text before the cursor: how many of its last characters a choice replaces, and the choices.
Completer = Callable[[str], tuple[int, Sequence[Choice]]]


class Composer(Editor):
    """The message field, with history, completion, and short tokens in place of long pastes."""

    BINDING_GROUP_TITLE = "Composer"
    BINDINGS = [
        bind("composer.send", "enter", "send", "Send, or queue while the agent works"),
        bind("composer.newline", "shift+enter,alt+enter,ctrl+j", "newline", "New line; so is \\ then Enter"),
        bind("composer.up", "up", "up", "Take back a queued message, else go through history"),
        bind("composer.down", "down", "down", "On an empty composer, enter the subagent list"),
        bind("composer.tab", "tab", "tab", "Complete; on an empty composer, focus the approval card"),
        bind("composer.escape", "escape", "escape", "Interrupt the agent, or leave a subagent's view"),
        bind("composer.history", "ctrl+r", "screen.flow('search_history')", "Search earlier messages"),
        bind("composer.delete", "ctrl+d", "delete_or_quit", "Quit on an empty composer"),
    ]

    @dataclass
    class Submitted(Message):
        """The user has sent the draft, with its pastes expanded."""

        text: str
        # The question that this answers. It must have been open ever since the user began typing.
        answers: Asked | None = None

    def __init__(self, completions: ChoiceList, complete: Completer) -> None:
        super().__init__()
        self.earlier: list[str] = []
        self.has_queue = False
        self.question: Asked | None = None
        # The question that was open when the user began the draft.
        self._begun_under: Asked | None = None
        # The draft as `take_back` left it, until the user types.
        self._returned = ""
        self.max_rows = 10
        self._completions = completions
        self._complete = complete
        # How many characters before the cursor a completion replaces.
        self._replaces = 0
        # The text for which the user closed the completions.
        self._dismissed = ""
        self._pastes: dict[str, str] = {}
        self._tokens_made = 0
        # How far back in history the text is from, and the draft that it displaced.
        self._recalled = 0
        self._draft = ""
        self._rows = 1

    @property
    def full_text(self) -> str:
        return _PASTE.sub(lambda match: self._pastes.get(match[0], match[0]), self.text)

    def type(self, text: str) -> None:
        # A slash typed after a message came back begins a command, such as /redo or /retry, so the message makes way.
        if text == "/" and self.text and self.text == self._returned:
            self.put_aside()
        if not self.text:
            self._begun_under = self.question
        self._returned = ""
        super().type(text)

    def put_aside(self) -> None:
        """Clear the draft. It stays within reach, in the history."""
        self.earlier.append(self.full_text)
        self.set_text("")

    def take_back(self, text: str) -> None:
        """Put a message that will not be sent after all back in the composer, ahead of the draft."""
        draft = self.full_text
        self.set_draft("\n\n".join(filter(None, [text, draft])))
        self._returned = "" if draft else self.text

    def paste(self, text: str) -> None:
        if len(text) > MAX_PASTE_CHARACTERS:
            self.app.notify(
                "That paste is over the limit of 2 million characters. Name the file with @.", severity="error"
            )
        elif text:
            self.type(self._collapsed(text.replace("\r\n", "\n").replace("\r", "\n")))
        else:  # Some terminals paste nothing when the clipboard holds a picture.
            self.call_later(self.screen.run_action, "paste_picture")

    def add_picture(self, mention: str, width: int, height: int) -> None:
        # A mention counts only as a word of its own.
        apart = self.get_text_range((0, 0), self.cursor_location)[-1:].strip()
        self.type(f"{' ' if apart else ''}{self._token('Picture', f'{width}×{height}', mention)} ")

    def set_draft(self, text: str) -> None:
        self._begun_under = None
        # The text is whole, so whatever in it looks like a token only quotes one.
        for quoted in _PASTE.findall(text):
            self._pastes.pop(quoted, None)
        self.set_text(self._collapsed(text) if len(text) > LONGEST_PLAIN_DRAFT or printable(text) != text else text)

    def _collapsed(self, text: str) -> str:
        """A token that stands for long text, and for any that holds control characters or quotes a token in use."""
        lines = text.rstrip("\n").count("\n") + 1
        is_short = lines < COLLAPSED_FROM_LINES and len(text) < COLLAPSED_FROM_CHARACTERS
        if is_short and printable(text) == text and not self._pastes.keys() & _PASTE.findall(text):
            return text
        return self._token("Paste", count(lines, "line") if lines > 1 else count(len(text), "character"), text)

    def _token(self, kind: str, size: str, text: str) -> str:
        while True:
            self._tokens_made += 1
            if (token := f"[{kind} {self._tokens_made}: {size}]") not in self.text:
                self._pastes[token] = text
                return token

    def _widen_to_paste(self, column: int) -> bool:
        """Select the whole token that a deletion at this column would break."""
        if not self.selection.is_empty:
            return False
        row = self.cursor_location[0]
        for match in _PASTE.finditer(self.document[row]):
            if match[0] in self._pastes and match.start() <= column < match.end():
                self.selection = type(self.selection)((row, match.start()), (row, match.end()))
                return True
        return False

    def action_delete_left(self) -> None:
        self._widen_to_paste(self.cursor_location[1] - 1)
        super().action_delete_left()

    def action_delete_right(self) -> None:
        self._widen_to_paste(self.cursor_location[1])
        super().action_delete_right()

    def action_cut_to(self, where: str) -> None:
        if where == "word_left" and self._widen_to_paste(self.cursor_location[1] - 1):
            super().action_delete_left()
        else:
            super().action_cut_to(where)

    def on_text_area_changed(self) -> None:
        self.fit()
        self.suggest()

    def on_resize(self) -> None:
        self.fit()

    def fit(self) -> None:
        rows = max(1, min(self.wrapped_document.height, self.max_rows))
        if rows != self._rows:
            self._rows = self.styles.height = rows
            self.call_after_refresh(self.scroll_cursor_visible)

    def suggest(self) -> None:
        text = self.text
        quiet = text == self._dismissed or self._is_recalled or not ("@" in text or text.startswith("/"))
        choices: Sequence[Choice] = []
        if quiet:
            self._replaces = 0
        else:
            self._replaces, choices = self._complete(self.get_text_range((0, 0), self.cursor_location))
        if choices or self._completions.choices:
            self._completions.offer(choices, rows=min(len(choices), COMPLETION_ROWS, self.max_rows))

    def _accept(self, choice: Choice) -> None:
        row, column = self.cursor_location
        self.replace(choice.value, (row, column - self._replaces), (row, column), maintain_selection_offset=False)
        self.suggest()

    @property
    def _is_recalled(self) -> bool:
        return 0 < self._recalled <= len(self.earlier) and self.full_text == self.earlier[-self._recalled]

    def action_send(self) -> None:
        row, column = self.cursor_location
        if column and self.document[row][column - 1] == "\\":
            self.replace("\n", (row, column - 1), (row, column), maintain_selection_offset=False)
            return
        self.suggest()
        typed = self.document[row][column - self._replaces : column]
        choice = self._completions.current
        if choice and choice.value.strip() != typed and (typed or self._completions.moved):
            self._accept(choice)
            if not choice.final:
                return
        text = self.full_text
        if text.strip():
            self.set_text("")
            self._recalled = 0
            self.post_message(self.Submitted(text, self.question if self.question is self._begun_under else None))

    def action_newline(self) -> None:
        self.type("\n")

    async def action_tab(self) -> None:
        self.suggest()
        if choice := self._completions.current:
            self._accept(choice)
        elif not self.text:
            await self.screen.run_action("focus_card")

    async def action_escape(self) -> None:
        if self._completions.choices:
            self._dismissed = self.text
            self.suggest()
        else:
            await self.screen.run_action("escape")

    async def action_up(self) -> None:
        if self._completions.choices:
            self._completions.move(-1)
        elif not self.text and self.has_queue:
            await self.screen.run_action("take_back")
        elif self._is_recalled or self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(1)
        else:
            self.action_cursor_up()

    async def action_down(self) -> None:
        if self._completions.choices:
            self._completions.move(1)
        elif not self.text:
            await self.screen.run_action("focus_subagents")
        elif self._is_recalled:
            self._recall(-1)
        else:
            self.action_cursor_down()

    def _recall(self, distance: int) -> None:
        if not self._is_recalled:
            self._recalled = 0
            self._draft = self.full_text
        self._recalled = min(max(self._recalled + distance, 0), len(self.earlier))
        self.set_draft(self.earlier[-self._recalled] if self._recalled else self._draft)

    async def action_delete_or_quit(self) -> None:
        if self.text:
            self.action_delete_right()
        else:
            await self.screen.run_action("command('quit')")
