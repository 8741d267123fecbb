"""The words that help the user find their way: the empty state, the placeholder and the key hints."""

from typing import Literal

from bandstand.app.client_app import ClientApp
from bandstand.runtime.api.goal import is_finished
from bandstand.runtime.api.state import is_unmerged
from bandstand.runtime.api.updates import Asked, State
from bandstand.runtime.api.view import AgentView, ConversationView
from bandstand.runtime.base.text import count
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing.lines import BLANK, Line, cell, clip, span

Focus = Literal["composer", "card", "subagents", "overview", "transcript", "find"]

POLICIES = {
    "read-only": "agents read the workspace; all else asks",
    "low-risk": "reading, delegation and commands with a rule run; changes ask",
    "workspace": "edits in the workspace and sandboxed commands run without asking",
    "high-risk": "everything runs without asking",
}

# How far back the footer looks for a running command.
_LATEST_ROWS = 20


def welcome(app: ClientApp, width: int, palette: Palette) -> list[Line]:
    key = app.key_for
    status = app.view.status
    tips = [
        ("@", "attach a file"),
        ("!", "run a command yourself"),
        ("/", "commands, such as /model, /budget, /resume and /undo"),
        (key("chat.policy"), "choose what runs without asking"),
        (key("chat.subagents"), "see, pause, message and stop subagents"),
        (key("chat.overview"), "the whole team at a glance"),
        (f"{key('chat.palette')}  {key('chat.help')}", "every action, every key"),
    ]
    lines = [[], [span("Ask a question, describe a change, or split a job among subagents.")], []]
    lines += [[cell(keys, 13, palette.accent), span(words, palette.muted)] for keys, words in tips]
    if status and not status.model:
        lines += [[], [span("No model is set up yet: /setup chooses one.", palette.warning)]]
    return [Line(clip([span("   "), *parts], width)) if parts else BLANK for parts in lines]


def placeholder(app: ClientApp, agent: AgentView, focus: Focus, question: Asked | None) -> str:
    if focus == "overview":
        return f"{app.key_for('agents.write')} to write a message, {app.key_for('agents.leave')} to go back"
    if focus != "composer":
        return f"{app.key_for('card.leave')} to write a message"
    if question:
        return "Write your answer, or a number" if question.choices else "Write your answer"
    if agent.spec:
        return f"Message {agent.name}"
    if agent.state in (State.FAILED, State.CUT_OFF, State.STOPPED):
        goal = agent.facts.goal
        return f"Write a message, or {'/goal resume' if goal and not is_finished(goal) else '/retry'}"
    return "Write a message" if agent.state.ended else "Write a message; it is read before the next step"


def keys(
    app: ClientApp, agent: AgentView, focus: Focus, chosen: AgentView | None, *, has_selection: bool
) -> list[tuple[str, str]]:
    """What the focused part can do, the most useful first."""
    if focus in ("subagents", "overview") and chosen:
        held = chosen.state in (State.PAUSED, State.PAUSING)
        pairs = [("agents.pause", "resume" if held else "pause"), ("agents.stop", "stop")]
        if chosen.state.ended:
            pairs = [] if chosen.state is State.DONE else [("agents.continue", "continue")]
        if is_unmerged(chosen.facts.copy) and chosen.state.ended:
            pairs.insert(0, ("agents.changes", "review"))
        elif any(tally and tally["files"] for tally in (chosen.facts.copy, chosen.facts.shared_changes)):
            pairs.append(("agents.changes", "changes"))
        pairs += [("agents.open", "open"), ("agents.message", "message"), ("agents.leave", "back")]
        pairs += [("chat.overview", "overview")] if focus == "subagents" else []
        if any(not each.state.ended for each in app.view.subagents()):
            pairs += [("agents.pause_all", "pause all"), ("agents.stop_all", "stop all")]
    elif focus == "transcript":
        pairs = [("transcript.fold", "fold"), ("transcript.copy", "copy"), ("transcript.copy_code", "copy code")]
        pairs += [("transcript.leave", "back"), ("transcript.open_link", "link")]
    elif focus == "find":
        pairs = [("find.previous", "earlier"), ("find.next", "later"), ("find.close", "close")]
    elif has_selection:
        pairs = [("chat.cancel", "copy")]
    else:
        pairs = [("composer.escape", "back to the lead")] if agent.spec else []
        if any(each.name == "execute_command" and each.status == "running" for each in agent.entries[-_LATEST_ROWS:]):
            pairs.append(("chat.background", "to background"))
        if app.view.lead.children:
            pairs += [("composer.down", "subagents"), ("chat.overview", "overview")]
        hints = [(app.key_for(name), words) for name, words in pairs]
        return [*hints, ("/", "commands"), (app.key_for("chat.help"), "help")]
    return [(app.key_for(name), words) for name, words in pairs]


def what_stops(view: ConversationView) -> str:
    live = sum(not agent.state.ended for agent in view.subagents())
    effects = [f"stops {count(live, 'subagent')}"] if live else []
    if view.status.unsaved:
        effects.append("loses the messages that are not saved")
    instead = "; /detach keeps them going" if live else ""
    return f", which {' and '.join(effects)}{instead}" if effects else ""
