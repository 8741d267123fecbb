"""The terminal and the desktop around the chat: title, notifications, clipboard and editor."""

import asyncio
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from bandstand.app.base_app import BaseApp
from bandstand.runtime.api.goal import is_finished, needs_user
from bandstand.runtime.api.view import ConversationView
from bandstand.runtime.base.files import decode_document
from bandstand.runtime.base.home import repository_root
from bandstand.runtime.base.text import one_line, printable, well_formed
from bandstand.runtime.exceptions import BandstandError

# The user is called only if the state lasts this long.
CALL_AFTER_SECONDS = 0.4


class Attention:
    """Keeps the terminal's title up to date, and calls the user when work ends or waits for them."""

    def __init__(self, app: BaseApp) -> None:
        self._app = app
        self._title = ""
        self._state = ""

    def update(self, view: ConversationView) -> None:
        if view.requests:
            state = "needs you"
        elif view.busy:
            state = "working"
        elif (goal := view.lead.facts.goal) and not is_finished(goal) and view.asked_at < goal["ended_at"]:
            state = "needs you" if needs_user(goal) else "paused"
        else:
            state = "done" if self._state else ""
        name = printable(one_line(view.lead.facts.title or "Bandstand", 60))
        title = f"[{state}] {name}" if state else name
        if title != self._title:
            push = "" if self._title else "\x1b[22;0t"  # The terminal keeps the old title, to restore on leaving.
            self._title = title
            self._app.write_to_terminal(f"{push}\x1b]0;{title}\x07")
        if state != self._state and state in ("needs you", "done"):
            self._app.set_timer(CALL_AFTER_SECONDS, lambda: self._call(state, name))
        self._state = state

    def _call(self, state: str, name: str) -> None:
        if state != self._state or self._app.preferences.get("notifications") is False:
            return
        program, term = os.environ.get("TERM_PROGRAM"), os.environ.get("TERM", "")
        if program in ("iTerm.app", "WezTerm", "ghostty") or "kitty" in term:
            # These terminals show an OSC 9 notification, and only while their window is in the background.
            self._app.write_to_terminal(f"\x1b]9;Bandstand: {state} · {name}\x07")
        else:
            self._app.write_to_terminal("\x07")

    def restore(self) -> None:
        if self._title:
            self._app.write_to_terminal("\x1b]0;\x07\x1b[23;0t")


async def copy(app: BaseApp, text: str, what: str) -> None:
    """Offer the text to both the terminal and the system. Only the system says whether it took it."""
    text = well_formed(text)
    app.copy_to_clipboard(text)
    if await asyncio.to_thread(_copy_natively, text):
        app.notify(f"Copied {what}.")
    else:
        app.notify(f"Sent {what} to the terminal's clipboard; it arrives only if the terminal allows OSC 52.")


def _copy_natively(text: str) -> bool:
    import pyperclip

    # Over SSH the system's clipboard is not the user's.
    if os.environ.get("SSH_CONNECTION") and not (os.environ.get("DISPLAY") and sys.platform == "linux"):
        return False
    try:
        pyperclip.copy(text)
        return bool(pyperclip.paste().replace("\r\n", "\n").rstrip("\n") == text.replace("\r\n", "\n").rstrip("\n"))
    except (pyperclip.PyperclipException, OSError, UnicodeError):
        return False


def edit_externally(app: BaseApp, text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory(prefix="bandstand-") as folder:
        path = Path(folder, "message.md")
        path.write_text(well_formed(text), encoding="utf-8")
        with app.suspend():
            try:
                problem = "ended with an error" if subprocess.call([*shlex.split(editor), str(path)]) else ""
            except (OSError, ValueError):
                problem = "could not be started"
        if problem:
            raise BandstandError(
                f'The editor "{editor}" {problem}, so the draft is unchanged. Set $EDITOR to choose one.'
            )
        return decode_document(path.read_bytes()).rstrip("\n")


def branch_of(folder: Path) -> str:
    try:
        git = (repository_root(folder) or folder) / ".git"
        if git.is_file():  # In a worktree or a submodule, .git is a file that names the real folder.
            git = git.parent / git.read_text().removeprefix("gitdir:").strip()
        head = (git / "HEAD").read_text().strip() if (git / "HEAD").is_file() else ""
    except (OSError, UnicodeError):
        return ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:7]
