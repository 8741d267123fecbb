"""Changing files: worked out in full for the gate to judge, and then written whole or not at all."""

import os
import re
import stat
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bandstand.runtime.api.updates import USER
from bandstand.runtime.base.decoding import is_binary, to_text
from bandstand.runtime.base.display import Display, display_of
from bandstand.runtime.base.files import write_whole
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.base.unified_diff import diff_summary, unified_diff
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.tools.arguments import spelling
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.folding import FOLD
from bandstand.runtime.tools.habits import OTHER_TOOLS
from bandstand.runtime.tools.paths import located, look_alikes, no_such_file, spelled_out
from bandstand.runtime.tools.replacing import Edited
from bandstand.runtime.tools.syntax import broken_by_change
from bandstand.runtime.tools.textfile import MAX_EDITED_BYTES, TextFile, current_bytes
from bandstand.runtime.tools.tool import Action
from bandstand.runtime.workspace.boundary import real_paths
from bandstand.runtime.workspace.sandbox import Sandbox

# The tools that can show a file, by every name that a history may hold.
_MAY_READ = {"readfile", "executecommand", *OTHER_TOOLS["read_file"], *OTHER_TOOLS["execute_command"]}
# Checking that a file is unchanged and replacing it must be one step, whichever agent does it.
_writing = threading.Lock()


@dataclass
class _File:
    """One file's content on disk, and as it is to be. None stands for no file."""

    real: Path
    shown: str
    before: bytes | None
    after: bytes | None
    # The agent knows all that `before` holds, so it will know all of `after`.
    is_known: bool = True
    # For a file that is moved here: the permissions that it had.
    mode: int | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def diff(self) -> str:
        if is_binary(self.before or b"") or is_binary(self.after or b""):
            return f"--- a/{self.shown}\n+++ b/{self.shown}\n\\ A binary file\n"
        return unified_diff(to_text(self.before or b""), to_text(self.after or b""), self.shown)

    @property
    def changed_lines(self) -> Counter[str]:
        return Counter(line for line in self.diff.split("\n") if line.startswith(("+", "-")))

    @property
    def verb(self) -> str:
        if self.after is None:
            return "delete"
        return "create" if self.before is None else "edit"

    def report(self) -> list[str]:
        done = {"create": "Created", "edit": "Changed", "delete": "Deleted"}[self.verb]
        before = None if self.before is None else to_text(self.before)
        broken = broken_by_change(self.shown, before, to_text(self.after or b""))
        return [f"{done} {self.shown} ({diff_summary(self.diff)}).", *self.notes, broken]


class Draft:
    """Changes to files, made in memory. Each sees those before it."""

    def __init__(self, context: ToolContext) -> None:
        self._context, self._bench = context, context.bench
        self._files: dict[Path, _File] = {}
        # Every path that has been looked at, which is what the gate must judge.
        self.paths: dict[Path, None] = {}

    def write(self, path: str, content: str) -> None:
        file = self._open(path, must_exist=False)
        if not file.is_known:
            raise ToolError(
                f"{file.shown} has changed since you last read it, and this would undo that, so nothing was written. "
                "Read it again, all of it, and write in a later reply; or use edit_file."
            )
        text = TextFile.of(file.after or b"")
        self._set(file, text, text.rewritten(content))

    def edit(self, path: str, change: Callable[[str], Edited]) -> None:
        file = self._open(path, must_exist=True)
        text = TextFile.of(file.after or b"")
        edited = change(text.text)
        self._set(file, text, edited.text)
        file.notes += edited.notes

    def delete(self, path: str) -> None:
        file = self._open_to_remove(path)
        if not file.is_known:
            raise ToolError(
                f"{file.shown} has changed since you last read it, so nothing was done. Read it again, all of it."
            )
        file.after = None

    def move(self, path: str, to: str) -> None:
        source, target = self._open_to_remove(path), self._open(to, must_exist=False)
        if source is target:
            return
        if target.after is not None:
            raise ToolError(f"{target.shown} exists already. To replace it, delete it first.")
        target.after, source.after, target.is_known = source.after, None, source.is_known
        target.mode = source.mode if source.before is None else stat.S_IMODE(source.real.stat().st_mode)

    @property
    def changed(self) -> list[_File]:
        return [file for file in self._files.values() if file.before != file.after]

    def does_the_same_as(self, other: "Draft") -> bool:
        """Whether both add and remove the same lines of the same files, whatever else those files hold."""
        mine, theirs = ([(x.real, x.verb, x.changed_lines) for x in each.changed] for each in (self, other))
        return self.paths == other.paths and mine == theirs

    def _open(self, path: str, *, must_exist: bool) -> _File:
        named = located(self._bench, path, creating=not must_exist)
        real, *_ = paths = real_paths(named)
        self.paths |= dict.fromkeys(paths)
        if real not in self._files:
            data = current_bytes(real)
            self._files[real] = _File(real, self._bench.show(real), data, data, data is None or self._knows(real, data))
        file = self._files[real]
        if file.after is None and must_exist:
            raise ToolError(f"{no_such_file(self._bench, real)} A new file is made with write_file.")
        if file.before is None and len(twins := look_alikes(real)) > 1:
            raise ToolError(f"Several names look like {file.shown}. Give one: {', '.join(map(spelled_out, twins))}.")
        if file.before is not None and not os.access(real, os.W_OK):
            raise ToolError(f"{file.shown} is read-only. Ask the user before you change its permissions.")
        return file

    def _open_to_remove(self, path: str) -> _File:
        file = self._open(path, must_exist=True)
        if located(self._bench, path).is_symlink():
            raise ToolError(f"{path} is a link. Remove or move it with a command.")
        return file

    def _set(self, file: _File, old: TextFile, text: str) -> None:
        if len(FOLD.findall(text)) > len(FOLD.findall(old.text)):
            raise ToolError(
                "The new text holds the note that stands for folded base64, so the data would be lost. Nothing was "
                "written. Use edit_file on the text around it."
            )
        file.after = old.encode(text)
        if len(file.after) > MAX_EDITED_BYTES:
            raise ToolError("The new content is larger than the limit of 10 MB. Make it with a command.")

    def _knows(self, real: Path, data: bytes) -> bool:
        """Whether the agent has no older copy of this file that it might take for the present one."""
        bench = self._bench
        key, name = str(bench.boundary.in_project(real)), os.path.relpath(real, bench.workspace.root)
        changes = [change for change in bench.workspace.changes.recorded if name in change.files]
        if bench.seen.has_any(bench.agent, key):
            return bench.seen.knows(bench.agent, key, data, changes, name)
        others_changed_it = any(change.author not in (bench.agent, USER) for change in changes)
        return not (others_changed_it and self._may_have_read(real.name))

    def _may_have_read(self, name: str) -> bool:
        """A file can also be read by a command, attached by the user, or have been read before a restart."""
        mention = re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w-])")
        for message in self._context.run.history.messages:
            calls = [call["function"] for call in message.get("tool_calls") or ()]
            said = [call["arguments"] for call in calls if spelling(call["name"]) in _MAY_READ]
            if any(map(mention.search, (*said, *display_of(message).attached))):
                return True
        return False


