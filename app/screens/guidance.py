"""The words that help the user find their way: the empty state, the placeholder and the key hints."""

from typing import TYPE_CHECKING

from bandstand.runtime.base.text import count
from bandstand.runtime.updates import State
from bandstand.runtime.view import ConversationView
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.lines import BLANK, Line, cell, clip, span

if TYPE_CHECKING:
    from bandstand.app.screens.chat import ChatScreen

POLICIES = {
    "read-only": "agents read the workspace; all else asks",
    "low-risk": "reading, delegation and commands with a rule run; changes ask",
    "workspace": "edits in the workspace and sandboxed commands run without asking",
    "high-risk": "everything runs without asking",
}


def welcome(chat: "ChatScreen", width: int, palette: Palette) -> list[Line]:
    key, status = chat.owner.key_for, chat.owner.view.status
    tips = [
        ("@", "attach a file"),
        ("!", "run a command yourself"),
        ("/", "commands, such as /model, /budget, /resume and /undo"),
        (key("chat.policy"), "choose what runs without asking"),
        (key("chat.subagents"), "see, pause, message and stop subagents"),
        (f"{key('chat.palette')}  {key('chat.help')}", "every action, every key"),
    ]
    lines = [[], [span("Ask a question, describe a change, or split a job among subagents.")], []]
    lines += [[cell(keys, 13, palette.accent), span(words, palette.muted)] for keys, words in tips]
    if status and not status.get("model"):
        lines += [[], [span("No model is set up yet: /setup chooses one.", palette.warning)]]
    return [Line(clip([span("   "), *parts], width)) if parts else BLANK for parts in lines]


def placeholder(chat: "ChatScreen") -> str:
    agent = chat.agent
    if chat.focused not in (chat.composer, None):
        return f"{chat.owner.key_for('card.leave')} to write a message"
    if question := chat.composer.question:
        return f"Write your answer{', or a number' * bool(question.choices)}"
    if agent.spec:
        return f"Message {agent.name}"
    if agent.state in (State.FAILED, State.CUT_OFF, State.STOPPED):
        return "Write a message, or /retry"
    return "Write a message" if agent.state.ended else "Write a message; it is read before the next step"


def keys(chat: "ChatScreen") -> list[tuple[str, str]]:
    """What the focused part can do, the most useful first."""
    chosen = chat.subagents.selected
    if chat.focused is chat.subagents and chosen:
        held = chosen.state in (State.PAUSED, State.PAUSING)
        pairs = [("agents.pause", "resume" if held else "pause"), ("agents.stop", "stop")]
        if chosen.state.ended:
            pairs = [] if chosen.state is State.DONE else [("agents.continue", "continue")]
        pairs += [("agents.open", "open"), ("agents.message", "message"), ("agents.leave", "back")]
        pairs += [("agents.pause_all", "pause all"), ("agents.stop_all", "stop all")]
    elif chat.focused is chat.transcript:
        pairs = [("transcript.fold", "fold"), ("transcript.copy", "copy"), ("transcript.copy_code", "copy code")]
        pairs += [("transcript.leave", "back"), ("transcript.open_link", "link")]
    elif chat.find_bar:
        pairs = [("find.previous", "earlier"), ("find.next", "later"), ("find.close", "close")]
    elif chat.transcript.selected:
        pairs = [("chat.cancel", "copy")]
    else:
        pairs = [("composer.escape", "back to the lead")] if chat.agent.spec else []
        pairs += [("composer.down", "subagents")] if chat.owner.view.lead.children else []
        hints = [(chat.owner.key_for(name), words) for name, words in pairs]
        return [*hints, ("/", "commands"), (chat.owner.key_for("chat.help"), "help")]
    return [(chat.owner.key_for(name), words) for name, words in pairs]


def what_stops(view: ConversationView) -> str:
    live = sum(not agent.state.ended for agent in view.subagents())
    return f", which stops {count(live, 'subagent')}" if live else ""
