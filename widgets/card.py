"""A request that waits for the user. It never takes the focus by itself."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.message import Message

from bandstand.runtime.api.updates import LEAD, Asked
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.base.text import count, revealed
from bandstand.themes.palette import Palette
from bandstand.widgets.canvas import Canvas, bind
from bandstand.widgets.drawing.blocks import Block
from bandstand.widgets.drawing.boxes import FRAME, boxed
from bandstand.widgets.drawing.code import code_lines, diff_parts, files_in
from bandstand.widgets.drawing.lines import Line, Part, cell, chunks, clip, hanging, hints, span, spans, width_of, wrap
from bandstand.widgets.drawing.markdown import draw_block
from bandstand.widgets.drawing.parts import answer_parts, as_object, labelled_parts

# A card ignores answers for this long after it appears, so that a double press cannot answer the next request.
GUARD_SECONDS = 0.4

Scope = Literal["conversation", "project"]
# What the hints call a yes and a no. A question has no yes, since it needs an answer in words.
_ANSWER_WORDS = {
    "approval": ("approve", "deny"),
    "cap": ("raise", "stop"),
    "question": ("", "skip"),
    "plan": ("accept", "put aside"),
}


def request_parts(request: Asked) -> list[Part]:
    """Exactly what is asked, with nothing hidden."""
    if request.body_kind == "diff":
        files = files_in(revealed(request.body))
        # The subject names the file of an edit. A merge or a patch needs its files listed before their diffs.
        if not files or list(files) == [request.subject]:
            return diff_parts(request.body, exact=True)
        parts = diff_parts(request.body, exact=True, names=True)
        parts[0].gap = len(files) > 1
        return [Part(partial(_file_list, files), "\n".join(files)), *parts] if len(files) > 1 else parts
    if request.kind == "plan":
        return answer_parts(revealed(request.body))
    if request.kind == "approval" and request.body_kind == "text" and (arguments := as_object(request.body)):
        return labelled_parts(arguments, revealed)

    def draw(piece: str, first: bool, width: int, palette: Palette) -> list[Line]:
        if request.body_kind == "command":
            return hanging(
                code_lines(piece, "bash", width - 2, palette), Segment("$ " if first else "  ", palette.muted)
            )
        if request.kind == "question":
            return draw_block(Block("prose", piece), width, palette)
        return wrap(spans(piece), width, words=request.kind != "approval")

    pieces = chunks(revealed(request.body).rstrip("\n")) if request.body else []
    return [Part(partial(draw, piece, number == 0), piece) for number, piece in enumerate(pieces)]


def _file_list(files: dict[str, tuple[int, int]], width: int, palette: Palette) -> list[Line]:
    column = max(map(cell_len, files))
    lines = []
    for name, (added, removed) in files.items():
        counts = [span(f"  +{added:,}", palette.success), span(f" −{removed:,}", palette.error)]
        label = cell(name, column) if column + width_of(counts) <= width else span(name)
        lines += wrap([label, *counts], width, words=False)
    return lines


class Card(Canvas, can_focus=True):
    """Shows an approval, a question or a confirmation above the composer, and takes the user's answer."""

    BINDING_GROUP_TITLE = "Approval card"
    BINDINGS = [
        bind("card.approve", "y", "decide(True)", "Approve once"),
        bind("card.deny", "n", "decide(False)", "Deny"),
        bind("card.approve_all", "Y", "decide(True, True)", "Approve for all who ask the same"),
        bind("card.deny_all", "N", "decide(False, True)", "Deny for all who ask the same"),
        bind("card.always", "a", "offer_rule", "Always allow; shows the rule first"),
        bind("card.always_conversation", "c,left", "scope('conversation')", "Make the shown rule this conversation's"),
        bind("card.always_project", "p,right", "scope('project')", "Make the shown rule this project's"),
        bind("card.keep", "enter", "keep_rule", "Keep the shown rule, and approve"),
        bind("card.reason", "r", "screen.flow('write_answer')", "Deny with a reason, or write an answer"),
        bind("card.edit", "e", "edit_plan", "Edit a plan in $EDITOR"),
        bind("card.view", "v", "screen.flow('view_request')", "View in full"),
        bind("card.open", "o", "screen.open_asker", "Open the asker's transcript"),
        bind("card.leave", "escape,tab", "leave", "Back to the composer"),
        *(bind(f"card.choice_{number}", str(number), f"choose({number})", "") for number in range(1, 10)),
    ]

    @dataclass
    class Decided(Message):
        """The user has answered a request."""

        request: Asked
        yes: bool
        text: str = ""
        always: Scope | None = None
        all_alike: bool = False

    def __init__(self) -> None:
        super().__init__()
        self.request: Asked | None = None
        self.showing_rule = False
        self.space_above = False
        self._scope: Scope = "conversation"
        self._asker = ""
        # How many requests wait, and how many of those ask the same as the one shown.
        self._waiting = self._position = 0
        self._alike = 0
        self._max_rows = 0
        self._shown_at = 0.0
        self._answered: set[str] = set()
        # The last result of `_body_lines`, and what it was drawn for.
        self._body: tuple[list[Line], int] = [], 0
        self._body_key: object = None

    def show(self, view: ConversationView, max_rows: int, asker_first: str = "") -> None:
        """A request stays until it is answered, or until the user selects another agent that has one."""
        self._answered &= view.requests.keys()
        waiting = [each for each in view.requests.values() if each.id not in self._answered]
        shown = [each for each in waiting if self.request and each.id == self.request.id]
        chosen = [each for each in (*shown, *waiting) if each.agent == asker_first]
        request = next(iter(chosen or shown or waiting), None)
        if request is not self.request:
            self.request = request
            self.showing_rule = False
            self.guard()
        if request:
            asker = view.agents.get(request.agent)
            if asker and asker.name:
                self._asker = asker.name
            else:
                self._asker = "The agent" if request.agent == LEAD else ""
            self._alike = sum(bool(each.key) and each.key == request.key for each in waiting)
        self._waiting = len(waiting)
        self._position = waiting.index(request) + 1 if request else 0
        self._max_rows = max_rows
        self.set_rows(len(self.draw(self.screen.size.width, max_rows)))

    def guard(self) -> None:
        """Ignore answers for the next `GUARD_SECONDS`."""
        self._shown_at = time.monotonic()

    @property
    def ready(self) -> bool:
        return bool(self.request) and time.monotonic() - self._shown_at >= GUARD_SECONDS

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if not (request := self.request):
            return []
        palette = self.palette
        inner = width - 2 - FRAME
        ink = palette.accent if request.kind in ("question", "plan") else palette.warning
        title, corner, head = self._heading(request, ink, inner)
        foot = self._foot_lines(request, inner)[: max(0, self._max_rows - len(head) - 3)]
        room = max(1, self._max_rows - len(head) - len(foot) - 2)
        body, total = self._rule_lines(request, inner) if self.showing_rule else self._body_lines(request, inner)
        if total > room:
            more = f"… {count(total - room + 1, 'more line')}: {'' if self.has_focus else 'tab, then '}v shows all"
            body = [*body[: room - 1], Line([span(more, ink)])]
        keys = hints(self._hints(request), palette, inner - 2)
        lines = boxed(
            [*head, *body, *foot], width - 2, ink, top=(title, corner), bottom=(keys, []), heavy=self.has_focus
        )
        framed = [line.behind(Segment(" ")) for line in lines[-max(1, self._max_rows) :]]
        return [Line(), *framed] if self.space_above else framed

    def _heading(self, request: Asked, ink: Style, width: int) -> tuple[list[Segment], list[Segment], list[Line]]:
        """The title, the words for the corner, and lines for what the title has no room for."""
        palette = self.palette
        # A title in lower case continues the asker's name, except "<model> has no known price".
        about_asker = request.title[:1].islower() and not request.title.endswith("price")
        asker = f"{self._asker} " if about_asker else ""
        title = [span(asker, palette.bold + ink), span(request.title, palette.bold)]
        place, subject = (request.subject, "") if request.body_kind == "command" else ("", revealed(request.subject))
        short_place = place if len(place) < width // 3 else f"…{place[-(width // 3) :]}"
        position = f"{self._position} of {self._waiting}" if self._waiting > 1 else ""
        corner = [span(" · ".join(filter(None, [short_place, position])), palette.muted)]
        # A path is part of what is approved, so one that the title would cut short gets lines of its own.
        if width_of([*title, *corner]) + cell_len(subject) + 8 > width:
            return title, corner, wrap([span(subject)], width, words=False)[:3] if subject else []
        return [*title, span(f"  {subject}" if subject else "")], corner, []

    def _foot_lines(self, request: Asked, width: int) -> list[Line]:
        """The choices, and the reason for asking."""
        if self.showing_rule:
            return []
        lines = [line for at, text in enumerate(request.choices, 1) for line in self._choice(at, text, width)]
        if request.why:
            lines.append(Line(clip([span(f"Asking because {request.why}.", self.palette.muted)], width)))
        return lines

    def _choice(self, number: int, text: str, width: int) -> list[Line]:
        return hanging(wrap([span(text)], width - 3)[:2], Segment(f"{number}  ", self.palette.accent))

    def _body_lines(self, request: Asked, width: int) -> tuple[list[Line], int]:
        """The first lines, and about how many there are in all."""
        key = request, width, self.palette, self._max_rows
        if self._body_key != key:
            parts = request_parts(request)
            lines: list[Line] = []
            while parts and len(lines) <= self._max_rows:
                part = parts.pop(0)
                lines += [*([Line()] if part.gap else []), *part.draw(width, self.palette)]
            self._body = lines, len(lines) + sum(part.source.count("\n") + 1 for part in parts)
            self._body_key = key
        return self._body

    def _rule_lines(self, request: Asked, width: int) -> tuple[list[Line], int]:
        lines = [
            Line([span("Agents may then, without asking, "), span(f"in this {self._scope}:", self.palette.accent)])
        ]
        for rule in request.rules:
            lines += hanging(wrap(spans(revealed(rule), self.palette.bold), width - 2), Segment("  "))
        if request.body_kind == "diff":
            lines += wrap(
                [span("For every edit in the workspace, choose that policy in /approvals.", self.palette.muted)], width
            )
        return lines, len(lines)

    def _hints(self, request: Asked) -> list[tuple[str, str]]:
        key = self.host.key_for
        yes, no = _ANSWER_WORDS.get(request.kind, ("yes", "no"))
        if not self.has_focus:
            more = (key("composer.tab"), "more" if yes else "answer")
            return [(key("chat.approve"), yes), (key("chat.deny"), no), more] if yes else [more, (key("chat.deny"), no)]
        if self.showing_rule:
            other = "project" if self._scope == "conversation" else "conversation"
            pairs = [
                ("card.keep", "keep the rule"),
                (f"card.always_{other}", f"for this {other}"),
                ("card.leave", "back"),
            ]
            return [(key(name), words) for name, words in pairs]
        pairs = []
        if request.choices:
            pairs.append((f"1–{len(request.choices)}", "choose"))
        elif yes:
            pairs.append((key("card.approve"), yes))
        pairs.append((key("card.deny" if yes else "chat.deny"), no))
        if self._alike > 1:
            pairs.append((key("card.approve_all"), f"all {self._alike}"))
        if request.rules:
            pairs.append((key("card.always"), "always"))
        if request.kind == "plan":
            pairs[1:1] = [(key("card.edit"), "edit"), (key("card.reason"), "send back")]
        if writing := {"approval": "reason", "question": "write", "cap": "other amount"}.get(request.kind):
            pairs.append((key("card.reason"), writing))
        return [*pairs, (key("card.view"), "view"), (key("card.open"), "open"), (key("card.leave"), "back")]

    def answer(self, decided: Decided) -> None:
        self._answered.add(decided.request.id)
        self.guard()
        self.post_message(decided)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Only the keys that the card offers are its own. Any other is typing, and goes to the composer."""
        if not (request := self.request) or action == "leave":
            return True
        if self.showing_rule or action in ("scope", "keep_rule"):
            return self.showing_rule and action in ("scope", "keep_rule")
        offered = {
            "offer_rule": bool(request.rules),
            "choose": parameters in [(number + 1,) for number in range(len(request.choices))],
            "decide": request.kind != "question",
            "edit_plan": request.kind == "plan",
        }
        return offered.get(action, True)

    def action_decide(self, yes: bool, all_alike: bool = False) -> None:
        if not (self.ready and self.request):
            return
        if yes and self.request.kind == "plan":  # Accepting it involves more choices.
            self.call_next(self.screen.run_action, "flow('accept_plan')")
        elif not (yes and self.request.kind == "question"):
            self.answer(self.Decided(self.request, yes=yes, all_alike=all_alike))

    async def action_edit_plan(self) -> None:
        await self.screen.run_action("flow('edit_plan')")

    def action_choose(self, number: int) -> None:
        if self.ready and self.request and number <= len(self.request.choices):
            self.answer(self.Decided(self.request, yes=True, text=self.request.choices[number - 1]))

    async def action_offer_rule(self) -> None:
        self.showing_rule = True
        self._scope = "conversation"
        await self.screen.run_action("redraw")

    def action_scope(self, scope: Scope) -> None:
        self._scope = scope
        self.redraw()

    def action_keep_rule(self) -> None:
        if self.ready and self.request:
            self.answer(self.Decided(self.request, yes=True, always=self._scope))

    async def action_leave(self) -> None:
        showed_rule, self.showing_rule = self.showing_rule, False
        await self.screen.run_action("redraw" if showed_rule else "focus_composer")