def changing(context: ToolContext, plan: Callable[[Draft], None]) -> Action:
    """Work out a change and its diff without writing.

    Files may change while the call waits, so the plan is made again at the end. It lands if it changes the same lines.
    """
    bench, judged = context.bench, Draft(context)
    try:
        plan(judged)
    except (ToolError, OSError) as error:
        # Even the error tells something of the files' content, so it is judged as a read.
        shown = bench.show(list(judged.paths)[-1]) if judged.paths else ""
        return Action.failing(Intent(Risk.READ, "read a file", shown, reads=tuple(judged.paths)), error)
    subject = one_line(", ".join(file.shown for file in judged.changed))
    if not judged.changed:
        result = ToolResult("Nothing changed: that is the content already.", display=Display(summary="no change"))
        shown = bench.show(next(iter(judged.paths)))
        return Action(Intent(Risk.READ, "read a file", shown, reads=tuple(judged.paths)), lambda: result)

    def perform() -> ToolResult:
        with _writing:
            draft = Draft(context)
            try:
                plan(draft)
                is_approved = draft.does_the_same_as(judged)
            except ToolError:
                is_approved = False
            if not is_approved:
                raise ToolError(
                    f"{subject} changed after this call was prepared, so nothing was written. Read it again."
                )
            _write_all(bench.workspace.sandbox, draft.changed)
        for file in draft.changed:
            for data in (file.before, file.after) if file.is_known else ():
                if data is not None:
                    bench.seen.add(bench.agent, str(bench.boundary.in_project(file.real)), data)
        text = "\n".join(line for file in draft.changed for line in file.report() if line)
        return ToolResult(text, display=_display(draft.changed))

    files = judged.changed
    action = f"{files[0].verb} a file" if len(files) == 1 else f"change {len(files)} files"
    diff = "".join(file.diff for file in files)
    return Action(Intent(Risk.WRITE, action, subject, writes=tuple(judged.paths), diff=diff), perform)


def _display(files: Sequence[_File]) -> Display:
    marks = Counter(line[:1] for file in files for line in file.diff.split("\n")[2:])
    summary = f"+{marks['+']} −{marks['-']}"
    if len(files) > 1:
        summary = f"{count(len(files), 'file')}, {summary}"
    return Display(summary=summary, diff="".join(file.diff for file in files))


def _write_all(sandbox: Sandbox, files: Sequence[_File]) -> None:
    """If one file cannot be written, those before it are put back. Deletions come last, when little can still fail."""
    done: list[tuple[_File, int | None]] = []
    try:
        for file in sorted(files, key=lambda file: file.after is None):
            mode = stat.S_IMODE(file.real.stat().st_mode) if file.before is not None else None
            _put(sandbox, file.real, file.after, file.mode)
            done.append((file, mode))
    except OSError:
        for file, mode in done:
            with suppress(OSError):
                _put(sandbox, file.real, file.before, mode)
        raise


def _put(sandbox: Sandbox, path: Path, data: bytes | None, mode: int | None) -> None:
    if data is None:
        path.unlink()
        return
    with sandbox.approved_write(path, data):
        write_whole(path, data, mode=mode)
    if mode is not None:
        path.chmod(mode)  # The umask may have taken some of it away.
