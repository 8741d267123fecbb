"""Running the chat in a terminal, and what is printed on leaving it."""

import os
import select
import shlex
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from bandstand.runtime.base.text import count, money, printable, short_number

if TYPE_CHECKING:
    from bandstand.app.chat_app import ChatApp

_PARTINGS = {
    "detached": "Detached: the work goes on in the background.",
    "paused": "Detached: the work is paused until you come back.",
    "taken over": "Another terminal has taken this conversation over.",
    "stopped elsewhere": "This conversation was stopped from another terminal.",
}


def tune() -> None:
    """Call before Textual is imported."""
    # A frame is drawn only when something changed, so a high rate costs nothing and cuts the wait for each key.
    os.environ.setdefault("TEXTUAL_FPS", "500")
    os.environ.setdefault("ESCDELAY", "30")
    # The runtime's thread would otherwise keep the interpreter for 5 ms each time the screen's thread needs it.
    sys.setswitchinterval(0.0005)


def run_chat(app: "ChatApp") -> int:
    for name in ("TEXTUAL_FPS", "ESCDELAY"):  # The agents' commands must not inherit what `tune` set.
        os.environ.pop(name, None)
    try:
        app.run()
    finally:
        app.client.stop()
    with suppress(OSError):  # The terminal may be gone.
        if not select.select([], [sys.stdout], [], 1)[1]:  # It has stopped reading, so printing would never return.
            return app.return_code or 0
        if app.failure:
            print(f"Error: {printable(app.failure)}", file=sys.stderr)
        print(printable(farewell(app)), end="", flush=True)
    return app.return_code or 0


def farewell(app: "ChatApp") -> str:
    from bandstand.runtime.api.unmerged import resume_command, unmerged_warning

    view = app.view
    if app.target.is_tour:
        return "That was a scripted tour: nothing was spent. Run `bandstand` to use a real model.\n"
    if not any(entry.kind != "notice" for entry in view.lead.entries) and not (view.spends or view.status.unsaved):
        return ""
    total, children = view.total, view.subagents()
    if total.unpriced:
        cost = "Cost unknown"
    elif view.cost_is_estimate:  # After a detach, this counts the replies that are still streaming.
        cost = f"Spent about {money(view.cost)}"
    else:
        cost = f"Spent {money(total.cost)}"
    conversation = shlex.quote(view.status.conversation)
    stopped = sum(child.ended_at >= app.chat.left_at and child.state == "stopped" for child in children)
    facts = [cost, f"{short_number(total.tokens)} tokens"]
    if children:
        subagents = count(len(children), "subagent")
        facts.append(f"{subagents} ({stopped} stopped on leaving)" if stopped else subagents)
    if problem := view.status.unsaved:
        facts.append(f"the latest messages were not saved: {problem}")
    how = app.parted.how if app.parted else "ended"
    lines = [*filter(None, [_PARTINGS.get(how)]), " · ".join(facts)]
    if app.parted and app.parted.goes_on:
        if how == "detached" and view.status.cap is None:
            lines[-1] += " · no spending cap"
        return "\n".join([*lines, f"Come back with: bandstand attach {conversation}\n"])
    lines.append(f"Resume with: {resume_command(view, app.target.folder)}")
    if unmerged := unmerged_warning(view):
        lines.append(unmerged)
    return "\n".join(lines) + "\n"
